//! A classifier's last layer, forward and backward, in one launch.

use warpsmith_kernels::im2col::Im2col;
use warpsmith_kernels::train::head::{self as kernels, CHUNK, CLASSES, ROWS};
use warpsmith_kernels::train::loss::{THREADS, TOTALS};
use warpsmith_runtime::{Grid, Slice, SliceMut};

use crate::Result;
use crate::ops::epilogue::{parameter, store};
use crate::ops::{Epilogue, Gpu, sums};
use crate::real::{Stored, Wide};

/// Beyond this a block's share no longer stays in its cache, and GEMMs do better.
const MAX_INPUTS: usize = 2048;

/// Whether the kernel takes this shape, with metrics of `totals` numbers.
pub fn suits_head(rows: usize, inputs: usize, classes: usize, totals: usize) -> bool {
    classes <= CLASSES
        && inputs <= MAX_INPUTS
        && inputs.is_multiple_of(4)
        && rows.div_ceil(ROWS as usize) <= totals / TOTALS
}

/// The shape is one that [`suits_head`], and `x`, `dx` and the weights are aligned.
pub fn head<T: Stored>(
    gpu: &Gpu,
    [x, weights, bias]: [Slice<T>; 3],
    (labels, loss_scale): (Slice<u32>, Option<Slice<f32>>),
    (logits, totals): (SliceMut<T>, SliceMut<f64>),
    (activation_gradient, dx): (Epilogue<T>, SliceMut<T>),
    (summing, gradients): (Epilogue<Wide<T>>, SliceMut<Wide<T>>),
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
        dx: parameter(activation_gradient, dx),
    };
    let result = store(parameter(summing, gradients), Im2col::plain(1, len, len));
    sums::of_copies(gpu, [blocks, 1, len], result, |copies| {
        let arguments = (head, copies, totals, loss_scale);
        // SAFETY: each block has a copy of the gradients and a slot of `totals`.
        Ok(unsafe {
            gpu.stream.launch(kernels::head::kernel(), Grid::new(blocks, THREADS), arguments)
        }?)
    })
}
