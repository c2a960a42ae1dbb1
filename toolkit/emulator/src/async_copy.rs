//! The groups of `cp.async`. A copy lands at once, but nobody may look before it has been waited for.

use warpsmith_tiers::Capability;

use crate::block;
use crate::clock::Clock;
use crate::order::Agent;

#[track_caller]
pub fn require() {
    crate::thread::require(Capability::AsyncCopy, "cp.async");
}

/// `cp.async.commit_group`.
#[track_caller]
pub fn commit() {
    require();
    block::with(|block| {
        let mut copies = Clock::default();
        block.order.release(Agent::CopiesOf(block.thread), &mut copies);
        block.copy_groups.entry(block.thread).or_default().push_back(copies);
    });
}

/// `cp.async.wait_group`.
#[track_caller]
pub fn wait(pending: usize) {
    require();
    block::with(|block| {
        let groups = block.copy_groups.entry(block.thread).or_default();
        if let Some(copies) = groups.drain(..groups.len().saturating_sub(pending)).next_back() {
            block.order.acquire(block.thread, &copies);
        }
    });
}
