//! Depthwise-separable convolutions.

use super::{Conv2d, Dense, Element, Gradients, Layout, Tensor, given};
use crate::Result;
use crate::geometry::{self, SeparableWeights};

/// A depthwise convolution and then a 1×1 convolution. The forward pass fuses them into one kernel,
/// unless that would be slower.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Separable<'a, T: Element> {
    depthwise: Conv2d<'a, T>,
    pointwise: Dense<'a, T>,
}

/// The gradients of a loss, each shaped as the tensor that it belongs to.
#[derive(Debug)]
#[non_exhaustive]
pub struct SeparableGradients<T: Element> {
    /// With respect to the layer's input.
    pub input: Tensor<T>,
    /// With respect to the depthwise stage's weight.
    pub depthwise_weight: Tensor<T>,
    /// With respect to the depthwise stage's bias, if it has one.
    pub depthwise_bias: Option<Tensor<T>>,
    /// With respect to the 1×1 stage's weight.
    pub pointwise_weight: Tensor<T>,
    /// With respect to the 1×1 stage's bias, if it has one.
    pub pointwise_bias: Option<Tensor<T>>,
}

impl<'a, T: Element> Separable<'a, T> {
    /// Joins a [`Conv2d::depthwise`], with a ReLU, a ReLU6 or no activation, to a dense layer along the
    /// channels. The input and the output have the layout of `depthwise`.
    pub fn new(depthwise: Conv2d<'a, T>, pointwise: Dense<'a, T>) -> Self {
        Self { depthwise, pointwise }
    }

    /// Convolves a batch of images.
    pub fn forward(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        let shape = self.depthwise.layout.outer_shape(self.geometry(x)?.1);
        x.output(&shape, |y| self.forward_into(x, y))
    }

    /// As [`forward`](Self::forward), into `y`. Each stage has such calls for its gradients.
    pub fn forward_into(&self, x: &Tensor<T>, y: &mut Tensor<T>) -> Result<()> {
        let (separable, shape) = self.geometry(x)?;
        let Conv2d { affine: first, layout, flipped, .. } = self.depthwise;
        y.check("y", &layout.outer_shape(shape), x)?;
        let (second, filters) = (self.pointwise.affine, layout.import(first.weight, flipped)?);
        layout.export(y, false, |y| {
            let images = layout.import(x, false)?;
            let inputs =
                [Some(&*images), Some(&filters), first.bias, Some(second.weight), second.bias];
            let inputs = inputs.map(|input| input.map(Tensor::all));
            T::computed(
                &x.device,
                inputs,
                y,
                |device, [x, filters, depthwise_bias, mix, bias], y| {
                    let weights = SeparableWeights {
                        depthwise: given(filters),
                        depthwise_bias,
                        pointwise: given(mix),
                    };
                    device.separable_forward(
                        &separable,
                        given(x),
                        weights,
                        second.epilogue(bias),
                        y,
                    )
                },
            )
        })
    }

    /// The gradients, given the output `y` of [`forward`](Self::forward) and its gradient `dy`.
    /// The depthwise stage's output is computed again, and stored while this runs.
    pub fn backward(
        &self,
        x: &Tensor<T>,
        y: &Tensor<T>,
        dy: &Tensor<T>,
    ) -> Result<SeparableGradients<T>> {
        let (Conv2d { layout, flipped, .. }, (_, shape)) = (self.depthwise, self.geometry(x)?);
        y.check("y", &layout.outer_shape(shape), x)?;
        dy.check("dy", &layout.outer_shape(shape), x)?;
        let filters = layout.import(self.depthwise.affine.weight, flipped)?;
        let mut depthwise = self.depthwise.layout(Layout::Nhwc).flipped(false);
        depthwise.affine.weight = &filters;
        let x = layout.import(x, false)?;
        let middle = depthwise.forward(&x)?;
        let [y, dy] = [y, dy].map(|tensor| layout.import(tensor, false));
        let second = self.pointwise.backward(&middle, &*y?, &*dy?)?;
        let first = depthwise.backward(&x, &middle, &second.input)?;
        let Gradients { weight: pointwise_weight, bias: pointwise_bias, .. } = second;
        Ok(SeparableGradients {
            input: layout.exported(first.input, false)?,
            depthwise_weight: layout.exported(first.weight, flipped)?,
            depthwise_bias: first.bias,
            pointwise_weight,
            pointwise_bias,
        })
    }

    /// The checked stages, and the output's channels-last shape.
    fn geometry(&self, x: &Tensor<T>) -> Result<(geometry::Separable, [usize; 4])> {
        let depthwise = self.depthwise.geometry(x)?;
        let middle @ [batch, height, width, _] = depthwise.output_shape();
        let outputs = self.pointwise.geometry(&middle, x)?.0.outputs;
        let between = self.depthwise.affine.activation;
        let separable = geometry::Separable { depthwise, between, outputs };
        separable.check()?;
        Ok((separable, [batch, height, width, outputs]))
    }
}
