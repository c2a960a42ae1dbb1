//! The end of an operation, as the kernels take it.

use warpsmith_device::Input;
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::finish as kernels;
use warpsmith_kernels::product::{Mender, Store};
use warpsmith_kernels::window::Window;
use warpsmith_runtime::{Grid, Slice, SliceMut};

use super::{Finish, Gpu};
use crate::finish::Then;
use crate::{Real, Result};

/// The parameter that makes a kernel do `finish` into `out`, with every array taken from channel
/// `first` on. It borrows nothing, so the arguments must outlive the launch.
pub fn parameter<T: Real>(finish: Finish<T>, out: SliceMut<T>, first: usize) -> kernels::Finish<T> {
    let input = |array: Option<Slice<T>>| {
        array.map_or(Input::EMPTY, |array| array.part(first..array.len()).input())
    };
    let len = out.len();
    kernels::Finish {
        out: out.part(first..len).output(),
        bias: input(finish.bias),
        addend: input(finish.addend),
        other: input(finish.then.tensor()),
        scale: finish.scale,
        accumulate: finish.accumulate,
        is_idle: matches!(
            finish,
            Finish { bias: None, addend: None, then: Then::Keep, accumulate: false, .. }
        ) && finish.scale == T::one(),
        then: match finish.then {
            Then::Keep => kernels::Then::Keep,
            Then::Relu => kernels::Then::Relu,
            Then::Sigmoid => kernels::Then::Sigmoid,
            Then::ReluSlope(_) => kernels::Then::ReluSlope,
            Then::SigmoidSlope(_) => kernels::Then::SigmoidSlope,
            Then::Times(_) => kernels::Then::Times,
            Then::Dividing(_) => kernels::Then::Dividing,
        },
    }
}

/// The epilogue that finishes a product into the matrix `window`.
pub fn store<T: Real>(finish: kernels::Finish<T>, window: Window) -> Store<T> {
    let in_quads = finish.is_aligned() && window.has_aligned_quads();
    let is_short = (matches!(finish.then, kernels::Then::Keep | kernels::Then::Relu)
        || finish.then == kernels::Then::Sigmoid && !T::IS_F64)
        && finish.addend.is_empty()
        && finish.scale == T::one()
        && !finish.accumulate;
    Store {
        finish,
        window,
        transposed: false,
        in_quads,
        is_simple: in_quads && window.is_plain && is_short,
        mender: Mender { a: Input::EMPTY, window, b: Input::EMPTY, b_rows: 0, gaps: [false; 2] },
    }
}

/// As [`store`], for a product that is the transpose of `window`.
pub fn store_transposed<T: Real>(finish: kernels::Finish<T>, window: Window) -> Store<T> {
    Store { transposed: true, in_quads: false, is_simple: false, ..store(finish, window) }
}

pub fn apply<T: Real>(
    gpu: &Gpu,
    x: Slice<T>,
    channels: usize,
    finish: Finish<T>,
    y: SliceMut<T>,
) -> Result<()> {
    let finish = parameter(finish, y, 0);
    let whole_quads = if finish.bias.is_empty() { x.len() } else { channels }.is_multiple_of(4);
    let in_quads = whole_quads && x.is_aligned() && finish.is_aligned();
    let grid = Grid::covering(if in_quads { x.len() / 4 } else { x.len() });
    // SAFETY: every tensor is as long as `x`, and the bias as `channels`.
    Ok(unsafe {
        gpu.stream.launch(
            kernels::apply::kernel(),
            grid,
            (x, Divisor::new(channels), in_quads, finish),
        )
    }?)
}
