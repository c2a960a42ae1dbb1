//! Floating-point functions, which `core` lacks or LLVM cannot lower to PTX.

use core::ops::{Add, AddAssign, Div, Mul, MulAssign, Neg, Sub, SubAssign};

use crate::Element;

pub(crate) mod sealed {
    pub trait Sealed {}
    impl Sealed for f32 {}
    impl Sealed for f64 {}
}

/// `f32` or `f64`. Host code that is generic over the two can name this without taking on the
/// methods of [`GpuFloat`].
pub trait FloatType: Element<Accumulator = Self> {}

impl FloatType for f32 {}
impl FloatType for f64 {}

/// `f32` or `f64`, with `std`'s method names. Except for the `fast_` functions, the GPU and the
/// emulator give the same bits.
pub trait GpuFloat:
    FloatType
    + PartialOrd
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
{
    /// 0.
    const ZERO: Self;
    /// 1.
    const ONE: Self;
    /// −∞.
    const NEG_INFINITY: Self;

    /// The nearest value.
    fn from_f64(value: f64) -> Self;
    /// The nearest value.
    fn from_u32(value: u32) -> Self;
    /// The same value.
    fn to_f64(self) -> f64;
    /// `self · a + b` in one instruction. Rust never fuses `*` and `+` by itself.
    fn mul_add(self, a: Self, b: Self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// The size, without the sign.
    fn abs(self) -> Self;
    /// The larger; of a NaN and a number, the number.
    fn max(self, other: Self) -> Self;
    /// The smaller; of a NaN and a number, the number.
    fn min(self, other: Self) -> Self;
    /// Whether it is not a number.
    fn is_nan(self) -> bool;
    /// `e` to this power.
    fn exp(self) -> Self;
    /// The natural logarithm.
    fn ln(self) -> Self;
    /// The hyperbolic tangent.
    fn tanh(self) -> Self;
    /// `self` to the power of `exponent`.
    fn powf(self, exponent: Self) -> Self;
    /// `__expf`: for `f32`, two instructions, with a relative error near 10⁻⁷·(2 + |x|). For `f64`,
    /// twenty, and nearly exact.
    fn fast_exp(self) -> Self;
    /// `__fdividef`: for `f32`, two instructions, within two units in the last place while the
    /// divisor's size is between 2⁻¹²⁶ and 2¹²⁶.
    fn fast_div(self, divisor: Self) -> Self;
}

macro_rules! float {
    ($type:ident, $fast_exp:path, $fast_div:path) => {
        impl GpuFloat for $type {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const NEG_INFINITY: Self = $type::NEG_INFINITY;

            float!(from_f64(value: f64) -> Self = value as $type);
            float!(from_u32(value: u32) -> Self = value as $type);
            float!(to_f64(self: Self) -> f64 = self.into());
            float!(mul_add(self: Self, a: Self, b: Self) -> Self = on! {
                gpu => core::$type::math::mul_add(self, a, b),
                emulator => $type::mul_add(self, a, b),
            });
            float!(sqrt(self: Self) -> Self = on! {
                gpu => core::$type::math::sqrt(self),
                emulator => $type::sqrt(self),
            });
            float!(abs(self: Self) -> Self = $type::abs(self));
            float!(max(self: Self, other: Self) -> Self = $type::max(self, other));
            float!(min(self: Self, other: Self) -> Self = $type::min(self, other));
            float!(is_nan(self: Self) -> bool = $type::is_nan(self));
            float!(exp(self: Self) -> Self = libm::Libm::<$type>::exp(self));
            float!(ln(self: Self) -> Self = libm::Libm::<$type>::log(self));
            float!(tanh(self: Self) -> Self = libm::Libm::<$type>::tanh(self));
            float!(powf(self: Self, exponent: Self) -> Self = libm::Libm::<$type>::pow(self, exponent));
            float!(fast_exp(self: Self) -> Self = $fast_exp(self));
            float!(fast_div(self: Self, divisor: Self) -> Self = $fast_div(self, divisor));
        }
    };
    ($name:ident($($parameter:ident: $kind:ty),+) -> $result:ty = $body:expr) => {
        #[inline(always)]
        fn $name($($parameter: $kind),+) -> $result {
            $body
        }
    };
}

float!(f32, approximate_exp, approximate_div);
float!(f64, branchless_exp, Div::div);

#[inline(always)]
fn approximate_exp(x: f32) -> f32 {
    let exponent = x * core::f32::consts::LOG2_E;
    let power: f32;
    on! {
        // SAFETY: arithmetic on registers.
        gpu => unsafe {
            core::arch::asm!("ex2.approx.ftz.f32 {}, {};", out(reg32) power, in(reg32) exponent, options(pure, nomem))
        },
        emulator => power = exponent.exp2(),
    }
    power
}

#[inline(always)]
fn approximate_div(dividend: f32, divisor: f32) -> f32 {
    let reciprocal: f32;
    on! {
        // SAFETY: arithmetic on registers.
        gpu => unsafe {
            core::arch::asm!("rcp.approx.ftz.f32 {}, {};", out(reg32) reciprocal, in(reg32) divisor, options(pure, nomem))
        },
        emulator => reciprocal = divisor.recip(),
    }
    dividend * reciprocal
}

#[inline(always)]
fn branchless_exp(x: f64) -> f64 {
    use core::f64::consts::{LN_2, LOG2_E};
    const LN_2_REST: f64 = 2.319_046_813_846_299_6e-17;
    // Past ±1000 the result is 0 or ∞ anyway. NaN passes through.
    let x = x.clamp(-1000.0, 1000.0);
    // eˣ = 2ⁿ·eʳ, with |r| ≤ ln 2 / 2, where 14 terms of the series are enough.
    let n = (x * LOG2_E + 2048.5) as i32 - 2048;
    let r = GpuFloat::mul_add(f64::from(-n), LN_2_REST, GpuFloat::mul_add(f64::from(-n), LN_2, x));
    let (mut series, mut factorial) = (0.0, 6_227_020_800.0);
    for term in 0..14 {
        series = GpuFloat::mul_add(series, r, 1.0 / factorial);
        factorial /= f64::from((13 - term).max(1));
    }
    let two_to_the = |n: i32| f64::from_bits(((n + 1023) as u64) << 52);
    series * two_to_the(n / 2) * two_to_the(n - n / 2)
}

/// `__umulhi`: the upper half of a 64-bit product.
#[inline(always)]
pub fn mul_hi(a: u32, b: u32) -> u32 {
    let high;
    on! {
        // SAFETY: arithmetic on registers.
        gpu => unsafe {
            core::arch::asm!("mul.hi.u32 {}, {}, {};", out(reg32) high, in(reg32) a, in(reg32) b, options(pure, nomem))
        },
        emulator => high = ((u64::from(a) * u64::from(b)) >> 32) as u32,
    }
    high
}

#[cfg(test)]
mod tests {
    use super::GpuFloat;

    #[test]
    fn the_quick_f64_exponential_is_nearly_exact() {
        for x in (-7000..7000).map(|tenths| f64::from(tenths) * 0.1003) {
            assert!((x.fast_exp() / x.exp() - 1.0).abs() < 1e-15, "{x}");
        }
        assert_eq!([f64::NEG_INFINITY, 0.0, 800.0].map(f64::fast_exp), [0.0, 1.0, f64::INFINITY]);
        assert!(f64::NAN.fast_exp().is_nan());
    }
}
