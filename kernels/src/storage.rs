//! Tensors are stored in an [`Element`] and computed in its [`Wide`] type. The two differ only for 16-bit
//! floats, which a load widens and a store rounds.

use warpsmith_device::{Element, Index, Input, Output};

/// What a `T` is computed in.
pub type Wide<T> = <T as Element>::Accumulator;

/// The reads of an [`Input`], widened.
pub trait Load<T: Element> {
    fn load(self, index: impl Index) -> Wide<T>;

    fn load_vector<const N: usize>(self, index: impl Index) -> [Wide<T>; N];

    fn load_or_zeros<const N: usize>(self, access: (u32, bool)) -> [Wide<T>; N];
}

impl<T: Element> Load<T> for Input<T> {
    #[inline(always)]
    #[track_caller]
    fn load(self, index: impl Index) -> Wide<T> {
        self.get(index).widen()
    }

    #[inline(always)]
    #[track_caller]
    fn load_vector<const N: usize>(self, index: impl Index) -> [Wide<T>; N] {
        T::widen_all(self.get_vector(index))
    }

    #[inline(always)]
    #[track_caller]
    fn load_or_zeros<const N: usize>(self, access: (u32, bool)) -> [Wide<T>; N] {
        T::widen_all(self.get_or_zeros(access))
    }
}

/// The accesses of an [`Output`], widened and rounded.
pub trait LoadStore<T: Element> {
    /// # Safety
    /// As for [`Output::read`].
    unsafe fn load_vector<const N: usize>(self, index: impl Index) -> [Wide<T>; N];

    /// # Safety
    /// As for [`Output::write`].
    unsafe fn store_vector<const N: usize>(self, index: impl Index, values: [Wide<T>; N]);
}

impl<T: Element> LoadStore<T> for Output<T> {
    #[inline(always)]
    #[track_caller]
    unsafe fn load_vector<const N: usize>(self, index: impl Index) -> [Wide<T>; N] {
        // SAFETY: the caller's promise.
        T::widen_all(unsafe { self.read_vector(index) })
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn store_vector<const N: usize>(self, index: impl Index, values: [Wide<T>; N]) {
        // SAFETY: the caller's promise.
        unsafe { self.write_vector(index, T::narrow_all(values)) }
    }
}
