//! The weight gradient: a sum over all pixels, for each weight.
//!
//! Each warp keeps the sums of one step of some channels, and walks through the tiles. The warps of
//! a block have other steps of the same channels, so they find each other's loads in the cache.
//!
//! Under a stride of 2, a row of a 3×3 filter has two steps: its outer taps, and the one between them. In 16 bits,
//! where instructions set the pace, the kernels for that stride give a warp both, so that it loads the gradients once.

use core::array::from_fn;

use warpsmith_device::prelude::*;
use warpsmith_device::{Element, bf16, f16};

use super::window::{Slider, Window};
use super::{MOST_INPUTS, define_variants, load};
use crate::gemm::{GemmEpilogue, Store, TileScheduler};
use crate::storage::Wide;

/// A thread's sums, as `[tap][term][channel]`.
type Sums<A, const N: usize, const TERMS: usize, const TAPS: usize> = [[[A; N]; TERMS]; TAPS];

#[inline(always)]
fn correlate<
    T: Element,
    const N: usize,
    const TERMS: usize,
    const PIXELS: usize,
    const TAPS: usize,
    const STRIDE: u32,
>(
    [x, dy]: [Input<T>; 2],
    window: &Window,
    (scheduler, lanes): (&TileScheduler, u32),
    store: &Store<T>,
) {
    let slider = Slider::<TAPS, TERMS>::new::<STRIDE>(window, [0, 0]);
    let (work_tile, thread) = (scheduler.get(thread::block_idx_x()), thread::thread_idx_x());
    let step = (work_tile.row_tile * (thread::block_dim_x() / 32) + thread / 32) * STRIDE.max(1);
    if step >= window.steps {
        return;
    }
    let ((step, first_weight), (between, weight_between)) =
        (slider.step(step), slider.step(step + 1));
    let is_strided = STRIDE == 2;
    let [row, rows] = [thread % 32, 32].map(|lane| lane >> lanes.trailing_zeros());
    let channel = (work_tile.column_tile * lanes + (thread & (lanes - 1))) * N as u32;

    let mut sums: Sums<Wide<T>, N, TERMS, TAPS> = [[[GpuFloat::ZERO; N]; TERMS]; TAPS];
    // A copy of the loop for each number of taps, so that none has a branch around its loads.
    for taps in 1..TAPS + 1 {
        if taps as u32 == if is_strided { 2 } else { step.taps } {
            for turn in work_tile.steps.clone() {
                no_unroll();
                let tile =
                    slider.tile(window.along_rows(turn * rows + row), PIXELS as u32, channel);
                if !tile.exists {
                    break;
                }
                let gradients = load::<T, _, N, PIXELS>(
                    dy,
                    PIXELS,
                    |pixel| slider.output(&tile, pixel),
                    T::widen_all,
                );
                let inputs = load::<T, _, N, MOST_INPUTS>(
                    x,
                    PIXELS + taps - 1,
                    slider.inputs(&tile, &step),
                    T::widen_all,
                );
                // A missing pixel's zeros would make NaN of an infinite input.
                let exists = |pixel: usize| slider.output(&tile, pixel as u32).1;
                if is_strided {
                    let between = load::<T, _, N, PIXELS>(
                        x,
                        PIXELS,
                        slider.inputs(&tile, &between),
                        T::widen_all,
                    );
                    for pixel in 0..PIXELS {
                        let row = [inputs[pixel], inputs[pixel + 1], between[pixel]];
                        if exists(pixel) {
                            add_products(&mut sums, &row, gradients[pixel], 3);
                        }
                    }
                    continue;
                }
                for pixel in 0..PIXELS {
                    if !exists(pixel) {
                        break;
                    }
                    add_products(&mut sums, &inputs[pixel..], gradients[pixel], taps);
                }
            }
        }
    }

    let mut distance = lanes;
    while distance < 32 {
        let add = |sum| sum + warp::warp_shuffle_xor(warp::FULL_MASK, sum, distance, 32).0;
        sums = from_fn(|tap| from_fn(|term| from_fn(|i| add(sums[tap][term][i]))));
        distance *= 2;
    }
    // Every row of the warp now has every sum, so they share the taps out.
    let mut wanted = row;
    while wanted < step.taps + u32::from(is_strided) && channel < store.columns() {
        no_unroll();
        let mut picked = sums[0];
        for tap in 1..TAPS {
            if tap as u32 == wanted {
                picked = sums[tap];
            }
        }
        let (first, tap) =
            if is_strided && wanted == 2 { (weight_between, 0) } else { (first_weight, wanted) };
        let places = from_fn(|term| slider.weight(first, tap, term as u32));
        let places = store.rows::<TERMS>(places.map(|row| scheduler.output_row(&work_tile, row)));
        // SAFETY: each warp has its own step and channels, and each lane its own part of them.
        unsafe { store.store(&places, channel, picked) };
        wanted += rows;
    }
}

