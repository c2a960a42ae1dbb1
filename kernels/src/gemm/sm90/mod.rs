//! The persistent, warp-specialised main loop for Hopper's `wgmma`.
//!
//! One block stays on each multiprocessor and works through work tiles of 128×N sums, 32 values of
//! k a step. Its four warpgroups pass a ring of stages along:
//!
//! | Warpgroup | Does |
//! |---|---|
//! | producer | starts the copies, by TMA where it can, of a step's A and B into an empty stage |
//! | converter | turns B, and for some loaders A, into what the tensor cores read, in place |
//! | two consumers | take 64 rows of A each into registers, multiply, and store the accumulator |
//!
//! A passes through registers, so a [`Loader`] may keep it in any layout, or compute it.
//!
//! With 16-bit floats a step is 64 values of k in the same bytes. There `wgmma` reads both operands from
//! the stage, transposed or not, so the block has no converter.

pub mod dmma;

mod consumer;
mod convert;
mod direct;
mod operand;
mod pipeline;
mod short_sums;

use warpsmith_device::hopper::wgmma::Accumulator;
use warpsmith_device::hopper::{
    Barrier, TILE_WIDTH, TensorMap, claim_registers, release_registers,
};
use warpsmith_device::prelude::*;
use warpsmith_device::{Element, grid_dependency_sync};
#[allow(unused_imports, reason = "a lower tier has none of these kernels")]
use warpsmith_device::{bf16, f16};

pub use operand::{CopyMode, MatrixLoader, StagedOperand, step_depth};
pub use pipeline::SharedLayout;

use super::{Store, TileScheduler, WorkTile};
use direct::Direct;
use pipeline::{Pipeline, Roles};

/// The rows of A and C in a work tile.
pub const ROWS: u32 = 128;

/// The words of k that one step covers.
pub const DEPTH: u32 = TILE_WIDTH;

/// A lane's part of one step of A: for each eight values of k, the four that `wgmma` wants.
pub type Fragments = [[f32; 4]; 4];

/// How the consumers multiply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MmaKind {
    /// One `wgmma`.
    Tf32,
    /// A second one makes up for TF32's rounding.
    Compensated,
    /// `mma.sync` in `f64`, for short sums.
    F64,
    /// One `wgmma` of 16-bit floats.
    Half,
}

impl MmaKind {
    /// The kind with this discriminant. A const parameter cannot be an enum yet.
    const fn of(discriminant: u8) -> Self {
        [Self::Tf32, Self::Compensated, Self::F64, Self::Half][discriminant as usize]
    }

    const fn has_converter(self) -> bool {
        !matches!(self, Self::Half)
    }

    /// Those of a block.
    pub const fn threads(self) -> u32 {
        if self.has_converter() { 512 } else { 384 }
    }
}

/// Brings A from global memory, through a stage, into the consumers' registers.
pub trait Loader {
    /// What A needs of a stage, a multiple of 1024.
    const STAGE_BYTES: u32;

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

