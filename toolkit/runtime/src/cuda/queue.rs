//! A driver stream: launches, memory, events and graph capture.

use std::ffi::c_void;
use std::mem::{self, ManuallyDrop};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::time::Duration;

use cust::function::Function;
use cust::stream::Stream;
use cust::sys::{self, CUstream, CUstreamCaptureMode};
use parking_lot::Mutex;

use super::crash::Suspects;
use super::{Attempt, CAPTURE, Event, Gpu};
use crate::{Error, Grid, Result, graph};

/// `CU_STREAM_LEGACY`, the other name of the null stream.
const LEGACY_STREAM: usize = 1;

/// Half of the memory that the two share on Hopper.
const MOST_SHARED_BESIDE_L1: u32 = 128 << 10;

pub struct Queue {
    handle: CUstream,
    /// Where work goes: to that, except during a capture of the default stream. A capture holds the
    /// lock of its [`Stream`](crate::Stream).
    target: AtomicPtr<sys::CUstream_st>,
    is_borrowed: bool,
    /// Whether a kernel has taken the L1 cache for shared memory, and every later one has overlapped.
    lacks_l1: AtomicBool,
    /// Whether the next launch is not to overlap.
    waits: AtomicBool,
    suspects: Mutex<Suspects>,
    gpu: Arc<Gpu>,
}

// SAFETY: as for `Gpu`.
unsafe impl Send for Queue {}
// SAFETY: as for `Gpu`.
unsafe impl Sync for Queue {}

/// An instantiated graph.
pub struct Executable {
    handle: sys::CUgraphExec,
    kernels: Suspects,
    gpu: Arc<Gpu>,
}

impl Queue {
    pub fn new(gpu: Arc<Gpu>) -> Result<Self> {
        let (_entered, mut handle) = (gpu.enter()?, null_mut());
        // `cust::Stream::new` discards this flag.
        let non_blocking = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: it writes only `handle`.
        unsafe { sys::cuStreamCreateWithPriority(&mut handle, non_blocking, 0) }
            .to("create a stream")?;
        Ok(Self::with(gpu, handle, false))
    }

    /// # Safety
    /// The stream belongs to the GPU's context, and outlives the result.
    pub unsafe fn borrow(gpu: Arc<Gpu>, handle: CUstream) -> Self {
        Self::with(gpu, handle, true)
    }

    fn with(gpu: Arc<Gpu>, handle: CUstream, is_borrowed: bool) -> Self {
        let (lacks_l1, waits, suspects) = Default::default();
        Self { handle, target: handle.into(), is_borrowed, lacks_l1, waits, suspects, gpu }
    }

    pub fn reclaim_l1(&self) {
        self.waits.store(self.lacks_l1.load(Relaxed), Relaxed);
    }

    pub fn as_raw(&self) -> CUstream {
        self.handle
    }

    fn target(&self) -> CUstream {
        self.target.load(Relaxed)
    }

    /// `cust` cannot wrap a stream that it did not make.
    fn as_cust(&self) -> ManuallyDrop<Stream> {
        // SAFETY: in the pinned version a `Stream` has one field, the handle, and the sizes match.
        ManuallyDrop::new(unsafe { mem::transmute::<CUstream, Stream>(self.target()) })
    }

    /// # Safety
    /// As for [`Stream::launch`](crate::Stream::launch).
    pub unsafe fn launch(
        &self,
        kernel: &'static str,
        grid: Grid,
        parameters: &mut [*mut c_void],
    ) -> Result<()> {
        let _entered = self.gpu.enter()?;
        // SAFETY: the caller's promise.
        self.gpu.with_function(kernel, |function, overlaps| unsafe {
            self.suspect(kernel);
            self.launch_function((kernel, function), overlaps, grid, parameters)
        })
    }

    pub(super) fn suspect(&self, kernel: &'static str) {
        self.suspects.lock().add(kernel);
    }

    /// # Safety
    /// As for [`Stream::launch`](crate::Stream::launch). The context is current.
    pub(super) unsafe fn launch_function(
        &self,
        (name, function): (&str, &Function),
        overlaps: bool,
        grid: Grid,
        parameters: &mut [*mut c_void],
    ) -> Result<()> {
        let action = format_args!("launch kernel {name}");
        let overlaps = !self.waits.swap(false, Relaxed) && overlaps;
        let lacked_l1 = overlaps && self.lacks_l1.load(Relaxed);
        self.lacks_l1.store(lacked_l1 || grid.shared_bytes > MOST_SHARED_BESIDE_L1, Relaxed);
        let [blocks, threads] = [grid.blocks, grid.threads].map(|[x, y, z]| (x, y, z));
        // SAFETY: the caller's promise.
        unsafe {
            match self.gpu.hopper.as_ref().filter(|_| overlaps) {
                Some(calls) => calls
                    .launch_overlapping(function.to_raw(), grid, self.target(), parameters)
                    .to(action),
                None => self
                    .as_cust()
                    .launch(function, blocks, threads, grid.shared_bytes, parameters)
                    .to(action),
            }
        }?;
        if Suspects::launches_block() && !graph::is_recording() {
            self.synchronize()?;
        }
        Ok(())
    }

    pub fn synchronize(&self) -> Result<()> {
        let _entered = self.gpu.enter()?;
        self.as_cust().synchronize().to("finish the queued kernels")?;
        self.suspects.lock().clear();
        Ok(())
    }

    /// After a crash every call fails. This puts the crash in place of such a call's error.
    pub fn root_cause(&self, error: Error) -> Error {
        if !matches!(error, Error::Driver { .. } | Error::Ptx { .. }) || graph::is_recording() {
            return error;
        }
        let _entered = self.gpu.enter();
        // SAFETY: it only waits.
        let status = unsafe { sys::cuStreamSynchronize(self.target()) };
        self.suspects.lock().blame(status, &self.gpu).unwrap_or(error)
    }

