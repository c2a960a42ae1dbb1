//! The table's warpsmith column, as kernels that run.

use warpsmith_device::ampere::mma_tf32;
use warpsmith_device::prelude::*;
use warpsmith_device::{bf16, f16};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

/// Writes `100·row + column`. A two-dimensional launch that covers `size`.
#[kernel]
pub fn coordinates(y: Output<u32>, size: Size) {
    let column = thread::block_idx_x() * thread::block_dim_x() + thread::thread_idx_x();
    let row = thread::block_idx_y() * thread::block_dim_y() + thread::thread_idx_y();
    if column < size.width && row < size.height {
        // SAFETY: each thread has its own element.
        unsafe { y.write(row * size.width + column, 100 * row + column) };
    }
}

/// Doubles `y` in place, with any one-dimensional launch.
#[kernel(threads = 256, blocks = 2)]
pub fn double<T: GpuFloat>(y: Output<T>) {
    let step = thread::grid_dim_x() * thread::block_dim_x();
    for i in (thread::index_1d()..y.len() as u32).step_by(step as usize) {
        // SAFETY: each thread has its own elements.
        unsafe {
            let v = y.read(i) * T::from_u32(2);
            y.write(i, v);
        }
    }
}

/// Counts the odd bytes, and adds up halves of them all. A thread for each; four bytes of dynamic
/// shared memory.
#[kernel]
pub fn tally(x: Input<u8>, counts: Output<u32>, sums: Output<f32>) {
    let tile = shared::dynamic_shared_mem::<u32>();
    let (i, is_first) = (thread::index_1d(), thread::thread_idx_x() == 0);
    if is_first {
        tile.set(0_u32, 0);
    }
    thread::sync_threads();
    let byte = x.get(i);
    let (bin, v) = (0_u32, f32::from(byte) / 2.0);
    if byte % 2 == 1 {
        tile.fetch_add(bin, 1);
    }
    sums.fetch_add(bin, v);
    thread::sync_threads();
    if is_first {
        let n = tile.get(bin);
        counts.fetch_add(bin, n);
    }
}

/// Sums the blocks' numbers in the block that ends last. Blocks of one thread; more than `n` panic.
#[kernel(threads = 1)]
pub fn hand_over(parts: Output<u32>, done: Output<u32>, total: Output<u32>, n: u32) {
    let (i, blocks) = (thread::block_idx_x(), thread::grid_dim_x());
    assert!(i < n);
    // SAFETY: each block writes its own part, and the fences and the atomic order the reads after.
    unsafe {
        parts.write(i, i);
        thread::device_fence();
        if done.fetch_add(0_u32, 1) == blocks - 1 {
            thread::device_fence();
            total.write(0_u32, (0..blocks).map(|block| parts.read(block)).sum());
            println!("{i}");
        }
    }
}

/// One warp. Writes eight results for each lane, of the lanes' numbers.
#[kernel(threads = 32)]
pub fn exchange(y: Output<u32>) {
    let tile = shared_array![u32; 32];
    let (i, mask, n) = (warp::lane_id(), warp::FULL_MASK, 3);
    let v = i;
    tile.set(i, v);
    warp::sync_warp(mask);
    let results = [
        tile.get(31 - i),
        warp::warp_shuffle_down(mask, v, n, 32).0,
        warp::warp_shuffle_up(mask, v, n, 32).0,
        warp::warp_shuffle_xor(mask, v, n, 32).0,
        warp::warp_shuffle_idx(mask, v, n, 32).0,
        warp::warp_vote_ballot(mask, v > n),
        warp::warp_reduce(v, |a, b| a + b),
        warpsmith_device::mul_hi(v, 1 << 31),
    ];
    // SAFETY: each lane has its own eight elements.
    unsafe { y.write_vector(8 * i, results) };
}

fn sum<const N: usize>(values: [f32; N]) -> f32 {
    let mut sum = 0.0;
    for value in values {
        sum += value;
    }
    sum
}

/// One thread. Writes eight functions of the four values of `x`.
#[kernel]
pub fn arithmetic(x: Input<f32>, y: Output<f32>) {
    let i = thread::index_1d();
    let values = x.get_vector::<4>(i);
    let [a, b, c, _] = values;
    let (mut unrolled, mut rolled) = (0.0, 0.0);
    for k in 0..4 {
        unrolled += x.get(i + k) * k as f32;
    }
    for k in 0..opaque(4) {
        no_unroll();
        let (i, ok) = (i + k, k > 0);
        rolled += x.get_or_zeros::<1>((i, ok))[0] * k as f32;
    }
    let v =
        [a.mul_add(b, c), a.sqrt(), a.exp(), a.fast_exp(), a.max(b), sum(values), unrolled, rolled];
    // SAFETY: there is one thread.
    unsafe { y.write_vector(i, v) };
}

/// One warp. Multiplies matrices of twos and threes, and writes each lane's part of the product.
#[kernel(ampere, threads = 32)]
pub fn multiply(y: Output<f32>) {
    let (mut sums, a, b) = ([0.0; 4], [2.0; 4], [3.0; 2]);
    mma_tf32(&mut sums, a, b);
    // SAFETY: each lane has its own four elements.
    unsafe { y.write_vector(4 * warp::lane_id(), sums) };
}

/// One warp. It scales `N` elements for each lane, and says which lanes have the same one of `taps`.
#[kernel(instances(<f16, 2>, <bf16, 4>))]
pub fn scaled<H: GpuHalf, const N: usize>(
    taps: ConstantArray<f32, 4>,
    x: Input<H>,
    y: Output<H>,
    alike: Output<u32>,
) {
    let (lane, mask) = (warp::lane_id(), warp::activemask());
    let (start, len, v) = (lane as usize * N, N, taps.get(lane % 4));
    let (x, p) = (x.part(start, len), v > 0.0);
    for i in 0..N {
        assert_eq!(x.address(i) % size_of::<H>(), 0);
        let a = v * x.get(i).widen();
        // SAFETY: each lane has its own elements.
        unsafe { y.write(start + i, H::narrow(a)) };
    }
    let lanes = warp::warp_match_any(mask, v);
    // SAFETY: as above.
    unsafe { alike.write_vector(2 * lane, [lanes, thread::sync_threads_count(p)]) };
}
