//! Single operations on tensors that live on a [`Device`], forward and backward.
//!
//! A layer borrows its weights and holds its options. It runs on the device of its input, at that
//! device's precision. Each `_into` call overwrites a tensor that it is given. It never waits, and
//! with unflipped channels-last tensors it allocates only to grow the device's scratch memory.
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
mod element;
mod layout;
mod loss;
mod pool;
mod separable;
mod window;

use std::any::type_name;
use std::fmt;

pub use half::{bf16, f16};
use warpsmith_runtime::Buffer;

pub use self::affine::Gradients;
pub use self::conv::Conv2d;
pub use self::dense::Dense;
pub use self::element::Element;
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
use crate::{Device, Error, Result};

/// Numbers on a device, in row-major order. Dropping a tensor does not wait for the work that uses
/// it.
pub struct Tensor<T: Element> {
    device: Device,
    shape: Vec<usize>,
    array: Array<T>,
}

impl<T: Element> Tensor<T> {
    /// Copies `values` to `device`. A tensor has from 1 to 2·10⁹ elements.
    pub fn from_slice(device: &Device, shape: &[usize], values: &[T]) -> Result<Self> {
        let (len, given) = (checked_len(shape)?, values.len());
        require!(given == len, "a tensor of shape {shape:?} needs {len} values, not {given}");
        Ok(Self::new(device, shape, device.upload(values)?))
    }

    /// A tensor of zeros, such as an operation can write into.
    pub fn zeros(device: &Device, shape: &[usize]) -> Result<Self> {
        Ok(Self::new(device, shape, device.zeros(checked_len(shape)?)?))
    }

    /// Borrows another library's memory on a GPU, and never frees it. Operations are quickest if
    /// `address` is a multiple of 16.
    ///
    /// # Safety
    /// The elements of `shape` lie at `address` in the device's memory. They stay there until the
    /// tensor and any [`Replay`](crate::Replay) that used it are dropped, and their queued work is
    /// done. Whatever else touches them is ordered with that work, as by using the device's stream.
    /// An operation's output overlaps none of its inputs.
    pub unsafe fn from_raw_parts(device: &Device, shape: &[usize], address: u64) -> Result<Self> {
        let (len, address) = (checked_len(shape)?, address as usize);
        let no_gpu = || Error::Invalid("the cpu device cannot borrow device memory".into());
        let stream = &device.gpu().ok_or_else(no_gpu)?.stream;
        let (name, is_valid) =
            (type_name::<T>(), address != 0 && address.is_multiple_of(size_of::<T>()));
        require!(is_valid, "no {name} can lie at the address {address:#x}");
        // SAFETY: the caller's promise.
        let buffer = unsafe { Buffer::from_raw_parts(stream, address, len) };
        Ok(Self::new(device, shape, Array::Kernels(buffer)))
    }

    fn new(device: &Device, shape: &[usize], array: Array<T>) -> Self {
        Self { device: device.clone(), shape: shape.to_vec(), array }
    }

    /// Its `CUdeviceptr`, to lend to another library; on the CPU it has none. The memory is valid
    /// for work on [`Device::raw_stream`] that is queued before the tensor is dropped.
    pub fn address(&self) -> Option<u64> {
        match &self.array {
            Array::Kernels(buffer) => Some(buffer.slice().address() as u64),
            Array::Host(_) | Array::Halves(..) => None,
        }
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
    fn output(&self, shape: &[usize], write: impl FnOnce(&mut Self) -> Result<()>) -> Result<Self> {
        let len = element_count("the output", shape)?;
        let array = if cfg!(debug_assertions) {
            self.device.filled(len, T::nearest_to(f64::NAN))?
        } else {
            self.device.unwritten(len)?
        };
        let mut output = Self::new(&self.device, shape, array);
        write(&mut output)?;
        Ok(output)
    }

    pub(crate) fn all(&self) -> Slice<'_, T> {
        self.array.all()
    }

    pub(crate) fn all_mut(&mut self) -> SliceMut<'_, T> {
        self.array.all_mut()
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

/// Has `work` fill `out` from two tensors, all in the type that they are computed in.
fn of_two<T: Element>(
    [a, b]: [&Tensor<T>; 2],
    out: SliceMut<T>,
    work: impl FnOnce(&Device, [Slice<T::Computed>; 2], SliceMut<T::Computed>) -> Result<()>,
) -> Result<()> {
    T::computed(&a.device, [Some(a.all()), Some(b.all())], out, |device, inputs, out| {
        work(device, inputs.map(given), out)
    })
}

/// The same, from one.
pub(crate) fn of_one<T: Element>(
    x: &Tensor<T>,
    out: SliceMut<T>,
    work: impl FnOnce(&Device, Slice<T::Computed>, SliceMut<T::Computed>) -> Result<()>,
) -> Result<()> {
    T::computed(&x.device, [Some(x.all())], out, |device, [x], out| work(device, given(x), out))
}

fn given<S>(input: Option<S>) -> S {
    input.expect("an input that is given is passed on")
}

fn checked_len(shape: &[usize]) -> Result<usize> {
    let len = element_count("a tensor", shape)?;
    require!(len > 0, "a tensor of shape {shape:?} is empty");
    Ok(len)
}

impl<T: Element> fmt::Debug for Tensor<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Tensor({:?} on {})", self.shape, self.device.kind())
    }
}
