//! The depthwise convolution's weight gradient: for each weight, a sum over every output pixel of
//! `dy` times the input under that weight. There are few sums, and they are long.

use warpsmith_device::prelude::*;

use super::depthwise::DepthwiseShape;
use super::pointwise::div_rem;

/// One weight's sum over the output rows `first`, `first + step` and so on, of all the images.
fn correlate(
    [x, dy]: [Input<f32>; 2],
    shape: DepthwiseShape,
    [filter, tap]: [u32; 2],
    [first, step]: [u32; 2],
) -> f32 {
    let DepthwiseShape { height, width, channels, filters, .. } = shape;
    let ((channel, _), (tap_y, tap_x)) =
        (div_rem(filter, shape.multiplier), div_rem(tap, width.taps));
    let (mut total, mut line) = (0.0, first);
    while line < shape.batch * height.outputs {
        let (image, output_row) = div_rem(line, height.outputs);
        let row = height.source(output_row, tap_y);
        // Each row has its own sum, which keeps the total accurate.
        let mut sum = 0.0;
        for output_column in 0..width.outputs {
            no_unroll();
            let column = width.source(output_column, tap_x);
            let value = x.get(shape.input_pixel(image, row, column) * channels + channel);
            let value = if row < height.inputs && column < width.inputs { value } else { 0.0 };
            sum = value
                .mul_add(dy.get((line * width.outputs + output_column) * filters + filter), sum);
        }
        total += sum;
        line += step;
    }
    total
}

/// Rung 4: a thread for each element of `dw`.
#[kernel]
pub fn ladder_per_weight(x: Input<f32>, dy: Input<f32>, dw: Output<f32>, shape: DepthwiseShape) {
    let (tap, filter) = div_rem(thread::index_1d(), shape.filters);
    let taps = shape.height.taps * shape.width.taps;
    if tap < taps {
        let sum = correlate([x, dy], shape, [filter, tap], [0, 1]);
        // SAFETY: each thread has its own element.
        unsafe { dw.write(filter * taps + tap, sum) };
    }
}

/// The parts that rung 5 cuts each sum into.
pub const SPLITS: u32 = 32;

/// Rung 5: the warps of a block share each sum. A block of [`SPLITS`] warps for each tap of each 32
/// filters.
#[kernel(threads = 32 * SPLITS)]
pub fn ladder_split_k(x: Input<f32>, dy: Input<f32>, dw: Output<f32>, shape: DepthwiseShape) {
    let partials = shared_array![f32; 32 * SPLITS as usize];
    let (me, taps) = (thread::thread_idx_x(), shape.height.taps * shape.width.taps);
    let (part, tap) = div_rem(thread::block_idx_x(), taps);
    let filter = 32 * part + me % 32;
    if filter < shape.filters {
        partials.set(me, correlate([x, dy], shape, [filter, tap], [me / 32, SPLITS]));
    }
    thread::sync_threads();
    if me < 32 && filter < shape.filters {
        let sum = (0..SPLITS).map(|split| partials.get(32 * split + me)).sum();
        // SAFETY: each block has its own tap of its filters, and each of these threads one filter.
        unsafe { dw.write(filter * taps + tap, sum) };
    }
}
