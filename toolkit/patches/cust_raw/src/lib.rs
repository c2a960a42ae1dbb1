//! The published `cust_raw` links `libcuda`, so a program would not start without a driver.
//! `cudarc` declares the same functions and opens the library when one is first called.

pub use cudarc::driver::sys::*;

/// For a GPU that another program holds, newer drivers return a status that the enum of CUDA 11.4
/// lacks. So this call takes it as a number.
///
/// # Safety
/// `context` may be written.
#[allow(non_snake_case)]
pub unsafe fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice) -> CUresult {
    type Retain = unsafe extern "C" fn(*mut CUcontext, CUdevice) -> u32;
    // SAFETY: that is the function's type in cuda.h, and the caller vouches for `context`.
    let status = unsafe {
        culib().get::<Retain>(b"cuDevicePrimaryCtxRetain").map(|retain| retain(context, device))
    };
    match status {
        Ok(0) => CUresult::CUDA_SUCCESS,
        Ok(2) => CUresult::CUDA_ERROR_OUT_OF_MEMORY,
        Ok(46) => CUresult::CUDA_ERROR_CONTEXT_ALREADY_IN_USE,
        _ => CUresult::CUDA_ERROR_UNKNOWN,
    }
}
