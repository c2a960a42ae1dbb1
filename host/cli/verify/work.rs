//! The operations that demos and benchmarks run.

use std::fmt;

use crate::device::Epilogue;
use crate::epilogue::EpilogueOp;
use crate::geometry::{Axis, Conv, Separable, element_count};
use crate::real::nearest;
use crate::tensor::{self, Activation, Conv2d, Dense, Element, Padding, Tensor};
use crate::{Device, Error, Real, Result};

/// Exact in every precision.
pub const SGD_RATE: f64 = 0.125;

/// Each variant names its inputs and outputs, in order.
pub enum Work {
    /// `x, w, b` to `y`.
    Forward(Conv),
    /// `x, w, dy` to `dx, dw, db`.
    Backward(Conv),
    /// `Backward`, and as a last output weights that take a step along `dw`.
    Backprop(Conv),
    /// The inputs and outputs of `Forward`, then those of `Backward`.
    Both(Conv),
    /// `x`, then each stage's `w, b`, to `y`.
    Separable(Separable),
    /// `x, w` to the sums, the outputs, the contributions, `outputs / sums` and the relevance.
    Relevance(Conv),
    /// One product, with no bias or activation.
    Bare(Pass, Conv),
    /// `x`, then each stage's `w`, to `y`.
    BareSeparable(Separable),
    /// Those inputs and `dy` to `dx`, each stage's `dw`, and what lies between the stages, which is
    /// computed again, with its gradient.
    SeparableBackward(Separable),
}

#[derive(Clone, Copy, Debug)]
pub enum Pass {
    /// `x, w` to `y`.
    Forward,
    /// `dy, w` to `dx`.
    InputGradient,
    /// `x, dy` to `dw`. A third input is the layer's weight, which is not read.
    WeightGradient,
}

impl Pass {
    /// The shapes of the two inputs and the output.
    fn shapes(self, conv: &Conv) -> [Vec<usize>; 3] {
        let Conv { batch, inputs, outputs, groups, height, width } = *conv;
        let x = vec![batch, height.size, width.size, inputs];
        let (w, y) =
            (vec![outputs, height.taps, width.taps, inputs / groups], conv.output_shape().into());
        match self {
            Self::Forward => [x, w, y],
            Self::InputGradient => [y, w, x],
            Self::WeightGradient => [x, y, w],
        }
    }
}

/// `conv` as a user would write it.
fn layer<'a, T: Element>(conv: &Conv, weight: &'a Tensor<T>) -> Conv2d<'a, T> {
    let both = |field: fn(Axis) -> usize| [conv.height, conv.width].map(field);
    Conv2d::new(weight)
        .groups(conv.groups)
        .stride(both(|axis| axis.stride))
        .dilation(both(|axis| axis.dilation))
        .padding(Padding::Uneven {
            before: both(|axis| axis.before),
            after: both(|axis| axis.after),
        })
}

fn flat(lens: &[usize]) -> Vec<Vec<usize>> {
    lens.iter().map(|&len| vec![len]).collect()
}

