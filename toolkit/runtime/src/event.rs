//! A point in a stream's work.

use std::fmt;
use std::time::Duration;

use crate::stream::require_no_recording;
use crate::{Error, Result, Stream, cuda};

/// A CUDA event: it happens once its stream has done all that was queued before it. The emulator
/// queues nothing, so there it has happened at once.
pub struct Event {
    on_gpu: Option<cuda::Event>,
    stream: Stream,
}

impl Event {
    /// `cudaEventRecord`.
    pub fn record(stream: &Stream) -> Result<Self> {
        stream.outside_graph("record an event", || {
            let on_gpu = stream.context().gpu.clone().map(cuda::Event::new).transpose()?;
            if let Some((queue, event)) = stream.queue().zip(on_gpu.as_ref()) {
                queue.record(event)?;
            }
            Ok(Self { on_gpu, stream: stream.clone() })
        })
    }

    /// `cudaEventQuery`: whether it has happened.
    pub fn is_done(&self) -> Result<bool> {
        let is_done = self.on_gpu().map_or(Ok(true), cuda::Event::is_done);
        is_done.map_err(|error| self.stream.root_cause(error))
    }

    /// `cudaEventSynchronize`: waits until it has.
    pub fn synchronize(&self) -> Result<()> {
        require_no_recording("wait")?;
        self.on_gpu()
            .map_or(Ok(()), cuda::Event::synchronize)
            .map_err(|error| self.stream.root_cause(error))
    }

    /// `cudaEventElapsedTime`: waits for both, and gives the GPU's time from `start` to this, or zero
    /// if `start` came later. The emulator has no such time.
    pub fn since(&self, start: &Self) -> Result<Duration> {
        let no_clock = || Error::Unavailable("only a GPU can time a kernel".into());
        let (from, to) = start.on_gpu().zip(self.on_gpu()).ok_or_else(no_clock)?;
        start.synchronize().and_then(|()| self.synchronize())?;
        to.since(from)
    }

    pub(crate) fn on_gpu(&self) -> Option<&cuda::Event> {
        self.on_gpu.as_ref()
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Event").field("stream", &self.stream).finish_non_exhaustive()
    }
}
