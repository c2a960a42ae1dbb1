//! The two number types that networks compute in, and the two more that they may store.

use std::fmt::{Debug, Display};
use std::iter::Sum;

use half::{bf16, f16};
use num_traits::{Float, NumAssign};
pub use warpsmith_device::DType;
pub use warpsmith_kernels::storage::Wide;

use crate::tensor::Element;

/// `f32` or `f64`. No other type can implement it; generic code computes through [`Float`].
pub trait Real: sealed::Sealed + Element + Float + NumAssign + Sum + Debug + Display {}

impl Real for f32 {}
impl Real for f64 {}

/// What a kernel's tensors hold: a [`Real`], or a float of 16 bits.
pub trait Stored: warpsmith_device::Element<Accumulator: Real> + sealed::Storable {}

impl<T: warpsmith_device::Element<Accumulator: Real> + sealed::Storable> Stored for T {}

/// A type of 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Half {
    Bf16,
    F16,
}

impl Half {
    pub fn dtype(self) -> DType {
        match self {
            Self::Bf16 => DType::Bf16,
            Self::F16 => DType::F16,
        }
    }

    /// The bits of the nearest value.
    pub fn encode(self, value: f32) -> u16 {
        match self {
            Self::Bf16 => bf16::from_f32(value).to_bits(),
            Self::F16 => f16::from_f32(value).to_bits(),
        }
    }

    pub fn decode(self, bits: u16) -> f32 {
        match self {
            Self::Bf16 => bf16::from_bits(bits).to_f32(),
            Self::F16 => f16::from_bits(bits).to_f32(),
        }
    }

    pub fn round(self, value: f32) -> f32 {
        self.decode(self.encode(value))
    }
}

/// The nearest `T`.
pub fn nearest<T: Real>(value: f64) -> T {
    T::of(value)
}

pub fn widened<T: Real>(values: &[T]) -> Vec<f64> {
    values.iter().map(|value| value.widened()).collect()
}

pub(crate) mod sealed {
    /// What may be stored on a device.
    pub trait Storable: bytemuck::Pod + Default + Send + Sync {}

    impl<T: bytemuck::Pod + Default + Send + Sync> Storable for T {}

    pub trait Sealed: Storable + warpsmith_device::FloatType {
        /// The nearest value to `value`.
        #[doc(hidden)]
        fn of(value: f64) -> Self;

        #[doc(hidden)]
        fn widened(self) -> f64;
    }

    impl Sealed for f32 {
        fn of(value: f64) -> Self {
            value as f32
        }

        fn widened(self) -> f64 {
            self.into()
        }
    }

    impl Sealed for f64 {
        fn of(value: f64) -> Self {
            value
        }

        fn widened(self) -> f64 {
            self
        }
    }
}
