//! A convolution and its gradients as implicit GEMMs: the im2col matrix, with a row for each pixel
//! and a column for each tap and channel, is read from the image as it is needed. Each group is a
//! GEMM of its own, so a launch has `groups` times its blocks.

use cuda_std::{kernel, thread};

use crate::gemm::{Along, Gemm, at, relu};
use crate::shape::{Conv, div_rem};

/// The channels of one group.
#[derive(Clone, Copy)]
struct Group {
    inputs: u32,
    outputs: u32,
    first_input: u32,
    first_output: u32,
}

/// This block's group, and its tile of that group's GEMM.
#[inline(always)]
fn group_and_tile(shape: Conv, gemm: Gemm) -> (Group, u32) {
    let (number, tile) = div_rem(thread::block_idx_x(), gemm.blocks());
    let (inputs, outputs) = (shape.inputs / shape.groups, shape.outputs / shape.groups);
    (Group { inputs, outputs, first_input: number * inputs, first_output: number * outputs }, tile)
}

/// One element of a group's im2col matrix.
#[inline(always)]
fn im2col(x: &[f32], shape: Conv, group: Group, pixel: u32, column: u32) -> f32 {
    let (tap, input) = div_rem(column, group.inputs);
    let input = group.first_input + input;
    shape.input_pixel(pixel, tap).map_or(0.0, |pixel| at(x, shape.inputs, pixel, input))
}

pub fn forward(shape: Conv) -> Gemm {
    let depth = shape.taps() * (shape.inputs / shape.groups);
    Gemm { rows: shape.output_pixels(), columns: shape.outputs / shape.groups, depth }
}

/// `y = relu(x ⋆ w + bias)`.
///
/// # Safety
/// The launch is that of [`forward`], for each group.
#[kernel]
pub unsafe fn conv_relu(x: &[f32], w: &[f32], bias: &[f32], y: *mut f32, shape: Conv) {
    let gemm = forward(shape);
    let (group, tile) = group_and_tile(shape, gemm);
    // SAFETY: the block has one tile, and each element is stored once.
    unsafe {
        gemm.run(
            tile,
            (Along::K, |pixel, k| im2col(x, shape, group, pixel, k)),
            (Along::K, |output, k| at(w, gemm.depth, group.first_output + output, k)),
            |pixel, output, sum| {
                let output = (group.first_output + output) as usize;
                *y.add((pixel * shape.outputs) as usize + output) = relu(sum + bias[output]);
            },
        );
    }
}

pub fn input_gradient(shape: Conv) -> Gemm {
    let depth = shape.taps() * (shape.outputs / shape.groups);
    Gemm { rows: shape.input_pixels(), columns: shape.inputs / shape.groups, depth }
}

/// Each input gathers from the outputs that read it, so no two threads add to one place.
///
/// # Safety
/// The launch is that of [`input_gradient`], for each group.
#[kernel]
pub unsafe fn conv_input_gradient(dy: &[f32], w: &[f32], dx: *mut f32, shape: Conv) {
    let gemm = input_gradient(shape);
    let (group, tile) = group_and_tile(shape, gemm);
    let tap_and_output = |k: u32| {
        let (tap, output) = div_rem(k, group.outputs);
        (tap, group.first_output + output)
    };
    // SAFETY: the block has one tile, and each element is stored once.
    unsafe {
        gemm.run(
            tile,
            (Along::K, |pixel, k| {
                let (tap, output) = tap_and_output(k);
                shape
                    .output_pixel(pixel, tap)
                    .map_or(0.0, |at_y| at(dy, shape.outputs, at_y, output))
            }),
            (Along::Rows, |input, k| {
                let (tap, output) = tap_and_output(k);
                at(w, group.inputs, output * shape.taps() + tap, input)
            }),
            |pixel, input, sum| {
                *dx.add((pixel * shape.inputs + group.first_input + input) as usize) = sum;
            },
        );
    }
}

pub fn weight_gradient(shape: Conv) -> Gemm {
    let Gemm { rows, columns, depth } = forward(shape);
    Gemm { rows: columns, columns: depth, depth: rows }
}

/// `dw = dyᵀ · im2col(x)`, summed over the batch.
///
/// # Safety
/// The launch is that of [`weight_gradient`], for each group.
#[kernel]
pub unsafe fn conv_weight_gradient(x: &[f32], dy: &[f32], dw: *mut f32, shape: Conv) {
    let gemm = weight_gradient(shape);
    let (group, tile) = group_and_tile(shape, gemm);
    // SAFETY: the block has one tile, and each element is stored once.
    unsafe {
        gemm.run(
            tile,
            (Along::Rows, |output, pixel| {
                at(dy, shape.outputs, pixel, group.first_output + output)
            }),
            (Along::Rows, |column, pixel| im2col(x, shape, group, pixel, column)),
            |output, column, sum| {
                *dw.add(((group.first_output + output) * gemm.columns + column) as usize) = sum;
            },
        );
    }
}
