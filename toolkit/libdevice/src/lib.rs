//! The functions that `cuda_std` declares and leaves to NVIDIA's compiler: `__nvvm_*` for threads and
//! barriers, and libdevice's `__nv_*` for math. `warpsmith-nvvm` links this crate into every module.
//! On the host it supplies the same math to kernels on the emulator.

#![no_std]
#![cfg_attr(
    target_arch = "nvptx64",
    feature(f16, link_llvm_intrinsics, linkage),
    allow(internal_features)
)]

/// The root file of this crate, for the back end to compile.
#[doc(hidden)]
#[cfg(not(target_arch = "nvptx64"))]
pub const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/lib.rs");

/// Defines each function under its name with `$prefix` before it. With this linkage a module keeps
/// only those that it calls.
macro_rules! export {
    ($prefix:literal: $($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[unsafe(export_name = concat!($prefix, stringify!($name)))]
        #[cfg_attr(target_arch = "nvptx64", linkage = "linkonce_odr")]
        #[allow(unused_unsafe, reason = "most take no pointer")]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: as in C, each pointer that the caller passes may be written.
            unsafe { $body }
        }
    )*};
}

/// Calls an LLVM intrinsic that takes any values.
#[cfg(target_arch = "nvptx64")]
macro_rules! intrinsic {
    ($name:expr, ($($argument:ident: $type:ty),*) -> $result:ty) => {{
        unsafe extern "C" {
            #[link_name = concat!("llvm.", $name)]
            safe fn intrinsic($($argument: $type),*) -> $result;
        }
        intrinsic($($argument),*)
    }};
}

mod integers;
mod math;
mod rounding;
mod special;
mod threads;
