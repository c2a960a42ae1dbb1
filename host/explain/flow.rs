//! A layer's weights, prepared for its rule.

use super::Rule;
use crate::device::{Array, Epilogue, Slice};
use crate::epilogue::EpilogueOp;
use crate::geometry::{Axis, Conv, Rearrangement};
use crate::nn::{Network, Step};
use crate::operands::Gains;
use crate::{Device, Real, Result, memory};

/// How relevance gets from a step's operation to its input.
pub enum Flow<T: Real> {
    /// As a gradient would: through a copy, to a max-pool's winners, or in the plain gradient.
    Gradient,
    /// Element for element, to the first input.
    Unchanged,
    /// In proportion to the operation's own terms, with this ε.
    Proportional(f64),
    /// In proportion to products of other inputs and weights.
    Modified { filters: Vec<Modified<T>>, branches: Vec<Branch<T>> },
    /// By weights alone, so the denominators are known beforehand.
    Fixed(Box<Fixed<T>>),
}

/// A layer's weights as a rule has changed them.
pub struct Modified<T: Real> {
    /// For one sample.
    pub conv: Conv,
    pub weights: Array<T>,
    /// The way back as a forward convolution, where it pays to turn the filters once and for all.
    pub turned: Option<(Conv, Array<T>)>,
}

/// One quotient `scale · R / (bias + Σ terms)`, and its way back through each term.
pub struct Branch<T: Real> {
    /// What is taken of the input, and the index of the filter that it meets.
    pub terms: Vec<(View<T>, usize)>,
    pub bias: Option<Array<T>>,
    /// Picks outputs by their sign; without it, all take part.
    pub gate: Option<Gains<T>>,
    pub scale: T,
}

pub enum View<T: Real> {
    Whole,
    /// The positive or the negative part.
    Part(Gains<T>),
    /// Plus a value for each channel.
    Shifted(Array<T>),
}

pub struct Fixed<T: Real> {
    /// The way back. For the flat rule it has one output in each group, since all are alike.
    pub conv: Conv,
    pub weights: Array<T>,
    /// For the flat rule, the 1×1 convolution that sums each group's outputs, and its ones.
    pub gather: Option<(Conv, Array<T>)>,
    /// One over each denominator, for a whole batch.
    pub reciprocals: Array<T>,
}

/// What is known about a step beforehand, and saves it work.
#[derive(Clone, Copy)]
pub struct Known {
    pub input_is_nonnegative: bool,
    /// Only outputs with a positive sum have relevance.
    pub only_positive_matter: bool,
}

/// The convolution that is the input gradient of `conv`, if there is one and it fills a tile.
fn turned(conv: &Conv) -> Option<Conv> {
    let turn = |axis: Axis| {
        let reach = axis.span() - 1;
        let (before, after) = (reach.checked_sub(axis.before)?, reach.checked_sub(axis.after)?);
        (axis.stride == 1).then_some(Axis { size: axis.outputs(), before, after, ..axis })
    };
    let (height, width) = (turn(conv.height)?, turn(conv.width)?);
    let back = Conv { inputs: conv.outputs, outputs: conv.inputs, height, width, ..*conv };
    (conv.groups == 1 && conv.inputs >= 32 && !conv.is_pointwise()).then_some(back)
}

/// A layer with weights, for one sample.
#[derive(Clone, Copy)]
struct Filter<'a, T: Real> {
    conv: Conv,
    weight: Slice<'a, T>,
    bias: Option<Slice<'a, T>>,
}

pub struct Preparer<'a, T: Real> {
    pub device: &'a Device,
    pub network: &'a Network<T>,
    pub capacity: usize,
    pub bounds: [Vec<f64>; 2],
}

