//! The hardware's approximations, with the errors that the PTX manual allows them. The emulator
//! rounds the true value instead.

macro_rules! approximation {
    ($(#[$doc:meta])* $name:ident, $instruction:literal, $exact:expr) => {
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(x: f32) -> f32 {
            on! {
                gpu => instruction!(concat!($instruction, ".f32 {}, {};"), x),
                emulator => {
                    let flush = |x: f32| match $instruction.ends_with("ftz") && x.is_subnormal() {
                        true => 0.0_f32.copysign(x),
                        false => x,
                    };
                    let exact: fn(f64) -> f64 = $exact;
                    let rounded = flush(exact(flush(x).into()) as f32);
                    #[cfg(test)]
                    let rounded = super::tests::skewed(stringify!($name), rounded);
                    rounded
                },
            }
        }
    };
}

approximation! {
    /// Within 2 units in the last place.
    exp2, "ex2.approx", f64::exp2
}
approximation! {
    /// The same, with subnormal numbers flushed to zero, which saves three instructions.
    exp2_flushed, "ex2.approx.ftz", f64::exp2
}
approximation! {
    /// Within 2⁻²², absolute from 0.5 to 2 and relative elsewhere.
    log2_flushed, "lg2.approx.ftz", f64::log2
}
approximation! {
    /// Within 1 unit in the last place.
    reciprocal_flushed, "rcp.approx.ftz", f64::recip
}
approximation! {
    /// Within 2⁻²²·⁹, relative.
    rsqrt, "rsqrt.approx", |x| x.sqrt().recip()
}
approximation! {
    /// Within 2⁻²⁰·⁵, absolute, from −2π to 2π.
    sin, "sin.approx.ftz", f64::sin
}
approximation! {
    /// Likewise.
    cos, "cos.approx.ftz", f64::cos
}
approximation! {
    /// Within 2⁻¹¹, relative.
    tanh, "tanh.approx", f64::tanh
}
