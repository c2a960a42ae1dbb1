//! As `cuda_std::thread`.

use published::vek::{Vec2, Vec3};
use warpsmith_emulator::thread as emulated;
pub use warpsmith_emulator::thread::{
    fence as device_fence, fence as grid_fence, fence as system_fence,
};

macro_rules! coordinates {
    ($($name:ident = $value:expr, $cuda:literal;)*) => {
        paste::paste! {$(
            #[doc = concat!("`", $cuda, "`.")]
            pub fn $name() -> Vec3<u32> {
                $value.into()
            }
            coordinates!($name $cuda: [<$name _x>] x, [<$name _y>] y, [<$name _z>] z);
        )*}
    };
    ($all:ident $cuda:literal: $($name:ident $axis:ident),*) => {$(
        #[doc = concat!("`", $cuda, ".", stringify!($axis), "`.")]
        pub fn $name() -> u32 {
            $all().$axis
        }
    )*};
}

coordinates! {
    thread_idx = emulated::thread_idx(), "threadIdx";
    block_idx = emulated::block_idx(), "blockIdx";
    block_dim = emulated::launch().block, "blockDim";
    grid_dim = emulated::launch().grid, "gridDim";
}

/// The thread's number in the whole launch, counted block by block.
pub fn index() -> u32 {
    let number = |at: Vec3<u32>, size: Vec3<u32>| (at.z * size.y + at.y) * size.x + at.x;
    number(block_idx(), grid_dim()) * block_dim().product() + number(thread_idx(), block_dim())
}

/// `blockIdx.x * blockDim.x + threadIdx.x`.
pub fn index_1d() -> u32 {
    index_3d().x
}

/// The same for x and y.
pub fn index_2d() -> Vec2<u32> {
    index_3d().xy()
}

/// The same for x, y and z.
pub fn index_3d() -> Vec3<u32> {
    block_idx() * block_dim() + thread_idx()
}

/// Whether this is the first thread of the first block.
pub fn first() -> bool {
    index_3d() == Vec3::zero()
}

/// `warpSize`.
pub fn warp_size() -> u32 {
    32
}

/// `__syncthreads`.
#[track_caller]
pub fn sync_threads() {
    emulated::sync_threads(false);
}

/// `__syncthreads_count`.
#[track_caller]
pub fn sync_threads_count(predicate: u32) -> u32 {
    emulated::sync_threads(predicate != 0)
}

/// `__syncthreads_and`.
#[track_caller]
pub fn sync_threads_and(predicate: u32) -> u32 {
    (sync_threads_count(predicate) == block_dim().product()).into()
}

/// `__syncthreads_or`.
#[track_caller]
pub fn sync_threads_or(predicate: u32) -> u32 {
    (sync_threads_count(predicate) != 0).into()
}

/// Lets other threads run, in time.
#[track_caller]
pub fn nanosleep(_nanoseconds: u32) {
    emulated::after_atomic(false);
}
