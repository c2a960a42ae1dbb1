//! The 3×3 depthwise kernels. Each function gives `None` for a convolution that they do not fit.

use warpsmith_kernels::conv::depthwise::{
    CHANNELS, THREADS, TILES, Tiling, depthwise_stride_1, depthwise_stride_2,
};
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::epilogue::Epilogue;
use warpsmith_kernels::im2col::Im2col;
use warpsmith_runtime::{Grid, Slice};

use super::im2col::{runs, under_runs};
use crate::geometry::{Axis, Conv};
use crate::ops::Gpu;
use crate::real::DType;
use crate::{Real, Result};

/// The stride, 1 or 2, if this is a 3×3 depthwise convolution of whole vec4s of channels.
pub fn common_stride(conv: &Conv) -> Option<usize> {
    let Conv { inputs, outputs, groups, height, width, .. } = *conv;
    let is_common = |axis: Axis| (axis.taps, axis.dilation, axis.stride) == (3, 1, width.stride);
    let is_depthwise = inputs == groups && outputs == groups && groups.is_multiple_of(4);
    (is_depthwise && is_common(height) && is_common(width) && width.stride <= 2)
        .then_some(width.stride)
}

pub fn forward<T: Real>(
    gpu: &Gpu,
    conv: &Conv,
    x: Slice<T>,
    w: Slice<T>,
    epilogue: Epilogue<T>,
) -> Option<Result<()>> {
    launch(gpu, conv, false, x, w, epilogue)
}

/// With stride 1, the gradient is the same convolution with its filter turned around.
pub fn input_gradient<T: Real>(
    gpu: &Gpu,
    conv: &Conv,
    dy: Slice<T>,
    w: Slice<T>,
    epilogue: Epilogue<T>,
) -> Option<Result<()>> {
    common_stride(conv).filter(|&stride| stride == 1)?;
    let reverse = |axis: Axis| {
        let (before, after) = (2_usize.checked_sub(axis.before)?, 2_usize.checked_sub(axis.after)?);
        Some(Axis { size: axis.outputs(), before, after, ..axis })
    };
    launch(
        gpu,
        &Conv { height: reverse(conv.height)?, width: reverse(conv.width)?, ..*conv },
        true,
        dy,
        w,
        epilogue,
    )
}

fn launch<T: Real>(
    gpu: &Gpu,
    conv: &Conv,
    flipped: bool,
    x: Slice<T>,
    w: Slice<T>,
    epilogue: Epilogue<T>,
) -> Option<Result<()>> {
    let kernel = [depthwise_stride_1::KERNEL, depthwise_stride_2::KERNEL][common_stride(conv)? - 1];
    let epilogue: Epilogue<f32> = match T::DTYPE {
        DType::F32 if epilogue.is_aligned() && x.is_aligned() => epilogue.cast(),
        DType::F32 | DType::F64 => return None,
    };
    let Conv { batch, inputs: channels, height, width, .. } = *conv;
    let channel_blocks = channels.div_ceil(CHANNELS as usize);
    let tiling = Tiling {
        input: Im2col::new(
            batch,
            under_runs(&width, 2),
            under_runs(&height, 2),
            channels,
            channels,
        ),
        output: Im2col::new(
            batch,
            runs(width.outputs(), 2),
            runs(height.outputs(), 2),
            channels,
            channels,
        ),
        channel_blocks: Divisor::new(channel_blocks),
        flipped,
    };
    let grid = Grid::new(tiling.output.rows.div_ceil(TILES) as usize * channel_blocks, THREADS);
    // SAFETY: the arrays are aligned, and have the lengths that `conv` gives them.
    Some(
        unsafe {
            gpu.stream.launch(kernel, grid, (x.cast::<f32>(), w.cast::<f32>(), tiling, epilogue))
        }
        .map_err(Into::into),
    )
}
