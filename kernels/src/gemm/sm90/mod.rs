//! The persistent, warp-specialised main loop for Hopper's `wgmma`.
//!
//! One block stays on each multiprocessor and works through work tiles of 128×N sums, 32 words of
//! k a step. Its warpgroups pass a ring of stages along:
//!
//! | Warpgroup | Does |
//! |---|---|
//! | producer | starts the copies, by TMA where it can, of a step's A and B into an empty stage |
//! | converter | turns B, and for some loaders A, into what the tensor cores read, in place |
//! | two consumers | take 64 rows of A each into registers, multiply, and store the accumulator |
//!
//! A passes through registers, so a [`Loader`] may keep it in any layout, or compute it.
//!
//! A matrix of 16-bit floats needs neither: `wgmma` reads both operands from the stage, transposed or not, and the
//! block has no converter. The same serves small GEMMs, in TF32 too, whose time goes into fetching operands.
//! Their work tiles have 64 rows and one consumer, which spreads that over more multiprocessors.

pub mod dmma;

mod consumer;
mod convert;
mod direct;
mod operand;
mod pipeline;
mod producer;
mod short_sums;
mod tma_store;

use warpsmith_device::hopper::wgmma::Accumulator;
use warpsmith_device::hopper::{
    Barrier, TILE_WIDTH, TensorMap, claim_registers, release_registers,
};
use warpsmith_device::prelude::*;
use warpsmith_device::{Element, grid_dependency_sync};
#[allow(unused_imports, reason = "a lower tier has none of these kernels")]
use warpsmith_device::{bf16, f16};

pub use operand::{CopyMode, Flipped, MatrixLoader, StagedOperand, step_depth};
pub use pipeline::SharedLayout;
pub use producer::Share;

use super::{Store, TileScheduler, WorkTile};
use direct::Direct;
use pipeline::{Pipeline, ROW_BYTES, Roles};

/// The rows of A and C in a work tile of two consumers, and in one of one.
pub const TALL: u32 = 128;
pub const SHORT: u32 = 64;

/// The words of k that one step covers.
pub const DEPTH: u32 = TILE_WIDTH;

/// A lane's part of one step of A: for each eight values of k, the four that `wgmma` wants.
pub type Fragments = [[f32; 4]; 4];

/// How the consumers multiply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MmaKind {
    /// One `wgmma`, in TF32 or in 16 bits.
    Plain,
    /// A second one makes up for TF32's rounding.
    Compensated,
    /// `mma.sync` in `f64`, for short sums.
    F64,
}

impl MmaKind {
    /// The kind with this discriminant. A const parameter cannot be an enum yet.
    const fn of(discriminant: u8) -> Self {
        [Self::Plain, Self::Compensated, Self::F64][discriminant as usize]
    }
}

/// Brings A from global memory, through a stage, into the consumers' registers.
pub trait Loader {
    /// What A needs of a stage, a multiple of 1024.
    const STAGE_BYTES: u32;

    /// Those of a work tile.
    const ROWS: u32 = TALL;

    /// Whether the consumers take its [fragments](Loader::fragments). Only then has the block a converter.
    const HAS_FRAGMENTS: bool = true;

    /// Those of a block.
    const THREADS: u32 = if Self::HAS_FRAGMENTS { 256 } else { 128 } + 2 * Self::ROWS;

    /// Those that fit on a multiprocessor.
    const BLOCKS: u32 = TALL / Self::ROWS;

    /// Whether [`Loader::prepare`] does anything.
    const PREPARES: bool = false;

    /// Fetches what the first copy will need, without touching the operand itself.
    #[inline(always)]
    fn prefetch(&self) {}

    /// Whether [`Loader::load`] uses `copy_async`.
    #[inline(always)]
    fn gathers(&self) -> bool {
        false
    }

    /// Whether it uses ordinary stores too.
    #[inline(always)]
    fn stores(&self) -> bool {
        false
    }

    /// Whether k runs down the rows of its tiles.
    #[inline(always)]
    fn is_transposed(&self) -> bool {
        false
    }

    /// Starts a producer warp's share of the copies, after it has waited for the launch before, and returns the
    /// bytes of TMA copies in it.
    #[inline(always)]
    fn load(
        &self,
        _share: Share,
        _tile: u32,
        _step: u32,
        _stage: Shared<f32>,
        _full: Barrier,
    ) -> u32 {
        0
    }

    /// A converter warp's share of the work on a stage. `full` waits for the stage and gives it.
    #[inline(always)]
    fn prepare(&self, _warp: u32, _step: u32, full: impl FnOnce() -> Shared<f32>) {
        full();
    }

