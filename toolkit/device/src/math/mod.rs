//! Floating-point functions, which `core` lacks or LLVM cannot lower to PTX.

mod single;
mod special_function_unit;
#[cfg(test)]
mod tests;

use core::f32::consts::{LN_2, LOG2_E, LOG10_E};
use core::ops::{Add, AddAssign, Div, Mul, MulAssign, Neg, Sub, SubAssign};

use libm::Libm;

use self::special_function_unit as hardware;
use crate::Element;

pub(crate) mod sealed {
    pub trait Sealed {}
    impl Sealed for f32 {}
    impl Sealed for f64 {}
    impl Sealed for half::bf16 {}
    impl Sealed for half::f16 {}
}

/// `f32` or `f64`. Host code that is generic over the two can name this without taking on the
/// methods of [`GpuFloat`].
pub trait FloatType: Element<Accumulator = Self> {}

impl FloatType for f32 {}
impl FloatType for f64 {}

/// `f32` or `f64`, with `std`'s method names.
///
/// The GPU and the emulator give the same bits for arithmetic, square roots and rounding. The other
/// functions keep to an error on both, in units in the last place (ulp) of an `f32`. On a plain `f32`
/// the emulator calls `std`'s method of the same name, which keeps to it too.
///
/// Those of an `f64` come from the `libm` crate. They are within 4 ulp, and take
/// some hundred instructions.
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
    /// The whole number at or below it.
    fn floor(self) -> Self;
    /// The whole number at or above it.
    fn ceil(self) -> Self;
    /// The whole number toward zero.
    fn trunc(self) -> Self;
    /// `roundf`: the nearest whole number, with ties away from zero.
    fn round(self) -> Self;
    /// `rintf`: the nearest whole number, with ties to the even one.
    fn round_ties_even(self) -> Self;
    /// `1 / √self`, within 2 ulp.
    fn rsqrt(self) -> Self;
    /// `e` to this power, within 4 ulp.
    fn exp(self) -> Self;
    /// 2 to this power, within 4 ulp.
    fn exp2(self) -> Self;
    /// `exp(self) − 1`, within 4 ulp.
    fn exp_m1(self) -> Self;
    /// The natural logarithm, within 1 ulp.
    fn ln(self) -> Self;
    /// The logarithm to base 2, within 2 ulp.
    fn log2(self) -> Self;
    /// The logarithm to base 10, within 3 ulp.
    fn log10(self) -> Self;
    /// `ln(1 + self)`, within 4 ulp.
    fn ln_1p(self) -> Self;
    /// The sine, within 2 ulp.
    fn sin(self) -> Self;
    /// The cosine, within 2 ulp.
    fn cos(self) -> Self;
    /// The tangent, within 4 ulp.
    fn tan(self) -> Self;
    /// The arcsine, within 4 ulp.
    fn asin(self) -> Self;
    /// The arccosine, within 4 ulp.
    fn acos(self) -> Self;
    /// The arctangent, within 3 ulp.
    fn atan(self) -> Self;
    /// The hyperbolic sine, within 4 ulp.
    fn sinh(self) -> Self;
    /// The hyperbolic cosine, within 4 ulp.
    fn cosh(self) -> Self;
    /// The hyperbolic tangent, within 4 ulp.
    fn tanh(self) -> Self;
    /// The cube root, within 4 ulp.
    fn cbrt(self) -> Self;
    /// The error function, within 2 ulp. Call it as `GpuFloat::erf(x)`: `std` has reserved the name.
    fn erf(self) -> Self;
    /// `1 − erf(self)`, within 4 ulp. Call it likewise.
    fn erfc(self) -> Self;
    /// The sine and the cosine, for the price of one.
    fn sin_cos(self) -> (Self, Self);
    /// The angle of the point (`x`, `self`), within 3 ulp.
    fn atan2(self, x: Self) -> Self;
    /// The distance of the point (`self`, `other`) from zero, within 4 ulp.
    fn hypot(self, other: Self) -> Self;
    /// `self` to the power of `exponent`, within 6 ulp.
    fn powf(self, exponent: Self) -> Self;
    /// The size of `self` with the sign of `sign`.
    fn copysign(self, sign: Self) -> Self;
    /// `__expf`: for `f32`, two instructions, with a relative error near 2·10⁻⁷·(2 + |x|). For `f64`,
    /// twenty, and nearly exact.
    fn fast_exp(self) -> Self;
    /// `__fdividef`: for `f32`, two instructions, within two units in the last place while the
    /// divisor's size is between 2⁻¹²⁶ and 2¹²⁶.
    fn fast_div(self, divisor: Self) -> Self;
    /// `__logf`: for `f32`, two instructions, within 4·10⁻⁷ from 0.5 to 2, and 6 ulp elsewhere. A
    /// subnormal number counts as zero.
    fn fast_ln(self) -> Self;
    /// `__powf`: for `f32`, three instructions, with a relative error near 4·10⁻⁷·(1 + |exponent| +
    /// |log₂ result|). `self` is positive.
    fn fast_powf(self, exponent: Self) -> Self;
    /// `__sinf`: for `f32`, two instructions, within 10⁻⁶ from −2π to 2π.
    fn fast_sin(self) -> Self;
    /// `__cosf`, likewise.
    fn fast_cos(self) -> Self;
    /// `__tanhf`: for `f32`, one instruction, with a relative error of 5·10⁻⁴.
    fn fast_tanh(self) -> Self;
}

