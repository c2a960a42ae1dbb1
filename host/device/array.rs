//! Flat storage on a device, and borrowed parts of it.
//!
//! Kernels may keep values of `f32` in 16 bits. To the code above, such an array still holds `f32`: copies to
//! and from the host convert, and each operation picks the kernels for what it is given.

use std::ops::Range;

use warpsmith_runtime as runtime;

use crate::epilogue::GenericEpilogue;
use crate::ops::Gpu;
use crate::real::Half;
use crate::real::sealed::Storable;
use crate::{Error, Result, memory};

/// Elements owned by one device.
pub enum Array<T: Storable> {
    Host(Vec<T>),
    Kernels(runtime::Buffer<T>),
    /// Only for `f32`, here and below.
    Halves(Half, runtime::Buffer<u16>),
}

/// A part of an [`Array`] to read.
#[derive(Clone, Copy)]
#[expect(missing_debug_implementations, reason = "only a sealed trait shows it to users")]
pub enum Slice<'a, T: Storable> {
    Host(&'a [T]),
    Kernels(runtime::Slice<'a, T>),
    Halves(Half, runtime::Slice<'a, u16>),
}

/// A part of an [`Array`] to write.
#[expect(missing_debug_implementations, reason = "only a sealed trait shows it to users")]
pub enum SliceMut<'a, T: Storable> {
    Host(&'a mut [T]),
    Kernels(runtime::SliceMut<'a, T>),
    Halves(Half, runtime::SliceMut<'a, u16>),
}

/// A [`GenericEpilogue`] whose tensors are on a device.
pub type Epilogue<'a, T> = GenericEpilogue<Slice<'a, T>, T>;

impl<T: Storable> Array<T> {
    pub fn len(&self) -> usize {
        self.all().len()
    }

    pub fn all(&self) -> Slice<'_, T> {
        match self {
            Self::Host(values) => Slice::Host(values),
            Self::Kernels(buffer) => Slice::Kernels(buffer.slice()),
            Self::Halves(half, buffer) => Slice::Halves(*half, buffer.slice()),
        }
    }

    pub fn all_mut(&mut self) -> SliceMut<'_, T> {
        match self {
            Self::Host(values) => SliceMut::Host(values),
            Self::Kernels(buffer) => SliceMut::Kernels(buffer.slice_mut()),
            Self::Halves(half, buffer) => SliceMut::Halves(*half, buffer.slice_mut()),
        }
    }
}

impl<'a, T: Storable> Slice<'a, T> {
    pub fn len(self) -> usize {
        match self {
            Self::Host(values) => values.len(),
            Self::Kernels(slice) => slice.len(),
            Self::Halves(_, slice) => slice.len(),
        }
    }

    /// Kernels are fastest on parts that start at a multiple of four elements.
    pub fn part(self, range: Range<usize>) -> Self {
        match self {
            Self::Host(values) => Self::Host(&values[range]),
            Self::Kernels(slice) => Self::Kernels(slice.part(range)),
            Self::Halves(half, slice) => Self::Halves(half, slice.part(range)),
        }
    }

    /// Waits for the device and copies the elements to the host.
    pub fn to_vec(self) -> Result<Vec<T>> {
        match self {
            Self::Host(values) => memory::collect(values.iter().copied()),
            Self::Kernels(slice) => Ok(slice.to_vec()?),
            Self::Halves(half, slice) => memory::collect(
                slice.to_vec()?.into_iter().map(|bits| bytemuck::cast(half.decode(bits))),
            ),
        }
    }

    /// As [`Slice::to_vec`], into as many elements.
    pub fn copy_to(self, target: &mut [T]) -> Result<()> {
        match self {
            Self::Host(values) => SliceMut::Host(target).copy_from(values),
            Self::Kernels(slice) => Ok(slice.copy_to(target)?),
            Self::Halves(..) => SliceMut::Host(target).copy_from(&self.to_vec()?),
        }
    }

    pub fn on(self, gpu: &Gpu) -> Result<runtime::Slice<'a, T>> {
        match self {
            Self::Kernels(slice) if *slice.stream() == gpu.stream => Ok(slice),
            _ => Err(on_another_device()),
        }
    }

    pub fn on_host(self) -> Result<&'a [T]> {
        match self {
            Self::Host(values) => Ok(values),
            Self::Kernels(_) | Self::Halves(..) => Err(on_another_device()),
        }
    }
}

impl<'a, T: Storable> SliceMut<'a, T> {
    pub fn len(&self) -> usize {
        match self {
            Self::Host(values) => values.len(),
            Self::Kernels(slice) => slice.len(),
            Self::Halves(_, slice) => slice.len(),
        }
    }

    pub fn part(self, range: Range<usize>) -> Self {
        match self {
            Self::Host(values) => Self::Host(&mut values[range]),
            Self::Kernels(slice) => Self::Kernels(slice.part(range)),
            Self::Halves(half, slice) => Self::Halves(half, slice.part(range)),
        }
    }

    pub fn as_slice(&self) -> Slice<'_, T> {
        match self {
            Self::Host(values) => Slice::Host(values),
            Self::Kernels(slice) => Slice::Kernels(slice.as_slice()),
            Self::Halves(half, slice) => Slice::Halves(*half, slice.as_slice()),
        }
    }

    pub fn reborrow(&mut self) -> SliceMut<'_, T> {
        match self {
            Self::Host(values) => SliceMut::Host(values),
            Self::Kernels(slice) => SliceMut::Kernels(slice.reborrow()),
            Self::Halves(half, slice) => SliceMut::Halves(*half, slice.reborrow()),
        }
    }

    /// The elements before `middle`, and those from it on.
    pub fn split_at(self, middle: usize) -> (Self, Self) {
        match self {
            Self::Host(values) => {
                let (first, second) = values.split_at_mut(middle);
                (Self::Host(first), Self::Host(second))
            }
            Self::Kernels(slice) => {
                let (first, second) = slice.split_at(middle);
                (Self::Kernels(first), Self::Kernels(second))
            }
            Self::Halves(half, slice) => {
                let (first, second) = slice.split_at(middle);
                (Self::Halves(half, first), Self::Halves(half, second))
            }
        }
    }

    /// Overwrites the elements with as many from the host.
    pub fn copy_from(self, source: &[T]) -> Result<()> {
        if source.len() != self.len() {
            let (from, to) = (source.len(), self.len());
            return Err(Error::Invalid(format!("cannot copy {from} elements into {to}")));
        }
        match self {
            Self::Host(values) => values.copy_from_slice(source),
            Self::Kernels(slice) => slice.copy_from(source)?,
            Self::Halves(half, slice) => {
                let bits = source.iter().map(|&value| half.encode(bytemuck::cast(value)));
                slice.copy_from(&memory::collect(bits)?)?;
            }
        }
        Ok(())
    }

    pub fn on(self, gpu: &Gpu) -> Result<runtime::SliceMut<'a, T>> {
        match self {
            Self::Kernels(slice) if *slice.as_slice().stream() == gpu.stream => Ok(slice),
            _ => Err(on_another_device()),
        }
    }

    pub fn on_host(self) -> Result<&'a mut [T]> {
        match self {
            Self::Host(values) => Ok(values),
            Self::Kernels(_) | Self::Halves(..) => Err(on_another_device()),
        }
    }
}

fn on_another_device() -> Error {
    Error::Invalid("a tensor belongs to another device than the operation".into())
}
