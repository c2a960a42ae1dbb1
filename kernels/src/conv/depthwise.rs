//! The common depthwise convolution: 3×3, stride 1 or 2, channels a multiple of four. Memory sets
//! its pace, so each thread makes 2×2 pixels of four channels and loads each input that they share
//! once.

use core::array::from_fn;

use warpsmith_device::prelude::*;

use super::filters::fetch_filters;
use crate::divisor::Divisor;
use crate::epilogue::Epilogue;
use crate::im2col::Im2col;

pub const THREADS: u32 = 128;

/// The channels of one block: eight threads make one cache line.
pub const CHANNELS: u32 = 32;

/// The 2×2 tiles of one block.
pub const TILES: u32 = THREADS / (CHANNELS / 4);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tiling {
    /// A row for each tile: the input, under a filter that moves two outputs at a time.
    pub input: Im2col,
    /// A row for each tile and a tap for each of its pixels.
    pub output: Im2col,
    pub channel_blocks: Divisor,
    /// Whether the filter is turned half around, as for an input gradient.
    pub flipped: bool,
}

#[inline(always)]
fn depthwise<const STRIDE: usize>(
    x: Input<f32>,
    w: Input<f32>,
    tiling: &Tiling,
    epilogue: &Epilogue<f32>,
) {
    let (Tiling { input, output, .. }, thread) = (tiling, thread::thread_idx_x());
    let (tile_block, channel_block) = tiling.channel_blocks.div_rem(thread::block_idx_x());
    // `[tap][channel]`
    let filters = shared_array![f32; 9 * CHANNELS as usize];
    fetch_filters::<THREADS, 3>(w, channel_block, 9, |i, weight| {
        let tap = if tiling.flipped { 8 - i % 9 } else { i % 9 };
        filters.set(tap * CHANNELS + i / 9, weight);
    });
    thread::sync_threads();
    let (tile, vec4) = (tile_block * TILES + thread / 8, thread % 8 * 4);
    let channel = channel_block * CHANNELS + vec4;
    if channel >= input.pitch {
        return;
    }

    let corner = input.row(tile);
    let mut sums = [[0.0_f32; 4]; 4];
    for (down, across) in (0..(STRIDE + 3).pow(2)).map(|n| (n / (STRIDE + 3), n % (STRIDE + 3))) {
        let index = input.locate(corner, input.place(0, across as u32, down as u32, channel));
        let value = index.map_or([0.0; 4], |index| x.get_vector(index));
        for pixel in 0..4 {
            let (tap_y, tap_x) =
                (down.wrapping_sub(pixel / 2 * STRIDE), across.wrapping_sub(pixel % 2 * STRIDE));
            if tap_y < 3 && tap_x < 3 {
                let weight: [f32; 4] =
                    filters.get_vector((3 * tap_y + tap_x) as u32 * CHANNELS + vec4);
                sums[pixel] = from_fn(|i| GpuFloat::mul_add(value[i], weight[i], sums[pixel][i]));
            }
        }
    }
    let corner = output.row(tile);
    let indices = [0, 1, 2, 3]
        .map(|pixel| output.locate(corner, output.place(0, pixel % 2, pixel / 2, channel)));
    // SAFETY: each thread has its own channels of its own tile.
    unsafe { epilogue.store(indices, channel, sums) };
}

/// A block of [`THREADS`] for each [`TILES`] tiles and [`CHANNELS`] channels. All arrays are aligned.
#[kernel(threads = THREADS, blocks = 4)]
pub fn depthwise_stride_1(x: Input<f32>, w: Input<f32>, tiling: Tiling, epilogue: Epilogue<f32>) {
    depthwise::<1>(x, w, &tiling, &epilogue);
}

/// As [`depthwise_stride_1()`].
#[kernel(threads = THREADS, blocks = 4)]
pub fn depthwise_stride_2(x: Input<f32>, w: Input<f32>, tiling: Tiling, epilogue: Epilogue<f32>) {
    depthwise::<2>(x, w, &tiling, &epilogue);
}
