//! The gradient of a one-channel image.

use warpsmith_kernels::conv::single_channel::{
    PANEL, Panels, THREADS, patch, shared_len, single_channel_gradient_3x3,
    single_channel_gradient_5x5,
};
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::epilogue::Epilogue;
use warpsmith_kernels::im2col::{Im2col, Im2colAxis};
use warpsmith_runtime::{Capability, Cut, Grid, Slice, TensorMapLayout};

use super::im2col::{axis_of, runs};
use crate::Result;
use crate::geometry::{Axis, Conv};
use crate::ops::Gpu;
use crate::real::{DType, Stored};

/// `None` for a convolution that the kernels do not fit.
pub fn input_gradient<T: Stored>(
    gpu: &Gpu,
    conv: &Conv,
    [dy, w]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
) -> Option<Result<()>> {
    let Conv { batch, inputs, outputs, height, width, .. } = *conv;
    let is_dense = |axis: Axis| (axis.stride, axis.dilation) == (1, 1);
    let suits = gpu.has(Capability::Tma) && inputs == 1 && is_dense(height) && is_dense(width);
    let epilogue: Epilogue<f32> = match T::DTYPE {
        DType::F32 if suits => epilogue.cast(),
        DType::F32 | DType::F64 | DType::Bf16 | DType::F16 => return None,
    };
    let (kernel, taps) = match [height.taps, width.taps] {
        [3, 3] => (single_channel_gradient_3x3::KERNEL, 3),
        [5, 5] => (single_channel_gradient_5x5::KERNEL, 5),
        _ => return None,
    };
    let (dy, w) = (dy.cast::<f32>(), w.cast::<f32>());
    let layout = TensorMapLayout {
        sizes: [outputs, width.outputs(), height.outputs(), batch].map(|size| size as u32),
        pitch: outputs as u32,
        cut: Cut::Rectangle { width: patch(taps)[0], height: patch(taps)[1] },
        swizzled: false,
        round_to_tf32: false,
    };
    let (x, y) = (runs(width.size, PANEL[0] as usize), runs(height.size, PANEL[1] as usize));
    let [across, down] = [width, height].map(|axis| Im2colAxis {
        size: axis.outputs() as u32,
        positions: Divisor::new(axis.size),
        origin: axis.before as i32 - (taps as i32 - 1),
        ..axis_of(&axis)
    });
    let gradients = Im2col::new(batch, across, down, outputs, outputs);
    let panels = Panels { pixels: Im2col::new(batch, x, y, 1, 1), gradients };
    let grid =
        Grid::new(panels.pixels.rows as usize, THREADS).with_shared_bytes(4 * shared_len(taps));
    dy.suits_tensor_map(&layout).then(|| {
        let arguments = (dy.tensor_map(&layout)?, dy, w, panels, epilogue);
        // SAFETY: the arrays have the lengths that `conv` gives them.
        Ok(unsafe { gpu.stream.launch(kernel, grid, arguments) }?)
    })
}
