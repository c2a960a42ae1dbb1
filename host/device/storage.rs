//! Finds what type an operation's tensors are stored in, and gives them to the kernels as that.

use warpsmith_kernels::epilogue as kernels;
use warpsmith_runtime as runtime;

use super::{Array, Device, Epilogue, Slice, SliceMut};
use crate::epilogue::GenericEpilogue;
use crate::ops::epilogue::{parameter, wide_parameter};
use crate::ops::{self, Gpu};
use crate::real::{Half, Stored};
use crate::{Error, Real, Result, cpu};

/// Evaluates `work` with the slice `$tensor` in the type that it is stored in. The types of the operation's
/// other tensors follow from that, through `stored_on`.
macro_rules! as_stored {
    ($tensor:ident on $gpu:ident => $work:expr) => {
        match $tensor.half() {
            None => {
                let $tensor = $tensor.on($gpu)?;
                $work
            }
            Some($crate::real::Half::Bf16) => {
                let $tensor = $tensor.stored_on::<half::bf16>($gpu)?;
                $work
            }
            Some($crate::real::Half::F16) => {
                let $tensor = $tensor.stored_on::<half::f16>($gpu)?;
                $work
            }
        }
    };
}
pub(super) use as_stored;

/// Defines for either kind of slice what depends on how it is stored.
macro_rules! storage {
    ($slice:ident) => {
        impl<'a, T: Real> $slice<'a, T> {
            /// The type of 16 bits that it is stored in, if any.
            pub fn half(&self) -> Option<Half> {
                if let Self::Halves(half, _) = self { Some(*half) } else { None }
            }

            /// As `on`, if it is stored as `U`.
            pub fn stored_on<U: Stored>(self, gpu: &Gpu) -> Result<runtime::$slice<'a, U>> {
                match self {
                    Self::Halves(half, bits) if half.dtype() == U::DTYPE => {
                        $slice::Kernels(bits.cast()).on(gpu)
                    }
                    _ if self.half().is_none() && T::DTYPE == U::DTYPE => Ok(self.on(gpu)?.cast()),
                    _ => {
                        Err(Error::Invalid("an operation's tensors are of different types".into()))
                    }
                }
            }

            /// Its bytes as room for values of 32 bits or more, of which half as many may fit.
            pub fn unpacked(self) -> Self {
                if let Self::Halves(_, bits) = self { Self::Kernels(bits.cast()) } else { self }
            }

            /// Its bytes as room for as many values that are stored as `other` is.
            pub fn stored_like(self, other: Slice<T>) -> Self {
                match (self, other.half()) {
                    (Self::Kernels(values), Some(half)) => {
                        let len = values.len();
                        Self::Halves(half, values.cast().part(0..len))
                    }
                    (same, _) => same,
                }
            }
        }
    };
}
storage!(Slice);
storage!(SliceMut);

impl<'a, T: Real> Epilogue<'a, T> {
    pub fn stored_on<U: Stored>(self, gpu: &Gpu) -> Result<ops::Epilogue<'a, U>> {
        let GenericEpilogue { bias, addend, op, scale, accumulate } =
            self.try_map(|tensor| tensor.stored_on(gpu))?;
        Ok(GenericEpilogue { bias, addend, op, scale: scale.widened(), accumulate })
    }

    /// The epilogue of a parameter's gradient from tensors of `U`. That of master weights is not rounded.
    pub(super) fn of_gradient<U: Stored>(
        self,
        gpu: &Gpu,
        out: SliceMut<T>,
    ) -> Result<kernels::Epilogue<U>> {
        Ok(match U::IS_HALF && out.half().is_none() {
            true => wide_parameter(self.stored_on(gpu)?, out.stored_on(gpu)?),
            false => parameter(self.stored_on(gpu)?, out.stored_on(gpu)?),
        })
    }
}

impl Device {
    /// Zeros for a network's layers to read and write: in 16 bits, if that is the precision. The CPU keeps
    /// even those in `f32`, and has them [rounded](Device::round).
    pub(crate) fn zeros_in_precision<T: Real>(&self, len: usize) -> Result<Array<T>> {
        match self.gpu().zip(self.precision.half()) {
            Some((gpu, half)) => Ok(Array::Halves(half, runtime::Buffer::zeros(&gpu.stream, len)?)),
            None => self.zeros(len),
        }
    }

    /// Rounds values that were just written into such an array, unless a kernel's store has.
    pub(crate) fn round<T: Real>(&self, values: SliceMut<T>) {
        if let (SliceMut::Host(values), Some(half)) = (values, self.precision.half()) {
            cpu::epilogue::round(half, values);
        }
    }
}
