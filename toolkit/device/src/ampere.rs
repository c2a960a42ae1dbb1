//! Tensor cores for 16-bit floats and TF32, and asynchronous copies, for kernels marked `#[kernel(ampere)]`.
//!
//! All 32 lanes of a warp call [`mma_sync`] and [`load_matrices`] together. Their operands are made
//! of 8×8 matrices, of which lane `4g + t` holds a pair: columns `2t` and `2t + 1` of row `g`.

#[cfg(target_arch = "nvptx64")]
use core::arch::asm;

use bytemuck::{Pod, cast};
#[cfg(not(target_arch = "nvptx64"))]
use warpsmith_emulator::{async_copy, async_copy::Direction, memory::Access, mma, tensor_core};

use crate::{GpuHalf, Input, Shared};

/// `mma.sync.m16n8k16`: `sums += a·bᵀ`, where `a` is 16×16, `b` is 8×16 and `sums` is 16×8.
///
/// The 8×8 matrices start at these rows and columns:
///
/// | | 0 | 1 | 2 | 3 |
/// |---|---|---|---|---|
/// | `a` | (0, 0) | (8, 0) | (0, 8) | (8, 8) |
/// | `b` | (0, 0) | (0, 8) | | |
/// | pairs of `sums` | (0, 0) | (8, 0) | | |
#[inline(always)]
#[track_caller]
pub fn mma_sync<H: GpuHalf>(sums: &mut [f32; 4], a: [[H; 2]; 4], b: [[H; 2]; 2]) {
    let (a, b): ([u32; 4], [u32; 2]) = (cast(a), cast(b));
    #[cfg(target_arch = "nvptx64")]
    macro_rules! mma {
        ($types:literal) => {
            // SAFETY: arithmetic on registers; that all lanes come here is the launch's contract.
            unsafe {
                asm!(
                    concat!("mma.sync.aligned.m16n8k16.row.col.f32.", $types, ".f32"),
                    "{{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};",
                    inout(reg32) sums[0], inout(reg32) sums[1], inout(reg32) sums[2], inout(reg32) sums[3],
                    in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3],
                    in(reg32) b[0], in(reg32) b[1],
                    options(nomem),
                )
            }
        };
    }
    on! {
        gpu => if H::IS_BF16 { mma!("bf16.bf16") } else { mma!("f16.f16") },
        emulator => mma::mma_half(sums, a, b, |word| H::widen_pair(cast(word))),
    }
}

/// One instruction, whose operands are all in registers of one class.
#[cfg(target_arch = "nvptx64")]
macro_rules! mma_m16n8k8 {
    ($types:literal, $class:ident, $sums:ident, $a:ident, $b:ident) => {
        // SAFETY: arithmetic on registers; that all lanes come here is the launch's contract.
        unsafe {
            core::arch::asm!(
                concat!("mma.sync.aligned.m16n8k8.row.col.", $types),
                "{{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};",
                inout($class) $sums[0], inout($class) $sums[1], inout($class) $sums[2], inout($class) $sums[3],
                in($class) $a[0], in($class) $a[1], in($class) $a[2], in($class) $a[3],
                in($class) $b[0], in($class) $b[1],
                options(nomem),
            )
        }
    };
}
#[cfg(target_arch = "nvptx64")]
pub(crate) use mma_m16n8k8;

/// `mma.sync.m16n8k8`: `sums += a·bᵀ`, where `a` is 16×8, `b` is 8×8 and `sums` is 16×8.
///
/// Lane `4g + t` holds these elements, as (row, column):
///
/// | | 0 | 1 | 2 | 3 |
/// |---|---|---|---|---|
/// | `a` | (g, t) | (g + 8, t) | (g, t + 4) | (g + 8, t + 4) |
/// | `b` | (g, t) | (g, t + 4) | | |
/// | `sums` | (g, 2t) | (g, 2t + 1) | (g + 8, 2t) | (g + 8, 2t + 1) |
///
/// The operands are truncated to TF32; [`round_to_tf32`] first halves
/// the error and takes away its bias.
#[inline(always)]
#[track_caller]
pub fn mma_tf32(sums: &mut [f32; 4], a: [f32; 4], b: [f32; 2]) {
    on! {
        gpu => mma_m16n8k8!("f32.tf32.tf32.f32", reg32, sums, a, b),
        emulator => mma::mma_tf32(sums, a, b),
    }
}

