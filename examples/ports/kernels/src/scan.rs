//! An inclusive prefix sum, in two launches. The first finds what comes before each block, and the
//! second scans within the blocks. Sums wrap.

use warpsmith_device::prelude::*;
use warpsmith_device::thread::{block_idx_x, device_fence, grid_dim_x, sync_threads, thread_idx_x};
use warpsmith_device::warp::{FULL_MASK, warp_shuffle_idx, warp_shuffle_up};

/// Each takes four elements.
pub const THREADS: u32 = 256;

const WARPS: u32 = THREADS / 32;

fn scan_warp(mut value: u32) -> u32 {
    for round in 0..5 {
        let (below, exists) = warp_shuffle_up(FULL_MASK, value, 1 << round, 32);
        value = value.wrapping_add(if exists { below } else { 0 });
    }
    value
}

/// The sum of the values of the threads before this one, and that of all.
fn scan_block(value: u32) -> (u32, u32) {
    let (totals, lane, warp) =
        (shared_array![u32; WARPS as usize], warp::lane_id(), thread_idx_x() / 32);
    let scanned = scan_warp(value);
    if lane == 31 {
        totals.set(warp, scanned);
    }
    sync_threads();
    let of_warp = totals.get(lane % WARPS);
    let of_warps = scan_warp(of_warp);
    let before = warp_shuffle_idx(FULL_MASK, of_warps.wrapping_sub(of_warp), warp, 32).0;
    let total = warp_shuffle_idx(FULL_MASK, of_warps, WARPS - 1, 32).0;
    (before.wrapping_add(scanned).wrapping_sub(value), total)
}

/// This thread's elements, each added to those before it.
fn own_sums(x: Input<[u32; 4]>, vectors: u32) -> [u32; 4] {
    let [mut sums] = x.get_or_zeros((thread::index_1d(), thread::index_1d() < vectors));
    for i in 1..4 {
        sums[i] = sums[i].wrapping_add(sums[i - 1]);
    }
    sums
}

/// Gives `offsets` the sum of all that comes before each block. `tickets` starts and ends at zero.
#[kernel(threads = THREADS)]
pub fn scan_offsets(x: Input<[u32; 4]>, offsets: Output<u32>, tickets: Output<u32>, vectors: u32) {
    let (_, total) = scan_block(own_sums(x, vectors)[3]);
    let (blocks, mut is_last) = (grid_dim_x(), false);
    if thread_idx_x() == 0 {
        // SAFETY: each block has its own element, until it has drawn its ticket.
        unsafe { offsets.write(block_idx_x(), total) };
        device_fence();
        is_last = tickets.fetch_increment(0_u32, blocks - 1) == blocks - 1;
    }
    if !thread::sync_threads_or(is_last) {
        return;
    }
    device_fence();
    let mut carry = 0_u32;
    for i in (0..blocks.div_ceil(THREADS)).map(|turn| turn * THREADS + thread_idx_x()) {
        // SAFETY: all other blocks are done, and each thread has its own elements.
        unsafe {
            let (before, total) = scan_block(if i < blocks { offsets.read(i) } else { 0 });
            if i < blocks {
                offsets.write(i, carry.wrapping_add(before));
            }
            carry = carry.wrapping_add(total);
        }
        sync_threads();
    }
}

#[kernel(threads = THREADS)]
pub fn scan(x: Input<[u32; 4]>, offsets: Input<u32>, y: Output<[u32; 4]>, vectors: u32) {
    let sums = own_sums(x, vectors);
    let before = offsets.get(block_idx_x()).wrapping_add(scan_block(sums[3]).0);
    if thread::index_1d() < vectors {
        // SAFETY: each thread has its own element.
        unsafe { y.write(thread::index_1d(), sums.map(|sum| sum.wrapping_add(before))) };
    }
}
