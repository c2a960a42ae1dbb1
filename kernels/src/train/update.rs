//! The optimisers. One launch updates every parameter of a network, four to a thread.
//!
//! There may be any number of blocks up to the length of [`Update::clock`]. All other arrays but
//! the rates are aligned and equally long, a multiple of four.

use core::array::from_fn;

use warpsmith_device::prelude::*;
use warpsmith_device::{DType, Element};

use super::loss_scale;
use crate::storage::{LoadStore, Wide};

/// What every optimiser needs, for a network whose layers compute on `T`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Update<T: Element> {
    pub parameters: Output<Wide<T>>,
    pub gradients: Input<Wide<T>>,
    /// Four for each step, read round and round: the rate, Adam's factor on the root, AdamW's factor
    /// on the parameters, and a gap.
    pub rates: Input<Wide<T>>,
    /// The count of steps, once for each block: no block can advance it under another's feet.
    pub clock: Output<u32>,
    pub scale: Wide<T>,
    pub clip: Wide<T>,
    pub weight_decay: Wide<T>,
    /// In 16 bits, the copy of the parameters that the layers read.
    pub rounded: Output<T>,
    /// In `f16`, the [loss scale's state](loss_scale::State) once for each block, and what
    /// [`find_overflow`](loss_scale::find_overflow()) has left.
    pub loss_scales: Output<f32>,
    pub overflow: Input<u32>,
}

impl<T: Element> Update<T> {
    /// Moves each four parameters against `rule(index, their gradients, Adam's factor)`. No other
    /// thread gets the same index.
    #[inline(always)]
    fn apply(mut self, rule: impl Fn(u32, [Wide<T>; 4], Wide<T>) -> [Wide<T>; 4]) {
        let block = thread::block_idx_x();
        // SAFETY: the copy is this block's, and is written only after the barrier below.
        let step = unsafe { self.clock.read(block) };
        let loss_scale = (T::DTYPE == DType::F16).then(|| {
            // SAFETY: as for the clock.
            let state: loss_scale::State = unsafe { self.loss_scales.read_vector(2 * block) };
            self.scale = self.scale / state[0].same();
            (state, self.overflow.get(0_u32) == step.wrapping_add(1))
        });
        let is_skipped = loss_scale.is_some_and(|(_, has_overflowed)| has_overflowed);
        let mut index = 4 * thread::index_1d();
        while index < self.parameters.len() as u32 && !is_skipped {
            // SAFETY: no other thread has this index.
            let parameters: [Wide<T>; 4] = unsafe { self.parameters.read_vector(index) };
            let gradients: [Wide<T>; 4] = self.gradients.get_vector(index);
            let row = step % (self.rates.len() as u32 / 4).max(1);
            let [rate, root_factor, kept, _] = self.rates.get_vector(4 * row);
            let gradients =
                from_fn(|i| self.clipped(gradients[i]) + self.weight_decay * parameters[i]);
            let direction = rule(index, gradients, root_factor);
            let moved: [Wide<T>; 4] = from_fn(|i| kept * parameters[i] - rate * direction[i]);
            // SAFETY: no other thread has this index.
            unsafe {
                self.parameters.write_vector(index, moved);
                if T::IS_HALF {
                    self.rounded.store_vector(index, moved);
                }
            }
            index += 4 * thread::grid_dim_x() * thread::block_dim_x();
        }
        thread::sync_threads();
        if thread::thread_idx_x() == 0 {
            // SAFETY: every thread of the block has read them.
            unsafe {
                self.clock.write(block, step.wrapping_add(1));
                if let Some((state, has_overflowed)) = loss_scale {
                    self.loss_scales
                        .write_vector(2 * block, loss_scale::next(state, has_overflowed));
                }
            }
        }
    }

    /// `min` and `max` would turn a NaN into the limit, and hide it.
    #[inline(always)]
    fn clipped(self, gradient: Wide<T>) -> Wide<T> {
        match self.scale * gradient {
            value if value > self.clip => self.clip,
            value if value < -self.clip => -self.clip,
            value => value,
        }
    }
}

/// Replaces four moments with `next(lane, old)`, and returns them.
///
/// # Safety
/// No other thread has this index.
#[inline(always)]
unsafe fn advance<T: GpuFloat>(
    moments: Output<T>,
    index: u32,
    next: impl Fn(usize, T) -> T,
) -> [T; 4] {
    // SAFETY: the caller's promise.
    unsafe {
        let old: [T; 4] = moments.read_vector(index);
        let new = from_fn(|i| next(i, old[i]));
        moments.write_vector(index, new);
        new
    }
}

#[kernel]
pub fn sgd<T: Element>(update: Update<T>) {
    update.apply(|_, gradients, _| gradients);
}

#[kernel]
pub fn momentum<T: Element>(update: Update<T>, velocity: Output<Wide<T>>, keep: Wide<T>) {
    // SAFETY: no other thread has this index.
    update.apply(|index, g, _| unsafe { advance(velocity, index, |i, old| keep * old + g[i]) });
}

/// `take_mean` and `take_square` are 1 − β₁ and 1 − β₂.
#[kernel]
pub fn adam<T: Element>(
    update: Update<T>,
    mean: Output<Wide<T>>,
    square: Output<Wide<T>>,
    take_mean: Wide<T>,
    take_square: Wide<T>,
    epsilon: Wide<T>,
) {
    update.apply(|index, g, root_factor| {
        // SAFETY: no other thread has this index.
        let (mean, square) = unsafe {
            (
                advance(mean, index, |i, old| old + take_mean * (g[i] - old)),
                advance(square, index, |i, old| old + take_square * (g[i] * g[i] - old)),
            )
        };
        from_fn(|i| mean[i].fast_div(square[i].sqrt() * root_factor + epsilon))
    });
}
