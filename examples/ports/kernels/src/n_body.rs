//! The pull of all bodies on each. A block passes them through shared memory, a tile at a time.

use warpsmith_device::prelude::*;

pub const THREADS: u32 = 256;

/// The bodies that one turn of the inner loop takes: its `#pragma unroll`.
const UNROLLED: u32 = 16;

/// A thread for each body, which is x, y, z and a mass. `softening` is added to each squared
/// distance.
#[kernel(threads = THREADS)]
pub fn n_body(
    bodies: Input<[f32; 4]>,
    accelerations: Output<[f32; 3]>,
    count: u32,
    softening: f32,
) {
    let (tile, me) = (shared_array![[f32; 4]; THREADS as usize], thread::thread_idx_x());
    // Past the last body there are some of no mass.
    let body = |index: u32| bodies.get_or_zeros::<1>((index, index < count))[0];
    let (own, mut sum) = (body(thread::index_1d()), [0.0_f32; 3]);
    for first in (0..count.div_ceil(THREADS)).map(|turn| turn * THREADS) {
        tile.set(me, body(first + me));
        thread::sync_threads();
        for turn in 0..opaque(THREADS / UNROLLED) {
            no_unroll();
            let others = tile.part(turn * UNROLLED, UNROLLED);
            for [x, y, z, mass] in (0..UNROLLED).map(|other| others.get(other)) {
                let apart = [x - own[0], y - own[1], z - own[2]];
                let inverse =
                    (0..3).fold(softening, |sum, i| apart[i].mul_add(apart[i], sum)).rsqrt();
                let pull = mass * inverse * inverse * inverse;
                sum = core::array::from_fn(|i| apart[i].mul_add(pull, sum[i]));
            }
        }
        thread::sync_threads();
    }
    if thread::index_1d() < count {
        // SAFETY: each thread has its own element.
        unsafe { accelerations.write(thread::index_1d(), sum) };
    }
}
