//! The C library's math: an instruction where the GPU has one, and otherwise the `libm` crate's.

use core::f32::consts::{LN_2, LOG2_10, LOG2_E, LOG10_2};

use libm::Libm;

/// An intrinsic on the GPU, and on the host what computes the same.
macro_rules! instruction {
    ($name:expr, $arguments:tt -> $result:ty, $host:expr) => {{
        #[cfg(target_arch = "nvptx64")]
        let result = intrinsic!($name, $arguments -> $result);
        #[cfg(not(target_arch = "nvptx64"))]
        let result = $host;
        result
    }};
}

/// Pairs of an `f64` and an `f32` function, each with the name that `libm` has for it.
macro_rules! from_libm {
    ($arguments:tt: $($double:ident $single:ident),*) => {
        $(from_libm!(@one $double f64 $arguments); from_libm!(@one $single f32 $arguments);)*
    };
    (@one $name:ident $float:ident ($($argument:ident),*)) => {
        export! { "__nv_": $name($($argument: $float),*) -> $float = libm::$name($($argument),*); }
    };
}

from_libm! { (x):
    acos acosf, asin asinf, asinh asinhf, atan atanf, atanh atanhf, cbrt cbrtf,
    cos cosf, cosh coshf, erf erff, erfc erfcf, exp expf, exp10 exp10f, exp2 exp2f, expm1 expm1f,
    j0 j0f, j1 j1f, lgamma lgammaf, log logf, log10 log10f, log1p log1pf, log2 log2f, sin sinf,
    sinh sinhf, tan tanf, tanh tanhf, tgamma tgammaf, y0 y0f, y1 y1f
}

from_libm! { (x, y):
    atan2 atan2f, fdim fdimf, fmod fmodf, hypot hypotf, nextafter nextafterf, pow powf,
    remainder remainderf
}

// `libm`'s take no notice of the sign.
export! { "__nv_":
    acosh(x: f64) -> f64 = if x < 1.0 { f64::NAN } else { libm::acosh(x) };
    acoshf(x: f32) -> f32 = if x < 1.0 { f32::NAN } else { libm::acoshf(x) };
}

/// The functions that differ between `f64` and `f32` only in their names, which come first.
macro_rules! for_each_float {
    ($float:ident: $ceil:ident $copysign:ident $fabs:ident $floor:ident $fma:ident $fmax:ident
     $fmin:ident $frexp:ident $ilogb:ident $is_finite:ident $is_infinite:ident $is_nan:ident
     $jn:ident $ldexp:ident $llrint:ident $llround:ident $logb:ident $modf:ident $nan:ident
     $nearbyint:ident $powi:ident $rcbrt:ident $remquo:ident $rint:ident $round:ident $rsqrt:ident
     $scalbn:ident $signbit:ident $sincos:ident $sqrt:ident $trunc:ident $yn:ident) => {
        for_each_float!(@instructions $float:
            $ceil(x) ceil, $floor(x) floor, $fma(x, y, z) fma, $nearbyint(x) rint, $rint(x) rint,
            $round(x) round, $sqrt(x) sqrt, $trunc(x) trunc
        );
        export! { "__nv_":
            $copysign(x: $float, sign: $float) -> $float = x.copysign(sign);
            $fabs(x: $float) -> $float = x.abs();
            $fmax(x: $float, y: $float) -> $float = x.max(y);
            $fmin(x: $float, y: $float) -> $float = x.min(y);
            $is_finite(x: $float) -> i32 = x.is_finite().into();
            $is_infinite(x: $float) -> i32 = x.is_infinite().into();
            $is_nan(x: $float) -> i32 = x.is_nan().into();
            $signbit(x: $float) -> i32 = x.is_sign_negative().into();
            $nan(_tag: *mut i8) -> $float = $float::NAN;
            $ilogb(x: $float) -> i32 = Libm::<$float>::ilogb(x);
            $logb(x: $float) -> $float = match x.abs() {
                0.0 => $float::NEG_INFINITY,
                size if size.is_finite() => Libm::<$float>::ilogb(x) as $float,
                other => other,
            };
            $ldexp(x: $float, exponent: i32) -> $float = Libm::<$float>::scalbn(x, exponent);
            $scalbn(x: $float, exponent: i32) -> $float = Libm::<$float>::scalbn(x, exponent);
            $llrint(x: $float) -> i64 = Libm::<$float>::rint(x) as i64;
            $llround(x: $float) -> i64 = Libm::<$float>::round(x) as i64;
            $jn(order: i32, x: $float) -> $float = Libm::<$float>::jn(order, x);
            $yn(order: i32, x: $float) -> $float = Libm::<$float>::yn(order, x);
            $rcbrt(x: $float) -> $float = 1.0 / Libm::<$float>::cbrt(x);
            $rsqrt(x: $float) -> $float = 1.0 / $sqrt(x);
            $powi(x: $float, exponent: i32) -> $float = {
                let (mut power, mut square, mut bits) = (1.0, x, exponent.unsigned_abs());
                while bits != 0 {
                    power *= if bits & 1 == 1 { square } else { 1.0 };
                    (square, bits) = (square * square, bits >> 1);
                }
                if exponent < 0 { 1.0 / power } else { power }
            };
            $frexp(x: $float, exponent: *mut i32) -> $float =
                second_to(exponent, Libm::<$float>::frexp(x));
            $modf(x: $float, whole: *mut $float) -> $float =
                second_to(whole, Libm::<$float>::modf(x));
            $remquo(x: $float, y: $float, quotient: *mut i32) -> $float =
                second_to(quotient, Libm::<$float>::remquo(x, y));
            $sincos(x: $float, sine: *mut $float, cosine: *mut $float) =
                (*sine, *cosine) = Libm::<$float>::sincos(x);
        }
    };
    (@instructions $float:ident: $($name:ident($($argument:ident),*) $operation:ident),*) => {
        export! { "__nv_": $(
            $name($($argument: $float),*) -> $float = instruction!(
                concat!(stringify!($operation), ".", stringify!($float)),
                ($($argument: $float),*) -> $float,
                Libm::<$float>::$operation($($argument),*)
            );
        )* }
    };
}

