//! Arrays in global memory.

use bytemuck::Pod;
#[cfg(not(target_arch = "nvptx64"))]
use warpsmith_emulator::memory::{Access, Span, check_global};

#[cfg(target_arch = "nvptx64")]
use crate::transfer;

/// `u32`, which is a register and cheap, or `usize`.
pub trait Index: Copy {
    /// The same number.
    fn widened(self) -> usize;
}

impl Index for u32 {
    #[inline(always)]
    fn widened(self) -> usize {
        self as usize
    }
}

impl Index for usize {
    #[inline(always)]
    fn widened(self) -> usize {
        self
    }
}

/// An array that nothing writes during the launch: CUDA's `const T* __restrict__`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Input<T> {
    start: *const T,
    len: usize,
}

/// An array that the launch writes, and may read: CUDA's `T*`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Output<T>(Input<T>);

/// Asks for the 128 bytes around an [address](Input::address) to be brought into the L2 cache, and
/// does not wait for them. It changes no result.
#[inline(always)]
pub fn prefetch_l2(address: usize) {
    on! {
        // SAFETY: a hint, which reads nothing into the thread.
        gpu => unsafe { core::arch::asm!("prefetch.global.L2 [{}];", in(reg64) address, options(nostack)) },
        emulator => _ = address,
    }
}

impl<T: Pod> Input<T> {
    /// Stands for an optional array that is absent.
    pub const EMPTY: Self = Self { start: core::ptr::null(), len: 0 };

    /// # Safety
    /// Whenever a launch uses the result, `len` elements lie at `address` on its device.
    pub unsafe fn from_raw_parts(address: usize, len: usize) -> Self {
        Self { start: address as *const T, len }
    }

    /// The number of elements.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// Whether the array starts on a 16-byte boundary, as vector accesses need.
    #[inline(always)]
    pub fn is_aligned(self) -> bool {
        (self.start as usize).is_multiple_of(16)
    }

    /// `len` elements from `start` on, or as many of them as there are.
    #[inline(always)]
    pub fn part<I: Index>(self, start: I, len: I) -> Self {
        let len = len.widened().min(self.len.saturating_sub(start.widened()));
        Self { start: self.address(start) as *const T, len }
    }

    /// One element. Only the emulator checks the index.
    #[inline(always)]
    #[track_caller]
    pub fn get(self, index: impl Index) -> T {
        self.get_vector::<1>(index)[0]
    }

    /// `N` elements in one access. Their address must be a multiple of the access's width: the
    /// greatest power of two, up to 16, that divides their size. Any more bytes take more accesses.
    #[inline(always)]
    #[track_caller]
    pub fn get_vector<const N: usize>(self, index: impl Index) -> [T; N] {
        on! {
            // SAFETY: the launch's contract keeps the access in bounds.
            gpu => unsafe { transfer::load_read_only(self.address(index)) },
            // SAFETY: the access was checked.
            emulator => unsafe { *self.checked(index, Access::ReadOnly) },
        }
    }

    /// As [`Input::get_vector`] if `present`, and otherwise zeros, whatever the
    /// index. It is one predicated load. Around an `if`, the compiler would work each address out
    /// anew.
    #[inline(always)]
    #[track_caller]
    pub fn get_or_zeros<const N: usize>(self, (index, present): (u32, bool)) -> [T; N] {
        on! {
            // SAFETY: the launch's contract keeps the access in bounds.
            gpu => unsafe { transfer::load_read_only_if(self.address(index), present) },
            emulator => if present { self.get_vector(index) } else { [T::zeroed(); N] },
        }
    }

    /// The whole elements of another type in the same bytes.
    #[doc(hidden)]
    #[inline(always)]
    pub fn cast<U: Pod>(self) -> Input<U> {
        Input { start: self.start.cast(), len: self.len * size_of::<T>() / size_of::<U>() }
    }

