//! The pipeline for `f64`, which `wgmma` lacks: a producer warpgroup, and eight warps that multiply
//! with `mma.sync`.
//!
//! To the loader an `f64` is two `f32`, so a row of a tile holds 16. The consumers form a 2×4
//! grid, and each ends with `M`×`N` blocks of 16×8 sums.

use core::array::from_fn;

use warpsmith_device::grid_dependency_sync;
use warpsmith_device::hopper::mma::mma_f64;
use warpsmith_device::hopper::{TensorMap, claim_registers, release_registers};
use warpsmith_device::prelude::*;

use super::pipeline::{Pipeline, ROW_BYTES, Roles, SharedLayout};
use super::{DEPTH, Loader, MatrixLoader, StagedOperand, own, producer, uniform_warp};
use crate::gemm::{GemmEpilogue, Store, TileScheduler, WorkTile};

pub const THREADS: u32 = 384;

/// The values in a row of a tile.
const WIDTH: u32 = 16;

/// The `mma.sync` instructions along one step's k.
const SLICES: usize = 4;

/// With so many stages, enough copies stay in flight when two are released at a time.
const LEAST_STAGES_TO_HOLD: u32 = 6;

/// A lane's part of `M`×`N` blocks.
type Accumulator<const M: usize, const N: usize> = [[[f64; 4]; N]; M];

const fn layout(rows: u32, columns: u32) -> SharedLayout {
    // In the narrowest tiles the warps exchange sums for half of the tile each.
    let staging = if columns == 32 { rows * columns / 2 * 8 } else { 0 };
    SharedLayout::new([2 * rows * ROW_BYTES, 2 * columns * ROW_BYTES, 0], [8, staging], 1)
}

#[inline(always)]
fn multiply<const M: usize, const N: usize>(
    a: &MatrixLoader,
    b: &MatrixLoader,
    scheduler: &TileScheduler,
    epilogue: &Store<f64>,
) {
    let (warp, gathers) = (uniform_warp(), a.gathers() || b.gathers());
    let (rows, columns) = (32 * M as u32, 32 * N as u32);
    if warp == THREADS / 32 - 1 {
        a.prefetch();
        b.prefetch();
    }
    let roles =
        Roles { gathers, stores: false, alternates: false, prepares: false, converts: false };
    let mut stage = Pipeline::new(warp, const { layout(32 * M as u32, 32 * N as u32) }, roles);
    if warp < 4 {
        release_registers::<56>();
        producer::run(
            warp,
            scheduler,
            stage,
            roles,
            |share, work_tile, step, stage| {
                a.load_doubles(share, work_tile.row_tile, rows, step, stage.a(), stage.full())
            },
            |share, work_tile, step, stage| {
                b.load_doubles(share, work_tile.column_tile, columns, step, stage.b(), stage.full())
            },
        );
    } else {
        claim_registers::<224>();
        let (down, across) = (warp / 4 - 1, warp % 4);
        let corner = [down * 16 * M as u32, across * 8 * N as u32];
        // With one block across, a warp would read more than it multiplies. So there it takes one
        // slice of k for all four blocks.
        let (first_column, first_slice) = if N == 1 { (0, across) } else { (corner[1], 0) };
        let a = Reader::new(a.is_transposed(), rows, corner[0], first_slice);
        let b = Reader::new(b.is_transposed(), columns, first_column, first_slice);
        grid_dependency_sync();
        let mut next = thread::block_idx_x();
        for work_tile in own(scheduler) {
            next += thread::grid_dim_x();
            let is_last = next >= scheduler.count;
            let sums = if N == 1 {
                let slices = sum::<M, 4>((&work_tile, is_last), 1, [&a, &b], &mut stage);
                gather_slices(slices, down, across, stage).map(|block| [block; N])
            } else {
                sum::<M, N>((&work_tile, is_last), SLICES, [&a, &b], &mut stage)
            };
            let first = [
                work_tile.row_tile * rows + corner[0],
                work_tile.column_tile * columns + corner[1],
            ];
            store(&sums, first, scheduler, &work_tile, epilogue);
        }
    }
}

