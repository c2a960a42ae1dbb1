//! Says why a block in which no thread can run has not ended.

use crate::block::Block;
use crate::fault::{FaultKind, Line, Other};
use crate::scheduler::Wait;
use crate::{Fault, WARP};

/// `waits` has, for each thread that has not returned, what it waits for and where.
pub(crate) fn diagnose(block: &mut Block, waits: &[Option<(Wait, Line)>]) -> Option<Fault> {
    // Threads pile up at a barrier behind one that is stuck elsewhere, so that one is the cause.
    let waiting = waits.iter().enumerate().filter_map(|(thread, wait)| Some((thread, (*wait)?)));
    let (thread, (wait, line)) = waiting.min_by_key(|(_, (wait, _))| match wait {
        Wait::MBarrier { .. } | Wait::Turn { .. } => 0,
        Wait::Warp { .. } | Wait::Reconvergence => 1,
        Wait::Barrier { .. } => 2,
    })?;
    let problem = match wait {
        Wait::Barrier { .. } => FaultKind::Divergence.because(NOT_ALL_REACH),
        Wait::Warp { mask, .. } => FaultKind::Divergence
            .because(format!("a warp operation that not all lanes of its mask {mask:#010x} reach")),
        Wait::MBarrier { address, .. } => FaultKind::Deadlock.because(format!(
            "deadlock: a wait for a phase that never completes: {}",
            crate::mbarrier::missing(block, address)
        )),
        Wait::Reconvergence => unreachable!("the scheduler ends it before it gives up"),
        Wait::Turn { .. } => {
            FaultKind::Deadlock.because("deadlock: a loop polls an atomic that nothing changes")
        }
    };
    let is_awaited = |&other: &usize| match wait {
        Wait::Warp { mask, .. } => other / WARP == thread / WARP && mask >> (other % WARP) & 1 == 1,
        _ => true,
    };
    let elsewhere = (0..waits.len())
        .filter(is_awaited)
        .filter(|&other| waits[other].is_none_or(|(theirs, _)| theirs != wait))
        .min_by_key(|&other| waits[other].is_none());
    let problem = match elsewhere {
        Some(other) => problem.with(block.bystander(other, waits[other].map(|(_, line)| line))),
        None => problem,
    };
    block.thread = thread;
    Some(block.fault(problem, Some(line)))
}

pub(crate) const NOT_ALL_REACH: &str = "a barrier that not all threads of the block reach";

impl Block {
    /// A thread that waits at `location`, or else has returned.
    pub fn bystander(&self, thread: usize, location: Option<Line>) -> Other {
        let did = if location.is_some() { "waits" } else { "has returned" };
        Other { did, block: self.index, thread: self.index_of(thread), location }
    }
}
