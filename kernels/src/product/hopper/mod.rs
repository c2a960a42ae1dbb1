//! The main loop for Hopper's tensor cores.
//!
//! One block stays on each multiprocessor and works through jobs of 128×N sums, 32 values of k a
//! step. Its four warpgroups pass a ring of stages along:
//!
//! | Warpgroup | Does |
//! |---|---|
//! | loader | starts the copies of a step's A and B into a free stage |
//! | converter | turns B, and for some loaders A, into what the tensor cores read, in place |
//! | two multipliers | take 64 rows of A each into registers, multiply, and store the sums |
//!
//! A passes through registers, so a [`Loader`] may keep it in any layout, or compute it.

pub mod double;

mod convert;
mod direct;
mod drain;
mod multiply;
mod operand;
mod pipeline;

use warpsmith_device::follow_previous_launch;
use warpsmith_device::hopper::wgmma::Sums;
use warpsmith_device::hopper::{
    Barrier, TILE_WIDTH, TensorMap, claim_registers, release_registers,
};
use warpsmith_device::prelude::*;

pub use operand::{Copier, Method, Operand};
pub use pipeline::Shape;

use super::{Epilogue, Job, Jobs, Store};
use direct::Direct;
use pipeline::{Pipeline, Roles};

pub const THREADS: u32 = 512;

/// The rows of A and C in a job.
pub const ROWS: u32 = 128;

/// The k that one step covers.
pub const DEPTH: u32 = TILE_WIDTH;

/// A lane's part of one step of A: for each eight values of k, the four that `wgmma` wants.
pub type Fragments = [[f32; 4]; 4];

/// Brings A from global memory, through a stage, into the multipliers' registers.
pub trait Loader {
    /// The elements of a stage that A needs, a multiple of 256.
    const STAGE_LEN: u32;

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

    /// Starts a loader warp's share of the copies, and returns the bytes of tensor copies in it.
    #[inline(always)]
    fn load(
        &self,
        _warp: u32,
        _tile: u32,
        _step: u32,
        _stage: Shared<f32>,
        _landed: Barrier,
    ) -> u32 {
        0
    }

    /// A converter warp's share of the work on a stage. `landed` waits for the stage and gives it.
    #[inline(always)]
    fn prepare(&self, _warp: u32, _step: u32, landed: impl FnOnce() -> Shared<f32>) {
        landed();
    }

    /// This lane's part of the 16 rows of a multiplier warp.
    fn fragments(&self, warp: u32, tile: u32, step: u32, stage: Shared<f32>) -> Fragments;

    /// Which row of C is row `row` of that warp's 16.
    fn row(&self, warp: u32, tile: u32, row: u32) -> u32;
}

/// This block's jobs.
#[inline(always)]
fn own(jobs: &Jobs) -> impl Iterator<Item = Job> {
    let first = (thread::block_idx_x() < jobs.count).then(thread::block_idx_x);
    let next = |index: &u32| Some(index + thread::grid_dim_x()).filter(|&next| next < jobs.count);
    core::iter::successors(first, next).map(|index| jobs.get(index))
}

/// This warp's index. The shuffle tells the compiler that all its lanes take the same branch.
#[inline(always)]
fn uniform_warp() -> u32 {
    warp::warp_shuffle_idx(warp::FULL_MASK, thread::thread_idx_x() / 32, 0, 32).0
}

