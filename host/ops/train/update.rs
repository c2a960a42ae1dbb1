//! The optimisers' update.

use warpsmith_device::{Input, Output};
use warpsmith_kernels::train::loss_scale::find_overflow;
use warpsmith_kernels::train::update::{self as kernels, adam, momentum, sgd};
use warpsmith_runtime::{Grid, Slice, SliceMut};

use crate::Result;
use crate::error::require;
use crate::operands::{Moments, Update};
use crate::ops::Gpu;
use crate::real::{DType, Stored, Wide, nearest};

const THREADS: usize = 256;

/// A loss scale's state for each copy of the clock, and the mark of its last overflow.
pub type LossScale<'a> = (SliceMut<'a, f32>, SliceMut<'a, u32>);

/// `rounded` is given in 16 bits, and `loss_scale` in `f16`.
pub fn update<T: Stored>(
    gpu: &Gpu,
    update: Update<Slice<Wide<T>>>,
    moments: Moments<SliceMut<Wide<T>>>,
    parameters: SliceMut<Wide<T>>,
    clock: SliceMut<u32>,
    (rounded, loss_scale): (Option<SliceMut<T>>, Option<LossScale>),
) -> Result<()> {
    // A network always gets the same blocks, so their copies of the clock stay in step.
    let blocks = parameters.len().div_ceil(4 * THREADS);
    let grid = Grid::new(blocks.min(8 * gpu.multiprocessors()).min(clock.len()), THREADS as u32);
    let Update { gradients, scale, clip, weight_decay, rates } = update;
    let aligned = |array: Slice<Wide<T>>| {
        require!(array.is_aligned(), "an optimiser's arrays must start at a multiple of four");
        Ok(())
    };
    [parameters.as_slice(), gradients, rates].into_iter().try_for_each(aligned)?;
    let moments = moments.try_map(|moment| aligned(moment.as_slice()).map(|()| moment))?;
    require!(
        rounded.as_ref().is_some_and(|copy| copy.as_slice().is_aligned()) == T::IS_HALF
            && loss_scale.is_some() == (T::DTYPE == DType::F16),
        "the optimiser's arrays do not suit its precision"
    );
    let (mut loss_scales, mut overflow) = (Output::EMPTY, Input::EMPTY);
    if let Some((states, mut mark)) = loss_scale {
        let arguments = (gradients.cast::<f32>(), clock.as_slice(), mark.reborrow());
        // SAFETY: the gradients are aligned vec4s, and neither of the other arrays is empty.
        unsafe {
            gpu.stream.launch(find_overflow::KERNEL, Grid::covering(gradients.len() / 4), arguments)
        }?;
        (loss_scales, overflow) = (states.output(), mark.as_slice().input());
    }
    let update = kernels::Update {
        parameters: parameters.output(),
        gradients: gradients.input(),
        rates: rates.input(),
        clock: clock.output(),
        scale: nearest(scale),
        clip: nearest(clip),
        weight_decay: nearest(weight_decay),
        rounded: rounded.map_or(Output::EMPTY, SliceMut::output),
        loss_scales,
        overflow,
    };
    // SAFETY: the arrays are aligned and equally long, a multiple of four, as the rates are, and
    // the clock and the loss scale have a copy for each block.
    Ok(unsafe {
        match moments {
            Moments::None => gpu.stream.launch(sgd::kernel(), grid, (update,)),
            Moments::Momentum { velocity, keep } => gpu.stream.launch(
                momentum::kernel(),
                grid,
                (update, velocity, nearest::<Wide<T>>(keep)),
            ),
            Moments::Adam { mean, square, keep, epsilon } => {
                let [take_mean, take_square] = keep.map(|keep| nearest::<Wide<T>>(1.0 - keep));
                let arguments =
                    (update, mean, square, take_mean, take_square, nearest::<Wide<T>>(epsilon));
                gpu.stream.launch(adam::kernel(), grid, arguments)
            }
        }
    }?)
}
