//! Convolutions whose groups are too narrow for a matrix product, depthwise ones above all, with
//! any geometry.

use core::array::from_fn;

use warpsmith_device::prelude::*;

use crate::divisor::Divisor;
use crate::finish::Finish;
use crate::product::{Matrix, Store};
use crate::sums::{THREADS, Tally, sum_terms};
use crate::window::{Place, Slide, Window};

/// A grouped convolution's shape.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Groups {
    /// The input, with the channels of one group.
    pub window: Window,
    pub outputs: u32,
    pub outputs_per_group: Divisor,
    /// Whether each output channel reads the same input channel alone, and four at a time can.
    pub in_quads: bool,
}

impl Groups {
    /// What output channels `first..first + 4` see at one place of their windows.
    #[inline(always)]
    fn inputs<T: GpuFloat>(&self, x: Input<T>, row: Place, column: Place, first: u32) -> [T; 4] {
        let Some(index) = self.window.locate(row, column) else { return [T::ZERO; 4] };
        if self.in_quads {
            return x.get_vector(index + first);
        }
        self.channels(first).map(|output| {
            x.get(index + self.outputs_per_group.div_rem(output).0 * self.window.channels.get())
        })
    }

    /// Four output channels. Past the last one it is repeated, to keep the reads in bounds.
    #[inline(always)]
    pub fn channels(&self, first: u32) -> [u32; 4] {
        [0, 1, 2, 3].map(|i| (first + i).min(self.outputs - 1))
    }

    /// Output channels `first..first + 4` of one pixel.
    #[inline(always)]
    pub fn convolve<T: GpuFloat>(
        &self,
        x: Input<T>,
        w: Input<T>,
        pixel: u32,
        first: u32,
    ) -> [T; 4] {
        let (window, row) = (&self.window, self.window.row(pixel));
        let filters = self.channels(first).map(|output| output * window.columns);
        // Each line of the filter has its own sum, which keeps large filters accurate.
        let (mut total, line_len) = ([T::ZERO; 4], window.x.taps.get() * window.channels.get());
        for line in 0..window.y.taps.get() {
            let mut sum = [T::ZERO; 4];
            for column in line * line_len..(line + 1) * line_len {
                let inputs = self.inputs(x, row, window.column(column), first);
                sum = from_fn(|i| inputs[i].mul_add(w.get(filters[i] + column), sum[i]));
            }
            total = from_fn(|i| total[i] + sum[i]);
        }
        total
    }

    /// One element of the input's gradient, gathered from every filter position that covers it.
    #[inline(always)]
    pub fn input_gradient<T: GpuFloat>(&self, dy: Input<T>, w: Input<T>, index: u32) -> T {
        let window = &self.window;
        let (pixel, (group, channel)) =
            (index / window.pitch, window.channels.div_rem(index % window.pitch));
        let (line, x) = (pixel / window.x.size, pixel % window.x.size);
        let (image, y) = (line / window.y.size, line % window.y.size);
        // The filter position, if any, that has `tap` on `coordinate`.
        let position = |slide: &Slide, coordinate: u32, tap: u32| {
            let start = (coordinate as i32 - slide.origin - (tap * slide.dilation) as i32) as u32;
            (start.is_multiple_of(slide.stride) && start / slide.stride < slide.positions.get())
                .then(|| start / slide.stride)
        };
        let outputs =
            group * self.outputs_per_group.get()..(group + 1) * self.outputs_per_group.get();
        let mut total = T::ZERO;
        for tap_y in 0..window.y.taps.get() {
            let Some(y) = position(&window.y, y, tap_y) else { continue };
            let mut sum = T::ZERO;
            for tap_x in 0..window.x.taps.get() {
                let Some(x) = position(&window.x, x, tap_x) else { continue };
                let row = (image * window.y.positions.get() + y) * window.x.positions.get() + x;
                let column =
                    (tap_y * window.x.taps.get() + tap_x) * window.channels.get() + channel;
                sum += outputs.clone().fold(T::ZERO, |sum, output| {
                    dy.get(row * self.outputs + output)
                        .mul_add(w.get(output * window.columns + column), sum)
                });
            }
            total += sum;
        }
        total
    }
}

/// A thread for each four channels of each output pixel.
#[kernel]
pub fn direct_forward<T: GpuFloat>(
    x: Input<T>,
    w: Input<T>,
    groups: Groups,
    quads_per_pixel: Divisor,
    store: Store<T>,
) {
    let (pixel, quad) = quads_per_pixel.div_rem(thread::index_1d());
    if pixel < groups.window.rows {
        // SAFETY: each thread has its own quad.
        unsafe { store.store_quad(pixel, 4 * quad, groups.convolve(x, w, pixel, 4 * quad)) };
    }
}

/// A thread for each element of the input.
#[kernel]
pub fn direct_input_gradient<T: GpuFloat>(
    dy: Input<T>,
    w: Input<T>,
    groups: Groups,
    finish: Finish<T>,
) {
    let index = thread::index_1d();
    if (index as usize) < finish.out.len() {
        // SAFETY: each thread has its own element.
        unsafe { finish.store([Some(index)], 0, [[groups.input_gradient(dy, w, index)]]) };
    }
}

/// The weight gradient, transposed: a row for each column of the window, a column for each output
/// channel. Launched as [`sum_columns`](crate::sums::sum_columns()) is.
#[kernel(threads = THREADS)]
pub fn direct_weight_gradient<T: GpuFloat>(
    x: Input<T>,
    dy: Matrix<T>,
    groups: Groups,
    tally: Tally,
    store: Store<T>,
) {
    sum_terms(&tally, &store, |pixel, column, first| {
        let inputs =
            groups.inputs(x, groups.window.row(pixel), groups.window.column(column), first);
        let gradients = dy.quad(pixel, first);
        from_fn(|i| inputs[i] * gradients[i])
    });
}