    /// Returns `None` when the GPU is out of memory.
    pub fn allocate(&self, bytes: usize, zeroed: bool) -> Result<Option<usize>> {
        let (_entered, stream, pool) = (self.gpu.enter()?, self.target(), &self.gpu.pool);
        // SAFETY: the stream is live, and only the new allocation is written.
        unsafe {
            let mut address = pool.allocate(bytes, stream)?;
            if address.is_none() {
                // Buffers that were dropped may still be in use.
                self.synchronize().and_then(|()| pool.trim())?;
                address = pool.allocate(bytes, stream)?;
            }
            if let Some(address) = address.filter(|_| zeroed) {
                sys::cuMemsetD8Async(address as u64, 0, bytes, stream).to("clear memory")?;
            }
            Ok(address)
        }
    }

    /// # Safety
    /// The address came from [`Queue::allocate`], and no later work uses it.
    pub unsafe fn free(&self, address: usize) {
        let _entered = self.gpu.enter();
        // SAFETY: the caller's promise; a buffer is used only on its own stream.
        unsafe { self.gpu.pool.free(address, self.target()) };
    }

    /// # Safety
    /// `to.len()` bytes lie at `from`, and nothing else uses `to` until the copy has ended.
    pub unsafe fn read(&self, from: usize, to: *mut [u8]) -> Result<()> {
        let _entered = self.gpu.enter()?;
        // SAFETY: the caller's promise.
        unsafe { sys::cuMemcpyDtoHAsync_v2(to.cast(), from as u64, to.len(), self.target()) }
            .to("copy to the host")
    }

    /// # Safety
    /// `from.len()` bytes lie at `to`, and `from` stays as it is until the copy has ended.
    pub unsafe fn write(&self, to: usize, from: *const [u8]) -> Result<()> {
        let _entered = self.gpu.enter()?;
        // SAFETY: the caller's promise.
        unsafe { sys::cuMemcpyHtoDAsync_v2(to as u64, from.cast(), from.len(), self.target()) }
            .to("copy from the host")
    }

    /// # Safety
    /// `bytes` bytes lie at each address.
    pub unsafe fn copy(&self, from: usize, to: usize, bytes: usize) -> Result<()> {
        let _entered = self.gpu.enter()?;
        // SAFETY: the caller's promise.
        unsafe { sys::cuMemcpyDtoDAsync_v2(to as u64, from as u64, bytes, self.target()) }
            .to("copy between buffers")
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        let _entered = self.gpu.enter()?;
        // SAFETY: both handles are live.
        unsafe { sys::cuEventRecord(event.handle, self.target()) }.to("record an event")
    }

    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let _entered = self.gpu.enter()?;
        // SAFETY: both handles are live.
        unsafe { sys::cuStreamWaitEvent(self.target(), event.handle, 0) }.to("wait for an event")
    }

    pub fn time<E: From<Error>>(
        &self,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Duration, E> {
        let (start, end) = (Event::new(self.gpu.clone())?, Event::new(self.gpu.clone())?);
        self.record(&start)?;
        work()?;
        self.record(&end)?;
        self.synchronize().map_err(|error| self.root_cause(error))?;
        Ok(end.since(&start)?)
    }

    pub fn capture<E: From<Error>>(
        &self,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Executable, E> {
        let (_entered, _lock, own) = (self.gpu.enter()?, CAPTURE.lock(), self.target());
        // The default stream cannot be captured, though a graph can be replayed on it.
        let stand_in =
            (own.addr() <= LEGACY_STREAM).then(|| Self::new(self.gpu.clone())).transpose()?;
        let stream = stand_in.as_ref().map_or(own, Self::target);
        let (mut graph, mut handle) = (null_mut(), null_mut());
        // SAFETY: the capture is ended whatever `work` does, and the graph is destroyed once.
        unsafe {
            // Relaxed, so that a kernel's first launch may load it.
            sys::cuStreamBeginCapture_v2(
                stream,
                CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
            )
            .to("record a graph")?;
            let queued = mem::take(&mut *self.suspects.lock());
            self.target.store(stream, Relaxed);
            let outcome = catch_unwind(AssertUnwindSafe(work));
            self.target.store(own, Relaxed);
            let kernels = mem::replace(&mut *self.suspects.lock(), queued);
            let built =
                sys::cuStreamEndCapture(stream, &mut graph).to("record a graph").and_then(|()| {
                    let status = sys::cuGraphInstantiateWithFlags(&mut handle, graph, 0);
                    sys::cuGraphDestroy(graph);
                    status.to("build a graph").map(|()| Executable {
                        handle,
                        kernels,
                        gpu: self.gpu.clone(),
                    })
                });
            outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
            Ok(built?)
        }
    }

    pub fn replay(&self, executable: &Executable) -> Result<()> {
        let _entered = self.gpu.enter()?;
        self.suspects.lock().add_all(&executable.kernels);
        // SAFETY: each launch in it was made under its contract, and its `Graph` holds the memory.
        unsafe { sys::cuGraphLaunch(executable.handle, self.target()) }.to("replay a graph")
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // Its kernels' modules may be unloaded next.
        let (_entered, _) = (self.gpu.enter(), self.synchronize());
        if !self.is_borrowed {
            drop(ManuallyDrop::into_inner(self.as_cust()));
        }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        if let Ok(_entered) = self.gpu.enter() {
            // SAFETY: the handle is live; the driver lets a replay in flight finish.
            unsafe { sys::cuGraphExecDestroy(self.handle) };
        }
    }
}
