//! The published `cust_raw` links `libcuda`, so a program would not start without a driver, and it
//! takes the driver's statuses for an enum. Here the library is opened at the first call, and a
//! status is a number. The other types are `cudarc`'s.

#![allow(non_snake_case, clippy::too_many_arguments, reason = "the driver's own declarations")]

mod status;

use std::ffi::{c_char, c_int, c_uchar, c_uint, c_ulonglong, c_ushort, c_void};
use std::sync::{LazyLock, OnceLock};

pub use cudarc::driver::sys::*;
use libloading::Library;
pub use status::{CUresult, CUresult as cudaError_enum};

/// A driver installs the first name. The second may be the toolkit's stub, which only links.
const NAMES: &[&str] =
    if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so.1", "libcuda.so"] };

static DRIVER: LazyLock<Option<Library>> = LazyLock::new(|| {
    // SAFETY: opening the driver's library runs only its own initialisers.
    NAMES.iter().find_map(|&name| unsafe { Library::new(name) }.ok())
});

/// Without a driver, every call returns `CUDA_ERROR_NO_DEVICE`.
pub fn has_driver() -> bool {
    DRIVER.is_some()
}

/// # Safety
/// `F` is the type of the function `name`.
unsafe fn find<F: Copy>(name: &str) -> Result<F, CUresult> {
    let driver = DRIVER.as_ref().ok_or(CUresult::CUDA_ERROR_NO_DEVICE)?;
    // SAFETY: the caller's promise; the library is never closed.
    let function = unsafe { driver.get::<F>(name) };
    function.map(|function| *function).map_err(|_| CUresult::CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER)
}

/// Gives each parameter of each function a name, and then defines the function.
macro_rules! functions {
    ($($name:ident($($type:ty),*);)*) => { $(functions!($name [] $($type,)*);)* };
    ($name:ident [$($named:tt)*] $type:ty, $($rest:ty,)*) => {
        functions!($name [$($named)* (argument: $type)] $($rest,)*);
    };
    ($name:ident [$(($argument:ident: $type:ty))*]) => {
        /// # Safety
        /// As cuda.h says of this function.
        pub unsafe fn $name($($argument: $type),*) -> CUresult {
            type Function = unsafe extern "C" fn($($type),*) -> CUresult;
            static FOUND: OnceLock<Result<Function, CUresult>> = OnceLock::new();
            // SAFETY: that is the function's type, and the caller vouches for the arguments.
            let status = unsafe {
                match FOUND.get_or_init(|| find(stringify!($name))) {
                    Ok(function) => function($($argument),*),
                    Err(absent) => *absent,
                }
            };
            status.remembered()
        }
    };
}

// In this module they hide `cudarc`'s of the same names.
include!("functions.rs");

/// `cust` prints its errors with this, and would panic without a driver.
///
/// # Safety
/// `text` may be written.
pub unsafe fn cuGetErrorString(status: CUresult, text: *mut *const c_char) -> CUresult {
    type Function = unsafe extern "C" fn(CUresult, *mut *const c_char) -> CUresult;
    // SAFETY: that is the function's type, and the caller vouches for `text`.
    unsafe {
        match find::<Function>("cuGetErrorString") {
            Ok(function) => return function(status, text),
            Err(_) => text.write(c"no CUDA driver is installed".as_ptr()),
        }
    }
    CUresult::CUDA_SUCCESS
}
