//! Shared memory: fast, small, and common to the threads of a block.

use core::marker::PhantomData;

use bytemuck::Pod;
#[cfg(not(target_arch = "nvptx64"))]
use warpsmith_emulator::memory::{Access, Span, check_shared};

use crate::Index;
#[cfg(target_arch = "nvptx64")]
use crate::transfer;

#[cfg(target_arch = "nvptx64")]
core::arch::global_asm!(".extern .shared .align 1024 .b8 dynamic_shared[];");

/// An array in shared memory. It starts unwritten.
///
/// It hands out values, never references: the compiler assumes that nobody else changes what a
/// reference points to, and would delete a load that follows a barrier.
#[derive(Clone, Copy)]
pub struct Shared<T> {
    address: u32,
    /// Only the emulator reads it, so on the GPU it is compiled away.
    len: u32,
    element: PhantomData<T>,
}

/// `__shared__ T name[N]`, as `let name = shared_array![T; N]`.
#[macro_export]
macro_rules! shared_array {
    ($type:ty; $len:expr) => {
        $crate::shared::declare::<$type, { $len }>()
    };
}

#[doc(hidden)]
#[inline(always)]
#[track_caller]
pub fn declare<T: Pod, const N: usize>() -> Shared<T> {
    let address;
    on! {
        // SAFETY: declares an array and takes its address. It is not `pure`, so that two
        // declarations of one size stay two arrays.
        gpu => unsafe {
            core::arch::asm!(
                "{{ .shared .align 16 .b8 array[{bytes}]; mov.u32 {}, array; }}",
                out(reg32) address, bytes = const N * size_of::<T>(),
            )
        },
        emulator => address = warpsmith_emulator::memory::static_shared(N * size_of::<T>()),
    }
    Shared { address, len: N as u32, element: PhantomData }
}

/// `extern __shared__`: the bytes that the launch asked for, aligned to 1024.
#[inline(always)]
pub fn dynamic_shared_mem<T: Pod>() -> Shared<T> {
    let (address, bytes): (u32, u32);
    on! {
        // SAFETY: reads an address and a special register.
        gpu => unsafe {
            core::arch::asm!("mov.u32 {}, dynamic_shared;", out(reg32) address, options(pure, nomem));
            core::arch::asm!("mov.u32 {}, %dynamic_smem_size;", out(reg32) bytes, options(pure, nomem));
        },
        emulator => (address, bytes) = (0, warpsmith_emulator::thread::launch().dynamic_shared_bytes),
    }
    Shared { address, len: bytes / size_of::<T>() as u32, element: PhantomData }
}

impl<T: Pod> Shared<T> {
    /// The number of elements.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.len as usize
    }

    /// Whether there are no elements.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// `len` elements from `start` on, or as many of them as there are.
    #[inline(always)]
    pub fn part(self, start: u32, len: u32) -> Self {
        Self { address: self.address(start), len: len.min(self.len.saturating_sub(start)), ..self }
    }

    /// The same bytes as another type.
    #[inline(always)]
    pub fn cast<U: Pod>(self) -> Shared<U> {
        let len = self.len * size_of::<T>() as u32 / size_of::<U>() as u32;
        Shared { address: self.address, len, element: PhantomData }
    }

    /// One element. Only the emulator checks the index.
    #[inline(always)]
    #[track_caller]
    pub fn get(self, index: impl Index) -> T {
        self.get_vector::<1>(index)[0]
    }

    /// Writes one element. Other threads see it after a barrier.
    #[inline(always)]
    #[track_caller]
    pub fn set(self, index: impl Index, value: T) {
        self.set_vector(index, [value]);
    }

    /// `N` elements in one access. Their address must be a multiple of their size, or of 16.
    #[inline(always)]
    #[track_caller]
    pub fn get_vector<const N: usize>(self, index: impl Index) -> [T; N] {
        on! {
            // SAFETY: the launch's contract keeps the access in bounds.
            gpu => unsafe { transfer::load_shared(self.address(index)) },
            // SAFETY: the access was checked.
            emulator => unsafe { self.checked::<N>(index, Access::Read).read_unaligned() },
        }
    }

    /// `N` elements in one access, aligned as for [`Shared::get_vector`].
    #[inline(always)]
    #[track_caller]
    pub fn set_vector<const N: usize>(self, index: impl Index, values: [T; N]) {
        on! {
            // SAFETY: the launch's contract keeps the access in bounds.
            gpu => unsafe { transfer::store_shared(self.address(index), values) },
            // SAFETY: the access was checked.
            emulator => unsafe { self.checked::<N>(index, Access::Write).write_unaligned(values) },
        }
    }

    #[inline(always)]
    pub(crate) fn address(self, index: impl Index) -> u32 {
        self.address.wrapping_add((index.widened() as u32).wrapping_mul(size_of::<T>() as u32))
    }

    /// Where `N` elements lie on the host, until the thread's next call to the emulator.
    #[cfg(not(target_arch = "nvptx64"))]
    #[inline]
    #[track_caller]
    pub(crate) fn checked<const N: usize>(self, index: impl Index, access: Access) -> *mut [T; N] {
        let span = Span { index: index.widened(), count: N, len: self.len(), size: size_of::<T>() };
        check_shared(self.address, span, access).cast()
    }
}

impl Shared<u32> {
    /// `atomicAdd`: adds to an element in one step, and returns what it held.
    #[inline(always)]
    #[track_caller]
    pub fn fetch_add(self, index: impl Index, value: u32) -> u32 {
        let old: u32;
        on! {
            // SAFETY: the launch's contract keeps the access in bounds.
            gpu => unsafe {
                core::arch::asm!(
                    "atom.shared.add.u32 {}, [{}], {};",
                    out(reg32) old, in(reg32) self.address(index), in(reg32) value,
                )
            },
            // SAFETY: the access was checked.
            emulator => unsafe {
                let element = self.checked::<1>(index, Access::Atomic);
                [old] = element.read_unaligned();
                element.write_unaligned([old.wrapping_add(value)]);
                warpsmith_emulator::thread::after_atomic(value != 0);
            },
        }
        old
    }
}
