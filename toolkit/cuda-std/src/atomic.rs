//! As `cuda_std::atomic`, whose float types work on the host as they are.

pub use published::atomic::*;

/// Atomics on raw pointers. The emulator switches threads only where one waits, so a plain update is
/// atomic, at any ordering and scope.
#[allow(missing_docs, clippy::missing_safety_doc, reason = "cuda_std documents these")]
pub mod mid {
    use std::sync::atomic::Ordering;

    use warpsmith_emulator::thread::{after_atomic, fence};

    /// # Safety
    /// `place` may be read and written.
    #[track_caller]
    unsafe fn update<T: Copy + PartialEq>(place: *mut T, change: impl FnOnce(T) -> T) -> T {
        // SAFETY: the caller's promise.
        let old = unsafe { *place };
        let new = change(old);
        // SAFETY: as above.
        unsafe { *place = new };
        after_atomic(new != old);
        old
    }

    macro_rules! in_each_scope {
        ($($name:ident: $type:ident ($($value:ident)?) |$old:pat_param| $new:expr;)*) => {$(
            in_each_scope!(@one $name block $type ($($value)?) $old, $new);
            in_each_scope!(@one $name device $type ($($value)?) $old, $new);
            in_each_scope!(@one $name system $type ($($value)?) $old, $new);
        )*};
        (@one $name:ident $scope:ident $type:ident ($($value:ident)?) $old:pat, $new:expr) => {
            paste::paste! {
                #[track_caller]
                pub unsafe fn [<atomic_ $name _ $scope>](
                    place: *mut $type,
                    _: Ordering,
                    $($value: $type)?
                ) -> $type {
                    // SAFETY: the caller's promise.
                    unsafe { update(place, |$old| $new) }
                }
            }
        };
    }

    macro_rules! on_integers {
        ($($type:ident)*) => {
            paste::paste! {$(in_each_scope! {
                [<fetch_add_ $type>]: $type (value) |old| old.wrapping_add(value);
                [<fetch_sub_ $type>]: $type (value) |old| old.wrapping_sub(value);
                [<fetch_and_ $type>]: $type (value) |old| old & value;
                [<fetch_or_ $type>]: $type (value) |old| old | value;
                [<fetch_xor_ $type>]: $type (value) |old| old ^ value;
                [<fetch_min_ $type>]: $type (value) |old| old.min(value);
                [<fetch_max_ $type>]: $type (value) |old| old.max(value);
                [<fetch_exch_ $type>]: $type (value) |_| value;
            })*}
        };
    }

    macro_rules! on_floats {
        ($($type:ident)*) => {
            paste::paste! {$(in_each_scope! {
                [<fetch_add_ $type>]: $type (value) |old| old + value;
                [<fetch_sub_ $type>]: $type (value) |old| old - value;
                [<fetch_and_ $type>]: $type (value) |old| $type::from_bits(old.to_bits() & value.to_bits());
                [<fetch_or_ $type>]: $type (value) |old| $type::from_bits(old.to_bits() | value.to_bits());
                [<fetch_xor_ $type>]: $type (value) |old| $type::from_bits(old.to_bits() ^ value.to_bits());
                [<fetch_exch_ $type>]: $type (value) |_| value;
            })*}
        };
    }

    macro_rules! stores_and_fences {
        ($($scope:ident)*) => {
            paste::paste! {$(
                pub unsafe fn [<atomic_store_32_ $scope>](place: *mut u32, _: Ordering, value: u32) {
                    // SAFETY: the caller's promise.
                    unsafe { update(place, |_| value) };
                }

                pub unsafe fn [<atomic_store_64_ $scope>](place: *mut u64, _: Ordering, value: u64) {
                    // SAFETY: the caller's promise.
                    unsafe { update(place, |_| value) };
                }

                pub fn [<$scope _thread_fence>](_: Ordering) {
                    fence();
                }
            )*}
        };
    }

    on_integers!(u32 u64 i32 i64);
    on_floats!(f32 f64);
    stores_and_fences!(block device system);
    in_each_scope! {
        load_32: u32 () |old| old;
        load_64: u64 () |old| old;
    }
}
