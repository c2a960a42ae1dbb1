//! Matrix products: `C[i][j] = Σₖ A[i][k] · B[j][k]`.

pub mod tiled;
pub mod wgmma;

mod double;
mod plan;
mod supply;

use std::any::Any;

use warpsmith_kernels::finish::Then;
use warpsmith_kernels::product::tiled::{product_64, product_128_f32};
use warpsmith_kernels::product::{Matrix, Mender, Store};
use warpsmith_kernels::window::Window;
use warpsmith_runtime::Slice;

pub use plan::Tiling;
pub use supply::with_padded_rows;

use super::Gpu;
use crate::{Precision, Real, Result, Tier};

/// A or B. The window lies within the data.
#[derive(Clone, Copy)]
pub struct Operand<'a, T> {
    data: Slice<'a, T>,
    window: Window,
    transposed: bool,
    has_gaps: bool,
}

impl<'a, T: Real> Operand<'a, T> {
    /// With k along the window's rows.
    pub fn new(data: Slice<'a, T>, window: Window) -> Self {
        Self { data, window, transposed: false, has_gaps: false }
    }

    /// With k down the window's columns.
    pub fn transposed(self) -> Self {
        Self { transposed: true, ..self }
    }

    /// For an A whose padding stands for missing terms, or a B whose −0 does.
    pub fn with_gaps(self) -> Self {
        Self { has_gaps: true, ..self }
    }

    pub fn data(&self) -> Slice<'a, T> {
        self.data
    }

    /// The rows of the operand, and its length along k.
    pub fn size(&self) -> (usize, usize) {
        let (rows, columns) = (self.window.rows as usize, self.window.columns as usize);
        if self.transposed { (columns, rows) } else { (rows, columns) }
    }

    pub fn matrix(&self) -> Matrix<T> {
        let Self { data, window, transposed, .. } = *self;
        Matrix {
            data: data.input(),
            window,
            transposed,
            in_quads: data.is_aligned() && window.has_aligned_quads(),
        }
    }

    /// For use where `T` is known to be `U`.
    pub fn cast<U: Real>(self) -> Operand<'a, U> {
        let Self { data, window, transposed, has_gaps } = self;
        Operand { data: data.cast(), window, transposed, has_gaps }
    }
}

/// `value` as an `S`, if that is what it is. Some kernels exist for one type of float alone.
pub fn exactly<S: Copy + 'static>(value: &dyn Any) -> Option<S> {
    value.downcast_ref().copied()
}

pub fn multiply<T: Real>(
    gpu: &Gpu,
    precision: Precision,
    a: Operand<T>,
    b: Operand<T>,
    mut result: Store<T>,
) -> Result<()> {
    // An activation makes some infinite sums finite, so it must not get NaN in their place.
    let activates = matches!(result.finish.then, Then::Relu | Then::Sigmoid);
    if (b.has_gaps || activates) && !a.transposed && !b.transposed {
        result.mender = Mender {
            a: a.data.input(),
            window: a.window,
            b: b.data.input(),
            b_rows: b.window.rows,
            gaps: [a.has_gaps, b.has_gaps],
        };
    }
    if gpu.tier() == Tier::Hopper {
        if let Some(result) = exactly(&result) {
            return wgmma::multiply(gpu, precision, [a.cast(), b.cast()], result);
        }
        if let Some(result) = exactly(&result).filter(|_| double::takes(&a) && double::takes(&b)) {
            return double::multiply(gpu, [a.cast(), b.cast()], result);
        }
    }
    let kernels = (product_64::kernel(), exactly(&product_128_f32::KERNEL));
    tiled::launch(gpu, kernels, (a.matrix(), a.size().0), b, result)
}
