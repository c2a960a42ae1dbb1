//! Batch norm: by the statistics of the batch in training, and otherwise by their running averages.

use std::fmt;

use super::{
    Backward, Compute, Forward, Fusion, Layer, Layout, Op, Operands, ParameterGradients,
    Properties, Relevance, Sign,
};
use crate::device::Slice;
use crate::error::require;
use crate::nn::layer_list::{Options, number};
use crate::operands::Affine;
use crate::operands::batch_norm::{MEAN, ROWS, SCALE, SHIFT, SLOPE, Statistics};
use crate::{Real, Result, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BatchNorm {
    pub epsilon: f64,
    /// The share of the way that the running statistics move in each batch.
    pub momentum: f64,
}

impl BatchNorm {
    /// PyTorch's, which a state dictionary does not record.
    pub const DEFAULT: Self = Self { epsilon: 1e-5, momentum: 0.1 };
}

pub(super) fn parse(fields: &[&str]) -> Result<Option<Layer>> {
    let ["batchnorm", rest @ ..] = fields else { return Ok(None) };
    let (options, default) = (Options::parse(rest, "em", &[])?, BatchNorm::DEFAULT);
    let epsilon = options.get('e').map_or(Ok(default.epsilon), number)?;
    let momentum = options.get('m').map_or(Ok(default.momentum), number)?;
    Ok(Some(Layer::BatchNorm(BatchNorm { epsilon, momentum })))
}

impl Op for BatchNorm {
    fn name(&self) -> &'static str {
        "batchnorm"
    }

    fn write_options(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.epsilon != Self::DEFAULT.epsilon {
            write!(f, ":e{:e}", self.epsilon)?;
        }
        if self.momentum != Self::DEFAULT.momentum {
            write!(f, ":m{}", self.momentum)?;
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
            relevance: Relevance::Unchanged,
        }
    }

    fn output_shape(&self, inputs: &[Shape]) -> Result<Shape> {
        require!(self.epsilon >= 0.0 && self.epsilon.is_finite(), "epsilon must be 0 or more");
        require!((0.0..=1.0).contains(&self.momentum), "the momentum must be from 0 to 1");
        Ok(inputs[0])
    }

    fn weight_shape(&self, input: Shape) -> Result<Option<Vec<usize>>> {
        Ok(Some(vec![input.channels]))
    }

    fn saved_len(&self, input: Shape, _: usize) -> usize {
        ROWS * input.channels
    }
}

/// The values that each statistic is taken from, or zero for the running ones. A lone value has no
/// variance, so an epoch's last batch of one sample may take those too.
fn count<T: Real>(on: &Operands<T>) -> usize {
    Some(on.rows * on.shapes[0].pixels()).filter(|&count| on.is_training && count > 1).unwrap_or(0)
}

fn row<T: Real>(saved: Slice<'_, T>, row: u32) -> Slice<'_, T> {
    let channels = saved.len() / ROWS;
    saved.part(row as usize * channels..(row as usize + 1) * channels)
}

impl<T: Real> Compute<T> for BatchNorm {
    fn forward(
        &self,
        on: &Operands<T>,
        Forward { mut saved, running, epilogue, y }: Forward<T>,
    ) -> Result<()> {
        let (Self { epsilon, momentum }, x) = (*self, on.inputs[0]);
        let statistics = Statistics { count: count(on) as f64, epsilon, momentum };
        on.device.batch_norm_statistics(statistics, [x, on.weight], [running, saved.reborrow()])?;
        let [mean, scale] = [MEAN, SCALE].map(|which| row(saved.as_slice(), which));
        on.device.affine(
            Affine { centre: Some(mean), ..Affine::scaled(x, scale) },
            scale.len(),
            epilogue,
            y,
        )
    }

    fn parameter_gradients(
        &self,
        on: &Operands<T>,
        ParameterGradients { saved, dy, summing, weight, bias }: ParameterGradients<T>,
    ) -> Result<()> {
        let bias = bias.expect("a checked batch norm has a bias");
        on.device.batch_norm_gradients(
            [on.inputs[0], dy],
            summing.accumulate,
            [saved, weight, bias],
        )
    }

    fn input_gradient(
        &self,
        on: &Operands<T>,
        Backward { saved, dy, epilogue, dx, .. }: Backward<T>,
    ) -> Result<()> {
        let [mean, scale, slope, shift] =
            [MEAN, SCALE, SLOPE, SHIFT].map(|which| row(saved, which));
        let affine = match count(on) {
            0 => Affine::scaled(dy, scale),
            _ => Affine {
                x: on.inputs[0],
                centre: Some(mean),
                scale: slope,
                other: Some([dy, scale]),
                shift: Some(shift),
            },
        };
        on.device.affine(affine, scale.len(), epilogue, dx)
    }
}
