//! Launches a kernel or its twin, checks its output, and on a GPU times it.

use rayon::prelude::*;
use warpsmith_device::{Kernel, Pod};
use warpsmith_runtime::{Arguments, Buffer, Graph, Grid, Module, Profile, Result, Stream};

/// Of a larger output, about this many elements are checked.
const MOST_CHECKED: usize = 20_000;

const LAUNCHES_IN_GRAPH: u32 = 10;
const REPLAYS: usize = 15;

pub struct Harness<'a> {
    pub stream: &'a Stream,
    /// If given, their kernel of the same name is launched.
    pub twins: Option<&'a Module>,
    /// Whether to take the sizes that fill a GPU, or small ones that fill no tile evenly.
    pub is_large: bool,
}

pub struct Outcome {
    /// The greatest difference from the exact result, as a share of that result's greatest element.
    pub error: f64,
    /// At the large size.
    pub microseconds: Option<f64>,
    /// From the emulator.
    pub profile: Option<Profile>,
}

impl Harness<'_> {
    pub fn sizes<const N: usize>(&self, small: [u32; N], large: [u32; N]) -> [u32; N] {
        if self.is_large { large } else { small }
    }

    /// # Safety
    /// As for [`Stream::launch`]. The twins are those of these kernels.
    pub unsafe fn launch<P: Copy + 'static>(
        &self,
        kernel: Kernel<P>,
        grid: Grid,
        arguments: impl Arguments<P>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.twins {
                Some(twins) => twins.launch(self.stream, kernel.entry().name, grid, arguments),
                None => self.stream.launch(kernel, grid, arguments),
            }
        }
    }

    /// Runs `queue` on an output of `len` zeros, and compares each `value` of it with `exact` of
    /// its index.
    pub fn measure<T: Pod>(
        &self,
        (len, value): (u32, fn(T) -> f64),
        mut queue: impl FnMut(&mut Buffer<T>) -> Result<()>,
        exact: impl Fn(usize) -> f64 + Sync,
    ) -> Result<Outcome> {
        let mut y = Buffer::zeros(self.stream, len as usize)?;
        let profile = match self.stream.context().card() {
            Some(_) => queue(&mut y).map(|()| None)?,
            None => Some(self.stream.profile(|| queue(&mut y))?),
        };
        let (found, mut difference, mut size) = (y.to_vec()?, 0.0, 0.0_f64);
        let checked = (0..found.len()).into_par_iter().step_by((found.len() / MOST_CHECKED) | 1);
        for (i, exact) in checked.map(|i| (i, exact(i))).collect::<Vec<_>>() {
            // In this order NaN is the greatest.
            difference =
                std::cmp::max_by(difference, (value(found[i]) - exact).abs(), f64::total_cmp);
            size = size.max(exact.abs());
        }
        let microseconds = self.is_large.then(|| self.time(|| queue(&mut y))).transpose()?;
        Ok(Outcome { error: difference / size, microseconds, profile })
    }

    fn time(&self, mut queue: impl FnMut() -> Result<()>) -> Result<f64> {
        let graph =
            Graph::record(self.stream, || (0..LAUNCHES_IN_GRAPH).try_for_each(|_| queue()))?;
        let times = (0..REPLAYS).map(|_| self.stream.time(|| graph.replay()));
        let median = *times.collect::<Result<Vec<_>>>()?.select_nth_unstable(REPLAYS / 2).1;
        Ok(1e6 * median.as_secs_f64() / f64::from(LAUNCHES_IN_GRAPH))
    }
}
