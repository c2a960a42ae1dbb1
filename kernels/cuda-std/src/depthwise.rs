//! A depthwise convolution with bias and ReLU: a convolution with a group for each input channel.
//! Neighbouring threads have neighbouring channels, so loads coalesce, and the cache serves the
//! overlap of windows: shared memory would gain nothing.

use cuda_std::{kernel, thread};

use crate::gemm::relu;
use crate::shape::{Axis, Conv, coordinates, div_rem};

/// A thread makes so many neighbours in a row, and loads their filter once.
const STRIP: u32 = 2;

/// The threads to launch, in blocks of any size.
pub fn threads(shape: Conv) -> u32 {
    shape.batch * shape.height.outputs * shape.width.outputs.div_ceil(STRIP) * shape.outputs
}

/// `work(shape)`, compiled twice, as a CUDA template would be: for 3×3 filters, whose loops are
/// unrolled so that all loads start together, and for any other.
macro_rules! unrolled_if_3x3 {
    ($work:ident($($argument:expr),*; $shape:expr)) => {
        match $shape {
            Conv { height: height @ Axis { taps: 3, .. }, width: width @ Axis { taps: 3, .. }, .. } => {
                let (height, width) = (Axis { taps: 3, ..height }, Axis { taps: 3, ..width });
                $work($($argument,)* Conv { height, width, ..$shape })
            }
            shape => $work($($argument,)* shape),
        }
    };
}
pub(crate) use unrolled_if_3x3;

/// One output, before its bias.
///
/// # Safety
/// `x` has the length that `shape` gives it, and `image` and `output` are within the shape.
#[inline(always)]
pub unsafe fn filtered(
    x: &[f32],
    w: &[f32],
    shape: Conv,
    [image, row, column]: [u32; 3],
    output: u32,
) -> f32 {
    let Conv { height, width, .. } = shape;
    let (channel, _) = div_rem(output, div_rem(shape.outputs, shape.inputs).0);
    let filter = &w[(output * shape.taps()) as usize..][..shape.taps() as usize];
    let mut sum = 0.0;
    for down in 0..height.taps {
        for across in 0..width.taps {
            let pixel = height.input(row, down).zip(width.input(column, across));
            let value = pixel.map_or(0.0, |(row, column)| {
                let pixel = (image * height.inputs + row) * width.inputs + column;
                // SAFETY: the pixel is in the image. `x[…]` would branch to a panic, and behind
                // that branch each load would wait for the one before.
                unsafe { *x.get_unchecked((pixel * shape.inputs + channel) as usize) }
            });
            sum += value * filter[(down * width.taps + across) as usize];
        }
    }
    sum
}

/// # Safety
/// The launch has at least [`threads`]. The shape has a group for each input channel.
#[kernel]
pub unsafe fn depthwise_relu(x: &[f32], w: &[f32], bias: &[f32], y: *mut f32, shape: Conv) {
    if thread::index_1d() < threads(shape) {
        // SAFETY: the caller's promise.
        unsafe { unrolled_if_3x3!(strip(x, w, bias, y; shape)) }
    }
}

/// # Safety
/// As for the kernel, and the thread is one of [`threads`].
#[inline(always)]
unsafe fn strip(x: &[f32], w: &[f32], bias: &[f32], y: *mut f32, shape: Conv) {
    let Conv { outputs, height, width, .. } = shape;
    let (strip, output) = div_rem(thread::index_1d(), outputs);
    let [image, row, strip] = coordinates(strip, height.outputs, width.outputs.div_ceil(STRIP));
    let mut sums = [bias[output as usize]; STRIP as usize];
    for (column, sum) in (strip * STRIP..).zip(&mut sums) {
        // SAFETY: the caller's promise.
        *sum += unsafe { filtered(x, w, shape, [image, row, column], output) };
    }
    for (column, &sum) in (strip * STRIP..).zip(&sums) {
        if column < width.outputs {
            let pixel = (image * height.outputs + row) * width.outputs + column;
            // SAFETY: each thread has its own elements.
            unsafe { *y.add((pixel * outputs + output) as usize) = relu(sum) };
        }
    }
}
