//! The common functions of an `f32`, in a few instructions each. The polynomials are minimax fits.

use core::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E, PI};

use super::GpuFloat;
use super::special_function_unit as hardware;

/// What rounding took off `LOG2_E` and `LN_2`.
const LOG2_E_REST: f32 = 1.925_963e-8;
const LN_2_REST: f32 = -1.904_654_2e-9;

/// Adding this rounds a small number to a whole one, which is then in the low bits of the sum.
const ROUNDER: f32 = 12_582_912.0;

#[inline(always)]
fn fma(a: f32, b: f32, c: f32) -> f32 {
    GpuFloat::mul_add(a, b, c)
}

/// With the highest power's coefficient first.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    (1..N).fold(coefficients[0], |sum, i| fma(sum, x, coefficients[i]))
}

/// 2ⁿ·2ʳ, where n is about `exponent`, and `rest` gives r for it. Where 2ⁿ would not be a normal
/// number, r takes more, down to 0 or up to ∞.
#[inline(always)]
#[allow(clippy::manual_clamp, reason = "`clamp` would keep a NaN, at more cost")]
fn power_of_two(exponent: f32, rest: impl FnOnce(f32) -> f32) -> f32 {
    let biased = exponent.max(-126.0).min(127.0) + (ROUNDER + 127.0);
    hardware::exp2_flushed(rest(biased - (ROUNDER + 127.0)))
        * f32::from_bits(biased.to_bits() << 23)
}

#[inline(always)]
pub fn exp(x: f32) -> f32 {
    power_of_two(x * LOG2_E, |n| fma(x, LOG2_E_REST, fma(x, LOG2_E, -n)))
}

/// `[2ⁿ⁺ˢ, m − 1]`, where eˣ = 2ⁿ·m and s is `shift`. The hardware's 2ʳ is too rough for m − 1.
#[inline(always)]
fn exp_parts(x: f32, shift: f32) -> [f32; 2] {
    let rounder = ROUNDER + 127.0 + shift;
    let biased = if x.abs() < 0.41 { rounder } else { fma(x, LOG2_E, rounder) };
    let r = fma(rounder - biased, LN_2_REST, fma(rounder - biased, LN_2, x));
    let series = [1.994_332_6e-4, 0.001_396_183_7, 0.008_333_215, 0.041_666_057, 0.166_666_67, 0.5];
    [f32::from_bits(biased.to_bits() << 23), fma(polynomial(r, series) * r, r, r)]
}

#[inline(always)]
pub fn exp_m1(x: f32) -> f32 {
    // The power is halved, since 2¹²⁸ is no `f32`.
    let [half, rest] = exp_parts(x.clamp(-20.0, 89.0), -1.0);
    if x.abs() < 0.41 { rest } else { 2.0 * fma(half, rest, half - 0.5) }.copysign(x)
}

/// `(e^size + sign·e^−size) / 2`
#[inline(always)]
fn hyperbolic(size: f32, sign: f32) -> f32 {
    let [power, rest] = exp_parts(if size > 89.5 { 89.5 } else { size }, -2.0);
    let quarter = fma(power, rest, power);
    fma(quarter, 2.0, 0.125 * sign * hardware::reciprocal_flushed(quarter))
}

#[inline(always)]
pub fn sinh(x: f32) -> f32 {
    let series = [2.817_439_5e-6, 1.983_606_6e-4, 0.008_333_351, 0.166_666_67];
    let (size, square) = (x.abs(), x * x);
    let near_zero = fma(polynomial(square, series) * square, size, size);
    if size < 1.0 { near_zero } else { hyperbolic(size, -1.0) }.copysign(x)
}

#[inline(always)]
pub fn cosh(x: f32) -> f32 {
    hyperbolic(x.abs(), 1.0)
}

/// `[n, m − 1]`, where x = 2ⁿ·m and `least` ≤ m < 2·`least`, for a positive and finite x.
#[inline(always)]
fn decomposed(x: f32, least: f32) -> [f32; 2] {
    let (x, offset) = if x < f32::MIN_POSITIVE { (x * 8_388_608.0, -23.0) } else { (x, 0.0) };
    let exponent = x.to_bits().wrapping_sub(least.to_bits()) & 0xff80_0000;
    let m = f32::from_bits(x.to_bits().wrapping_sub(exponent));
    [fma(exponent as i32 as f32, 1.0 / 8_388_608.0, offset), m - 1.0]
}

