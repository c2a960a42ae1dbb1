//! Happens-before: which earlier accesses a thread is sure to see.
//!
//! Every access belongs to an agent: its thread or, if it is asynchronous, the copy that makes
//! it. Synchronisation passes on [`Clock`]s, which say how far each agent is seen.

use std::collections::HashMap;

use crate::clock::{Clock, Time};
use crate::history::Event;
use crate::memory::Access;
use crate::proxy::Fences;

/// The blocks that have ended count as one agent.
const EARLIER_BLOCKS: usize = 0;

#[derive(Clone, Copy)]
pub(crate) enum Agent {
    Thread(usize),
    /// The `cp.async` copies and the TMA stores of a thread.
    CopiesOf(usize),
    /// The TMA copies that count at the block's n-th mbarrier.
    CopiesAt(usize),
}

/// What a fence lets later atomics publish.
#[derive(Clone, Default)]
struct Release {
    clock: Clock,
    time: Time,
}

impl Release {
    fn join(&mut self, other: &Self) {
        self.clock.join(&other.clock);
        self.time = self.time.max(other.time);
    }
}

#[derive(Clone, Default)]
struct View {
    clock: Clock,
    /// What came before this thread's last fence, or before that of a thread which it has met since.
    last_fence: Option<Release>,
    /// What its atomics found published, and theirs. Its next fence makes that seen.
    found: Clock,
}

#[derive(Default)]
pub(crate) struct Order {
    pub now: Time,
    /// When each block started, the running one last.
    block_starts: Vec<Time>,
    block_start: Time,
    last_barrier: Time,
    threads: Vec<View>,
    pub fences: Vec<Fences>,
    /// By the address of the atomic.
    published: HashMap<usize, Release>,
    /// Whether the running block has made a fence, and an atomic in global memory.
    has_fence: bool,
    has_global_atomic: bool,
    /// The two clocks of the last acquire, and their join: the next lane will want the same.
    last_acquire: [Clock; 3],
}

impl Order {
    pub fn start_block(&mut self, threads: usize) {
        self.last_barrier = self.tick();
        self.block_start = self.now;
        self.block_starts.push(self.now);
        (self.has_fence, self.has_global_atomic) = (false, false);
        self.threads.clear();
        self.threads.resize(threads, View::default());
        self.fences = vec![Fences::default(); threads];
    }

    /// Ends the present time, and returns it.
    pub fn tick(&mut self) -> Time {
        self.now = self.now.checked_add(1).expect("a launch synchronises under 2³² times");
        self.now - 1
    }

    /// The agent's place in a clock.
    pub fn slot(&self, agent: Agent) -> usize {
        1 + match agent {
            Agent::Thread(thread) => thread,
            Agent::CopiesOf(thread) => self.threads.len() + thread,
            Agent::CopiesAt(barrier) => 2 * self.threads.len() + barrier,
        }
    }

    /// The number of the block that ran at `time`.
    pub fn block_at(&self, time: Time) -> usize {
        self.block_starts.partition_point(|&start| start <= time) - 1
    }

    pub fn is_of_earlier_block(&self, event: &Event) -> bool {
        event.time < self.block_start
    }

    /// Whether a block-wide barrier has passed since.
    pub fn is_settled(&self, event: &Event) -> bool {
        event.time <= self.last_barrier
    }

    #[inline(always)]
    pub fn sees(&self, thread: usize, event: &Event) -> bool {
        let seen = |slot| event.time <= self.threads[thread].clock.get(slot);
        if self.is_of_earlier_block(event) {
            return seen(EARLIER_BLOCKS);
        }
        let is_own = usize::from(event.thread) == thread;
        !event.access.is_asynchronous() && (is_own || self.is_settled(event))
            || seen(event.slot.into())
    }

    /// Whether `thread` is sure to see what `other` did at `time`.
    pub fn sees_time(&self, thread: usize, other: usize, time: Time) -> bool {
        let seen = self.threads[thread].clock.get(self.slot(Agent::Thread(other)));
        thread == other || time <= seen.max(self.last_barrier)
    }

    /// The clock of `thread`, and the time of the block's last barrier.
    pub fn seen_by(&self, thread: usize) -> (Clock, Time) {
        (self.threads[thread].clock.clone(), self.last_barrier)
    }

