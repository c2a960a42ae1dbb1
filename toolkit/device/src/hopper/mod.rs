//! The H100's own instructions, for kernels marked `#[kernel(hopper)]`.
//!
//! Tiles in shared memory have rows of 32 `f32` and the 128-byte swizzle (see [`swizzled`]), which
//! is what TMA writes and the tensor cores read. They start at multiples of 1024 bytes.

mod barrier;
mod copy;

pub mod mma;
pub mod wgmma;

pub use barrier::Barrier;
pub use copy::{TensorMap, commit_stores, copy_async, fence_async_proxy, wait_for_stores};

/// The elements in a row of a tile.
pub const TILE_WIDTH: u32 = 32;

/// Where a tile keeps an element. Each row has its groups of four in another order, so that a
/// column lies in eight different banks.
#[inline(always)]
pub fn swizzled(row: u32, column: u32) -> u32 {
    row * TILE_WIDTH + (column ^ (row % 8 * 4))
}

/// Gives up this warpgroup's registers beyond `N` a thread.
#[inline(always)]
pub fn release_registers<const N: u32>() {
    #[cfg(target_arch = "nvptx64")]
    // SAFETY: ptxas keeps the code that follows within the count.
    unsafe {
        core::arch::asm!("setmaxnreg.dec.sync.aligned.u32 {};", const N);
    }
}

/// Waits until other warpgroups have released enough for this one to have `N` registers a thread.
#[inline(always)]
pub fn claim_registers<const N: u32>() {
    #[cfg(target_arch = "nvptx64")]
    // SAFETY: the new registers are unwritten, as ptxas knows.
    unsafe {
        core::arch::asm!("setmaxnreg.inc.sync.aligned.u32 {};", const N);
    }
}
