//! Softmax cross-entropy.

use warpsmith_kernels::train::loss::{self, LossOptions, THREADS, TOTALS};
use warpsmith_runtime::{Grid, Slice, SliceMut};

use crate::ops::Gpu;
use crate::{Real, Result};

/// With more classes than this, a whole block shares each row.
const MOST_FOR_A_WARP: usize = 128;

pub fn cross_entropy<T: Real>(
    gpu: &Gpu,
    logits: Slice<T>,
    labels: Slice<u32>,
    options: LossOptions<T>,
    gradient: SliceMut<T>,
    totals: SliceMut<f64>,
) -> Result<()> {
    let (rows, classes) = (labels.len(), logits.len() / labels.len());
    let team = if classes > MOST_FOR_A_WARP {
        THREADS
    } else {
        (classes as u32).next_power_of_two().min(32)
    };
    let blocks = rows.div_ceil((THREADS / team) as usize);
    let grid = Grid::new(blocks.min(4 * gpu.multiprocessors()).min(totals.len() / TOTALS), THREADS);
    let arguments = (logits, labels, classes as u32, team, options, gradient, totals);
    // SAFETY: the gradient is as long as the logits, and `totals` has a slot for each block.
    Ok(unsafe { gpu.stream.launch(loss::cross_entropy::kernel(), grid, arguments) }?)
}
