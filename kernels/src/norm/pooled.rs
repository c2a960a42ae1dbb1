//! A batch norm, a clamp and a max pool in one launch, so that only the pool's result is stored.
//!
//! The norm and the clamp keep the order of a channel's values, or with a negative scale reverse it. So
//! the pool can choose among the norm's inputs, and only those that it chose are normalised.

use core::array::from_fn;

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use super::normalize::{Channels, Norm};
use crate::epilogue::Epilogue;
use crate::pool::{Contest, Pooling, Spot, at_spot, gathered};
use crate::storage::{Load, LoadStore, Wide};

/// `epilogue(pool(norm))`. It saves each window's `chosen` input, from which alone the parameters'
/// gradients follow, and its winner, as [`max_pool`](crate::pool::max_pool()) does. Every window has an
/// input. Threads cover the output.
#[kernel]
pub fn batch_norm_pool<T: Element>(
    norm: Norm<T>,
    pooling: Pooling,
    chosen: Output<T>,
    winners: Output<u32>,
    epilogue: Epilogue<T>,
) {
    at_spot!(pooling, forward(&norm, (chosen, winners), &epilogue));
}

#[inline(always)]
fn forward<T: Element, const N: usize>(
    pooling: &Pooling,
    spot: Spot,
    norm: &Norm<T>,
    (chosen, winners): (Output<T>, Output<u32>),
    epilogue: &Epilogue<T>,
) {
    let channels = Channels::<T, N, true>::new(norm, spot.channel);
    let unit = |holds: bool| if holds { Wide::<T>::ONE } else { Wide::<T>::ZERO };
    let signs =
        channels.scale.map(|scale| unit(scale > Wide::<T>::ZERO) - unit(scale < Wide::<T>::ZERO));
    let mut contest = Contest::<Wide<T>, N>::START;
    pooling.for_each_input(spot, norm.x, |index, x: [Wide<T>; N]| {
        contest.enter(index, from_fn(|i| x[i] * signs[i]))
    });
    let (x, output) =
        (from_fn(|i| norm.x.load(contest.winners[i] + i as u32)), pooling.output_index(spot));
    // SAFETY: each thread has its own outputs.
    unsafe {
        chosen.store_vector(output, x);
        winners.write_vector(output, contest.winners);
        epilogue.store([Some(output)], spot.channel, [channels.forward(x)]);
    }
}

/// `epilogue(∂loss/∂x)`. Threads cover the input.
#[kernel]
pub fn batch_norm_pool_gradient<T: Element>(
    norm: Norm<T>,
    dy: Input<T>,
    winners: Input<u32>,
    pooling: Pooling,
    epilogue: Epilogue<T>,
) {
    at_spot!(pooling, backward(&norm, (dy, winners), &epilogue));
}

#[inline(always)]
fn backward<T: Element, const N: usize>(
    pooling: &Pooling,
    spot: Spot,
    norm: &Norm<T>,
    (dy, winners): (Input<T>, Input<u32>),
    epilogue: &Epilogue<T>,
) {
    let input = pooling.input_index(spot);
    let x: [Wide<T>; N] = norm.x.load_or_zeros((input, true));
    let dy = gathered(pooling, spot, dy, winners);
    let dx = Channels::<T, N, true>::new(norm, spot.channel).backward()(x, dy);
    // SAFETY: each thread has its own inputs.
    unsafe { epilogue.store([Some(input)], spot.channel, [dx]) };
}
