//! The weight gradient. A block keeps to its channels and goes through some patches, while each thread keeps a
//! sum for each tap.

use core::array::from_fn;

use warpsmith_device::hopper::{TensorMap, fence_async_proxy};
use warpsmith_device::prelude::*;
use warpsmith_device::{Element, grid_dependency_sync};
#[allow(unused_imports, reason = "a lower tier has none of these kernels")]
use warpsmith_device::{bf16, f16};

use super::{PIXEL_BYTES, Patches, SIDE, depth, each_product, for_each_line, own, own_part};
use crate::gemm::{GemmEpilogue, Store, TileScheduler, WorkTile};
use crate::storage::Load;

#[inline(always)]
fn correlate<T: Element<Accumulator = f32>, const TAPS: usize>(
    [x, dy]: [&TensorMap; 2],
    tensors: [Input<T>; 2],
    patches: &Patches,
    scheduler: &TileScheduler,
    store: &Store<T>,
) {
    let (work_tile, is_first) = (scheduler.get(thread::block_idx_x()), thread::thread_idx_x() == 0);
    let ([inputs, gradients, _], full) = patches.shared::<T>(TAPS);
    if is_first {
        x.prefetch();
        dy.prefetch();
        full.init(1);
        fence_async_proxy();
    }
    thread::sync_threads();
    grid_dependency_sync();
    let [square, within] = own::<T>();
    let (channel, mut sums) = (work_tile.column_tile * depth::<T>() + within, [[0.0; TAPS]; TAPS]);
    for patch in work_tile.steps.clone() {
        no_unroll();
        let corner = patches.corner(patch);
        if is_first {
            let ([of_x, of_dy], pixels) =
                (patches.boxes(corner, work_tile.column_tile), patches.pixels(TAPS));
            x.copy_tiled(of_x, inputs.cast(), full);
            dy.copy_tiled(of_dy, gradients.cast(), full);
            full.arrive_expecting((pixels[0] + pixels[1]) * PIXEL_BYTES);
        }
        full.wait((patch - work_tile.steps.start) % 2);
        if channel < patches.channels && corner[1] + square * (SIDE as u32) < patches.outputs[1] {
            let (inputs, gradients) =
                (own_part(inputs, SIDE + TAPS - 1), own_part(gradients, SIDE));
            let mut dy = [[0.0; SIDE]; SIDE];
            for_each_line!(TAPS, |line| {
                if let Some(dy) = dy.get_mut(line) {
                    *dy =
                        from_fn(|x| gradients.get((line * SIDE + x) as u32 * depth::<T>()).widen());
                }
                each_product::<T, TAPS>(inputs, line, |input, [y, x], [tap_y, tap_x]| {
                    sums[tap_y][tap_x] = GpuFloat::mul_add(input, dy[y][x], sums[tap_y][tap_x]);
                });
            });
            fence_async_proxy();
        }
        thread::sync_threads();
    }

    // The squares' sums meet where the patch was.
    let (all, threads) = (shared::dynamic_shared_mem::<f32>(), thread::block_dim_x());
    for (tap, &sum) in sums.as_flattened().iter().enumerate() {
        all.set(tap as u32 * threads + thread::thread_idx_x(), sum);
    }
    thread::sync_threads();
    let mut tap = square;
    while tap < (TAPS * TAPS) as u32 && channel < patches.channels {
        no_unroll();
        let of_square = |square| all.get(tap * threads + square * depth::<T>() + within);
        let mut sum: f32 = (0..patches.squares).map(of_square).sum();
        if sum.is_nan() {
            sum = term_by_term(
                tensors,
                patches,
                &work_tile,
                [tap % TAPS as u32, tap / TAPS as u32],
                channel,
            );
        }
        // SAFETY: each thread has its own taps of its own channel.
        unsafe {
            store.store(&store.rows([scheduler.output_row(&work_tile, tap)]), channel, [[sum]])
        };
        tap += patches.squares;
    }
}

/// The zeros of a square that hangs over the edge make NaN of an infinite input. This leaves them out.
#[inline(always)]
fn term_by_term<T: Element<Accumulator = f32>>(
    [x, dy]: [Input<T>; 2],
    patches: &Patches,
    work_tile: &WorkTile,
    tap: [u32; 2],
    channel: u32,
) -> f32 {
    let (&Patches { inputs, outputs, channels, squares, .. }, mut sum) = (patches, 0.0_f32);
    for [left, top, image] in work_tile.steps.clone().map(|patch| patches.corner(patch)) {
        no_unroll();
        let index = |[x, y]: [u32; 2], [width, height]: [u32; 2]| {
            ((image * height + y) * width + x) * channels + channel
        };
        for pixel in 0..squares * (SIDE * SIDE) as u32 {
            no_unroll();
            let output = [left + pixel % SIDE as u32, top + pixel / SIDE as u32];
            if output[0] < outputs[0] && output[1] < outputs[1] {
                let input = patches.under(output, tap).map_or(0.0, |at| x.load(index(at, inputs)));
                sum = GpuFloat::mul_add(input, dy.load(index(output, outputs)), sum);
            }
            if sum.is_nan() {
                return sum;
            }
        }
    }
    sum
}

/// Takes the input and the output's gradient, as maps and as they are. It stores the transposed gradient: a row for
/// each tap, a column for each channel. A work tile has the channels of a patch, and its steps are patches.
#[cfg(not(target_arch = "nvptx64"))]
pub type Kernel<T> = warpsmith_device::Kernel<(
    TensorMap,
    TensorMap,
    Input<T>,
    Input<T>,
    Patches,
    TileScheduler,
    Store<T>,
)>;

macro_rules! define_kernels {
    ($($name:ident: $taps:literal, $blocks:literal;)+) => {
        $(
            #[kernel(hopper, starts_early, threads = crate::conv::patches::THREADS, blocks = $blocks, instances(<f32>, <bf16>, <f16>))]
            pub fn $name<T: Element<Accumulator = f32>>(
                x_map: &TensorMap,
                dy_map: &TensorMap,
                x: Input<T>,
                dy: Input<T>,
                patches: Patches,
                scheduler: TileScheduler,
                store: Store<T>,
            ) {
                correlate::<T, $taps>([x_map, dy_map], [x, dy], &patches, &scheduler, &store);
            }
        )+

        /// The one for a filter of `taps`×`taps`, if there is one, and its threads that fit on a multiprocessor.
        #[cfg(not(target_arch = "nvptx64"))]
        pub fn kernel<T: Element>(taps: usize) -> Option<(Kernel<T>, usize)> {
            match taps {
                $($taps => $name::kernel().zip(Some($blocks * crate::conv::patches::THREADS as usize)),)+
                _ => None,
            }
        }
    };
}

// The taps, and the largest blocks that must fit on a multiprocessor.
define_kernels! {
    patches_weight_gradient_3x3: 3, 4;
    patches_weight_gradient_5x5: 5, 3;
    patches_weight_gradient_7x7: 7, 2;
}
