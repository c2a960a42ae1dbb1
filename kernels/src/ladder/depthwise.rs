//! The depthwise convolution, in which each output channel has its own filter over one input
//! channel. Neighbouring threads take neighbouring channels, so a warp's load is one cache line.

use core::array::from_fn;

use warpsmith_device::prelude::*;

use super::pointwise::{self, div_rem};
use super::reductions::{pick, warp_sum};
pub use crate::deprecated::depthwise::*;

/// How the filter slides along the height or the width.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Axis {
    pub inputs: u32,
    pub outputs: u32,
    pub taps: u32,
    pub stride: u32,
    pub dilation: u32,
    /// Zeros before the input.
    pub padding: u32,
}

impl Axis {
    /// The input position under a tap. In the padding before the input it wraps around, so one
    /// comparison finds the padding on both sides.
    pub(super) fn source(self, output: u32, tap: u32) -> u32 {
        (output * self.stride + tap * self.dilation).wrapping_sub(self.padding)
    }
}

/// `x` is `[batch][height][width][channels]`, `w` is `[filters][taps][taps]`, and `y` has `filters`
/// channels, `multiplier` of them for each channel of `x`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DepthwiseShape {
    pub batch: u32,
    pub height: Axis,
    pub width: Axis,
    pub channels: u32,
    pub multiplier: u32,
    pub filters: u32,
}

/// An output position.
#[derive(Clone, Copy)]
struct Place {
    image: u32,
    row: u32,
    column: u32,
}

impl DepthwiseShape {
    /// How many squares of `side` pixels it takes to cover `y`.
    pub fn tiles(self, side: u32) -> u32 {
        self.batch * self.height.outputs.div_ceil(side) * self.width.outputs.div_ceil(side)
    }

    /// Where one of those squares starts.
    fn corner(self, side: u32, tile: u32) -> Place {
        let (rest, across) = div_rem(tile, self.width.outputs.div_ceil(side));
        let (image, down) = div_rem(rest, self.height.outputs.div_ceil(side));
        Place { image, row: down * side, column: across * side }
    }

    /// The number of a pixel in `x`. A place in the padding gets one on the border, so that its
    /// load needs no branch.
    pub(super) fn input_pixel(self, image: u32, row: u32, column: u32) -> u32 {
        let (height, width) = (self.height.inputs, self.width.inputs);
        (image * height + row.min(height - 1)) * width + column.min(width - 1)
    }

    /// The number in `y` of the `n`-th pixel of a 2×2 tile, unless it hangs over the edge.
    fn pixel(self, corner: Place, n: u32) -> Option<u32> {
        let (row, column) = (corner.row + n / 2, corner.column + n % 2);
        (row < self.height.outputs && column < self.width.outputs)
            .then(|| (corner.image * self.height.outputs + row) * self.width.outputs + column)
    }
}

/// One filter's results for the first `N` pixels of a 2×2 tile.
fn convolve<const N: usize>(
    [x, w, bias]: [Input<f32>; 3],
    shape: DepthwiseShape,
    corner: Place,
    filter: u32,
) -> [f32; N] {
    let DepthwiseShape { height, width, channels, .. } = shape;
    let (channel, _) = div_rem(filter, shape.multiplier);
    let mut sums = [0.0; N];
    // `max` spares each row a test for an empty filter.
    for tap_y in 0..height.taps.max(1) {
        for tap_x in 0..width.taps.max(1) {
            no_unroll();
            let weight = w.get((filter * height.taps + tap_y) * width.taps + tap_x);
            for n in 0..N {
                let row = height.source(corner.row + n as u32 / 2, tap_y);
                let column = width.source(corner.column + n as u32 % 2, tap_x);
                let pixel = shape.input_pixel(corner.image, row, column);
                let value = x.get(pixel * channels + channel);
                let value = if row < height.inputs && column < width.inputs { value } else { 0.0 };
                sums[n] = value.mul_add(weight, sums[n]);
            }
        }
    }
    sums.map(|sum| (sum + bias.get(filter)).max(0.0))
}