/// `[n, ln m]`, likewise.
#[inline(always)]
fn logarithm_parts(x: f32) -> [f32; 2] {
    let [n, t] = decomposed(x, 2.0 / 3.0);
    #[rustfmt::skip]
    let series = [
        -0.128_856_57, 0.139_868_97, -0.121_857_14, 0.140_053_06, -0.166_803_76, 0.200_104_46,
        -0.249_998, 0.333_332_15, -0.5,
    ];
    [n, fma(polynomial(t, series) * t, t, t)]
}

/// `logarithm`, unless x is zero, negative, infinite or NaN.
#[inline(always)]
fn or_special(x: f32, logarithm: f32) -> f32 {
    let special = if x == 0.0 { f32::NEG_INFINITY } else { fma(x, f32::INFINITY, f32::INFINITY) };
    if x > 0.0 && x < f32::INFINITY { logarithm } else { special }
}

#[inline(always)]
pub fn ln(x: f32) -> f32 {
    let [n, rest] = logarithm_parts(x);
    or_special(x, fma(n, LN_2, rest))
}

#[inline(always)]
pub fn ln_1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    let [n, rest] = logarithm_parts(sum);
    // What rounding took off the sum, times the logarithm's slope.
    let rest = fma(x - (sum - 1.0), hardware::reciprocal_flushed(sum), rest);
    or_special(sum, fma(n, LN_2, rest)).copysign(x)
}

#[inline(always)]
pub fn log2(x: f32) -> f32 {
    let [n, rest] = logarithm_parts(x);
    or_special(x, fma(rest, LOG2_E, n))
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let series = [-0.005_899_543_4, 0.020_799_961, -0.053_785_075, 0.133_319_4, -0.333_333];
    let (size, square) = (x.abs(), x * x);
    let near_zero = fma(polynomial(square, series) * square, size, size);
    let power = hardware::exp2_flushed(size * (2.0 * LOG2_E));
    let far = fma(hardware::reciprocal_flushed(power + 1.0), -2.0, 1.0);
    if size < 0.6 { near_zero } else { far }.copysign(x)
}

#[inline(always)]
pub fn erf(x: f32) -> f32 {
    // Those of erf(x) / x − 1 in x², and of log₂(erfc x) / x in x.
    #[rustfmt::skip]
    let [near_zero, far] = [
        [7.806_903e-5, -7.997_853e-4, 0.005_187_162, -0.026_853_347,
            0.112_835_79, -0.376_126_26, 0.128_379_17],
        [-2.038_937_2e-5, 5.082_922e-4, -0.005_431_187, 0.034_661_32,
            -0.153_717_65, -0.916_051_3, -1.628_365_8],
    ];
    let size = x.abs();
    let near_zero = fma(polynomial(x * x, near_zero), size, size);
    let far = 1.0 - hardware::exp2_flushed(polynomial(size, far) * size);
    if size < 1.0 { near_zero } else { far }.copysign(x)
}

#[inline(always)]
pub fn erfc(x: f32) -> f32 {
    // That of erfc(x)·exp(x²)·(1 + 2x) − 1 in (x − 2) / (x + 2).
    #[rustfmt::skip]
    let series = [
        -4.006_101e-4, -0.001_230_371_1, 0.001_313_250_4, 0.008_632_197, -0.008_059_605,
        -0.054_204_5, 0.164_055_27, -0.166_031_39, -0.092_763_975, 0.276_978_4,
    ];
    let size = if x.abs() > 10.2 { 10.2 } else { x.abs() };
    // Each quotient is corrected by its remainder, in which no sum has been rounded.
    let reciprocal = hardware::reciprocal_flushed(size + 2.0);
    let t = (size - 2.0) * reciprocal;
    let fit = polynomial(fma(fma(-t, size, fma(t + 1.0, -2.0, size)), reciprocal, t), series);
    let reciprocal = hardware::reciprocal_flushed(fma(size, 2.0, 1.0));
    let scaled = fma(fit, reciprocal, reciprocal);
    let scaled = fma(fit - scaled + fma(scaled, -2.0 * size, 1.0), reciprocal, scaled);
    let square = size * size;
    let [power, rest] = exp_parts(-square, 32.0);
    let rest = fma(fma(-size, size, square), 1.0 + rest, rest);
    let tail = fma(scaled, rest, scaled) * power * (1.0 / 4_294_967_296.0);
    if x < 0.0 { 2.0 - tail } else { tail }
}