    /// Where an element lies in global memory, for an `asm!` of your own.
    #[inline(always)]
    pub fn address(self, index: impl Index) -> usize {
        (self.start as usize).wrapping_add(index.widened().wrapping_mul(size_of::<T>()))
    }

    #[cfg(not(target_arch = "nvptx64"))]
    #[inline]
    #[track_caller]
    pub(crate) fn checked<const N: usize>(self, index: impl Index, access: Access) -> *mut [T; N] {
        let span = Span { index: index.widened(), count: N, len: self.len, size: size_of::<T>() };
        check_global(self.start as usize, span, access);
        self.address(index) as *mut _
    }
}

impl<T: Pod> Output<T> {
    /// Stands for an optional array that is absent.
    pub const EMPTY: Self = Self(Input::EMPTY);

    /// The whole elements of another type in the same bytes.
    #[doc(hidden)]
    #[inline(always)]
    pub fn cast<U: Pod>(self) -> Output<U> {
        Output(self.0.cast())
    }

    /// # Safety
    /// Whenever a launch uses the result, `len` elements lie at `address` on its device.
    pub unsafe fn from_raw_parts(address: usize, len: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Input::from_raw_parts(address, len) })
    }

    /// The number of elements.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.0.len()
    }

    /// Whether there are no elements.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Whether the array starts on a 16-byte boundary, as vector accesses need.
    #[inline(always)]
    pub fn is_aligned(self) -> bool {
        self.0.is_aligned()
    }

    /// As [`Input::part`].
    #[inline(always)]
    pub fn part<I: Index>(self, start: I, len: I) -> Self {
        Self(self.0.part(start, len))
    }

    /// As [`Input::address`].
    #[inline(always)]
    pub fn address(self, index: impl Index) -> usize {
        self.0.address(index)
    }

    #[cfg(not(target_arch = "nvptx64"))]
    #[inline]
    #[track_caller]
    pub(crate) fn checked<const N: usize>(self, index: impl Index, access: Access) -> *mut [T; N] {
        self.0.checked(index, access)
    }

    /// # Safety
    /// No other thread writes the element, unless a barrier lies between.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn read(self, index: impl Index) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.read_vector::<1>(index)[0] }
    }

    /// # Safety
    /// No other thread reads or writes the element, unless a barrier lies between.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn write(self, index: impl Index, value: T) {
        // SAFETY: the caller's promise.
        unsafe { self.write_vector(index, [value]) }
    }

    /// `N` elements in one access, aligned as for [`Input::get_vector`].
    ///
    /// # Safety
    /// As for [`Output::read`].
    #[inline(always)]
    #[track_caller]
    pub unsafe fn read_vector<const N: usize>(self, index: impl Index) -> [T; N] {
        // SAFETY: the caller rules out races; bounds are the launch's contract, or were checked.
        unsafe {
            on! {
                gpu => transfer::load_global(self.address(index)),
                emulator => *self.checked(index, Access::Read),
            }
        }
    }

    /// `N` elements in one access, aligned as for [`Input::get_vector`].
    ///
    /// # Safety
    /// As for [`Output::write`].
    #[inline(always)]
    #[track_caller]
    pub unsafe fn write_vector<const N: usize>(self, index: impl Index, values: [T; N]) {
        // SAFETY: the caller rules out races; bounds are the launch's contract, or were checked.
        unsafe {
            on! {
                gpu => transfer::store_global(self.address(index), values),
                emulator => *self.checked(index, Access::Write) = values,
            }
        }
    }

    /// As [`Output::write_vector`], past the multiprocessor's cache where the card can do that.
    ///
    /// # Safety
    /// As for [`Output::write`].
    #[inline(always)]
    #[track_caller]
    pub unsafe fn stream_vector<const N: usize>(self, index: impl Index, values: [T; N]) {
        // SAFETY: the caller rules out races; bounds are the launch's contract, or are checked.
        unsafe {
            on! {
                gpu => transfer::store_streaming(self.address(index), values),
                emulator => self.write_vector(index, values),
            }
        }
    }
}
