//! What dense layers and convolutions share: a product, a bias and an activation.

use super::{Element, Tensor, given, of_one, of_two};
use crate::Result;
use crate::device::{Epilogue, Slice, SliceMut};
use crate::epilogue::Activation;
use crate::error::require;
use crate::geometry::Conv;

/// The gradients of a loss, each shaped as the tensor that it belongs to.
#[derive(Debug)]
#[non_exhaustive]
pub struct Gradients<T: Element> {
    /// With respect to the layer's input.
    pub input: Tensor<T>,
    /// With respect to the weight, summed over the batch.
    pub weight: Tensor<T>,
    /// With respect to the bias, if the layer has one, summed over the batch.
    pub bias: Option<Tensor<T>>,
}

/// A layer whose weight, input and output are channels-last.
#[derive(Clone, Copy, Debug)]
pub(super) struct Affine<'a, T: Element> {
    pub weight: &'a Tensor<T>,
    pub bias: Option<&'a Tensor<T>>,
    pub activation: Activation,
}

impl<'a, T: Element> Affine<'a, T> {
    pub fn new(weight: &'a Tensor<T>) -> Self {
        Self { weight, bias: None, activation: Activation::Identity }
    }

    /// Refuses a bias of the wrong shape, and tensors that are not on the device of `x`.
    pub fn check(&self, x: &Tensor<T>) -> Result<()> {
        self.weight.check("the weight", &self.weight.shape, x)?;
        self.bias.map_or(Ok(()), |bias| bias.check("the bias", &self.weight.shape[..1], x))
    }

    /// The bias and the activation, with the bias as it is computed.
    pub fn epilogue<'b>(&self, bias: Option<Slice<'b, T::Computed>>) -> Epilogue<'b, T::Computed> {
        Epilogue { bias, op: self.activation.forward(), ..Epilogue::plain() }
    }

    /// The layer on `x`, with `w` in place of its weight.
    pub fn forward(&self, conv: &Conv, [x, w]: [&Tensor<T>; 2], y: SliceMut<T>) -> Result<()> {
        let inputs = [Some(x), Some(w), self.bias].map(|input| input.map(Tensor::all));
        T::computed(&x.device, inputs, y, |device, [x, w, bias], y| {
            device.conv_forward(conv, given(x), given(w), self.epilogue(bias), y)
        })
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
        of_one(dz, db.all_mut(), |device, dz, db| device.bias_gradient(dz, Epilogue::plain(), db))
    }
}

impl Activation {
    /// Takes `dy`, the gradient of an output `y`, back through this function. The result `dz` is what
    /// a layer's other gradients are made from; without an activation it equals `dy`.
    pub fn backward_into<T: Element>(
        self,
        y: &Tensor<T>,
        dy: &Tensor<T>,
        dz: &mut Tensor<T>,
    ) -> Result<()> {
        dy.check("dy", &y.shape, y)?;
        dz.check("dz", &y.shape, y)?;
        of_two([y, dy], dz.all_mut(), |device, [y, dy], dz| {
            device.apply(
                dy,
                1,
                Epilogue { op: self.activation_gradient(y), ..Epilogue::plain() },
                dz,
            )
        })
    }
}

pub(super) fn input_gradient<T: Element>(
    conv: &Conv,
    dz_and_w: [&Tensor<T>; 2],
    dx: SliceMut<T>,
) -> Result<()> {
    of_two(dz_and_w, dx, |device, [dz, w], dx| {
        device.conv_input_gradient(conv, dz, w, Epilogue::plain(), dx)
    })
}

pub(super) fn weight_gradient<T: Element>(
    conv: &Conv,
    x_and_dz: [&Tensor<T>; 2],
    dw: SliceMut<T>,
) -> Result<()> {
    of_two(x_and_dz, dw, |device, [x, dz], dw| {
        device.conv_weight_gradient(conv, x, dz, Epilogue::plain(), dw)
    })
}
