//! The gradient of a one-channel image.

use warpsmith_kernels::conv::grey::{
    PANEL, Panels, THREADS, grey_gradient_3x3, grey_gradient_5x5, patch, shared_len,
};
use warpsmith_kernels::finish::Finish;
use warpsmith_kernels::window::Window;
use warpsmith_runtime::{Cut, Grid, Layout, Slice};

use super::direct;
use super::windows::runs;
use crate::geometry::{Axis, Conv};
use crate::ops::Gpu;
use crate::ops::product::exactly;
use crate::{Real, Result, Tier};

/// `None` for a convolution that the kernels do not fit.
pub fn input_gradient<T: Real>(
    gpu: &Gpu,
    conv: &Conv,
    [dy, w]: [Slice<T>; 2],
    finish: Finish<T>,
) -> Option<Result<()>> {
    let Conv { batch, inputs, outputs, height, width, .. } = *conv;
    let is_dense = |axis: Axis| (axis.stride, axis.dilation) == (1, 1);
    let suits = gpu.tier() == Tier::Hopper && inputs == 1 && is_dense(height) && is_dense(width);
    let finish: Finish<f32> = exactly(&finish).filter(|_| suits)?;
    let (kernel, taps) = match [height.taps, width.taps] {
        [3, 3] => (grey_gradient_3x3::KERNEL, 3),
        [5, 5] => (grey_gradient_5x5::KERNEL, 5),
        _ => return None,
    };
    let (dy, w) = (dy.cast::<f32>(), w.cast::<f32>());
    let layout = Layout {
        sizes: [outputs, width.outputs(), height.outputs(), batch].map(|size| size as u32),
        pitch: outputs as u32,
        cut: Cut::Rectangle { width: patch(taps)[0], height: patch(taps)[1] },
        swizzled: false,
        round_to_tf32: false,
    };
    let (x, y) = (runs(width.size, PANEL[0] as usize), runs(height.size, PANEL[1] as usize));
    let panels =
        Panels { pixels: Window::new(batch, x, y, 1, 1), groups: direct::groups(conv, false) };
    let grid =
        Grid::new(panels.pixels.rows as usize, THREADS).with_shared_bytes(4 * shared_len(taps));
    dy.suits_tensor_map(&layout).then(|| {
        let arguments = (dy.tensor_map(&layout)?, dy, w, panels, finish);
        // SAFETY: the arrays have the lengths that `conv` gives them.
        Ok(unsafe { gpu.stream.launch(kernel, grid, arguments) }?)
    })
}
