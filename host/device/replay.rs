//! Work that is done many times over: replaying it, and timing it.

use std::time::Duration;

use warpsmith_runtime::Graph;

use super::Device;
use crate::error::require;
use crate::{DeviceKind, Error, Result};

/// A timed graph has the calls that fill this time, which hides its launch, …
const GRAPH_TIME: Duration = Duration::from_millis(2);
/// … and the median of so many replays counts.
const REPLAYS: usize = 15;

/// A fixed sequence of operations that a GPU repeats as one CUDA graph, which costs the host about
/// as much as one of them.
#[derive(Debug, Default)]
pub struct Replay {
    /// With the device that it was recorded on.
    graph: Option<(Graph, Device)>,
}

impl Replay {
    /// Whether [`Replay::run`] will queue everything or nothing, in one launch.
    pub(crate) fn is_recorded(&self) -> bool {
        self.graph.is_some()
    }

    /// Does `work`, or replays the kernels that an earlier call's `work` queued. So `work` must queue
    /// the same operations on the same tensors of `device` each time, and do nothing else; whatever
    /// changes between calls lives in those tensors.
    ///
    /// Except on the CPU, the first call runs `work` and then calls it again to record it. If it
    /// allocates, copies or waits, the recording is refused, though the work has been done once.
    pub fn run(&mut self, device: &Device, mut work: impl FnMut() -> Result<()>) -> Result<()> {
        match (&self.graph, device.gpu()) {
            (Some((graph, recorded_on)), _) => {
                require!(
                    recorded_on.is_same_as(device),
                    "the replay was recorded on another device"
                );
                Ok(graph.replay()?)
            }
            (None, None) => work(),
            // The direct run grows the scratch memory, which no other thread may free before the
            // graph has taken hold of it.
            (None, Some(gpu)) => gpu.stream.exclusively(|| {
                work()?;
                self.graph = match Graph::record(&gpu.stream, work) {
                    // The work is done, and the next call may find room for the graph.
                    Err(Error::OutOfMemory { .. }) => None,
                    graph => Some((graph?, device.clone())),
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
        let once = gpu.stream.time(&mut work)?;
        let calls = (GRAPH_TIME.div_duration_f64(once) as u32).clamp(2, 100);
        let graph = Graph::record(&gpu.stream, || (0..calls).try_for_each(|_| work()))?;
        let replay = |_| gpu.stream.time(|| graph.replay());
        let mut times = (0..REPLAYS).map(replay).collect::<Result<Vec<_>, _>>()?;
        times.sort();
        Ok(times[REPLAYS / 2].as_secs_f64() * 1e6 / f64::from(calls))
    }
}
