//! The end of an operation, as the kernels take it.

use warpsmith_device::{Input, Output};
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::epilogue as kernels;
use warpsmith_kernels::gemm::{NanFixup, Store};
use warpsmith_kernels::im2col::Im2col;
use warpsmith_runtime::{Grid, Slice, SliceMut};

use super::{Epilogue, Gpu};
use crate::epilogue::{Activation, Clamp, EpilogueOp};
use crate::real::{DType, Stored, Wide, nearest};
use crate::{Real, Result};

/// For an activation that is known to be one.
pub fn clamp<T: Real>(activation: Activation) -> Clamp<T> {
    activation.clamp().expect("a clamp")
}

/// The parameter that makes a kernel do `epilogue` into `out`. It borrows nothing, so the arguments
/// must outlive the launch.
pub fn parameter<T: Stored>(epilogue: Epilogue<T>, out: SliceMut<T>) -> kernels::Epilogue<T> {
    let input = |array: Option<Slice<T>>| array.map_or(Input::EMPTY, Slice::input);
    let bounded = |activation| {
        let Clamp { floor, ceiling } = clamp::<f32>(activation).bounded();
        Clamp { floor: nearest(floor.into()), ceiling: nearest(ceiling.into()) }
    };
    let clamp = match epilogue.op {
        EpilogueOp::Relu => bounded(Activation::Relu),
        EpilogueOp::Relu6 => bounded(Activation::Relu6),
        EpilogueOp::ReluGradient(_) => clamp(Activation::Relu),
        EpilogueOp::Relu6Gradient(_) => clamp(Activation::Relu6),
        _ => bounded(Activation::Identity),
    };
    kernels::Epilogue {
        clamp,
        out: out.output(),
        bias: input(epilogue.bias),
        addend: input(epilogue.addend),
        other: input(epilogue.op.tensor()),
        scale: nearest(epilogue.scale),
        is_wide: false,
        accumulate: epilogue.accumulate,
        is_idle: matches!(
            epilogue,
            Epilogue { bias: None, addend: None, op: EpilogueOp::Keep, accumulate: false, .. }
        ) && epilogue.scale == 1.0,
        op: match epilogue.op {
            EpilogueOp::Keep => kernels::EpilogueOp::Keep,
            EpilogueOp::Relu | EpilogueOp::Relu6 => kernels::EpilogueOp::Clamp,
            EpilogueOp::Sigmoid => kernels::EpilogueOp::Sigmoid,
            EpilogueOp::ReluGradient(_) | EpilogueOp::Relu6Gradient(_) => {
                kernels::EpilogueOp::ClampGradient
            }
            EpilogueOp::SigmoidGradient(_) => kernels::EpilogueOp::SigmoidGradient,
            EpilogueOp::Times(_) => kernels::EpilogueOp::Times,
            EpilogueOp::Dividing(_) => kernels::EpilogueOp::Dividing,
        },
    }
}

/// As [`parameter`], for sums that a GEMM on `T` stores as they are summed. `epilogue` at most scales and
/// accumulates.
pub fn wide_parameter<T: Stored>(
    epilogue: Epilogue<Wide<T>>,
    out: SliceMut<Wide<T>>,
) -> kernels::Epilogue<T> {
    let parameter = parameter(epilogue, out);
    let reads = [parameter.bias, parameter.addend, parameter.other];
    assert!(
        reads.iter().all(|tensor| tensor.is_empty()) && parameter.op == kernels::EpilogueOp::Keep
    );
    kernels::Epilogue { is_wide: T::IS_HALF, ..parameter.cast() }
}

/// The epilogue that stores a GEMM into the matrix `view`.
pub fn store<T: Stored>(epilogue: kernels::Epilogue<T>, view: Im2col) -> Store<T> {
    let is_vec4 = epilogue.is_aligned() && view.is_vec4_aligned();
    let is_plain = is_vec4 && view.is_plain && epilogue.scale == nearest(1.0);
    let (can_be_fast, can_be_residual) = match epilogue.op {
        kernels::EpilogueOp::Keep | kernels::EpilogueOp::Clamp => (true, true),
        kernels::EpilogueOp::Sigmoid => (T::DTYPE != DType::F64, false),
        op => (false, op == kernels::EpilogueOp::ClampGradient),
    };
    let is_fast = is_plain && can_be_fast && epilogue.addend.is_empty() && !epilogue.accumulate;
    Store {
        epilogue,
        view,
        transposed: false,
        row_bias: Input::EMPTY,
        moments: Output::EMPTY,
        is_vec4,
        is_fast,
        is_residual: is_plain && can_be_residual && !epilogue.is_wide,
        nan_fixup: NanFixup {
            a: Input::EMPTY,
            view,
            b: Input::EMPTY,
            b_rows: 0,
            is_flipped: false,
            gaps: [false; 2],
        },
    }
}

/// As [`store`], for a GEMM that is the transpose of `view`.
pub fn store_transposed<T: Stored>(epilogue: kernels::Epilogue<T>, view: Im2col) -> Store<T> {
    let (row_bias, epilogue) =
        (epilogue.bias, kernels::Epilogue { bias: Input::EMPTY, ..epilogue });
    Store {
        transposed: true,
        row_bias,
        is_vec4: false,
        is_fast: false,
        is_residual: false,
        ..store(epilogue, view)
    }
}

pub fn apply<T: Stored>(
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
