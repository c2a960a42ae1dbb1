//! The ring of stages in shared memory, and the full and empty barriers that pass them on.

use warpsmith_device::hopper::{Barrier, TILE_WIDTH, fence_async_proxy};
use warpsmith_device::prelude::*;

use crate::gemm::write_back::STAGING_LEN;

/// What a multiprocessor has, and what the driver takes of that for each block.
const SHARED_BYTES: u32 = 228 << 10;
const RESERVED_BYTES: u32 = 1 << 10;
const MAX_STAGES: u32 = 8;
/// Three barriers for each stage and one for the consumers.
const BARRIER_BYTES: u32 = (MAX_STAGES * 3 + 1) * 8;

/// One row of a tile, whatever its elements: the width of the swizzle.
pub const ROW_BYTES: u32 = 4 * TILE_WIDTH;

/// How shared memory is divided, in bytes: the stages, the warps' staging rows, the barriers.
#[derive(Clone, Copy)]
pub struct SharedLayout {
    a: u32,
    b: u32,
    stage: u32,
    stages: u32,
    staging: u32,
    consumer_warps: u32,
}

impl SharedLayout {
    /// As many stages of A, B and B's corrections as fit beside each consumer warp's staging, for so many `blocks`
    /// on a multiprocessor.
    pub const fn new(
        [a, b, corrections]: [u32; 3],
        [consumer_warps, staging]: [u32; 2],
        blocks: u32,
    ) -> Self {
        let (stage, room) = (a + b + corrections, SHARED_BYTES / blocks - RESERVED_BYTES);
        let fitting = (room - consumer_warps * staging - BARRIER_BYTES) / stage;
        let stages = if fitting < MAX_STAGES { fitting } else { MAX_STAGES };
        Self { a, b, stage, stages, staging, consumer_warps }
    }

    /// The same, where a warp's staging is a tile of 16 rows, or two unless that costs a stage.
    pub const fn with_tiles(parts: [u32; 3], consumer_warps: u32, blocks: u32) -> Self {
        let one = Self::new(parts, [consumer_warps, 4 * STAGING_LEN], blocks);
        let two = Self::new(parts, [consumer_warps, 8 * STAGING_LEN], blocks);
        if two.stages == one.stages { two } else { one }
    }

    pub const fn shared_bytes(self) -> u32 {
        self.barriers_start() + BARRIER_BYTES
    }

    pub const fn stages(self) -> u32 {
        self.stages
    }

    /// What one step copies into a stage.
    pub const fn loaded_bytes(self) -> u32 {
        self.a + self.b
    }

    #[inline(always)]
    const fn barriers_start(self) -> u32 {
        self.stages * self.stage + self.consumer_warps * self.staging
    }
}

/// So many bytes of shared memory from `start` on, as 32-bit words.
#[inline(always)]
fn words(start: u32, bytes: u32) -> Shared<f32> {
    shared::dynamic_shared_mem::<u8>().part(start, bytes).cast()
}

/// What happens to a stage before it is multiplied.
#[derive(Clone, Copy)]
pub struct Roles {
    /// Producer threads copy into it.
    pub gathers: bool,
    /// They do so with ordinary stores too.
    pub stores: bool,
    /// Two producer warps take turns at A, and two at B. If all four went through each step, they would take longer
    /// over its addresses than `wgmma` takes over a narrow tile.
    pub alternates: bool,
    /// Converter threads rewrite A.
    pub prepares: bool,
    /// The converter has any work at all.
    pub converts: bool,
}

/// One role's place in the ring.
#[derive(Clone, Copy)]
pub struct Pipeline {
    layout: SharedLayout,
    converts: bool,
    /// Whether threads, and not only TMA, write A.
    threads_write: bool,
    stage: u32,
    /// The turns around the ring so far, whose parity is that of the barriers' phase.
    turns: u32,
}

impl Pipeline {
    /// Every thread of the block calls this.
    #[inline(always)]
    pub fn new(warp: u32, layout: SharedLayout, roles: Roles) -> Self {
        assert!(layout.stages >= 2);
        let Roles { gathers, stores, alternates, prepares, converts } = roles;
        let threads_write = gathers || prepares;
        let first = Self { layout, converts, threads_write, stage: 0, turns: 0 };
        if warp < layout.stages && warp::lane_id() == 0 {
            let stage = Self { stage: warp, ..first };
            // One arrival from each producer warp that has a share, and one more from each thread for each way that it writes.
            stage.full().init(
                if alternates { 2 } else { 4 } + 128 * (u32::from(gathers) + u32::from(stores)),
            );
            stage.converted().init(128);
            stage.empty().init(layout.consumer_warps * if threads_write { 32 } else { 1 });
            fence_async_proxy();
        }
        if thread::thread_idx_x() == 0 {
            first.meeting().init(32 * layout.consumer_warps);
        }
        thread::sync_threads();
        first
    }

