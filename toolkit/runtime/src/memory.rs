//! Untyped device memory, and copies to and from it in stream order.

use std::ptr;
use std::sync::Arc;

use warpsmith_emulator::Memory;

use crate::budget::Claim;
use crate::{Error, Result, Stream, graph};

pub(crate) struct Allocation {
    pub address: usize,
    bytes: usize,
    /// Borrowed memory has none.
    claim: Option<Claim>,
    /// The emulator's memory; a GPU's is the driver's.
    emulated: Option<Memory>,
    pub stream: Stream,
}

impl Allocation {
    pub fn new(stream: &Stream, bytes: usize, zeroed: bool) -> Result<Self> {
        let no_room = || Error::OutOfMemory { bytes: Some(bytes) };
        stream.outside_graph("allocate", || {
            let claim = stream.context().budget.claim(bytes).ok_or_else(no_room)?;
            let allocated = match stream.queue() {
                _ if isize::try_from(bytes).is_err() => None,
                Some(queue) => queue.allocate(bytes.max(1), zeroed)?.map(|address| (address, None)),
                None => Memory::new(bytes, zeroed).map(|memory| (memory.address(), Some(memory))),
            };
            let (address, emulated) = allocated.ok_or_else(no_room)?;
            Ok(Self { address, bytes, claim: Some(claim), emulated, stream: stream.clone() })
        })
    }

    pub fn borrowed(stream: &Stream, address: usize, bytes: usize) -> Self {
        Self { address, bytes, claim: None, emulated: None, stream: stream.clone() }
    }

    /// Waits for the stream, and copies from `offset` on to the host.
    pub fn read(&self, offset: usize, to: &mut [u8]) -> Result<()> {
        // SAFETY: the copy ends before `to` is given back.
        unsafe { self.start_read(offset, to) }?;
        self.stream.synchronize()
    }

    pub fn write(&self, offset: usize, from: &[u8]) -> Result<()> {
        // SAFETY: the copy ends before `from` is given back.
        unsafe { self.start_write(offset, from) }?;
        self.stream.synchronize()
    }

    /// # Safety
    /// Nothing else uses `to` until the stream has come this far.
    pub unsafe fn start_read(&self, offset: usize, to: *mut [u8]) -> Result<()> {
        let from = self.checked_address(offset, to.len());
        // SAFETY: the range was checked, and no launch runs while the stream is held.
        self.stream.outside_graph("copy to the host", || unsafe {
            let range = offset..offset + to.len();
            if let Some(byte) =
                self.emulated.as_ref().and_then(|memory| memory.first_unwritten(range))
            {
                return Err(Error::Unwritten { byte });
            }
            match self.stream.queue() {
                Some(queue) => queue.read(from, to)?,
                None => ptr::copy_nonoverlapping(from as *const u8, to.cast(), to.len()),
            }
            Ok(())
        })
    }

    /// # Safety
    /// `from` stays as it is until the stream has come this far.
    pub unsafe fn start_write(&self, offset: usize, from: *const [u8]) -> Result<()> {
        let to = self.checked_address(offset, from.len());
        // SAFETY: the range was checked, and no launch runs while the stream is held.
        self.stream.outside_graph("copy from the host", || unsafe {
            match self.stream.queue() {
                Some(queue) => queue.write(to, from)?,
                None => ptr::copy_nonoverlapping(from.cast(), to as *mut u8, from.len()),
            }
            if let Some(memory) = &self.emulated {
                memory.mark_written(offset..offset + from.len());
            }
            Ok(())
        })
    }

    /// Queues a copy between two allocations of one stream, each with an offset.
    pub fn copy(
        (from, start): (&Arc<Self>, usize),
        (to, offset): (&Arc<Self>, usize),
        bytes: usize,
    ) -> Result<()> {
        let (source, target) =
            (from.checked_address(start, bytes), to.checked_address(offset, bytes));
        [from, to].into_iter().for_each(graph::keep_alive);
        // SAFETY: both ranges were checked, and no launch runs while the stream is held.
        to.stream.enqueue("copy", || unsafe {
            if let Some(queue) = to.stream.queue() {
                return queue.copy(source, target, bytes);
            }
            let (from, to) = (from.clone(), to.clone());
            graph::run_or_record(Box::new(move || {
                ptr::copy(source as *const u8, target as *mut u8, bytes);
                if let Some(memory) = &to.emulated {
                    memory.mark_copied(offset..offset + bytes, from.emulated.as_ref(), start);
                }
                Ok(())
            }))
        })
    }

    fn checked_address(&self, offset: usize, bytes: usize) -> usize {
        assert!(offset + bytes <= self.bytes, "a slice lies within its buffer");
        self.address + offset
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(queue) = self.stream.queue().filter(|_| self.claim.is_some()) {
            // SAFETY: `new` made the allocation, and no slice or graph refers to it any more.
            self.stream.exclusively(|| unsafe { queue.free(self.address) });
        }
    }
}
