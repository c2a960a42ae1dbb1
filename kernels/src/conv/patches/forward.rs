//! The forward pass. With the filter turned around, it is the input gradient.

use core::array::from_fn;

use warpsmith_device::ampere::{commit_copies, copy_async_past_l1, wait_for_copies};
use warpsmith_device::hopper::{TensorMap, commit_stores, fence_async_proxy, wait_for_stores};
use warpsmith_device::prelude::*;
use warpsmith_device::{Element, grid_dependency_sync};
#[allow(unused_imports, reason = "a lower tier has none of these kernels")]
use warpsmith_device::{bf16, f16};

use super::{PIXEL_BYTES, Patches, SIDE, depth, each_product, for_each_line, own, own_part};
use crate::divisor::Divisor;
use crate::epilogue::Clamp;
use crate::storage::Load;
use crate::sums::total;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Filters<T> {
    /// Aligned.
    pub weights: Input<T>,
    /// May be empty.
    pub bias: Input<T>,
    /// [Bounded](Clamp::bounded).
    pub clamp: Clamp<f32>,
    /// Whether they are turned around, and the padding stands for missing terms.
    pub is_input_gradient: bool,
}

#[inline(always)]
fn convolve<T: Element<Accumulator = f32>, const TAPS: usize>(
    [x, y]: [&TensorMap; 2],
    patches: &Patches,
    channel_tiles: Divisor,
    Filters { weights, bias, clamp, is_input_gradient }: Filters<T>,
) {
    let (patch, channel_tile) = channel_tiles.div_rem(thread::block_idx_x());
    let (corner, is_first) = (patches.corner(patch), thread::thread_idx_x() == 0);
    let ([inputs, outputs, filters], full) = patches.shared::<T>(TAPS);
    let [from, to] = patches.boxes(corner, channel_tile);
    if is_first {
        x.prefetch();
        y.prefetch();
        full.init(1);
        fence_async_proxy();
    }
    grid_dependency_sync();
    if is_first {
        x.copy_tiled(from, inputs.cast(), full);
        full.arrive_expecting(patches.pixels(TAPS)[0] * PIXEL_BYTES);
    }
    // From global memory, each lane's weight would come out of another cache line.
    let (filter_len, mut index) = ((TAPS * TAPS) as u32, thread::thread_idx_x() * T::LANES as u32);
    while index < filter_len * depth::<T>() {
        no_unroll();
        let from = channel_tile * filter_len * depth::<T>() + index;
        copy_async_past_l1(weights, (from, from < weights.len() as u32), filters, index);
        index += thread::block_dim_x() * T::LANES as u32;
    }
    commit_copies();
    let [square, within] = own::<T>();
    let (channel, top) = (channel_tile * depth::<T>() + within, corner[1] + square * SIDE as u32);
    let [bias] = bias.load_or_zeros((channel, channel < bias.len() as u32));
    wait_for_copies::<0>();
    thread::sync_threads();

    if channel < patches.channels && top < patches.outputs[1] {
        let weight = |tap: u32| {
            let tap = if is_input_gradient { filter_len - 1 - tap } else { tap };
            filters.get(within * filter_len + tap).widen()
        };
        let filter: [[f32; TAPS]; TAPS] = from_fn(|y| from_fn(|x| weight((y * TAPS + x) as u32)));
        let (inputs, outputs) = (own_part(inputs, SIDE + TAPS - 1), own_part(outputs, SIDE));
        let store = |pixel: u32, sum: f32| {
            outputs.set_vector(pixel * depth::<T>(), T::narrow_all([clamp.apply_bounded(sum)]));
        };
        // A zero that stands for a missing term would make NaN of an infinite weight.
        let skips_padding = is_input_gradient && (0.0 * total(filter.as_flattened())).is_nan();
        full.wait(0);
        let mut sums = [[bias; SIDE]; SIDE];
        for_each_line!(TAPS, |line| {
            each_product::<T, TAPS>(inputs, line, |input, [y, x], [tap_y, tap_x]| {
                sums[y][x] = GpuFloat::mul_add(input, filter[tap_y][tap_x], sums[y][x]);
            });
            if let Some(y) = line.checked_sub(TAPS - 1) {
                (0..SIDE).for_each(|x| store((y * SIDE + x) as u32, sums[y][x]));
            }
        });
        for pixel in 0..opaque(if skips_padding { (SIDE * SIDE) as u32 } else { 0 }) {
            no_unroll();
            let ([x, y], mut sum) = ([pixel % SIDE as u32, pixel / SIDE as u32], bias);
            for tap in 0..opaque(filter_len) {
                no_unroll();
                let [across, down] = [tap % TAPS as u32, tap / TAPS as u32];
                if patches.under([corner[0] + x, top + y], [across, down]).is_some() {
                    let at = (y + down) * (SIDE + TAPS - 1) as u32 + x + across;
                    sum =
                        GpuFloat::mul_add(inputs.get(at * depth::<T>()).widen(), weight(tap), sum);
                }
            }
            store(pixel, sum);
        }
        fence_async_proxy();
    }
    thread::sync_threads();
    if is_first {
        // SAFETY: each block has its own patch.
        unsafe { y.store_tiled(to, outputs.cast(), false) };
        commit_stores();
        wait_for_stores::<0>();
    }
}

/// Takes the maps of the input and the output, and the patches that the channels take. It has a block for each of
/// those at each place.
#[cfg(not(target_arch = "nvptx64"))]
pub type Kernel<T> = warpsmith_device::Kernel<(TensorMap, TensorMap, Patches, Divisor, Filters<T>)>;

macro_rules! define_kernels {
    ($($name:ident: $taps:literal, $blocks:literal;)+) => {
        $(
            #[kernel(hopper, starts_early, threads = crate::conv::patches::THREADS, blocks = $blocks, instances(<f32>, <bf16>, <f16>))]
            pub fn $name<T: Element<Accumulator = f32>>(x: &TensorMap, y: &TensorMap, patches: Patches, channel_tiles: Divisor, filters: Filters<T>) {
                convolve::<T, $taps>([x, y], &patches, channel_tiles, filters);
            }
        )+

        /// The one for a filter of `taps`×`taps`, if there is one.
        #[cfg(not(target_arch = "nvptx64"))]
        pub fn kernel<T: Element>(taps: usize) -> Option<Kernel<T>> {
            match taps {
                $($taps => $name::kernel(),)+
                _ => None,
            }
        }
    };
}

// The taps, and the largest blocks that must fit on a multiprocessor.
define_kernels! {
    patches_3x3: 3, 4;
    patches_5x5: 5, 3;
    patches_7x7: 7, 2;
}
