//! Host memory that a GPU can copy to and from while the host does other things.

use std::fmt;
use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;

use bytemuck::Pod;
use parking_lot::Mutex;

use crate::memory::Allocation;
use crate::{Error, Event, Result, Stream, cuda, graph};

/// `cudaMallocHost`: an array on the host, for [`SliceMut::copy_from_pinned`] and
/// [`Slice::copy_to_pinned`]. To look at it or to drop it waits for its copies, so none can be raced.
///
/// [`SliceMut::copy_from_pinned`]: crate::SliceMut::copy_from_pinned
/// [`Slice::copy_to_pinned`]: crate::Slice::copy_to_pinned
pub struct PinnedBuffer<T> {
    elements: *mut [T],
    /// The end of its last copy. Each waits for the one before. No stream is locked under this lock
    /// that was not locked before it.
    last_copy: Mutex<Option<Arc<Event>>>,
    /// What owns the elements. The emulator needs only ordinary memory.
    pinned: Option<Arc<cuda::Pinned>>,
    _ordinary: Vec<T>,
}

// SAFETY: it owns its elements, as a `Vec` does.
unsafe impl<T: Send> Send for PinnedBuffer<T> {}
// SAFETY: likewise; through a shared reference they are only read.
unsafe impl<T: Sync> Sync for PinnedBuffer<T> {}

impl<T: Pod> PinnedBuffer<T> {
    /// `len` elements whose bytes are all zero, for the buffers of this stream's context.
    pub fn zeros(stream: &Stream, len: usize) -> Result<Self> {
        const { assert!(align_of::<T>() <= 256) };
        let bytes = len.saturating_mul(size_of::<T>());
        let no_room = |()| Error::OutOfHostMemory { bytes };
        stream.outside_graph("allocate", || {
            let pinned = stream
                .context()
                .gpu
                .clone()
                .map(|gpu| cuda::Pinned::zeros(gpu, bytes))
                .transpose()?;
            let mut ordinary =
                bytemuck::allocation::try_zeroed_vec(if pinned.is_some() { 0 } else { len })
                    .map_err(no_room)?;
            let start =
                pinned.as_ref().map_or(ordinary.as_mut_ptr(), |pinned| pinned.address as *mut T);
            let elements = slice_from_raw_parts_mut(start, len);
            Ok(Self {
                elements,
                last_copy: Mutex::new(None),
                pinned: pinned.map(Arc::new),
                _ordinary: ordinary,
            })
        })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.elements.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Waits for its copies, and gives the elements to read.
    pub fn as_slice(&self) -> Result<&[T]> {
        self.wait()?;
        // SAFETY: no copy writes them now, and none can start to without `&mut self`.
        Ok(unsafe { &*self.elements })
    }

    /// Waits for its copies, and gives the elements to write.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.wait()?;
        // SAFETY: no copy uses them now, and none can start while they are borrowed.
        Ok(unsafe { &mut *self.elements })
    }

    pub(crate) fn upload(&self, to: &Allocation, offset: usize) -> Result<()> {
        // SAFETY: whatever writes the elements waits for this copy first.
        self.copy(&to.stream, |bytes| unsafe { to.start_write(offset, bytes) })
    }

    pub(crate) fn download(&mut self, from: &Allocation, offset: usize) -> Result<()> {
        // SAFETY: whatever uses the elements waits for this copy first.
        self.copy(&from.stream, |bytes| unsafe { from.start_read(offset, bytes) })
    }

    fn copy(&self, stream: &Stream, start: impl FnOnce(*mut [u8]) -> Result<()>) -> Result<()> {
        stream.outside_graph("copy to or from the host", || {
            let mut last_copy = self.last_copy.lock();
            let earlier = last_copy.as_ref().and_then(|event| event.on_gpu());
            match (earlier, stream.queue()) {
                (Some(earlier), Some(queue)) => queue.wait_for(earlier)?,
                (Some(earlier), None) => earlier.synchronize()?,
                (None, _) => {}
            }
            start(slice_from_raw_parts_mut(self.elements.cast(), self.len() * size_of::<T>()))?;
            // With no event to wait for later, the copy must end now.
            let end = Event::record(stream).inspect_err(|_| _ = stream.synchronize())?;
            *last_copy = Some(Arc::new(end));
            Ok(())
        })
    }

    fn wait(&self) -> Result<()> {
        let last_copy = self.last_copy.lock().clone();
        last_copy.map_or(Ok(()), |event| event.synchronize())
    }
}

impl<T> Drop for PinnedBuffer<T> {
    fn drop(&mut self) {
        // If the wait fails, the GPU has stopped.
        _ = self
            .last_copy
            .get_mut()
            .as_ref()
            .and_then(|event| event.on_gpu())
            .map(cuda::Event::synchronize);
        // A graph that is being recorded must not hold the freeing.
        self.pinned.iter().for_each(graph::keep_alive);
    }
}

impl<T> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("PinnedBuffer").field("len", &self.elements.len()).finish_non_exhaustive()
    }
}
