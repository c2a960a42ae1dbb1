//! The functions of libdevice that the C library lacks. All are computed in `f64`.

use core::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI, SQRT_2};

use libm::{erf, erfc, exp, fma, fmod, log, rint, sincos, sqrt};

/// Newton's method doubles the digits with each; the first guesses below have at least one.
const NEWTON_STEPS: usize = 7;

/// `sin(πx)` and `cos(πx)`. The reduction to a quarter turn is exact, so zeros are too.
fn sin_cos_pi(x: f64) -> (f64, f64) {
    let x = fmod(x, 2.0);
    let quarters = rint(2.0 * x);
    let (sine, cosine) = sincos(PI * (x - 0.5 * quarters));
    match quarters as i32 & 3 {
        0 => (sine, cosine),
        1 => (cosine, -sine),
        2 => (-sine, -cosine),
        _ => (-cosine, sine),
    }
}

/// `exp(x²)·erfc(x)`.
fn scaled_erfc(x: f64) -> f64 {
    if x > 12.0 {
        // The asymptotic series, whose thirteenth term is below the rounding error here.
        let ratio = 0.5 / x / x;
        let series = (1..=12).rev().fold(1.0, |rest, n| 1.0 - f64::from(2 * n - 1) * ratio * rest);
        return 0.5 * FRAC_2_SQRT_PI / x * series;
    }
    // What the square loses in rounding would be magnified by the exponential.
    let square = x * x;
    let lost = if square.is_finite() { fma(x, x, -square) } else { 0.0 };
    exp(square) * (1.0 + lost) * erfc(x)
}

fn inverse_erf(y: f64) -> f64 {
    if y.abs() > 0.5 {
        return inverse_erfc(1.0 - y.abs()).copysign(y);
    }
    let step = |x: f64, _| x - (erf(x) - y) * exp(x * x) / FRAC_2_SQRT_PI;
    (0..NEWTON_STEPS).fold(y / FRAC_2_SQRT_PI, step)
}

fn inverse_erfc(y: f64) -> f64 {
    match y {
        0.5..=1.5 => inverse_erf(1.0 - y),
        0.0 | 2.0 => f64::INFINITY.copysign(1.0 - y),
        _ => {
            // Solves for the tail's logarithm, which neither underflows nor flattens out.
            let wanted = log(y.min(2.0 - y));
            let step = |x: f64, _| {
                let scaled = scaled_erfc(x);
                x + (log(scaled) - x * x - wanted) * scaled / FRAC_2_SQRT_PI
            };
            (0..NEWTON_STEPS).fold(sqrt(-wanted), step).copysign(1.0 - y)
        }
    }
}

macro_rules! in_both_widths {
    ($($double:ident $single:ident ($x:ident) = $body:expr;)*) => {
        export! { "__nv_": $(
            $double($x: f64) -> f64 = $body;
            $single($x: f32) -> f32 = {
                let $x = f64::from($x);
                $body as f32
            };
        )* }
    };
}

in_both_widths! {
    sinpi sinpif(x) = sin_cos_pi(x).0;
    cospi cospif(x) = sin_cos_pi(x).1;
    erfcx erfcxf(x) = scaled_erfc(x);
    erfinv erfinvf(y) = inverse_erf(y);
    erfcinv erfcinvf(y) = inverse_erfc(y);
    normcdf normcdff(x) = 0.5 * erfc(-x * FRAC_1_SQRT_2);
    normcdfinv normcdfinvf(y) = -SQRT_2 * inverse_erfc(2.0 * y);
}

export! { "__nv_":
    sincospi(x: f64, sine: *mut f64, cosine: *mut f64) = (*sine, *cosine) = sin_cos_pi(x);
    sincospif(x: f32, sine: *mut f32, cosine: *mut f32) = {
        let wide = sin_cos_pi(x.into());
        (*sine, *cosine) = (wide.0 as f32, wide.1 as f32)
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_close(value: f64, expected: f64) {
        assert!((value / expected - 1.0).abs() < 1e-14, "{value} is not {expected}");
    }

    #[test]
    fn the_inverses_undo_the_error_functions() {
        for x in [1e-300, 1e-8, 0.1, 0.476, 0.478, 1.0, -0.3, -1.2] {
            assert_close(inverse_erf(erf(x)), x);
        }
        for x in [0.1, 0.476, 0.478, 1.0, 3.0, 11.9, 12.1, 26.0, -0.3, -1.2] {
            assert_close(inverse_erfc(erfc(x)), x);
        }
        assert_eq!([1.0, -1.0].map(inverse_erf), [f64::INFINITY, f64::NEG_INFINITY]);
        assert_eq!([0.0, 1.0, 2.0].map(inverse_erfc), [f64::INFINITY, 0.0, f64::NEG_INFINITY]);
        assert!([-0.1, 2.1, f64::NAN].map(inverse_erfc).iter().all(|x| x.is_nan()));
        assert!(inverse_erf(1.1).is_nan());
    }

    #[test]
    fn the_scaled_error_function_holds_on_both_sides_of_its_series() {
        // These squares are exact.
        for x in [-3.0, 0.0, 1.0, 12.0, 12.5, 20.0] {
            assert_close(scaled_erfc(x), exp(x * x) * erfc(x));
        }
        assert_close(scaled_erfc(1e200), 0.5 * FRAC_2_SQRT_PI / 1e200);
        assert_eq!([f64::INFINITY, f64::NEG_INFINITY].map(scaled_erfc), [0.0, f64::INFINITY]);
    }

    #[test]
    fn half_turns_are_exact_however_many() {
        for turns in [0.0, -6.0, 1e15] {
            let values = [0.0, 0.5, 1.0, 1.5].map(|x| sin_cos_pi(turns + x));
            assert_eq!(values, [(0.0, 1.0), (1.0, 0.0), (0.0, -1.0), (-1.0, 0.0)]);
        }
        assert_close(sin_cos_pi(-7.0 / 6.0).0, 0.5);
        assert_close(sin_cos_pi(2.0 / 3.0).1, -0.5);
    }
}
