//! Fused separable convolutions.

use warpsmith_device::Input;
use warpsmith_kernels::gemm::Store;
use warpsmith_kernels::im2col::Im2col;
use warpsmith_kernels::separable::simt::{Depthwise, separable_64, separable_128_f32};
use warpsmith_kernels::separable::sm90::{SIDE, STRIDE_1, STRIDE_2, Squares, under};
use warpsmith_runtime::{Cut, Slice, SliceMut, TensorMapLayout};

use super::conv::im2col::{self, runs, under_runs};
use super::conv::{self, depthwise, direct};
use super::epilogue::{parameter, store};
use super::gemm::{Operand, exactly, simt, wgmma};
use super::{Epilogue, Gpu};
use crate::epilogue::EpilogueOp;
use crate::geometry::{Conv, Separable, SeparableWeights};
use crate::{Precision, Real, Result, Tier};

pub fn forward<T: Real>(
    gpu: &Gpu,
    precision: Precision,
    separable: &Separable,
    x: Slice<T>,
    weights: SeparableWeights<Slice<T>>,
    epilogue: Epilogue<T>,
    y: SliceMut<T>,
) -> Result<()> {
    let (conv, pointwise) = (&separable.depthwise, separable.pointwise());
    let suits_tensor_cores = (gpu.tier(), T::IS_F64, x.is_aligned()) == (Tier::Hopper, false, true)
        && depthwise::common_stride(conv).is_some();
    if suits_tensor_cores && is_mostly_padding(gpu, separable) {
        return in_two_stages(gpu, precision, separable, x, weights, epilogue, y);
    }
    let result = store(parameter(epilogue, y, 0), im2col::output(&pointwise));
    let b = Operand::new(weights.pointwise, im2col::weights(&pointwise));
    let groups = direct::groups(conv, x.is_aligned());
    let a = Depthwise {
        x: x.input(),
        weights: weights.depthwise.input(),
        bias: weights.depthwise_bias.map_or(Input::EMPTY, Slice::input),
        groups,
        is_common: groups.is_vec4
            && weights.depthwise.is_aligned()
            && [conv.height.taps, conv.width.taps] == [3, 3],
        relu: separable.relu_between,
    };
    if suits_tensor_cores && let Some((a, result)) = exactly(&(a, result)) {
        return on_tensor_cores(gpu, precision, conv, (x.cast(), a), b.cast(), result);
    }
    let kernels = (separable_64::kernel(), exactly(&separable_128_f32::KERNEL));
    simt::launch(gpu, kernels, (a, pointwise.batch), b, result)
}

/// Whether images fill less than half of their squares, in a layer that fills the GPU twice over.
fn is_mostly_padding(gpu: &Gpu, separable: &Separable) -> bool {
    let (conv, side) = (&separable.depthwise, SIDE as usize);
    let squares =
        conv.batch * conv.height.outputs().div_ceil(side) * conv.width.outputs().div_ceil(side);
    2 * conv.output_pixels() < squares * side * side
        && squares / 2 * separable.outputs.div_ceil(128) >= 2 * gpu.multiprocessors()
}

fn in_two_stages<T: Real>(
    gpu: &Gpu,
    precision: Precision,
    separable: &Separable,
    x: Slice<T>,
    weights: SeparableWeights<Slice<T>>,
    epilogue: Epilogue<T>,
    y: SliceMut<T>,
) -> Result<()> {
    let op = if separable.relu_between { EpilogueOp::Relu } else { EpilogueOp::Keep };
    let first = Epilogue { bias: weights.depthwise_bias, op, ..Epilogue::plain() };
    let (depthwise, pointwise) = (&separable.depthwise, &separable.pointwise());
    gpu.between_stages.with_scratch(&gpu.stream, depthwise.output_len(), |mut between| {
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

fn on_tensor_cores(
    gpu: &Gpu,
    precision: Precision,
    conv: &Conv,
    (x, Depthwise { weights, bias, relu, .. }): (Slice<f32>, Depthwise<f32>),
    b: Operand<f32>,
    result: Store<f32>,
) -> Result<()> {
    let (Conv { batch, inputs, height, width, .. }, side) = (*conv, SIDE as usize);
    let input =
        Im2col::new(batch, under_runs(&width, side), under_runs(&height, side), inputs, inputs);
    let pixels =
        Im2col::new(batch, runs(width.outputs(), side), runs(height.outputs(), side), 1, 1);
    let patch = under(SIDE, width.stride as u32);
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
        load_cycles: 600 + 550 * width.stride,
        fragment_cycles: 700,
    };
    let squares = Squares { weights, bias, input, pixels, relu };
    wgmma::launch(
        gpu,
        precision,
        [STRIDE_1, STRIDE_2][width.stride - 1],
        (a, map, squares),
        b,
        result,
    )
}
