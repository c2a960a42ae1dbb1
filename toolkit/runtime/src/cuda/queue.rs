//! A driver stream: launches, memory, events and graph capture.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use cust::event::{Event, EventFlags};
use cust::stream::{Stream, StreamFlags};
use cust::sys::{self, CUresult, CUstreamCaptureMode};
use parking_lot::{Mutex, ReentrantMutex};

use super::crash::Suspects;
use super::{Attempt, Gpu};
use crate::{Error, Grid, Result, graph};

/// `cust`'s streams all synchronise with the default stream, so a call that waits for the whole
/// device would spoil a capture on another thread. Captures and such calls take this lock.
pub(super) static CAPTURE: ReentrantMutex<()> = ReentrantMutex::new(());

pub struct Queue {
    stream: Stream,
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
        gpu.enter()?;
        Ok(Self {
            stream: Stream::new(StreamFlags::NON_BLOCKING, None).to("create a stream")?,
            suspects: Mutex::default(),
            gpu,
        })
    }

    /// The stream's handle, with its context made current.
    fn enter(&self) -> Result<sys::CUstream> {
        self.gpu.enter().map(|()| self.stream.as_inner())
    }

    /// # Safety
    /// As for [`Stream::launch`](crate::Stream::launch).
    pub unsafe fn launch(
        &self,
        kernel: &'static str,
        grid: Grid,
        parameters: &mut [*mut c_void],
    ) -> Result<()> {
        let (stream, _loading) = (self.enter()?, CAPTURE.lock());
        let action = format_args!("launch kernel {kernel}");
        let tuple = |[x, y, z]: [u32; 3]| (x, y, z);
        // SAFETY: the caller's promise.
        self.gpu.with_function(kernel, |function, overlaps| unsafe {
            self.suspects.lock().add(kernel);
            match self.gpu.hopper.as_ref().filter(|_| overlaps) {
                Some(calls) => {
                    calls.launch_overlapping(function.to_raw(), grid, stream, parameters).to(action)
                }
                None => self
                    .stream
                    .launch(
                        function,
                        tuple(grid.blocks),
                        tuple(grid.threads),
                        grid.shared_bytes,
                        parameters,
                    )
                    .to(action),
            }
        })?;
        if Suspects::launches_block() && !graph::is_recording() {
            self.synchronize()?;
        }
        Ok(())
    }

    pub fn synchronize(&self) -> Result<()> {
        self.enter()?;
        self.stream.synchronize().to("finish the queued kernels")?;
        self.suspects.lock().clear();
        Ok(())
    }

    /// After a crash every call fails. This puts the crash in place of such a call's error.
    pub fn root_cause(&self, error: Error) -> Error {
        if !matches!(error, Error::Driver { .. } | Error::Ptx { .. }) || graph::is_recording() {
            return error;
        }
        // SAFETY: it only waits.
        let status = unsafe { sys::cuStreamSynchronize(self.stream.as_inner()) };
        self.suspects.lock().blame(status, &self.gpu).unwrap_or(error)
    }

    /// Returns `None` when the GPU is out of memory.
    pub fn allocate(&self, bytes: usize, zeroed: bool) -> Result<Option<usize>> {
        let (stream, _lock) = (self.enter()?, CAPTURE.lock());
        let mut address = 0;
        // SAFETY: only the new allocation is written.
        unsafe {
            match sys::cuMemAlloc_v2(&mut address, bytes) {
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => return Ok(None),
                status => status.to("allocate memory")?,
            }
            if zeroed {
                sys::cuMemsetD8Async(address, 0, bytes, stream).to("clear memory")?;
            }
        }
        Ok(Some(address as usize))
    }

    /// # Safety
    /// The address came from [`Queue::allocate`], and no later work uses it.
    pub unsafe fn free(&self, address: usize) {
        // These fail only once the context is broken, which the next call reports.
        let _ = self.synchronize();
        let _lock = CAPTURE.lock();
        // SAFETY: the caller's promise, and earlier work is done.
        unsafe { sys::cuMemFree_v2(address as u64) };
    }

    /// # Safety
    /// `to.len()` bytes lie at `from`.
    pub unsafe fn read(&self, from: usize, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise; the copy ends before `to` is given back.
        unsafe {
            sys::cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from as u64, to.len(), self.enter()?)
        }
        .to("copy to the host")?;
        self.synchronize()
    }

    /// # Safety
    /// `from.len()` bytes lie at `to`.
    pub unsafe fn write(&self, to: usize, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise; the copy ends before `from` is given back.
        unsafe {
            sys::cuMemcpyHtoDAsync_v2(to as u64, from.as_ptr().cast(), from.len(), self.enter()?)
        }
        .to("copy from the host")?;
        self.synchronize()
    }

    pub fn time<E: From<Error>>(
        &self,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Duration, E> {
        self.enter()?;
        let event = || Event::new(EventFlags::DEFAULT).to("create an event");
        let (start, end) = (event()?, event()?);
        start.record(&self.stream).to("record an event")?;
        work()?;
        end.record(&self.stream).to("record an event")?;
        self.synchronize().map_err(|error| self.root_cause(error))?;
        let milliseconds = end.elapsed_time_f32(&start).to("read an event")?;
        Ok(Duration::from_secs_f64(f64::from(milliseconds) / 1e3))
    }

    pub fn capture<E: From<Error>>(
        &self,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Executable, E> {
        let (stream, _lock) = (self.enter()?, CAPTURE.lock());
        let (mut graph, mut handle) = (null_mut(), null_mut());
        // SAFETY: the capture is ended whatever `work` does, and the graph is destroyed once.
        unsafe {
            // Relaxed, so that a kernel's first launch may load it.
            sys::cuStreamBeginCapture_v2(
                stream,
                CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
            )
            .to("record a graph")?;
            let queued = std::mem::take(&mut *self.suspects.lock());
            let outcome = catch_unwind(AssertUnwindSafe(work));
            let kernels = std::mem::replace(&mut *self.suspects.lock(), queued);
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
        self.suspects.lock().add_all(&executable.kernels);
        // SAFETY: each launch in it was made under its contract, and its `Graph` holds the memory.
        unsafe { sys::cuGraphLaunch(executable.handle, self.enter()?) }.to("replay a graph")
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // `cust` destroys the stream in the current context, without waiting for it.
        let _ = self.synchronize();
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        if self.gpu.enter().is_ok() {
            // SAFETY: the handle is live; the driver lets a replay in flight finish.
            unsafe { sys::cuGraphExecDestroy(self.handle) };
        }
    }
}
