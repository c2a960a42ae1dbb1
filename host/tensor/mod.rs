//! Single operations on tensors that live on a [`Device`], forward and backward.
//!
//! A layer borrows its weights and holds its options. It runs on the device of its input, at that
//! device's precision.
//!
//! ```
//! use warpsmith::Device;
//! use warpsmith::tensor::{Activation, Conv2d, Tensor};
//!
//! let device = Device::cpu();
//! // One 2×3 image with one channel, and one 2×2 filter.
//! let x = Tensor::from_slice(&device, &[1, 2, 3, 1], &[1.0_f32, 2.0, 3.0, 9.0, 4.0, 1.0])?;
//! let weight = Tensor::from_slice(&device, &[1, 2, 2, 1], &[-1.0, 0.0, 0.0, 1.0])?;
//! let layer = Conv2d::new(&weight).activation(Activation::Relu);
//!
//! let y = layer.forward(&x)?;
//! assert_eq!(y.shape(), [1, 1, 2, 1]);
//! assert_eq!(y.to_vec()?, [3.0, 0.0]);
//!
//! let dy = Tensor::from_slice(&device, y.shape(), &[1.0, 1.0])?;
//! let gradients = layer.backward(&x, &y, &dy)?;
//! assert_eq!(gradients.weight.to_vec()?, [1.0, 2.0, 9.0, 4.0]);
//! # Ok::<(), warpsmith::Error>(())
//! ```

mod affine;
mod conv;
mod dense;
mod layout;
mod loss;
mod pool;
mod separable;
mod window;

use std::fmt;

pub use self::affine::Gradients;
pub use self::conv::Conv2d;
pub use self::dense::Dense;
pub use self::layout::Layout;
pub use self::loss::{CrossEntropy, cross_entropy};
pub use self::pool::Pool2d;
pub use self::separable::{Separable, SeparableGradients};
pub use self::window::Padding;
pub(crate) use self::window::WindowOptions;
use crate::device::{Array, Slice, SliceMut};
pub use crate::epilogue::Activation;
use crate::error::require;
use crate::geometry::element_count;
use crate::{Device, Real, Result};

/// Numbers on a device, in row-major order.
pub struct Tensor<T: Real> {
    device: Device,
    shape: Vec<usize>,
    array: Array<T>,
}

impl<T: Real> Tensor<T> {
    /// Copies `values` to `device`. A tensor has from 1 to 2·10⁹ elements.
    pub fn from_slice(device: &Device, shape: &[usize], values: &[T]) -> Result<Self> {
        let (len, given) = (element_count("a tensor", shape)?, values.len());
        require!(len > 0, "a tensor of shape {shape:?} is empty");
        require!(given == len, "a tensor of shape {shape:?} needs {len} values, not {given}");
        Ok(Self { device: device.clone(), shape: shape.to_vec(), array: device.upload(values)? })
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Where the tensor lives.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Waits for the device and copies the values back.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.all().to_vec()
    }

    /// The same values in the same order, under another shape. A refusal drops the tensor.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        let same_len = element_count("a tensor", shape)? == self.array.len();
        require!(same_len, "a tensor of shape {:?} cannot become {shape:?}", self.shape);
        Ok(Self { shape: shape.to_vec(), ..self })
    }

    /// A tensor on the same device that `write` fills. With debug assertions it starts as NaN, so
    /// that tests see an element that an operation missed.
    fn output(
        &self,
        shape: &[usize],
        write: impl FnOnce(SliceMut<T>) -> Result<()>,
    ) -> Result<Self> {
        let len = element_count("the output", shape)?;
        let mut array = if cfg!(debug_assertions) {
            self.device.filled(len, T::nan())?
        } else {
            self.device.zeros(len)?
        };
        write(array.all_mut())?;
        Ok(Self { device: self.device.clone(), shape: shape.to_vec(), array })
    }

    fn all(&self) -> Slice<'_, T> {
        self.array.all()
    }

    /// Refuses a tensor that does not have this shape, or is not on the device of the input `x`.
    fn check(&self, name: &str, shape: &[usize], x: &Self) -> Result<()> {
        require!(self.shape == shape, "{name} has shape {:?}, but must have {shape:?}", self.shape);
        let (here, there) = (self.device.kind(), x.device.kind());
        require!(here == there, "{name} is on the device {here}, but the input on {there}");
        require!(
            self.device.is_same_as(&x.device),
            "{name} and the input are on two {here} devices that were opened apart; clone one instead"
        );
        Ok(())
    }
}

impl<T: Real> fmt::Debug for Tensor<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Tensor({:?} on {})", self.shape, self.device.kind())
    }
}
