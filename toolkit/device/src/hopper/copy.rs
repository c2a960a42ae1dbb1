//! Copies between global and shared memory that go on while the thread does other things.

#[cfg(target_arch = "nvptx64")]
use core::arch::asm;
use core::mem::MaybeUninit;

#[cfg(not(target_arch = "nvptx64"))]
use warpsmith_emulator::{async_copy, async_copy::Direction, tma};

use super::Barrier;
use crate::{Input, Shared};

/// Describes a tensor, and the boxes cut from it, to the Tensor Memory Accelerator (TMA). The
/// runtime makes it.
///
/// Coordinates are channel, x, y, image. Each pixel of a box becomes one row of a tile, and what
/// lies outside the tensor reads as zero.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct TensorMap(MaybeUninit<[u64; 16]>);

impl TensorMap {
    /// Fills the place of a map that the kernel will not use.
    pub const UNUSED: Self = Self(MaybeUninit::zeroed());

    /// # Safety
    /// The words are a tensor map for the device that will use it. The emulator's have gaps.
    #[doc(hidden)]
    pub unsafe fn from_words(words: MaybeUninit<[u64; 16]>) -> Self {
        Self(words)
    }

    /// Fetches the map ahead of its first copy.
    #[inline(always)]
    pub fn prefetch(&self) {
        #[cfg(target_arch = "nvptx64")]
        // SAFETY: a hint.
        unsafe {
            asm!("prefetch.tensormap [{}];", in(reg64) self);
        }
    }

    /// Starts to copy the rectangle whose first element is at `start`. Its bytes count at `full`.
    #[inline(always)]
    #[track_caller]
    pub fn copy_tiled(&self, start: [i32; 4], to: Shared<f32>, full: Barrier) {
        on! {
            // SAFETY: that the box fits and the tensor is alive is the launch's contract.
            gpu => unsafe {
                asm!(
                    "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [{}], [{}, {{{}, {}, {}, {}}}], [{}];",
                    in(reg32) to.address(0_u32), in(reg64) self,
                    in(reg32) start[0], in(reg32) start[1], in(reg32) start[2], in(reg32) start[3],
                    in(reg32) full.address,
                )
            },
            emulator => self.emulate(start, None, to, full),
        }
    }

    /// Starts to copy what lies `tap` (x, y) away from each of a run of filter positions, the
    /// first at `start`. Its bytes count at `full`.
    #[inline(always)]
    #[track_caller]
    pub fn copy_im2col(&self, start: [i32; 4], tap: [u16; 2], to: Shared<f32>, full: Barrier) {
        on! {
            // SAFETY: that the box fits and the tensor is alive is the launch's contract.
            gpu => unsafe {
                asm!(
                    "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [{}], [{}, {{{}, {}, {}, {}}}], [{}], {{{}, {}}};",
                    in(reg32) to.address(0_u32), in(reg64) self,
                    in(reg32) start[0], in(reg32) start[1], in(reg32) start[2], in(reg32) start[3],
                    in(reg32) full.address, in(reg16) tap[0], in(reg16) tap[1],
                )
            },
            emulator => self.emulate(start, Some(tap), to, full),
        }
    }

    /// Starts to store a tile as the rectangle whose first element is at `start`, which is not negative. What
    /// lies outside the tensor is left out. Those who wrote the tile call [`fence_async_proxy`] first, and nobody
    /// writes it again, nor does the block end, before [`wait_for_stores`]. If it `streams`, L2 gives its lines up first.
    ///
    /// # Safety
    /// The map is of an output, and no other thread has these elements.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn store_tiled(&self, start: [i32; 4], from: Shared<f32>, streams: bool) {
        on! {
            // SAFETY: the caller's promise; that the box fits and the tensor is alive is the launch's contract.
            gpu => unsafe {
                let policy: u64;
                match streams {
                    true => asm!("createpolicy.fractional.L2::evict_first.b64 {};", out(reg64) policy, options(pure, nomem)),
                    false => asm!("createpolicy.fractional.L2::evict_normal.b64 {};", out(reg64) policy, options(pure, nomem)),
                }
                asm!(
                    "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group.L2::cache_hint [{}, {{{}, {}, {}, {}}}], [{}], {};",
                    in(reg64) self,
                    in(reg32) start[0], in(reg32) start[1], in(reg32) start[2], in(reg32) start[3],
                    in(reg32) from.address(0_u32), in(reg64) policy,
                )
            },
            // SAFETY: as above.
            emulator => unsafe { _ = streams; tma::store(from.address(0_u32), from.len() * 4, self.emulated(), start) },
        }
    }

    #[cfg(not(target_arch = "nvptx64"))]
    #[track_caller]
    fn emulated(&self) -> &tma::Map {
        // SAFETY: for the emulator, the runtime stores a `Map` in the words, and zeros are one too.
        let map = unsafe { &*self.0.as_ptr().cast::<tma::Map>() };
        assert!(!map.base.is_null(), "a copy through TensorMap::UNUSED");
        map
    }

    #[cfg(not(target_arch = "nvptx64"))]
    #[track_caller]
    fn emulate(&self, start: [i32; 4], tap: Option<[u16; 2]>, to: Shared<f32>, full: Barrier) {
        // SAFETY: that the tensor is alive is the launch's contract.
        unsafe {
            tma::copy(to.address(0_u32), to.len() * 4, self.emulated(), start, tap, full.address)
        };
    }
}

/// `cp.async.bulk.commit_group`: this thread's [stores](TensorMap::store_tiled) since the last call become a group.
#[inline(always)]
#[track_caller]
pub fn commit_stores() {
    on! {
        // SAFETY: it touches no memory.
        gpu => unsafe { asm!("cp.async.bulk.commit_group;") },
        emulator => async_copy::commit(Direction::ToGlobal),
    }
}

/// `cp.async.bulk.wait_group.read`: waits until all of this thread's groups but the last `PENDING` have read
/// their tiles. Only the next launch is sure to see what they store.
#[inline(always)]
#[track_caller]
pub fn wait_for_stores<const PENDING: usize>() {
    on! {
        // SAFETY: it only waits.
        gpu => unsafe { asm!("cp.async.bulk.wait_group.read {};", const PENDING) },
        emulator => async_copy::wait(Direction::ToGlobal, PENDING),
    }
}

/// `cp.async`: starts to copy `N` elements (1 or 4, aligned). Unless `present`, it reads nothing,
/// whatever the index, and writes zeros. [`Barrier::arrive_after_copies`] says when they have landed.
#[inline(always)]
#[track_caller]
pub fn copy_async<const N: usize>(
    from: Input<f32>,
    (from_index, present): (u32, bool),
    to: Shared<f32>,
    to_index: u32,
) {
    crate::ampere::copy_async::<f32, N>(from, (from_index, present), to, to_index);
}

/// `fence.proxy.async`: orders this thread's ordinary reads and writes of shared memory before
/// those of the tensor cores and TMA. It goes before the barrier that hands the memory over.
#[inline(always)]
pub fn fence_async_proxy() {
    on! {
        // SAFETY: a fence only orders accesses.
        gpu => unsafe { asm!("fence.proxy.async.shared::cta;") },
        emulator => warpsmith_emulator::thread::fence_proxy(),
    }
}
