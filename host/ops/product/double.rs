//! Plans and launches the pipeline for `f64`.

use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::product::Store;
use warpsmith_kernels::product::hopper::DEPTH;
use warpsmith_kernels::product::hopper::double::{PRODUCTS, THREADS};
use warpsmith_kernels::window::Window;
use warpsmith_runtime::Grid;

use super::Operand;
use super::plan::{Cost, Plan, Tiling};
use super::supply::Supply;
use crate::geometry::MAX_ELEMENTS;
use crate::ops::{Gpu, sums};
use crate::{Real, Result};

/// Whether the operand is short enough to be counted in halves.
pub fn takes<T: Real>(operand: &Operand<T>) -> bool {
    operand.data.len().max(operand.window.columns as usize) <= MAX_ELEMENTS / 2
}

pub fn multiply(gpu: &Gpu, [a, b]: [Operand<f64>; 2], result: Store<f64>) -> Result<()> {
    let ((rows, depth), (columns, _)) = (a.size(), b.size());
    let a = Supply::new(gpu, in_halves(a), columns.div_ceil(128));
    let b = Supply::new(gpu, in_halves(b), rows.div_ceil(128));
    let Plan { kernel: variant, jobs, .. } = Plan::quickest(PRODUCTS.iter().map(|variant| {
        let [height, width] = [variant.rows, variant.columns].map(|side| side as usize);
        let tiling = Tiling::new([rows, columns, depth], [height, width, DEPTH as usize]);
        let multiplying = height * width / 4 + 150;
        let step = multiplying.max(2 * (a.load_cycles(height) + b.load_cycles(width)));
        tiling.plan::<f64, _>(gpu, variant, Cost { step, job: 600 + height * width / 4 }, 1)
    }));
    let blocks = gpu.multiprocessors().min(jobs.count as usize);
    let grid = Grid::new(blocks, THREADS).with_shared_bytes(variant.shape.shared_bytes());
    a.lend(gpu, &gpu.padded_operands[0], (variant.rows, false), |a_map, a| {
        b.lend(gpu, &gpu.padded_operands[1], (variant.columns, false), |b_map, b| {
            sums::over_splits(gpu, &jobs, result, |store| {
                let arguments = (a_map, b_map, a, b, jobs, store);
                // SAFETY: the grid is the variant's, and every access goes through a window or a
                // tensor map that lies within its array.
                Ok(unsafe { gpu.stream.launch(variant.kernel, grid, arguments) }?)
            })
        })
    })
}

/// The operand with two `f32` channels in place of each of its own.
fn in_halves(operand: Operand<f64>) -> Operand<f32> {
    let Window { columns, channels, pitch, .. } = operand.window;
    let channels = Divisor::new(2 * channels.get() as usize);
    let window = Window { columns: 2 * columns, channels, pitch: 2 * pitch, ..operand.window };
    Operand { window, ..operand.cast() }
}