    /// This lane's part of the 16 rows of a consumer warp.
    fn fragments(&self, warp: u32, tile: u32, step: u32, stage: Shared<f32>) -> Fragments;

    /// Which row of C is row `row` of that warp's 16.
    fn row(&self, warp: u32, tile: u32, row: u32) -> u32;

    /// The x, y and image at which those 16 start in C's tensor map, if it has one.
    #[inline(always)]
    fn corner(&self, warp: u32, tile: u32) -> [i32; 3] {
        [self.row(warp, tile, 0) as i32, 0, 0]
    }
}

/// With error compensation B has a second tile, for its corrections.
pub const fn layout<A: Loader>(columns: u32, mma: MmaKind) -> SharedLayout {
    let b = columns * ROW_BYTES;
    let corrections = if matches!(mma, MmaKind::Compensated) { b } else { 0 };
    SharedLayout::with_tiles([A::STAGE_BYTES, b, corrections], A::ROWS / 16, A::BLOCKS)
}

/// This block's work tiles.
#[inline(always)]
fn own(scheduler: &TileScheduler) -> impl Iterator<Item = WorkTile> {
    let first = (thread::block_idx_x() < scheduler.count).then(thread::block_idx_x);
    let next =
        |index: &u32| Some(index + thread::grid_dim_x()).filter(|&next| next < scheduler.count);
    core::iter::successors(first, next).map(|index| scheduler.get(index))
}

/// This warp's index. The shuffle tells the compiler that all its lanes take the same branch.
#[inline(always)]
fn uniform_warp() -> u32 {
    warp::warp_shuffle_idx(warp::FULL_MASK, thread::thread_idx_x() / 32, 0, 32).0
}

/// Does this block's work tiles. `MMA` is an [`MmaKind`].
#[inline(always)]
pub fn multiply<T: Element<Accumulator = f32>, A: Loader, S: Accumulator, const MMA: u8>(
    a: &A,
    b: &MatrixLoader<T>,
    scheduler: &TileScheduler,
    result: (&Store<T>, &TensorMap),
) {
    let (mma, gathers) = (const { MmaKind::of(MMA) }, a.gathers() || b.gathers());
    // TMA can round to TF32 by itself.
    let converts_b =
        !T::IS_HALF && (mma == MmaKind::Compensated || b.is_transposed() || b.gathers());
    let converts = A::HAS_FRAGMENTS && (converts_b || A::PREPARES);
    let alternates = !gathers && !A::PREPARES && (!A::HAS_FRAGMENTS || S::COLUMNS <= 64);
    let roles = Roles {
        gathers,
        stores: a.stores() || b.stores(),
        alternates,
        prepares: A::PREPARES,
        converts,
    };

    let warp = uniform_warp();
    let layout = const { layout::<A>(S::COLUMNS, MmaKind::of(MMA)) };
    if warp == A::THREADS / 32 - 1 {
        a.prefetch();
        b.prefetch();
        if result.0.is_fast {
            result.1.prefetch();
        }
    }
    let pipeline = Pipeline::new(warp, layout, roles);
    if warp < 4 {
        release_registers::<56>();
        // With one tile across, a stage may need the same step of B at each turn of the ring, and keep it.
        let keeps_b = !converts_b
            && scheduler.columns <= S::COLUMNS
            && scheduler.steps_per_split == scheduler.steps
            && layout.stages().checked_rem(scheduler.steps) == Some(0);
        producer::run(
            warp,
            scheduler,
            pipeline,
            roles,
            |share, work_tile, step, stage| {
                a.load(share, work_tile.row_tile, step, stage.a(), stage.full())
            },
            |share, work_tile, step, stage| match keeps_b && !stage.is_first_turn() {
                true => 0,
                false => b.load_rows(
                    share,
                    [work_tile.column_tile, S::COLUMNS],
                    step,
                    stage.b(),
                    stage.full(),
                ),
            },
        );
    } else if warp < 8 && A::HAS_FRAGMENTS {
        // In 16 bits each of its lanes has twice the channels.
        if T::IS_HALF {
            release_registers::<104>()
        } else {
            release_registers::<56>()
        }
        grid_dependency_sync();
        if converts {
            let boxes = if converts_b { S::COLUMNS / 32 } else { 0 };
            convert::run::<MMA>(warp - 4, a, boxes, b.is_transposed(), scheduler, pipeline);
        }
    } else {
        match (A::HAS_FRAGMENTS, A::ROWS) {
            (true, _) if T::IS_HALF => claim_registers::<176>(),
            (false, TALL) => claim_registers::<224>(),
            _ => claim_registers::<200>(),
        }
        grid_dependency_sync();
        let first_warp = A::THREADS / 32 - A::ROWS / 16;
        consumer::run::<T, A, S, MMA>(warp - first_warp, a, b, scheduler, pipeline, result);
    }
}

