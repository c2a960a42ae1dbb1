//! Judges each access against the ones before it, and words the verdict.

use std::ops::Range;

use crate::block::Block;
use crate::fault::{FaultKind, Line, Other, Problem};
use crate::global::Extent;
use crate::history::{Event, History};
use crate::memory::Access;
use crate::order::Agent;

impl Block {
    /// An access that `agent` makes now, for the running thread.
    #[inline]
    pub fn event(&self, agent: Agent, access: Access, location: Line) -> Event {
        let (thread, slot) = (self.thread as u16, self.order.slot(agent) as u16);
        Event { location, time: self.order.now, thread, slot, access, is_async_proxy: false }
    }

    /// An access by the running thread itself.
    #[inline]
    pub fn own(&self, access: Access, location: Line) -> Event {
        self.event(Agent::Thread(self.thread), access, location)
    }

    #[inline(always)]
    pub fn access_shared(&mut self, address: u32, len: usize, event: Event) -> Result<(), Problem> {
        let start = address as usize;
        crate::memory::shared_bytes(self, address, len)?;
        match self.shared_history.record(start, start + len, event, &self.order) {
            Ok(false) if event.access.reads() => self.note_unwritten("shared", &event),
            Ok(_) => {}
            Err(earlier) => return Err(self.conflict("shared", &event, &earlier)),
        }
        if event.access == Access::Atomic {
            self.order.atomic(self.thread, start, false);
        }
        Ok(())
    }

    #[inline]
    pub fn access_global(&mut self, addresses: Range<usize>, event: Event) -> Result<(), Problem> {
        if self.early[self.thread] {
            let what =
                format!("{} of global memory before grid_dependency_sync", event.access.noun());
            return Err(FaultKind::Race.because(format!("race with the launch before: {what}")));
        }
        let index = match self.buffers.iter().position(|(extent, _)| extent.holds(&addresses)) {
            Some(index) => index,
            None => self.meet_buffer(&addresses)?,
        };
        let (extent, history) = &mut self.buffers[index];
        let (start, end) = (addresses.start - extent.start, addresses.end - extent.start);
        if let Err(earlier) = history.record(start, end, event, &self.order) {
            return Err(self.conflict("global", &event, &earlier));
        }
        if !event.access.reads() {
            extent.mark_written(start..end);
        } else if extent.first_unwritten(start..end).is_some() {
            self.note_unwritten("global", &event);
        }
        if event.access == Access::Atomic {
            self.order.atomic(self.thread, addresses.start, true);
        }
        Ok(())
    }

    #[cold]
    fn meet_buffer(&mut self, addresses: &Range<usize>) -> Result<usize, Problem> {
        let dropped = "out of bounds: the array lies in no live buffer of the emulator";
        let extent = Extent::find(addresses).ok_or(FaultKind::OutOfBounds.because(dropped))?;
        self.buffers.push((extent, History::default()));
        Ok(self.buffers.len() - 1)
    }

    /// The launch goes on: if the missing write is still to come, the better report is the race.
    #[cold]
    fn note_unwritten(&mut self, space: &str, event: &Event) {
        if self.unwritten.is_none() {
            let what = format!("{} of {space} memory that nothing wrote", event.access.noun());
            let fault = self.fault(FaultKind::Unwritten.because(what), Some(event.location));
            self.unwritten = Some(fault);
        }
    }

    #[cold]
    pub fn conflict(&self, space: &str, event: &Event, earlier: &Event) -> Problem {
        let (this, that) = (event.access.noun(), earlier.access.noun());
        let problem = if event.is_async_proxy && self.order.sees(self.thread, earlier) {
            let unit = match event.access {
                Access::Copy => "TMA overwrites",
                Access::CopyOut => "TMA stores",
                _ => "wgmma reads",
            };
            let what = format!("{unit} a tile after {that}, with no fence_async_proxy between");
            FaultKind::Unfenced.because(what)
        } else if earlier.access.is_asynchronous() {
            FaultKind::Unawaited.because(format!("{this} of a tile before its copy was awaited"))
        } else {
            let between = if self.order.is_of_earlier_block(earlier) {
                "between blocks"
            } else if usize::from(earlier.thread) / crate::WARP != self.thread / crate::WARP {
                "between warps"
            } else {
                "within a warp"
            };
            let fence =
                self.order.missing_fence(self.thread, earlier).map(|cure| format!("; {cure}"));
            let fence = fence.unwrap_or_default();
            FaultKind::Race
                .because(format!("race in {space} memory {between}: {this} after {that}{fence}"))
        };
        problem.with(Other {
            did: earlier.access.verb(),
            block: self.block_index(self.order.block_at(earlier.time)),
            thread: self.index_of(earlier.thread.into()),
            location: Some(earlier.location),
        })
    }
}
