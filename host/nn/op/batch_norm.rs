//! Batch norm: by the statistics of the batch in training, and otherwise by their running averages.

use std::fmt;
use std::ops::Range;

use super::{
    Backward, Compute, Forward, Fusion, Layer, Layout, Op, Operands, ParameterGradients,
    Properties, Relevance, Sign,
};
use crate::device::{Epilogue, Slice};
use crate::error::require;
use crate::geometry::Pool;
use crate::nn::layer_list::{Options, number};
use crate::operands::Norm;
use crate::operands::batch_norm::{ROWS, Statistics};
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

    fn keeps_full_precision(&self) -> bool {
        true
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

/// The tail's pool on all the rows, and what is saved: the coefficients, and then for each of that pool's
/// outputs the input that it chose, and its winner.
fn layout<T: Real>(on: &Operands<T>) -> (Option<Pool>, [Range<usize>; 3]) {
    let pool = on.tail.pool.map(|pool| Pool { batch: on.rows, ..pool });
    let (start, len) = (ROWS * on.weight.len(), pool.map_or(0, |pool| pool.output_len()));
    (pool, [0..start, start..start + len, start + len..start + 2 * len])
}

fn norm<'a, T: Real>(on: &Operands<'a, T>, saved: Slice<'a, T>) -> Norm<Slice<'a, T>> {
    let bias = on.bias.expect("a checked batch norm has a bias");
    Norm { x: on.inputs[0], saved, bias, function: on.tail.function }
}

impl<T: Real> Compute<T> for BatchNorm {
    fn forward(
        &self,
        on: &Operands<T>,
        Forward { saved, running, epilogue, y, moments }: Forward<T>,
    ) -> Result<()> {
        let (Self { epsilon, momentum }, (pool, [coefficients, chosen, _])) = (*self, layout(on));
        let statistics = Statistics { count: count(on) as f64, epsilon, momentum };
        let (mut saved, pooled) = saved.split_at(coefficients.end);
        let source = moments.map_or((on.inputs[0], None), |len| {
            let moments = y.as_slice().unpacked();
            (moments.part(0..len / 2), Some(moments.part(len / 2..len)))
        });
        on.device.batch_norm_statistics(
            statistics,
            source,
            on.weight,
            [running, saved.reborrow()],
        )?;
        let (norm, epilogue) = (norm(on, saved.as_slice()), Epilogue { bias: None, ..epilogue });
        let Some(pool) = pool else { return on.device.batch_norm(norm, epilogue, y) };
        let (chosen, winners) = pooled.split_at(chosen.len());
        on.device.batch_norm_pool(norm, &pool, epilogue, [chosen.stored_like(norm.x), winners, y])
    }

    fn parameter_gradients(
        &self,
        on: &Operands<T>,
        ParameterGradients { saved, dy, summing, weight, bias: db }: ParameterGradients<T>,
    ) -> Result<()> {
        let (pool, [coefficients, chosen, _]) = layout(on);
        let (saved, pooled) = saved.split_at(coefficients.end);
        let x =
            pool.map_or(on.inputs[0], |_| pooled.as_slice().part(0..chosen.len()).stored_like(dy));
        let (bias, db) = on.bias.zip(db).expect("a checked batch norm has a bias");
        on.device.batch_norm_parameter_gradients(
            ([x, bias, dy], on.tail.function),
            (count(on) as f64, summing.accumulate),
            [saved, weight, db],
        )
    }

    fn input_gradient(
        &self,
        on: &Operands<T>,
        Backward { saved, dy, epilogue, dx, .. }: Backward<T>,
    ) -> Result<()> {
        let (pool, [coefficients, _, winners]) = layout(on);
        let pooled = pool.as_ref().map(|pool| (pool, saved.part(winners)));
        on.device.batch_norm_input_gradient(
            norm(on, saved.part(coefficients)),
            pooled,
            dy,
            epilogue,
            dx,
        )
    }
}
