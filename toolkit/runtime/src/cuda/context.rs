//! A driver context, which is current on a thread only for the length of a call.

use std::marker::PhantomData;
use std::ptr::null_mut;

use cust::sys::{self, CUcontext, CUdevice, CUresult};

use super::Attempt;
use crate::{Error, Result};

pub struct Context {
    handle: CUcontext,
    /// The GPU whose primary context this has retained. A borrowed context has none.
    retained: Option<CUdevice>,
}

/// Gives the thread back the context that it had.
#[must_use]
pub struct Entered {
    pushed: bool,
    on_this_thread: PhantomData<*const ()>,
}

impl Context {
    pub fn primary(device: CUdevice) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: it writes only `handle`.
        let cause = match unsafe { sys::cuDevicePrimaryCtxRetain(&mut handle, device) } {
            CUresult::CUDA_SUCCESS => return Ok(Self { handle, retained: Some(device) }),
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => return Err(Error::OutOfMemory { bytes: None }),
            status @ (CUresult::CUDA_ERROR_CONTEXT_ALREADY_IN_USE
            | CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE) => {
                format!("another program holds GPU {device} ({status:?}); `nvidia-smi` shows which")
            }
            status => format!("GPU {device} did not open ({status:?}); try `nvidia-smi`"),
        };
        Err(Error::Unavailable(cause))
    }

    /// # Safety
    /// The context outlives the result.
    pub unsafe fn borrow(handle: CUcontext) -> Self {
        Self { handle, retained: None }
    }

    pub fn as_raw(&self) -> CUcontext {
        self.handle
    }

    pub fn device(&self) -> Result<CUdevice> {
        let (_entered, mut device) = (self.enter()?, 0);
        // SAFETY: it writes only `device`.
        unsafe { sys::cuCtxGetDevice(&mut device) }.to("find a context's GPU")?;
        Ok(device)
    }

    pub fn enter(&self) -> Result<Entered> {
        let (action, mut current) = ("enter the GPU's context", null_mut());
        // SAFETY: the context is live, and `Entered` pops what is pushed here.
        unsafe {
            sys::cuCtxGetCurrent(&mut current).to(action)?;
            let pushed = current != self.handle;
            if pushed {
                sys::cuCtxPushCurrent_v2(self.handle).to(action)?;
            }
            Ok(Entered { pushed, on_this_thread: PhantomData })
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Some(device) = self.retained {
            // SAFETY: `primary` retained it once.
            unsafe { sys::cuDevicePrimaryCtxRelease_v2(device) };
        }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: `enter` pushed a context on this thread.
            unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
        }
    }
}
