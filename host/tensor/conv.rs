//! Two-dimensional convolutions.

use super::affine::{self, Affine};
use super::{Activation, Element, Gradients, Layout, Padding, Tensor, WindowOptions};
use crate::Result;
use crate::error::require;
use crate::geometry::Conv;

/// `y = activation(x ⋆ weight + bias)`. Pairs are `[height, width]`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Conv2d<'a, T: Element> {
    pub(super) affine: Affine<'a, T>,
    pub(super) layout: Layout,
    pub(super) flipped: bool,
    window: WindowOptions,
    /// `None` stands for as many as the input has channels.
    groups: Option<usize>,
}

impl<'a, T: Element> Conv2d<'a, T> {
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
        x.output(&self.output_shape(&self.geometry(x)?), |y| self.forward_into(x, y))
    }

    /// As [`forward`](Self::forward), into `y`.
    pub fn forward_into(&self, x: &Tensor<T>, y: &mut Tensor<T>) -> Result<()> {
        let (conv, layout) = (self.geometry(x)?, self.layout);
        y.check("y", &self.output_shape(&conv), x)?;
        layout.export(y, false, |y| {
            let (w, x) =
                (layout.import(self.affine.weight, self.flipped)?, layout.import(x, false)?);
            self.affine.forward(&conv, [&x, &w], y)
        })
    }

    /// The gradients, given the output `y` of [`forward`](Self::forward) and its gradient `dy`.
    pub fn backward(&self, x: &Tensor<T>, y: &Tensor<T>, dy: &Tensor<T>) -> Result<Gradients<T>> {
        let conv = self.geometry(x)?;
        y.check("y", &self.output_shape(&conv), x)?;
        dy.check("dy", &self.output_shape(&conv), x)?;
        let [y, dy] = [y, dy].map(|tensor| self.layout.import(tensor, false));
        self.affine.backward([x, &*y?, &*dy?], |dz, [dx, dw]| {
            self.input_gradient(&conv, dz, dx)?;
            self.weight_gradient(&conv, x, dz, dw)
        })
    }

    /// The input's gradient alone, into `dx`, which has the input's shape. `dz` is the gradient
    /// before the activation: see [`Activation::backward_into`].
    pub fn input_gradient_into(&self, dz: &Tensor<T>, dx: &mut Tensor<T>) -> Result<()> {
        let conv = self.geometry(dx)?;
        dz.check("dz", &self.output_shape(&conv), dx)?;
        self.input_gradient(&conv, &*self.layout.import(dz, false)?, dx)
    }

    /// The weight's gradient alone, into `dw`, from the same `dz`.
    pub fn weight_gradient_into(
        &self,
        x: &Tensor<T>,
        dz: &Tensor<T>,
        dw: &mut Tensor<T>,
    ) -> Result<()> {
        let conv = self.geometry(x)?;
        dz.check("dz", &self.output_shape(&conv), x)?;
        dw.check("dw", &self.affine.weight.shape, x)?;
        self.weight_gradient(&conv, x, &*self.layout.import(dz, false)?, dw)
    }

    /// The bias's gradient alone, into `db`, from the same `dz`.
    pub fn bias_gradient_into(&self, dz: &Tensor<T>, db: &mut Tensor<T>) -> Result<()> {
        self.affine.bias_gradient_into(&*self.layout.import(dz, false)?, db)
    }

    /// `dz` is channels-last, here and below.
    fn input_gradient(&self, conv: &Conv, dz: &Tensor<T>, dx: &mut Tensor<T>) -> Result<()> {
        self.layout.export(dx, false, |dx| {
            let w = self.layout.import(self.affine.weight, self.flipped)?;
            affine::input_gradient(conv, [dz, &w], dx)
        })
    }

    fn weight_gradient(
        &self,
        conv: &Conv,
        x: &Tensor<T>,
        dz: &Tensor<T>,
        dw: &mut Tensor<T>,
    ) -> Result<()> {
        self.layout.export(dw, self.flipped, |dw| {
            let x = self.layout.import(x, false)?;
            affine::weight_gradient(conv, [&x, dz], dw)
        })
    }

    fn output_shape(&self, conv: &Conv) -> [usize; 4] {
        self.layout.outer_shape(conv.output_shape())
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
