//! What dense layers and convolutions share: a product, a bias and an activation.

use super::Tensor;
use crate::device::Epilogue;
use crate::epilogue::Activation;
use crate::error::require;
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

    /// A layer's gradients. `products` fills those of the input and the weight, given `dz`, which is
    /// channels-last.
    pub fn backward(
        &self,
        [x, y, dy]: [&Tensor<T>; 3],
        products: impl FnOnce(&Tensor<T>, [&mut Tensor<T>; 2]) -> Result<()>,
    ) -> Result<Gradients<T>> {
        let through = || x.output(&dy.shape, |dz| self.activation.backward_into(y, dy, dz));
        let before_activation =
            (self.activation != Activation::Identity).then(through).transpose()?;
        let dz = before_activation.as_ref().unwrap_or(dy);
        let [input, weight] = [x, self.weight].map(|like| x.output(&like.shape, |_| Ok(())));
        let (mut input, mut weight) = (input?, weight?);
        products(dz, [&mut input, &mut weight])?;
        let bias = |bias: &Tensor<T>| x.output(&bias.shape, |db| self.bias_gradient_into(dz, db));
        Ok(Gradients { input, weight, bias: self.bias.map(bias).transpose()? })
    }

    /// Sums a channels-last `dz` over all its other axes.
    pub fn bias_gradient_into(&self, dz: &Tensor<T>, db: &mut Tensor<T>) -> Result<()> {
        let outputs = self.weight.shape.get(..1).unwrap_or_default();
        let shape = &dz.shape;
        require!(
            shape.last() == outputs.first(),
            "dz does not have the weight's {outputs:?} channels"
        );
        db.check("db", outputs, dz)?;
        dz.device.bias_gradient(dz.all(), Epilogue::plain(), db.all_mut())
    }
}

impl Activation {
    /// Takes `dy`, the gradient of an output `y`, back through this function. The result `dz` is what
    /// a layer's other gradients are made from; without an activation it equals `dy`.
    pub fn backward_into<T: Real>(
        self,
        y: &Tensor<T>,
        dy: &Tensor<T>,
        dz: &mut Tensor<T>,
    ) -> Result<()> {
        dy.check("dy", &y.shape, y)?;
        dz.check("dz", &y.shape, y)?;
        let epilogue = Epilogue { op: self.activation_gradient(y.all()), ..Epilogue::plain() };
        y.device.apply(dy.all(), 1, epilogue, dz.all_mut())
    }
}
