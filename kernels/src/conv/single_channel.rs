//! The gradient of a one-channel image, under a small square filter with stride 1. As a GEMM it
//! would be one column wide, or mostly zeros.
//!
//! A block makes a panel of 2×2 tiles, from the patch of gradients that reach it. Each warp has a
//! tile and each lane an output channel, whose filter so stays in registers; then the lanes add up.

use core::array::from_fn;

use warpsmith_device::hopper::{Barrier, TensorMap, fence_async_proxy};
use warpsmith_device::prelude::*;

use crate::epilogue::Epilogue;
use crate::im2col::Im2col;
use crate::sums::across_warp;

pub const THREADS: u32 = 128;

/// Those of 32 channels.
const MOST_WEIGHTS: u32 = 32 * 5 * 5;

const TILE_WIDTH: u32 = 8;
const TILE_HEIGHT: u32 = 4;

/// The width and height of a panel.
pub const PANEL: [u32; 2] = [2 * TILE_WIDTH, 2 * TILE_HEIGHT];

/// The width and height of a patch.
pub const fn patch(taps: u32) -> [u32; 2] {
    [PANEL[0] + taps - 1, PANEL[1] + taps - 1]
}

/// The elements of shared memory: 32 channels of a patch, and a barrier.
pub const fn shared_len(taps: u32) -> u32 {
    32 * patch(taps)[0] * patch(taps)[1] + 2
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Panels {
    /// A row for each panel and a tap for each of its pixels.
    pub pixels: Im2col,
    /// A row for each pixel, with the gradients that reach it.
    pub gradients: Im2col,
}

#[inline(always)]
fn gradient<const TAPS: usize>(
    map: &TensorMap,
    [dy, w]: [Input<f32>; 2],
    Panels { pixels, gradients: view }: &Panels,
    epilogue: &Epilogue<f32>,
) {
    let (thread, lane, taps) = (thread::thread_idx_x(), warp::lane_id(), TAPS as u32);
    let (memory, patch_len) = (shared::dynamic_shared_mem::<f32>(), shared_len(taps) - 2);
    let (gradients, filters) =
        (memory.part(0, patch_len), shared_array![f32; MOST_WEIGHTS as usize]);
    let full = Barrier::at(memory.part(patch_len, 2).cast(), 0);
    if thread == 0 {
        full.init(1);
        fence_async_proxy();
    }
    let (left, top) = (thread / 32 % 2 * TILE_WIDTH, thread / 64 * TILE_HEIGHT);
    let [x, y, image] = pixels.corner(thread::block_idx_x());
    let is_in_image = x as u32 + left < pixels.x.size && y as u32 + top < pixels.y.size;

    let mut sums = [0.0; (TILE_WIDTH * TILE_HEIGHT) as usize];
    for round in 0..view.pitch.div_ceil(32) {
        no_unroll();
        if thread == 0 {
            let corner = [32 * round as i32, x + view.x.origin, y + view.y.origin, image];
            map.copy_tiled(corner, gradients, full);
            full.arrive_expecting(4 * patch_len);
        }
        fetch_filters(w, round, 32 * taps * taps, filters);
        thread::sync_threads();
        let first = lane as usize * TAPS * TAPS;
        let filter = from_fn(|y| from_fn(|x| filters.get(first + y * TAPS + x)));
        full.wait(round % 2);
        if is_in_image {
            let corner = 32 * (top * patch(taps)[0] + left) + lane;
            add_channel::<TAPS>(&mut sums, gradients.part(corner, patch_len), filter);
        }
        // The next round's copy overwrites what was just read.
        fence_async_proxy();
        thread::sync_threads();
    }

    let sum = across_warp(sums);
    let place = pixels.place(0, left + lane % TILE_WIDTH, top + lane / TILE_WIDTH, 0);
    if let Some(index) = pixels.locate(pixels.row(thread::block_idx_x()), place) {
        // The zeros past the gradient's edge make NaN of an infinite weight.
        let sum = if sum.is_nan() { term_by_term([dy, w], view, index) } else { sum };
        // SAFETY: each warp has its own tile, and each lane its own pixel.
        unsafe { epilogue.store([Some(index)], 0, [[sum]]) };
    }
}

/// Copies the `len` weights of one round's channels, with zeros for missing ones. One channel's
/// weights are contiguous, so a lane that read its own would share no access with the others.
#[inline(always)]
fn fetch_filters(w: Input<f32>, round: u32, len: u32, filters: Shared<f32>) {
    const TURNS: usize = MOST_WEIGHTS.div_ceil(THREADS) as usize;
    // All loads come first, so that they are in flight together.
    let fetched: [_; TURNS] = from_fn(|turn| {
        let own = turn as u32 * THREADS + thread::thread_idx_x();
        let index = round * len + own;
        (own, if own < len && index < w.len() as u32 { w.get(index) } else { 0.0 })
    });
    for turn in 0..TURNS {
        let (own, weight) = fetched[turn];
        if own < len {
            filters.set(own, weight);
        }
    }
}

/// One pixel's gradient, from only the terms that exist.
#[inline(always)]
fn term_by_term([dy, w]: [Input<f32>; 2], view: &Im2col, pixel: u32) -> f32 {
    let (row, taps) = (view.row(pixel), view.x.taps.get() * view.y.taps.get());
    (0..view.columns).fold(0.0, |sum, column| {
        no_unroll();
        let (tap, channel) = view.channels.div_rem(column);
        view.locate(row, view.column(column)).map_or(sum, |index| {
            GpuFloat::mul_add(dy.get(index), w.get((channel + 1) * taps - 1 - tap), sum)
        })
    })
}

/// Reads each gradient that reaches a tile once, and adds it to every pixel under its filter.
#[inline(always)]
fn add_channel<const TAPS: usize>(
    sums: &mut [f32],
    gradients: Shared<f32>,
    filter: [[f32; TAPS]; TAPS],
) {
    let taps = TAPS as u32;
    for down in 0..TILE_HEIGHT + taps - 1 {
        for across in 0..TILE_WIDTH + taps - 1 {
            let gradient = gradients.get(32 * (down * patch(taps)[0] + across));
            for tap in 0..taps * taps {
                let (tap_y, tap_x) = (tap / taps, tap % taps);
                let [y, x] = [down + tap_y, across + tap_x].map(|at| at.wrapping_sub(taps - 1));
                if y < TILE_HEIGHT && x < TILE_WIDTH {
                    let sum = &mut sums[(y * TILE_WIDTH + x) as usize];
                    *sum =
                        GpuFloat::mul_add(gradient, filter[tap_y as usize][tap_x as usize], *sum);
                }
            }
        }
    }
}

/// A block of [`THREADS`] for each panel. `map` cuts patches from `dy`.
#[kernel(hopper, threads = THREADS, blocks = 5)]
pub fn single_channel_gradient_3x3(
    map: &TensorMap,
    dy: Input<f32>,
    w: Input<f32>,
    panels: Panels,
    epilogue: Epilogue<f32>,
) {
    gradient::<3>(map, [dy, w], &panels, &epilogue);
}

/// As [`single_channel_gradient_3x3()`].
#[kernel(hopper, threads = THREADS, blocks = 5)]
pub fn single_channel_gradient_5x5(
    map: &TensorMap,
    dy: Input<f32>,
    w: Input<f32>,
    panels: Panels,
    epilogue: Epilogue<f32>,
) {
    gradient::<5>(map, [dy, w], &panels, &epilogue);
}