impl Work {
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Forward(conv)
            | Self::Backward(conv)
            | Self::Backprop(conv)
            | Self::Both(conv)
            | Self::Bare(_, conv) => conv.check(),
            Self::Separable(both) | Self::BareSeparable(both) | Self::SeparableBackward(both) => {
                both.check()
            }
            Self::Relevance(dense) => {
                dense.check()?;
                element_count("the contributions", &[dense.batch, dense.weight_len()]).map(drop)
            }
        }
    }

    pub fn input_shapes(&self) -> Vec<Vec<usize>> {
        match *self {
            Self::Forward(conv) => {
                [&Pass::Forward.shapes(&conv)[..2], &flat(&[conv.outputs])].concat()
            }
            Self::Backward(conv) | Self::Backprop(conv) => Pass::Forward.shapes(&conv).into(),
            Self::Both(conv) => {
                [Self::Forward(conv), Self::Backward(conv)].map(|pass| pass.input_shapes()).concat()
            }
            Self::Separable(separable) => {
                let second = vec![
                    vec![separable.outputs, separable.depthwise.outputs],
                    vec![separable.outputs],
                ];
                [Self::Forward(separable.depthwise).input_shapes(), second].concat()
            }
            Self::Relevance(dense) => flat(&[dense.input_len(), dense.weight_len()]),
            Self::Bare(pass @ Pass::WeightGradient, conv) => pass.shapes(&conv).into(),
            Self::Bare(pass, conv) => pass.shapes(&conv)[..2].to_vec(),
            Self::BareSeparable(both) => {
                let [x, w, _] = Pass::Forward.shapes(&both.depthwise);
                vec![x, w, vec![both.outputs, both.depthwise.outputs]]
            }
            Self::SeparableBackward(both) => {
                let forward = Self::BareSeparable(both);
                [forward.input_shapes(), forward.output_shapes()].concat()
            }
        }
    }

    pub fn output_shapes(&self) -> Vec<Vec<usize>> {
        match *self {
            Self::Forward(conv) => vec![conv.output_shape().into()],
            Self::Backward(conv) => Self::Forward(conv).input_shapes(),
            Self::Backprop(conv) => {
                [Self::Backward(conv).output_shapes(), flat(&[conv.weight_len()])].concat()
            }
            Self::Both(conv) => [Self::Forward(conv), Self::Backward(conv)]
                .map(|pass| pass.output_shapes())
                .concat(),
            Self::Separable(both) | Self::BareSeparable(both) => {
                let [batch, height, width, _] = both.depthwise.output_shape();
                vec![vec![batch, height, width, both.outputs]]
            }
            Self::Bare(pass, conv) => pass.shapes(&conv)[2..].to_vec(),
            Self::SeparableBackward(both) => {
                let between = vec![both.depthwise.output_shape().into(); 2];
                [Self::BareSeparable(both).input_shapes(), between].concat()
            }
            Self::Relevance(dense) => {
                let outputs = dense.output_len();
                flat(&[
                    outputs,
                    outputs,
                    dense.batch * dense.weight_len(),
                    outputs,
                    dense.input_len(),
                ])
            }
        }
    }

    pub fn input_lens(&self) -> Vec<usize> {
        self.input_shapes().iter().map(|shape| shape.iter().product()).collect()
    }

    pub fn output_lens(&self) -> Vec<usize> {
        self.output_shapes().iter().map(|shape| shape.iter().product()).collect()
    }

    /// The elements that the work must read or write.
    pub fn elements(&self) -> usize {
        let (inputs, outputs) = (self.input_lens(), self.output_lens());
        match self {
            Self::Bare(..) => inputs[..2].iter().chain(&outputs).sum(),
            Self::SeparableBackward(_) => inputs.iter().chain(&outputs[..3]).sum(),
            _ => inputs.iter().chain(&outputs).sum(),
        }
    }

    /// What an output holds beforehand. NaN makes an element that the work misses fail the check.
    pub fn initial_value(&self, output: usize) -> f64 {
        match (self, output) {
            // Negative, so that a step along an all-positive gradient does not cancel it.
            (Self::Backprop(_), 3) => -1.0,
            _ => f64::NAN,
        }
    }

    /// The convolution that reads `x`, and the channels of `y`.
    pub fn first_stage_and_outputs(&self) -> (&Conv, usize) {
        match self {
            Self::Forward(conv)
            | Self::Backward(conv)
            | Self::Backprop(conv)
            | Self::Both(conv)
            | Self::Relevance(conv)
            | Self::Bare(_, conv) => (conv, conv.outputs),
            Self::Separable(both) | Self::BareSeparable(both) | Self::SeparableBackward(both) => {
                (&both.depthwise, both.outputs)
            }
        }
    }

    /// Multiplications and additions in the products.
    pub fn operations(&self) -> f64 {
        let product = |conv: &Conv| 2.0 * conv.output_pixels() as f64 * conv.weight_len() as f64;
        match self {
            Self::Forward(conv) | Self::Bare(_, conv) => product(conv),
            Self::Backward(conv) | Self::Backprop(conv) | Self::Relevance(conv) => {
                2.0 * product(conv)
            }
            Self::Both(conv) => 3.0 * product(conv),
            Self::Separable(both) | Self::BareSeparable(both) => {
                product(&both.depthwise) + product(&both.pointwise())
            }
            Self::SeparableBackward(both) => 2.0 * Self::BareSeparable(*both).operations(),
        }
    }

    /// Queues the work on tensors of the shapes above.
    pub fn queue<T: Real>(
        &self,
        device: &Device,
        inputs: &[Tensor<T>],
        outputs: &mut [Tensor<T>],
    ) -> Result<()> {
        let Self::Relevance(dense) = self else { return self.queue_layer(inputs, outputs) };
        let ([x, w], [sums, y, contributions, quotients, relevance]) = (inputs, outputs) else {
            unreachable!("there is a tensor for each shape");
        };
        let (x, w, plain) = (x.all(), w.all(), Epilogue::plain());
        device.conv_forward(dense, x, w, plain, sums.all_mut())?;
        device.apply(sums.all(), 1, Epilogue { op: EpilogueOp::Relu, ..plain }, y.all_mut())?;
        device.contributions(dense, x, w, contributions.all_mut())?;
        device.divide(y.all(), sums.all(), T::zero(), quotients.all_mut())?;
        let times_input = Epilogue { op: EpilogueOp::Times(x), ..plain };
        device.conv_input_gradient(dense, quotients.all(), w, times_input, relevance.all_mut())
    }

    /// The same for all but relevance, through the library's public calls, and so in 16 bits too.
    pub fn queue_layer<T: Element>(
        &self,
        inputs: &[Tensor<T>],
        outputs: &mut [Tensor<T>],
    ) -> Result<()> {
        match self {
            Self::Forward(conv) => {
                let layer = layer(conv, &inputs[1]).bias(&inputs[2]).activation(Activation::Relu);
                layer.forward_into(&inputs[0], &mut outputs[0])
            }
            Self::Backward(conv) => {
                let (layer, x, dy) = (layer(conv, &inputs[1]), &inputs[0], &inputs[2]);
                layer.input_gradient_into(dy, &mut outputs[0])?;
                layer.weight_gradient_into(x, dy, &mut outputs[1])?;
                layer.bias_gradient_into(dy, &mut outputs[2])
            }
            Self::Backprop(conv) => {
                Self::Backward(*conv).queue_layer(inputs, outputs)?;
                let (gradients, weights) = outputs.split_at_mut(3);
                tensor::of_one(&gradients[1], weights[0].all_mut(), |device, dw, w| {
                    let (scale, accumulate) = (nearest(-SGD_RATE), true);
                    device.apply(dw, 1, Epilogue { scale, accumulate, ..Epilogue::plain() }, w)
                })
            }
            Self::Both(conv) => {
                Self::Forward(*conv).queue_layer(inputs, outputs)?;
                Self::Backward(*conv).queue_layer(&inputs[3..], &mut outputs[1..])
            }
            Self::Separable(both) => {
                let first =
                    layer(&both.depthwise, &inputs[1]).bias(&inputs[2]).activation(both.between);
                let second = Dense::new(&inputs[3]).bias(&inputs[4]).activation(Activation::Relu);
                tensor::Separable::new(first, second).forward_into(&inputs[0], &mut outputs[0])
            }
            Self::Bare(Pass::Forward, conv) => {
                layer(conv, &inputs[1]).forward_into(&inputs[0], &mut outputs[0])
            }
            Self::Bare(Pass::InputGradient, conv) => {
                layer(conv, &inputs[1]).input_gradient_into(&inputs[0], &mut outputs[0])
            }
            Self::Bare(Pass::WeightGradient, conv) => layer(conv, &inputs[2]).weight_gradient_into(
                &inputs[0],
                &inputs[1],
                &mut outputs[0],
            ),
            Self::BareSeparable(both) => {
                tensor::Separable::new(layer(&both.depthwise, &inputs[1]), Dense::new(&inputs[2]))
                    .forward_into(&inputs[0], &mut outputs[0])
            }
            Self::SeparableBackward(both) => {
                let ([x, filters, mix, dy], [dx, d_filters, d_mix, between, d_between]) =
                    (inputs, outputs)
                else {
                    unreachable!("there is a tensor for each shape");
                };
                let (depthwise, pointwise) = (layer(&both.depthwise, filters), Dense::new(mix));
                depthwise.forward_into(x, between)?;
                pointwise.weight_gradient_into(between, dy, d_mix)?;
                pointwise.input_gradient_into(dy, d_between)?;
                depthwise.weight_gradient_into(x, d_between, d_filters)?;
                depthwise.input_gradient_into(d_between, dx)
            }
            Self::Relevance(_) => Err(Error::Invalid("relevance stays in f32".into())),
        }
    }
}

impl fmt::Display for Work {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (conv, outputs) = self.first_stage_and_outputs();
        let Conv { batch, inputs, height, width, .. } = *conv;
        if *conv == Conv::dense(batch, inputs, outputs) {
            return write!(formatter, "{batch}x{inputs} to {batch}x{outputs}");
        }
        write!(formatter, "{batch}x{}x{}x{inputs} to ", height.size, width.size)?;
        write!(formatter, "{batch}x{}x{}x{outputs}, ", height.outputs(), width.outputs())?;
        write!(formatter, "filter {}x{}", height.taps, width.taps)
    }
}
