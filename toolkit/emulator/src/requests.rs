//! Puts the accesses of single lanes together into the requests that their warp would make, and
//! counts what each costs.
//!
//! Lanes run one after another here, so each keeps a list until its warp next meets. The lists are
//! then walked side by side. Where they differ, the lane with the most left to do goes first, with
//! all that are at the same place: that brings lanes together again after a branch, as a GPU does.

use std::collections::VecDeque;

use crate::block::Block;
use crate::fault::Line;
use crate::memory::{Access, width};
use crate::{Counts, WARP, profile};

const SECTOR_BYTES: usize = 32;

/// Shared memory has this many, each four bytes wide.
const BANKS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Space {
    Global,
    Shared,
}

#[derive(Clone, Copy, PartialEq)]
struct Instruction {
    space: Space,
    access: Access,
    bytes: u32,
    line: Line,
}

/// For each thread, its accesses since its warp last met, with their addresses.
pub(crate) struct Profiler(Vec<VecDeque<(Instruction, usize)>>);

impl Profiler {
    pub fn if_wanted(threads: usize) -> Option<Self> {
        profile::is_wanted().then(|| Self(vec![VecDeque::new(); threads]))
    }
}

impl Block {
    #[inline]
    pub fn profile_access(
        &mut self,
        space: Space,
        access: Access,
        line: Line,
        address: usize,
        bytes: usize,
    ) {
        if let Some(Profiler(threads)) = &mut self.profiler {
            let instruction = Instruction { space, access, bytes: bytes as u32, line };
            threads[self.thread].push_back((instruction, address));
        }
    }

    pub fn profile_all_warps(&mut self) {
        (0..self.warps.len()).for_each(|warp| self.profile_warp(warp, u32::MAX));
    }

    /// The lanes in `mask` have met.
    pub fn profile_warp(&mut self, warp: usize, mask: u32) {
        let Some(lanes) =
            self.profiler.as_mut().and_then(|profiler| profiler.0.chunks_mut(WARP).nth(warp))
        else {
            return;
        };
        let met = (0..lanes.len()).filter(|lane| mask >> lane & 1 == 1);
        while let Some(&(instruction, _)) = met
            .clone()
            .map(|lane| &lanes[lane])
            .max_by_key(|list| list.len())
            .and_then(VecDeque::front)
        {
            let mut addresses = [None; WARP];
            for lane in met.clone() {
                addresses[lane] = lanes[lane]
                    .pop_front_if(|(own, _)| *own == instruction)
                    .map(|(_, address)| address);
            }
            let divergent_warps = addresses[..lanes.len()].contains(&None).into();
            let (bytes, width) = (instruction.bytes as usize, width(instruction.bytes as usize));
            for offset in (0..bytes).step_by(width) {
                let addresses = addresses.map(|address| Some(address? + offset));
                let counts = match instruction.space {
                    Space::Global => global_request(&addresses, width),
                    Space::Shared => shared_request(&addresses, width, instruction.access),
                };
                profile::add(instruction.line, Counts { divergent_warps, ..counts });
            }
        }
    }
}

/// The different units of `unit` bytes that the addresses lie in.
fn distinct(addresses: &[Option<usize>], unit: usize) -> Vec<usize> {
    let mut units = Vec::from_iter(addresses.iter().flatten().map(|address| address / unit));
    units.sort_unstable();
    units.dedup();
    units
}

fn global_request(addresses: &[Option<usize>], width: usize) -> Counts {
    let (sectors, bytes) =
        (distinct(addresses, SECTOR_BYTES).len(), distinct(addresses, width).len() * width);
    Counts {
        global_requests: 1,
        global_sectors: sectors as u64,
        global_bytes_used: bytes as u64,
        excess_sectors: (sectors - bytes.div_ceil(SECTOR_BYTES)) as u64,
        ..Counts::default()
    }
}

/// A pass moves 128 bytes. So a wide request goes in halves or quarters of the warp, and only lanes
/// of one such part can conflict. A load whose lanes ask in equal pairs takes half as many parts.
fn shared_request(addresses: &[Option<usize>], width: usize, access: Access) -> Counts {
    let are_equal = |lane: usize, other: usize| {
        addresses[lane].zip(addresses[other]).is_none_or(|(a, b)| a == b)
    };
    let is_paired = access == Access::Read
        && [1, 2].iter().any(|distance| (0..WARP).all(|lane| are_equal(lane, lane ^ distance)));
    let unit = width.max(4);
    let slots = 4 * BANKS / unit;
    let conflicts = addresses.chunks(slots << u32::from(is_paired)).map(|part| {
        let mut wanted = [0_u64; BANKS];
        distinct(part, unit).into_iter().for_each(|unit| wanted[unit % slots] += 1);
        wanted.into_iter().max().unwrap_or(0).saturating_sub(1)
    });
    Counts { shared_requests: 1, bank_conflicts: conflicts.sum(), ..Counts::default() }
}
