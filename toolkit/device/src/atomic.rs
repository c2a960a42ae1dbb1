//! Atomic updates of global and shared memory.
//!
//! Each changes one element in one step, and returns what it held. None orders any other access: see
//! [`device_fence`](crate::thread::device_fence).

use bytemuck::Pod;
#[cfg(not(target_arch = "nvptx64"))]
use warpsmith_emulator::memory::Access;

use crate::{Index, Output, Shared};

use sealed::{Operation, Place, Sealed};

mod sealed {
    #[derive(Clone, Copy)]
    pub enum Operation<T> {
        Add,
        Min,
        Max,
        Exchange,
        CompareAndSwap { expected: T },
        And,
        Or,
        Xor,
        Increment,
        Decrement,
    }

    #[derive(Clone, Copy)]
    #[cfg_attr(not(target_arch = "nvptx64"), allow(dead_code))]
    pub enum Place {
        Global(usize),
        Shared(u32),
    }

    pub trait Sealed: Sized {
        fn negated(self) -> Self;

        /// What the operation makes of the element `self`.
        fn updated(self, operation: Operation<Self>, value: Self) -> Self;

        /// # Safety
        /// An element lies there.
        #[cfg(target_arch = "nvptx64")]
        unsafe fn update(place: Place, operation: Operation<Self>, value: Self) -> Self;
    }
}

/// What has atomics: `u32`, `i32`, `u64`, `i64`, `f32` and `f64`.
pub trait Atomic: Pod + Sealed {}

/// The integers among them.
pub trait AtomicInteger: Atomic {}

#[cfg(target_arch = "nvptx64")]
macro_rules! atom {
    ($place:ident, $class:ident, [$($suffix:expr),+], $($operands:literal $operand:ident),+) => {{
        let old;
        // SAFETY: the promise of `update`'s caller; atomics do not race.
        unsafe {
            match $place {
                Place::Global(address) => core::arch::asm!(
                    concat!("atom.global.", $($suffix,)+ " {}, [{}]", $($operands,)+ ";"),
                    out($class) old, in(reg64) address, $(in($class) $operand),+
                ),
                Place::Shared(address) => core::arch::asm!(
                    concat!("atom.shared.", $($suffix,)+ " {}, [{}]", $($operands,)+ ";"),
                    out($class) old, in(reg32) address, $(in($class) $operand),+
                ),
            }
        }
        old
    }};
}

macro_rules! integer {
    ($type:ident, $class:ident, $signedness:literal, $bits:literal) => {
        impl Atomic for $type {}
        impl AtomicInteger for $type {}

        impl Sealed for $type {
            #[inline(always)]
            fn negated(self) -> Self {
                self.wrapping_neg()
            }

            fn updated(self, operation: Operation<Self>, value: Self) -> Self {
                match operation {
                    Operation::Add => self.wrapping_add(value),
                    Operation::Min => self.min(value),
                    Operation::Max => self.max(value),
                    Operation::CompareAndSwap { expected } if self != expected => self,
                    Operation::Exchange | Operation::CompareAndSwap { .. } => value,
                    Operation::And => self & value,
                    Operation::Or => self | value,
                    Operation::Xor => self ^ value,
                    Operation::Increment if self >= value => 0,
                    Operation::Increment => self + 1,
                    Operation::Decrement if self == 0 || self > value => value,
                    Operation::Decrement => self - 1,
                }
            }

            #[cfg(target_arch = "nvptx64")]
            #[inline(always)]
            unsafe fn update(place: Place, operation: Operation<Self>, value: Self) -> Self {
                match operation {
                    Operation::Add => atom!(place, $class, ["add.u", $bits], ", {}" value),
                    Operation::Min => atom!(place, $class, ["min.", $signedness, $bits], ", {}" value),
                    Operation::Max => atom!(place, $class, ["max.", $signedness, $bits], ", {}" value),
                    Operation::Exchange => atom!(place, $class, ["exch.b", $bits], ", {}" value),
                    Operation::CompareAndSwap { expected } => {
                        atom!(place, $class, ["cas.b", $bits], ", {}" expected, ", {}" value)
                    }
                    Operation::And => atom!(place, $class, ["and.b", $bits], ", {}" value),
                    Operation::Or => atom!(place, $class, ["or.b", $bits], ", {}" value),
                    Operation::Xor => atom!(place, $class, ["xor.b", $bits], ", {}" value),
                    Operation::Increment => atom!(place, $class, ["inc.u", $bits], ", {}" value),
                    Operation::Decrement => atom!(place, $class, ["dec.u", $bits], ", {}" value),
                }
            }
        }
    };
}

integer!(u32, reg32, "u", 32);
integer!(i32, reg32, "s", 32);
integer!(u64, reg64, "u", 64);
integer!(i64, reg64, "s", 64);