/// The nearest value with TF32's 11 significant bits. Left alone, tensor cores would truncate. A tie goes to the even
/// one in the Hopper tier, and elsewhere away from zero.
#[inline(always)]
pub fn round_to_tf32(value: f32) -> f32 {
    on! {
        gpu => cfg_select! {
            target_feature = "sm_90a" => instruction!("cvt.rn.tf32.f32 {}, {};", value),
            _ => instruction!("cvt.rna.tf32.f32 {}, {};", value),
        },
        emulator => tensor_core::round_to_tf32(value),
    }
}

/// Two values rounded to bfloat16, as the bits of one word.
#[inline(always)]
pub fn pack_bf16(upper: f32, lower: f32) -> f32 {
    on! {
        gpu => instruction!("cvt.rn.bf16x2.f32 {}, {}, {};", upper, lower),
        emulator => f32::from_bits(tensor_core::pack_bf16(upper, lower)),
    }
}

/// The lower or the `upper` 16 bits of two words as one, the first's below the second's: `prmt`.
#[doc(hidden)]
#[inline(always)]
pub fn pair_halves([first, second]: [f32; 2], upper: bool) -> f32 {
    on! {
        gpu => instruction!("prmt.b32 {}, {}, {}, {};", first, second, if upper { 0x7632 } else { 0x5410 }),
        emulator => crate::cast([first, second].map(|word| crate::cast::<f32, [u16; 2]>(word)[usize::from(upper)])),
    }
}

/// `max.NaN`: the greater, or NaN if either is. `f32::max` would give the other one.
#[inline(always)]
pub fn max_nan(a: f32, b: f32) -> f32 {
    on! {
        gpu => instruction!("max.NaN.f32 {}, {}, {};", a, b),
        emulator => if a.is_nan() || b.is_nan() { f32::NAN } else { a.max(b) },
    }
}

/// `min.NaN`: the lesser, or NaN if either is.
#[inline(always)]
pub fn min_nan(a: f32, b: f32) -> f32 {
    on! {
        gpu => instruction!("min.NaN.f32 {}, {}, {};", a, b),
        emulator => if a.is_nan() || b.is_nan() { f32::NAN } else { a.min(b) },
    }
}

/// `ldmatrix.x4`: four 8×8 matrices. Lane `8m + r` says where row `r` of matrix `m` starts, at a
/// multiple of 16 bytes. Every tier has it.
#[inline(always)]
#[track_caller]
pub fn load_matrices<H: GpuHalf>(tile: Shared<H>, row_start: u32) -> [[H; 2]; 4] {
    cast(load_words::<H, false>(tile, row_start))
}

/// `ldmatrix.x4.trans`: as [`load_matrices`], with each matrix transposed.
#[inline(always)]
#[track_caller]
pub fn load_matrices_transposed<H: GpuHalf>(tile: Shared<H>, row_start: u32) -> [[H; 2]; 4] {
    cast(load_words::<H, true>(tile, row_start))
}

/// As [`load_matrices`], where a row has four elements, and lane `4g + t` gets element `t` of row `g`.
#[inline(always)]
#[track_caller]
pub fn load_f32_matrices(tile: Shared<f32>, row_start: u32) -> [f32; 4] {
    cast(load_words::<f32, false>(tile, row_start))
}

