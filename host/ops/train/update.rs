//! The optimisers' update.

use warpsmith_kernels::train::update::{self as kernels, adam, momentum, sgd};
use warpsmith_runtime::{Grid, Slice, SliceMut};

use crate::error::require;
use crate::operands::{Moments, Update};
use crate::ops::Gpu;
use crate::{Real, Result};

const THREADS: usize = 256;

pub fn update<T: Real>(
    gpu: &Gpu,
    update: Update<Slice<T>, T>,
    moments: Moments<SliceMut<T>>,
    parameters: SliceMut<T>,
    clock: SliceMut<u32>,
) -> Result<()> {
    // A network always gets the same blocks, so their copies of the clock stay in step.
    let blocks = parameters.len().div_ceil(4 * THREADS);
    let grid = Grid::new(blocks.min(8 * gpu.multiprocessors()).min(clock.len()), THREADS as u32);
    let Update { gradients, scale, clip, weight_decay, rates } = update;
    let aligned = |array: Slice<T>| {
        require!(array.is_aligned(), "an optimiser's arrays must start at a multiple of four");
        Ok(())
    };
    [parameters.as_slice(), gradients, rates].into_iter().try_for_each(aligned)?;
    let moments = moments.try_map(|moment| aligned(moment.as_slice()).map(|()| moment))?;
    let update = kernels::Update {
        parameters: parameters.output(),
        gradients: gradients.input(),
        rates: rates.input(),
        clock: clock.output(),
        scale,
        clip,
        weight_decay,
    };
    // SAFETY: the arrays are aligned and equally long, a multiple of four, as the rates are, and
    // the clock has a copy for each block.
    Ok(unsafe {
        match moments {
            Moments::None => gpu.stream.launch(sgd::kernel(), grid, (update,)),
            Moments::Momentum { velocity, keep } => {
                gpu.stream.launch(momentum::kernel(), grid, (update, velocity, T::of(keep)))
            }
            Moments::Adam { mean, square, keep, epsilon } => {
                let [take_mean, take_square] = keep.map(|keep| T::of(1.0 - keep));
                let arguments = (update, mean, square, take_mean, take_square, T::of(epsilon));
                gpu.stream.launch(adam::kernel(), grid, arguments)
            }
        }
    }?)
}