    #[inline(always)]
    pub fn has_slack(self) -> bool {
        self.layout.stages > 2
    }

    #[inline(always)]
    pub fn stages(self) -> u32 {
        self.layout.stages
    }

    #[inline(always)]
    pub fn is_first_turn(self) -> bool {
        self.turns == 0
    }

    #[inline(always)]
    pub fn next(self) -> Self {
        if self.stage + 1 == self.layout.stages {
            Self { stage: 0, turns: self.turns + 1, ..self }
        } else {
            Self { stage: self.stage + 1, ..self }
        }
    }

    #[inline(always)]
    fn tile(self, start: u32, bytes: u32) -> Shared<f32> {
        words(self.stage * self.layout.stage + start, bytes)
    }

    #[inline(always)]
    pub fn a(self) -> Shared<f32> {
        self.tile(0, self.layout.a)
    }

    #[inline(always)]
    pub fn b(self) -> Shared<f32> {
        self.tile(self.layout.a, self.layout.b)
    }

    #[inline(always)]
    pub fn b_corrections(self) -> Shared<f32> {
        self.tile(self.layout.a + self.layout.b, self.layout.b)
    }

    #[inline(always)]
    pub fn staging(self, warp: u32) -> Shared<f32> {
        let SharedLayout { stages, stage, staging, .. } = self.layout;
        words(stages * stage + warp * staging, staging)
    }

    /// The tiles of 16 rows in a warp's staging.
    #[inline(always)]
    pub fn staging_tiles(self) -> u32 {
        self.layout.staging / (4 * STAGING_LEN)
    }

    #[inline(always)]
    fn barrier(self, kind: u32) -> Barrier {
        let all = words(self.layout.barriers_start(), BARRIER_BYTES);
        Barrier::at(all.cast(), kind * MAX_STAGES + self.stage)
    }

    #[inline(always)]
    pub fn full(self) -> Barrier {
        self.barrier(0)
    }

    #[inline(always)]
    fn converted(self) -> Barrier {
        self.barrier(1)
    }

    #[inline(always)]
    fn empty(self) -> Barrier {
        self.barrier(2)
    }

    #[inline(always)]
    fn meeting(self) -> Barrier {
        Self { stage: 0, ..self }.barrier(3)
    }

    /// Each consumer thread calls this. They all `write` their staging before any of them `read`s,
    /// and all read before any writes again.
    #[inline(always)]
    pub fn exchange<R>(self, write: impl FnOnce(), read: impl FnOnce() -> R) -> R {
        let meeting = self.meeting();
        meeting.wait(1);
        write();
        meeting.arrive();
        meeting.wait(0);
        let result = read();
        meeting.arrive();
        result
    }

    /// On the first turn this does not wait.
    #[inline(always)]
    pub fn wait_until_empty(self) {
        self.empty().wait(!self.turns % 2);
    }

    #[inline(always)]
    pub fn wait_until_full(self) {
        self.full().wait(self.turns % 2);
    }

    #[inline(always)]
    pub fn wait_until_ready(self) {
        self.barrier(self.converts.into()).wait(self.turns % 2);
    }

    /// For a consumer whose `wgmma` reads the stage as the producers left it.
    #[inline(always)]
    pub fn wait_for_tensor_cores(self) {
        self.wait_until_full();
        if self.threads_write {
            fence_async_proxy();
        }
    }

    /// Each converter thread calls this. One arrival a warp would do, but compute-sanitizer does not
    /// follow the other lanes' writes through it.
    #[inline(always)]
    pub fn mark_converted(self) {
        fence_async_proxy();
        self.converted().arrive();
    }

    /// Each consumer warp calls this, once a `wgmma` or a fence has ended its reads of the stage.
    /// Where threads write next, all its lanes arrive, for the same reason.
    #[inline(always)]
    pub fn release(self) {
        warp::sync_warp(warp::FULL_MASK);
        if self.threads_write || warp::lane_id() == 0 {
            self.empty().arrive();
        }
    }

    /// As [`Pipeline::release`], after reads that may still be under way when TMA refills the stage.
    #[inline(always)]
    pub fn release_after_reads(self) {
        fence_async_proxy();
        self.release();
    }
}
