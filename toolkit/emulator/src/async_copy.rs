//! The groups of `cp.async` copies and of TMA stores. A copy happens at once, but nobody may touch its shared
//! memory before it has been waited for.

use warpsmith_tiers::Capability;

use crate::block;
use crate::clock::Clock;
use crate::order::Agent;

/// Each has its own groups.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Direction {
    /// `cp.async`.
    ToShared,
    /// `cp.async.bulk`.
    ToGlobal,
}

#[track_caller]
pub fn require(direction: Direction) {
    match direction {
        Direction::ToShared => crate::thread::require(Capability::AsyncCopy, "cp.async"),
        Direction::ToGlobal => crate::thread::require(Capability::Tma, "cp.async.bulk"),
    }
}

/// `commit_group`.
#[track_caller]
pub fn commit(direction: Direction) {
    require(direction);
    block::with(|block| {
        let mut copies = Clock::default();
        block.order.release(Agent::CopiesOf(block.thread), &mut copies);
        block.copy_groups.entry((block.thread, direction)).or_default().push_back(copies);
    });
}

/// `wait_group`.
#[track_caller]
pub fn wait(direction: Direction, pending: usize) {
    require(direction);
    block::with(|block| {
        let groups = block.copy_groups.entry((block.thread, direction)).or_default();
        if let Some(copies) = groups.drain(..groups.len().saturating_sub(pending)).next_back() {
            block.order.acquire(block.thread, &copies);
        }
    });
}
