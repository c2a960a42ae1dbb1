//! Two-dimensional convolutions.

use super::affine::Affine;
use super::{Activation, Gradients, Layout, Padding, Tensor, WindowOptions};
use crate::error::require;
use crate::geometry::Conv;
use crate::{Real, Result};

/// `y = activation(x ⋆ weight + bias)`. Pairs are `[height, width]`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Conv2d<'a, T: Real> {
    pub(super) affine: Affine<'a, T>,
    pub(super) layout: Layout,
    pub(super) flipped: bool,
    window: WindowOptions,
    /// `None` stands for as many as the input has channels.
    groups: Option<usize>,
}

impl<'a, T: Real> Conv2d<'a, T> {
    /// A channels-last cross-correlation with stride 1, and no padding, bias or activation.
    ///
    /// The weight has `outputs` filters of `inputs / groups` channels, in the order of [`Layout`].
    pub fn new(weight: &'a Tensor<T>) -> Self {
        Self {
            affine: Affine::new(weight),
            layout: Layout::default(),
            flipped: false,
            window: WindowOptions::default(),
            groups: Some(1),
        }
    }

    /// A convolution with a group for each input channel. The weight has `channels · multiplier`
    /// filters of one channel; output `k` reads input `k / multiplier`.
    pub fn depthwise(weight: &'a Tensor<T>) -> Self {
        Self { groups: None, ..Self::new(weight) }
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

    /// Sets how far the filter moves between outputs.
    pub fn stride(mut self, stride: [usize; 2]) -> Self {
        self.window.stride = stride;
        self
    }

    /// Sets the border of zeros.
    pub fn padding(mut self, padding: Padding) -> Self {
        self.window.padding = padding;
        self
    }

    /// Sets the distance between the filter's taps.
    pub fn dilation(mut self, dilation: [usize; 2]) -> Self {
        self.window.dilation = dilation;
        self
    }

    /// Splits the input and the output channels into this many independent groups.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups: Some(groups), ..self }
    }

    /// Makes this a true convolution: each filter is reversed along its height and its width.
    pub fn flipped(self, flipped: bool) -> Self {
        Self { flipped, ..self }
    }

    /// Sets the layout of the input, the weight, the output and their gradients.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// Convolves a batch of images.
    pub fn forward(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        let (conv, layout) = (self.geometry(x)?, self.layout);
        let weight = layout.import(self.affine.weight, self.flipped)?;
        let affine = Affine { weight: &weight, ..self.affine };
        let y = affine.forward(&conv, &*layout.import(x, false)?, &conv.output_shape())?;
        layout.export(y, false)
    }

    /// The gradients, given the output `y` of [`forward`](Self::forward) and its gradient `dy`.
    pub fn backward(&self, x: &Tensor<T>, y: &Tensor<T>, dy: &Tensor<T>) -> Result<Gradients<T>> {
        let (conv, layout) = (self.geometry(x)?, self.layout);
        let shape = layout.outer_shape(conv.output_shape());
        y.check("y", &shape, x)?;
        dy.check("dy", &shape, x)?;
        let gradients = {
            let weight = layout.import(self.affine.weight, self.flipped)?;
            let [x, y, dy] = [x, y, dy].map(|tensor| layout.import(tensor, false));
            Affine { weight: &weight, ..self.affine }.backward(&conv, &*x?, &*y?, &*dy?)?
        };
        self.export(gradients)
    }

    /// Channels-last gradients in this layer's own layout.
    pub(super) fn export(&self, gradients: Gradients<T>) -> Result<Gradients<T>> {
        Ok(Gradients {
            input: self.layout.export(gradients.input, false)?,
            weight: self.layout.export(gradients.weight, self.flipped)?,
            bias: gradients.bias,
        })
    }

    /// The checked convolution for the input `x`.
    pub(super) fn geometry(&self, x: &Tensor<T>) -> Result<Conv> {
        let weight = self.affine.weight.shape();
        let [batch, height, width, inputs] = self.layout.inner_shape("the input", &x.shape)?;
        let [outputs, down, across, depth] = self.layout.inner_shape("the weight", weight)?;
        let [height, width] = self.window.axes([height, width], [down, across]);
        let groups = self.groups.unwrap_or(inputs);
        let conv = Conv { batch, inputs, outputs, groups, height, width };
        conv.check()?;
        require!(
            depth * groups == inputs,
            "the weight of shape {weight:?} takes {depth} channels in each group, but the input of \
             shape {:?} has {}",
            x.shape,
            inputs / groups
        );
        self.affine.check(x)?;
        Ok(conv)
    }
}