/// Defines methods, each as its name, its parameters and its body.
macro_rules! methods {
    ($($name:ident($($parameter:ident $(: $kind:ty)?),+) -> $result:ty = $body:expr;)+) => {$(
        #[inline(always)]
        fn $name($($parameter $(: $kind)?),+) -> $result {
            $body
        }
    )+};
}

/// Methods that are one instruction, which `core` has as an unstable function.
macro_rules! native {
    ($type:ident; $($name:ident($($parameter:ident),*))+) => {
        methods! {$(
            $name(self: Self $(, $parameter: Self)*) -> Self = on! {
                gpu => core::$type::math::$name(self $(, $parameter)*),
                emulator => $type::$name(self $(, $parameter)*),
            };
        )+}
    };
}

macro_rules! from_libm {
    ($($name:ident = $function:ident($($parameter:ident),*))+) => {
        methods! {$(
            $name(self: Self $(, $parameter: Self)*) -> Self =
                Libm::<Self>::$function(self $(, $parameter)*);
        )+}
    };
}

/// What the two types have alike.
macro_rules! common {
    ($type:ident) => {
        const ZERO: Self = 0.0;
        const ONE: Self = 1.0;
        const NEG_INFINITY: Self = $type::NEG_INFINITY;

        native!($type; mul_add(a, b) sqrt() floor() ceil() trunc() round() round_ties_even());
        methods! {
            from_f64(value: f64) -> Self = value as $type;
            from_u32(value: u32) -> Self = value as $type;
            to_f64(self) -> f64 = self.into();
            abs(self) -> Self = $type::abs(self);
            max(self, other: Self) -> Self = $type::max(self, other);
            min(self, other: Self) -> Self = $type::min(self, other);
            copysign(self, sign: Self) -> Self = $type::copysign(self, sign);
            is_nan(self) -> bool = $type::is_nan(self);
        }
    };
}

impl GpuFloat for f32 {
    common!(f32);
    methods! {
        rsqrt(self) -> Self = hardware::rsqrt(self);
        exp(self) -> Self = single::exp(self);
        exp2(self) -> Self = hardware::exp2(self);
        ln(self) -> Self = single::ln(self);
        log2(self) -> Self = single::log2(self);
        log10(self) -> Self = single::ln(self) * LOG10_E;
        sin_cos(self) -> (Self, Self) = single::sin_cos(self);
        sin(self) -> Self = single::sin_cos(self).0;
        cos(self) -> Self = single::sin_cos(self).1;
        tan(self) -> Self = single::tan(self);
        atan(self) -> Self = single::atan(self);
        atan2(self, x: Self) -> Self = single::atan2(self, x);
        powf(self, exponent: Self) -> Self = single::powf(self, exponent);
        tanh(self) -> Self = single::tanh(self);
        erf(self) -> Self = single::erf(self);
        erfc(self) -> Self = single::erfc(self);
        exp_m1(self) -> Self = single::exp_m1(self);
        ln_1p(self) -> Self = single::ln_1p(self);
        asin(self) -> Self = single::asin(self);
        acos(self) -> Self = single::acos(self);
        sinh(self) -> Self = single::sinh(self);
        cosh(self) -> Self = single::cosh(self);
        cbrt(self) -> Self = single::cbrt(self);
        hypot(self, other: Self) -> Self = single::hypot(self, other);
        fast_exp(self) -> Self = hardware::exp2_flushed(self * LOG2_E);
        fast_div(self, divisor: Self) -> Self = self * hardware::reciprocal_flushed(divisor);
        fast_ln(self) -> Self = hardware::log2_flushed(self) * LN_2;
        fast_powf(self, exponent: Self) -> Self =
            hardware::exp2_flushed(exponent * hardware::log2_flushed(self));
        fast_sin(self) -> Self = hardware::sin(self);
        fast_cos(self) -> Self = hardware::cos(self);
        fast_tanh(self) -> Self = hardware::tanh(self);
    }
}

impl GpuFloat for f64 {
    common!(f64);
    from_libm! {
        exp = exp() exp2 = exp2() ln = log() log2 = log2() log10 = log10() erf = erf()
        sin = sin() cos = cos() tan = tan() tanh = tanh()
        exp_m1 = expm1() ln_1p = log1p() cbrt = cbrt() hypot = hypot(other)
        asin = asin() acos = acos() sinh = sinh() cosh = cosh() erfc = erfc()
        atan = atan() atan2 = atan2(x) powf = pow(exponent)
        fast_ln = log() fast_powf = pow(exponent) fast_sin = sin() fast_cos = cos() fast_tanh = tanh()
    }
    methods! {
        rsqrt(self) -> Self = 1.0 / GpuFloat::sqrt(self);
        sin_cos(self) -> (Self, Self) = libm::sincos(self);
        fast_exp(self) -> Self = branchless_exp(self);
        fast_div(self, divisor: Self) -> Self = self / divisor;
    }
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
    on! {
        gpu => instruction!("mul.hi.u32 {}, {}, {};", a, b),
        emulator => ((u64::from(a) * u64::from(b)) >> 32) as u32,
    }
}
