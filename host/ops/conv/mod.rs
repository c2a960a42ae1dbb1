//! Convolutions and dense layers. Each is a GEMM for each group, unless its groups are narrow.

pub(super) mod im2col;

mod direct;
mod gather;
mod merge_groups;
mod pad_channels;
mod patches;
mod reverse;
mod short_filter;
mod single_channel;
mod unread;
mod widen;

use warpsmith_device::Output;
use warpsmith_kernels::epilogue as kernels;
use warpsmith_kernels::gemm::{MOMENT_ROWS, Store};
use warpsmith_runtime::{Slice, SliceMut};

use super::epilogue::{parameter, store, store_transposed};
use super::gemm::{MAX_GROUPS, MainLoop, Operand, is_never_split, multiply};
use super::sums::MAX_TERMS_PER_THREAD;
use super::{Epilogue, Gpu};
use crate::geometry::Conv;
use crate::real::{DType, Stored, Wide};
use crate::{Precision, Result};
use direct::Layer;
use merge_groups::Merged;
use reverse::Reversed;
use widen::Widened;

/// Whether a group would fill too little of a GEMM's tiles, so that the direct kernels are quicker.
fn has_narrow_groups(conv: &Conv, main_loop: MainLoop) -> bool {
    let [inputs, outputs] = [conv.inputs, conv.outputs].map(|channels| channels / conv.groups);
    let side = if main_loop == MainLoop::Simt { 64 } else { 24 };
    let is_narrow = inputs.min(outputs) < 8 || inputs * outputs < side * side;
    conv.groups > MAX_GROUPS || conv.groups > 1 && is_narrow
}

/// Runs a forward pass or an input gradient, if its groups are too narrow for a GEMM each.
fn for_narrow_groups<T: Stored>(
    gpu: &Gpu,
    main_loop: MainLoop,
    layer: Layer,
    operands: [Slice<T>; 2],
    epilogue: kernels::Epilogue<T>,
) -> Option<Result<()>> {
    let merged = || {
        Merged::new::<T>(gpu, main_loop, layer.conv)?.convolve(
            gpu,
            (main_loop, layer.is_input_gradient),
            operands,
            epilogue,
        )
    };
    patches::convolve(gpu, layer, operands, epilogue)
        .or_else(merged)
        .or_else(|| direct::on_tensor_cores(gpu, main_loop, layer, operands, epilogue))
        .or_else(|| {
            has_narrow_groups(layer.conv, main_loop)
                .then(|| direct::convolve(gpu, layer, operands, epilogue))
        })
}

fn forward_loop(gpu: &Gpu, (dtype, precision): (DType, Precision), conv: &Conv) -> MainLoop {
    MainLoop::choose(gpu, dtype, precision, conv.weight_len() / conv.outputs)
}

/// Whether the forward pass ends in the epilogue of a tensor-core loop, with whole groups of rows,
/// even if it is widened. A smaller result may be split along k, and stays in L2 anyway.
pub fn can_make_moments(gpu: &Gpu, arithmetic: (DType, Precision), conv: &Conv) -> bool {
    let main_loop = forward_loop(gpu, arithmetic, conv);
    main_loop.makes_moments()
        && conv.groups == 1
        && !short_filter::is_worthwhile(main_loop, conv)
        && conv.output_pixels().is_multiple_of(4 * MOMENT_ROWS as usize)
        && is_never_split(gpu, conv.output_len(), conv.weight_len() / conv.outputs)
}

pub fn forward<T: Stored>(
    gpu: &Gpu,
    precision: Precision,
    conv: &Conv,
    operands: [Slice<T>; 2],
    epilogue: Epilogue<T>,
    y: SliceMut<T>,
) -> Result<()> {
    forward_with_moments(gpu, precision, conv, operands, epilogue, (y, Output::EMPTY))
}

/// `moments` are a [`Store`]'s, and empty unless the layer [can make them](can_make_moments).
pub fn forward_with_moments<T: Stored>(
    gpu: &Gpu,
    precision: Precision,
    conv: &Conv,
    [x, w]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
    (mut y, moments): (SliceMut<T>, Output<Wide<T>>),
) -> Result<()> {
    let main_loop = forward_loop(gpu, (T::DTYPE, precision), conv);
    let (layer, into_y) =
        (Layer { conv, is_input_gradient: false }, parameter(epilogue, y.reborrow()));
    if let Some(outcome) = for_narrow_groups(gpu, main_loop, layer, [x, w], into_y) {
        return outcome;
    }
    if let Some(outcome) = short_filter::forward(gpu, main_loop, conv, [x, w], into_y) {
        return outcome;
    }
    if pad_channels::is_worthwhile::<T>(gpu, main_loop, conv, x.len(), conv.inputs) {
        let padded = Conv { inputs: conv.inputs.next_multiple_of(T::LANES), ..*conv };
        let [for_x, for_w] = &gpu.padded_channels;
        return pad_channels::with_padded(gpu, for_x, (x, conv.inputs), |x| {
            pad_channels::with_padded(gpu, for_w, (w, conv.inputs), |w| {
                forward_as_gemm(gpu, main_loop, &padded, [x, w], epilogue, (y, moments))
            })
        });
    }
    forward_as_gemm(gpu, main_loop, conv, [x, w], epilogue, (y, moments))
}