/// Where a lane finds its values of an operand in a stage.
struct Reader {
    /// Its first two rows, eight apart, at its values of k in the first two slices.
    starts: [[u32; 4]; 2],
    /// How much further the next 16 rows lie, and the next two slices.
    row_stride: u32,
    k_stride: u32,
}

impl Reader {
    #[inline(always)]
    fn new(transposed: bool, rows: u32, first_row: u32, first_slice: u32) -> Self {
        let lane = warp::lane_id();
        let (row_stride, k_stride) =
            if transposed { (DEPTH * WIDTH, 16 * WIDTH) } else { (16 * WIDTH, rows * WIDTH) };
        let corner = first_row / 16 * row_stride + first_slice / 2 * k_stride;
        // Dealt out like this, a half-warp's values meet no bank twice in either layout.
        let first_k = (lane % 2 * 3 + lane / 2 % 2 * 12) ^ (first_slice % 2 * 4);
        let starts = [0, 8].map(|half| {
            [0, 1, 4, 5].map(|next| {
                let (row, k) = (half + lane / 4, first_k ^ next);
                let (down, across) = if transposed { (k, row) } else { (row, k) };
                opaque(corner + down * WIDTH + (across ^ (down % 8 * 2)))
            })
        });
        Self { starts, row_stride, k_stride }
    }

    /// The lane's two values in one slice of a group of eight rows.
    #[inline(always)]
    fn read(&self, tile: Shared<f32>, group: usize, slice: usize) -> [f64; 2] {
        let offset = group as u32 / 2 * self.row_stride + slice as u32 / 2 * self.k_stride;
        let tile = tile.cast().part(offset, u32::MAX);
        from_fn(|i| tile.get(self.starts[group % 2][slice % 2 * 2 + i]))
    }
}

/// A work tile's products over so many slices of each step.
#[inline(always)]
fn sum<const M: usize, const N: usize>(
    (work_tile, is_last): (&WorkTile, bool),
    slices: usize,
    [a, b]: [&Reader; 2],
    stage: &mut Pipeline,
) -> Accumulator<M, N> {
    let mut sums = [[[0.0; 4]; N]; M];
    // A small tile's step is hardly longer than a proxy fence, so one fence serves two of them.
    // The block's last steps need none, since nothing refills their stages.
    let refilled = work_tile.steps.end.saturating_sub(if is_last { stage.stages() } else { 0 });
    let mut held = None;
    for step in work_tile.steps.clone() {
        stage.wait_until_ready();
        for slice in 0..slices {
            let b: [_; N] = from_fn(|n| b.read(stage.b(), n, slice));
            for m in 0..M {
                let [upper, lower] = [0, 1].map(|half| a.read(stage.a(), 2 * m + half, slice));
                for n in 0..N {
                    mma_f64(&mut sums[m][n], [upper[0], lower[0], upper[1], lower[1]], b[n]);
                }
            }
        }
        if stage.stages() >= LEAST_STAGES_TO_HOLD && held.is_none() && step + 1 < refilled {
            held = Some(*stage);
        } else if step < refilled {
            stage.release_after_reads();
            if let Some(earlier) = held.take() {
                earlier.release();
            }
        }
        *stage = stage.next();
    }
    sums
}

/// Adds up this warp's column of blocks from the four warps that each have a slice of it.
#[inline(always)]
fn gather_slices<const M: usize>(
    own: Accumulator<M, 4>,
    down: u32,
    across: u32,
    stage: Pipeline,
) -> [[f64; 4]; M] {
    let staging = |slice: u32| stage.staging(4 * down + slice).cast::<f64>();
    let at =
        |m: usize, n: u32, i: usize| ((4 * m as u32 + n) * 4 + i as u32) * 32 + warp::lane_id();
    let write = || {
        for (m, n, i) in (0..16 * M).map(|sum| (sum / 16, sum / 4 % 4, sum % 4)) {
            staging(across).set(at(m, n as u32, i), own[m][n][i]);
        }
    };
    let total = |m, i| {
        let [a, b, c, d] = [0, 1, 2, 3].map(|slice| staging(slice).get(at(m, across, i)));
        (a + b) + (c + d)
    };
    stage.exchange(write, || from_fn(|m| from_fn(|i| total(m, i))))
}

