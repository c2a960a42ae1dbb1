//! The ring of stages in shared memory, and the full and empty barriers that pass them on.

use warpsmith_device::hopper::{Barrier, TILE_WIDTH, fence_async_proxy};
use warpsmith_device::prelude::*;

/// The elements of shared memory that a block may have.
const SHARED_LEN: u32 = (227 << 10) / 4;
const MAX_STAGES: u32 = 8;
/// Three barriers for each stage and one for the consumers, of two elements each.
const BARRIERS_LEN: u32 = (MAX_STAGES * 3 + 1) * 2;

/// How shared memory is divided: the stages, the warps' staging rows, the barriers.
#[derive(Clone, Copy)]
pub struct SharedLayout {
    a_len: u32,
    b_len: u32,
    stage_len: u32,
    stages: u32,
    staging_len: u32,
}

impl SharedLayout {
    /// With error compensation B has a second tile, for its corrections. Each consumer warp turns
    /// its sums around in 16 rows of its own.
    pub const fn new(a_len: u32, columns: u32, compensated: bool) -> Self {
        let b_len = columns * TILE_WIDTH;
        Self::of_parts([a_len, b_len, if compensated { b_len } else { 0 }], 16 * TILE_WIDTH)
    }

    /// As many stages of A, B and B's corrections as fit beside each consumer warp's staging.
    pub const fn of_parts([a_len, b_len, corrections_len]: [u32; 3], staging_len: u32) -> Self {
        let stage_len = a_len + b_len + corrections_len;
        let fitting = (SHARED_LEN - 8 * staging_len - BARRIERS_LEN) / stage_len;
        assert!(fitting >= 2);
        let stages = if fitting < MAX_STAGES { fitting } else { MAX_STAGES };
        Self { a_len, b_len, stage_len, stages, staging_len }
    }

    pub const fn shared_bytes(self) -> u32 {
        4 * (self.barriers_start() + BARRIERS_LEN)
    }

    /// The bytes that one step copies into a stage.
    pub const fn loaded_bytes(self) -> u32 {
        4 * (self.a_len + self.b_len)
    }

    #[inline(always)]
    const fn barriers_start(self) -> u32 {
        self.stages * self.stage_len + 8 * self.staging_len
    }
}

/// What happens to a stage before it is multiplied.
#[derive(Clone, Copy)]
pub struct Roles {
    /// Producer threads copy into it.
    pub gathers: bool,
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
    /// Flips with each turn around the ring.
    parity: u32,
}

impl Pipeline {
    /// Every thread of the block calls this.
    #[inline(always)]
    pub fn new(warp: u32, layout: SharedLayout, roles: Roles) -> Self {
        let Roles { gathers, prepares, converts } = roles;
        let threads_write = gathers || prepares;
        let first = Self { layout, converts, threads_write, stage: 0, parity: 0 };
        if warp < layout.stages && warp::lane_id() == 0 {
            let stage = Self { stage: warp, ..first };
            // One arrival from each producer warp, and one more from each thread that gathers.
            stage.full().init(if gathers { 4 + 128 } else { 4 });
            stage.converted().init(128);
            stage.empty().init(if threads_write { 256 } else { 8 });
            fence_async_proxy();
        }
        if thread::thread_idx_x() == 0 {
            first.meeting().init(256);
        }
        thread::sync_threads();
        first
    }

    #[inline(always)]
    pub fn has_slack(self) -> bool {
        self.layout.stages > 2
    }

    #[inline(always)]
    pub fn next(self) -> Self {
        if self.stage + 1 == self.layout.stages {
            Self { stage: 0, parity: self.parity ^ 1, ..self }
        } else {
            Self { stage: self.stage + 1, ..self }
        }
    }

    #[inline(always)]
    fn tile(self, start: u32, len: u32) -> Shared<f32> {
        shared::dynamic_shared_mem().part(self.stage * self.layout.stage_len + start, len)
    }

    #[inline(always)]
    pub fn a(self) -> Shared<f32> {
        self.tile(0, self.layout.a_len)
    }

    #[inline(always)]
    pub fn b(self) -> Shared<f32> {
        self.tile(self.layout.a_len, self.layout.b_len)
    }

    #[inline(always)]
    pub fn b_corrections(self) -> Shared<f32> {
        self.tile(self.layout.a_len + self.layout.b_len, self.layout.b_len)
    }

    #[inline(always)]
    pub fn staging(self, warp: u32) -> Shared<f32> {
        let SharedLayout { stages, stage_len, staging_len, .. } = self.layout;
        shared::dynamic_shared_mem().part(stages * stage_len + warp * staging_len, staging_len)
    }

    #[inline(always)]
    fn barrier(self, kind: u32) -> Barrier {
        let all =
            shared::dynamic_shared_mem::<f32>().part(self.layout.barriers_start(), BARRIERS_LEN);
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
        self.empty().wait(self.parity ^ 1);
    }

    #[inline(always)]
    pub fn wait_until_full(self) {
        self.full().wait(self.parity);
    }

    #[inline(always)]
    pub fn wait_until_ready(self) {
        self.barrier(self.converts.into()).wait(self.parity);
    }

    /// Each converter thread calls this. One arrival a warp would do, but compute-sanitizer does not
    /// follow the other lanes' writes through it.
    #[inline(always)]
    pub fn mark_converted(self) {
        fence_async_proxy();
        self.converted().arrive();
    }

    /// Each consumer warp calls this. Where threads write next, all its lanes arrive, for the
    /// same reason.
    #[inline(always)]
    pub fn release(self) {
        warp::sync_warp(warp::FULL_MASK);
        if self.threads_write || warp::lane_id() == 0 {
            self.empty().arrive();
        }
    }
}
