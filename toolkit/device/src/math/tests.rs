//! The error bounds must hold on any card, so these tests make the hardware as bad as it may be.

use std::cell::Cell;

use super::GpuFloat;

thread_local! {
    static SKEW: Cell<i32> = const { Cell::new(0) };
}

/// A rounded result, moved as far as its instruction's error allows.
pub fn skewed(instruction: &str, rounded: f32) -> f32 {
    let units = match instruction {
        "exp2" | "exp2_flushed" => 2,
        "reciprocal_flushed" | "rsqrt" => 1,
        _ => 0,
    };
    let moved = f32::from_bits(rounded.to_bits().wrapping_add_signed(units * SKEW.get()));
    // Just below a power of two, the units are half as large as those of what it rounds to.
    let is_power_of_two = rounded.to_bits() << 9 == 0;
    if rounded.is_normal() && moved.is_normal() && !is_power_of_two { moved } else { rounded }
}

/// In units of the last place of the true value.
fn error(found: f32, exact: f64) -> f64 {
    if found == exact as f32 || found.is_nan() && exact.is_nan() {
        return 0.0;
    }
    // ∞ is the next number after the greatest.
    let [found, exact] =
        [found.into(), exact].map(|x: f64| x.clamp(-128_f64.exp2(), 128_f64.exp2()));
    let power = f64::from_bits(exact.abs().max(f32::MIN_POSITIVE.into()).to_bits() >> 52 << 52);
    let error = (found - exact).abs() / (power * f64::from(f32::EPSILON));
    if error.is_nan() { f64::INFINITY } else { error }
}

#[test]
fn each_function_of_an_f32_keeps_its_bound() {
    type Row = (&'static str, fn(f32) -> f32, fn(f64) -> f64, f64);
    let functions: [Row; 20] = [
        ("exp", GpuFloat::exp, f64::exp, 4.0),
        ("exp2", GpuFloat::exp2, f64::exp2, 4.0),
        ("ln", GpuFloat::ln, f64::ln, 1.0),
        ("log2", GpuFloat::log2, f64::log2, 2.0),
        ("log10", GpuFloat::log10, f64::log10, 3.0),
        ("tanh", GpuFloat::tanh, f64::tanh, 4.0),
        ("erf", GpuFloat::erf, libm::erf, 2.0),
        ("sin", GpuFloat::sin, f64::sin, 2.0),
        ("cos", GpuFloat::cos, f64::cos, 2.0),
        ("tan", GpuFloat::tan, f64::tan, 4.0),
        ("atan", GpuFloat::atan, f64::atan, 3.0),
        ("erfc", GpuFloat::erfc, libm::erfc, 4.0),
        ("exp_m1", GpuFloat::exp_m1, f64::exp_m1, 4.0),
        ("ln_1p", GpuFloat::ln_1p, f64::ln_1p, 4.0),
        ("asin", GpuFloat::asin, f64::asin, 4.0),
        ("acos", GpuFloat::acos, f64::acos, 4.0),
        ("sinh", GpuFloat::sinh, f64::sinh, 4.0),
        ("cosh", GpuFloat::cosh, f64::cosh, 4.0),
        ("cbrt", GpuFloat::cbrt, f64::cbrt, 4.0),
        ("rsqrt", GpuFloat::rsqrt, |x| x.sqrt().recip(), 2.0),
    ];
    let special = [0.0, -0.0, 1.0, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::NAN, 1e-45];
    let all = (0..=u32::MAX).step_by(20_011).map(f32::from_bits);
    let everyday = (-100_000..100_000).map(|i| i as f32 * 1.0e-4);
    let inputs = Vec::from_iter(all.chain(everyday).chain(special));
    for (name, function, exact, bound) in functions {
        for skew in [-1, 0, 1] {
            SKEW.set(skew);
            let errors = inputs.iter().map(|&x| (error(function(x), exact(x.into())), x));
            let (worst, x) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            assert!(worst <= bound, "{name}({x:e}) is off by {worst} with a skew of {skew}");
        }
    }
}

#[test]
fn each_function_of_two_keeps_its_bound() {
    let sizes = [0.0, 1e-45, 1e-30, 0.3, 0.5, 1.0, 2.0, 3.0, 9.5, 1e30, f32::INFINITY, f32::NAN];
    let special = Vec::from_iter(sizes.into_iter().flat_map(|size| [size, -size]));
    let special = special.iter().flat_map(|&a| special.iter().map(move |&b| (a, b)));
    // Powers from 2⁻¹⁵⁰ to 2¹³⁰, of bases near 1 above all, where the logarithm's error counts most.
    let powers = (1..400_000).map(|i| {
        let spread = if i % 4 == 0 { 240.0 } else { 2.0 };
        let base = (spread * ((f64::from(i) * 0.618_033_988_75).fract() - 0.5)).exp2() as f32;
        (base, ((i % 2801) as f32 / 10.0 - 150.0) / base.log2())
    });
    for (a, b) in special.chain(powers) {
        for skew in [-1, 0, 1] {
            SKEW.set(skew);
            let power = error(GpuFloat::powf(a, b), f64::from(a).powf(b.into()));
            let angle = error(GpuFloat::atan2(b, a), f64::from(b).atan2(a.into()));
            assert!(power <= 6.0 && angle <= 3.0, "of {a:e} and {b:e}, off by {power} and {angle}");
            let length = error(GpuFloat::hypot(a, b), f64::from(a).hypot(b.into()));
            assert!(length <= 4.0, "hypot({a:e}, {b:e}) is off by {length}");
        }
    }
}

#[test]
fn the_quick_f64_exponential_is_nearly_exact() {
    for x in (-7000..7000).map(|tenths| f64::from(tenths) * 0.1003) {
        assert!((x.fast_exp() / x.exp() - 1.0).abs() < 1e-15, "{x}");
    }
    assert_eq!([f64::NEG_INFINITY, 0.0, 800.0].map(f64::fast_exp), [0.0, 1.0, f64::INFINITY]);
    assert!(f64::NAN.fast_exp().is_nan());
}