/// The quarter turns in x, and the angle that is left.
#[inline(always)]
fn reduced(x: f32) -> (u32, f32) {
    if x.abs() > 100_000.0 {
        return reduced_exactly(x);
    }
    let rounded = fma(x, FRAC_2_PI, ROUNDER);
    let parts = [FRAC_PI_2, -4.371_139e-8, -1.715_124_5e-15];
    (rounded.to_bits(), (0..3).fold(x, |rest, i| fma(ROUNDER - rounded, parts[i], rest)))
}

/// Payne and Hanek's way: of 2/π it takes only the bits that reach the last two of x·2/π's whole
/// part.
#[inline(always)]
fn reduced_exactly(x: f32) -> (u32, f32) {
    // 2²⁴⁰·2/π
    const HIGH: u128 = 0xa2f9_836e_4e44_1529_fc27_57d1_f534;
    const LOW: u128 = 0xddc0_db62_9599_3c43_9041_fe51_63ab_debb;
    if x.is_infinite() {
        return (0, f32::NAN);
    }
    let (exponent, mantissa) = (x.to_bits() >> 23 & 0xff, x.to_bits() & 0x7f_ffff | 0x80_0000);
    let shift = 264 - exponent;
    let turns = (HIGH << (128 - shift) | LOW >> shift).wrapping_mul(mantissa.into());
    let turns = if x < 0.0 { turns.wrapping_neg() } else { turns };
    let angle =
        (turns >> 62) as i64 as f64 * (core::f64::consts::FRAC_PI_2 / (1_u128 << 64) as f64);
    ((turns.wrapping_add(1 << 125) >> 126) as u32, angle as f32)
}

#[inline(always)]
pub fn sin_cos(x: f32) -> (f32, f32) {
    let (quarters, angle) = reduced(x);
    let square = angle * angle;
    let sin = fma(
        polynomial(square, [-1.950_679_7e-4, 0.008_332_102, -0.166_666_54]) * square,
        angle,
        angle,
    );
    let cos = polynomial(square, [2.443_066_5e-5, -0.001_388_730_1, 0.041_666_646, -0.5, 1.0]);
    let (sin, cos) = if quarters & 1 == 0 { (sin, cos) } else { (cos, -sin) };
    if quarters & 2 == 0 { (sin, cos) } else { (-sin, -cos) }
}

#[inline(always)]
pub fn tan(x: f32) -> f32 {
    let (sin, cos) = sin_cos(x);
    sin / cos
}

/// Within about half a unit, for zero or a normal number.
#[inline(always)]
fn root(x: f32) -> f32 {
    let reciprocal = hardware::rsqrt(x.max(f32::MIN_POSITIVE));
    let root = x * reciprocal;
    fma(fma(-root, root, x), 0.5 * reciprocal, root)
}

/// The arcsine of a size up to a half. Past that, half of the arccosine.
#[inline(always)]
fn small_asin(size: f32) -> f32 {
    let series = [0.042_218_566, 0.024_147_602, 0.045_477_1, 0.074_952_416, 0.166_667_54];
    let far = fma(size, -0.5, 0.5);
    let (sine, square) = if size > 0.5 { (root(far), far) } else { (size, size * size) };
    if size > 1.0 { f32::NAN } else { fma(polynomial(square, series) * square, sine, sine) }
}

#[inline(always)]
pub fn asin(x: f32) -> f32 {
    let angle = small_asin(x.abs());
    if x.abs() > 0.5 { fma(angle, -2.0, FRAC_PI_2) } else { angle }.copysign(x)
}

#[inline(always)]
pub fn acos(x: f32) -> f32 {
    let angle = small_asin(x.abs()).copysign(x);
    if x.abs() > 0.5 { fma(angle, 2.0, if x < 0.0 { PI } else { 0.0 }) } else { FRAC_PI_2 - angle }
}

