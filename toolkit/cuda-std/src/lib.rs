//! `cuda_std` 0.2.2 for the host. What the published crate can do only on a GPU, this one does on
//! warpsmith's emulator; the rest is the published crate's own. A crate of kernels takes one or the
//! other:
//!
//! ```toml
//! [target.'cfg(target_os = "cuda")'.dependencies]
//! cuda_std = "0.2.2"
//!
//! [target.'cfg(not(target_os = "cuda"))'.dependencies]
//! warpsmith-cuda-std = { git = "URL" }
//! ```
//!
//! and its tests call [`emulate`] where the program has `launch!`.

#![warn(missing_docs)]

pub mod atomic;
mod launch;
pub mod shared;
pub mod thread;

pub use launch::{Dimensions, emulate};
pub use published::*;
pub use warpsmith_emulator::{Fault, FaultKind};
pub use warpsmith_macros::{cuda_std_address_space as address_space, cuda_std_kernel as kernel};
// This defines what `intrinsics` declares.
use warpsmith_libdevice as _;

pub use std::{assert_eq, assert_ne, print, println};

/// As `cuda_std::prelude`.
pub mod prelude {
    pub use published::prelude::{Box, Rc, String, ToOwned, ToString, Vec, f16, format};

    pub use crate::{assert_eq, assert_ne, kernel, print, println, thread};
}

/// As `cuda_std::warp`.
pub mod warp {
    pub use warpsmith_emulator::warp::lane_id;

    /// `__syncwarp`.
    ///
    /// # Safety
    /// Every lane in `mask` calls it.
    #[track_caller]
    pub unsafe fn sync_warp(mask: u32) {
        warpsmith_emulator::warp::sync(mask);
    }
}

/// As `cuda_std::mem`.
pub mod mem {
    pub use published::mem::*;

    /// The bytes of dynamic shared memory that the launch asked for.
    pub fn dynamic_smem_size() -> u32 {
        warpsmith_emulator::thread::launch().dynamic_shared_bytes
    }
}
