//! Rungs on which several threads share one sum. Neighbours then read neighbouring elements, and
//! each load of a warp is one cache line.

use warpsmith_device::prelude::*;

use super::pointwise::{PointwiseShape, div_rem, for_every};

pub const THREADS: u32 = 64;
pub const WARPS: u32 = THREADS / 32;

/// Adds up each of `N` values over the block, and gives the totals to every thread.
fn block_sums<const N: usize>(partial: Shared<f32>, values: [f32; N]) -> [f32; N] {
    let me = thread::thread_idx_x();
    let slot = |n: usize, thread: u32| n as u32 * THREADS + thread;
    for n in 0..N {
        partial.set(slot(n, me), values[n]);
    }
    thread::sync_threads();
    for round in 1..THREADS.ilog2() + 1 {
        let half = THREADS >> round;
        if me < half {
            for n in 0..N {
                let sum = partial.get(slot(n, me)) + partial.get(slot(n, me + half));
                partial.set(slot(n, me), sum);
            }
        }
        thread::sync_threads();
    }
    core::array::from_fn(|n| partial.get(slot(n, 0)))
}

/// Rung 2: a block of [`THREADS`] for each element of `y`, which adds its threads' parts of the
/// sum in shared memory.
#[kernel(threads = THREADS)]
pub fn ladder_block_reduction(
    x: Input<f32>,
    w: Input<f32>,
    bias: Input<f32>,
    y: Output<f32>,
    shape: PointwiseShape,
) {
    let (pixel, output) = div_rem(thread::block_idx_x(), shape.outputs);
    let (x_row, w_row) = (shape.x_row(pixel), shape.w_row(output));
    let mut sum = 0.0;
    for_every(thread::thread_idx_x(), shape.inputs, THREADS, |k| {
        sum = x.get(x_row + k).mul_add(w.get(w_row + k), sum);
    });
    let [sum] = block_sums(shared_array![f32; THREADS as usize], [sum]);
    if thread::thread_idx_x() == 0 {
        // SAFETY: each block has its own element, and one thread writes it.
        unsafe { shape.store(y, bias, pixel, output, sum) };
    }
}

/// The terms `first`, `first + step`, … of the sums of a 2×2 tile: four loads for four products.
fn tile_sums(
    x: Input<f32>,
    w: Input<f32>,
    shape: PointwiseShape,
    (pixel, output): (u32, u32),
    first: u32,
    step: u32,
) -> [f32; 4] {
    let x_rows = [shape.x_row(pixel), shape.x_row(pixel + 1)];
    let w_rows = [shape.w_row(output), shape.w_row(output + 1)];
    let mut sums = [0.0; 4];
    for_every(first, shape.inputs, step, |k| {
        let xs = x_rows.map(|row| x.get(row + k));
        let ws = w_rows.map(|row| w.get(row + k));
        for n in 0..4 {
            sums[n] = xs[n / 2].mul_add(ws[n % 2], sums[n]);
        }
    });
    sums
}

/// `values[n]`. Indexing by a variable would move the array from registers to local memory.
pub fn pick<const N: usize>(values: [f32; N], n: u32) -> f32 {
    (0..N).fold(0.0, |picked, i| if i as u32 == n { values[i] } else { picked })
}

/// Rung 3: a block of [`THREADS`] for each 2×2 tile of `y`. Each value loaded is used twice, and
/// each barrier serves four sums.
#[kernel(threads = THREADS)]
pub fn ladder_tiled_reduction(
    x: Input<f32>,
    w: Input<f32>,
    bias: Input<f32>,
    y: Output<f32>,
    shape: PointwiseShape,
) {
    let me = thread::thread_idx_x();
    let (pixel, output) = shape.corner(2, thread::block_idx_x());
    let sums = tile_sums(x, w, shape, (pixel, output), me, THREADS);
    let sums = block_sums(shared_array![f32; 4 * THREADS as usize], sums);
    if me < 4 {
        // SAFETY: each block has its own tile, and each of four threads one element of it.
        unsafe { shape.store(y, bias, pixel + me / 2, output + me % 2, pick(sums, me)) };
    }
}

/// The sum over the warp, in every lane. `warp::warp_reduce` is this for any operation.
pub fn warp_sum(mut value: f32) -> f32 {
    for round in 0..5 {
        value += warp::warp_shuffle_xor(warp::FULL_MASK, value, 16 >> round, 32).0;
    }
    value
}

/// Rung 4: a warp for each 2×2 tile, in blocks of [`THREADS`]. Lanes read each other's registers,
/// so there is no shared memory and no barrier.
#[kernel(threads = THREADS)]
pub fn ladder_warp_reduction(
    x: Input<f32>,
    w: Input<f32>,
    bias: Input<f32>,
    y: Output<f32>,
    shape: PointwiseShape,
) {
    let (warp, lane) = (thread::thread_idx_x() / 32, thread::thread_idx_x() % 32);
    let (pixel, output) = shape.corner(2, thread::block_idx_x() * WARPS + warp);
    let sums = tile_sums(x, w, shape, (pixel, output), lane, 32).map(warp_sum);
    if lane < 4 {
        // SAFETY: each warp has its own tile, and each of four lanes one element of it.
        unsafe { shape.store(y, bias, pixel + lane / 2, output + lane % 2, pick(sums, lane)) };
    }
}
