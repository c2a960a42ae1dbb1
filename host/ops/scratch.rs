//! Memory that lasts for one operation. It is kept for the next, since a graph cannot allocate.

mod workspace;

use std::sync::{Mutex, MutexGuard, PoisonError};

use warpsmith_runtime::{Buffer, SliceMut, Stream};

use crate::Result;
use crate::real::sealed::Storable;

#[derive(Default)]
pub struct Scratch(Mutex<Option<Buffer<u8>>>);

impl Scratch {
    /// Gives `work` `len` elements. No other thread's launches come between those of `work`.
    pub fn with_scratch<T: Storable>(
        &self,
        stream: &Stream,
        len: usize,
        work: impl FnOnce(SliceMut<T>) -> Result<()>,
    ) -> Result<()> {
        let bytes = len * size_of::<T>();
        if let Some(mut lent) = workspace::borrow(stream, bytes)? {
            return work(lent.slice_mut().cast());
        }
        stream.exclusively(|| {
            let mut slot = self.lock();
            let large_enough = slot.take().filter(|buffer| buffer.len() >= bytes);
            let buffer =
                slot.insert(large_enough.map_or_else(|| Buffer::unwritten(stream, bytes), Ok)?);
            work(buffer.slice_mut().cast().part(0..len))
        })
    }

    /// Frees the memory and returns its size.
    pub fn release(&self, stream: &Stream) -> usize {
        stream.exclusively(|| self.lock().take().map_or(0, |buffer| buffer.len()))
    }

    fn lock(&self) -> MutexGuard<'_, Option<Buffer<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
