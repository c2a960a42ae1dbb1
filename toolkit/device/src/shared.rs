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
///
/// As in CUDA, it is one array however often it is reached, in a loop or through several calls. Each
/// instance of a generic function has its own.
#[macro_export]
macro_rules! shared_array {
    ($type:ty; $len:expr) => {
        // The closure's type stands for this declaration.
        $crate::shared::declare::<$type, { $len }, _>(|| ())
    };
}

#[doc(hidden)]
#[inline(always)]
#[track_caller]
pub fn declare<T: Pod, const N: usize, Declaration: 'static>(_: Declaration) -> Shared<T> {
    let address;
    on! {
        // SAFETY: takes the address of an array, which the builder declares for each symbol.
        gpu => unsafe {
            core::arch::asm!(
                "mov.u32 {}, shared_array({} {});",
                out(reg32) address, const N * size_of::<T>(), sym symbol::<Declaration, 0xfeed_face>,
                options(pure, nomem),
            )
        },
        emulator => {
            let declaration = core::any::TypeId::of::<Declaration>();
            address = warpsmith_emulator::memory::static_shared(declaration, N * size_of::<T>())
        },
    }
    Shared { address, len: N as u32, element: PhantomData }
}

/// Only its mangled name matters, and that only up to `END`: the rest names the crate that used it.
#[cfg(target_arch = "nvptx64")]
fn symbol<Declaration, const END: u32>() {}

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

    /// `N` elements in one access, aligned as for [`Input::get_vector`](crate::Input::get_vector).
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

    /// Where an element lies in shared memory, for an `asm!` of your own.
    #[inline(always)]
    pub fn address(self, index: impl Index) -> u32 {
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
