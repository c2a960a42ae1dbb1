//! The teaching kernels. A forward rung computes `y = relu(x ⋆ w + bias)` from `[x, w, bias]`. The
//! CPU has none of its own, since its ordinary convolutions are their reference.

use super::checks::{check_conv, check_len};
use super::{Device, Slice, SliceMut};
use crate::Result;
use crate::epilogue::Activation;
use crate::error::require;
use crate::geometry::{Conv, Separable};
use crate::ops::ladder::{self, DepthwiseRung, PointwiseRung, WeightGradientRung};

fn check_stage(conv: &Conv, input: usize, [w, bias]: [Slice<f32>; 2], output: usize) -> Result<()> {
    check_conv(conv, input, w.len(), output)?;
    check_len("the bias", bias.len(), conv.outputs)
}

impl Device {
    pub(crate) fn pointwise_rung(
        &self,
        rung: PointwiseRung,
        conv: &Conv,
        [x, w, bias]: [Slice<f32>; 3],
        y: SliceMut<f32>,
    ) -> Result<()> {
        require!(conv.is_pointwise() && conv.groups == 1, "this rung is a plain 1×1 convolution");
        check_stage(conv, x.len(), [w, bias], y.len())?;
        let gpu = self.kernels_only()?;
        ladder::pointwise(gpu, rung, conv, [x.on(gpu)?, w.on(gpu)?, bias.on(gpu)?], y.on(gpu)?)
    }

    pub(crate) fn depthwise_rung(
        &self,
        rung: DepthwiseRung,
        conv: &Conv,
        [x, w, bias]: [Slice<f32>; 3],
        y: SliceMut<f32>,
    ) -> Result<()> {
        require!(conv.groups == conv.inputs, "this rung is a depthwise convolution");
        check_stage(conv, x.len(), [w, bias], y.len())?;
        let gpu = self.kernels_only()?;
        ladder::depthwise(gpu, rung, conv, [x.on(gpu)?, w.on(gpu)?, bias.on(gpu)?], y.on(gpu)?)
    }

    pub(crate) fn weight_gradient_rung(
        &self,
        rung: WeightGradientRung,
        conv: &Conv,
        [x, dy]: [Slice<f32>; 2],
        dw: SliceMut<f32>,
    ) -> Result<()> {
        require!(conv.groups == conv.inputs, "this rung is a depthwise convolution");
        check_conv(conv, x.len(), dw.len(), dy.len())?;
        let gpu = self.kernels_only()?;
        ladder::weight_gradient(gpu, rung, conv, [x.on(gpu)?, dy.on(gpu)?], dw.on(gpu)?)
    }

    /// `second` is the weight and the bias of the 1×1 stage.
    pub(crate) fn fused_rung(
        &self,
        separable: &Separable,
        [x, w, bias]: [Slice<f32>; 3],
        second: [Slice<f32>; 2],
        y: SliceMut<f32>,
    ) -> Result<()> {
        require!(separable.between == Activation::Relu, "this rung has a ReLU between its stages");
        separable.check()?;
        let between = separable.depthwise.output_len();
        check_stage(&separable.depthwise, x.len(), [w, bias], between)?;
        check_stage(&separable.pointwise(), between, second, y.len())?;
        let gpu = self.kernels_only()?;
        let first = [x.on(gpu)?, w.on(gpu)?, bias.on(gpu)?];
        ladder::fused(gpu, separable, first, [second[0].on(gpu)?, second[1].on(gpu)?], y.on(gpu)?)
    }
}
