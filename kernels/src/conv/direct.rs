//! Convolutions whose groups are too narrow for a GEMM, depthwise ones above all, with
//! any geometry.

use core::array::from_fn;

use warpsmith_device::prelude::*;

use crate::divisor::Divisor;
use crate::epilogue::Epilogue;
use crate::gemm::{Matrix, Store};
use crate::im2col::{Coordinate, Im2col, Im2colAxis};
use crate::sums::{Reduction, THREADS, sum_terms};

/// A grouped convolution's shape.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Groups {
    /// The input, with the channels of one group.
    pub view: Im2col,
    pub outputs: u32,
    pub outputs_per_group: Divisor,
    /// Whether each output channel reads the same input channel alone, and four at a time can.
    pub is_vec4: bool,
}

impl Groups {
    /// What output channels `first..first + 4` see at one place of their windows.
    #[inline(always)]
    fn inputs<T: GpuFloat>(
        &self,
        x: Input<T>,
        row: Coordinate,
        column: Coordinate,
        first: u32,
    ) -> [T; 4] {
        let Some(index) = self.view.locate(row, column) else { return [T::ZERO; 4] };
        if self.is_vec4 {
            return x.get_vector(index + first);
        }
        self.channels(first).map(|output| {
            x.get(index + self.outputs_per_group.div_rem(output).0 * self.view.channels.get())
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
        let (view, row) = (&self.view, self.view.row(pixel));
        let filters = self.channels(first).map(|output| output * view.columns);
        // Each line of the filter has its own sum, which keeps large filters accurate.
        let (mut total, line_len) = ([T::ZERO; 4], view.x.taps.get() * view.channels.get());
        for line in 0..view.y.taps.get() {
            let mut sum = [T::ZERO; 4];
            for column in line * line_len..(line + 1) * line_len {
                let inputs = self.inputs(x, row, view.column(column), first);
                sum = from_fn(|i| inputs[i].mul_add(w.get(filters[i] + column), sum[i]));
            }
            total = from_fn(|i| total[i] + sum[i]);
        }
        total
    }

    /// One element of the input's gradient, gathered from every filter position that covers it.
    #[inline(always)]
    pub fn input_gradient<T: GpuFloat>(&self, dy: Input<T>, w: Input<T>, index: u32) -> T {
        let view = &self.view;
        let (pixel, (group, channel)) =
            (index / view.pitch, view.channels.div_rem(index % view.pitch));
        let (line, x) = (pixel / view.x.size, pixel % view.x.size);
        let (image, y) = (line / view.y.size, line % view.y.size);
        // The filter position, if any, that has `tap` on `coordinate`.
        let position = |axis_of: &Im2colAxis, coordinate: u32, tap: u32| {
            let start =
                (coordinate as i32 - axis_of.origin - (tap * axis_of.dilation) as i32) as u32;
            (start.is_multiple_of(axis_of.stride)
                && start / axis_of.stride < axis_of.positions.get())
            .then(|| start / axis_of.stride)
        };
        let outputs =
            group * self.outputs_per_group.get()..(group + 1) * self.outputs_per_group.get();
        let mut total = T::ZERO;
        for tap_y in 0..view.y.taps.get() {
            let Some(y) = position(&view.y, y, tap_y) else { continue };
            let mut sum = T::ZERO;
            for tap_x in 0..view.x.taps.get() {
                let Some(x) = position(&view.x, x, tap_x) else { continue };
                let row = (image * view.y.positions.get() + y) * view.x.positions.get() + x;
                let column = (tap_y * view.x.taps.get() + tap_x) * view.channels.get() + channel;
                sum += outputs.clone().fold(T::ZERO, |sum, output| {
                    dy.get(row * self.outputs + output)
                        .mul_add(w.get(output * view.columns + column), sum)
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
    vec4s_per_pixel: Divisor,
    store: Store<T>,
) {
    let (pixel, vec4) = vec4s_per_pixel.div_rem(thread::index_1d());
    if pixel < groups.view.rows {
        // SAFETY: each thread has its own vec4.
        unsafe { store.store_vec4(pixel, 4 * vec4, groups.convolve(x, w, pixel, 4 * vec4)) };
    }
}

/// A thread for each element of the input.
#[kernel]
pub fn direct_input_gradient<T: GpuFloat>(
    dy: Input<T>,
    w: Input<T>,
    groups: Groups,
    epilogue: Epilogue<T>,
) {
    let index = thread::index_1d();
    if (index as usize) < epilogue.out.len() {
        // SAFETY: each thread has its own element.
        unsafe { epilogue.store([Some(index)], 0, [[groups.input_gradient(dy, w, index)]]) };
    }
}

/// The weight gradient, transposed: a row for each column of the window, a column for each output
/// channel. Launched as [`sum_columns`](crate::sums::sum_columns()) is.
#[kernel(threads = THREADS)]
pub fn direct_weight_gradient<T: GpuFloat>(
    x: Input<T>,
    dy: Matrix<T>,
    groups: Groups,
    reduction: Reduction,
    store: Store<T>,
) {
    sum_terms(&reduction, &store, |pixel, column, first| {
        let inputs = groups.inputs(x, groups.view.row(pixel), groups.view.column(column), first);
        let gradients = dy.vec4(pixel, first);
        from_fn(|i| inputs[i] * gradients[i])
    });
}
