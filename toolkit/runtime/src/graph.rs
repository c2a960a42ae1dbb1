//! Launches recorded once and replayed together, for about the cost of one.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use crate::{Error, Result, Stream, cuda};

type EmulatedLaunch = Box<dyn Fn() -> Result<()>>;

struct Recording {
    /// The memory and the modules that its launches use.
    kept: Vec<Arc<dyn Send + Sync>>,
    emulated: Vec<EmulatedLaunch>,
    stream: Stream,
}

thread_local! {
    static RECORDING: RefCell<Option<Recording>> = const { RefCell::new(None) };
}

/// Ends the recording even if the work in it panics.
struct EndRecording;

impl Drop for EndRecording {
    fn drop(&mut self) {
        RECORDING.take();
    }
}

/// A CUDA graph. It keeps alive the memory of every buffer that its launches were given.
pub struct Graph {
    executable: Option<cuda::Executable>,
    recording: Recording,
}

// SAFETY: an emulated launch holds only kernel parameters, which are plain data and addresses, and
// it runs under the stream's lock.
unsafe impl Send for Graph {}
// SAFETY: the same lock keeps replays apart, and nothing else reads a graph.
unsafe impl Sync for Graph {}

impl Graph {
    /// Records the launches that `work` makes on `stream`, without running them. Meanwhile this
    /// thread is refused any allocation, wait, or copy to or from the host, and any launch on
    /// another stream.
    ///
    /// Other threads wait to use this stream, and on a GPU to record a graph or to launch a kernel
    /// for the first time, so `work` must not wait for one of them.
    pub fn record<E: From<Error>>(
        stream: &Stream,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Self, E> {
        stream.outside_graph("record another", || Ok(()))?;
        stream.exclusively(|| {
            let _end = EndRecording;
            let (kept, emulated) = Default::default();
            RECORDING.set(Some(Recording { kept, emulated, stream: stream.clone() }));
            let executable = match stream.queue() {
                Some(queue) => Some(queue.capture(work)?),
                None => work().map(|()| None)?,
            };
            Ok(Self { executable, recording: RECORDING.take().expect("set above") })
        })
    }

    /// Queues the recorded launches on their stream.
    pub fn replay(&self) -> Result<()> {
        let Recording { emulated, stream, .. } = &self.recording;
        stream.outside_graph("replay one", || match self.executable.as_ref().zip(stream.queue()) {
            Some((executable, queue)) => queue.replay(executable),
            None => emulated.iter().try_for_each(|launch| launch()),
        })
    }
}

impl Drop for Graph {
    /// As for a [`Buffer`](crate::Buffer): this may be the last owner of some memory.
    fn drop(&mut self) {
        with_recording(|recording| recording.kept.append(&mut self.recording.kept));
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Graph").field("stream", &self.recording.stream).finish_non_exhaustive()
    }
}

/// Gives `work` the graph that this thread is recording, if there is one. A thread that is ending
/// has none, and may still drop buffers.
fn with_recording<R>(work: impl FnOnce(&mut Recording) -> R) -> Option<R> {
    RECORDING.try_with(|recording| recording.borrow_mut().as_mut().map(work)).ok().flatten()
}

pub(crate) fn is_recording() -> bool {
    with_recording(|_| ()).is_some()
}

pub(crate) fn is_recording_other_than(stream: &Stream) -> bool {
    with_recording(|recording| recording.stream != *stream).unwrap_or(false)
}

/// Ties an allocation or a module to the graph being recorded, if there is one.
pub(crate) fn keep_alive(used: &Arc<impl Send + Sync + 'static>) {
    with_recording(|recording| recording.kept.push(used.clone()));
}

pub(crate) fn run_or_record(launch: EmulatedLaunch) -> Result<()> {
    if !is_recording() {
        return launch();
    }
    with_recording(|recording| recording.emulated.push(launch));
    Ok(())
}
