//! Plans and launches the portable main loop.

use warpsmith_device::Kernel;
use warpsmith_kernels::product::tiled::{DEPTH, THREADS, shared_bytes};
use warpsmith_kernels::product::{Jobs, Matrix, Store};
use warpsmith_runtime::Grid;

use super::Operand;
use super::plan::{Cost, Plan, Tiling};
use crate::ops::{Gpu, sums};
use crate::{Real, Result};

/// A kernel that takes its A as `A`.
type Tiled<T, A> = Kernel<(A, Matrix<T>, Jobs, Store<T>)>;

/// Runs the quicker of the kernels for tiles of 64 and of 128, which `f64` lacks. A has `rows` rows
/// and is as deep as `b`.
pub fn launch<T: Real, A: Copy + 'static>(
    gpu: &Gpu,
    (small, large): (Tiled<T, A>, Option<Tiled<T, A>>),
    (a, rows): (A, usize),
    b: Operand<T>,
    result: Store<T>,
) -> Result<()> {
    let (columns, depth) = b.size();
    let plan = |kernel, side: usize, step, job| {
        let tiling = Tiling::new([rows, columns, depth], [side, side, DEPTH as usize]);
        tiling.plan::<T, _>(gpu, (kernel, side as u32), Cost { step, job }, 1)
    };
    // A second small block on a multiprocessor gains little, so it counts as a second round.
    let plans =
        [Some(plan(small, 64, 1000, 1800)), large.map(|large| plan(large, 128, 2900, 9000))];
    let Plan { kernel: (kernel, side), jobs, .. } = Plan::quickest(plans.into_iter().flatten());
    let grid = Grid::new(jobs.count as usize, THREADS).with_shared_bytes(shared_bytes::<T>(side));
    sums::over_splits(gpu, &jobs, result, |store| {
        // SAFETY: there is a block for each job, and every access goes through a window that lies
        // within its array.
        Ok(unsafe { gpu.stream.launch(kernel, grid, (a, b.matrix(), jobs, store)) }?)
    })
}
