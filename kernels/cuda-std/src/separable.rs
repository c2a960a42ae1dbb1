//! A depthwise and a 1×1 convolution in one kernel, each with bias and ReLU. The depthwise result
//! goes straight into the GEMM's tile in shared memory, and never to global memory.

use cuda_std::{kernel, thread};

use crate::depthwise::{filtered, unrolled_if_3x3};
use crate::gemm::{Along, Gemm, at, relu};
use crate::shape::{Axis, Conv, coordinates};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Separable {
    /// Has a group for each input channel.
    pub depthwise: Conv,
    /// Of the 1×1 convolution.
    pub outputs: u32,
}

pub fn forward(Separable { depthwise, outputs }: Separable) -> Gemm {
    Gemm { rows: depthwise.output_pixels(), columns: outputs, depth: depthwise.outputs }
}

/// # Safety
/// The launch is that of [`forward`].
#[kernel]
pub unsafe fn separable_relu(
    x: &[f32],
    depthwise_w: &[f32],
    depthwise_bias: &[f32],
    w: &[f32],
    bias: &[f32],
    y: *mut f32,
    shape: Separable,
) {
    let (first, second) = ((depthwise_w, depthwise_bias), (w, bias));
    // SAFETY: the caller's promise; all threads see one shape, so they take one branch.
    unsafe { unrolled_if_3x3!(tile(x, first, second, y, forward(shape); shape.depthwise)) }
}

/// # Safety
/// As for the kernel.
#[inline(always)]
unsafe fn tile(
    x: &[f32],
    (depthwise_w, depthwise_bias): (&[f32], &[f32]),
    (w, bias): (&[f32], &[f32]),
    y: *mut f32,
    gemm: Gemm,
    depthwise: Conv,
) {
    // SAFETY: the block has one tile, only its pixels and channels are read, and each element is
    // stored once.
    unsafe {
        gemm.run(
            thread::block_idx_x(),
            (Along::K, |pixel, channel| {
                let pixel = coordinates(pixel, depthwise.height.outputs, depthwise.width.outputs);
                let sum = filtered(x, depthwise_w, depthwise, pixel, channel);
                relu(sum + depthwise_bias[channel as usize])
            }),
            (Along::K, |output, channel| at(w, gemm.depth, output, channel)),
            |pixel, output, sum| {
                *y.add((pixel * gemm.columns + output) as usize) =
                    relu(sum + bias[output as usize]);
            },
        );
    }
}
