//! Correct kernels with what the profiler must find. Each takes one block.

use warpsmith_device::prelude::*;

/// Stores every `stride`-th element.
#[kernel]
pub fn specimen_strided_store(stride: u32, x: Input<f32>, y: Output<f32>) {
    let t = thread::thread_idx_x();
    let value = x.get(t);
    // SAFETY: each thread has its own element.
    unsafe { y.write(t * stride, value) };
}

/// Reads every `stride`-th vector of `N` words from shared memory, each by `sharers` lanes in a row.
#[kernel(instances(<1>, <2>, <4>))]
pub fn specimen_strided_shared<const N: usize>(stride: u32, sharers: u32, y: Output<[u32; N]>) {
    let (t, tile) = (thread::thread_idx_x(), shared_array![[u32; N]; 2048]);
    for i in (t..opaque(2048)).step_by(32) {
        tile.set(i, [i; N]);
    }
    thread::sync_threads();
    let value = tile.get(t / sharers * stride);
    // SAFETY: each thread has its own element.
    unsafe { y.write(t, value) };
}

/// In each of `turns` turns, only threads whose `group` is odd take the first load.
#[kernel]
pub fn specimen_branch(group: u32, turns: u32, x: Input<f32>, y: Output<f32>) {
    let (t, mut sum) = (thread::thread_idx_x(), 0.0);
    for turn in 0..turns {
        if t / group % 2 == 1 {
            sum += x.get(t + 64 * turn);
        }
        // SAFETY: each thread has its own elements.
        unsafe { y.write(t + 64 * turn, sum) };
    }
}