fn forward_as_gemm<T: Stored>(
    gpu: &Gpu,
    main_loop: MainLoop,
    conv: &Conv,
    [x, w]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
    (y, moments): (SliceMut<T>, Output<Wide<T>>),
) -> Result<()> {
    if let Some(widened) = Widened::new::<T>(gpu, main_loop, conv).filter(|_| x.is_aligned()) {
        return widened.forward(gpu, main_loop, [x, w], epilogue, (y, moments));
    }
    let (x, w) = (Operand::new(x, im2col::input(conv)), Operand::new(w, im2col::weights(conv)));
    let result = Store { moments, ..store(parameter(epilogue, y), im2col::output(conv)) };
    multiply(gpu, main_loop, x, w, result)
}

pub fn input_gradient<T: Stored>(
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
    if let Some(outcome) = for_narrow_groups(gpu, main_loop, layer, [dy, w], epilogue) {
        return outcome;
    }
    if [conv.height, conv.width]
        .iter()
        .all(|axis| (axis.taps, axis.before, axis.after) == (1, 0, 0))
    {
        unread::fill(gpu, conv, epilogue)?;
        let (dy, w) =
            (Operand::new(dy, im2col::output(conv)), Operand::new(w, im2col::weights(conv)));
        return multiply(gpu, main_loop, dy, w.transposed(), store(epilogue, im2col::input(conv)));
    }
    if let Some(outcome) = single_channel::input_gradient(gpu, conv, [dy, w], epilogue) {
        return outcome;
    }
    if w.is_aligned() && reverse::can_stay_in_place::<T>(main_loop, conv) {
        let w = Operand::new(w, im2col::weights(conv));
        return reverse::in_place(gpu, main_loop, conv, (dy, w), epilogue);
    }
    let padded = Conv { outputs: conv.outputs.next_multiple_of(T::LANES), ..*conv };
    if pad_channels::is_worthwhile::<T>(gpu, main_loop, conv, dy.len(), conv.outputs)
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

pub fn weight_gradient<T: Stored>(
    gpu: &Gpu,
    precision: Precision,
    conv: &Conv,
    [x, dy]: [Slice<T>; 2],
    epilogue: kernels::Epilogue<T>,
) -> Result<()> {
    let main_loop = MainLoop::choose(gpu, T::DTYPE, precision, conv.output_pixels());
    if let Some(outcome) = patches::weight_gradient(gpu, conv, [x, dy], epilogue) {
        return outcome;
    }
    if let Some(merged) = Merged::new::<T>(gpu, main_loop, conv) {
        return merged.weight_gradient(gpu, main_loop, [x, dy], epilogue);
    }
    // For so long a filter, the direct kernel's partial sums would be either too many or too long.
    let is_long =
        conv.weight_len() / conv.outputs > MAX_TERMS_PER_THREAD && conv.groups <= MAX_GROUPS;
    if has_narrow_groups(conv, main_loop) && !is_long {
        return direct::weight_gradient(gpu, conv, [x, dy], epilogue);
    }
    if let Some(widened) = Widened::new::<T>(gpu, main_loop, conv).filter(|_| x.is_aligned()) {
        return widened.weight_gradient(gpu, main_loop, [x, dy], epilogue);
    }
    let padded = Conv { inputs: conv.inputs.next_multiple_of(T::LANES), ..*conv };
    if pad_channels::is_worthwhile::<T>(gpu, main_loop, conv, x.len(), conv.inputs)
        && padded.weight_len() <= gather::MOST_WEIGHTS
    {
        let widening = (pad_channels::as_widening(conv, &padded), padded.weight_len());
        return pad_channels::with_padded(gpu, &gpu.padded_channels[0], (x, conv.inputs), |x| {
            gather::weight_gradient(gpu, widening, epilogue, |into_sums| {
                weight_gradient_as_gemm(gpu, main_loop, &padded, [x, dy], into_sums)
            })
        });
    }
    weight_gradient_as_gemm(gpu, main_loop, conv, [x, dy], epilogue)
}

fn weight_gradient_as_gemm<T: Stored>(
    gpu: &Gpu,
    main_loop: MainLoop,
    conv: &Conv,
    [x, dy]: [Slice<T>; 2],
    epilogue: kernels::Epilogue<T>,
) -> Result<()> {
    let weights = im2col::weights(conv);
    let x = Operand::new(x, im2col::input(conv)).transposed();
    let dy = Operand::new(dy, im2col::output(conv)).transposed();
    // A tile is usually 128 rows tall but may be narrow, so few output channels go across. And only A
    // has a quick way with an unaligned im2col view.
    let is_unaligned = !conv.is_pointwise() && !im2col::input(conv).is_vec4_aligned();
    // Many groups fill the GPU without split-K, and a transposed result would go one element at a time.
    let fills_short_tiles = main_loop.is_half_wgmma::<T>() && conv.groups > 1 && weights.rows == 64;
    if is_unaligned || (weights.rows <= 64 && weights.rows < weights.columns && !fills_short_tiles)
    {
        multiply(gpu, main_loop, x, dy, store_transposed(epilogue, weights))
    } else {
        multiply(gpu, main_loop, dy, x, store(epilogue, weights))
    }
}
