//! Loads and stores that name their address space. Through a plain pointer rustc would emit
//! generic ones, which are slower.

use core::arch::asm;

use bytemuck::Pod;

/// The bytes of the widest instruction that moves a `T`, in one piece or several.
const fn width<T>() -> usize {
    1 << (size_of::<T>() | 16).trailing_zeros()
}

/// Gives `work` the offset of each. Around a single one, a loop would change how the caller's own
/// loops are compiled.
#[inline(always)]
fn for_each_piece<T>(mut work: impl FnMut(usize)) {
    match const { size_of::<T>() / width::<T>() } {
        1 => work(0),
        pieces => (0..pieces).for_each(|piece| work(piece * width::<T>())),
    }
}

/// Defines a function that loads a `T` with the widest instructions that fit it.
macro_rules! load {
    ($name:ident, $instruction:literal, $address:ty, $class:ident, $($option:ident),+) => {
        /// # Safety
        /// A `T` lies at `address`, aligned to its [`width`].
        #[inline(always)]
        pub unsafe fn $name<T: Pod>(address: $address) -> T {
            let mut value = T::zeroed();
            for_each_piece::<T>(|offset| {
                let (address, mut w) = (address + offset as $address, [0_u32; 4]);
                // SAFETY: the caller's promise; any bits are a valid `T`, and the GPU is
                // little-endian.
                unsafe {
                    match width::<T>() {
                        1 => asm!(concat!($instruction, ".u8 {}, [{}];"),
                            out(reg32) w[0], in($class) address, options($($option),+)),
                        2 => asm!(concat!($instruction, ".u16 {}, [{}];"),
                            out(reg32) w[0], in($class) address, options($($option),+)),
                        4 => asm!(concat!($instruction, ".b32 {}, [{}];"),
                            out(reg32) w[0], in($class) address, options($($option),+)),
                        8 => asm!(concat!($instruction, ".v2.b32 {{{}, {}}}, [{}];"),
                            out(reg32) w[0], out(reg32) w[1], in($class) address, options($($option),+)),
                        _ => asm!(concat!($instruction, ".v4.b32 {{{}, {}, {}, {}}}, [{}];"),
                            out(reg32) w[0], out(reg32) w[1], out(reg32) w[2], out(reg32) w[3],
                            in($class) address, options($($option),+)),
                    }
                    let piece = (&raw mut value).cast::<u8>().add(offset);
                    piece.copy_from_nonoverlapping(w.as_ptr().cast(), width::<T>());
                }
            });
            value
        }
    };
}

/// As `load_read_only`, under a predicate: zeros unless `present`.
///
/// # Safety
/// If `present`, a `T` lies at `address`, aligned to its [`width`].
#[inline(always)]
pub unsafe fn load_read_only_if<T: Pod>(address: usize, present: bool) -> T {
    let mut value = T::zeroed();
    for_each_piece::<T>(|offset| {
        let mut w = [0_u32; 4];
        // `setp` only hands the flag over: `asm!` has no predicate operands. It is not `pure`, so
        // that loads which were written together stay together.
        macro_rules! load {
            ($operands:literal, $($word:expr),+) => {
                asm!(
                    concat!(
                        "{{ .reg .pred p; setp.ne.u32 p, {present}, 0; ",
                        "@p ld.global.nc", $operands, ", [{address}]; }}",
                    ),
                    $(inout(reg32) w[$word],)+
                    address = in(reg64) address + offset, present = in(reg32) u32::from(present),
                )
            };
        }
        // SAFETY: the caller's promise; any bits are a valid `T`, and the GPU is little-endian.
        unsafe {
            match width::<T>() {
                1 => load!(".u8 {}", 0),
                2 => load!(".u16 {}", 0),
                4 => load!(".b32 {}", 0),
                8 => load!(".v2.b32 {{{}, {}}}", 0, 1),
                _ => load!(".v4.b32 {{{}, {}, {}, {}}}", 0, 1, 2, 3),
            }
            let piece = (&raw mut value).cast::<u8>().add(offset);
            piece.copy_from_nonoverlapping(w.as_ptr().cast(), width::<T>());
        }
    });
    value
}

/// Defines a function that stores a `T` with the widest instructions that fit it.
macro_rules! store {
    ($name:ident, $instruction:literal, $address:ty, $class:ident) => {
        /// # Safety
        /// `address` has room for a `T`, and is aligned to its [`width`].
        #[inline(always)]
        pub unsafe fn $name<T: Pod>(address: $address, value: T) {
            for_each_piece::<T>(|offset| {
                let (address, mut w) = (address + offset as $address, [0_u32; 4]);
                // SAFETY: the caller's promise; a `T` has no padding.
                unsafe {
                    let piece = (&raw const value).cast::<u8>().add(offset);
                    piece.copy_to_nonoverlapping(w.as_mut_ptr().cast(), width::<T>());
                    match width::<T>() {
                        1 => asm!(concat!($instruction, ".u8 [{}], {};"), in($class) address, in(reg32) w[0]),
                        2 => asm!(concat!($instruction, ".u16 [{}], {};"), in($class) address, in(reg32) w[0]),
                        4 => asm!(concat!($instruction, ".b32 [{}], {};"), in($class) address, in(reg32) w[0]),
                        8 => asm!(concat!($instruction, ".v2.b32 [{}], {{{}, {}}};"),
                            in($class) address, in(reg32) w[0], in(reg32) w[1]),
                        _ => asm!(concat!($instruction, ".v4.b32 [{}], {{{}, {}, {}, {}}};"),
                            in($class) address,
                            in(reg32) w[0], in(reg32) w[1], in(reg32) w[2], in(reg32) w[3]),
                    }
                }
            });
        }
    };
}

// The runtime takes `.nc` away where launches overlap.
load!(load_read_only, "ld.global.nc", usize, reg64, pure, readonly);
load!(load_global, "ld.global", usize, reg64, nostack);
load!(load_parameter, "ld.param", usize, reg64, pure, nomem);
load!(load_shared, "ld.shared", u32, reg32, nostack);
store!(store_global, "st.global", usize, reg64);
#[cfg(target_feature = "sm_90a")]
store!(store_streaming, "st.global.L1::no_allocate", usize, reg64);
#[cfg(not(target_feature = "sm_90a"))]
pub use store_global as store_streaming;
store!(store_shared, "st.shared", u32, reg32);