/// Rung 1: a thread for each element of `y`.
#[kernel]
pub fn ladder_depthwise_per_output(
    x: Input<f32>,
    w: Input<f32>,
    bias: Input<f32>,
    y: Output<f32>,
    shape: DepthwiseShape,
) {
    let (pixel, filter) = div_rem(thread::index_1d(), shape.filters);
    let place = shape.corner(1, pixel);
    if place.image < shape.batch {
        let [value] = convolve([x, w, bias], shape, place, filter);
        // SAFETY: each thread has its own element.
        unsafe { y.write(thread::index_1d(), value) };
    }
}

/// Rung 2: a thread for each filter of each 2×2 tile. Four pixels share each weight, and the
/// divisions that find the thread's place.
#[kernel]
pub fn ladder_depthwise_tile(
    x: Input<f32>,
    w: Input<f32>,
    bias: Input<f32>,
    y: Output<f32>,
    shape: DepthwiseShape,
) {
    let (tile, filter) = div_rem(thread::index_1d(), shape.filters);
    let corner = shape.corner(2, tile);
    if corner.image < shape.batch {
        let values: [f32; 4] = convolve([x, w, bias], shape, corner, filter);
        for n in 0..4 {
            if let Some(pixel) = shape.pixel(corner, n) {
                // SAFETY: each thread has its own channel of its own tile.
                unsafe { y.write(pixel * shape.filters + filter, values[n as usize]) };
            }
        }
    }
}

pub const FUSED_THREADS: u32 = 256;

/// The outputs of one fused block: eight for each warp.
pub const FUSED_OUTPUTS: u32 = FUSED_THREADS / 32 * 8;

/// Rung 3: rung 2 feeds a 1×1 convolution through shared memory, and never writes its own results
/// out. A block of [`FUSED_THREADS`] for each [`FUSED_OUTPUTS`] outputs of each 2×2 tile. `second`
/// has the pixels and channels that `shape` makes.
#[kernel(threads = FUSED_THREADS, blocks = 3)]
pub fn ladder_fused(
    depthwise: [Input<f32>; 3],
    w: Input<f32>,
    bias: Input<f32>,
    y: Output<f32>,
    shape: DepthwiseShape,
    second: pointwise::PointwiseShape,
) {
    let between = shared_array![[f32; 4]; FUSED_THREADS as usize];
    let me = thread::thread_idx_x();
    let (tile, part) = div_rem(thread::block_idx_x(), second.outputs.div_ceil(FUSED_OUTPUTS));
    let (corner, lane) = (shape.corner(2, tile), me % 32);
    let output = part * FUSED_OUTPUTS + me / 32 * 8;
    let mut sums = [0.0; 4 * 8];
    for first in (0..shape.filters).step_by(FUSED_THREADS as usize) {
        let count = FUSED_THREADS.min(shape.filters - first);
        if me < count {
            between.set(me, convolve(depthwise, shape, corner, first + me));
        }
        thread::sync_threads();
        // Or the addresses of eight rows would take up registers during `convolve` too.
        let output = opaque(output);
        let w_rows: [usize; 8] = from_fn(|j| second.w_row(output + j as u32));
        for k in (lane as usize..count as usize).step_by(32) {
            let xs = between.get(k);
            let ws = w_rows.map(|row| w.get(row + first as usize + k));
            for n in 0..4 * 8 {
                sums[n] = xs[n / 8].mul_add(ws[n % 8], sums[n]);
            }
        }
        thread::sync_threads();
    }
    let sum = pick(sums.map(warp_sum), lane);
    if let Some(pixel) = shape.pixel(corner, lane / 8) {
        // SAFETY: each lane has one of its warp's four pixels and one of its eight outputs.
        unsafe { second.store(y, bias, pixel, output + lane % 8, sum) };
    }
}
