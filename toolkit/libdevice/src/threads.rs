//! Indices, barriers and fences.

// Here and not in lib.rs, so that the host's build counts this file among its sources.
#![cfg(target_arch = "nvptx64")]

macro_rules! special_registers {
    ($($name:ident = $register:literal,)*) => {
        export! { "__nvvm_": $(
            $name() -> u32 = intrinsic!(concat!("nvvm.read.ptx.sreg.", $register), () -> u32);
        )* }
    };
}

special_registers! {
    thread_idx_x = "tid.x", thread_idx_y = "tid.y", thread_idx_z = "tid.z",
    block_dim_x = "ntid.x", block_dim_y = "ntid.y", block_dim_z = "ntid.z",
    block_idx_x = "ctaid.x", block_idx_y = "ctaid.y", block_idx_z = "ctaid.z",
    grid_dim_x = "nctaid.x", grid_dim_y = "nctaid.y", grid_dim_z = "nctaid.z",
    warp_size = "warpsize",
}

export! { "__nvvm_":
    block_barrier() = {
        let barrier = 0;
        intrinsic!("nvvm.barrier.cta.sync.aligned.all", (barrier: u32) -> ())
    };
    // cuda_std promises order across the grid here, which only the device's fence gives.
    grid_fence() = intrinsic!("nvvm.membar.gl", () -> ());
    device_fence() = intrinsic!("nvvm.membar.gl", () -> ());
    system_fence() = intrinsic!("nvvm.membar.sys", () -> ());
    trap() -> ! = intrinsic!("trap", () -> !);
}

/// `core` compares slices with this, and a GPU has no C library.
///
/// # Safety
/// `len` bytes lie at each pointer.
#[unsafe(no_mangle)]
#[linkage = "linkonce_odr"]
unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, len: usize) -> i32 {
    // SAFETY: the caller's promise.
    let difference = |at| unsafe { i32::from(*left.add(at)) - i32::from(*right.add(at)) };
    (0..len).map(difference).find(|&difference| difference != 0).unwrap_or(0)
}
