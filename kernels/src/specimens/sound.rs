//! Correct uses of each part of the device library, in one-dimensional launches.

use warpsmith_device::prelude::*;
use warpsmith_device::thread::{device_fence, sync_threads, thread_idx_x};
use warpsmith_device::warp::*;

/// `y += x`, a thread for each element.
#[kernel(threads = 256)]
pub fn specimen_add(x: Input<u32>, y: Output<u32>) {
    let i = thread::index_1d() as usize;
    if i < y.len() {
        // SAFETY: each thread has its own element.
        unsafe { y.write(i, y.read(i) + x.get(i)) };
    }
}

/// For each thread: the four shuffles of its element, and its warp's sum.
#[kernel]
pub fn specimen_shuffles(x: Input<f64>, n: u32, width: u32, y: Output<f64>) {
    let (t, value) = (thread_idx_x(), x.get(thread_idx_x()));
    let results = [
        warp_shuffle_idx(FULL_MASK, value, n, width).0,
        warp_shuffle_up(FULL_MASK, value, n, width).0,
        warp_shuffle_down(FULL_MASK, value, n, width).0,
        warp_shuffle_xor(FULL_MASK, value, n, width).0,
        warp_reduce(value, |a, b| a + b),
    ];
    for i in 0..5 {
        // SAFETY: each thread has its own five elements.
        unsafe { y.write(5 * t + i, results[i as usize]) };
    }
}

/// The lanes in `mask` vote on their bit of `ayes`, and each writes the ballot, any and all.
#[kernel]
pub fn specimen_votes(mask: u32, ayes: u32, y: Output<u32>) {
    let (lane, aye) = (lane_id(), ayes >> lane_id() & 1 == 1);
    if mask >> lane & 1 == 1 {
        let (any, all) = (warp_vote_any(mask, aye), warp_vote_all(mask, aye));
        // SAFETY: each lane has its own four elements.
        unsafe {
            y.write_vector(4 * lane, [warp_vote_ballot(mask, aye), any.into(), all.into(), 0])
        };
    }
}

/// Passes the bytes of a block of 64 threads through three arrays: reversed, swapped in pairs
/// within a warp, and rotated by one at the far end of dynamic shared memory.
#[kernel]
pub fn specimen_shared(x: Input<u8>, y: Output<u8>) {
    let (t, i) = (thread_idx_x(), thread::index_1d());
    let (first, second) = (shared_array![u8; 64], shared_array![u8; 64]);
    let dynamic = shared::dynamic_shared_mem::<u8>();
    let third = dynamic.part(dynamic.len() as u32 - 64, 64);
    first.set(t, x.get(i));
    sync_threads();
    second.set(t, first.get(63 - t));
    sync_warp(FULL_MASK);
    third.set(t, second.get(t ^ 1));
    sync_threads();
    // SAFETY: each thread has its own element.
    unsafe { y.write(i, third.get((t + 1) % 64)) };
}

/// Counts values below 16: first in each block, then across blocks. `total` gets their sum.
#[kernel]
pub fn specimen_histogram(x: Input<u32>, counts: Output<u32>, total: Output<f32>) {
    let (t, i, bins) = (thread_idx_x(), thread::index_1d() as usize, shared_array![u32; 16]);
    if t < 16 {
        bins.set(t, 0);
    }
    sync_threads();
    if i < x.len() {
        bins.fetch_add(x.get(i), 1);
        total.fetch_add(0_u32, x.get(i) as f32);
    }
    sync_threads();
    if t < 16 {
        counts.fetch_add(t, bins.get(t));
    }
}

/// Each block of one thread leaves its square in `y[1 + block]`; the last to do so sums them all
/// into `y[0]`. `tickets` starts at zero.
#[kernel]
pub fn specimen_last_block(tickets: Output<u32>, y: Output<u32>) {
    let (block, blocks) = (thread::block_idx_x(), thread::grid_dim_x());
    // SAFETY: each block has its own element.
    unsafe { y.write(1 + block, block * block) };
    device_fence();
    if tickets.fetch_add(0_u32, 1) == blocks - 1 {
        device_fence();
        // SAFETY: every block wrote before its fence and its ticket.
        unsafe { y.write(0_u32, (1..blocks + 1).map(|i| y.read(i)).sum()) };
    }
}

/// The first warp polls until the second has left `value` in `y[0]`, and copies it to `y[1]`.
#[kernel]
pub fn specimen_handover(value: u32, flag: Output<u32>, y: Output<u32>) {
    if thread_idx_x() == 32 {
        // SAFETY: the reader waits for the flag.
        unsafe { y.write(0_u32, value) };
        device_fence();
        flag.fetch_add(0_u32, 1);
    } else if thread_idx_x() == 0 {
        while flag.fetch_add(0_u32, 0) == 0 {}
        device_fence();
        // SAFETY: the flag and the fences put this after the write.
        unsafe { y.write(1_u32, y.read(0_u32)) };
    }
}

/// One of 64 threads reads a word, and all read its neighbour `reads` times, which gives the
/// sanitizer a long history. Then another overwrites the first: a race, unless the block `waits`.
#[kernel]
pub fn specimen_long_history(reads: u32, waits: bool, y: Output<u32>) {
    let (t, words, mut sum) = (thread_idx_x(), shared_array![u32; 2], 0);
    if t == 0 {
        words.set_vector(0_u32, [1, 2]);
    }
    sync_threads();
    if t == 37 {
        sum += words.get(0_u32);
    }
    for _ in 0..reads {
        sum += words.get(1_u32);
        sync_warp(FULL_MASK);
    }
    if waits {
        sync_threads();
    }
    if t == 0 {
        words.set(0_u32, 0);
    }
    // SAFETY: each thread has its own element.
    unsafe { y.write(t, sum) };
}

/// Leaves `value` in this helper's array, and returns what thread 0 left there in the call before.
fn exchanged<const INSTANCE: u32>(value: u32, is_first: bool) -> u32 {
    let array = shared_array![u32; 2048];
    let earlier = if is_first { 0 } else { array.get(0_u32) };
    sync_threads();
    array.set(thread_idx_x(), value);
    sync_threads();
    earlier
}

/// Calls two instances of a helper ten times each. Were each call to have an array, they would take
/// 160 KiB.
#[kernel]
pub fn specimen_helper_arrays(y: Output<[u32; 2]>) {
    for turn in 0..10 {
        let earlier = [exchanged::<0>(turn, turn == 0), exchanged::<1>(100 + turn, turn == 0)];
        if thread_idx_x() == 0 {
            // SAFETY: only this thread writes.
            unsafe { y.write(turn, earlier) };
        }
    }
}

/// For each thread: the lanes that have its key, whether all do, and the threads whose key is odd.
/// Those also give the lanes that are with them in their branch.
#[kernel]
pub fn specimen_matches(keys: Input<u64>, y: Output<[u32; 6]>) {
    let (t, key) = (thread_idx_x(), keys.get(thread_idx_x()));
    let is_odd = key % 2 == 1;
    let results = [
        warp_match_any(FULL_MASK, key),
        warp_match_all(FULL_MASK, key as u32).unwrap_or(0),
        thread::sync_threads_count(is_odd),
        thread::sync_threads_or(is_odd).into(),
        thread::sync_threads_and(is_odd).into(),
        if is_odd { activemask() } else { 0 },
    ];
    // SAFETY: each thread has its own element.
    unsafe { y.write(t, results) };
}
