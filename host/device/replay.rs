//! Work that is done many times over: replaying it, and timing it.

use warpsmith_runtime::Graph;

use super::Device;
use crate::{DeviceKind, Error, Result};

/// The calls in one timed graph, …
const CALLS: u32 = 10;
/// … and the replays of it whose median counts.
const REPLAYS: usize = 15;

/// A fixed sequence of operations that a GPU repeats as one graph launch.
#[derive(Default)]
pub struct Replay {
    graph: Option<Graph>,
}

impl Replay {
    /// Whether [`Replay::run`] will queue everything or nothing, in one launch.
    pub fn is_recorded(&self) -> bool {
        self.graph.is_some()
    }

    /// Does `work`, or on a GPU replays what an earlier call's `work` queued. So `work` must queue
    /// the same operations on the same arrays each time, and neither allocate nor copy to or from
    /// the host; whatever changes between calls lives in device memory.
    pub fn run(&mut self, device: &Device, mut work: impl FnMut() -> Result<()>) -> Result<()> {
        match (&self.graph, device.gpu()) {
            (Some(graph), _) => Ok(graph.replay()?),
            (None, None) => work(),
            // The direct run grows the scratch memory, which no other thread may free before the
            // graph has taken hold of it.
            (None, Some(gpu)) => gpu.stream.exclusively(|| {
                work()?;
                self.graph = match Graph::record(&gpu.stream, work) {
                    // The work is done, and the next call may find room for the graph.
                    Err(Error::OutOfMemory { .. }) => None,
                    graph => Some(graph?),
                };
                Ok(())
            }),
        }
    }
}

impl Device {
    /// The GPU's microseconds for one call of `work`, which is bound as in [`Replay::run`].
    pub(crate) fn time(&self, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
        let (DeviceKind::Cuda(_), Some(gpu)) = (self.kind(), self.gpu()) else {
            return Err(Error::Unavailable("only a GPU can time kernels".into()));
        };
        work()?;
        let graph = Graph::record(&gpu.stream, || (0..CALLS).try_for_each(|_| work()))?;
        let replay = |_| gpu.stream.time(|| graph.replay());
        let mut times = (0..REPLAYS).map(replay).collect::<Result<Vec<_>, _>>()?;
        times.sort();
        Ok(times[REPLAYS / 2].as_secs_f64() * 1e6 / f64::from(CALLS))
    }
}
