//! Convolutions and dense layers. Each is a GEMM for each group, unless its groups are narrow.

pub(super) mod im2col;

mod direct;
mod pad_channels;
mod reverse;
mod short_filter;
mod single_channel;
mod widen;

use warpsmith_runtime::{Slice, SliceMut};

use super::epilogue::{parameter, store, store_transposed};
use super::gemm::{MAX_GROUPS, MainLoop, Operand, multiply};
use super::sums::MAX_TERMS_PER_THREAD;
use super::{Epilogue, Gpu};
use crate::geometry::Conv;
use crate::{Precision, Real, Result};
use direct::Layer;
use reverse::Reversed;
use widen::Widened;

/// Whether a group would fill too little of a GEMM's tiles, so that the direct kernels are quicker.
fn has_narrow_groups(conv: &Conv, main_loop: MainLoop) -> bool {
    let [inputs, outputs] = [conv.inputs, conv.outputs].map(|channels| channels / conv.groups);
    let side = if main_loop == MainLoop::Simt { 64 } else { 24 };
    let is_narrow = inputs.min(outputs) < 8 || inputs * outputs < side * side;
    conv.groups > MAX_GROUPS || conv.groups > 1 && is_narrow
}

/// Runs a forward pass or an input gradient on a direct kernel, if its groups make that quickest.
fn on_direct_kernels<T: Real>(
    gpu: &Gpu,
    main_loop: MainLoop,
    layer: Layer,
    operands: [Slice<T>; 2],
    epilogue: warpsmith_kernels::epilogue::Epilogue<T>,
) -> Option<Result<()>> {
    direct::on_tensor_cores(gpu, main_loop, layer, operands, epilogue).or_else(|| {
        has_narrow_groups(layer.conv, main_loop)
            .then(|| direct::convolve(gpu, layer, operands, epilogue))
    })
}

pub fn forward<T: Real>(
    gpu: &Gpu,
    precision: Precision,
    conv: &Conv,
    [x, w]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
    mut y: SliceMut<T>,
) -> Result<()> {
    let main_loop = MainLoop::choose(gpu, T::DTYPE, precision, conv.weight_len() / conv.outputs);
    let (layer, into_y) =
        (Layer { conv, is_input_gradient: false }, parameter(epilogue, y.reborrow()));
    if let Some(outcome) = on_direct_kernels(gpu, main_loop, layer, [x, w], into_y) {
        return outcome;
    }
    if let Some(outcome) = short_filter::forward(gpu, main_loop, conv, [x, w], into_y) {
        return outcome;
    }
    if pad_channels::is_worthwhile(gpu, main_loop, conv, x.len(), conv.inputs) {
        let padded = Conv { inputs: conv.inputs.next_multiple_of(4), ..*conv };
        let [for_x, for_w] = &gpu.padded_channels;
        return pad_channels::with_padded(gpu, for_x, (x, conv.inputs), |x| {
            pad_channels::with_padded(gpu, for_w, (w, conv.inputs), |w| {
                forward_as_gemm(gpu, main_loop, &padded, [x, w], epilogue, y)
            })
        });
    }
    forward_as_gemm(gpu, main_loop, conv, [x, w], epilogue, y)
}

fn forward_as_gemm<T: Real>(
    gpu: &Gpu,
    main_loop: MainLoop,
    conv: &Conv,
    [x, w]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
    y: SliceMut<T>,
) -> Result<()> {
    if let Some(widened) = Widened::new(gpu, main_loop, conv).filter(|_| x.is_aligned()) {
        return widened.forward(gpu, main_loop, [x, w], epilogue, y);
    }
    let (x, w) = (Operand::new(x, im2col::input(conv)), Operand::new(w, im2col::weights(conv)));
    multiply(gpu, main_loop, x, w, store(parameter(epilogue, y), im2col::output(conv)))
}

pub fn input_gradient<T: Real>(
    gpu: &Gpu,
    precision: Precision,
    conv: &Conv,
    [dy, w]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
    dx: SliceMut<T>,
) -> Result<()> {
    let taps = conv.height.most_readers() * conv.width.most_readers();
    let main_loop = MainLoop::choose(gpu, T::DTYPE, precision, taps * (conv.outputs / conv.groups));
    let epilogue = parameter(epilogue, dx);
    let layer = Layer { conv, is_input_gradient: true };
    if let Some(outcome) = on_direct_kernels(gpu, main_loop, layer, [dy, w], epilogue) {
        return outcome;
    }
    if conv.is_pointwise() {
        let (dy, w) =
            (Operand::new(dy, im2col::output(conv)), Operand::new(w, im2col::weights(conv)));
        return multiply(gpu, main_loop, dy, w.transposed(), store(epilogue, im2col::input(conv)));
    }
    if let Some(outcome) = single_channel::input_gradient(gpu, conv, [dy, w], epilogue) {
        return outcome;
    }
    let padded = Conv { outputs: conv.outputs.next_multiple_of(4), ..*conv };
    if pad_channels::is_worthwhile(gpu, main_loop, conv, dy.len(), conv.outputs)
        && let Some(reversed) = Reversed::new::<T>(&padded, main_loop)
    {
        return pad_channels::with_padded(gpu, &gpu.padded_channels[0], (dy, conv.outputs), |dy| {
            reversed.multiply(gpu, main_loop, [dy, w], epilogue)
        });
    }
    match Reversed::new::<T>(conv, main_loop) {
        Some(reversed) => reversed.multiply(gpu, main_loop, [dy, w], epilogue),
        None => direct::convolve(gpu, layer, [dy, w], epilogue),
    }
}

pub fn weight_gradient<T: Real>(
    gpu: &Gpu,
    precision: Precision,
    conv: &Conv,
    [x, dy]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
    dw: SliceMut<T>,
) -> Result<()> {
    let main_loop = MainLoop::choose(gpu, T::DTYPE, precision, conv.output_pixels());
    // For so long a filter, the direct kernel's partial sums would be either too many or too long.
    let is_long =
        conv.weight_len() / conv.outputs > MAX_TERMS_PER_THREAD && conv.groups <= MAX_GROUPS;
    if has_narrow_groups(conv, main_loop) && !is_long {
        return direct::weight_gradient(gpu, conv, [x, dy], parameter(epilogue, dw));
    }
    if let Some(widened) = Widened::new(gpu, main_loop, conv).filter(|_| x.is_aligned()) {
        return widened.weight_gradient(gpu, main_loop, [x, dy], epilogue, dw);
    }
    let (epilogue, weights) = (parameter(epilogue, dw), im2col::weights(conv));
    let x = Operand::new(x, im2col::input(conv)).transposed();
    let dy = Operand::new(dy, im2col::output(conv)).transposed();
    // A tile is always 128 rows tall but may be narrow, so few output channels go across. And only A
    // has a quick way with an unaligned im2col view.
    let is_unaligned = !conv.is_pointwise() && !im2col::input(conv).is_vec4_aligned();
    if is_unaligned || (weights.rows <= 64 && weights.rows < weights.columns) {
        multiply(gpu, main_loop, x, dy, store_transposed(epilogue, weights))
    } else {
        multiply(gpu, main_loop, dy, x, store(epilogue, weights))
    }
}
