//! Cuts a product into jobs. The choice follows from the shape and the card alone, never from
//! timing, so the order of every sum, and with it every bit, is the same on each run.

use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::product::Jobs;

use crate::ops::Gpu;

/// The launch that adds partial sums costs about this many cycles, before it adds any.
const SUMMING_CYCLES: usize = 2500;

/// A launch that needs more than half of the multiprocessors cannot set itself up on idle ones
/// while the launch before it still runs.
const CROWDING_CYCLES: usize = 1200;

/// The bytes of partial sums that are written and added in one cycle.
const SUMMED_PER_CYCLE: usize = 2000;

/// A result cut into tiles.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub rows: usize,
    pub row_tiles: usize,
    pub columns: usize,
    pub column_tiles: usize,
    /// Turns of the main loop over all of k.
    pub steps: usize,
}

/// Roughly what a kernel's jobs cost, in cycles.
#[derive(Clone, Copy)]
pub struct Cost {
    pub step: usize,
    /// What a job takes beside its steps.
    pub job: usize,
}

/// A kernel, its jobs, and their estimated cycles.
pub struct Plan<K> {
    pub kernel: K,
    pub jobs: Jobs,
    pub cycles: usize,
}

impl<K> Plan<K> {
    pub fn quickest(plans: impl Iterator<Item = Self>) -> Self {
        plans.min_by_key(|plan| plan.cycles).expect("there is a kernel")
    }
}

impl Tiling {
    /// For a product and a job's step that each have these rows, columns and values of k.
    pub fn new(product: [usize; 3], tile: [usize; 3]) -> Self {
        let [row_tiles, column_tiles, steps] = [0, 1, 2].map(|i| product[i].div_ceil(tile[i]));
        Self { rows: product[0], row_tiles, columns: product[1], column_tiles, steps }
    }

    pub fn tiles(&self) -> usize {
        self.row_tiles * self.column_tiles
    }

    /// The jobs when k is cut into at most `splits` parts.
    pub fn jobs(&self, splits: usize) -> Jobs {
        let steps_per_split = self.steps.div_ceil(splits);
        Jobs {
            count: (self.tiles() * self.steps.div_ceil(steps_per_split)) as u32,
            row_tiles: Divisor::new(self.row_tiles),
            column_tiles: Divisor::new(self.column_tiles),
            rows: self.rows as u32,
            columns: self.columns as u32,
            steps: self.steps as u32,
            steps_per_split: steps_per_split as u32,
        }
    }

    /// The quickest cut into at least `least_splits` parts, with one job at a time on each
    /// multiprocessor. Splitting stops at two rounds of jobs, which bounds the scratch memory.
    pub fn plan<T, K>(&self, gpu: &Gpu, kernel: K, cost: Cost, least_splits: usize) -> Plan<K> {
        let at_once = gpu.multiprocessors();
        let cycles = |splits: usize| {
            let rounds = (self.tiles() * splits).div_ceil(at_once);
            let bytes = (splits + 1) * self.rows * self.columns * size_of::<T>();
            let summing = if splits > 1 { SUMMING_CYCLES + bytes / SUMMED_PER_CYCLE } else { 0 };
            let crowding = if 2 * self.tiles() * splits > at_once { CROWDING_CYCLES } else { 0 };
            let job = self.steps.div_ceil(splits) * cost.step + cost.job;
            rounds.saturating_mul(job).saturating_add(crowding + summing)
        };
        let most_splits = self.steps.min(2 * at_once / self.tiles());
        let splits = (least_splits..=most_splits)
            .min_by_key(|&splits| cycles(splits))
            .unwrap_or(least_splits);
        Plan { kernel, jobs: self.jobs(splits), cycles: cycles(splits) }
    }
}
