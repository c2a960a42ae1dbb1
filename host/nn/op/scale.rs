//! A factor for each channel, as in ConvNeXt's layer scale, with or without a bias.

use std::fmt;

use super::{
    Backward, Compute, Forward, Fusion, Layer, Layout, Op, Operands, ParameterGradients,
    Properties, Relevance, Sign,
};
use crate::{Real, Result, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    /// Whether it stands for constants, which do not learn.
    pub is_fixed: bool,
}

pub(super) fn parse(fields: &[&str]) -> Result<Option<Layer>> {
    let is_scale = matches!(fields, ["scale"] | ["scale", "fixed"]);
    Ok(is_scale.then_some(Layer::Scale(Scale { is_fixed: fields.len() == 2 })))
}

impl Op for Scale {
    fn name(&self) -> &'static str {
        "scale"
    }

    fn write_options(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.is_fixed { ":fixed" } else { "" })
    }

    fn properties(&self) -> Properties {
        Properties {
            inputs: 1..=1,
            layout: Layout::Kept,
            fusion: Fusion::Open,
            sign: Sign::Any,
            keeps_zero: false,
            relevance: Relevance::Unchanged,
        }
    }

    fn output_shape(&self, inputs: &[Shape]) -> Result<Shape> {
        Ok(inputs[0])
    }

    fn weight_shape(&self, input: Shape) -> Result<Option<Vec<usize>>> {
        Ok(Some(vec![input.channels]))
    }
}

impl<T: Real> Compute<T> for Scale {
    fn forward(&self, on: &Operands<T>, Forward { epilogue, y, .. }: Forward<T>) -> Result<()> {
        on.device.scale_channels([on.inputs[0], on.weight], on.weight.len(), epilogue, y)
    }

    fn parameter_gradients(
        &self,
        on: &Operands<T>,
        ParameterGradients { dy, summing, weight, bias, .. }: ParameterGradients<T>,
    ) -> Result<()> {
        on.device.channel_sums([dy, on.inputs[0]], weight.len(), summing, weight, bias)
    }

    fn input_gradient(
        &self,
        on: &Operands<T>,
        Backward { dy, epilogue, dx, .. }: Backward<T>,
    ) -> Result<()> {
        on.device.scale_channels([dy, on.weight], on.weight.len(), epilogue, dx)
    }
}
