//! The softmax of each row. One pass finds the greatest element and the sum together, by scaling the
//! sum down whenever the greatest grows.

use warpsmith_device::prelude::*;
use warpsmith_device::warp::warp_reduce;

pub const THREADS: u32 = 256;

/// Combines a value from each thread of the block.
fn reduce_block(value: f32, combine: impl Fn(f32, f32) -> f32, neutral: f32) -> f32 {
    // `combine` makes this function generic, so each use has its own array.
    let (of_warps, lane) = (shared_array![f32; THREADS as usize / 32], warp::lane_id());
    let value = warp_reduce(value, &combine);
    if lane == 0 {
        of_warps.set(thread::thread_idx_x() / 32, value);
    }
    thread::sync_threads();
    warp_reduce(if lane < THREADS / 32 { of_warps.get(lane) } else { neutral }, combine)
}

/// A block for each row of `vectors` vectors.
#[kernel(threads = THREADS)]
pub fn softmax(x: Input<[f32; 4]>, y: Output<[f32; 4]>, vectors: u32) {
    let start = thread::block_idx_x() * vectors;
    let (x, y) = (x.part(start, vectors), y.part(start, vectors));
    let own = (thread::thread_idx_x()..vectors).step_by(THREADS as usize);
    let (mut greatest, mut sum) = (f32::MIN, 0.0_f32);
    for values in own.clone().map(|i| x.get(i)) {
        let earlier = greatest;
        greatest = (0..4).fold(greatest, |greatest, i| greatest.max(values[i]));
        sum = (0..4)
            .fold(sum * (earlier - greatest).exp(), |sum, i| sum + (values[i] - greatest).exp());
    }
    let of_row = reduce_block(greatest, f32::max, f32::MIN);
    let scale = 1.0 / reduce_block(sum * (greatest - of_row).exp(), |a, b| a + b, 0.0);
    for i in own {
        // SAFETY: each thread has its own elements.
        unsafe { y.write(i, x.get(i).map(|value| (value - of_row).exp() * scale)) };
    }
}
