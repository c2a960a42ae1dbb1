//! Page-locked host memory.

use std::ptr::null_mut;
use std::sync::Arc;

use cust::sys::{self, CUresult};

use super::{Attempt, CAPTURE, Gpu};
use crate::{Error, Result};

pub struct Pinned {
    /// Aligned to 256 bytes.
    pub address: usize,
    gpu: Arc<Gpu>,
}

impl Pinned {
    pub fn zeros(gpu: Arc<Gpu>, bytes: usize) -> Result<Self> {
        let (_entered, _no_capture, mut start) = (gpu.enter()?, CAPTURE.lock(), null_mut());
        // SAFETY: only `start` and the new allocation are written.
        unsafe {
            match sys::cuMemAllocHost_v2(&mut start, bytes.max(1)) {
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => return Err(Error::OutOfHostMemory { bytes }),
                status => status.to("pin memory")?,
            }
            start.cast::<u8>().write_bytes(0, bytes);
        }
        Ok(Self { address: start as usize, gpu })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let (_entered, _no_capture) = (self.gpu.enter(), CAPTURE.lock());
        // SAFETY: `zeros` made the allocation, and its owner has waited for its copies.
        unsafe { sys::cuMemFreeHost(self.address as *mut _) };
    }
}
