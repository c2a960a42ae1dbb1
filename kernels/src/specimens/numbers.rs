//! Mathematical functions, and 16-bit floats up to the tensor cores.

use warpsmith_device::ampere::{
    commit_copies, copy_async, load_matrices, load_matrices_transposed, mma_sync, wait_for_copies,
};
use warpsmith_device::prelude::*;
use warpsmith_device::{bf16, f16};

macro_rules! functions {
    ($x:ident) => {
        [
            $x.floor(),
            $x.ceil(),
            $x.trunc(),
            $x.round(),
            $x.round_ties_even(),
            $x.rsqrt(),
            $x.exp(),
            $x.exp2(),
            $x.ln(),
            $x.log2(),
            $x.log10(),
            $x.sin(),
            $x.cos(),
            $x.tan(),
            $x.tanh(),
            GpuFloat::erf($x),
            $x.exp_m1(),
            $x.ln_1p(),
            $x.asin(),
            $x.acos(),
            $x.atan(),
            $x.sinh(),
            $x.cosh(),
            $x.cbrt(),
            GpuFloat::erfc($x),
            $x.abs().powf($x),
            $x.hypot($x.floor()),
            $x.atan2($x.floor()),
        ]
    };
}

fn generic_functions<T: GpuFloat>(x: T) -> [T; 28] {
    functions!(x)
}

/// Each function as generic code calls it, and on a plain `f32`, where the host prefers `std`'s.
#[kernel(threads = 128)]
pub fn specimen_functions(x: Input<f32>, y: Output<[[f32; 28]; 2]>) {
    let (i, x) = (thread::index_1d(), x.get(thread::index_1d()));
    // SAFETY: each thread has its own element.
    unsafe { y.write(i, [generic_functions(x), functions!(x)]) };
}

#[kernel]
pub fn specimen_fast_functions(x: Input<f32>, y: Output<[f32; 6]>) {
    let (i, x) = (thread::index_1d(), x.get(thread::index_1d()));
    let results = [
        x.fast_exp(),
        x.abs().fast_ln(),
        x.abs().fast_powf(x),
        x.fast_sin(),
        x.fast_cos(),
        x.fast_tanh(),
    ];
    // SAFETY: each thread has its own element.
    unsafe { y.write(i, results) };
}

/// For each pair: itself rounded in two ways, its sum and product with the next lane's, and both at
/// once.
#[kernel(instances(<f16>, <bf16>))]
pub fn specimen_halves<H: GpuHalf>(x: Input<[f32; 2]>, y: Output<[[f32; 2]; 5]>) {
    let (t, [low, high]) = (thread::thread_idx_x(), x.get(thread::thread_idx_x()));
    let own = H::narrow_pair([low, high]);
    let other = warp::warp_shuffle_xor(warp::FULL_MASK, own, 1, 32).0;
    let results = [
        own,
        [H::narrow(low), H::narrow(high)],
        H::pair_add(own, other),
        H::pair_mul(own, other),
        H::pair_mul_add(own, other, own),
    ];
    // SAFETY: each thread has its own element.
    unsafe { y.write(t, results.map(H::widen_pair)) };
}

/// One warp makes `c = a·b` of 16×16 matrices. It waits for all but `PENDING` of its two groups of
/// copies.
#[kernel(ampere, threads = 32, instances(<f16, 0>, <bf16, 0>, <f16, 1>))]
pub fn specimen_mma<H: GpuHalf, const PENDING: usize>(a: Input<H>, b: Input<H>, c: Output<f32>) {
    let (lane, tiles) = (warp::lane_id(), [shared_array![H; 256], shared_array![H; 256]]);
    for i in 0..2 {
        copy_async::<H, 8>([a, b][i], (8 * lane, true), tiles[i], 8 * lane);
        commit_copies();
    }
    wait_for_copies::<PENDING>();
    warp::sync_warp(warp::FULL_MASK);
    let row_start = lane % 16 * 16 + lane / 16 * 8;
    let a = load_matrices(tiles[0], row_start);
    let b = load_matrices_transposed(tiles[1], row_start);
    for half in 0..2 {
        let mut sums = [0.0; 4];
        mma_sync(&mut sums, a, [b[2 * half], b[2 * half + 1]]);
        let first = lane / 4 * 16 + half as u32 * 8 + lane % 4 * 2;
        // SAFETY: each lane has its own elements.
        unsafe {
            c.write_vector(first, [sums[0], sums[1]]);
            c.write_vector(first + 8 * 16, [sums[2], sums[3]]);
        }
    }
}