    /// Starts a producer warp's share of the copies, and returns the bytes of TMA copies in it.
    #[inline(always)]
    fn load(&self, _warp: u32, _tile: u32, _step: u32, _stage: Shared<f32>, _full: Barrier) -> u32 {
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
    epilogue: &Store<T>,
) {
    let (mma, gathers) = (const { MmaKind::of(MMA) }, a.gathers() || b.gathers());
    // TMA can round to TF32 by itself.
    let converts_b = mma == MmaKind::Compensated || b.is_transposed() || b.gathers();
    let converts = mma.has_converter() && (converts_b || A::PREPARES);
    let roles =
        Roles { gathers, stores: a.stores() || b.stores(), prepares: A::PREPARES, converts };

    let warp = uniform_warp();
    let layout = const { SharedLayout::new(A::STAGE_BYTES, S::COLUMNS, MmaKind::of(MMA)) };
    if warp == mma.threads() / 32 - 1 {
        a.prefetch();
        b.prefetch();
    }
    let pipeline = Pipeline::new(warp, layout, roles);
    if warp < 4 {
        release_registers::<56>();
        grid_dependency_sync();
        // B starts two warps on, so that its box does not wait for A's.
        load(scheduler, pipeline, roles, |work_tile, step, stage| {
            a.load(warp, work_tile.row_tile, step, stage.a(), stage.full())
                + b.load_rows(
                    warp + 2,
                    work_tile.column_tile,
                    S::COLUMNS,
                    step,
                    stage.b(),
                    stage.full(),
                )
        });
    } else if warp < 8 && mma.has_converter() {
        release_registers::<56>();
        grid_dependency_sync();
        if converts {
            let boxes = if converts_b { S::COLUMNS / 32 } else { 0 };
            convert::run::<MMA>(warp - 4, a, boxes, b.is_transposed(), scheduler, pipeline);
        }
    } else {
        if mma.has_converter() {
            claim_registers::<200>()
        } else {
            claim_registers::<224>()
        }
        grid_dependency_sync();
        let first_warp = mma.threads() / 32 - 8;
        consumer::run::<T, A, S, MMA>(warp - first_warp, a, b, scheduler, pipeline, epilogue);
    }
}

/// A producer warp's work. `copy` starts its share of a step, and returns the bytes of TMA copies.
#[inline(always)]
fn load(
    scheduler: &TileScheduler,
    mut stage: Pipeline,
    Roles { gathers, stores, .. }: Roles,
    copy: impl Fn(&WorkTile, u32, Pipeline) -> u32,
) {
    for work_tile in own(scheduler) {
        for step in work_tile.steps.clone() {
            stage.wait_until_empty();
            let bytes = copy(&work_tile, step, stage);
            if gathers {
                stage.full().arrive_after_copies();
            }
            if stores {
                stage.full().arrive();
            }
            if warp::lane_id() == 0 {
                stage.full().arrive_expecting(bytes);
            }
            stage = stage.next();
        }
    }
}

#[cfg(not(target_arch = "nvptx64"))]
type Parameters<P, T> = (TensorMap, TensorMap, P, StagedOperand<T>, TileScheduler, Store<T>);

/// A kernel that takes its A as `P`, with what the host must know to launch it.
#[cfg(not(target_arch = "nvptx64"))]
#[derive(Clone, Copy)]
pub struct Variant<P, T: Element = f32> {
    pub kernel: warpsmith_device::Kernel<Parameters<P, T>>,
    pub columns: u32,
    pub mma: MmaKind,
    pub layout: SharedLayout,
}

/// Defines a kernel for each tile width and kind of MMA, and a list of them. Each is launched with
/// at most one block of [`MmaKind::threads`] a work tile, and its layout's shared memory.
macro_rules! variants {
    ($list:ident: $parameter:ty => $loader:ty; $($name:ident: $columns:literal, $mma:ident;)+) => {
        $(
            #[kernel(hopper, starts_early, threads = $crate::gemm::sm90::MmaKind::$mma.threads(), blocks = 1)]
            pub fn $name(a_map: &TensorMap, b_map: &TensorMap, a: $parameter, b: StagedOperand, scheduler: TileScheduler, store: Store<f32>) {
                let (a, b) = (<$loader>::new(&a, a_map), MatrixLoader::new(&b, b_map));
                $crate::gemm::sm90::multiply::<f32, _, [f32; $columns / 2], { $crate::gemm::sm90::MmaKind::$mma as u8 }>(&a, &b, &scheduler, &store);
            }
        )+

        #[cfg(not(target_arch = "nvptx64"))]
        pub const $list: &[$crate::gemm::sm90::Variant<$parameter>] = &[$(
            $crate::gemm::sm90::Variant {
                kernel: $name::KERNEL,
                columns: $columns,
                mma: $crate::gemm::sm90::MmaKind::$mma,
                layout: $crate::gemm::sm90::SharedLayout::new(<$loader>::STAGE_BYTES, $columns, $crate::gemm::sm90::MmaKind::$mma),
            },
        )+];
    };
}
pub(crate) use variants;

variants! {
    GEMMS: StagedOperand => MatrixLoader;
    wgmma_tf32_32: 32, Tf32;
    wgmma_tf32_64: 64, Tf32;
    wgmma_tf32_128: 128, Tf32;
    wgmma_tf32_256: 256, Tf32;
    wgmma_f32_32: 32, Compensated;
    wgmma_f32_64: 64, Compensated;
    wgmma_f32_128: 128, Compensated;
    dmma_f32_32: 32, F64;
    dmma_f32_64: 64, F64;
}

variants! {
    DIRECT_GEMMS: StagedOperand => Direct;
    wgmma_direct_tf32_32: 32, Tf32;
    wgmma_direct_tf32_64: 64, Tf32;
    wgmma_direct_tf32_128: 128, Tf32;
    wgmma_direct_f32_32: 32, Compensated;
    wgmma_direct_f32_64: 64, Compensated;
    wgmma_direct_f32_128: 128, Compensated;
    dmma_direct_f32_32: 32, F64;
    dmma_direct_f32_64: 64, F64;
}

/// As [`variants`], for both types of 16 bits.
macro_rules! half_variants {
    ($($name:ident: $columns:literal;)+) => {
        $(
            #[kernel(hopper, starts_early, threads = MmaKind::Half.threads(), blocks = 1, instances(<bf16>, <f16>))]
            pub fn $name<T: Element<Accumulator = f32>>(a_map: &TensorMap, b_map: &TensorMap, a: StagedOperand<T>, b: StagedOperand<T>, scheduler: TileScheduler, store: Store<T>) {
                let (a, b) = (MatrixLoader::new(&a, a_map), MatrixLoader::new(&b, b_map));
                multiply::<T, _, [f32; $columns / 2], { MmaKind::Half as u8 }>(&a, &b, &scheduler, &store);
            }
        )+

        /// Those that are built for `T`.
        #[cfg(not(target_arch = "nvptx64"))]
        pub fn half_gemms<T: Element>() -> impl Iterator<Item = Variant<StagedOperand<T>, T>> {
            let mma = MmaKind::Half;
            let layout = |columns| SharedLayout::new(MatrixLoader::<T>::STAGE_BYTES, columns, mma);
            [$(
                $name::kernel().map(|kernel| Variant { kernel, columns: $columns, mma, layout: layout($columns) }),
            )+].into_iter().flatten()
        }
    };
}

half_variants! {
    wgmma_half_64: 64;
    wgmma_half_128: 128;
    wgmma_half_256: 256;
}