impl<T: Real> Preparer<'_, T> {
    pub fn flow(&self, step: &Step, conv: Conv, rule: Rule, known: Known) -> Result<Flow<T>> {
        let (positive, negative) = (Gains::positive(), Gains::negative());
        let all = self.network.parameters();
        let bias = step.bias.clone().map(|bias| all.part(bias));
        let layer = Filter { conv, weight: all.part(step.weight.clone()), bias };
        match rule {
            Rule::Epsilon(epsilon) => Ok(Flow::Proportional(epsilon)),
            Rule::ZPlus | Rule::AlphaBeta(1.0) => {
                self.signed(layer, known, positive, &[(None, 1.0)])
            }
            Rule::AlphaBeta(alpha) => {
                self.signed(layer, known, positive, &[(None, alpha), (None, 1.0 - alpha)])
            }
            Rule::Gamma(gamma) => {
                let gains = Gains { positive: T::of(1.0 + gamma), negative: T::one() };
                let by_sign = [(Some(positive), 1.0), (Some(negative), 1.0)];
                let branches =
                    if known.only_positive_matter { &[(None, 1.0)][..] } else { &by_sign };
                self.signed(layer, known, gains, branches)
            }
            Rule::Spread => self.spread(layer, known),
            Rule::Box => self.boxed(layer),
            Rule::Flat => Ok(Flow::Fixed(self.flat(layer.conv)?.into())),
            Rule::WSquare => Ok(Flow::Fixed(self.squared(layer)?.into())),
        }
    }

    /// A 1×1 filter widened to a tent that reaches its neighbours' centres, so that the tents
    /// add up to the same everywhere. Any other filter stays as it is.
    fn spread(&self, layer: Filter<T>, known: Known) -> Result<Flow<T>> {
        let Conv { height, width, .. } = layer.conv;
        if height.taps * width.taps > 1 {
            return self.signed(layer, known, Gains::positive(), &[(None, 1.0)]);
        }
        let [height, width] = [height, width].map(|axis| {
            let reach = axis.stride.min(axis.size) - 1;
            let (before, after) = (axis.before + reach, axis.after + reach);
            Axis { taps: 2 * reach + 1, dilation: 1, before, after, ..axis }
        });
        let conv = Conv { height, width, ..layer.conv };
        conv.check()?;
        let tent = |tap: usize, axis: Axis| {
            (tap + 1).min(axis.taps - tap) as f64 / axis.stride.pow(2) as f64
        };
        let mut widened = memory::with_capacity(conv.weight_len())?;
        for weights in layer.weight.to_vec()?.chunks_exact(conv.inputs / conv.groups) {
            for tap in 0..height.taps * width.taps {
                let nearness =
                    T::of(tent(tap / width.taps, height) * tent(tap % width.taps, width));
                widened.extend(weights.iter().map(|&weight| weight * nearness));
            }
        }
        let widened = self.device.adopt(widened)?;
        let layer = Filter { conv, weight: widened.all(), ..layer };
        self.signed(layer, known, Gains::positive(), &[(None, 1.0)])
    }

    fn gained(&self, values: Slice<T>, gains: Gains<T>) -> Result<Array<T>> {
        let mut result = self.device.zeros(values.len())?;
        self.device.gate(values, values, gains, result.all_mut())?;
        Ok(result)
    }

    fn modified(
        &self,
        Filter { conv, weight, .. }: Filter<T>,
        gains: Gains<T>,
    ) -> Result<Modified<T>> {
        let weights = self.gained(weight, gains)?;
        // The CPU's input gradient reads the filters as they lie; the kernels' turns them each time.
        let Some(back) = turned(&conv).filter(|_| self.device.tier().is_some()) else {
            return Ok(Modified { conv, weights, turned: None });
        };
        let turn =
            Rearrangement { order: [3, 1, 2, 0], ..Rearrangement::flip(conv.weight_shape()) };
        let mut turned = self.device.zeros(weights.len())?;
        self.device.rearrange(&turn, weights.all(), turned.all_mut())?;
        Ok(Modified { conv, weights, turned: Some((back, turned)) })
    }

    fn ones(&self, len: usize) -> Result<Array<T>> {
        self.device.filled(len, T::one())
    }

    /// The rules that weigh each contribution by its sign: by `gains` in the first branch, and the
    /// other way round in the second. A negative input swaps the sign of its weight's contribution.
    fn signed(
        &self,
        layer: Filter<T>,
        known: Known,
        gains: Gains<T>,
        gates_and_scales: &[(Option<Gains<T>>, f64)],
    ) -> Result<Flow<T>> {
        let gains = [gains, Gains { positive: gains.negative, negative: gains.positive }];
        let mut branches = vec![];
        for (own, &(gate, scale)) in gates_and_scales.iter().enumerate() {
            let terms = if known.input_is_nonnegative {
                vec![(View::Whole, own)]
            } else {
                vec![(View::Part(Gains::positive()), own), (View::Part(Gains::negative()), 1 - own)]
            };
            let bias = layer.bias.map(|bias| self.gained(bias, gains[own])).transpose()?;
            branches.push(Branch { terms, bias, gate, scale: T::of(scale) });
        }
        let used = if known.input_is_nonnegative { branches.len() } else { 2 };
        let filters = gains[..used].iter().map(|&gains| self.modified(layer, gains));
        Ok(Flow::Modified { filters: filters.collect::<Result<_>>()?, branches })
    }

    /// `xw − low·w⁺ − high·w⁻` is `(x − low)·w⁺ + (x − high)·w⁻`: two products, not three.
    fn boxed(&self, layer: Filter<T>) -> Result<Flow<T>> {
        let (mut filters, mut terms) = (vec![], vec![]);
        for (bound, gains) in self.bounds.iter().zip([Gains::positive(), Gains::negative()]) {
            let shift = self.device.adopt(bound.iter().map(|&bound| T::of(-bound)).collect())?;
            terms.push((View::Shifted(shift), filters.len()));
            filters.push(self.modified(layer, gains)?);
        }
        let branch = Branch { terms, bias: None, gate: None, scale: T::one() };
        Ok(Flow::Modified { filters, branches: vec![branch] })
    }

    fn flat(&self, full: Conv) -> Result<Fixed<T>> {
        let (outputs, groups) = (full.outputs, full.groups);
        let conv = Conv { outputs: groups, ..full };
        let gather = Conv { groups, ..Conv::dense(full.output_pixels(), outputs, groups) };
        let fixed = self.fixed(conv, self.ones(conv.weight_len())?, None)?;
        Ok(Fixed { gather: Some((gather, self.ones(outputs)?)), ..fixed })
    }

    fn squared(&self, Filter { conv, weight, bias }: Filter<T>) -> Result<Fixed<T>> {
        let square = |values: Slice<T>| {
            let mut result = self.device.zeros(values.len())?;
            let epilogue = Epilogue { op: EpilogueOp::Times(values), ..Epilogue::plain() };
            self.device.apply(values, 1, epilogue, result.all_mut()).map(|()| result)
        };
        self.fixed(conv, square(weight)?, bias.map(square).transpose()?)
    }

    fn fixed(&self, conv: Conv, weights: Array<T>, bias: Option<Array<T>>) -> Result<Fixed<T>> {
        let whole = Conv { batch: self.capacity, ..conv };
        let (inputs, outputs) = (self.ones(whole.input_len())?, self.ones(whole.output_len())?);
        let mut reciprocals = self.device.zeros(whole.output_len())?;
        let (bias, op) = (bias.as_ref().map(Array::all), EpilogueOp::Dividing(outputs.all()));
        let epilogue = Epilogue { bias, op, ..Epilogue::plain() };
        self.device.conv_forward(
            &whole,
            inputs.all(),
            weights.all(),
            epilogue,
            reciprocals.all_mut(),
        )?;
        Ok(Fixed { conv, weights, gather: None, reciprocals })
    }
}
