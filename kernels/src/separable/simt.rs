//! A depthwise stage of any geometry, as a source for the tiled main loop.

use core::array::from_fn;

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use crate::divisor::Divisor;
use crate::epilogue::Clamp;
use crate::gemm::simt::{THREADS, multiply};
use crate::gemm::{Matrix, Source, Store, TileScheduler};
use crate::im2col::Im2col;
use crate::storage::{Load, Wide};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Depthwise<T: Element> {
    pub x: Input<T>,
    pub weights: Input<T>,
    /// May be empty.
    pub bias: Input<T>,
    /// The input, with one channel.
    pub view: Im2col,
    pub outputs: u32,
    pub multiplier: Divisor,
    /// Whether four output channels can read their inputs in one access.
    pub is_vec4: bool,
    pub clamp: Clamp<Wide<T>>,
    /// Whether the filter is 3×3, and both its weights and its inputs can be read in vec4s.
    pub is_common: bool,
}

impl<T: Element> Source<Wide<T>> for Depthwise<T> {
    type Rows<const N: usize> = [u32; N];

    #[inline(always)]
    fn is_transposed(&self) -> bool {
        false
    }

    #[inline(always)]
    fn rows<const N: usize>(&self, pixels: [u32; N]) -> [u32; N] {
        pixels
    }

    #[inline(always)]
    fn vec4s<const N: usize>(&self, pixels: &[u32; N], first: u32) -> [[Wide<T>; 4]; N] {
        if first >= self.outputs {
            return [[Wide::<T>::ZERO; 4]; N];
        }
        // Past the last channel that one is repeated, to keep the reads in bounds.
        let channels = [0, 1, 2, 3].map(|i| (first + i).min(self.outputs - 1));
        // Rows past the last pixel hold the bias, and are never stored.
        let sums = if self.is_common {
            self.convolve_3x3(pixels, first)
        } else {
            pixels.map(|pixel| self.convolve(pixel, channels))
        };
        let bias = if self.bias.is_empty() {
            [Wide::<T>::ZERO; 4]
        } else {
            channels.map(|channel| self.bias.load(channel))
        };
        sums.map(|sums| {
            from_fn(|i| {
                let value = self.clamp.apply(sums[i] + bias[i]);
                if first + i as u32 == channels[i] { value } else { Wide::<T>::ZERO }
            })
        })
    }
}

impl<T: Element> Depthwise<T> {
    #[inline(always)]
    fn convolve(&self, pixel: u32, channels: [u32; 4]) -> [Wide<T>; 4] {
        let (view, row) = (&self.view, self.view.row(pixel));
        let filters = channels.map(|channel| channel * view.columns);
        let inputs = |index: u32| match self.is_vec4 {
            true => self.x.load_vector(index + channels[0]),
            false => {
                channels.map(|channel| self.x.load(index + self.multiplier.div_rem(channel).0))
            }
        };
        // Each line of the filter has its own sum, which keeps large filters accurate.
        let (mut total, line_len) = ([Wide::<T>::ZERO; 4], view.x.taps.get());
        for line in 0..view.y.taps.get() {
            let mut sum = [Wide::<T>::ZERO; 4];
            for tap in line * line_len..(line + 1) * line_len {
                let inputs =
                    view.locate(row, view.column(tap)).map_or([Wide::<T>::ZERO; 4], inputs);
                sum = from_fn(|i| inputs[i].mul_add(self.weights.load(filters[i] + tap), sum[i]));
            }
            total = from_fn(|i| total[i] + sum[i]);
        }
        total
    }

    /// Four channels' 36 weights are contiguous, and serve all the pixels.
    #[inline(always)]
    fn convolve_3x3<const N: usize>(&self, pixels: &[u32; N], first: u32) -> [[Wide<T>; 4]; N] {
        let view = &self.view;
        let weights: [[Wide<T>; 4]; 9] =
            from_fn(|vec4| self.weights.load_vector(9 * first + 4 * vec4 as u32));
        view.rows_at(*pixels).map(|row| {
            (0..9).fold([Wide::<T>::ZERO; 4], |sums, tap| {
                let (x, y) = (tap as u32 % 3 * view.x.dilation, tap as u32 / 3 * view.y.dilation);
                let index = view.locate(row, view.place(0, x, y, first));
                let inputs = index.map_or([Wide::<T>::ZERO; 4], |index| self.x.load_vector(index));
                from_fn(|i| inputs[i].mul_add(weights.as_flattened()[9 * i + tap], sums[i]))
            })
        })
    }
}

/// Launched as [`gemm_simt_64`](crate::gemm::simt::gemm_simt_64()) is.
#[kernel(threads = THREADS, blocks = 1)]
pub fn separable_64<T: Element>(
    a: Depthwise<T>,
    b: Matrix<T>,
    scheduler: TileScheduler,
    store: Store<T>,
) {
    multiply::<Wide<T>, 1>(&a, &b, &scheduler, &store);
}
