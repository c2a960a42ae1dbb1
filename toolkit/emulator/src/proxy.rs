//! TMA and `wgmma` reach shared memory through the async proxy, and threads through the generic one.
//! A barrier does not order one against the other: `fence.proxy.async` must lie between as well.

use crate::clock::{Clock, Time};
use crate::history::Event;
use crate::order::Order;

/// The proxy fences of one thread.
#[derive(Clone, Default)]
pub(crate) struct Fences {
    times: Vec<Time>,
    /// Those, and the ends of its `wgmma`s, which have used up what it read.
    times_for_reads: Vec<Time>,
    /// At the last fence: what it had seen of other threads, and the block's last barrier.
    seen: (Clock, Time),
}

impl Order {
    pub fn fence_proxy(&mut self, thread: usize) {
        self.consume_reads(thread);
        let (time, seen) = (self.now - 1, self.seen_by(thread));
        let fences = &mut self.fences[thread];
        fences.times.push(time);
        fences.seen = seen;
    }

    pub fn consume_reads(&mut self, thread: usize) {
        let time = self.tick();
        self.fences[thread].times_for_reads.push(time);
    }

    /// Whether a fence lies between `event`, of the generic proxy, and what `thread` does now.
    #[inline]
    pub fn is_fenced(&self, thread: usize, event: &Event) -> bool {
        let author = usize::from(event.thread);
        let Fences { times, times_for_reads, .. } = &self.fences[author];
        let times = if event.access.reads() { times_for_reads } else { times };
        let first_after = times.iter().rev().take_while(|&&time| time >= event.time).last();
        first_after.is_some_and(|&time| self.sees_time(thread, author, time))
            || self.is_fenced_by_another(thread, event)
    }

    #[cold]
    fn is_fenced_by_another(&self, thread: usize, event: &Event) -> bool {
        self.fences.iter().enumerate().any(|(fencer, Fences { times, seen, .. })| {
            let (clock, last_barrier) = seen;
            event.time <= clock.get(event.slot.into()).max(*last_barrier)
                && times.last().is_some_and(|&time| self.sees_time(thread, fencer, time))
        })
    }
}
