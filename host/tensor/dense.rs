//! Dense layers.

use super::affine::{self, Affine};
use super::{Activation, Element, Gradients, Tensor};
use crate::Result;
use crate::error::require;
use crate::geometry::Conv;

/// `y = activation(x·weightᵀ + bias)`, along the last axis of `x`.
///
/// On channels-last images this is a 1×1 convolution.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Dense<'a, T: Element> {
    pub(super) affine: Affine<'a, T>,
}

impl<'a, T: Element> Dense<'a, T> {
    /// A layer with a weight of shape `[outputs, inputs]`, no bias and no activation.
    pub fn new(weight: &'a Tensor<T>) -> Self {
        Self { affine: Affine::new(weight) }
    }

    /// Sets the bias, of shape `[outputs]`.
    pub fn bias(mut self, bias: impl Into<Option<&'a Tensor<T>>>) -> Self {
        self.affine.bias = bias.into();
        self
    }

    /// Sets the activation.
    pub fn activation(mut self, activation: Activation) -> Self {
        self.affine.activation = activation;
        self
    }

    /// Maps `[.., inputs]` to `[.., outputs]`.
    pub fn forward(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        x.output(&self.geometry(&x.shape, x)?.1, |y| self.forward_into(x, y))
    }

    /// As [`forward`](Self::forward), into `y`.
    pub fn forward_into(&self, x: &Tensor<T>, y: &mut Tensor<T>) -> Result<()> {
        let ((conv, shape), w) = (self.geometry(&x.shape, x)?, self.affine.weight);
        y.check("y", &shape, x)?;
        self.affine.forward(&conv, [x, w], y.all_mut())
    }

    /// The gradients, given the output `y` of [`forward`](Self::forward) and its gradient `dy`.
    pub fn backward(&self, x: &Tensor<T>, y: &Tensor<T>, dy: &Tensor<T>) -> Result<Gradients<T>> {
        let (_, shape) = self.geometry(&x.shape, x)?;
        y.check("y", &shape, x)?;
        dy.check("dy", &shape, x)?;
        self.affine.backward([x, y, dy], |dz, [dx, dw]| {
            self.input_gradient_into(dz, dx)?;
            self.weight_gradient_into(x, dz, dw)
        })
    }

    /// The input's gradient alone, into `dx`, which has the input's shape. `dz` is the gradient
    /// before the activation: see [`Activation::backward_into`].
    pub fn input_gradient_into(&self, dz: &Tensor<T>, dx: &mut Tensor<T>) -> Result<()> {
        let ((conv, shape), w) = (self.geometry(&dx.shape, dx)?, self.affine.weight);
        dz.check("dz", &shape, dx)?;
        affine::input_gradient(&conv, [dz, w], dx.all_mut())
    }

    /// The weight's gradient alone, into `dw`, from the same `dz`.
    pub fn weight_gradient_into(
        &self,
        x: &Tensor<T>,
        dz: &Tensor<T>,
        dw: &mut Tensor<T>,
    ) -> Result<()> {
        let (conv, shape) = self.geometry(&x.shape, x)?;
        dz.check("dz", &shape, x)?;
        dw.check("dw", &self.affine.weight.shape, x)?;
        affine::weight_gradient(&conv, [x, dz], dw.all_mut())
    }

    /// The bias's gradient alone, into `db`, from the same `dz`.
    pub fn bias_gradient_into(&self, dz: &Tensor<T>, db: &mut Tensor<T>) -> Result<()> {
        self.affine.bias_gradient_into(dz, db)
    }

    /// The checked product, and the output's shape, for an `input` shape on the device of `x`.
    pub(super) fn geometry(&self, input: &[usize], x: &Tensor<T>) -> Result<(Conv, Vec<usize>)> {
        let weight = self.affine.weight.shape();
        require!(
            weight.len() == 2,
            "the weight has shape {weight:?}, but must be [outputs, inputs]"
        );
        let (outputs, inputs) = (weight[0], weight[1]);
        require!(
            input.last() == Some(&inputs),
            "the weight of shape {weight:?} takes {inputs} inputs, but they come as {input:?}"
        );
        self.affine.check(x)?;
        let leading = &input[..input.len() - 1];
        let conv = Conv::dense(leading.iter().product(), inputs, outputs);
        conv.check()?;
        Ok((conv, [leading, &[outputs]].concat()))
    }
}
