//! The operations that demos and benchmarks run.

use std::fmt;

use crate::device::{Array, Epilogue};
use crate::epilogue::EpilogueOp;
use crate::geometry::{Conv, Separable, SeparableWeights, element_count};
use crate::{Device, Real, Result};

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
}

#[derive(Clone, Copy, Debug)]
pub enum Pass {
    /// `x, w` to `y`.
    Forward,
    /// `dy, w` to `dx`.
    InputGradient,
    /// `x, dy` to `dw`.
    WeightGradient,
}

impl Pass {
    /// The lengths of the two inputs and the output.
    fn lens(self, conv: Conv) -> [usize; 3] {
        let (x, w, y) = (conv.input_len(), conv.weight_len(), conv.output_len());
        match self {
            Self::Forward => [x, w, y],
            Self::InputGradient => [y, w, x],
            Self::WeightGradient => [x, y, w],
        }
    }
}

impl Work {
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Forward(conv)
            | Self::Backward(conv)
            | Self::Backprop(conv)
            | Self::Both(conv)
            | Self::Bare(_, conv) => conv.check(),
            Self::Separable(separable) | Self::BareSeparable(separable) => separable.check(),
            Self::Relevance(dense) => {
                dense.check()?;
                element_count("the contributions", &[dense.batch, dense.weight_len()]).map(drop)
            }
        }
    }

    pub fn input_lens(&self) -> Vec<usize> {
        match *self {
            Self::Forward(conv) => vec![conv.input_len(), conv.weight_len(), conv.outputs],
            Self::Backward(conv) | Self::Backprop(conv) => {
                vec![conv.input_len(), conv.weight_len(), conv.output_len()]
            }
            Self::Both(conv) => {
                [Self::Forward(conv), Self::Backward(conv)].map(|pass| pass.input_lens()).concat()
            }
            Self::Separable(separable) => {
                let second = vec![separable.pointwise().weight_len(), separable.outputs];
                [Self::Forward(separable.depthwise).input_lens(), second].concat()
            }
            Self::Relevance(dense) => vec![dense.input_len(), dense.weight_len()],
            Self::Bare(pass, conv) => pass.lens(conv)[..2].to_vec(),
            Self::BareSeparable(both) => vec![
                both.depthwise.input_len(),
                both.depthwise.weight_len(),
                both.pointwise().weight_len(),
            ],
        }
    }

    pub fn output_lens(&self) -> Vec<usize> {
        match *self {
            Self::Forward(conv) => vec![conv.output_len()],
            Self::Backward(conv) => vec![conv.input_len(), conv.weight_len(), conv.outputs],
            Self::Backprop(conv) => {
                [Self::Backward(conv).output_lens(), vec![conv.weight_len()]].concat()
            }
            Self::Both(conv) => {
                [Self::Forward(conv), Self::Backward(conv)].map(|pass| pass.output_lens()).concat()
            }
            Self::Separable(both) | Self::BareSeparable(both) => {
                vec![both.pointwise().output_len()]
            }
            Self::Bare(pass, conv) => pass.lens(conv)[2..].to_vec(),
            Self::Relevance(dense) => {
                let outputs = dense.output_len();
                vec![outputs, outputs, dense.batch * dense.weight_len(), outputs, dense.input_len()]
            }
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
            Self::Separable(both) | Self::BareSeparable(both) => (&both.depthwise, both.outputs),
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
        }
    }

    /// Queues the work on arrays of the lengths above.
    pub fn queue<T: Real>(
        &self,
        device: &Device,
        inputs: &[Array<T>],
        outputs: &mut [Array<T>],
    ) -> Result<()> {
        let plain = Epilogue::plain();
        let (x, w, third) = (inputs[0].all(), inputs[1].all(), || inputs[2].all());
        let biased_relu = |bias| Epilogue { bias: Some(bias), op: EpilogueOp::Relu, ..plain };
        match self {
            Self::Forward(conv) => {
                device.conv_forward(conv, x, w, biased_relu(third()), outputs[0].all_mut())
            }
            Self::Backward(conv) => {
                let dy = third();
                device.conv_input_gradient(conv, dy, w, plain, outputs[0].all_mut())?;
                device.conv_weight_gradient(conv, x, dy, plain, outputs[1].all_mut())?;
                device.bias_gradient(dy, plain, outputs[2].all_mut())
            }
            Self::Backprop(conv) => {
                Self::Backward(*conv).queue(device, inputs, outputs)?;
                let (gradients, weights) = outputs.split_at_mut(3);
                let step = Epilogue { scale: T::of(-SGD_RATE), accumulate: true, ..plain };
                device.apply(gradients[1].all(), 1, step, weights[0].all_mut())
            }
            Self::Both(conv) => {
                Self::Forward(*conv).queue(device, inputs, outputs)?;
                Self::Backward(*conv).queue(device, &inputs[3..], &mut outputs[1..])
            }
            Self::Separable(separable) => {
                let (pointwise, epilogue) = (inputs[3].all(), biased_relu(inputs[4].all()));
                let weights =
                    SeparableWeights { depthwise: w, depthwise_bias: Some(third()), pointwise };
                device.separable_forward(separable, x, weights, epilogue, outputs[0].all_mut())
            }
            Self::Bare(pass, conv) => {
                let product = match pass {
                    Pass::Forward => Device::conv_forward,
                    Pass::InputGradient => Device::conv_input_gradient,
                    Pass::WeightGradient => Device::conv_weight_gradient,
                };
                product(device, conv, x, w, plain, outputs[0].all_mut())
            }
            Self::BareSeparable(separable) => {
                let weights =
                    SeparableWeights { depthwise: w, depthwise_bias: None, pointwise: third() };
                device.separable_forward(separable, x, weights, plain, outputs[0].all_mut())
            }
            Self::Relevance(dense) => {
                let [sums, y, contributions, quotients, relevance] = outputs else {
                    unreachable!("there is an array for each of `output_lens`");
                };
                device.conv_forward(dense, x, w, plain, sums.all_mut())?;
                device.apply(
                    sums.all(),
                    1,
                    Epilogue { op: EpilogueOp::Relu, ..plain },
                    y.all_mut(),
                )?;
                device.contributions(dense, x, w, contributions.all_mut())?;
                device.divide(y.all(), sums.all(), T::zero(), quotients.all_mut())?;
                let times_input = Epilogue { op: EpilogueOp::Times(x), ..plain };
                device.conv_input_gradient(
                    dense,
                    quotients.all(),
                    w,
                    times_input,
                    relevance.all_mut(),
                )
            }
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
