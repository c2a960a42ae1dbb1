//! What `cuda_std` expects of its compiler: the attribute `nvvm_internal`, and `asm!` in every scope.
//! This is the root of a crate for the GPU, which `wrapper` compiles.

#![no_std]
#![feature(allow_internal_unstable, macro_attr, specialization)]

pub use core::arch::asm;
use core::mem::transmute_copy;

/// `#[kernel]`, `#[address_space]` and `#[externally_visible]` all expand to this attribute.
#[macro_export]
macro_rules! nvvm_internal {
    attr(kernel $hints:tt) (
        $(#[$($attribute:tt)*])*
        $visibility:vis unsafe extern "C" fn $name:ident $(<$($lifetime:lifetime),*>)?
        ($($parameters:tt)*) $(-> ())? $body:block
    ) => {
        $crate::entry_point! {
            [$(#[$($attribute)*])* $visibility] $name [$($($lifetime),*)?]
            { unsafe fn $name $(<$($lifetime),*>)? ($($parameters)*) $body }
            [] $($parameters)*
        }
    };
    // `shared.rs` moves the statics of this section to shared memory.
    attr(addrspace(3i32)) ($($item:tt)*) => { #[unsafe(link_section = "shared")] $($item)* };
    attr(addrspace(5i32)) ($($item:tt)*) => {
        ::core::compile_error!("warpsmith's back end has no `address_space(local)`: use a local variable");
        $($item)*
    };
    attr(kernel $hints:tt) ($($item:tt)*) => {
        ::core::compile_error!("a kernel is an `unsafe fn` that returns nothing and is generic over no type");
    };
    // Constants stay in global memory, and a `#[no_mangle]` function is visible anyway.
    attr($($other:tt)*) ($($item:tt)*) => { $($item)* };
}

/// Collects the parameters' types, skipping their patterns, and wraps the kernel in an entry point.
#[macro_export]
#[allow_internal_unstable(abi_ptx)]
macro_rules! entry_point {
    ([$($head:tt)*] $name:ident [$($lifetime:tt)*] { $($kernel:tt)* }
     [$($first:ident $second:ident $type:ty;)*]) => {
        #[allow(improper_ctypes_definitions)]
        $($head)* unsafe extern "ptx-kernel" fn $name<$($lifetime)*>($(
            $first: <$type as $crate::Parameter>::First,
            $second: <$type as $crate::Parameter>::Second,
        )*) {
            #[inline(always)]
            $($kernel)*
            unsafe { $name($(<$type as $crate::Parameter>::join($first, $second)),*) }
        }
    };
    ($head:tt $name:ident $lifetimes:tt $kernel:tt [$($done:tt)*]
     $pattern:tt : $type:ty $(, $($rest:tt)*)?) => {
        $crate::entry_point! {
            $head $name $lifetimes $kernel [$($done)* __first __second $type;] $($($rest)*)?
        }
    };
    ($head:tt $name:ident $lifetimes:tt $kernel:tt $done:tt $skipped:tt $($rest:tt)*) => {
        $crate::entry_point! { $head $name $lifetimes $kernel $done $($rest)* }
    };
}

/// rust-cuda passes a slice as two parameters, where rustc would pass one of 16 bytes. So every
/// parameter becomes two, and rustc drops the second where that is `()`.
pub trait Parameter {
    type First;
    type Second;

    /// Its arguments' types are left open, since an elided lifetime is another one each time that
    /// the macro repeats it.
    ///
    /// # Safety
    /// The two are what a launch passed for this parameter.
    unsafe fn join<A, B>(first: A, second: B) -> Self;
}

impl<T> Parameter for T {
    default type First = T;
    default type Second = ();

    #[inline(always)]
    default unsafe fn join<A, B>(first: A, _: B) -> T {
        // SAFETY: `A` is `T`.
        unsafe { transmute_copy(&first) }
    }
}

impl<'a, T> Parameter for &'a [T] {
    /// A reference tells LLVM that nothing writes the slice, which allows `ld.global.nc`.
    type First = &'a [T; 0];
    type Second = usize;

    #[inline(always)]
    unsafe fn join<A, B>(start: A, len: B) -> Self {
        // SAFETY: `A` is `First` and `B` is `Second`; the rest is the caller's promise.
        unsafe { core::slice::from_raw_parts(transmute_copy(&start), transmute_copy(&len)) }
    }
}
