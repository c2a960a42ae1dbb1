//! Convolutions with narrow groups and any geometry.

use warpsmith_kernels::conv::direct::{
    Groups, direct_forward, direct_input_gradient, direct_weight_gradient,
};
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::epilogue::Epilogue;
use warpsmith_kernels::im2col::Im2col;
use warpsmith_runtime::{Grid, Slice};

use super::im2col::axis_of;
use crate::geometry::Conv;
use crate::ops::epilogue::{store, store_transposed};
use crate::ops::gemm::Operand;
use crate::ops::{Gpu, sums};
use crate::{Real, Result};

/// The shape of `conv`, for an input that is 16-byte aligned or not.
pub fn groups(conv: &Conv, aligned: bool) -> Groups {
    let Conv { batch, inputs, outputs, groups, .. } = *conv;
    Groups {
        view: Im2col::new(
            batch,
            axis_of(&conv.width),
            axis_of(&conv.height),
            inputs / groups,
            inputs,
        ),
        outputs: outputs as u32,
        outputs_per_group: Divisor::new(outputs / groups),
        is_vec4: aligned && inputs == groups && outputs == groups && groups.is_multiple_of(4),
    }
}

fn all_outputs(conv: &Conv) -> Im2col {
    Im2col::plain(conv.output_pixels(), conv.outputs, conv.outputs)
}

pub fn forward<T: Real>(
    gpu: &Gpu,
    conv: &Conv,
    x: Slice<T>,
    w: Slice<T>,
    epilogue: Epilogue<T>,
) -> Result<()> {
    let vec4s = conv.outputs.div_ceil(4);
    let arguments = (
        x,
        w,
        groups(conv, x.is_aligned()),
        Divisor::new(vec4s),
        store(epilogue, all_outputs(conv)),
    );
    // SAFETY: the arrays have the lengths that `conv` gives them.
    Ok(unsafe {
        gpu.stream.launch(
            direct_forward::kernel(),
            Grid::covering(conv.output_pixels() * vec4s),
            arguments,
        )
    }?)
}

pub fn input_gradient<T: Real>(
    gpu: &Gpu,
    conv: &Conv,
    dy: Slice<T>,
    w: Slice<T>,
    epilogue: Epilogue<T>,
) -> Result<()> {
    let grid = Grid::covering(conv.input_len());
    // SAFETY: the arrays have the lengths that `conv` gives them.
    Ok(unsafe {
        gpu.stream.launch(
            direct_input_gradient::kernel(),
            grid,
            (dy, w, groups(conv, false), epilogue),
        )
    }?)
}

pub fn weight_gradient<T: Real>(
    gpu: &Gpu,
    conv: &Conv,
    x: Slice<T>,
    dy: Slice<T>,
    epilogue: Epilogue<T>,
) -> Result<()> {
    let (groups, filter_len) = (groups(conv, x.is_aligned()), conv.weight_len() / conv.outputs);
    let dy = Operand::new(dy, all_outputs(conv)).matrix();
    let (reduction, grid) =
        sums::reduction::<T>(gpu, filter_len, conv.outputs, conv.output_pixels());
    let result = store_transposed(epilogue, Im2col::plain(conv.outputs, filter_len, filter_len));
    sums::with_split_k(gpu, &reduction.scheduler, result, |store| {
        // SAFETY: the grid is the reduction's, and the arrays have the lengths that `conv` gives
        // them.
        Ok(unsafe {
            gpu.stream.launch(
                direct_weight_gradient::kernel(),
                grid,
                (x, dy, groups, reduction, store),
            )
        }?)
    })
}
