//! Plans and launches the SIMT main loop.

use warpsmith_device::Kernel;
use warpsmith_kernels::gemm::simt::{DEPTH, THREADS, shared_bytes};
use warpsmith_kernels::gemm::{Matrix, Store, TileScheduler};
use warpsmith_runtime::Grid;

use super::Operand;
use super::plan::{Cost, GemmPlan, Tiling, for_groups};
use crate::ops::{Gpu, sums};
use crate::{Real, Result};

/// A kernel that takes its A as `A`.
type Tiled<T, A> = Kernel<(A, Matrix<T>, TileScheduler, Store<T>)>;

/// Runs the quicker of the kernels for tiles of 64 and of 128, which `f64` lacks. A has `rows` rows
/// and is as deep as `b`.
pub fn launch<T: Real, A: Copy + 'static>(
    gpu: &Gpu,
    (small, large): (Tiled<T, A>, Option<Tiled<T, A>>),
    (a, rows): (A, usize),
    b: Operand<T>,
    result: Store<T>,
) -> Result<()> {
    let ((columns, depth), groups) = (b.size(), b.groups());
    let plan = |kernel, side: usize, step, work_tile| {
        let tiling = Tiling::new([rows, columns, depth], [side, side, DEPTH as usize], groups);
        tiling.plan::<T, _>(gpu, (kernel, side as u32), Cost { step, work_tile }, 1)
    };
    // A second small block on a multiprocessor gains little, so it counts as a second round.
    let plans =
        [Some(plan(small, 64, 1000, 1800)), large.map(|large| plan(large, 128, 2900, 9000))];
    let GemmPlan { kernel: (kernel, side), scheduler, .. } =
        GemmPlan::quickest(plans.into_iter().flatten());
    let grid = for_groups(Grid::new(scheduler.count as usize, THREADS), groups)
        .with_shared_bytes(shared_bytes::<T>(side));
    sums::with_split_k(gpu, &scheduler, result, |store| {
        // SAFETY: there is a block for each work tile, and every access goes through an im2col view
        // that lies within its array.
        Ok(unsafe { gpu.stream.launch(kernel, grid, (a, b.matrix(), scheduler, store)) }?)
    })
}