/// Does this block's jobs. With `SPLIT`, the result has `f32`'s accuracy and not TF32's.
#[inline(always)]
pub fn multiply<A: Loader, S: Sums, const SPLIT: bool>(
    a: &A,
    b: &Copier,
    jobs: &Jobs,
    epilogue: &impl Epilogue<f32>,
) {
    let gathers = a.gathers() || b.gathers();
    // The copy engine can round to TF32 by itself.
    let converts_b = SPLIT || b.is_transposed() || b.gathers();
    let converts = converts_b || A::PREPARES;

    let warp = uniform_warp();
    let shape = const { Shape::new(A::STAGE_LEN, S::COLUMNS, SPLIT) };
    if warp == THREADS / 32 - 1 {
        a.prefetch();
        b.prefetch();
    }
    let pipeline = Pipeline::new(warp, shape, Roles { gathers, prepares: A::PREPARES, converts });
    if warp < 4 {
        release_registers::<56>();
        follow_previous_launch();
        // B starts two warps on, so that its box does not wait for A's.
        load(jobs, pipeline, gathers, |job, step, stage| {
            a.load(warp, job.row_tile, step, stage.a(), stage.landed())
                + b.load_rows(
                    warp + 2,
                    job.column_tile,
                    S::COLUMNS,
                    step,
                    stage.b(),
                    stage.landed(),
                )
        });
    } else if warp < 8 {
        release_registers::<56>();
        follow_previous_launch();
        if converts {
            let boxes = if converts_b { S::COLUMNS / 32 } else { 0 };
            convert::run::<SPLIT>(warp - 4, a, boxes, b.is_transposed(), jobs, pipeline);
        }
    } else {
        claim_registers::<200>();
        follow_previous_launch();
        multiply::run::<A, S, SPLIT>(warp - 8, a, jobs, pipeline, epilogue);
    }
}

/// A loader warp's work. `copy` starts its share of a step, and returns the bytes of tensor copies.
#[inline(always)]
fn load(
    jobs: &Jobs,
    mut stage: Pipeline,
    gathers: bool,
    copy: impl Fn(&Job, u32, Pipeline) -> u32,
) {
    for job in own(jobs) {
        for step in job.steps.clone() {
            stage.wait_until_free();
            let bytes = copy(&job, step, stage);
            if gathers {
                stage.landed().arrive_after_copies();
            }
            if warp::lane_id() == 0 {
                stage.landed().arrive_expecting(bytes);
            }
            stage = stage.next();
        }
    }
}

/// A kernel that takes its A as `P`, with what the host must know to launch it.
#[cfg(not(target_arch = "nvptx64"))]
#[derive(Clone, Copy)]
pub struct Variant<P> {
    pub kernel: warpsmith_device::Kernel<(TensorMap, TensorMap, P, Operand, Jobs, Store<f32>)>,
    pub columns: u32,
    pub split: bool,
    pub shape: Shape,
}

/// Defines a kernel for each tile width and precision, and a list of them. Each is launched with
/// at most one block of [`THREADS`] a job, and its shape's shared memory.
macro_rules! variants {
    ($list:ident: $parameter:ty => $loader:ty; $($name:ident: $columns:literal, $split:literal;)+) => {
        $(
            #[kernel(hopper, starts_early, threads = $crate::product::hopper::THREADS, blocks = 1)]
            pub fn $name(a_map: &TensorMap, b_map: &TensorMap, a: $parameter, b: Operand, jobs: Jobs, store: Store<f32>) {
                let (a, b) = (<$loader>::new(&a, a_map), Copier::new(&b, b_map));
                $crate::product::hopper::multiply::<_, [f32; $columns / 2], $split>(&a, &b, &jobs, &store);
            }
        )+

        #[cfg(not(target_arch = "nvptx64"))]
        pub const $list: &[$crate::product::hopper::Variant<$parameter>] = &[$(
            $crate::product::hopper::Variant {
                kernel: $name::KERNEL,
                columns: $columns,
                split: $split,
                shape: $crate::product::hopper::Shape::new(<$loader>::STAGE_LEN, $columns, $split),
            },
        )+];
    };
}
pub(crate) use variants;

variants! {
    PRODUCTS: Operand => Copier;
    wgmma_tf32_32: 32, false;
    wgmma_tf32_64: 64, false;
    wgmma_tf32_128: 128, false;
    wgmma_tf32_256: 256, false;
    wgmma_f32_32: 32, true;
    wgmma_f32_64: 64, true;
    wgmma_f32_128: 128, true;
}

variants! {
    DIRECT_PRODUCTS: Operand => Direct;
    wgmma_direct_tf32_32: 32, false;
    wgmma_direct_tf32_64: 64, false;
    wgmma_direct_tf32_128: 128, false;
    wgmma_direct_f32_32: 32, true;
    wgmma_direct_f32_64: 64, true;
    wgmma_direct_f32_128: 128, true;
}
