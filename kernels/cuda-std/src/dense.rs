//! A dense layer with bias and ReLU.

use cuda_std::{kernel, thread};

use crate::gemm::{Along, Gemm, at, relu};
use crate::shape::Dense;

pub fn forward(shape: Dense) -> Gemm {
    Gemm { rows: shape.batch, columns: shape.outputs, depth: shape.inputs }
}

/// `y = relu(x·wᵀ + bias)`.
///
/// # Safety
/// The launch is that of [`forward`].
#[kernel]
pub unsafe fn dense_relu(x: &[f32], w: &[f32], bias: &[f32], y: *mut f32, shape: Dense) {
    let Dense { inputs, outputs, .. } = shape;
    // SAFETY: the block has one tile, and each element is stored once.
    unsafe {
        forward(shape).run(
            thread::block_idx_x(),
            (Along::K, |sample, input| at(x, inputs, sample, input)),
            (Along::K, |output, input| at(w, inputs, output, input)),
            |sample, output, sum| {
                *y.add((sample * outputs + output) as usize) = relu(sum + bias[output as usize]);
            },
        );
    }
}
