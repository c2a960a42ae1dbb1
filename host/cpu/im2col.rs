//! The windows of a few hundred output pixels, copied into the rows of a matrix.

use std::ops::Range;

use super::matrix::{
    LONGEST_RUN, Matrix, ROWS_PER_PRODUCT, Target, add, equal_part, multiply, pairwise,
};
use super::window::Windows;
use crate::Real;
use crate::geometry::Conv;

/// The most elements of unrolled windows that a task holds, unless one window is larger.
const UNROLLED_LIMIT: usize = 1 << 20;

/// The input of one group as a matrix: a row per output pixel, a column per tap and channel.
pub struct Unrolled<'a> {
    conv: &'a Conv,
    pub windows: Windows,
    /// Input channels in a group.
    channels: usize,
    pub columns: usize,
}

impl<'a> Unrolled<'a> {
    pub fn new(conv: &'a Conv) -> Self {
        let (windows, channels) =
            (Windows::new(conv.height, conv.width), conv.inputs / conv.groups);
        Self { conv, windows, channels, columns: windows.taps() * channels }
    }

    pub fn most_rows(&self) -> usize {
        if self.conv.is_pointwise() {
            return ROWS_PER_PRODUCT;
        }
        (UNROLLED_LIMIT / self.columns).clamp(1, ROWS_PER_PRODUCT)
    }

    fn parts(&self, pixels: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let rows = equal_part(pixels.len(), self.most_rows());
        pixels.clone().step_by(rows).map(move |start| start..pixels.end.min(start + rows))
    }

    pub fn outputs_of(&self, group: usize) -> Range<usize> {
        let outputs = self.conv.outputs / self.conv.groups;
        group * outputs..(group + 1) * outputs
    }

    /// Calls `visit(columns, elements of the input)` for each stretch that is contiguous in both.
    #[inline]
    fn for_each_stretch(
        &self,
        group: usize,
        pixel: usize,
        mut visit: impl FnMut(Range<usize>, Range<usize>),
    ) {
        let Self { conv, channels, .. } = *self;
        let mut visit = |taps: Range<usize>, source: usize| {
            let start = source * conv.inputs + group * channels;
            visit(taps.start * channels..taps.end * channels, start..start + taps.len() * channels);
        };
        if conv.groups == 1 && conv.width.dilation == 1 {
            self.windows.for_each_row(pixel, visit);
        } else {
            self.windows.for_each_tap(pixel, |tap, source| visit(tap..tap + 1, source));
        }
    }

    /// The rows for `pixels`: a view of `x` where that is possible, or else a copy in `scratch`.
    pub fn gather<'b, T: Real>(
        &self,
        x: &'b [T],
        group: usize,
        pixels: Range<usize>,
        scratch: &'b mut Vec<T>,
    ) -> Matrix<'b, T> {
        if self.conv.is_pointwise() {
            let channels = group * self.channels..(group + 1) * self.channels;
            return Matrix::new(x, self.conv.inputs).rows(pixels).columns(channels);
        }
        scratch.clear();
        scratch.resize(pixels.len() * self.columns, T::zero());
        for (pixel, row) in pixels.zip(scratch.chunks_mut(self.columns)) {
            self.for_each_stretch(group, pixel, |to, from| row[to].copy_from_slice(&x[from]));
        }
        Matrix::new(scratch, self.columns)
    }

    /// Overwrites `dx`, which holds the same whole images as `dy`: `dy·w` gives the gradient of
    /// each window, which is added back where the window came from.
    pub fn input_gradient<T: Real>(&self, dy: &[T], w: &[T], dx: &mut [T]) {
        let Self { conv, columns, .. } = *self;
        let pixels = dy.len() / conv.outputs;
        let product = |group, part, values: &mut [T], row_step| {
            let dy = Matrix::new(dy, conv.outputs).rows(part).columns(self.outputs_of(group));
            let w = Matrix::new(w, columns).rows(self.outputs_of(group));
            multiply(dy, w, Target { values, row_step, add: false });
        };
        if conv.is_pointwise() {
            for group in 0..conv.groups {
                product(group, 0..pixels, &mut dx[group * self.channels..], conv.inputs);
            }
            return;
        }
        let add_windows = |pixels: Range<usize>, dx: &mut [T]| {
            let mut rows = vec![T::zero(); self.most_rows().min(pixels.len()) * columns];
            for part in self.parts(pixels) {
                for group in 0..conv.groups {
                    product(group, part.clone(), &mut rows, columns);
                    for (pixel, row) in part.clone().zip(rows.chunks(columns)) {
                        self.for_each_stretch(group, pixel, |from, to| {
                            add(&mut dx[to], &row[from])
                        });
                    }
                }
            }
        };
        dx.fill(T::zero());
        if self.windows.taps() <= LONGEST_RUN {
            return add_windows(0..pixels, dx);
        }
        // Under so large a filter each input pixel has a long sum.
        let per_image = self.windows.outputs_per_image();
        for first in (0..pixels).step_by(per_image) {
            let sums = pairwise(first..first + per_image, LONGEST_RUN, &|part| {
                let mut sums = vec![T::zero(); dx.len()];
                add_windows(part, &mut sums);
                sums
            });
            add(dx, &sums);
        }
    }

    /// Overwrites `sums` with the weights' gradient from these pixels: `dyᵀ` times their windows.
    pub fn weight_gradient<T: Real>(
        &self,
        x: &[T],
        dy: &[T],
        pixels: Range<usize>,
        sums: &mut [T],
    ) {
        let mut scratch = Vec::new();
        for (index, part) in self.parts(pixels).enumerate() {
            for group in 0..self.conv.groups {
                let outputs = self.outputs_of(group);
                let values = &mut sums[outputs.start * self.columns..];
                let dy = Matrix::new(dy, self.conv.outputs).rows(part.clone()).columns(outputs);
                let windows = self.gather(x, group, part.clone(), &mut scratch);
                let sums = Target { values, row_step: self.columns, add: index > 0 };
                multiply(dy.transposed(), windows, sums);
            }
        }
    }
}
