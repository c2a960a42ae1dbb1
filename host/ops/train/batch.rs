//! Gathering a batch from a data set.

use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::train::batch::{self as kernels, Gather, VALUES_PER_THREAD};
use warpsmith_runtime::{Grid, Slice, SliceMut};

use crate::Result;
use crate::operands::Selection;
use crate::ops::Gpu;
use crate::real::{Stored, Wide};

/// Which samples to gather, and where they go.
pub struct Batch<'a, T: Stored> {
    pub selection: Selection<Slice<'a, u32>>,
    pub clock: Slice<'a, u32>,
    pub x: SliceMut<'a, T>,
    pub labels: SliceMut<'a, u32>,
}

impl<T: Stored> Batch<'_, T> {
    fn launch_shape(self) -> (Gather<T>, Grid) {
        let Self {
            selection: Selection { order, batch, labels: all_labels, augment },
            clock,
            x,
            labels,
        } = self;
        let sample_len = x.len() / labels.len();
        let threads_per_sample = sample_len.div_ceil(VALUES_PER_THREAD);
        let grid = Grid::covering(labels.len() * threads_per_sample);
        let gather = Gather {
            clock: clock.input(),
            order: order.input(),
            all_labels: all_labels.input(),
            x: x.output(),
            labels: labels.output(),
            batch: batch.min(order.len()) as u32,
            batches: order.len().div_ceil(batch) as u32,
            sample_len: sample_len as u32,
            threads_per_sample: Divisor::new(threads_per_sample),
            augment,
        };
        (gather, grid)
    }
}

pub fn gather_values<T: Stored>(gpu: &Gpu, values: Slice<Wide<T>>, batch: Batch<T>) -> Result<()> {
    let (gather, grid) = batch.launch_shape();
    // SAFETY: `values` has a sample for each label, and the kernel clamps the indices it reads.
    Ok(unsafe { gpu.stream.launch(kernels::gather_values::kernel(), grid, (gather, values)) }?)
}

/// `normalisation` is a whole array, so its pairs are aligned.
pub fn gather_pixels<T: Stored>(
    gpu: &Gpu,
    pixels: Slice<u8>,
    normalisation: Slice<Wide<T>>,
    batch: Batch<T>,
) -> Result<()> {
    let (gather, grid) = batch.launch_shape();
    let arguments = (gather, pixels, normalisation, Divisor::new(normalisation.len() / 2));
    // SAFETY: `pixels` has a sample for each label, and the kernel clamps the indices it reads.
    Ok(unsafe { gpu.stream.launch(kernels::gather_pixels::kernel(), grid, arguments) }?)
}
