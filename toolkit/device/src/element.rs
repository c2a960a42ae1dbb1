//! The types that tensors are stored in. How one is stored need not be how it is summed.

use bytemuck::Pod;

use crate::GpuFloat;

/// Names an [`Element`]. It is not `non_exhaustive`, so that a new type stops every `match` that
/// must learn of it; that is why it is hidden, and no promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DType {
    F32,
    F64,
}

/// A type that a tensor may hold.
pub trait Element: Pod + crate::math::sealed::Sealed {
    /// What its products are summed in.
    type Accumulator: GpuFloat;

    const DTYPE: DType;

    /// How many fill one access of 16 bytes.
    const LANES: usize = 16 / size_of::<Self>();

    /// The same number, as it is summed.
    fn widen(self) -> Self::Accumulator;

    /// The value itself, for the arm of a `match` on [`Element::DTYPE`] in which `Self` is `U`.
    fn same<U: Element>(self) -> U {
        assert!(Self::DTYPE == U::DTYPE);
        bytemuck::cast(self)
    }
}

impl Element for f32 {
    type Accumulator = f32;

    const DTYPE: DType = DType::F32;

    #[inline(always)]
    fn widen(self) -> Self {
        self
    }
}

impl Element for f64 {
    type Accumulator = f64;

    const DTYPE: DType = DType::F64;

    #[inline(always)]
    fn widen(self) -> Self {
        self
    }
}
