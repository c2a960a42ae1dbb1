//! Kernels with one deliberate mistake each. `examples/faulty` launches them, in blocks of
//! [`THREADS`], on arrays of that many elements.
//!
//! The emulator must report the line marked `HERE` and, for the second thread, the one marked
//! `THERE`. Most `unsafe` blocks in this file break their contract, which is their purpose.

#![expect(clippy::undocumented_unsafe_blocks)]

use warpsmith_device::hopper::{Barrier, TensorMap, copy_async, fence_async_proxy};
use warpsmith_device::prelude::*;
use warpsmith_device::thread::{sync_threads, thread_idx_x};

pub const THREADS: u32 = 64;

/// The grid is rounded up, and nothing stops the threads that are left over.
#[kernel]
pub fn faulty_no_guard(_: Input<f32>, y: Output<f32>) {
    unsafe { y.write(thread::index_1d(), 1.0) }; // HERE
}

/// A filter that forgets the border.
#[kernel]
pub fn faulty_border(x: Input<f32>, y: Output<f32>) {
    let t = thread_idx_x();
    let right = x.get(t + 1); // HERE
    unsafe { y.write(t, x.get(t) + right) };
}

/// A tile of 16 rows by 4, indexed as if its rows had 16.
#[kernel]
pub fn faulty_pitch(x: Input<f32>, y: Output<f32>) {
    let (t, tile) = (thread_idx_x(), shared_array![f32; 64]);
    tile.set(t / 4 * 16 + t % 4, x.get(t)); // HERE
    sync_threads();
    unsafe { y.write(t, tile.get(0_u32)) };
}

/// A vector load from any element.
#[kernel]
pub fn faulty_alignment(x: Input<f32>, y: Output<f32>) {
    let t = thread_idx_x();
    let [a, b, c, d] = x.get_vector(t / 2); // HERE
    unsafe { y.write(t, a + b + c + d) };
}

/// Half of the channels are loaded, and all are summed.
#[kernel]
pub fn faulty_half_loaded(x: Input<f32>, y: Output<f32>) {
    let (t, channels) = (thread_idx_x(), shared_array![f32; 64]);
    if t < 32 {
        channels.set(t, x.get(t));
    }
    sync_threads();
    let upper = channels.get(t % 32 + 32); // HERE
    unsafe { y.write(t, channels.get(t % 32) + upper) };
}

/// Adds to an output that nothing has cleared.
#[kernel]
pub fn faulty_uncleared(x: Input<f32>, y: Output<f32>) {
    let t = thread_idx_x();
    let so_far = unsafe { y.read(t) }; // HERE
    unsafe { y.write(t, so_far + x.get(t)) };
}

/// A reduction with no barrier before its first step.
#[kernel]
pub fn faulty_reduction(x: Input<f32>, y: Output<f32>) {
    let (t, sums) = (thread_idx_x(), shared_array![f32; 64]);
    sums.set(t, x.get(t)); // HERE
    if t < 32 {
        let upper = sums.get(t + 32); // THERE
        unsafe { y.write(t, sums.get(t) + upper) };
    }
}

/// The end of a reduction that counts on a warp's lanes running in step.
#[kernel]
pub fn faulty_lockstep(x: Input<f32>, y: Output<f32>) {
    let (t, sums) = (thread_idx_x(), shared_array![f32; 64]);
    sums.set(t, x.get(t));
    sync_threads();
    if t < 32 {
        for round in 0..6 {
            let other = sums.get(t + (32 >> round)); // THERE
            sums.set(t, sums.get(t) + other); // HERE
        }
        unsafe { y.write(t, sums.get(t)) };
    }
}

/// A tile is refilled while the other warp may still read it.
#[kernel]
pub fn faulty_refill(x: Input<f32>, y: Output<f32>) {
    let (t, tile, mut sum) = (thread_idx_x(), shared_array![f32; 64], 0.0);
    for step in 0..opaque(2) {
        tile.set(t, x.get(t) + step as f32); // THERE
        sync_threads();
        sum += tile.get(t ^ 32); // HERE
    }
    unsafe { y.write(t, sum) };
}

/// Each block adds to one total, without an atomic.
#[kernel]
pub fn faulty_total(x: Input<f32>, y: Output<f32>) {
    if thread_idx_x() == 0 {
        let so_far = unsafe { y.read(0_u32) }; // HERE
        unsafe { y.write(0_u32, so_far + x.get(thread::block_idx_x())) }; // THERE
    }
}

/// Two lanes get the same output index.
#[kernel]
pub fn faulty_index(x: Input<f32>, y: Output<f32>) {
    let t = thread_idx_x();
    unsafe { y.write(t / 2, x.get(t)) }; // HERE and THERE
}