macro_rules! float {
    ($type:ident, $class:ident, $word:ident) => {
        impl Atomic for $type {}

        impl Sealed for $type {
            #[inline(always)]
            fn negated(self) -> Self {
                -self
            }

            #[inline(always)]
            fn updated(self, operation: Operation<Self>, value: Self) -> Self {
                match operation {
                    Operation::Add => self + value,
                    Operation::Min => self.min(value),
                    Operation::Max => self.max(value),
                    Operation::CompareAndSwap { expected } if self.to_bits() != expected.to_bits() => self,
                    _ => value,
                }
            }

            #[cfg(target_arch = "nvptx64")]
            #[inline(always)]
            unsafe fn update(place: Place, operation: Operation<Self>, value: Self) -> Self {
                // SAFETY: the caller's promise; the word is as wide as the float.
                let on_bits = |operation, value: Self| unsafe {
                    Self::from_bits($word::update(place, operation, value.to_bits()))
                };
                let swap_if = |expected: Self, value| {
                    on_bits(Operation::CompareAndSwap { expected: expected.to_bits() }, value)
                };
                match operation {
                    Operation::Add => atom!(place, $class, ["add.", stringify!($type)], ", {}" value),
                    Operation::Exchange => on_bits(Operation::Exchange, value),
                    Operation::CompareAndSwap { expected } => swap_if(expected, value),
                    // No instruction takes the least or the greatest of floats.
                    _ => {
                        let mut seen = swap_if(value, value);
                        loop {
                            let new = seen.updated(operation, value);
                            let is_done = new.to_bits() == seen.to_bits();
                            let found = if is_done { seen } else { swap_if(seen, new) };
                            if found.to_bits() == seen.to_bits() {
                                break seen;
                            }
                            seen = found;
                        }
                    }
                }
            }
        }
    };
}

float!(f32, reg32, u32);
float!(f64, reg64, u64);

macro_rules! methods {
    ($type:ty; $($(#[$doc:meta])* $name:ident($value:ident) => $operation:ident;)+) => {$(
        $(#[$doc])*
        #[inline(always)]
        #[track_caller]
        pub fn $name(self, index: impl Index, $value: $type) -> $type {
            self.update(index, Operation::$operation, $value)
        }
    )+};
}

macro_rules! atomics {
    ($array:ident, $place:path) => {
        /// Each of these changes one element in one step, and returns what it held.
        impl<T: Atomic> $array<T> {
            #[inline(always)]
            #[track_caller]
            fn update(self, index: impl Index, operation: Operation<T>, value: T) -> T {
                let _place = $place(self.address(index));
                // SAFETY: bounds are the launch's contract, or are checked.
                unsafe {
                    on! {
                        gpu => T::update(_place, operation, value),
                        emulator => {
                            let element = self.checked::<1>(index, Access::Atomic).cast::<T>();
                            let old = element.read_unaligned();
                            let new = old.updated(operation, value);
                            element.write_unaligned(new);
                            let changed = bytemuck::bytes_of(&old) != bytemuck::bytes_of(&new);
                            warpsmith_emulator::thread::after_atomic(changed);
                            old
                        },
                    }
                }
            }

            methods! {
                T;
                /// `atomicAdd`. Integers wrap.
                fetch_add(value) => Add;
                /// `atomicMin`. Of a NaN and a number it keeps the number; floats take a loop.
                fetch_min(value) => Min;
                /// `atomicMax`, likewise.
                fetch_max(value) => Max;
                /// `atomicExch`.
                swap(value) => Exchange;
            }

            /// `atomicSub`.
            #[inline(always)]
            #[track_caller]
            pub fn fetch_sub(self, index: impl Index, value: T) -> T {
                self.fetch_add(index, value.negated())
            }

            /// `atomicCAS`: stores `value` if the element has the bits of `expected`.
            #[inline(always)]
            #[track_caller]
            pub fn compare_and_swap(self, index: impl Index, expected: T, value: T) -> T {
                self.update(index, Operation::CompareAndSwap { expected }, value)
            }
        }

        impl<T: AtomicInteger> $array<T> {
            methods! {
                T;
                /// `atomicAnd`.
                fetch_and(value) => And;
                /// `atomicOr`.
                fetch_or(value) => Or;
                /// `atomicXor`.
                fetch_xor(value) => Xor;
            }
        }

        impl $array<u32> {
            methods! {
                u32;
                /// `atomicInc`: counts up to `last`, and then starts again at zero.
                fetch_increment(last) => Increment;
                /// `atomicDec`: counts down to zero, and then starts again at `last`.
                fetch_decrement(last) => Decrement;
            }
        }
    };
}

atomics!(Output, Place::Global);
atomics!(Shared, Place::Shared);
