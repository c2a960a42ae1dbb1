//! Each atomic on each type, and the ways to hand results to the last block.

use warpsmith_device::prelude::*;
use warpsmith_device::thread::{device_fence, sync_threads, thread_idx_x};
use warpsmith_device::{Atomic, AtomicInteger};

/// One block. `update` takes each thread's element of `x` into the first `N` elements of `y`, and
/// likewise into a shared copy of them, which then follows them.
macro_rules! in_both_memories {
    ($x:ident, $y:ident, [$type:ty; $len:literal], |$array:ident, $value:ident| $update:block) => {
        let (t, shared) = (thread_idx_x(), shared_array![$type; $len]);
        if t < $len {
            // SAFETY: no atomic comes before the barrier.
            shared.set(t, unsafe { $y.read(t) });
        }
        sync_threads();
        let $value = $x.get(t);
        let $array = $y;
        $update
        let $array = shared;
        $update
        sync_threads();
        if t < $len {
            // SAFETY: each thread has its own element.
            unsafe { $y.write($len + t, shared.get(t)) };
        }
    };
}

/// The sum, the negated sum, the least, the greatest, the sum of what an exchange gave back, what it
/// left, and the sum by a loop of compare-and-swap.
#[kernel(instances(<u32>, <i32>, <u64>, <i64>, <f32>, <f64>))]
pub fn specimen_atomics<T: Atomic + PartialEq + core::ops::Add<Output = T>>(
    x: Input<T>,
    y: Output<T>,
) {
    in_both_memories!(x, y, [T; 7], |array, value| {
        array.fetch_add(0_u32, value);
        array.fetch_sub(1_u32, value);
        array.fetch_min(2_u32, value);
        array.fetch_max(3_u32, value);
        array.fetch_add(4_u32, array.swap(5_u32, value));
        let mut seen = T::zeroed();
        while let found = array.compare_and_swap(6_u32, seen, seen + value)
            && found != seen
        {
            seen = found;
        }
    });
}

#[kernel(instances(<u32>, <i64>))]
pub fn specimen_bitwise<T: AtomicInteger>(x: Input<T>, y: Output<T>) {
    in_both_memories!(x, y, [T; 3], |array, value| {
        array.fetch_and(0_u32, value);
        array.fetch_or(1_u32, value);
        array.fetch_xor(2_u32, value);
    });
}

#[kernel]
pub fn specimen_counters(x: Input<u32>, y: Output<u32>) {
    in_both_memories!(x, y, [u32; 2], |array, last| {
        array.fetch_increment(0_u32, last);
        array.fetch_decrement(1_u32, last);
    });
}

/// Who makes a fence.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub enum Fencer {
    Nobody,
    FirstThread,
    EveryThread,
}

/// Each thread leaves its number in `partials`. The block that draws the last ticket adds them to
/// `total`, and resets the counter with a plain write.
#[kernel]
pub fn specimen_ticket(
    before: Fencer,
    after: Fencer,
    counter: Output<u32>,
    partials: Output<u32>,
    total: Output<u32>,
) {
    let (t, i, ticket) = (thread_idx_x(), thread::index_1d(), shared_array![u32; 1]);
    let fence_if = |is_wanted: bool| is_wanted.then(device_fence);
    // SAFETY: each thread has its own element.
    unsafe { partials.write(i, i) };
    fence_if(before == Fencer::EveryThread);
    sync_threads();
    if t == 0 {
        fence_if(before == Fencer::FirstThread);
        ticket.set(0_u32, counter.fetch_add(0_u32, 1));
        fence_if(after == Fencer::FirstThread);
    }
    sync_threads();
    if ticket.get(0_u32) == thread::grid_dim_x() - 1 {
        if t == 0 {
            // SAFETY: every other block has drawn its ticket.
            unsafe { counter.write(0_u32, 0) };
        }
        fence_if(after == Fencer::EveryThread);
        for i in (t..partials.len() as u32).step_by(thread::block_dim_x() as usize) {
            // SAFETY: with a fence on both sides; the emulator stops the launch without.
            total.fetch_add(0_u32, unsafe { partials.read(i) });
        }
    }
}