    /// All threads of the block have met.
    pub fn sync_block(&mut self) {
        self.last_barrier = self.tick();
        let all = 0..self.threads.len();
        self.share(self.joined(all.clone(), |view| &view.clock), all);
    }

    /// These threads have met.
    pub fn sync(&mut self, threads: impl Iterator<Item = usize> + Clone) {
        let (mut clock, time) = (self.joined(threads.clone(), |view| &view.clock), self.tick());
        threads.clone().for_each(|thread| clock.set(self.slot(Agent::Thread(thread)), time));
        self.share(clock, threads);
    }

    fn joined(&self, threads: impl Iterator<Item = usize>, of: fn(&View) -> &Clock) -> Clock {
        let (mut all, mut last) = (Clock::default(), &Clock::default());
        for clock in threads.map(|thread| of(&self.threads[thread])) {
            if !clock.is(last) {
                all.join(clock);
                last = clock;
            }
        }
        all
    }

    fn share(&mut self, clock: Clock, threads: impl Iterator<Item = usize> + Clone) {
        threads.clone().for_each(|thread| self.threads[thread].clock = clock.clone());
        if !self.has_fence && self.published.is_empty() {
            return;
        }
        // All `membar.gl` of a launch are in one order. So the fence and the atomic of a hand-over
        // may be in different threads, with a barrier between.
        let fences = threads.clone().filter_map(|thread| self.threads[thread].last_fence.clone());
        let last_fence = fences.reduce(|mut all, fence| {
            all.join(&fence);
            all
        });
        let found = self.joined(threads.clone(), |view| &view.found);
        for thread in threads {
            let view = &mut self.threads[thread];
            (view.last_fence, view.found) = (last_fence.clone(), found.clone());
        }
    }

    /// Adds what `agent` has done so far to `clock`, and for a thread what it has seen.
    pub fn release(&mut self, agent: Agent, clock: &mut Clock) {
        if let Agent::Thread(thread) = agent {
            clock.join(&self.threads[thread].clock);
        }
        clock.set(self.slot(agent), self.tick());
    }

    pub fn acquire(&mut self, thread: usize, clock: &Clock) {
        let own = &mut self.threads[thread].clock;
        let [last_own, last_clock, joined] = &mut self.last_acquire;
        if !(own.is(last_own) && clock.is(last_clock)) {
            (*last_own, *last_clock, *joined) = (own.clone(), clock.clone(), own.clone());
            joined.join(clock);
        }
        *own = joined.clone();
    }

    pub fn fence(&mut self, thread: usize) {
        let found = std::mem::take(&mut self.threads[thread].found);
        self.acquire(thread, &found);
        let mut release = Release { clock: Clock::default(), time: self.now };
        self.release(Agent::Thread(thread), &mut release.clock);
        self.threads[thread].last_fence = Some(release);
        self.has_fence = true;
    }

    /// The fence that would put `event` before what `thread` does now, if an atomic seems to hand
    /// something over.
    pub fn missing_fence(&self, thread: usize, event: &Event) -> Option<&'static str> {
        let is_earlier = self.is_of_earlier_block(event);
        let slot = if is_earlier { EARLIER_BLOCKS } else { event.slot.into() };
        if event.time <= self.threads[thread].found.get(slot) {
            return Some("this thread needs a device_fence() after the atomic that hands it over");
        }
        (is_earlier && self.has_global_atomic && event.access != Access::Atomic).then_some(
            "if an atomic hands it over, that block needs a device_fence() before the atomic, and \
             this one after it",
        )
    }

    /// An atomic orders nothing by itself: it carries what came before one thread's fence to what
    /// comes after another's. One in shared memory ends with its block.
    pub fn atomic(&mut self, thread: usize, address: usize, is_global: bool) {
        self.has_global_atomic |= is_global;
        let view = &mut self.threads[thread];
        if let Some(published) = self.published.get_mut(&address) {
            if published.time < self.block_start {
                published.clock = Clock::default();
                published.clock.set(EARLIER_BLOCKS, if is_global { published.time } else { 0 });
            }
            view.found.join(&published.clock);
        }
        if let Some(fence) = &view.last_fence {
            self.published.entry(address).or_default().join(fence);
        }
    }
}
