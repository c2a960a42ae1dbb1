//! A 1×1 convolution with bias and ReLU: a dense layer on each pixel that the stride visits.

use cuda_std::{kernel, thread};

use crate::gemm::{Along, Gemm, at, relu};
use crate::shape::Conv;

pub fn forward(shape: Conv) -> Gemm {
    Gemm { rows: shape.output_pixels(), columns: shape.outputs, depth: shape.inputs }
}

/// # Safety
/// The launch is that of [`forward`]. The shape has one group and one tap.
#[kernel]
pub unsafe fn conv1x1_relu(x: &[f32], w: &[f32], bias: &[f32], y: *mut f32, shape: Conv) {
    let Conv { inputs, outputs, .. } = shape;
    // SAFETY: the block has one tile, and each element is stored once.
    unsafe {
        forward(shape).run(
            thread::block_idx_x(),
            (Along::K, |pixel, input| {
                shape.input_pixel(pixel, 0).map_or(0.0, |pixel| at(x, inputs, pixel, input))
            }),
            (Along::K, |output, input| at(w, inputs, output, input)),
            |pixel, output, sum| {
                *y.add((pixel * outputs + output) as usize) = relu(sum + bias[output as usize]);
            },
        );
    }
}
