//! Where a thread stands in the launch, and the barrier of its block.

#[cfg(not(target_arch = "nvptx64"))]
use warpsmith_emulator::thread as emulator;

macro_rules! coordinates {
    ($cuda:literal, $emulated:expr, $($name:ident $intrinsic:ident $axis:literal),+) => {$(
        #[doc = concat!("One axis of `", $cuda, "`.")]
        #[inline(always)]
        pub fn $name() -> u32 {
            on! {
                // SAFETY: reads a special register.
                gpu => unsafe { core::arch::nvptx::$intrinsic() as u32 },
                emulator => $emulated[$axis],
            }
        }
    )+};
}

coordinates!("threadIdx", emulator::thread_idx(),
    thread_idx_x _thread_idx_x 0, thread_idx_y _thread_idx_y 1, thread_idx_z _thread_idx_z 2);
coordinates!("blockIdx", emulator::block_idx(),
    block_idx_x _block_idx_x 0, block_idx_y _block_idx_y 1, block_idx_z _block_idx_z 2);
coordinates!("blockDim", emulator::launch().block,
    block_dim_x _block_dim_x 0, block_dim_y _block_dim_y 1, block_dim_z _block_dim_z 2);
coordinates!("gridDim", emulator::launch().grid,
    grid_dim_x _grid_dim_x 0, grid_dim_y _grid_dim_y 1, grid_dim_z _grid_dim_z 2);

/// This thread's number in a one-dimensional launch.
#[inline(always)]
pub fn index_1d() -> u32 {
    block_idx_x() * block_dim_x() + thread_idx_x()
}

/// The threads in a warp.
#[inline(always)]
pub const fn warp_size() -> u32 {
    32
}

/// `__syncthreads()`: every thread of the block must reach it.
#[inline(always)]
#[track_caller]
pub fn sync_threads() {
    on! {
        // SAFETY: a barrier touches no memory; that all threads reach it is the launch's contract.
        gpu => unsafe { core::arch::nvptx::_syncthreads() },
        emulator => _ = emulator::sync_threads(false),
    }
}

#[cfg(target_arch = "nvptx64")]
unsafe extern "C" {
    #[link_name = "llvm.nvvm.barrier.cta.red.popc.aligned.all"]
    safe fn barrier_popc(barrier: u32, predicate: bool) -> u32;
}

/// `__syncthreads_count`: as [`sync_threads`], and counts the threads whose predicate holds.
#[inline(always)]
#[track_caller]
pub fn sync_threads_count(predicate: bool) -> u32 {
    on! { gpu => barrier_popc(0, predicate), emulator => emulator::sync_threads(predicate) }
}

/// `__syncthreads_or`.
#[inline(always)]
#[track_caller]
pub fn sync_threads_or(predicate: bool) -> bool {
    sync_threads_count(predicate) != 0
}

/// `__syncthreads_and`.
#[inline(always)]
#[track_caller]
pub fn sync_threads_and(predicate: bool) -> bool {
    !sync_threads_or(!predicate)
}

/// `__threadfence()`. To hand data to another block: write, fence, then an atomic; and there the
/// atomic, a fence, then read.
#[inline(always)]
pub fn device_fence() {
    on! {
        // SAFETY: a fence only orders accesses.
        gpu => unsafe { core::arch::asm!("membar.gl;") },
        emulator => emulator::fence(),
    }
}
