//! Fused separable convolutions.

use warpsmith_device::Input;
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::gemm::Store;
use warpsmith_kernels::gemm::sm90::{MmaKind, Variant};
use warpsmith_kernels::im2col::Im2col;
use warpsmith_kernels::separable::simt::{Depthwise, separable_64};
use warpsmith_kernels::separable::sm80::separables;
use warpsmith_kernels::separable::sm90::{FOR_3X3, FOR_5X5, FOR_STRIDED_3X3, SIDE, Squares, under};
use warpsmith_runtime::{Cut, Slice, SliceMut, TensorMapLayout};

use super::conv;
use super::conv::im2col::{self, axis_of, runs, under_runs};
use super::epilogue::{clamp, parameter, store};
use super::gemm::{MainLoop, Operand, mma_sync, simt, wgmma};
use super::{Epilogue, Gpu};
use crate::geometry::{Axis, Conv, Separable, SeparableWeights};
use crate::real::Stored;
use crate::{Precision, Result};

/// The SIMT kernel loads an input for each product of the depthwise stage, and does so again for
/// each 64 outputs. More products than this cost more than a second launch and a round trip through
/// memory.
const MOST_SIMT_PRODUCTS: usize = 1 << 23;

/// What lies between the stages may be this much larger than the input and the output together.
const SPARE_BYTES: usize = 32 << 20;

pub fn forward<T: Stored>(
    gpu: &Gpu,
    precision: Precision,
    separable: &Separable,
    x: Slice<T>,
    weights: SeparableWeights<Slice<T>>,
    epilogue: Epilogue<T>,
    y: SliceMut<T>,
) -> Result<()> {
    let (conv, pointwise) = (&separable.depthwise, separable.pointwise());
    let main_loop = match MainLoop::choose(gpu, T::DTYPE, precision, conv.outputs) {
        // In 16 bits `wgmma` has no loader that computes.
        MainLoop::Sm90(MmaKind::Half) => MainLoop::Sm80 { is_compensated: false },
        main_loop => main_loop,
    };
    let mma = match main_loop {
        MainLoop::Sm90(mma) if x.is_aligned() => Some(mma).zip(tensor_core_variants(conv)),
        _ => None,
    };
    let depthwise = first_stage(separable, x, weights);
    let fits_one_tile = |is_compensated| {
        separables::<T>().any(|variant| {
            variant.is_compensated == is_compensated && separable.outputs <= variant.tile[1]
        })
    };
    let is_slow = match (mma, main_loop) {
        (Some((mma, _)), _) => is_wasteful(gpu, mma, separable),
        (_, MainLoop::Sm80 { is_compensated })
            if depthwise.is_common && fits_one_tile(is_compensated) =>
        {
            false
        }
        _ => {
            let products = conv.output_pixels().saturating_mul(conv.weight_len());
            products.saturating_mul(separable.outputs.div_ceil(64)) > MOST_SIMT_PRODUCTS
        }
    };
    // The second stage may make an aligned copy of it.
    let between = conv.output_len() * if conv.outputs.is_multiple_of(4) { 1 } else { 2 };
    if is_slow && between <= x.len() + y.len() + SPARE_BYTES / size_of::<T>() {
        return in_two_stages(gpu, precision, separable, x, weights, epilogue, y);
    }
    let result = store(parameter(epilogue, y), im2col::output(&pointwise));
    let (b, rows) = (Operand::new(weights.pointwise, im2col::weights(&pointwise)), pointwise.batch);
    match (mma, main_loop) {
        (Some(mma), _) => {
            on_tensor_cores(gpu, mma, conv, (x.cast(), depthwise), b.cast(), result.cast())
        }
        (_, MainLoop::Sm80 { is_compensated }) => {
            mma_sync::launch(gpu, is_compensated, separables(), (depthwise, rows), b, result)
        }
        _ => simt::launch(gpu, (separable_64::kernel(), None), (depthwise, rows), b, result),
    }
}

/// Whether each four outputs of a depthwise stage read the same four inputs.
fn has_whole_vec4s(conv: &Conv) -> bool {
    conv.outputs == conv.inputs && conv.inputs.is_multiple_of(4)
}

/// The tensor-core kernels that take this depthwise stage.
fn tensor_core_variants(conv: &Conv) -> Option<&'static [Variant<Squares>]> {
    let [height, width] = [conv.height, conv.width]
        .map(|Axis { taps, stride, dilation, .. }| (taps, stride, dilation));
    match width {
        _ if height != width || !has_whole_vec4s(conv) => None,
        (3, 1, 1) => Some(FOR_3X3),
        (3, 2, 1) => Some(FOR_STRIDED_3X3),
        (5, 1, 1) => Some(FOR_5X5),
        _ => None,
    }
}

