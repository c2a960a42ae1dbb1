//! What a GPU kernel written in Rust calls: the role, and where it has them the names, of
//! `cuda_std`.
//!
//! Compiled for `nvptx64`, each function here is a PTX instruction or two. Compiled for the host,
//! it calls the emulator, so that the same kernel source runs in both places.
//!
//! Nothing is bounds-checked on the GPU. Staying in bounds is part of the contract of a launch,
//! which is `unsafe`; the emulator checks every access.

#![cfg_attr(target_arch = "nvptx64", no_std)]
#![cfg_attr(
    target_arch = "nvptx64",
    feature(asm_experimental_arch, link_llvm_intrinsics, stdarch_nvptx, core_float_math),
    allow(internal_features)
)]
#![allow(clippy::needless_late_init, reason = "the GPU's branch fills the variable from `asm!`")]

/// The first branch on the GPU, the second on the emulator.
macro_rules! on {
    (gpu => $gpu:expr, emulator => $emulator:expr $(,)?) => {
        cfg_select! {
            target_arch = "nvptx64" => { $gpu }
            _ => { $emulator }
        }
    };
}

/// One instruction on 32-bit registers, whose result depends on its operands alone.
#[cfg(target_arch = "nvptx64")]
macro_rules! instruction {
    ($template:expr, $($operand:expr),+) => {{
        let result;
        // SAFETY: arithmetic on registers.
        unsafe {
            core::arch::asm!(
                $template, out(reg32) result, $(in(reg32) $operand,)+ options(pure, nomem),
            )
        };
        result
    }};
}

mod atomic;
mod constant;
mod deprecated;
mod element;
mod entry;
mod global;
mod half_float;
mod math;
#[cfg(target_arch = "nvptx64")]
mod transfer;
mod unroll;

pub mod ampere;
pub mod hopper;
#[doc(hidden)]
pub mod print;
pub mod shared;
pub mod thread;
pub mod warp;

pub use atomic::{Atomic, AtomicInteger};
#[doc(hidden)]
pub use bytemuck::cast;
pub use bytemuck::{Pod, Zeroable};
pub use constant::ConstantArray;
#[allow(deprecated)]
pub use deprecated::follow_previous_launch;
#[doc(hidden)]
pub use element::{DType, Element};
pub use entry::*;
pub use global::{Index, Input, Output, prefetch_l2};
pub use half::{bf16, f16};
pub use half_float::GpuHalf;
pub use math::{FloatType, GpuFloat, mul_hi};
pub use shared::Shared;
pub use unroll::no_unroll;

/// Makes a function a kernel: a PTX entry point, and on the host `name::KERNEL`, the descriptor
/// that a launch takes.
///
/// ```
/// use warpsmith_device::prelude::*;
///
/// #[kernel]
/// pub fn double(x: Input<f32>, y: Output<f32>) {
///     let i = thread::index_1d() as usize;
///     if i < x.len() {
///         // SAFETY: each thread writes its own element.
///         unsafe { y.write(i, 2.0 * x.get(i)) };
///     }
/// }
/// # fn main() { assert_eq!(double::KERNEL.entry().name, "double"); }
/// ```
///
/// Parameters are `Copy`, and `#[repr(C)]` if they are structs or enums. A `&TensorMap` or a
/// [`ConstantArray`] is read where the launch put it.
///
/// A generic kernel is built for each of its `instances`, and its descriptor is
/// `name::kernel::<…>()`. Without that option it has one parameter, `T: GpuFloat`, and is built for
/// `f32` and `f64`. In a parameter's type, write an associated type as `<T as Trait>::Name`.
///
/// | Option | Meaning |
/// |---|---|
/// | `threads = N` | A block has at most N threads: `__launch_bounds__(N)` |
/// | `blocks = N` | N blocks must fit on a multiprocessor, which caps the registers |
/// | `instances(<u32, 64>, <f16, 128>)` | The generic arguments to build it for |
/// | `ampere` | The kernel exists only in the Ampere and Hopper tiers |
/// | `hopper` | The kernel exists only in the Hopper tier |
/// | `starts_early` | The kernel calls [`grid_dependency_sync`] itself, after its set-up |
pub use warpsmith_macros::kernel;

/// `value`, with what the optimiser knows of it forgotten.
///
/// `for i in 0..opaque(n)` stays a loop; any other loop of constant length is unrolled.
/// And what is computed from an opaque value inside a loop stays there, where the optimiser would
/// compute it ahead and hold it in registers, however few are left.
#[inline(always)]
pub fn opaque(value: u32) -> u32 {
    let copy;
    on! {
        // SAFETY: a copy between registers.
        gpu => unsafe { core::arch::asm!("mov.u32 {}, {};", out(reg32) copy, in(reg32) value, options(nomem)) },
        emulator => copy = value,
    }
    copy
}

/// What nearly every kernel uses.
pub mod prelude {
    pub use crate::{
        ConstantArray, GpuFloat, GpuHalf, Input, Output, Shared, kernel, no_unroll, opaque, print,
        println, shared, shared_array, thread, warp,
    };
}

#[cfg(target_arch = "nvptx64")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: a trap ends the launch with an error, and has no other effect.
    unsafe { core::arch::nvptx::trap() }
}
