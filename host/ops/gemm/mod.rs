//! GEMMs: `C[i][j] = Σₖ A[i][k] · B[j][k]`.

pub mod simt;
pub mod wgmma;

mod dmma;
mod gemv;
mod main_loop;
mod mma_sync;
mod operand_layout;
mod outer;
mod padding;
mod plan;
mod result_layout;
mod sliced;
#[cfg(test)]
mod tests;

use warpsmith_kernels::epilogue::EpilogueOp;
use warpsmith_kernels::gemm::simt::{gemm_simt_64, gemm_simt_128};
use warpsmith_kernels::gemm::{Matrix, NanFixup, Store};
use warpsmith_kernels::im2col::Im2col;
use warpsmith_runtime::Slice;

pub use main_loop::MainLoop;
pub use padding::with_padded_rows;
pub use plan::{MAX_GROUPS, Tiling, for_groups, is_never_split};
pub use result_layout::RowOrder;

use super::Gpu;
use super::epilogue::store_transposed;
use crate::Result;
use crate::real::Stored;

/// A or B. The view lies within the data.
#[derive(Clone, Copy)]
pub struct Operand<'a, T> {
    data: Slice<'a, T>,
    view: Im2col,
    transposed: bool,
    has_gaps: bool,
    /// The taps of weights that are [flipped](Operand::flipped).
    flipped_taps: Option<usize>,
}

impl<'a, T: Stored> Operand<'a, T> {
    /// With k along the view's rows.
    pub fn new(data: Slice<'a, T>, view: Im2col) -> Self {
        Self { data, view, transposed: false, has_gaps: false, flipped_taps: None }
    }

    /// With k down the view's columns.
    pub fn transposed(self) -> Self {
        Self { transposed: true, ..self }
    }

    /// For an A whose padding stands for missing terms, or a B whose −0 does.
    pub fn with_gaps(self) -> Self {
        Self { has_gaps: true, ..self }
    }

    /// For a layer's weights as the B of its input gradient: a row for each input channel, and k through the
    /// output channels of each of the `taps`, from the last to the first.
    pub fn flipped(self, taps: usize) -> Self {
        Self { transposed: true, flipped_taps: Some(taps), ..self }
    }

    pub fn data(&self) -> Slice<'a, T> {
        self.data
    }

    /// The rows of the operand, and its length along k.
    pub fn size(&self) -> (usize, usize) {
        let (rows, columns) = (self.view.rows as usize, self.view.columns as usize);
        let taps = self.flipped_taps.unwrap_or(1);
        if self.transposed { (columns / taps, rows * taps) } else { (rows, columns) }
    }

    pub fn groups(&self) -> usize {
        self.view.groups as usize
    }

    /// Whether it is one ordinary matrix, with nothing between its rows.
    fn is_packed(&self) -> bool {
        let Im2col { is_plain, groups, pitch, columns, .. } = self.view;
        is_plain && groups == 1 && pitch == columns && self.flipped_taps.is_none()
    }

    pub fn matrix(&self) -> Matrix<T> {
        let Self { data, view, transposed, .. } = *self;
        let is_vec4 = data.is_aligned() && view.is_vec4_aligned();
        let has_whole_chunks =
            is_vec4 && (view.channels.get() | view.pitch).is_multiple_of(T::LANES as u32);
        Matrix { data: data.input(), view, transposed, is_vec4, has_whole_chunks }
    }

    /// For use where `T` is known to be `U`.
    pub fn cast<U: Stored>(self) -> Operand<'a, U> {
        let Self { data, view, transposed, has_gaps, flipped_taps } = self;
        Operand { data: data.cast(), view, transposed, has_gaps, flipped_taps }
    }
}

/// Hopper's tiles have at least 64 rows but may be narrow, so few rows are better taken as the
/// columns of Cᵀ = B·Aᵀ.
fn is_better_transposed<T: Stored>(main_loop: MainLoop, a: &Operand<T>, b: &Operand<T>) -> bool {
    let ((rows, _), (columns, _)) = (a.size(), b.size());
    let are_plain = [a, b].iter().all(|operand| operand.is_packed() && !operand.has_gaps);
    matches!(main_loop, MainLoop::Sm90(_)) && are_plain && columns >= 128 && rows <= 32
}

/// All groups' GEMMs, in one launch.
pub fn multiply<'a, T: Stored>(
    gpu: &Gpu,
    main_loop: MainLoop,
    mut a: Operand<'a, T>,
    mut b: Operand<'a, T>,
    mut result: Store<T>,
) -> Result<()> {
    if outer::is_worthwhile(&a, &b, &result) {
        return outer::multiply(gpu, a, b, result);
    }
    let is_gemv = gemv::is_worthwhile(main_loop, &a, &b);
    let sliced = sliced::Plan::new(gpu, main_loop, is_gemv, [&a, &b], &result);
    if sliced.is_none() && !is_gemv && !result.transposed && is_better_transposed(main_loop, &a, &b)
    {
        (a, b, result) = (b, a, store_transposed(result.epilogue, result.view));
    }
    // An activation makes some infinite sums finite, so it must not get error compensation's NaN in their place.
    let activates = matches!(result.epilogue.op, EpilogueOp::Clamp | EpilogueOp::Sigmoid);
    let is_flipped = b.flipped_taps.is_some();
    let may_invent_nan = a.has_gaps || b.has_gaps || activates && !main_loop.is_one_product();
    if may_invent_nan && !a.transposed && (!b.transposed || is_flipped) {
        result.nan_fixup = NanFixup {
            a: a.data.input(),
            view: a.view,
            b: b.data.input(),
            b_rows: b.size().0 as u32,
            is_flipped,
            gaps: [a.has_gaps, b.has_gaps],
        };
    }
    if let Some(plan) = sliced {
        return plan.multiply(gpu, [a, b], result);
    }
    if is_gemv {
        return gemv::multiply(gpu, a, b, result);
    }
    match main_loop {
        MainLoop::Sm90(mma) => wgmma::multiply(gpu, mma, [a, b], result),
        MainLoop::Dmma if dmma::takes(&a) && dmma::takes(&b) => {
            dmma::multiply(gpu, [a.cast(), b.cast()], result.cast())
        }
        MainLoop::Sm80 { is_compensated } => {
            mma_sync::multiply(gpu, is_compensated, [a, b], result)
        }
        MainLoop::Simt | MainLoop::Dmma => {
            let kernels = (gemm_simt_64::kernel(), gemm_simt_128::kernel());
            simt::launch(gpu, kernels, (a.matrix(), a.size().0), b, result)
        }
    }
}