/// The depthwise stage as a kernel takes it.
fn first_stage<T: Stored>(
    separable: &Separable,
    x: Slice<T>,
    weights: SeparableWeights<Slice<T>>,
) -> Depthwise<T> {
    let conv = &separable.depthwise;
    let is_vec4 = x.is_aligned() && has_whole_vec4s(conv);
    Depthwise {
        x: x.input(),
        weights: weights.depthwise.input(),
        bias: weights.depthwise_bias.map_or(Input::EMPTY, Slice::input),
        view: Im2col::new(conv.batch, axis_of(&conv.width), axis_of(&conv.height), 1, conv.inputs),
        outputs: conv.outputs as u32,
        multiplier: Divisor::new(conv.outputs / conv.inputs),
        is_vec4,
        is_common: is_vec4
            && weights.depthwise.is_aligned()
            && [conv.height.taps, conv.width.taps] == [3, 3],
        clamp: clamp(separable.between),
    }
}

/// Whether a layer that fills the GPU would waste much work in the fused kernel: on images that fill
/// less than half of their squares, or on repeating the depthwise stage for four tiles of outputs.
fn is_wasteful(gpu: &Gpu, mma: MmaKind, separable: &Separable) -> bool {
    let (conv, side) = (&separable.depthwise, SIDE as usize);
    let squares =
        conv.batch * conv.height.outputs().div_ceil(side) * conv.width.outputs().div_ceil(side);
    let waves = squares / 2 * separable.outputs.div_ceil(128) / gpu.multiprocessors();
    let widest_tile = if mma == MmaKind::Tf32 { 256 } else { 128 };
    waves >= 2 && 2 * conv.output_pixels() < squares * side * side
        || waves >= 1 && separable.outputs.div_ceil(widest_tile) >= 4
}

fn in_two_stages<T: Stored>(
    gpu: &Gpu,
    precision: Precision,
    separable: &Separable,
    x: Slice<T>,
    weights: SeparableWeights<Slice<T>>,
    epilogue: Epilogue<T>,
    y: SliceMut<T>,
) -> Result<()> {
    let op = separable.between.forward();
    let first = Epilogue { bias: weights.depthwise_bias, op, ..Epilogue::plain() };
    let (depthwise, pointwise) = (&separable.depthwise, &separable.pointwise());
    gpu.between_stages.with_scratch::<T>(&gpu.stream, depthwise.output_len(), |mut between| {
        conv::forward(
            gpu,
            precision,
            depthwise,
            [x, weights.depthwise],
            first,
            between.reborrow(),
        )?;
        conv::forward(
            gpu,
            precision,
            pointwise,
            [between.as_slice(), weights.pointwise],
            epilogue,
            y,
        )
    })
}

/// `T` is known to be `f32`.
fn on_tensor_cores<T: Stored>(
    gpu: &Gpu,
    (mma, variants): (MmaKind, &[Variant<Squares>]),
    conv: &Conv,
    (x, Depthwise { weights, bias, clamp, .. }): (Slice<f32>, Depthwise<T>),
    b: Operand<f32>,
    result: Store<f32>,
) -> Result<()> {
    let (Conv { batch, inputs, height, width, .. }, side) = (*conv, SIDE as usize);
    let input =
        Im2col::new(batch, under_runs(&width, side), under_runs(&height, side), inputs, inputs);
    let pixels =
        Im2col::new(batch, runs(width.outputs(), side), runs(height.outputs(), side), 1, 1);
    let patch = under(SIDE, width.taps as u32, width.stride as u32);
    let map = x.tensor_map(&TensorMapLayout {
        sizes: [inputs, width.size, height.size, batch].map(|size| size as u32),
        pitch: inputs as u32,
        cut: Cut::Rectangle { width: patch, height: patch },
        swizzled: false,
        round_to_tf32: false,
    })?;
    let a = wgmma::Left {
        rows: conv.output_pixels(),
        row_tiles: pixels.rows.div_ceil(2) as usize,
        load_cycles: 150 + 50 * width.taps.pow(2) + 550 * width.stride,
        fragment_cycles: 700,
    };
    let squares = Squares {
        weights: weights.cast(),
        bias: bias.cast(),
        input,
        pixels,
        clamp: clamp.cast().bounded(),
    };
    wgmma::launch(gpu, mma, variants, (a, map, squares), b, result)
}
