//! `mbarrier`: a barrier in shared memory at which some threads arrive and others wait.

#[cfg(target_arch = "nvptx64")]
use core::arch::asm;

#[cfg(not(target_arch = "nvptx64"))]
use warpsmith_emulator::mbarrier as emulator;

use crate::Shared;

/// A phase completes when all its arrivals, and all the bytes that they announced, have come.
#[derive(Clone, Copy)]
pub struct Barrier {
    pub(super) address: u32,
}

impl Barrier {
    /// The barrier that lives in this element.
    #[inline(always)]
    pub fn at(storage: Shared<u64>, index: u32) -> Self {
        Self { address: storage.address(index) }
    }

    /// One thread calls this, and the block synchronises, before any other use.
    #[inline(always)]
    #[track_caller]
    pub fn init(self, arrivals: u32) {
        on! {
            // SAFETY: the address is of a `u64` in shared memory.
            gpu => unsafe {
                asm!("mbarrier.init.shared::cta.b64 [{}], {};", in(reg32) self.address, in(reg32) arrivals)
            },
            emulator => emulator::init(self.address, arrivals),
        }
    }

    /// Counts one arrival, without waiting.
    #[inline(always)]
    #[track_caller]
    pub fn arrive(self) {
        on! {
            // SAFETY: the address is of a barrier.
            gpu => unsafe { asm!("mbarrier.arrive.shared::cta.b64 _, [{}];", in(reg32) self.address) },
            emulator => emulator::arrive(self.address, 0),
        }
    }

    /// Arrives, and holds the phase open until TMA copies have delivered `bytes`.
    #[inline(always)]
    #[track_caller]
    pub fn arrive_expecting(self, bytes: u32) {
        on! {
            // SAFETY: the address is of a barrier.
            gpu => unsafe {
                asm!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};", in(reg32) self.address, in(reg32) bytes)
            },
            emulator => emulator::arrive(self.address, bytes),
        }
    }

    /// Arrives once this thread's earlier [`copy_async`](super::copy_async) calls have landed.
    #[inline(always)]
    #[track_caller]
    pub fn arrive_after_copies(self) {
        on! {
            // SAFETY: the address is of a barrier.
            gpu => unsafe {
                asm!("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [{}];", in(reg32) self.address)
            },
            emulator => emulator::arrive_after_copies(self.address),
        }
    }

    /// Waits for the end of an even (0) or odd (1) phase. A new barrier is in phase 0, and counts
    /// as having just ended an odd one.
    #[inline(always)]
    #[track_caller]
    pub fn wait(self, parity: u32) {
        on! {
            gpu => while !self.try_wait(parity) {},
            emulator => emulator::wait(self.address, parity),
        }
    }

    #[cfg(target_arch = "nvptx64")]
    #[inline(always)]
    fn try_wait(self, parity: u32) -> bool {
        let ended: u32;
        // SAFETY: the address is of a barrier. `selp` only reads out the result: `asm!` has no
        // predicate operands.
        unsafe {
            asm!(
                "{{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [{1}], {2}; selp.u32 {0}, 1, 0, p; }}",
                out(reg32) ended, in(reg32) self.address, in(reg32) parity,
            );
        }
        ended != 0
    }
}