/// Four lanes hold 64 bytes of a row, so the sums need no turning around.
#[inline(always)]
fn store<const M: usize, const N: usize>(
    sums: &Accumulator<M, N>,
    [first_row, first_column]: [u32; 2],
    scheduler: &TileScheduler,
    work_tile: &WorkTile,
    epilogue: &Store<f64>,
) {
    let lane = opaque(warp::lane_id());
    let rows = |m: u32| [0, 8].map(|half| first_row + 16 * m + half + lane / 4);
    let rows = |m: u32| rows(m).map(|row| scheduler.output_row(work_tile, row));
    let column = |n: u32| first_column + 8 * n + lane % 4 * 2;
    let pairs = |[a, b, c, d]: [f64; 4]| [[a, b], [c, d]];
    if let Some(fast) = epilogue.fast(sums.as_flattened().as_flattened()) {
        for (m, n) in (0..M * N).map(|block| (block / N, block % N)) {
            if column(n as u32) < scheduler.columns {
                let rows = fast.rows(rows(m as u32));
                // SAFETY: each block has its own work tile, and each lane its own part of it.
                unsafe { fast.store(&rows, column(n as u32), pairs(sums[m][n])) };
            }
        }
        return;
    }
    // As in `store_accumulator`, a full epilogue stays in a loop.
    for wanted in 0..opaque((M * N) as u32) {
        let mut block = sums[0][0];
        for index in 1..M * N {
            if index as u32 == wanted {
                block = sums[index / N][index % N];
            }
        }
        let (m, n) = (wanted / N as u32, wanted % N as u32);
        if column(n) < scheduler.columns {
            // SAFETY: as above.
            unsafe { epilogue.store(&epilogue.rows(rows(m)), column(n), pairs(block)) };
        }
    }
}

/// A kernel, with what the host must know to launch it: at most one block of [`THREADS`] a work tile,
/// with its layout's shared memory. Its operands' views count in `f32`.
#[cfg(not(target_arch = "nvptx64"))]
#[derive(Clone, Copy)]
pub struct Variant {
    pub kernel: warpsmith_device::Kernel<(
        TensorMap,
        TensorMap,
        StagedOperand,
        StagedOperand,
        TileScheduler,
        Store<f64>,
    )>,
    pub rows: u32,
    pub columns: u32,
    pub layout: SharedLayout,
}

macro_rules! variants {
    ($($name:ident: $rows:literal, $columns:literal;)+) => {
        $(
            #[kernel(hopper, starts_early, threads = THREADS, blocks = 1)]
            pub fn $name(a_map: &TensorMap, b_map: &TensorMap, a: StagedOperand, b: StagedOperand, scheduler: TileScheduler, store: Store<f64>) {
                let (a, b) = (MatrixLoader::new(&a, a_map), MatrixLoader::new(&b, b_map));
                multiply::<{ $rows / 32 }, { $columns / 32 }>(&a, &b, &scheduler, &store);
            }
        )+

        #[cfg(not(target_arch = "nvptx64"))]
        pub const GEMMS: &[Variant] = &[$(
            Variant { kernel: $name::KERNEL, rows: $rows, columns: $columns, layout: layout($rows, $columns) },
        )+];
    };
}

variants! {
    dmma_32x32: 32, 32;
    dmma_64x32: 64, 32;
    dmma_64x64: 64, 64;
    dmma_128x64: 128, 64;
    dmma_96x128: 96, 128;
    dmma_128x128: 128, 128;
}
