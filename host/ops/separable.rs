//! Fused separable convolutions.

use warpsmith_device::Input;
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::gemm::Store;
use warpsmith_kernels::gemm::sm90::Variant;
use warpsmith_kernels::im2col::Im2col;
use warpsmith_kernels::separable::simt::{Depthwise, separable_64};
use warpsmith_kernels::separable::sm90::{SIDE, Squares, for_3x3, for_5x5, for_strided_3x3, under};
use warpsmith_runtime::{Cut, Slice, SliceMut, TensorMapLayout};

use super::conv;
use super::conv::im2col::{self, axis_of, runs, under_runs};
use super::epilogue::{clamp, parameter, store};
use super::gemm::{MainLoop, Operand, RowOrder, simt, wgmma};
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
    let main_loop = MainLoop::choose(gpu, T::DTYPE, precision, conv.outputs);
    let depthwise = first_stage(separable, x, weights);
    // The fused kernels read the filters and the bias as words.
    let has_words = !T::IS_HALF || depthwise.weights.is_aligned() && depthwise.bias.is_aligned();
    let variants = tensor_core_variants(main_loop, conv).filter(|_| x.is_aligned() && has_words);
    let widest_tile = variants.clone().map(|variant| variant.columns).max();
    let is_slow = match widest_tile {
        Some(widest_tile) => is_wasteful::<T>(gpu, widest_tile as usize, separable),
        None if main_loop.is_one_product() && conv.outputs.is_multiple_of(4) => true,
        None => {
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
    match widest_tile {
        None => simt::launch(gpu, (separable_64::kernel(), None), (depthwise, rows), b, result),
        Some(_) => on_tensor_cores(gpu, variants, conv, (x, depthwise), b, result),
    }
}

/// Whether each `len` outputs of a depthwise stage read the same `len` inputs.
fn has_whole_vectors(conv: &Conv, len: usize) -> bool {
    conv.outputs == conv.inputs && conv.inputs.is_multiple_of(len)
}

/// The tensor-core kernels that take this depthwise stage.
fn tensor_core_variants<T: Stored>(
    main_loop: MainLoop,
    conv: &Conv,
) -> impl Iterator<Item = Variant<Squares, T>> + Clone {
    let filters = [conv.height, conv.width]
        .map(|Axis { taps, stride, dilation, .. }| (taps, stride, dilation));
    let has_vectors = has_whole_vectors(conv, T::LANES);
    let is = |taps, stride| has_vectors && filters == [(taps, stride, 1); 2];
    (is(3, 1).then(for_3x3).into_iter().flatten())
        .chain(is(3, 2).then(for_strided_3x3).into_iter().flatten())
        .chain(is(5, 1).then(for_5x5).into_iter().flatten())
        .filter(move |variant| main_loop == MainLoop::Sm90(variant.mma))
}

/// The depthwise stage as a kernel takes it.
fn first_stage<T: Stored>(
    separable: &Separable,
    x: Slice<T>,
    weights: SeparableWeights<Slice<T>>,
) -> Depthwise<T> {
    let conv = &separable.depthwise;
    let is_vec4 = x.is_aligned() && has_whole_vectors(conv, 4);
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
/// less than half of their squares, or on repeating the depthwise stage for four tiles of outputs. In 16 bits
/// that stage sets the pace, so it pays only for one tile of outputs, or two under a stride, and not in a small layer.
fn is_wasteful<T: Stored>(gpu: &Gpu, widest_tile: usize, separable: &Separable) -> bool {
    let (conv, side) = (&separable.depthwise, SIDE as usize);
    let squares =
        conv.batch * conv.height.outputs().div_ceil(side) * conv.width.outputs().div_ceil(side);
    let waves = squares / 2 * separable.outputs.div_ceil(128) / gpu.multiprocessors();
    waves >= 2 && 2 * conv.output_pixels() < squares * side * side
        || waves >= 1 && separable.outputs.div_ceil(widest_tile) >= 4
        || T::IS_HALF
            && (2 * squares < gpu.multiprocessors()
                || separable.outputs > conv.width.stride * widest_tile)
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

fn on_tensor_cores<T: Stored>(
    gpu: &Gpu,
    variants: impl Iterator<Item = Variant<Squares, T>>,
    conv: &Conv,
    (x, Depthwise { weights, bias, clamp, .. }): (Slice<T>, Depthwise<T>),
    b: Operand<T>,
    result: Store<T>,
) -> Result<()> {
    let (Conv { batch, inputs, height, width, .. }, side) = (*conv, SIDE as usize);
    let words = inputs * size_of::<T>() / 4;
    let input =
        Im2col::new(batch, under_runs(&width, side), under_runs(&height, side), words, words);
    let pixels =
        Im2col::new(batch, runs(width.outputs(), side), runs(height.outputs(), side), 1, 1);
    let patch = under(SIDE, width.taps as u32, width.stride as u32);
    let map = x.cast().tensor_map(&TensorMapLayout {
        sizes: [words, width.size, height.size, batch].map(|size| size as u32),
        pitch: words as u32,
        cut: Cut::Rectangle { width: patch, height: patch },
        swizzled: false,
        round_to_tf32: false,
    })?;
    let a = wgmma::Left {
        rows: conv.output_pixels(),
        padded_rows: pixels.rows as usize * side * side,
        order: RowOrder::Squares([width.outputs(), height.outputs(), batch].map(|len| len as u32)),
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
    wgmma::launch(gpu, variants, (a, map, squares), b, result)
}
