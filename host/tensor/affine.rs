//! What dense layers and convolutions share: a product, a bias and an activation.

use super::Tensor;
use crate::device::Epilogue;
use crate::epilogue::Activation;
use crate::geometry::Conv;
use crate::{Real, Result};

/// The gradients of a loss, each shaped as the tensor that it belongs to.
#[derive(Debug)]
#[non_exhaustive]
pub struct Gradients<T: Real> {
    /// With respect to the layer's input.
    pub input: Tensor<T>,
    /// With respect to the weight, summed over the batch.
    pub weight: Tensor<T>,
    /// With respect to the bias, if the layer has one, summed over the batch.
    pub bias: Option<Tensor<T>>,
}

/// A layer whose weight, input and output are channels-last.
#[derive(Clone, Copy, Debug)]
pub(super) struct Affine<'a, T: Real> {
    pub weight: &'a Tensor<T>,
    pub bias: Option<&'a Tensor<T>>,
    pub activation: Activation,
}

impl<'a, T: Real> Affine<'a, T> {
    pub fn new(weight: &'a Tensor<T>) -> Self {
        Self { weight, bias: None, activation: Activation::Identity }
    }

    /// Refuses a bias of the wrong shape, and tensors that are not on the device of `x`.
    pub fn check(&self, x: &Tensor<T>) -> Result<()> {
        self.weight.check("the weight", &self.weight.shape, x)?;
        self.bias.map_or(Ok(()), |bias| bias.check("the bias", &self.weight.shape[..1], x))
    }

    pub fn epilogue(&self) -> Epilogue<'a, T> {
        let op = self.activation.forward();
        Epilogue { bias: self.bias.map(Tensor::all), op, ..Epilogue::plain() }
    }

    pub fn forward(&self, conv: &Conv, x: &Tensor<T>, shape: &[usize]) -> Result<Tensor<T>> {
        let w = self.weight.all();
        x.output(shape, |y| x.device.conv_forward(conv, x.all(), w, self.epilogue(), y))
    }

    pub fn backward(
        &self,
        conv: &Conv,
        x: &Tensor<T>,
        y: &Tensor<T>,
        dy: &Tensor<T>,
    ) -> Result<Gradients<T>> {
        let (device, w, plain) = (&x.device, self.weight, Epilogue::plain());
        let activation_gradient = (self.activation != Activation::Identity)
            .then(|| self.activation.activation_gradient(y.all()));
        let through = |op| {
            x.output(&dy.shape, |dz| {
                device.apply(dy.all(), conv.outputs, Epilogue { op, ..plain }, dz)
            })
        };
        let before_activation = activation_gradient.map(through).transpose()?;
        let dz = before_activation.as_ref().unwrap_or(dy).all();
        let bias =
            |bias: &Tensor<T>| x.output(&bias.shape, |db| device.bias_gradient(dz, plain, db));
        Ok(Gradients {
            input: x
                .output(&x.shape, |dx| device.conv_input_gradient(conv, dz, w.all(), plain, dx))?,
            weight: x
                .output(&w.shape, |dw| device.conv_weight_gradient(conv, x.all(), dz, plain, dw))?,
            bias: self.bias.map(bias).transpose()?,
        })
    }
}
