//! Cuts a GEMM into work tiles. The choice follows from the shape and the card alone, never from
//! timing, so the order of every sum, and with it every bit, is the same on each run.

use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::gemm::TileScheduler;
use warpsmith_kernels::gemm::sm90::gemms;
use warpsmith_runtime::{Capability, Grid};

use crate::ops::Gpu;

/// The launch that adds partial sums costs about this many cycles, before it adds any.
const SUMMING_CYCLES: usize = 2500;

/// A launch that needs more than half of the multiprocessors cannot set itself up on idle ones
/// while the launch before it still runs.
const CROWDING_CYCLES: usize = 1200;

/// The bytes of partial sums that are written and added in one cycle.
const SUMMED_PER_CYCLE: usize = 2000;

/// Without compensation a work tile's sums stay on the tensor cores, which truncate each product as they add it.
/// Over more terms of one sign than this, TF32 and `f16` would drift past their tolerance, first on an A100.
const MOST_UNCOMPENSATED_TERMS: usize = 1 << 16;

/// The fewest parts into which tensor cores without compensation must cut sums of `depth` terms.
pub fn splits_against_drift(depth: usize) -> usize {
    depth.div_ceil(MOST_UNCOMPENSATED_TERMS)
}

/// Whether a result of `len` elements has enough tiles to fill the GPU, and sums short enough for one
/// work tile on tensor cores.
pub fn is_never_split(gpu: &Gpu, len: usize, depth: usize) -> bool {
    // No main loop has a larger tile than `wgmma`.
    let largest = gemms::<f32>().map(|variant| variant.rows * variant.columns).max().unwrap_or(0);
    // Padding the channels may double the depth.
    len > gpu.multiprocessors() * largest as usize && splits_against_drift(2 * depth) == 1
}

/// A result cut into tiles.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub rows: usize,
    pub row_tiles: usize,
    pub columns: usize,
    pub column_tiles: usize,
    /// Turns of the main loop over all of k.
    pub steps: usize,
    /// How many such results there are.
    pub groups: usize,
}

/// The most groups in one launch: a grid's limit along y.
pub const MAX_GROUPS: usize = 65_535;

/// A launch with `grid`'s blocks for each group.
pub fn for_groups(grid: Grid, groups: usize) -> Grid {
    Grid { blocks: [grid.blocks[0], groups as u32, 1], ..grid }
}

/// The launch of a persistent kernel, of whose blocks so many run `at_once`. If the groups
/// cannot share those evenly, more blocks in several waves may be quicker.
pub fn persistent_grid(
    at_once: usize,
    scheduler: &TileScheduler,
    groups: usize,
    threads: u32,
) -> Grid {
    let work_tiles = scheduler.count as usize;
    // Starting a block costs about as much as a work tile.
    let rounds =
        |blocks: &usize| (groups * blocks).div_ceil(at_once) * (work_tiles.div_ceil(*blocks) + 1);
    let blocks = (1..=work_tiles.min(at_once)).rev().min_by_key(rounds).unwrap_or(1);
    for_groups(Grid::new(blocks, threads), groups)
}

/// Roughly what a kernel's work tiles cost, in cycles.
#[derive(Clone, Copy)]
pub struct Cost {
    pub step: usize,
    /// What a work tile takes beside its steps.
    pub work_tile: usize,
    /// The blocks that fit on a multiprocessor, and a step when it has only one, which leaves its waits unhidden.
    pub blocks: usize,
    pub lone_step: usize,
    /// What the last work tiles take on top, since nothing hides their stores.
    pub tail: usize,
}

impl Cost {
    /// For a kernel whose block has a multiprocessor to itself.
    pub fn alone(step: usize, work_tile: usize) -> Self {
        Self { step, work_tile, blocks: 1, lone_step: step, tail: 0 }
    }
}

/// A kernel, its work tiles, and their estimated cycles.
pub struct GemmPlan<K> {
    pub kernel: K,
    pub scheduler: TileScheduler,
    pub cycles: usize,
}

impl<K> GemmPlan<K> {
    pub fn quickest(plans: impl Iterator<Item = Self>) -> Self {
        plans.min_by_key(|plan| plan.cycles).expect("there is a kernel")
    }
}

impl Tiling {
    /// For a GEMM and a work tile's step that each have these rows, columns and values of k.
    pub fn new(gemm: [usize; 3], tile: [usize; 3], groups: usize) -> Self {
        let [row_tiles, column_tiles, steps] = [0, 1, 2].map(|i| gemm[i].div_ceil(tile[i]));
        Self { rows: gemm[0], row_tiles, columns: gemm[1], column_tiles, steps, groups }
    }

    pub fn tiles(&self) -> usize {
        self.row_tiles * self.column_tiles
    }

    /// The work tiles when k is cut into at most `splits` parts, row by row.
    pub fn scheduler(&self, splits: usize) -> TileScheduler {
        self.in_bands(splits, self.column_tiles)
    }

    /// The same, in bands that are `width` tiles across.
    fn in_bands(&self, splits: usize, width: usize) -> TileScheduler {
        let steps_per_split = self.steps.div_ceil(splits);
        TileScheduler {
            count: (self.tiles() * self.steps.div_ceil(steps_per_split)) as u32,
            tiles: Divisor::new(self.tiles()),
            band_tiles: Divisor::new(self.row_tiles * width),
            band_widths: [width, (self.column_tiles % width).max(1)].map(Divisor::new),
            whole_bands: (self.column_tiles / width) as u32,
            rows: self.rows as u32,
            columns: self.columns as u32,
            steps: self.steps as u32,
            steps_per_split: steps_per_split as u32,
        }
    }

    /// The quickest cut into at least `least_splits` parts. Split-K stops at two work tiles for each
    /// multiprocessor, or as many as it has room for, which bounds the scratch memory.
    pub fn plan<T, K>(&self, gpu: &Gpu, kernel: K, cost: Cost, least_splits: usize) -> GemmPlan<K> {
        let at_once = (gpu.multiprocessors() / self.groups).max(1);
        let cycles = |splits: usize| {
            let (count, steps) = (self.tiles() * splits, self.steps.div_ceil(splits));
            let in_turns = |at_once: usize, step: usize| {
                count.div_ceil(at_once).saturating_mul(steps * step + cost.work_tile)
            };
            let work =
                in_turns(at_once, cost.step).max(in_turns(at_once * cost.blocks, cost.lone_step));
            let bytes = (splits + 1) * self.groups * self.rows * self.columns * size_of::<T>();
            let summing = if splits > 1 { SUMMING_CYCLES + bytes / SUMMED_PER_CYCLE } else { 0 };
            let is_crowded =
                gpu.has(Capability::DependentLaunch) && 2 * count > at_once * cost.blocks;
            let crowding = if is_crowded { CROWDING_CYCLES } else { 0 };
            work.saturating_add(cost.tail + crowding + summing)
        };
        let most_splits = self
            .steps
            .min(cost.blocks.max(2) * gpu.multiprocessors() / (self.groups * self.tiles()));
        let splits = (least_splits..=most_splits)
            .min_by_key(|&splits| cycles(splits))
            .unwrap_or(least_splits);
        // The tiles in flight read least if they make a square of C.
        let [height, width] = [self.rows / self.row_tiles, self.columns / self.column_tiles];
        let bands = (self.column_tiles / (at_once * height / width).isqrt().max(1)).max(1);
        let scheduler = self.in_bands(splits, self.column_tiles.div_ceil(bands));
        GemmPlan { kernel, scheduler, cycles: cycles(splits) }
    }
}
