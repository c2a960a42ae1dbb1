//! Rungs that keep the tensor cores fed. Each has the launch of [rung 8](super::tensor_cores).

use warpsmith_device::ampere::{
    commit_copies, copy_async, load_f32_matrices, mma_tf32, round_to_tf32, wait_for_copies,
};
use warpsmith_device::prelude::*;

use super::pointwise::PointwiseShape;
use super::tensor_cores::{store_fragments, warp_corner};
use super::tiles::{DEPTH, SIDE, THREADS};

/// A stage holds a tile of `x`, and below it a tile of `w`.
const STAGE_LEN: u32 = 2 * SIDE * DEPTH;

/// The stages of rung 10.
const STAGES: u32 = 3;

/// Where a stage keeps an element. Each of eight rows has its groups of four in another order, so a column of
/// them lies in all 32 banks without any padding.
fn swizzled(row: u32, k: u32) -> u32 {
    row * DEPTH + (k ^ (row % 8 * 4))
}

/// Copies columns from `first` on into a stage, `N` elements to an access. Columns past the last are zero.
fn fill_by<const N: usize, const ASYNC: bool>(
    stage: Shared<f32>,
    [x, w]: [Input<f32>; 2],
    shape: PointwiseShape,
    (pixel, output): (u32, u32),
    first: u32,
) {
    let (me, across) = (thread::thread_idx_x(), DEPTH / N as u32);
    let column = me % across * N as u32;
    for turn in 0..SIDE * across / THREADS {
        let (row, k) = (me / across + turn * (THREADS / across), first + column);
        let copy = |matrix, row_start: usize, row| {
            let (from, to) = ((row_start as u32 + k, k < shape.inputs), swizzled(row, column));
            if ASYNC {
                copy_async::<f32, N>(matrix, from, stage, to);
            } else {
                stage.set_vector::<N>(to, matrix.get_or_zeros(from));
            }
        };
        copy(x, shape.x_row(pixel + row), row);
        copy(w, shape.w_row(output + row), SIDE + row);
    }
}

/// As [`fill_by`], 16 bytes to an access if the rows are aligned for it.
fn fill<const ASYNC: bool>(
    stage: Shared<f32>,
    operands: [Input<f32>; 2],
    shape: PointwiseShape,
    (pixel, output): (u32, u32),
    first: u32,
) {
    if shape.inputs.is_multiple_of(4) {
        fill_by::<4, ASYNC>(stage, operands, shape, (pixel, output), first);
    } else {
        fill_by::<1, ASYNC>(stage, operands, shape, (opaque(pixel), opaque(output)), first);
    }
}

/// Adds a stage's products to this warp's 16 pixels and 32 outputs.
fn multiply(sums: &mut [[f32; 4]; 4], stage: Shared<f32>) {
    let ((top, left), lane) = (warp_corner(), thread::thread_idx_x() % 32);
    let load = |row, k| load_f32_matrices(stage, swizzled(row, k)).map(round_to_tf32);
    // Each eight lanes name the rows of one matrix of 8×4.
    let (row, odd, high) = (lane % 8, lane / 8 % 2, lane / 16);
    for step in 0..DEPTH / 8 {
        let a = load(top + 8 * odd + row, 8 * step + 4 * high);
        for pair in 0..2 {
            let b = load(SIDE + left + 16 * pair + 8 * high + row, 8 * step + 4 * odd);
            mma_tf32(&mut sums[2 * pair as usize], a, [b[0], b[1]]);
            mma_tf32(&mut sums[2 * pair as usize + 1], a, [b[2], b[3]]);
        }
    }
}

/// Rung 9: rung 8 with swizzled tiles, from which one `ldmatrix` loads four operands of each lane.
#[kernel(ampere, threads = THREADS, blocks = 3)]
pub fn ladder_ldmatrix(
    x: Input<f32>,
    w: Input<f32>,
    bias: Input<f32>,
    y: Output<f32>,
    shape: PointwiseShape,
) {
    let stage = shared_array![f32; STAGE_LEN as usize];
    let corner = shape.corner(SIDE, thread::block_idx_x());
    let mut sums = [[0.0; 4]; 4];
    for first in (0..shape.inputs).step_by(DEPTH as usize) {
        fill::<false>(stage, [x, w], shape, corner, first);
        thread::sync_threads();
        multiply(&mut sums, stage);
        thread::sync_threads();
    }
    // SAFETY: each block has its own corner.
    unsafe { store_fragments(y, bias, shape, corner, sums) };
}

/// Rung 10: rung 9 with a ring of stages. `cp.async` fills the next two while one is multiplied.
#[kernel(ampere, threads = THREADS, blocks = 3)]
pub fn ladder_multi_stage(
    x: Input<f32>,
    w: Input<f32>,
    bias: Input<f32>,
    y: Output<f32>,
    shape: PointwiseShape,
) {
    let ring = shared_array![f32; (STAGES * STAGE_LEN) as usize];
    let stage = |step: u32| ring.part(step % STAGES * STAGE_LEN, STAGE_LEN);
    let corner = shape.corner(SIDE, thread::block_idx_x());
    let (mut sums, steps) = ([[0.0; 4]; 4], shape.inputs.div_ceil(DEPTH));
    let start_copies = |step: u32| {
        if step < steps {
            fill::<true>(stage(step), [x, w], shape, corner, step * DEPTH);
        }
        commit_copies();
    };
    (0..STAGES - 1).for_each(start_copies);
    for step in 0..steps {
        wait_for_copies::<{ STAGES as usize - 2 }>();
        // Now this step's stage is full, and nobody still reads the one before it.
        thread::sync_threads();
        start_copies(step + STAGES - 1);
        multiply(&mut sums, stage(step));
    }
    // SAFETY: each block has its own corner.
    unsafe { store_fragments(y, bias, shape, corner, sums) };
}
