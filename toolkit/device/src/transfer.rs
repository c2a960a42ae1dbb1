//! Loads and stores that name their address space. Through a plain pointer rustc would emit
//! generic ones, which are slower.

use core::arch::asm;
use core::mem::{MaybeUninit, transmute_copy};

use bytemuck::Pod;

/// Defines a function that loads a `T` with the widest instructions that fit it.
macro_rules! load {
    ($name:ident, $instruction:literal, $address:ty, $class:ident, $($option:ident),+) => {
        /// # Safety
        /// A `T` lies at `address`, aligned to its size or to 16 bytes.
        #[inline(always)]
        pub unsafe fn $name<T: Pod>(address: $address) -> T {
            const { assert!(size_of::<T>().is_power_of_two() && size_of::<T>() <= 32) };
            let mut w = [0_u32; 8];
            // SAFETY: the caller's promise; any bits are a valid `T`, and the GPU is little-endian.
            unsafe {
                match size_of::<T>() {
                    1 => asm!(concat!($instruction, ".u8 {}, [{}];"),
                        out(reg32) w[0], in($class) address, options($($option),+)),
                    2 => asm!(concat!($instruction, ".u16 {}, [{}];"),
                        out(reg32) w[0], in($class) address, options($($option),+)),
                    4 => asm!(concat!($instruction, ".b32 {}, [{}];"),
                        out(reg32) w[0], in($class) address, options($($option),+)),
                    8 => asm!(concat!($instruction, ".v2.b32 {{{}, {}}}, [{}];"),
                        out(reg32) w[0], out(reg32) w[1], in($class) address, options($($option),+)),
                    size => for chunk in 0..size / 16 {
                        let i = 4 * chunk;
                        asm!(concat!($instruction, ".v4.b32 {{{}, {}, {}, {}}}, [{}];"),
                            out(reg32) w[i], out(reg32) w[i + 1], out(reg32) w[i + 2], out(reg32) w[i + 3],
                            in($class) address + 16 * chunk as $address, options($($option),+));
                    },
                }
                transmute_copy(&w)
            }
        }
    };
}

/// As `load_read_only`, under a predicate: zeros unless `present`.
///
/// # Safety
/// If `present`, a `T` lies at `address`, aligned to its size or to 16 bytes.
#[inline(always)]
pub unsafe fn load_read_only_if<T: Pod>(address: usize, present: bool) -> T {
    const { assert!(matches!(size_of::<T>(), 4 | 8 | 16 | 32)) };
    let mut w = [0_u32; 8];
    // `setp` only hands the flag over: `asm!` has no predicate operands. It is not `pure`, so
    // that loads which were written together stay together.
    macro_rules! load {
        ($operands:literal, $address:expr, $($word:expr),+) => {
            asm!(
                concat!("{{ .reg .pred p; setp.ne.u32 p, {present}, 0; @p ld.global.nc", $operands, ", [{address}]; }}"),
                $(inout(reg32) w[$word],)+
                address = in(reg64) $address, present = in(reg32) u32::from(present),
            )
        };
    }
    // SAFETY: the caller's promise; any bits are a valid `T`, and the GPU is little-endian.
    unsafe {
        match size_of::<T>() {
            4 => load!(".b32 {}", address, 0),
            8 => load!(".v2.b32 {{{}, {}}}", address, 0, 1),
            size => {
                for i in (0..size / 16).map(|chunk| 4 * chunk) {
                    load!(".v4.b32 {{{}, {}, {}, {}}}", address + 4 * i, i, i + 1, i + 2, i + 3);
                }
            }
        }
        transmute_copy(&w)
    }
}

/// Defines a function that stores a `T` with the widest instructions that fit it.
macro_rules! store {
    ($name:ident, $instruction:literal, $address:ty, $class:ident) => {
        /// # Safety
        /// `address` has room for a `T`, and is aligned to its size or to 16 bytes.
        #[inline(always)]
        pub unsafe fn $name<T: Pod>(address: $address, value: T) {
            const { assert!(size_of::<T>().is_power_of_two() && size_of::<T>() <= 32) };
            let mut words = MaybeUninit::<[u32; 8]>::zeroed();
            // SAFETY: the caller's promise; a `T` fits in the words and has no padding.
            unsafe {
                words.as_mut_ptr().cast::<T>().write_unaligned(value);
                let w = words.assume_init();
                match size_of::<T>() {
                    1 => asm!(concat!($instruction, ".u8 [{}], {};"), in($class) address, in(reg32) w[0]),
                    2 => asm!(concat!($instruction, ".u16 [{}], {};"), in($class) address, in(reg32) w[0]),
                    4 => asm!(concat!($instruction, ".b32 [{}], {};"), in($class) address, in(reg32) w[0]),
                    8 => asm!(concat!($instruction, ".v2.b32 [{}], {{{}, {}}};"),
                        in($class) address, in(reg32) w[0], in(reg32) w[1]),
                    size => for chunk in 0..size / 16 {
                        let i = 4 * chunk;
                        asm!(concat!($instruction, ".v4.b32 [{}], {{{}, {}, {}, {}}};"),
                            in($class) address + 16 * chunk as $address,
                            in(reg32) w[i], in(reg32) w[i + 1], in(reg32) w[i + 2], in(reg32) w[i + 3]);
                    },
                }
            }
        }
    };
}

// The runtime takes `.nc` away where launches overlap.
load!(load_read_only, "ld.global.nc", usize, reg64, pure, readonly);
load!(load_global, "ld.global", usize, reg64, nostack);
load!(load_shared, "ld.shared", u32, reg32, nostack);
store!(store_global, "st.global", usize, reg64);
#[cfg(target_feature = "sm_90a")]
store!(store_streaming, "st.global.L1::no_allocate", usize, reg64);
#[cfg(not(target_feature = "sm_90a"))]
pub use store_global as store_streaming;
store!(store_shared, "st.shared", u32, reg32);
