//! Counts bytes. Each block counts in shared memory, where atomics are cheap, and adds to the whole
//! once.

use warpsmith_device::prelude::*;

/// Also the threads of a block.
pub const BINS: u32 = 256;

/// Adds to `counts`, for the bytes of `vectors` vectors of 16. Any number of blocks will do.
#[kernel(threads = BINS)]
pub fn histogram(x: Input<[u32; 4]>, counts: Output<u32>, vectors: u32) {
    let (bins, bin) = (shared_array![u32; BINS as usize], thread::thread_idx_x());
    bins.set(bin, 0);
    thread::sync_threads();
    let mut i = thread::index_1d();
    while i < vectors {
        let words = x.get(i);
        for byte in 0..16 {
            bins.fetch_add(words[byte / 4] >> (8 * (byte % 4)) & 0xff, 1);
        }
        i += thread::grid_dim_x() * BINS;
    }
    thread::sync_threads();
    counts.fetch_add(bin, bins.get(bin));
}
