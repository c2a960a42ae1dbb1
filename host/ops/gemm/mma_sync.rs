//! Plans and launches the `mma.sync` main loop.

use warpsmith_kernels::gemm::sm80::{
    SHARED_BYTES, STEP_BYTES, THREADS, Variant, gemms, reads_ahead, step_depth, whole_lines,
};
use warpsmith_kernels::gemm::{Matrix, Store};
use warpsmith_kernels::im2col::Im2col;
use warpsmith_runtime::Grid;

use super::Operand;
use super::padding::{is_worth_padding, with_padded_rows};
use super::plan::{Cost, GemmPlan, Tiling, for_groups, splits_against_drift};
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
    let (rows, (columns, depth), groups) = (a.size().0, b.size(), b.groups());
    let least_splits = if is_compensated { 1 } else { splits_against_drift(depth) };
    let are_plain = [a, b].iter().all(|one| one.view.is_plain && !one.transposed);
    let for_whole_lines =
        |tile| whole_line_bytes::<T>(gpu, tile, is_compensated).filter(|_| are_plain);
    let suitable = gemms().filter(|variant| variant.is_compensated == is_compensated);
    let plans = suitable.map(|variant @ Variant { tile: [height, width], .. }| {
        let tile = [height, width, step_depth::<T>() as usize];
        let tiling = Tiling::new([rows, columns, depth], tile, groups);
        let cost = cost(gpu, variant, for_whole_lines(variant.tile).is_some());
        tiling.plan::<f32, _>(gpu, variant, cost, least_splits)
    });
    let GemmPlan { kernel: Variant { kernel, tile, .. }, scheduler, .. } =
        GemmPlan::quickest(plans);
    let [for_a, for_b] = &gpu.padded_operands;
    with_aligned(gpu, for_a, (a, columns.div_ceil(128)), |a| {
        with_aligned(gpu, for_b, (b, rows.div_ceil(128)), |b| {
            let bytes = for_whole_lines(tile).filter(|_| a.has_whole_chunks && b.has_whole_chunks);
            let grid = for_groups(Grid::new(scheduler.count as usize, THREADS), groups)
                .with_shared_bytes(bytes.unwrap_or(SHARED_BYTES));
            sums::with_split_k(gpu, &scheduler, result, |store| {
                // SAFETY: there is a block for each work tile, and every access goes through an im2col view
                // that lies within its array.
                Ok(unsafe {
                    gpu.stream.launch(kernel, grid, (a, b, bytes.is_some(), scheduler, store))
                }?)
            })
        })
    })
}

/// The shared memory for steps of whole lines, where those suit the tile and two blocks still fit.
pub fn whole_line_bytes<T: Stored>(
    gpu: &Gpu,
    [height, width]: [usize; 2],
    is_compensated: bool,
) -> Option<u32> {
    let bytes = whole_lines::shared_bytes((height + width) as u32);
    let fits = gpu.hardware.rates.room_for_blocks(bytes) >= 2;
    (fits && reads_ahead::<T>(height, is_compensated)).then_some(bytes)
}

/// In 16 bits a step has as many bytes and tensor-core cycles as in TF32. Compensation has twice the products, and
/// must split its operands. These figures are fitted to an H100.
fn cost<T: Stored>(gpu: &Gpu, variant: Variant<T>, takes_whole_lines: bool) -> Cost {
    let Variant { tile: [height, width], is_compensated, blocks, .. } = variant;
    let (bytes_per_cycle, waiting) = if takes_whole_lines { (214, 80) } else { (107, 100) };
    let products =
        height * width * step_depth::<f32>() as usize * if is_compensated { 3 } else { 1 };
    let multiplying = products / gpu.hardware.rates.tf32.min(MOST_TF32_RATE);
    let step = 10 + multiplying + (height + width) * STEP_BYTES as usize / bytes_per_cycle;
    let blocks = blocks.min(gpu.hardware.rates.room_for_blocks(SHARED_BYTES));
    Cost { blocks, lone_step: step + waiting, ..Cost::alone(step, 1500 + height * width / 25) }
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
