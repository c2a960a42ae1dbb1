//! The forward pass in TF32 or 16 bits, for groups of 8, 16, 32 or 48 channels: too narrow for a GEMM's tiles,
//! but with more products than fused multiply-adds can keep up with.
//!
//! A thread has the same tile as in the [plain kernel](super::forward), but loads only its own `N`
//! input channels: `mma.sync` mixes those of four neighbouring lanes. The rows of A are two pixels of
//! each of the warp's eight tiles. The order of k is free, and B's columns are so ordered that each
//! lane ends up with `N` neighbouring output channels. Two groups of 8 go as one, with zeros for the weights
//! between them.

use core::array::from_fn;
use core::convert::identity;

use warpsmith_device::ampere::{mma_sync, mma_tf32, round_to_tf32};
use warpsmith_device::prelude::*;
use warpsmith_device::{DType, Element, bf16, f16};

use super::forward::fix_nans;
use super::window::{Slider, Window};
use super::{MOST_INPUTS, define_variants, load};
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
type Weights<T, const TAPS: usize> = [[[T; N]; N / 2]; TAPS];

/// They come from the L1 cache, where the block's other warps find them too.
#[inline(always)]
fn load_weights<T: Element, const TAPS: usize>(
    w: Input<T>,
    slider: &Slider<TAPS, TERMS>,
    [first, term]: [u32; 2],
    (taps, in_group): (usize, bool),
) -> Weights<T, TAPS> {
    let Window { input_channel_pitch, output_channel_pitch, .. } = slider.window;
    let place = |tap: usize, j: usize, k: usize| {
        let first = first + 2 * j as u32 * output_channel_pitch;
        (slider.weight(first, tap as u32, term + k as u32), tap < taps && in_group)
    };
    if input_channel_pitch == 1 {
        from_fn(|tap| from_fn(|j| w.get_or_zeros(place(tap, j, 0))))
    } else {
        from_fn(|tap| from_fn(|j| from_fn(|k| w.get_or_zeros::<1>(place(tap, j, k))[0])))
    }
}

/// Adds the products of a step of `taps` taps, which is a constant once this is inlined.
#[inline(always)]
fn slide<T: Element, const PIXELS: usize, const TAPS: usize>(
    sums: &mut Sums,
    inputs: &[[T; N]; MOST_INPUTS],
    weights: &Weights<T, TAPS>,
    taps: usize,
) {
    let half = PIXELS.div_ceil(2);
    for tap in 0..TAPS {
        if tap < taps {
            // One instruction takes all of a lane's four channels in 16 bits, and two of them in TF32.
            for k in 0..if T::IS_HALF { 1 } else { N / 2 } {
                for j in 0..N / 2 {
                    for pixel in 0..half {
                        let rows = [0, half].map(|row| inputs[pixel + row + tap]);
                        multiply(&mut sums[pixel][j], rows, weights[tap][j], k);
                    }
                }
            }
        }
    }
}

/// One `mma.sync`, from this lane's channels of two rows of A and one of B.
#[inline(always)]
fn multiply<T: Element>(sums: &mut [f32; 4], a: [[T; N]; 2], b: [T; N], k: usize) {
    #[inline(always)]
    fn in_pairs<T: Element, H: Element + GpuHalf>(sums: &mut [f32; 4], a: [[T; N]; 2], b: [T; N]) {
        let pair = |values: [T; N], k: usize| from_fn(|i| values[2 * k + i].same::<H>());
        mma_sync(sums, from_fn(|i| pair(a[i % 2], i / 2)), from_fn(|k| pair(b, k)));
    }
    let rounded = |values: [T; N], i: usize| round_to_tf32(values[2 * k + i].same());
    match T::DTYPE {
        DType::F32 => {
            let b = from_fn(|i| rounded(b, i));
            mma_tf32(sums, from_fn(|i| rounded(a[i % 2], i / 2)), b);
        }
        DType::Bf16 => in_pairs::<T, bf16>(sums, a, b),
        DType::F16 => in_pairs::<T, f16>(sums, a, b),
        DType::F64 => unreachable!(),
    }
}

#[inline(always)]
fn convolve<T: Element<Accumulator = f32>, const PIXELS: usize, const TAPS: usize>(
    [x, w]: [Input<T>; 2],
    window: &Window,
    channel_blocks: Divisor,
    has_gaps: bool,
    epilogue: &Epilogue<T>,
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
    let are_paired = window.group_inputs < TERMS as u32;
    let term = if are_paired { own % 8 } else { own };
    let in_group = !are_paired || column / 4 == lane / 2 && first_channel + own < window.channels;

    let mut sums: Sums = [[[0.0; 4]; N / 2]; MOST_ROW_PAIRS];
    for step in 0..window.steps {
        no_unroll();
        let (step, first) = slider.step(step);
        // A copy of the arithmetic for each number of taps, so that none has a branch.
        for taps in 1..TAPS + 1 {
            if taps as u32 == step.taps {
                let place = slider.inputs(&tile, &step);
                let own_place = |n| {
                    let (index, is_in_image) = place(n);
                    (index.wrapping_add(term), is_in_image)
                };
                let inputs =
                    load::<T, T, N, MOST_INPUTS>(x, PIXELS + taps - 1, own_place, identity);
                let weights = load_weights(w, &slider, [filter + first, term], (taps, in_group));
                slide::<T, PIXELS, TAPS>(&mut sums, &inputs, &weights, taps);
            }
        }
    }

    if tile.exists {
        let half = PIXELS.div_ceil(2);
        let mut sums: [[f32; N]; PIXELS] =
            from_fn(|pixel| from_fn(|i| sums[pixel % half][i / 2][pixel / half * 2 + i % 2]));
        if has_gaps || are_paired {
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
    ($name:ident, $types:tt, [4, 16, $pixels:tt, $taps:tt, 0], $warps:tt) => {
        #[kernel(ampere, threads = THREADS, blocks = 32 * $warps / THREADS, instances $types)]
        pub fn $name<T: Element<Accumulator = f32>>(
            x: Input<T>,
            w: Input<T>,
            window: Window,
            channel_blocks: Divisor,
            has_gaps: bool,
            epilogue: Epilogue<T>,
        ) {
            convolve::<T, $pixels, $taps>([x, w], &window, channel_blocks, has_gaps, &epilogue);
        }
    };
}

// N, TERMS, PIXELS, TAPS, STRIDE, and the warps that must fit on a multiprocessor.
define_variants! {
    grouped_mma_4 (<f32>, <bf16>, <f16>): 4, 16, 4, 3, 0, 16;
    grouped_mma_7 (<f32>, <bf16>, <f16>): 4, 16, 7, 3, 0, 12;
}