/// Adds one pixel's products for `taps` taps, which is a constant once this is inlined.
#[inline(always)]
fn add_products<A: GpuFloat, const N: usize, const TERMS: usize, const TAPS: usize>(
    sums: &mut Sums<A, N, TERMS, TAPS>,
    inputs: &[[A; N]],
    gradient: [A; N],
    taps: usize,
) {
    for tap in 0..TAPS {
        if tap < taps {
            for term in 0..TERMS {
                for i in 0..N {
                    let input = inputs[tap][if TERMS == 1 { i } else { term }];
                    sums[tap][term][i] = input.mul_add(gradient[i], sums[tap][term][i]);
                }
            }
        }
    }
}

/// Takes the input, the output's gradient and the lanes of a warp that share a tile, a power of two.
/// It stores the transposed gradient: a row for each weight of a filter, a column for each output
/// channel. A work tile has a row tile of as many steps as its block has warps, and a column tile
/// of `lanes × N` channels. In one turn of its loop, a warp takes `32 / lanes` tiles.
#[cfg(not(target_arch = "nvptx64"))]
pub type Kernel<T> =
    warpsmith_device::Kernel<(Input<T>, Input<T>, Window, TileScheduler, u32, Store<T>)>;

macro_rules! define_kernel {
    ($name:ident, $types:tt, [$n:tt, $terms:tt, $pixels:tt, $taps:tt, $stride:tt], $warps:tt) => {
        #[kernel(threads = 32 * $warps, blocks = 1, instances $types)]
        pub fn $name<T: Element>(
            x: Input<T>,
            dy: Input<T>,
            window: Window,
            scheduler: TileScheduler,
            lanes: u32,
            store: Store<T>,
        ) {
            correlate::<T, $n, $terms, $pixels, $taps, $stride>(
                [x, dy],
                &window,
                (&scheduler, lanes),
                &store,
            );
        }
    };
}

// N, TERMS, PIXELS, TAPS, STRIDE, and the warps that must fit on a multiprocessor.
define_variants! {
    depthwise_weight_gradient_5 (<f32>, <bf16>, <f16>): 4, 1, 7, 5, 0, 16;
    depthwise_weight_gradient_7 (<f32>, <bf16>, <f16>): 4, 1, 7, 7, 0, 12;
    depthwise_weight_gradient_pairs (<f32>, <bf16>, <f16>): 2, 1, 7, 7, 0, 21;
    depthwise_weight_gradient_strided (<bf16>, <f16>): 4, 1, 7, 3, 2, 15;
    depthwise_weight_gradient_strided_pairs (<bf16>, <f16>): 2, 1, 7, 3, 2, 24;
    grouped_weight_gradient_4 (<f32>, <bf16>, <f16>): 4, 4, 4, 3, 0, 16;
    grouped_weight_gradient_7 (<f32>, <bf16>, <f16>): 4, 4, 7, 3, 0, 12;
    grouped_weight_gradient_pairs (<f32>, <bf16>, <f16>): 2, 2, 7, 3, 0, 24;
    direct_weight_gradient_7 (<f32>, <bf16>, <f16>): 1, 1, 7, 7, 0, 28;
    direct_weight_gradient_4 (<f64>): 1, 1, 4, 3, 0, 16;
}
