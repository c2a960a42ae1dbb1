//! Arithmetic and conversions in a stated rounding mode. Each is one instruction, which is never
//! fused with another. The host has no such modes, so the emulator lacks these.

// Here and not in lib.rs, so that the host's build counts this file among its sources.
#![cfg(target_arch = "nvptx64")]

/// Defines `NAME_rd`, `_rn`, `_ru` and `_rz`. LLVM's name has the mode between `$before` and
/// `$after`.
macro_rules! in_each_mode {
    ($($name:ident $arguments:tt -> $result:ty = $before:literal $after:literal $(with $setup:stmt)?;)*) => {$(
        in_each_mode!(@one $name "_rd" $arguments $result, concat!($before, ".rm", $after), $($setup)?);
        in_each_mode!(@one $name "_rn" $arguments $result, concat!($before, ".rn", $after), $($setup)?);
        in_each_mode!(@one $name "_ru" $arguments $result, concat!($before, ".rp", $after), $($setup)?);
        in_each_mode!(@one $name "_rz" $arguments $result, concat!($before, ".rz", $after), $($setup)?);
    )*};
    (@one $name:ident $mode:literal ($($argument:ident: $type:ty),*) $result:ty, $llvm:expr, $($setup:stmt)?) => {
        const _: () = {
            #[unsafe(export_name = concat!("__nv_", stringify!($name), $mode))]
            #[linkage = "linkonce_odr"]
            extern "C" fn $name($($argument: $type),*) -> $result {
                $($setup)?
                intrinsic!(concat!("nvvm.", $llvm), ($($argument: $type),*) -> $result)
            }
        };
    };
}

in_each_mode! {
    fadd(x: f32, y: f32) -> f32 = "add" ".f";
    fsub(x: f32, y: f32) -> f32 = "add" ".f" with let y = -y;
    fmul(x: f32, y: f32) -> f32 = "mul" ".f";
    fdiv(x: f32, y: f32) -> f32 = "div" ".f";
    fmaf(x: f32, y: f32, z: f32) -> f32 = "fma" ".f";
    frcp(x: f32) -> f32 = "rcp" ".f";
    fsqrt(x: f32) -> f32 = "sqrt" ".f";

    dadd(x: f64, y: f64) -> f64 = "add" ".d";
    dmul(x: f64, y: f64) -> f64 = "mul" ".d";
    ddiv(x: f64, y: f64) -> f64 = "div" ".d";
    fma(x: f64, y: f64, z: f64) -> f64 = "fma" ".d";
    drcp(x: f64) -> f64 = "rcp" ".d";
    dsqrt(x: f64) -> f64 = "sqrt" ".d";

    double2float(x: f64) -> f32 = "d2f" "";
    double2int(x: f64) -> i32 = "d2i" "";
    double2uint(x: f64) -> i32 = "d2ui" "";
    double2ll(x: f64) -> i64 = "d2ll" "";
    double2ull(x: f64) -> i64 = "d2ull" "";
    float2int(x: f32) -> i32 = "f2i" "";
    float2uint(x: f32) -> i32 = "f2ui" "";
    float2ll(x: f32) -> i64 = "f2ll" "";
    float2ull(x: f32) -> i64 = "f2ull" "";
    int2float(x: i32) -> f32 = "i2f" "";
    uint2float(x: i32) -> f32 = "ui2f" "";
    ll2float(x: i64) -> f32 = "ll2f" "";
    ull2float(x: i64) -> f32 = "ull2f" "";
    ll2double(x: i64) -> f64 = "ll2d" "";
    ull2double(x: i64) -> f64 = "ull2d" "";
}

export! { "__nv_":
    float2half_rn(x: f32) -> i16 = (x as f16).to_bits() as i16;
    half2float(bits: i16) -> f32 = f16::from_bits(bits as u16) as f32;
}
