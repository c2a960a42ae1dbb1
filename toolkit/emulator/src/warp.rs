//! Operations that the lanes of a warp do together.

use std::panic::Location;

use crate::WARP;
use crate::block::{self, Meeting};
use crate::fault::Line;
use crate::scheduler::{Wait, attempt, wait_for};

/// What one lane gives to an exchange.
pub type Words = [u32; 4];

#[derive(Clone, Default)]
pub(crate) struct Warp {
    /// One for each lane mask in use.
    groups: Vec<Group>,
    /// The result of the warp's last tensor-core product, which one lane works out for all.
    pub products: Vec<[f64; 16]>,
    /// The lanes that wait at an `activemask`, and where.
    asking: Vec<(usize, Line)>,
    /// The lanes that were last let past one.
    active: u32,
}

#[derive(Clone, Default)]
struct Group {
    mask: u32,
    meeting: Meeting,
    /// For even and odd rounds: a fast lane may give to the next round while others still read.
    given: [[Words; WARP]; 2],
}

impl Warp {
    pub fn round(&self, mask: u32) -> u64 {
        self.groups.iter().find(|group| group.mask == mask).map_or(0, |group| group.meeting.round)
    }

    pub fn is_asking(&self, lane: usize) -> bool {
        self.asking.iter().any(|&(asker, _)| asker == lane)
    }

    /// Once no lane can run, lets those at the earliest `activemask` go on, as they may yet catch up
    /// with the others. Says whether there were any.
    pub fn reconverge(&mut self) -> bool {
        let Some(earliest) = self.asking.iter().map(|&(_, line)| line).min() else { return false };
        let together = self.asking.extract_if(.., |(_, line)| *line == earliest);
        self.active = together.fold(0, |mask, (lane, _)| mask | 1 << lane);
        true
    }

    fn group(&mut self, mask: u32) -> &mut Group {
        let index = self.groups.iter().position(|group| group.mask == mask).unwrap_or_else(|| {
            self.groups.push(Group { mask, ..Group::default() });
            self.groups.len() - 1
        });
        &mut self.groups[index]
    }
}

pub fn lane_id() -> u32 {
    block::with(|block| (block.thread % WARP) as u32)
}

#[track_caller]
pub fn activemask() -> u32 {
    let line = Location::caller();
    block::with(|block| {
        let (warp, lane) = (&mut block.warps[block.thread / WARP], block.thread % WARP);
        warp.asking.push((lane, line));
    });
    wait_for(Wait::Reconvergence);
    block::with(|block| block.warps[block.thread / WARP].active)
}

/// Waits for the lanes in `mask`, then lets `read` see what each gave, and this lane's number.
#[track_caller]
pub fn exchange<R>(mask: u32, words: Words, read: impl FnOnce(&[Words; WARP], usize) -> R) -> R {
    let (round, _) = give(mask, words);
    block::with(|block| {
        let (warp, lane) = (block.thread / WARP, block.thread % WARP);
        read(&block.warps[warp].group(mask).given[round as usize % 2], lane)
    })
}

/// Waits for the whole warp. The last lane to come gets what each gave, and runs on before any other.
#[track_caller]
pub(crate) fn collect(words: Words) -> Option<[Words; WARP]> {
    let (round, is_last) = give(!0, words);
    is_last.then(|| {
        block::with(|block| block.warps[block.thread / WARP].group(!0).given[round as usize % 2])
    })
}

/// `bar.warp.sync`: unlike an exchange, it also orders the lanes' accesses to memory.
#[track_caller]
pub fn sync(mask: u32) {
    let (_, is_last) = give(mask, [0; 4]);
    if is_last {
        block::with(|block| {
            let first = block.thread / WARP * WARP;
            let warp = first..block.threads().min(first + WARP);
            block.order.sync(warp.filter(|thread| mask >> (thread % WARP) & 1 == 1));
        });
    }
}

/// Waits for the lanes in `mask`. Returns the round, and whether this lane completed it.
#[track_caller]
fn give(mask: u32, words: Words) -> (u64, bool) {
    let (round, is_last) = attempt(|block| {
        let (warp, lane) = (block.thread / WARP, block.thread % WARP);
        if mask >> lane & 1 == 0 {
            return Err(
                format!("lane {lane} is not in the mask {mask:#010x} that it passed").into()
            );
        }
        // A block's last warp may be short.
        let present = u32::MAX >> (WARP - (block.threads() - warp * WARP).min(WARP));
        let group = block.warps[warp].group(mask);
        group.given[group.meeting.round as usize % 2][lane] = words;
        let round = group.meeting.arrive((mask & present).count_ones() as usize);
        let is_last = group.meeting.round > round;
        if is_last {
            block.profile_warp(warp, mask);
        }
        Ok((round, is_last))
    });
    if !is_last {
        wait_for(Wait::Warp { mask, round });
    }
    (round, is_last)
}
