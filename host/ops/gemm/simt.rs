//! Plans and launches the SIMT main loop.

use warpsmith_device::Kernel;
use warpsmith_kernels::gemm::simt::{DEPTH, THREADS, shared_bytes};
use warpsmith_kernels::gemm::{Matrix, Store, TileScheduler};
use warpsmith_runtime::Grid;

use super::Operand;
use super::plan::{Cost, GemmPlan, Tiling, for_groups};
use crate::Result;
use crate::ops::cards::Rates;
use crate::ops::{Gpu, sums};
use crate::real::{DType, Stored, Wide};

/// A kernel that takes its A as `A`.
type Tiled<T, A> = Kernel<(A, Matrix<T>, TileScheduler, Store<T>)>;

/// Runs the quicker of the kernels for tiles of 64 and of 128, which `f64` lacks. A has `rows` rows
/// and is as deep as `b`.
pub fn launch<T: Stored, A: Copy + 'static>(
    gpu: &Gpu,
    (small, large): (Tiled<T, A>, Option<Tiled<T, A>>),
    (a, rows): (A, usize),
    b: Operand<T>,
    result: Store<T>,
) -> Result<()> {
    let ((columns, depth), groups) = (b.size(), b.groups());
    // The steps' cycles are an H100's, where `f64` is half as quick as `f32`.
    let Rates { f32, f64, .. } = gpu.hardware.rates;
    let slowdown = if T::DTYPE == DType::F64 { f32 / (2 * f64) } else { 1 };
    let plan = |kernel, side: usize, step: usize, work_tile| {
        let step = step * slowdown;
        let tiling = Tiling::new([rows, columns, depth], [side, side, DEPTH as usize], groups);
        tiling.plan::<Wide<T>, _>(gpu, (kernel, side as u32), Cost::alone(step, work_tile), 1)
    };
    // A second small block on a multiprocessor gains little, so it counts as a second round.
    let plans =
        [Some(plan(small, 64, 1000, 1800)), large.map(|large| plan(large, 128, 2900, 9000))];
    let GemmPlan { kernel: (kernel, side), scheduler, .. } =
        GemmPlan::quickest(plans.into_iter().flatten());
    let grid = for_groups(Grid::new(scheduler.count as usize, THREADS), groups)
        .with_shared_bytes(shared_bytes::<Wide<T>>(side));
    sums::with_split_k(gpu, &scheduler, result, |store| {
        // SAFETY: there is a block for each work tile, and every access goes through an im2col view
        // that lies within its array.
        Ok(unsafe { gpu.stream.launch(kernel, grid, (a, b.matrix(), scheduler, store)) }?)
    })
}
