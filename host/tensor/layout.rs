//! Operations run channels-last; tensors in another layout are copied on the way in and out.

use std::ops::Deref;

use super::{Element, Tensor, of_one};
use crate::device::SliceMut;
use crate::geometry::Rearrangement;
use crate::{Error, Result};

/// The order of the axes of images and of filters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// Images are `[batch, height, width, channels]` and filters `[outputs, height, width, inputs]`.
    /// The kernels work in this layout, so it needs no copies.
    #[default]
    Nhwc,
    /// Images are `[batch, channels, height, width]` and filters `[outputs, inputs, height, width]`,
    /// as in PyTorch.
    Nchw,
}

/// A channels-last tensor: the caller's own, or a copy.
pub(super) enum ChannelsLast<'a, T: Element> {
    Original(&'a Tensor<T>),
    Copy(Tensor<T>),
}

impl<T: Element> Deref for ChannelsLast<'_, T> {
    type Target = Tensor<T>;

    fn deref(&self) -> &Tensor<T> {
        match self {
            Self::Original(tensor) => tensor,
            Self::Copy(tensor) => tensor,
        }
    }
}

impl Layout {
    /// The channels-last form of a shape in this layout.
    pub(super) fn inner_shape(self, name: &str, shape: &[usize]) -> Result<[usize; 4]> {
        let shape = four_axes(name, shape)?;
        Ok(self.inward(shape, false).map_or(shape, |copy| copy.output_shape()))
    }

    /// The form in this layout of a channels-last shape.
    pub(super) fn outer_shape(self, shape: [usize; 4]) -> [usize; 4] {
        self.outward(shape, false).map_or(shape, |copy| copy.output_shape())
    }

    pub(super) fn import<T: Element>(
        self,
        tensor: &Tensor<T>,
        flip: bool,
    ) -> Result<ChannelsLast<'_, T>> {
        Ok(match self.inward(four_axes("a tensor", &tensor.shape)?, flip) {
            Some(copy) => ChannelsLast::Copy(rearranged(tensor, &copy)?),
            None => ChannelsLast::Original(tensor),
        })
    }

    /// Lets `write` fill the channels-last form of `out`.
    pub(super) fn export<T: Element>(
        self,
        out: &mut Tensor<T>,
        flip: bool,
        write: impl FnOnce(SliceMut<T>) -> Result<()>,
    ) -> Result<()> {
        let shape = self.inner_shape("a tensor", &out.shape)?;
        let Some(copy) = self.outward(shape, flip) else { return write(out.all_mut()) };
        let inner = out.output(&shape, |inner| write(inner.all_mut()))?;
        rearrange(&copy, &inner, out)
    }

    /// A channels-last tensor in this layout.
    pub(super) fn exported<T: Element>(self, tensor: Tensor<T>, flip: bool) -> Result<Tensor<T>> {
        match self.outward(four_axes("a tensor", &tensor.shape)?, flip) {
            Some(copy) => rearranged(&tensor, &copy),
            None => Ok(tensor),
        }
    }

    fn inward(self, shape: [usize; 4], flip: bool) -> Option<Rearrangement> {
        match self {
            Self::Nhwc => flip.then_some(Rearrangement::flip(shape)),
            Self::Nchw => Some(Rearrangement::to_channels_last(shape, flip)),
        }
    }

    fn outward(self, shape: [usize; 4], flip: bool) -> Option<Rearrangement> {
        match self {
            Self::Nhwc => flip.then_some(Rearrangement::flip(shape)),
            Self::Nchw => Some(Rearrangement::to_channels_first(shape, flip)),
        }
    }
}

fn four_axes(name: &str, shape: &[usize]) -> Result<[usize; 4]> {
    let refusal =
        |_| Error::Invalid(format!("{name} has shape {shape:?}, but must have four axes"));
    shape.try_into().map_err(refusal)
}

fn rearranged<T: Element>(tensor: &Tensor<T>, copy: &Rearrangement) -> Result<Tensor<T>> {
    tensor.output(&copy.output_shape(), |out| rearrange(copy, tensor, out))
}

fn rearrange<T: Element>(copy: &Rearrangement, x: &Tensor<T>, y: &mut Tensor<T>) -> Result<()> {
    of_one(x, y.all_mut(), |device, x, y| device.rearrange(copy, x, y))
}
