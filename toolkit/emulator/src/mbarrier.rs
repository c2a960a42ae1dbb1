//! Barriers in shared memory that count arrivals and bytes.

use std::panic::Location;

use warpsmith_tiers::Capability;

use crate::block::Block;
use crate::clock::Clock;
use crate::fault::{Line, Problem};
use crate::history::Event;
use crate::memory::Access;
use crate::order::Agent;
use crate::scheduler::{Wait, attempt, wait_for};
use crate::thread::require;

pub(crate) struct MBarrier {
    arrivals: u32,
    pending_arrivals: u32,
    /// Negative while copies have landed that nobody has announced yet.
    pending_bytes: i64,
    phase: u32,
    initialised: Event,
    /// What all arrivals so far have released.
    released: Clock,
    /// That, when the last phase completed: what a wait acquires.
    completed: Clock,
}

/// The barrier's number in its block, if the running thread is sure to find it initialised.
pub(crate) fn find(block: &Block, address: u32, line: Line) -> Result<usize, Problem> {
    let number = block.mbarriers.iter().position(|(at, _)| *at == address);
    let number = number.ok_or("an mbarrier is used before it is initialised")?;
    let initialised = &block.mbarriers[number].1.initialised;
    if !block.order.sees(block.thread, initialised) {
        return Err(block.conflict("shared", &block.own(Access::Atomic, line), initialised));
    }
    Ok(number)
}

/// Counts arrivals and bytes at a barrier, whose waiters will then see what `agent` has done.
pub(crate) fn signal(
    block: &mut Block,
    number: usize,
    agent: Agent,
    arrivals: u32,
    bytes: i64,
) -> Result<(), Problem> {
    let (_, barrier) = &mut block.mbarriers[number];
    barrier.pending_arrivals =
        barrier.pending_arrivals.checked_sub(arrivals).ok_or("too many arrivals at an mbarrier")?;
    barrier.pending_bytes += bytes;
    block.order.release(agent, &mut barrier.released);
    if barrier.pending_arrivals == 0 && barrier.pending_bytes == 0 {
        barrier.pending_arrivals = barrier.arrivals;
        barrier.phase += 1;
        barrier.completed = barrier.released.clone();
    }
    Ok(())
}

pub(crate) fn passed(block: &Block, address: u32, parity: u32) -> bool {
    block.mbarriers.iter().any(|(at, barrier)| *at == address && barrier.phase % 2 != parity)
}

/// What the present phase still needs, in words.
pub(crate) fn missing(block: &Block, address: u32) -> String {
    let barriers = block.mbarriers.iter().filter(|(at, _)| *at == address);
    String::from_iter(barriers.map(|(_, barrier)| {
        let MBarrier { arrivals, pending_arrivals, pending_bytes, .. } = barrier;
        format!("it lacks {pending_arrivals} of {arrivals} arrivals and {pending_bytes} bytes")
    }))
}

/// `mbarrier.init`.
#[track_caller]
pub fn init(address: u32, arrivals: u32) {
    require(Capability::Tma, "mbarrier");
    let line = Location::caller();
    attempt(|block| {
        let initialised = block.own(Access::Write, line);
        block.access_shared(address, 8, initialised)?;
        let barrier = MBarrier {
            arrivals,
            pending_arrivals: arrivals,
            pending_bytes: 0,
            phase: 0,
            initialised,
            released: Clock::default(),
            completed: Clock::default(),
        };
        match block.mbarriers.iter_mut().find(|(at, _)| *at == address) {
            Some((_, old)) => *old = barrier,
            None => block.mbarriers.push((address, barrier)),
        }
        Ok(())
    });
}

/// `mbarrier.arrive.expect_tx`.
#[track_caller]
pub fn arrive(address: u32, expected_bytes: u32) {
    arrive_as(Agent::Thread, address, expected_bytes);
}

/// `cp.async.mbarrier.arrive.noinc`. It vouches for the thread's copies, and for nothing else.
#[track_caller]
pub fn arrive_after_copies(address: u32) {
    arrive_as(Agent::CopiesOf, address, 0);
}

#[track_caller]
fn arrive_as(agent: fn(usize) -> Agent, address: u32, expected_bytes: u32) {
    let line = Location::caller();
    attempt(|block| {
        let number = find(block, address, line)?;
        signal(block, number, agent(block.thread), 1, expected_bytes.into())
    });
}

/// `mbarrier.try_wait.parity`, until it succeeds.
#[track_caller]
pub fn wait(address: u32, parity: u32) {
    let line = Location::caller();
    let number = attempt(|block| find(block, address, line));
    wait_for(Wait::MBarrier { address, parity });
    crate::block::with(|block| {
        block.order.acquire(block.thread, &block.mbarriers[number].1.completed);
    });
}
