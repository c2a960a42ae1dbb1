//! A block's filters, on their way to shared memory. One channel's weights are contiguous, which is
//! the worst case for the loads of a warp whose lanes are channels.

use core::array::from_fn;

use warpsmith_device::prelude::*;

/// A block of `THREADS` loads the filters of the `group`th 32 channels, each `len` long, in at most
/// `TURNS` turns. `keep` gets each weight's index among them, and zero for a missing channel.
#[inline(always)]
pub fn fetch_filters<const THREADS: u32, const TURNS: usize>(
    w: Input<f32>,
    group: u32,
    len: u32,
    keep: impl Fn(u32, f32),
) {
    // All loads come first, so that they are in flight together.
    let fetched: [_; TURNS] = from_fn(|turn| {
        let own = turn as u32 * THREADS + thread::thread_idx_x();
        let index = group * 32 * len + own;
        (own, if own < 32 * len && index < w.len() as u32 { w.get(index) } else { 0.0 })
    });
    for turn in 0..TURNS {
        let (own, weight) = fetched[turn];
        if own < 32 * len {
            keep(own, weight);
        }
    }
}
