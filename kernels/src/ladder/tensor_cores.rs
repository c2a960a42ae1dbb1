//! The first rung on tensor cores.

use warpsmith_device::ampere::{mma_tf32, round_to_tf32};
use warpsmith_device::prelude::*;

use super::pointwise::PointwiseShape;
use super::tiles::{DEPTH, SIDE, WIDE_PITCH, stage_wide};

/// Rung 8: rung 7, with the same launch, on tensor cores. Each of the eight warps has 16 pixels
/// and 32 outputs, as four products of 16×8×8. The operands keep 11 bits, so the error is TF32's.
#[kernel(ampere, threads = crate::ladder::tiles::THREADS)]
pub fn ladder_tensor_cores(
    x: Input<f32>,
    w: Input<f32>,
    bias: Input<f32>,
    y: Output<f32>,
    shape: PointwiseShape,
) {
    let x_tile = shared_array![f32; (SIDE * WIDE_PITCH) as usize];
    let w_tile = shared_array![f32; (SIDE * WIDE_PITCH) as usize];
    let corner = shape.corner(SIDE, thread::block_idx_x());
    let ((top, left), lane) = (warp_corner(), thread::thread_idx_x() % 32);
    // `mma_tf32` says which elements belong to lane 4g + t.
    let (g, t) = (lane / 4, lane % 4);
    let mut sums = [[0.0; 4]; 4];
    for first in (0..shape.inputs).step_by(DEPTH as usize) {
        stage_wide([x_tile, w_tile], [x, w], shape, corner, first);
        thread::sync_threads();
        for step in 0..DEPTH / 8 {
            let get = |tile: Shared<f32>, row: u32, k: u32| {
                round_to_tf32(tile.get((row + g) * WIDE_PITCH + 8 * step + k + t))
            };
            let a = [(0, 0), (8, 0), (0, 4), (8, 4)].map(|(row, k)| get(x_tile, top + row, k));
            for j in 0..4 {
                let b = [0, 4].map(|k| get(w_tile, left + 8 * j, k));
                mma_tf32(&mut sums[j as usize], a, b);
            }
        }
        thread::sync_threads();
    }
    // SAFETY: each block has its own corner.
    unsafe { store_fragments(y, bias, shape, corner, sums) };
}

/// This warp's first pixel and first output in the block's tile.
pub(super) fn warp_corner() -> (u32, u32) {
    let warp = thread::thread_idx_x() / 32;
    (warp / 2 * 16, warp % 2 * 32)
}

/// # Safety
/// No other block has this corner.
pub(super) unsafe fn store_fragments(
    y: Output<f32>,
    bias: Input<f32>,
    shape: PointwiseShape,
    corner: (u32, u32),
    sums: [[f32; 4]; 4],
) {
    let ((top, left), lane) = (warp_corner(), thread::thread_idx_x() % 32);
    let (g, t) = (lane / 4, lane % 4);
    for j in 0..4 {
        for n in 0..4 {
            let pixel = corner.0 + top + g + n / 2 * 8;
            let output = corner.1 + left + 8 * j + 2 * t + n % 2;
            // SAFETY: each lane has its own elements of its warp's part of the block's tile.
            unsafe { shape.store(y, bias, pixel, output, sums[j as usize][n as usize]) };
        }
    }
}
