//! Softmax cross-entropy.

use warpsmith_kernels::train::loss::{self, LossOptions, THREADS, TOTALS};
use warpsmith_runtime::{Grid, Slice, SliceMut};

use crate::Result;
use crate::ops::Gpu;
use crate::real::{Stored, Wide, nearest};

/// With more classes than this, a whole block shares each row.
const MOST_FOR_A_WARP: usize = 128;

pub fn cross_entropy<T: Stored>(
    gpu: &Gpu,
    logits: Slice<T>,
    labels: Slice<u32>,
    (LossOptions { scale, smoothing }, loss_scale): (LossOptions<f64>, Option<Slice<f32>>),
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
    let options = LossOptions::<Wide<T>> { scale: nearest(scale), smoothing: nearest(smoothing) };
    let arguments = (logits, labels, [classes as u32, team], options, gradient, totals, loss_scale);
    // SAFETY: the gradient is as long as the logits, and `totals` has a slot for each block.
    Ok(unsafe { gpu.stream.launch(loss::cross_entropy::kernel(), grid, arguments) }?)
}
