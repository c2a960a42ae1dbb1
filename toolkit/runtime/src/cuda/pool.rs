//! Device memory that is allocated and freed in stream order, so that neither waits.

use std::ptr::null_mut;

use cust::sys::{self, CUdevice, CUmemoryPool, CUresult, CUstream};

use super::{Attempt, CAPTURE};
use crate::Result;

/// Freed memory beyond this goes back to the driver at the next wait. The rest is quick to reuse.
const KEPT_BYTES: u64 = 512 << 20;

/// A pool of its own, so that the settings of the process's default pool stay as they are. Some GPUs,
/// such as virtual ones, have no pools: there, freeing waits.
pub struct Pool(Option<CUmemoryPool>);

/// Each method needs the GPU's context to be current.
impl Pool {
    pub fn new(device: CUdevice) -> Result<Self> {
        let (mut pool, mut kept) = (null_mut(), KEPT_BYTES);
        // SAFETY: zeros are valid properties, and the threshold is a `u64`.
        unsafe {
            let mut properties: sys::CUmemPoolProps = std::mem::zeroed();
            properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
            properties.location.id = device;
            match sys::cuMemPoolCreate(&mut pool, &properties) {
                CUresult::CUDA_ERROR_NOT_SUPPORTED => return Ok(Self(None)),
                status => status.to("make a memory pool")?,
            }
            let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut kept).cast())
                .to("set up a memory pool")?;
        }
        Ok(Self(Some(pool)))
    }

    /// Returns `None` when the GPU is out of memory.
    ///
    /// # Safety
    /// The stream is live.
    pub unsafe fn allocate(&self, bytes: usize, stream: CUstream) -> Result<Option<usize>> {
        let mut address = 0;
        // SAFETY: the caller's promise; only `address` is written.
        let status = unsafe {
            match self.0 {
                Some(pool) => sys::cuMemAllocFromPoolAsync(&mut address, bytes, pool, stream),
                None => {
                    let _no_capture = CAPTURE.lock();
                    sys::cuMemAlloc_v2(&mut address, bytes)
                }
            }
        };
        match status {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Ok(None),
            _ => status.to("allocate memory").map(|()| Some(address as usize)),
        }
    }

    /// It fails only once the context is broken, which the next call reports.
    ///
    /// # Safety
    /// The address came from [`Pool::allocate`], and only work already on this live stream uses it.
    pub unsafe fn free(&self, address: usize, stream: CUstream) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.0.is_some() {
                sys::cuMemFreeAsync(address as u64, stream);
            } else {
                sys::cuStreamSynchronize(stream);
                let _no_capture = CAPTURE.lock();
                sys::cuMemFree_v2(address as u64);
            }
        }
    }

    /// Gives the driver back all that is known to be unused.
    pub fn trim(&self) -> Result<()> {
        // SAFETY: the pool is live.
        self.0.map_or(Ok(()), |pool| unsafe { sys::cuMemPoolTrimTo(pool, 0) }.to("release memory"))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if let Some(pool) = self.0 {
            // SAFETY: the pool is live; the driver lets frees in flight finish.
            unsafe { sys::cuMemPoolDestroy(pool) };
        }
    }
}
