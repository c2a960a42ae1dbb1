//! Tensor cores for 16-bit floats, and asynchronous copies, for kernels marked `#[kernel(ampere)]`.
//!
//! All 32 lanes of a warp call [`mma_sync`] and [`load_matrices`] together. Their operands are made
//! of 8×8 matrices, of which lane `4g + t` holds a pair: columns `2t` and `2t + 1` of row `g`.

#[cfg(target_arch = "nvptx64")]
use core::arch::asm;

use bytemuck::{Pod, cast};
#[cfg(not(target_arch = "nvptx64"))]
use warpsmith_emulator::{async_copy, memory::Access, mma};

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

#[inline(always)]
#[track_caller]
pub(crate) fn load_words<T: Pod, const TRANSPOSED: bool>(
    tile: Shared<T>,
    row_start: u32,
) -> [u32; 4] {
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
        // SAFETY: the access was checked.
        emulator => unsafe {
            async_copy::require();
            let values = if present { from.get_vector(from_index) } else { [T::zeroed(); N] };
            to.checked::<N>(to_index, Access::Copy).write_unaligned(values)
        },
    }
}

/// `cp.async.commit_group`: this thread's copies since the last call become a group.
#[inline(always)]
#[track_caller]
pub fn commit_copies() {
    on! {
        // SAFETY: it touches no memory.
        gpu => unsafe { asm!("cp.async.commit_group;") },
        emulator => async_copy::commit(),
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
        emulator => async_copy::wait(PENDING),
    }
}
