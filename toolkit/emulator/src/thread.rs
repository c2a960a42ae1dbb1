//! The running thread's place in the launch, and the block-wide barrier.

use std::any::Any;
use std::panic::Location;

use warpsmith_tiers::Capability;

use crate::scheduler::{Wait, attempt, fault, wait_for};
use crate::stall::NOT_ALL_REACH;
use crate::{FaultKind, Launch, block};

/// A thread that polls lets the others run after this many tries.
const POLLS_PER_TURN: u64 = 64;

pub fn thread_idx() -> [u32; 3] {
    block::with(|block| block.thread_index())
}

pub fn block_idx() -> [u32; 3] {
    block::with(|block| block.index)
}

pub fn launch() -> Launch {
    block::with(|block| block.launch)
}

/// Makes a value, such as a lock's guard, that lives until the launch ends, unless it has one.
pub fn keep_for_launch(make: impl FnOnce() -> Box<dyn Any>) {
    block::with(|block| _ = block.kept.get_or_insert_with(make));
}

/// `bar.sync 0`. Returns the number of threads whose predicate holds.
#[track_caller]
pub fn sync_threads(predicate: bool) -> u32 {
    let line = Location::caller();
    let round = attempt(|block| {
        let (opener, opened_at) = *block.barrier_opener.get_or_insert((block.thread, line));
        if !std::ptr::eq(opened_at, line) && opened_at != line {
            let problem = FaultKind::Divergence.because(NOT_ALL_REACH);
            return Err(problem.with(block.bystander(opener, Some(opened_at))));
        }
        let round = block.barrier.arrive(block.threads());
        block.barrier_votes[round as usize % 2] += u32::from(predicate);
        if block.barrier.round > round {
            block.barrier_votes[block.barrier.round as usize % 2] = 0;
            block.profile_all_warps();
            block.barrier_opener = None;
            block.order.sync_block();
        }
        Ok(round)
    });
    wait_for(Wait::Barrier { round });
    block::with(|block| block.barrier_votes[round as usize % 2])
}

/// `membar.gl`.
pub fn fence() {
    block::with(|block| block.order.fence(block.thread));
}

/// Follows each atomic. A loop of atomics that change nothing is waiting for another thread.
#[track_caller]
pub fn after_atomic(changed: bool) {
    let (polls, sweep) = block::with(|block| {
        block.idle_polls = if changed { 0 } else { block.idle_polls + 1 };
        block.polls += u64::from(!changed);
        (block.polls, block.sweeps)
    });
    if !changed && polls.is_multiple_of(POLLS_PER_TURN) {
        wait_for(Wait::Turn { sweep });
    }
}

/// `fence.proxy.async`.
pub fn fence_proxy() {
    block::with(|block| block.order.fence_proxy(block.thread));
}

/// Says whether this thread has yet to wait for the launch before.
pub fn set_early(is_early: bool) {
    block::with(|block| {
        block.early[block.thread] =
            is_early && block.launch.capabilities.contains(&Capability::DependentLaunch);
    });
}

/// Stops a launch at an instruction that its tier lacks.
#[track_caller]
pub(crate) fn require(capability: Capability, instruction: &str) {
    if !launch().capabilities.contains(&capability) {
        fault(format!("{instruction} does not exist in this tier"));
    }
}
