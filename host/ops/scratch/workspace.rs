//! Scratch memory from another library's allocator, which its graphs and streams know about.

use std::cell::RefCell;
use std::ffi::c_void;
use std::rc::Rc;

use warpsmith_runtime::{Buffer, Stream};

use crate::error::require;
use crate::ops::Gpu;
use crate::{Error, Result};

/// As `cudaMalloc` gives, and more than any kernel needs of an address.
const ALIGNMENT: usize = 256;

#[derive(Clone)]
struct Lender {
    stream: Stream,
    allocate: Rc<dyn Fn(usize) -> Option<u64>>,
}

thread_local! {
    static LENDER: RefCell<Option<Lender>> = const { RefCell::new(None) };
}

/// Puts the earlier lender back, even after a panic.
struct Restore(Option<Lender>);

impl Drop for Restore {
    fn drop(&mut self) {
        LENDER.set(self.0.take());
    }
}

impl Gpu {
    /// # Safety
    /// As for [`Device::on_raw_stream`](crate::Device::on_raw_stream).
    pub unsafe fn on_raw_stream(&self, stream: *mut c_void) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(Self::on(unsafe { Stream::from_raw(self.stream.context(), stream) }?))
    }

    /// # Safety
    /// As for [`Device::with_workspace`](crate::Device::with_workspace).
    pub unsafe fn with_workspace<R>(
        &self,
        allocate: impl Fn(usize) -> Option<u64> + 'static,
        work: impl FnOnce() -> R,
    ) -> R {
        let lender = Lender { stream: self.stream.clone(), allocate: Rc::new(allocate) };
        let _restore = Restore(LENDER.replace(Some(lender)));
        work()
    }
}

/// So many bytes, if this thread has a lender for the stream.
pub fn borrow(stream: &Stream, bytes: usize) -> Result<Option<Buffer<u8>>> {
    let lender = LENDER.with_borrow(Clone::clone).filter(|lender| lender.stream == *stream);
    let Some(Lender { allocate, .. }) = lender else { return Ok(None) };
    let room = bytes + ALIGNMENT;
    let address = allocate(room).ok_or(Error::OutOfMemory { on_host: false, bytes: Some(room) })?;
    require!(address != 0, "no workspace can lie at the address 0");
    let start = (address as usize).next_multiple_of(ALIGNMENT);
    // SAFETY: these bytes are among those asked for, which the lender has vouched for.
    Ok(Some(unsafe { Buffer::from_raw_parts(stream, start, bytes) }))
}