#[inline(always)]
pub fn cbrt(x: f32) -> f32 {
    let is_tiny = x.abs() < 1e-30;
    let size = if is_tiny { x.abs() * 16_777_216.0 } else { x.abs() };
    let guess = hardware::exp2_flushed(hardware::log2_flushed(size) * (1.0 / 3.0));
    // One step of Newton's method.
    let root =
        fma(fma(size, hardware::reciprocal_flushed(guess * guess), -guess), 1.0 / 3.0, guess);
    if x + x == x { x } else { if is_tiny { root / 256.0 } else { root }.copysign(x) }
}

#[inline(always)]
pub fn hypot(x: f32, y: f32) -> f32 {
    // A power of two near the larger keeps the squares in range, and its reciprocal is normal too.
    let more = x.abs().max(y.abs());
    let power = more.to_bits() & 0x7e00_0000 | 0x0080_0000;
    let [x, y] = [x, y].map(|side| side * f32::from_bits(0x7f00_0000 - power));
    if more == f32::INFINITY { more } else { root(fma(x, x, y * y)) * f32::from_bits(power) }
}

/// For x from 0 to 1.
#[inline(always)]
fn small_atan(x: f32) -> f32 {
    #[rustfmt::skip]
    let series = [
        0.002_975_537, -0.016_585_084, 0.043_560_09, -0.075_811_54,
        0.106_792_23, -0.142_142_85, 0.199_941_47, -0.333_331_67,
    ];
    fma(polynomial(x * x, series) * (x * x), x, x)
}

#[inline(always)]
pub fn atan(x: f32) -> f32 {
    let is_steep = x.abs() > 1.0;
    let angle = small_atan(if is_steep { hardware::reciprocal_flushed(x.abs()) } else { x.abs() });
    if is_steep { FRAC_PI_2 - angle } else { angle }.copysign(x)
}

#[inline(always)]
pub fn atan2(y: f32, x: f32) -> f32 {
    let is_steep = y.abs() > x.abs();
    let (less, more) = if is_steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    // Two zeros or two infinities would give NaN.
    let angle = small_atan(if less == more { f32::from(more != 0.0) } else { less / more });
    let angle = if is_steep { FRAC_PI_2 - angle } else { angle };
    if x.is_sign_negative() { PI - angle } else { angle }.copysign(y)
}

/// The logarithm of a positive and finite x, as a sum of two, with about 29 bits.
#[inline(always)]
fn long_log2(x: f32) -> [f32; 2] {
    // With s = (m − 1) / (m + 1), ln m = 2·(s + s³/3 + s⁵/5 + …).
    let [n, t] = decomposed(x, FRAC_1_SQRT_2);
    let reciprocal = hardware::reciprocal_flushed(t + 2.0);
    let s = t * reciprocal;
    let s_rest = fma(-s, t, fma(-2.0, s, t)) * reciprocal;
    let series = polynomial(s * s, [11.0, 9.0, 7.0, 5.0, 3.0].map(f32::recip));
    let rest = fma(s * s, fma(series, s, s_rest), s_rest);
    let high = fma(s, 2.0 * LOG2_E, n);
    let low = fma(s, 2.0 * LOG2_E, n - high);
    let low = fma(rest, 2.0 * LOG2_E, fma(s, 2.0 * LOG2_E_REST, low));
    [high + low, low - (high + low - high)]
}

#[inline(always)]
pub fn powf(x: f32, y: f32) -> f32 {
    let [high, low] = long_log2(x.abs());
    let exponent = or_special(x.abs(), high) * y;
    let size = match exponent.abs() < 200.0 {
        true => power_of_two(exponent, |n| fma(low, y, fma(high, y, -n))),
        false => hardware::exp2_flushed(exponent),
    };
    let size = if y == 0.0 || x == 1.0 || x == -1.0 && !y.is_nan() { 1.0 } else { size };
    let is_whole = GpuFloat::trunc(y) == y;
    if x < 0.0 && x.is_finite() && !is_whole {
        return f32::NAN;
    }
    let is_odd = is_whole && GpuFloat::trunc(0.5 * y) != 0.5 * y;
    if is_odd { size.copysign(x) } else { size }
}
