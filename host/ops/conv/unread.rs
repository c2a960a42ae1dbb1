//! The input gradient of the pixels that a strided 1×1 filter steps over.

use warpsmith_device::Input;
use warpsmith_kernels::conv::unread::{Strides, unread_pixels};
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::epilogue::{Epilogue, EpilogueOp};
use warpsmith_runtime::Grid;

use crate::Result;
use crate::geometry::Conv;
use crate::ops::Gpu;
use crate::real::Stored;

/// Stores `epilogue(0)` there, for an unpadded layer.
pub fn fill<T: Stored>(gpu: &Gpu, conv: &Conv, mut epilogue: Epilogue<T>) -> Result<()> {
    let keeps_zero = epilogue.addend.is_empty()
        && matches!(epilogue.op, EpilogueOp::Keep | EpilogueOp::ClampGradient);
    if conv.is_pointwise() || keeps_zero && epilogue.accumulate {
        return Ok(());
    }
    if keeps_zero {
        epilogue = Epilogue { op: EpilogueOp::Keep, other: Input::EMPTY, ..epilogue };
    }
    let [across, down] = [conv.width, conv.height]
        .map(|axis| Strides { size: Divisor::new(axis.size), stride: Divisor::new(axis.stride) });
    let is_vec4 = conv.inputs.is_multiple_of(4) && epilogue.is_aligned();
    let grid = Grid::covering(conv.input_len() / if is_vec4 { 4 } else { 1 });
    let arguments = (Divisor::new(conv.inputs), across, down, is_vec4, epilogue);
    // SAFETY: the epilogue's tensors are as long as the input, and it has no bias.
    Ok(unsafe { gpu.stream.launch(unread_pixels::kernel(), grid, arguments) }?)
}
