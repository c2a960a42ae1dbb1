//! What the 32 lanes of a warp do together. Every lane in `mask` must make the same call.

use bytemuck::Pod;
#[cfg(not(target_arch = "nvptx64"))]
use warpsmith_emulator::warp as emulator;

/// The mask of all lanes.
pub const FULL_MASK: u32 = u32::MAX;

// Intrinsics, unlike `asm!`, are marked convergent: LLVM will not move them into a branch.
#[cfg(target_arch = "nvptx64")]
unsafe extern "C" {
    #[link_name = "llvm.nvvm.read.ptx.sreg.laneid"]
    safe fn laneid() -> u32;
    #[link_name = "llvm.nvvm.bar.warp.sync"]
    safe fn bar_warp_sync(mask: u32);
    #[link_name = "llvm.nvvm.vote.ballot.sync"]
    safe fn vote_ballot(mask: u32, predicate: bool) -> u32;
    #[link_name = "llvm.nvvm.activemask"]
    safe fn active_lanes() -> u32;
    #[link_name = "llvm.nvvm.match.any.sync.i32"]
    safe fn match_any_32(mask: u32, value: u32) -> u32;
    #[link_name = "llvm.nvvm.match.any.sync.i64"]
    safe fn match_any_64(mask: u32, value: u64) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.idx.i32"]
    safe fn shfl_idx(mask: u32, value: u32, lane: u32, bounds: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.up.i32"]
    safe fn shfl_up(mask: u32, value: u32, delta: u32, bounds: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.down.i32"]
    safe fn shfl_down(mask: u32, value: u32, delta: u32, bounds: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.bfly.i32"]
    safe fn shfl_bfly(mask: u32, value: u32, lane_mask: u32, bounds: u32) -> u32;
}

/// This thread's number in its warp.
#[inline(always)]
pub fn lane_id() -> u32 {
    on! { gpu => laneid(), emulator => emulator::lane_id() }
}

/// `__activemask`: the lanes that make this call together. A GPU may split lanes that the emulator
/// keeps together, so the result of a kernel must not depend on which they are.
#[inline(always)]
#[track_caller]
pub fn activemask() -> u32 {
    on! { gpu => active_lanes(), emulator => emulator::activemask() }
}

/// `__syncwarp`. Unlike a shuffle or a vote, it orders the lanes' accesses to memory.
#[inline(always)]
#[track_caller]
pub fn sync_warp(mask: u32) {
    on! { gpu => bar_warp_sync(mask), emulator => emulator::sync(mask) }
}

/// `__ballot_sync`: one bit for each lane whose predicate holds.
#[inline(always)]
#[track_caller]
pub fn warp_vote_ballot(mask: u32, predicate: bool) -> u32 {
    on! {
        gpu => vote_ballot(mask, predicate),
        emulator => emulator::exchange(mask, [predicate.into(); 4], |lanes, _| {
            lanes.iter().rev().fold(0, |votes, lane| votes << 1 | lane[0]) & mask
        }),
    }
}

/// `__any_sync`.
#[inline(always)]
#[track_caller]
pub fn warp_vote_any(mask: u32, predicate: bool) -> bool {
    warp_vote_ballot(mask, predicate) != 0
}

/// `__all_sync`.
#[inline(always)]
#[track_caller]
pub fn warp_vote_all(mask: u32, predicate: bool) -> bool {
    !warp_vote_any(mask, !predicate)
}

/// `__match_any_sync`: the lanes whose value has the same bits as this one's. `T` has 4 or 8 bytes.
#[inline(always)]
#[track_caller]
pub fn warp_match_any<T: Pod>(mask: u32, value: T) -> u32 {
    const { assert!(matches!(size_of::<T>(), 4 | 8)) };
    let bits: u64 = match size_of::<T>() {
        4 => bytemuck::cast::<T, u32>(value).into(),
        _ => bytemuck::cast(value),
    };
    on! {
        gpu => match size_of::<T>() {
            4 => match_any_32(mask, bits as u32),
            _ => match_any_64(mask, bits),
        },
        emulator => emulator::exchange(mask, [bits as u32, (bits >> 32) as u32, 0, 0], |lanes, own| {
            lanes.iter().rev().fold(0, |same, lane| same << 1 | u32::from(*lane == lanes[own])) & mask
        }),
    }
}

/// `__match_all_sync`: `mask`, if all of its lanes have the same value.
#[inline(always)]
#[track_caller]
pub fn warp_match_all<T: Pod>(mask: u32, value: T) -> Option<u32> {
    (warp_match_any(mask, value) == mask).then_some(mask)
}

macro_rules! shuffle {
    ($(#[$doc:meta])* $name:ident, $intrinsic:ident, $clamp:literal, |$lane:ident, $n:ident, $width:ident| $source:expr) => {
        $(#[$doc])*
        ///
        /// The warp is cut into groups of `width` lanes, a power of two. The flag says whether the
        /// source lane exists; if not, the value is this lane's own. Each four bytes of `T`
        /// take one instruction.
        #[inline(always)]
        #[track_caller]
        pub fn $name<T: Pod>(mask: u32, mut value: T, $n: u32, $width: u32) -> (T, bool) {
            let $lane = lane_id();
            let source: Option<u32> = $source;
            for start in (0..size_of::<T>().div_ceil(4)).map(|word| 4 * word) {
                let end = size_of::<T>().min(start + 4);
                let bytes = &mut bytemuck::bytes_of_mut(&mut value)[start..end];
                let mut word = [0; 4];
                word[..bytes.len()].copy_from_slice(bytes);
                let word = u32::from_ne_bytes(word);
                let word = on! {
                    gpu => $intrinsic(mask, word, $n, (32 - $width) << 8 | $clamp),
                    emulator => emulator::exchange(mask, [word; 4], |lanes, _| {
                        lanes[source.unwrap_or($lane) as usize][0]
                    }),
                };
                bytes.copy_from_slice(&word.to_ne_bytes()[..bytes.len()]);
            }
            (value, source.is_some())
        }
    };
}

shuffle! {
    /// `__shfl_sync`: the value of lane `n` of this lane's group.
    warp_shuffle_idx, shfl_idx, 31, |lane, n, width| Some(lane / width * width + n % width)
}
shuffle! {
    /// `__shfl_up_sync`: the value of the lane `n` below.
    warp_shuffle_up, shfl_up, 0, |lane, n, width| (lane % width >= n).then(|| lane - n)
}
shuffle! {
    /// `__shfl_down_sync`: the value of the lane `n` above.
    warp_shuffle_down, shfl_down, 31, |lane, n, width| (lane % width + n < width).then(|| lane + n)
}
shuffle! {
    /// `__shfl_xor_sync`: the value of the lane whose number differs in the bits of `n`.
    warp_shuffle_xor, shfl_bfly, 31, |lane, n, width| ((lane ^ n) / width <= lane / width).then_some(lane ^ n)
}

/// Combines the values of all 32 lanes in a fixed order. With a commutative `combine`, every lane
/// gets the same result.
#[inline(always)]
#[track_caller]
pub fn warp_reduce<T: Pod>(mut value: T, combine: impl Fn(T, T) -> T) -> T {
    for round in 0..5 {
        value = combine(value, warp_shuffle_xor(FULL_MASK, value, 16 >> round, 32).0);
    }
    value
}
