//! Work inside a framework that has streams, an allocator and graphs of its own.

use std::ffi::c_void;
use std::sync::Arc;

use super::{Backend, Device};
use crate::Result;

impl Device {
    /// Another device on the same GPU, which queues its work on another library's `CUstream`. The
    /// two share the kernels that either has loaded.
    ///
    /// # Safety
    /// As for [`Device::from_raw`], with this device's context.
    pub unsafe fn on_raw_stream(&self, stream: *mut c_void) -> Result<Self> {
        // SAFETY: the caller's promise.
        let gpu = unsafe { self.kernels_only()?.on_raw_stream(stream) }?;
        Ok(Self { backend: Backend::Kernels(Arc::new(gpu)), precision: self.precision })
    }

    /// Does `work`, in which this thread's operations on this device get their scratch memory from
    /// `allocate`. That takes a number of bytes and gives an address, or `None` for
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory). The CPU never calls it.
    ///
    /// An `_into` call on borrowed, unflipped channels-last tensors then only launches kernels. So
    /// the owner of a borrowed stream may capture it meanwhile, once those kernels have been loaded.
    ///
    /// # Safety
    /// Each address is that of so many bytes on this device, which nothing else uses until the work
    /// queued here is done; a stream-ordered allocator may take them back when this returns. A graph
    /// that holds the work needs them at each replay.
    pub unsafe fn with_workspace<R>(
        &self,
        allocate: impl Fn(usize) -> Option<u64> + 'static,
        work: impl FnOnce() -> R,
    ) -> R {
        match self.gpu() {
            // SAFETY: the caller's promise.
            Some(gpu) => unsafe { gpu.with_workspace(allocate, work) },
            None => work(),
        }
    }
}
