//! Plans and launches the `mma.sync` main loop.

use warpsmith_kernels::gemm::sm80::{
    SHARED_BYTES, STEP_BYTES, THREADS, Variant, gemms, step_depth,
};
use warpsmith_kernels::gemm::{Matrix, Store};
use warpsmith_kernels::im2col::Im2col;
use warpsmith_runtime::Grid;

use super::Operand;
use super::padding::{is_worth_padding, with_padded_rows};
use super::plan::{Cost, FETCH_RATE, GemmPlan, Tiling, for_groups, splits_against_drift};
use crate::Result;
use crate::ops::scratch::Scratch;
use crate::ops::{Gpu, sums};
use crate::real::Stored;

/// The TF32 products that `mma.sync` adds in a cycle on an H100, whose full rate needs `wgmma`. Later
/// cards' full rates need other instructions too.
const MOST_TF32_RATE: usize = 600;

/// The GEMM of two matrices.
pub fn multiply<T: Stored>(
    gpu: &Gpu,
    is_compensated: bool,
    [a, b]: [Operand<T>; 2],
    result: Store<T>,
) -> Result<()> {
    assert!(b.transposed || !a.transposed, "the loop has no copy for this order");
    let (rows, reads) = (a.size().0, b.size().0.div_ceil(128));
    with_aligned(gpu, &gpu.padded_operands[0], (a, reads), |a| {
        launch(gpu, is_compensated, gemms(), (a, rows), b, result)
    })
}

/// Runs the quickest of `variants`. A has `rows` rows and is as deep as `b`.
pub fn launch<T: Stored, A: Copy + 'static>(
    gpu: &Gpu,
    is_compensated: bool,
    variants: impl Iterator<Item = Variant<A, T>>,
    (a, rows): (A, usize),
    b: Operand<T>,
    result: Store<T>,
) -> Result<()> {
    let ((columns, depth), groups) = (b.size(), b.groups());
    let least_splits = if is_compensated { 1 } else { splits_against_drift(depth) };
    let suitable = variants.filter(|variant| variant.is_compensated == is_compensated);
    let plans = suitable.map(|Variant { kernel, tile: [height, width], .. }| {
        let tile = [height, width, step_depth::<T>() as usize];
        let tiling = Tiling::new([rows, columns, depth], tile, groups);
        let cost = cost(gpu, is_compensated, [height, width]);
        tiling.plan::<f32, _>(gpu, kernel, cost, least_splits)
    });
    let GemmPlan { kernel, scheduler, .. } = GemmPlan::quickest(plans);
    let grid = for_groups(Grid::new(scheduler.count as usize, THREADS), groups)
        .with_shared_bytes(SHARED_BYTES);
    with_aligned(gpu, &gpu.padded_operands[1], (b, rows.div_ceil(128)), |b| {
        sums::with_split_k(gpu, &scheduler, result, |store| {
            // SAFETY: there is a block for each work tile, and every access goes through an im2col view
            // that lies within its array.
            Ok(unsafe { gpu.stream.launch(kernel, grid, (a, b, scheduler, store)) }?)
        })
    })
}

/// A step is as slow as the slower of the tensor cores and the way from L2. In 16 bits it has as many bytes and
/// tensor-core cycles as in TF32. Blocks that share a multiprocessor share both, and so count as rounds.
fn cost(gpu: &Gpu, is_compensated: bool, [height, width]: [usize; 2]) -> Cost {
    let products =
        height * width * step_depth::<f32>() as usize * if is_compensated { 2 } else { 1 };
    let multiplying = products / gpu.hardware.rates.tf32.min(MOST_TF32_RATE);
    let fetching = (height + width) * STEP_BYTES as usize / FETCH_RATE;
    Cost { step: 50 + multiplying.max(fetching), work_tile: 800 + height * width / 10 }
}

/// Gives `work` the operand, which is read `reads` times over, or an aligned copy if that pays.
fn with_aligned<T: Stored>(
    gpu: &Gpu,
    scratch: &Scratch,
    (operand, reads): (Operand<T>, usize),
    work: impl FnOnce(Matrix<T>) -> Result<()>,
) -> Result<()> {
    if operand.matrix().is_vec4 || !is_worth_padding(gpu, &operand, reads) {
        return work(operand.matrix());
    }
    with_padded_rows(gpu, scratch, operand, |padded| {
        // The zeros count as columns: along k they add nothing, and as rows they are not stored.
        let [rows, pitch] = [padded.view.rows, padded.view.pitch].map(|len| len as usize);
        work(Operand { view: Im2col::plain(rows, pitch, pitch), ..padded }.matrix())
    })
}
