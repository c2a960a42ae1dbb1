//! The end of an operation, as the kernels take it.

use warpsmith_device::Input;
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::epilogue as kernels;
use warpsmith_kernels::gemm::{NanFixup, Store};
use warpsmith_kernels::im2col::Im2col;
use warpsmith_runtime::{Grid, Slice, SliceMut};

use super::{Epilogue, Gpu};
use crate::epilogue::EpilogueOp;
use crate::real::DType;
use crate::{Real, Result};

/// The parameter that makes a kernel do `epilogue` into `out`. It borrows nothing, so the arguments
/// must outlive the launch.
pub fn parameter<T: Real>(epilogue: Epilogue<T>, out: SliceMut<T>) -> kernels::Epilogue<T> {
    let input = |array: Option<Slice<T>>| array.map_or(Input::EMPTY, Slice::input);
    kernels::Epilogue {
        out: out.output(),
        bias: input(epilogue.bias),
        addend: input(epilogue.addend),
        other: input(epilogue.op.tensor()),
        scale: epilogue.scale,
        accumulate: epilogue.accumulate,
        is_idle: matches!(
            epilogue,
            Epilogue { bias: None, addend: None, op: EpilogueOp::Keep, accumulate: false, .. }
        ) && epilogue.scale == T::one(),
        op: match epilogue.op {
            EpilogueOp::Keep => kernels::EpilogueOp::Keep,
            EpilogueOp::Relu => kernels::EpilogueOp::Relu,
            EpilogueOp::Sigmoid => kernels::EpilogueOp::Sigmoid,
            EpilogueOp::ReluGradient(_) => kernels::EpilogueOp::ReluGradient,
            EpilogueOp::SigmoidGradient(_) => kernels::EpilogueOp::SigmoidGradient,
            EpilogueOp::Times(_) => kernels::EpilogueOp::Times,
            EpilogueOp::Dividing(_) => kernels::EpilogueOp::Dividing,
        },
    }
}

/// The epilogue that stores a GEMM into the matrix `view`.
pub fn store<T: Real>(epilogue: kernels::Epilogue<T>, view: Im2col) -> Store<T> {
    let is_vec4 = epilogue.is_aligned() && view.is_vec4_aligned();
    let is_short = (matches!(epilogue.op, kernels::EpilogueOp::Keep | kernels::EpilogueOp::Relu)
        || epilogue.op == kernels::EpilogueOp::Sigmoid && T::DTYPE == DType::F32)
        && epilogue.addend.is_empty()
        && epilogue.scale == T::one()
        && !epilogue.accumulate;
    Store {
        epilogue,
        view,
        transposed: false,
        row_bias: Input::EMPTY,
        is_vec4,
        is_fast: is_vec4 && view.is_plain && is_short,
        nan_fixup: NanFixup { a: Input::EMPTY, view, b: Input::EMPTY, b_rows: 0, gaps: [false; 2] },
    }
}

/// As [`store`], for a GEMM that is the transpose of `view`.
pub fn store_transposed<T: Real>(epilogue: kernels::Epilogue<T>, view: Im2col) -> Store<T> {
    let (row_bias, epilogue) =
        (epilogue.bias, kernels::Epilogue { bias: Input::EMPTY, ..epilogue });
    Store { transposed: true, row_bias, is_vec4: false, is_fast: false, ..store(epilogue, view) }
}

pub fn apply<T: Real>(
    gpu: &Gpu,
    x: Slice<T>,
    channels: usize,
    epilogue: Epilogue<T>,
    y: SliceMut<T>,
) -> Result<()> {
    let epilogue = parameter(epilogue, y);
    let whole_vec4s = if epilogue.bias.is_empty() { x.len() } else { channels }.is_multiple_of(4);
    let is_vec4 = whole_vec4s && x.is_aligned() && epilogue.is_aligned();
    let grid = Grid::covering(if is_vec4 { x.len() / 4 } else { x.len() });
    // SAFETY: every tensor is as long as `x`, and the bias as `channels`.
    Ok(unsafe {
        gpu.stream.launch(
            kernels::apply::kernel(),
            grid,
            (x, Divisor::new(channels), is_vec4, epilogue),
        )
    }?)
}
