//! Layer norm over the channels of each pixel, as in ConvNeXt, or over a whole vector.
//!
//! For relevance its std counts as a constant, which leaves a linear layer (Ali et al., 2022).

use std::fmt;

use super::{
    Backward, Compute, Forward, Fusion, Layer, Layout, Op, Operands, ParameterGradients,
    Properties, Relevance, Sign,
};
use crate::error::require;
use crate::nn::layer_list::{Options, number};
use crate::{Real, Result, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerNorm {
    pub epsilon: f64,
}

impl LayerNorm {
    const DEFAULT: Self = Self { epsilon: 1e-5 };
}

pub(super) fn parse(fields: &[&str]) -> Result<Option<Layer>> {
    let ["layernorm", rest @ ..] = fields else { return Ok(None) };
    let epsilon = Options::parse(rest, "e", &[])?.get('e').map(number).transpose()?;
    Ok(Some(Layer::LayerNorm(epsilon.map_or(LayerNorm::DEFAULT, |epsilon| LayerNorm { epsilon }))))
}

impl Op for LayerNorm {
    fn name(&self) -> &'static str {
        "layernorm"
    }

    fn write_options(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.epsilon != Self::DEFAULT.epsilon {
            write!(f, ":e{:e}", self.epsilon)?;
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties {
            inputs: 1..=1,
            layout: Layout::Kept,
            fusion: Fusion::Open,
            sign: Sign::Any,
            keeps_zero: false,
            relevance: Relevance::Proportional,
        }
    }

    fn output_shape(&self, inputs: &[Shape]) -> Result<Shape> {
        require!(self.epsilon >= 0.0 && self.epsilon.is_finite(), "epsilon must be 0 or more");
        Ok(inputs[0])
    }

    fn weight_shape(&self, input: Shape) -> Result<Option<Vec<usize>>> {
        Ok(Some(vec![input.channels]))
    }

    fn saved_len(&self, input: Shape, rows: usize) -> usize {
        rows * input.elements()
    }
}

impl<T: Real> Compute<T> for LayerNorm {
    fn forward(
        &self,
        on: &Operands<T>,
        Forward { saved, epilogue, y, .. }: Forward<T>,
    ) -> Result<()> {
        let normalized = saved.stored_like(on.inputs[0]);
        on.device.layer_norm(self.epsilon, [on.inputs[0], on.weight], epilogue, [normalized, y])
    }

    fn parameter_gradients(
        &self,
        on: &Operands<T>,
        ParameterGradients { saved: normalized, dy, summing, weight, bias }: ParameterGradients<T>,
    ) -> Result<()> {
        let normalized = normalized.as_slice().stored_like(dy);
        on.device.channel_sums([dy, normalized], weight.len(), summing, weight, bias)
    }

    fn input_gradient(
        &self,
        on: &Operands<T>,
        Backward { dy, epilogue, dx, .. }: Backward<T>,
    ) -> Result<()> {
        on.device.layer_norm_gradient(
            (self.epsilon, on.is_linearized),
            [on.inputs[0], on.weight, dy],
            epilogue,
            dx,
        )
    }
}
