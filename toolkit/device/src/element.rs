//! The types that tensors are stored in. How one is stored need not be how it is summed.

use core::array::from_fn;

use bytemuck::Pod;

use crate::{GpuFloat, GpuHalf, bf16, f16};

/// Names an [`Element`]. It is not `non_exhaustive`, so that a new type stops every `match` that
/// must learn of it; that is why it is hidden, and no promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DType {
    F32,
    F64,
    Bf16,
    F16,
}

/// A type that a tensor may hold.
pub trait Element: Pod + crate::math::sealed::Sealed {
    /// What its products are summed in.
    type Accumulator: GpuFloat;

    const DTYPE: DType;

    /// How many fill one access of 16 bytes.
    const LANES: usize = 16 / size_of::<Self>();

    /// Whether it has 16 bits, and so is summed in another type.
    const IS_HALF: bool = size_of::<Self>() == 2;

    /// The same numbers, as they are summed.
    fn widen_all<const N: usize>(values: [Self; N]) -> [Self::Accumulator; N];

    /// The nearest numbers, with ties to the even one.
    fn narrow_all<const N: usize>(values: [Self::Accumulator; N]) -> [Self; N];

    /// As [`Element::widen_all`], for one.
    #[inline(always)]
    fn widen(self) -> Self::Accumulator {
        Self::widen_all([self])[0]
    }

    /// The one or two numbers that 32 bits hold, as they are summed.
    #[inline(always)]
    fn widen_word(word: f32) -> [f32; 2] {
        match Self::DTYPE {
            DType::F32 => [word, 0.0],
            DType::Bf16 => [word.to_bits() << 16, word.to_bits() & 0xffff_0000].map(f32::from_bits),
            DType::F16 => f16::widen_pair(bytemuck::cast(word)),
            DType::F64 => unreachable!(),
        }
    }

    /// The reverse of [`Element::widen_word`].
    #[inline(always)]
    fn narrow_to_word(values: [f32; 2]) -> f32 {
        match Self::DTYPE {
            DType::F32 => values[0],
            DType::Bf16 => bytemuck::cast(bf16::narrow_pair(values)),
            DType::F16 => bytemuck::cast(f16::narrow_pair(values)),
            DType::F64 => unreachable!(),
        }
    }

    /// The value itself, for the arm of a `match` on [`Element::DTYPE`] in which `Self` is `U`.
    fn same<U: Element>(self) -> U {
        assert!(Self::DTYPE == U::DTYPE);
        bytemuck::cast(self)
    }
}

macro_rules! elements {
    ($($type:ty: $dtype:ident in $accumulator:ty, $widen:expr, $narrow:expr;)+) => {$(
        impl Element for $type {
            type Accumulator = $accumulator;

            const DTYPE: DType = DType::$dtype;

            #[inline(always)]
            fn widen_all<const N: usize>(values: [Self; N]) -> [$accumulator; N] {
                $widen(values)
            }

            #[inline(always)]
            fn narrow_all<const N: usize>(values: [$accumulator; N]) -> [Self; N] {
                $narrow(values)
            }
        }
    )+};
}

elements! {
    f32: F32 in f32, core::convert::identity, core::convert::identity;
    f64: F64 in f64, core::convert::identity, core::convert::identity;
    bf16: Bf16 in f32, widen_each, narrow_in_pairs;
    // One at a time, an `f16` needs nothing from a higher tier, so one module serves them all.
    f16: F16 in f32, widen_each, narrow_each;
}

#[inline(always)]
fn widen_each<H: GpuHalf, const N: usize>(values: [H; N]) -> [f32; N] {
    from_fn(|i| values[i].widen())
}

#[inline(always)]
fn narrow_each<H: GpuHalf, const N: usize>(values: [f32; N]) -> [H; N] {
    from_fn(|i| H::narrow(values[i]))
}

#[inline(always)]
fn narrow_in_pairs<H: GpuHalf, const N: usize>(values: [f32; N]) -> [H; N] {
    from_fn(|i| H::narrow_pair([values[i / 2 * 2], values[(i | 1).min(N - 1)]])[i % 2])
}