for_each_float! { f64:
    ceil copysign fabs floor fma fmax fmin frexp ilogb isfinited isinfd isnand jn ldexp llrint llround
    logb modf nan nearbyint powi rcbrt remquo rint round rsqrt scalbn signbitd sincos sqrt trunc yn
}

for_each_float! { f32:
    ceilf copysignf fabsf floorf fmaf fmaxf fminf frexpf ilogbf finitef isinff isnanf jnf ldexpf
    llrintf llroundf logbf modff nanf nearbyintf powif rcbrtf remquof rintf roundf rsqrtf scalbnf
    signbitf sincosf sqrtf truncf ynf
}

/// Returns the first of a pair, and stores the second.
///
/// # Safety
/// `place` may be written.
unsafe fn second_to<A, B>(place: *mut B, (first, second): (A, B)) -> A {
    // SAFETY: the caller's promise.
    unsafe { place.write(second) };
    first
}

fn approximate_exp2(x: f32) -> f32 {
    instruction!("nvvm.ex2.approx.f32", (x: f32) -> f32, libm::exp2f(x))
}

fn approximate_log2(x: f32) -> f32 {
    instruction!("nvvm.lg2.approx.f", (x: f32) -> f32, libm::log2f(x))
}

fn approximate_sin(x: f32) -> f32 {
    instruction!("nvvm.sin.approx.f", (x: f32) -> f32, libm::sinf(x))
}

fn approximate_cos(x: f32) -> f32 {
    instruction!("nvvm.cos.approx.f", (x: f32) -> f32, libm::cosf(x))
}

fn approximate_div(x: f32, y: f32) -> f32 {
    instruction!("nvvm.div.approx.f", (x: f32, y: f32) -> f32, x / y)
}

export! { "__nv_":
    fast_expf(x: f32) -> f32 = approximate_exp2(x * LOG2_E);
    fast_exp10f(x: f32) -> f32 = approximate_exp2(x * LOG2_10);
    fast_logf(x: f32) -> f32 = approximate_log2(x) * LN_2;
    fast_log2f(x: f32) -> f32 = approximate_log2(x);
    fast_log10f(x: f32) -> f32 = approximate_log2(x) * LOG10_2;
    fast_powf(x: f32, y: f32) -> f32 = approximate_exp2(y * approximate_log2(x));
    fast_sinf(x: f32) -> f32 = approximate_sin(x);
    fast_cosf(x: f32) -> f32 = approximate_cos(x);
    fast_tanf(x: f32) -> f32 = approximate_div(approximate_sin(x), approximate_cos(x));
    fast_fdividef(x: f32, y: f32) -> f32 = approximate_div(x, y);
    fast_sincosf(x: f32, sine: *mut f32, cosine: *mut f32) =
        (*sine, *cosine) = (approximate_sin(x), approximate_cos(x));
    saturatef(x: f32) -> f32 = if x > 0.0 { x.min(1.0) } else { 0.0 };
    frsqrt_rn(x: f32) -> f32 = (1.0 / libm::sqrt(x.into())) as f32;
}
