//! The forward pass in TF32, for groups of 16, 32 or 48 channels: too narrow for `wgmma`'s tiles,
//! but with more products than fused multiply-adds can keep up with.
//!
//! A thread has the same tile as in the [plain kernel](super::forward), but loads only its own `N`
//! input channels: `mma.sync` mixes those of four neighbouring lanes. The rows of A are two pixels of
//! each of the warp's eight tiles. The order of k is free, and B's columns are so ordered that each
//! lane ends up with `N` neighbouring output channels.

use core::array::from_fn;

use warpsmith_device::hopper::mma::mma_tf32;
use warpsmith_device::hopper::wgmma::round_to_tf32;
use warpsmith_device::prelude::*;

use super::forward::fix_nans;
use super::window::{Slider, Window};
use super::{MOST_INPUTS, load, variants};
use crate::divisor::Divisor;
use crate::epilogue::Epilogue;

/// The tiles of a block, and the threads that share one.
pub const TILES: u32 = 32;
const LANES: u32 = 4;
pub const THREADS: u32 = TILES * LANES;

/// The channels of a thread, and those of a step.
const N: usize = 4;
const TERMS: usize = N * LANES as usize;

/// Half of a tile's pixels is at most this.
const MOST_ROW_PAIRS: usize = 4;

/// The fragments of C: pixels `p` and `p + half`, by output channels `2j` and `2j + 1`, at `[p][j]`.
type Sums = [[[f32; 4]; N / 2]; MOST_ROW_PAIRS];

/// The fragments of B for a step, as `[tap][j][input channel]`.
type Weights<const TAPS: usize> = [[[f32; N]; N / 2]; TAPS];

/// They come from the L1 cache, where the block's other warps find them too.
#[inline(always)]
fn load_weights<const TAPS: usize>(
    w: Input<f32>,
    slider: &Slider<TAPS, TERMS>,
    [first, term]: [u32; 2],
    taps: usize,
) -> Weights<TAPS> {
    let Window { input_channel_pitch, output_channel_pitch, .. } = slider.window;
    let place = |tap: usize, j: usize, k: usize| {
        let first = first + 2 * j as u32 * output_channel_pitch;
        (slider.weight(first, tap as u32, term + k as u32), tap < taps)
    };
    if input_channel_pitch == 1 {
        from_fn(|tap| from_fn(|j| w.get_or_zeros(place(tap, j, 0))))
    } else {
        from_fn(|tap| from_fn(|j| from_fn(|k| w.get_or_zeros::<1>(place(tap, j, k))[0])))
    }
}

/// Adds the products of a step of `taps` taps, which is a constant once this is inlined.
#[inline(always)]
fn slide<const PIXELS: usize, const TAPS: usize>(
    sums: &mut Sums,
    inputs: &[[f32; N]; MOST_INPUTS],
    weights: &Weights<TAPS>,
    taps: usize,
) {
    let half = PIXELS.div_ceil(2);
    for tap in 0..TAPS {
        if tap < taps {
            for k in 0..N / 2 {
                for j in 0..N / 2 {
                    let b = from_fn(|i| round_to_tf32(weights[tap][j][2 * k + i]));
                    for pixel in 0..half {
                        let a = from_fn(|i| inputs[pixel + i % 2 * half + tap][2 * k + i / 2]);
                        mma_tf32(&mut sums[pixel][j], a.map(round_to_tf32), b);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn convolve<const PIXELS: usize, const TAPS: usize>(
    [x, w]: [Input<f32>; 2],
    window: &Window,
    channel_blocks: Divisor,
    has_gaps: bool,
    epilogue: &Epilogue<f32>,
) {
    let (row, lane) = (thread::thread_idx_x() / LANES, thread::thread_idx_x() % LANES);
    let (rest, channel_block) = channel_blocks.div_rem(thread::block_idx_x());
    let (rest, phase_x) = window.x.phases.div_rem(rest);
    let (tile_block, phase_y) = window.y.phases.div_rem(rest);
    let slider = Slider::<TAPS, TERMS>::new::<0>(window, [phase_x, phase_y]);

    let (first_channel, own) = (channel_block * TERMS as u32, lane * N as u32);
    let index = tile_block * TILES + row;
    let tile = slider.tile(window.down_columns(index), PIXELS as u32, first_channel + own);
    let column = row % 8;
    let filter = window.filter(first_channel + column / 2 * N as u32 + column % 2);

    let mut sums: Sums = [[[0.0; 4]; N / 2]; MOST_ROW_PAIRS];
    for step in 0..window.steps {
        no_unroll();
        let (step, first) = slider.step(step);
        // A copy of the arithmetic for each number of taps, so that none has a branch.
        for taps in 1..TAPS + 1 {
            if taps as u32 == step.taps {
                let place = slider.inputs(&tile, &step);
                let inputs = load::<f32, N, MOST_INPUTS>(x, PIXELS + taps - 1, |n| {
                    let (index, is_in_image) = place(n);
                    (index.wrapping_add(own), is_in_image)
                });
                let weights = load_weights(w, &slider, [filter + first, own], taps);
                slide::<PIXELS, TAPS>(&mut sums, &inputs, &weights, taps);
            }
        }
    }

    if tile.exists {
        let half = PIXELS.div_ceil(2);
        let mut sums: [[f32; N]; PIXELS] =
            from_fn(|pixel| from_fn(|i| sums[pixel % half][i / 2][pixel / half * 2 + i % 2]));
        if has_gaps {
            sums = fix_nans([x, w], (&slider, index, first_channel + own), sums);
        }
        // SAFETY: each thread has its own channels of its own tile.
        unsafe { epilogue.store(slider.outputs(&tile), first_channel + own, sums) };
    }
}

/// Takes the input and the weights, both aligned, the blocks that the channels take, and whether the
/// padding stands for missing terms. It has a block for each phase of each 16 channels of each
/// [`TILES`] tiles.
#[cfg(not(target_arch = "nvptx64"))]
pub type Kernel<T> =
    warpsmith_device::Kernel<(Input<T>, Input<T>, Window, Divisor, bool, Epilogue<T>)>;

macro_rules! define_kernel {
    ($name:ident, $type:ty, [4, 16, $pixels:tt, $taps:tt, 0], $warps:tt) => {
        #[kernel(hopper, threads = THREADS, blocks = 32 * $warps / THREADS)]
        pub fn $name(
            x: Input<$type>,
            w: Input<$type>,
            window: Window,
            channel_blocks: Divisor,
            has_gaps: bool,
            epilogue: Epilogue<$type>,
        ) {
            convolve::<$pixels, $taps>([x, w], &window, channel_blocks, has_gaps, &epilogue);
        }
    };
}

// N, TERMS, PIXELS, TAPS, STRIDE, and the warps that must fit on a multiprocessor.
variants! {
    FOR_TF32: f32;
    grouped_mma_4: 4, 16, 4, 3, 0, 16;
    grouped_mma_7: 4, 16, 7, 3, 0, 12;
}
