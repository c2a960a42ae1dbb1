//! Constant memory.

use core::marker::PhantomData;

use bytemuck::Pod;

use crate::Index;

/// `__constant__ T name[N]`, as a parameter of a kernel. The launch passes a `[T; N]`.
///
/// It is read through the constant cache, which serves one address to a whole warp as quickly as a
/// register. A parameter of type `[T; N]` would be copied to local memory if an index were not
/// constant.
#[derive(Clone, Copy)]
pub struct ConstantArray<T, const N: usize> {
    address: usize,
    element: PhantomData<T>,
}

impl<T: Pod, const N: usize> ConstantArray<T, N> {
    /// # Safety
    /// The address is that of a parameter `[T; N]`, and the result does not outlast the launch.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn at(address: usize) -> Self {
        Self { address, element: PhantomData }
    }

    /// One element. Only the emulator checks the index.
    #[inline(always)]
    #[track_caller]
    pub fn get(self, index: impl Index) -> T {
        let address = self.address.wrapping_add(index.widened().wrapping_mul(size_of::<T>()));
        // SAFETY: bounds are the launch's contract, or are checked; `#[kernel]` aligns the array.
        unsafe {
            on! {
                gpu => crate::transfer::load_parameter(address),
                emulator => {
                    warpsmith_emulator::memory::check_constant(index.widened(), N);
                    *(address as *const T)
                },
            }
        }
    }
}

/// A [`ConstantArray`] over a parameter where the launch put it. The comment makes the builder align
/// the parameter for the widest loads.
#[doc(hidden)]
#[macro_export]
macro_rules! constant_in_place {
    ($parameter:ident, $symbol:literal) => {{
        let _ = $parameter;
        let address: usize;
        // SAFETY: the symbol names this parameter, which lasts as long as the launch.
        unsafe {
            ::core::arch::asm!(
                concat!("mov.u64 {}, ", $symbol, "; // constant array"),
                out(reg64) address, options(pure, nomem),
            );
            $crate::ConstantArray::at(address)
        }
    }};
}
