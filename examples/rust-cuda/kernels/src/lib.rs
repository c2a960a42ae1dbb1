#![cfg_attr(target_os = "cuda", no_std)]

use core::mem::MaybeUninit;

#[cfg(target_os = "cuda")]
use cuda_std::GpuFloat;
use cuda_std::address_space;
use cuda_std::prelude::*;

pub const THREADS: u32 = 128;

/// Combines one value from each thread of the block, and gives all of them the result.
///
/// # Safety
/// All [`THREADS`] of the block call it.
unsafe fn across_block(value: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    #[address_space(shared)]
    static mut VALUES: MaybeUninit<[f32; THREADS as usize]> = MaybeUninit::uninit();
    let (values, me) = ((&raw mut VALUES).cast::<f32>(), thread::thread_idx_x() as usize);
    // SAFETY: a thread writes only its own slot, and barriers part that from others' reads.
    unsafe {
        *values.add(me) = value;
        for half in (0..THREADS.ilog2()).rev().map(|round| 1 << round) {
            thread::sync_threads(); // The last round's results are there.
            if me < half {
                *values.add(me) = combine(*values.add(me), *values.add(me + half));
            }
        }
        thread::sync_threads();
        let result = *values;
        thread::sync_threads();
        result
    }
}

/// The softmax of each row of `x`.
///
/// # Safety
/// A block of [`THREADS`] for each row, and `y` is as long as `x`.
#[kernel]
pub unsafe fn softmax(x: &[f32], y: *mut f32, columns: usize) {
    let start = thread::block_idx_x() as usize * columns;
    let mine = (start + thread::thread_idx_x() as usize..start + columns).step_by(THREADS as usize);
    // SAFETY: all threads reach both calls, and each writes its own elements.
    unsafe {
        let largest = across_block(mine.clone().map(|i| x[i]).fold(f32::MIN, f32::max), f32::max);
        let weight = |i: usize| (x[i] - largest).exp();
        let total = across_block(mine.clone().map(weight).sum(), |a, b| a + b);
        mine.for_each(|i| *y.add(i) = weight(i) / total);
    }
}