#[cfg(not(target_arch = "nvptx64"))]
type Parameters<P, T> =
    (TensorMap, TensorMap, TensorMap, P, StagedOperand<T>, TileScheduler, Store<T>);

/// A kernel that takes the maps of A, B and C, and its A as `P`, with what the host must know to launch it.
#[cfg(not(target_arch = "nvptx64"))]
#[derive(Clone, Copy)]
pub struct Variant<P, T: Element> {
    pub kernel: warpsmith_device::Kernel<Parameters<P, T>>,
    pub rows: u32,
    pub columns: u32,
    pub mma: MmaKind,
    pub has_converter: bool,
    pub threads: u32,
    /// Those that fit on a multiprocessor.
    pub blocks: u32,
    pub layout: SharedLayout,
}

/// Defines a kernel for each width of tile and kind of MMA, and a list of those that are built for a type. Each is
/// launched with at most one block a work tile, and its layout's shared memory.
macro_rules! variants {
    ($list:ident: $parameter:ty => $loader:ty; $($name:ident: $columns:literal, $mma:ident, $types:tt;)+) => {
        $(
            #[kernel(hopper, starts_early, threads = <$loader>::THREADS, blocks = <$loader>::BLOCKS, instances $types)]
            pub fn $name<T: Element<Accumulator = f32>>(
                a_map: &TensorMap,
                b_map: &TensorMap,
                c_map: &TensorMap,
                a: $parameter,
                b: StagedOperand<T>,
                scheduler: TileScheduler,
                store: Store<T>,
            ) {
                let (a, b) = (<$loader>::new(&a, a_map), MatrixLoader::new(&b, b_map));
                multiply::<T, _, [f32; $columns / 2], { MmaKind::$mma as u8 }>(&a, &b, &scheduler, (&store, c_map));
            }
        )+

        #[cfg(not(target_arch = "nvptx64"))]
        pub fn $list<T: Element>() -> impl Iterator<Item = $crate::gemm::sm90::Variant<$parameter, T>> + Clone {
            [$(
                $name::kernel().map(|kernel| $crate::gemm::sm90::Variant {
                    kernel,
                    rows: <$loader>::ROWS,
                    columns: $columns,
                    mma: MmaKind::$mma,
                    has_converter: <$loader>::HAS_FRAGMENTS,
                    threads: <$loader>::THREADS,
                    blocks: <$loader>::BLOCKS,
                    layout: $crate::gemm::sm90::layout::<$loader>($columns, MmaKind::$mma),
                }),
            )+].into_iter().flatten()
        }
    };
}
pub(crate) use variants;

variants! {
    gemms: StagedOperand<T> => MatrixLoader<T>;
    wgmma_32: 32, Plain, (<f32>);
    wgmma_64: 64, Plain, (<f32>, <bf16>, <f16>);
    wgmma_128: 128, Plain, (<f32>, <bf16>, <f16>);
    wgmma_256: 256, Plain, (<f32>, <bf16>, <f16>);
    wgmma_compensated_32: 32, Compensated, (<f32>);
    wgmma_compensated_64: 64, Compensated, (<f32>);
    wgmma_compensated_128: 128, Compensated, (<f32>);
    dmma_32: 32, F64, (<f32>);
    dmma_64: 64, F64, (<f32>);
}

variants! {
    short_gemms: StagedOperand<T> => MatrixLoader<T, SHORT>;
    wgmma_short_32: 32, Plain, (<f32>, <bf16>, <f16>);
    wgmma_short_64: 64, Plain, (<f32>, <bf16>, <f16>);
}

variants! {
    direct_gemms: StagedOperand<T> => Direct<T>;
    wgmma_direct_32: 32, Plain, (<f32>);
    wgmma_direct_64: 64, Plain, (<f32>);
    wgmma_direct_128: 128, Plain, (<f32>);
    wgmma_direct_compensated_32: 32, Compensated, (<f32>);
    wgmma_direct_compensated_64: 64, Compensated, (<f32>);
    wgmma_direct_compensated_128: 128, Compensated, (<f32>);
    dmma_direct_32: 32, F64, (<f32>);
    dmma_direct_64: 64, F64, (<f32>);
}
