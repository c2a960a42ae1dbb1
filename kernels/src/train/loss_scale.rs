//! Dynamic loss scaling, which keeps small gradients above `f16`'s smallest number.
//!
//! The loss's gradient is multiplied by a power of two, and the update divides by it. A step whose gradients
//! overflow is skipped, and halves the scale; a long run of good steps doubles it.

use warpsmith_device::prelude::*;
use warpsmith_device::{DType, Element};

use crate::storage::Wide;

/// The scale, and the good steps since it last changed.
pub type State = [f32; 2];

/// A sample's gradient at its logits is at most 1. This is PyTorch's first scale on the mean of 64.
pub const FIRST: State = [1024.0, 0.0];

/// The scale stays within `f16`'s normal numbers.
const LIMITS: [f32; 2] = [1.0 / 16384.0, 32768.0];

const GOOD_STEPS_TO_GROW: f32 = 2000.0;

/// The state after a step.
#[inline(always)]
pub fn next([scale, good_steps]: State, has_overflowed: bool) -> State {
    match good_steps + 1.0 {
        _ if has_overflowed => [GpuFloat::max(0.5 * scale, LIMITS[0]), 0.0],
        GOOD_STEPS_TO_GROW.. => [GpuFloat::min(2.0 * scale, LIMITS[1]), 0.0],
        good_steps => [scale, good_steps],
    }
}

/// `gradient` times the scale that `states` starts with, if `T` has one and `states` is not empty.
#[inline(always)]
pub fn scaled<T: Element>(gradient: Wide<T>, states: Input<f32>) -> Wide<T> {
    match T::DTYPE {
        DType::F16 if !states.is_empty() => gradient * states.get(0_u32).same(),
        _ => gradient,
    }
}

/// If a gradient is not finite, writes the number of the next step to `overflow`, so that nothing has to
/// clear it. A thread for each four gradients, which are aligned.
#[kernel]
pub fn find_overflow(gradients: Input<f32>, clock: Input<u32>, overflow: Output<u32>) {
    let index = 4 * thread::index_1d();
    let own: [f32; 4] = gradients.get_or_zeros((index, index < gradients.len() as u32));
    let is_any =
        warp::warp_vote_any(warp::FULL_MASK, !own.iter().all(|gradient| gradient.is_finite()));
    if is_any && warp::lane_id() == 0 {
        overflow.swap(0_u32, clock.get(0_u32).wrapping_add(1));
    }
}
