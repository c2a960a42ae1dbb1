//! Copies from global to shared memory that go on while the thread does other things.

#[cfg(target_arch = "nvptx64")]
use core::arch::asm;
use core::mem::MaybeUninit;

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

    #[cfg(not(target_arch = "nvptx64"))]
    #[track_caller]
    fn emulate(&self, start: [i32; 4], tap: Option<[u16; 2]>, to: Shared<f32>, full: Barrier) {
        use warpsmith_emulator::tma;
        // SAFETY: for the emulator, the runtime stores a `Map` in the words, and zeros are one too;
        // that its tensor is alive is the launch's contract.
        unsafe {
            let map = &*self.0.as_ptr().cast::<tma::Map>();
            assert!(!map.base.is_null(), "a copy through TensorMap::UNUSED");
            tma::copy(to.address(0_u32), to.len() * 4, map, start, tap, full.address);
        }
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
