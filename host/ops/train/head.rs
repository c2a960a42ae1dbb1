//! A classifier's last layer, forward and backward, in one launch.

use warpsmith_kernels::train::head::{self as kernels, CHUNK, CLASSES, ROWS};
use warpsmith_kernels::train::loss::{THREADS, TOTALS};
use warpsmith_kernels::window::Window;
use warpsmith_runtime::{Grid, Slice, SliceMut};

use crate::ops::finish::{parameter, store};
use crate::ops::{Finish, Gpu, sums};
use crate::{Real, Result};

/// Beyond this a block's share no longer stays in its cache, and products do better.
const MAX_INPUTS: usize = 2048;

/// Whether the kernel takes this shape, with a tally of `totals` numbers.
pub fn suits_head(rows: usize, inputs: usize, classes: usize, totals: usize) -> bool {
    classes <= CLASSES
        && inputs <= MAX_INPUTS
        && inputs.is_multiple_of(4)
        && rows.div_ceil(ROWS as usize) <= totals / TOTALS
}

/// The shape is one that [`suits_head`], and `x`, `dx` and the weights are aligned.
pub fn head<T: Real>(
    gpu: &Gpu,
    [x, weights, bias]: [Slice<T>; 3],
    labels: Slice<u32>,
    logits: SliceMut<T>,
    [(slope, dx), (summing, gradients)]: [(Finish<T>, SliceMut<T>); 2],
    totals: SliceMut<f64>,
) -> Result<()> {
    let (rows, len) = (labels.len(), gradients.len());
    let most_blocks = gpu.multiprocessors().min(totals.len() / TOTALS);
    let rows_per_block = rows.div_ceil(most_blocks).next_multiple_of(CHUNK).min(ROWS as usize);
    let blocks = rows.div_ceil(rows_per_block);
    let head = kernels::Head {
        x: x.input(),
        weights: weights.input(),
        bias: bias.input(),
        labels: labels.input(),
        inputs: (x.len() / rows) as u32,
        rows_per_block: rows_per_block as u32,
        logits: logits.output(),
        dx: parameter(slope, dx, 0),
    };
    let result = store(parameter(summing, gradients, 0), Window::plain(1, len, len));
    sums::of_copies(gpu, [blocks, 1, len], result, |copies| {
        let arguments = (head, copies, totals);
        // SAFETY: each block has a copy of the gradients and a slot of `totals`.
        Ok(unsafe {
            gpu.stream.launch(kernels::head::kernel(), Grid::new(blocks, THREADS), arguments)
        }?)
    })
}
