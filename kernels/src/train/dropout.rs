//! Inverted dropout. Each value's random bits are a hash of its number, so no mask is stored.

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use crate::storage::{LoadStore, Wide};

/// Number `index` of the SplitMix64 sequence that starts from `seed`.
#[inline(always)]
pub(super) fn split_mix(seed: u64, index: u64) -> u64 {
    let z = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// Zeroes each value whose 32 random bits are below `threshold`, and scales the others. Values
/// are numbered from `first`. One thread for each.
#[kernel]
pub fn dropout<T: Element>(
    values: Output<T>,
    clock: Input<u32>,
    seed: u64,
    layer: u32,
    first: u64,
    threshold: u32,
    scale: Wide<T>,
) {
    let index = thread::index_1d();
    if index < values.len() as u32 {
        // SAFETY: no other thread has this index.
        let [value] = unsafe { values.load_vector(index) };
        let stream = split_mix(seed, u64::from(layer) << 32 | u64::from(clock.get(0_u32)));
        let is_kept = (split_mix(stream, first + u64::from(index)) >> 32) as u32 >= threshold;
        // SAFETY: no other thread has this index.
        unsafe {
            values.store_vector(index, [value * if is_kept { scale } else { GpuFloat::ZERO }])
        };
    }
}