#[inline(always)]
#[track_caller]
fn load_words<T: Pod, const TRANSPOSED: bool>(tile: Shared<T>, row_start: u32) -> [u32; 4] {
    #[cfg(target_arch = "nvptx64")]
    macro_rules! ldmatrix {
        ($transposed:literal) => {{
            let mut w = [0; 4];
            // SAFETY: the launch's contract keeps the access in bounds.
            unsafe {
                asm!(
                    concat!("ldmatrix.sync.aligned.m8n8.x4", $transposed, ".shared.b16 {{{}, {}, {}, {}}}, [{}];"),
                    out(reg32) w[0], out(reg32) w[1], out(reg32) w[2], out(reg32) w[3],
                    in(reg32) tile.address(row_start),
                )
            };
            w
        }};
    }
    on! {
        gpu => if TRANSPOSED { ldmatrix!(".trans") } else { ldmatrix!("") },
        emulator => {
            let row = tile.cast::<u8>().get_vector::<16>(row_start as usize * size_of::<T>());
            mma::load_matrices(cast(row), TRANSPOSED)
        },
    }
}

/// `cp.async`: starts to copy `N` elements, which are 4, 8 or 16 bytes and aligned to that. Unless
/// `present`, it reads nothing, whatever the index, and writes zeros.
#[inline(always)]
#[track_caller]
pub fn copy_async<T: Pod, const N: usize>(
    from: Input<T>,
    (from_index, present): (u32, bool),
    to: Shared<T>,
    to_index: u32,
) {
    const { assert!(matches!(size_of::<[T; N]>(), 4 | 8 | 16)) };
    on! {
        // SAFETY: bounds are the launch's contract; with a size of zero nothing is read.
        gpu => unsafe {
            asm!(
                "cp.async.ca.shared.global [{}], [{}], {size}, {};",
                in(reg32) to.address(to_index), in(reg64) from.address(from_index),
                in(reg32) if present { size_of::<[T; N]>() as u32 } else { 0 },
                size = const size_of::<[T; N]>(),
            )
        },
        emulator => copy_elements::<T, N>(from, (from_index, present), to, to_index),
    }
}

/// `cp.async.cg`: as [`copy_async`] for 16 bytes, which it keeps out of L1.
#[inline(always)]
#[track_caller]
pub fn copy_async_past_l1<T: Pod>(
    from: Input<T>,
    access: (u32, bool),
    to: Shared<T>,
    to_index: u32,
) {
    on! {
        // SAFETY: as in `copy_async`.
        gpu => unsafe {
            asm!(
                "cp.async.cg.shared.global [{}], [{}], 16, {};",
                in(reg32) to.address(to_index), in(reg64) from.address(access.0),
                in(reg32) if access.1 { 16_u32 } else { 0 },
            )
        },
        emulator => match size_of::<T>() {
            1 => copy_elements::<T, 16>(from, access, to, to_index),
            2 => copy_elements::<T, 8>(from, access, to, to_index),
            4 => copy_elements::<T, 4>(from, access, to, to_index),
            8 => copy_elements::<T, 2>(from, access, to, to_index),
            _ => copy_elements::<T, 1>(from, access, to, to_index),
        },
    }
    const { assert!(16_usize.is_multiple_of(size_of::<T>())) };
}

#[cfg(not(target_arch = "nvptx64"))]
#[inline(always)]
#[track_caller]
fn copy_elements<T: Pod, const N: usize>(
    from: Input<T>,
    (from_index, present): (u32, bool),
    to: Shared<T>,
    to_index: u32,
) {
    async_copy::require(Direction::ToShared);
    let values = if present { from.get_vector(from_index) } else { [T::zeroed(); N] };
    // SAFETY: the access was checked.
    unsafe { to.checked::<N>(to_index, Access::Copy).write_unaligned(values) }
}

/// `cp.async.commit_group`: this thread's copies since the last call become a group.
#[inline(always)]
#[track_caller]
pub fn commit_copies() {
    on! {
        // SAFETY: it touches no memory.
        gpu => unsafe { asm!("cp.async.commit_group;") },
        emulator => async_copy::commit(Direction::ToShared),
    }
}

/// `cp.async.wait_group`: waits for all of this thread's groups but the last `PENDING`. Other threads
/// see those copies after a barrier that follows.
#[inline(always)]
#[track_caller]
pub fn wait_for_copies<const PENDING: usize>() {
    on! {
        // SAFETY: it only waits.
        gpu => unsafe { asm!("cp.async.wait_group {};", const PENDING) },
        emulator => async_copy::wait(Direction::ToShared, PENDING),
    }
}
