//! The two number types that networks compute in.

use std::fmt::{Debug, Display};
use std::iter::Sum;

use num_traits::{Float, NumAssign};
pub use warpsmith_device::DType;

/// `f32` or `f64`. No other type can implement it; generic code computes through [`Float`].
pub trait Real: sealed::Sealed + Float + NumAssign + Sum + Debug + Display {}

impl Real for f32 {}
impl Real for f64 {}

pub fn widened<T: Real>(values: &[T]) -> Vec<f64> {
    values.iter().map(|value| value.widened()).collect()
}

/// The nearest `T` to each value.
pub fn narrowed<T: Real>(values: &[f64]) -> Vec<T> {
    values.iter().map(|&value| T::of(value)).collect()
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