/// The block that draws the last ticket reads the other's result, with no fence on either side.
#[kernel]
pub fn faulty_ticket(x: Input<f32>, y: Output<f32>) {
    let block = thread::block_idx_x();
    if thread_idx_x() == 0 {
        unsafe { y.write(1 + block, x.get(block)) }; // THERE
        if y.fetch_add(0_u32, 1.0) == 1.0 {
            unsafe { y.write(3_u32, y.read(1_u32) + y.read(2_u32)) }; // HERE
        }
    }
}

/// Some threads return before the barrier.
#[kernel]
pub fn faulty_early_return(x: Input<f32>, y: Output<f32>) {
    let t = thread_idx_x();
    if t >= 48 {
        return;
    }
    sync_threads(); // HERE
    unsafe { y.write(t, x.get(t)) };
}

/// Each warp waits at a barrier of its own.
#[kernel]
pub fn faulty_two_barriers(x: Input<f32>, y: Output<f32>) {
    let t = thread_idx_x();
    if t < 32 {
        unsafe { y.write(t, x.get(t)) };
        sync_threads(); // THERE
    } else {
        sync_threads(); // HERE
        unsafe { y.write(t, x.get(t)) };
    }
}

/// Half a warp shuffles with the mask of a whole one.
#[kernel]
pub fn faulty_mask(x: Input<f32>, y: Output<f32>) {
    let t = thread_idx_x();
    if t < 16 {
        let (other, _) = warp::warp_shuffle_down(warp::FULL_MASK, x.get(t), 8, 32); // HERE
        unsafe { y.write(t, other) };
    }
}

/// Waits for a flag that nothing sets. It would hang a GPU.
#[kernel]
pub fn faulty_polling(_: Input<f32>, y: Output<f32>) {
    if thread_idx_x() == 0 {
        while y.fetch_add(0_u32, 0.0) == 0.0 {} // HERE
    }
    sync_threads(); // THERE
}

/// Asserts what holds for all threads but one.
#[kernel]
pub fn faulty_assertion(x: Input<f32>, y: Output<f32>) {
    let t = thread_idx_x();
    assert!(x.get(t) != 7.0, "element {t} is seven");
    unsafe { y.write(t, x.get(t)) };
}

/// A barrier that all threads may use.
#[inline(always)]
fn new_barrier(arrivals: u32) -> Barrier {
    let barrier = Barrier::at(shared_array![u64; 1], 0);
    if thread_idx_x() == 0 {
        barrier.init(arrivals);
        fence_async_proxy();
    }
    sync_threads();
    barrier
}

/// A barrier expects both warps, and one arrives. It would hang a GPU.
#[kernel(hopper)]
pub fn faulty_arrivals(_: Input<f32>, _: Output<f32>) {
    let barrier = new_barrier(THREADS);
    if thread_idx_x() < 32 {
        barrier.arrive();
        barrier.wait(0); // HERE
    }
    sync_threads(); // THERE
}

/// Takes `sync_threads` for a wait on `cp.async`.
#[kernel(hopper)]
pub fn faulty_unawaited_copy(x: Input<f32>, y: Output<f32>) {
    let (t, tile, full) = (thread_idx_x(), shared_array![f32; 64], new_barrier(THREADS));
    copy_async::<1>(x, (t, true), tile, t); // THERE
    full.arrive_after_copies();
    sync_threads();
    unsafe { y.write(t, tile.get(t ^ 32)) }; // HERE
    full.wait(0);
}

/// Reads a box of two rows, and only then waits for TMA.
#[kernel(hopper)]
pub fn faulty_unawaited_tile(x: &TensorMap, y: Output<f32>) {
    let (t, tile, full) = (thread_idx_x(), shared::dynamic_shared_mem(), new_barrier(1));
    if t == 0 {
        full.arrive_expecting(4 * THREADS);
        x.copy_tiled([0; 4], tile, full); // THERE
    }
    sync_threads();
    unsafe { y.write(t, tile.get(t)) }; // HERE
    full.wait(0);
}

/// Lets TMA refill a tile that threads have read, behind a barrier but no proxy fence.
#[kernel(hopper)]
pub fn faulty_unfenced_refill(x: &TensorMap, y: Output<f32>) {
    let (t, tile, full) = (thread_idx_x(), shared::dynamic_shared_mem(), new_barrier(1));
    for round in 0..2 {
        if t == 0 {
            full.arrive_expecting(4 * THREADS);
            x.copy_tiled([0; 4], tile, full); // HERE
        }
        full.wait(round);
        unsafe { y.write(t, tile.get(t)) }; // THERE
        sync_threads();
    }
}
