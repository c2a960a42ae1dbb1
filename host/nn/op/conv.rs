//! Convolutions, grouped and depthwise ones among them.

use std::fmt;

use super::{
    Backward, Compute, Forward, Fusion, Layer, Layout, Op, Operands, ParameterGradients,
    Properties, Relevance, Sign,
};
use crate::geometry::Conv;
use crate::nn::Window;
use crate::nn::layer_list::{Options, whole, write_window};
use crate::{Real, Result, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Convolution {
    /// `None` for a depthwise layer, which has one filter for each channel.
    pub outputs: Option<usize>,
    pub groups: usize,
    pub window: Window,
    /// Whether new weights come with a bias. One that is loaded or set counts either way.
    pub has_bias: bool,
}

impl Convolution {
    pub const fn new(outputs: usize, groups: usize, window: Window) -> Self {
        Self { outputs: Some(outputs), groups, window, has_bias: true }
    }

    pub const fn depthwise(window: Window) -> Self {
        Self { outputs: None, groups: 1, window, has_bias: true }
    }

    fn geometry(&self, input: Shape) -> Result<Conv> {
        let ([height, width], inputs) = (self.window.axes(input, false)?, input.channels);
        let (outputs, groups) = self.outputs.map_or((inputs, inputs), |n| (n, self.groups));
        let conv = Conv { batch: 1, inputs, outputs, groups, height, width };
        conv.check().map(|()| conv)
    }
}

pub(super) fn parse(fields: &[&str]) -> Result<Option<Layer>> {
    let (outputs, options) = match fields {
        ["conv", outputs, rest @ ..] => {
            (Some(whole(outputs)?), Options::parse(rest, "kspdg", &["nobias"])?)
        }
        ["depthwise", rest @ ..] => (None, Options::parse(rest, "kspd", &["nobias"])?),
        _ => return Ok(None),
    };
    let (groups, has_bias) = (options.get('g').map_or(Ok(1), whole)?, !options.has("nobias"));
    Ok(Some(Layer::Conv(Convolution { outputs, groups, window: options.filter()?, has_bias })))
}

impl Op for Convolution {
    fn name(&self) -> &'static str {
        if self.outputs.is_some() { "conv" } else { "depthwise" }
    }

    fn write_options(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.outputs.map_or(Ok(()), |outputs| write!(f, ":{outputs}"))?;
        write_window(f, &self.window, false)?;
        if self.groups != 1 {
            write!(f, ":g{}", self.groups)?;
        }
        f.write_str(if self.has_bias { "" } else { ":nobias" })
    }

    fn properties(&self) -> Properties {
        Properties {
            inputs: 1..=1,
            layout: Layout::Image,
            fusion: Fusion::Open,
            sign: Sign::Any,
            keeps_zero: false,
            relevance: Relevance::ByRule,
        }
    }

    fn output_shape(&self, inputs: &[Shape]) -> Result<Shape> {
        let [_, height, width, channels] = self.geometry(inputs[0])?.output_shape();
        Ok(Shape::new(channels, height, width))
    }

    fn weight_shape(&self, input: Shape) -> Result<Option<Vec<usize>>> {
        let [outputs, height, width, inputs] = self.geometry(input)?.weight_shape();
        Ok(Some(vec![outputs, inputs, height, width]))
    }

    fn conv(&self, input: Shape) -> Result<Option<Conv>> {
        self.geometry(input).map(Some)
    }
}

/// Runs any linear layer.
pub struct Gemm;

fn conv_of<T: Real>(on: &Operands<T>) -> Conv {
    on.conv.expect("a linear layer is a convolution")
}

impl<T: Real> Compute<T> for Gemm {
    fn forward(&self, on: &Operands<T>, Forward { epilogue, y, .. }: Forward<T>) -> Result<()> {
        on.device.conv_forward(&conv_of(on), on.inputs[0], on.weight, epilogue, y)
    }

    fn parameter_gradients(
        &self,
        on: &Operands<T>,
        ParameterGradients { dy, summing, weight, bias, .. }: ParameterGradients<T>,
    ) -> Result<()> {
        on.device.conv_weight_gradient(&conv_of(on), on.inputs[0], dy, summing, weight)?;
        bias.map_or(Ok(()), |bias| on.device.bias_gradient(dy, summing, bias))
    }

    fn input_gradient(
        &self,
        on: &Operands<T>,
        Backward { dy, epilogue, dx, .. }: Backward<T>,
    ) -> Result<()> {
        on.device.conv_input_gradient(&conv_of(on), dy, on.weight, epilogue, dx)
    }
}
