//! Which host values may be passed for which kernel parameters. Any other is a compile error.

use std::ffi::c_void;

use bytemuck::Pod;
use warpsmith_device::{Input, Output};

use crate::{Buffer, Slice, SliceMut};

/// A host value that can be passed for a kernel parameter of type `P`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed for a kernel parameter of type `{P}`",
    note = "an `Input<T>` takes `&Buffer<T>`, an `Output<T>` takes `&mut Buffer<T>`, and any other parameter its own type"
)]
pub trait Argument<P> {
    /// The value that the kernel gets.
    fn into_parameter(self) -> P;
}

impl<P: Copy> Argument<P> for P {
    fn into_parameter(self) -> P {
        self
    }
}

impl<T: Pod> Argument<Input<T>> for Slice<'_, T> {
    fn into_parameter(self) -> Input<T> {
        self.input()
    }
}

/// An absent array is passed as an empty one.
impl<T: Pod> Argument<Input<T>> for Option<Slice<'_, T>> {
    fn into_parameter(self) -> Input<T> {
        self.map_or(Input::EMPTY, Slice::input)
    }
}

impl<T: Pod> Argument<Input<T>> for &Buffer<T> {
    fn into_parameter(self) -> Input<T> {
        self.slice().input()
    }
}

impl<T: Pod> Argument<Output<T>> for SliceMut<'_, T> {
    fn into_parameter(self) -> Output<T> {
        self.output()
    }
}

/// An absent array is passed as an empty one.
impl<T: Pod> Argument<Output<T>> for Option<SliceMut<'_, T>> {
    fn into_parameter(self) -> Output<T> {
        self.map_or(Output::EMPTY, SliceMut::output)
    }
}

impl<T: Pod> Argument<Output<T>> for &mut Buffer<T> {
    fn into_parameter(self) -> Output<T> {
        self.slice_mut().output()
    }
}

/// A tuple with an [`Argument`] for each parameter in the tuple `P`. Tuples of up to 32
/// implement it, and nothing else can.
#[diagnostic::on_unimplemented(message = "the kernel takes `{P}`, but was given `{Self}`")]
pub trait Arguments<P>: Sealed<P> {
    #[doc(hidden)]
    fn into_parameters(self) -> P;

    /// The address of each parameter, as the driver wants them.
    #[doc(hidden)]
    fn addresses(parameters: &P) -> Vec<*mut c_void>;
}

/// A launch hands [`Arguments::addresses`] to the driver unchecked. No other crate can name this.
pub trait Sealed<P> {}

macro_rules! tuples {
    () => {
        tuples!(@one);
    };
    ($first_argument:ident $first:ident $($argument:ident $parameter:ident)*) => {
        tuples!(@one $first_argument $first $($argument $parameter)*);
        tuples!($($argument $parameter)*);
    };
    (@one $($argument:ident $parameter:ident)*) => {
        impl<$($parameter, $argument),*> Sealed<($($parameter,)*)> for ($($argument,)*) {}

        #[allow(non_snake_case, reason = "each value is named after its type")]
        #[allow(clippy::unused_unit, reason = "a kernel may have no parameters")]
        impl<$($parameter, $argument: Argument<$parameter>),*> Arguments<($($parameter,)*)> for ($($argument,)*) {
            fn into_parameters(self) -> ($($parameter,)*) {
                let ($($argument,)*) = self;
                ($($argument.into_parameter(),)*)
            }

            fn addresses(($($parameter,)*): &($($parameter,)*)) -> Vec<*mut c_void> {
                vec![$(std::ptr::from_ref($parameter).cast_mut().cast()),*]
            }
        }
    };
}

tuples!(
    A0 P0 A1 P1 A2 P2 A3 P3 A4 P4 A5 P5 A6 P6 A7 P7
    A8 P8 A9 P9 A10 P10 A11 P11 A12 P12 A13 P13 A14 P14 A15 P15
    A16 P16 A17 P17 A18 P18 A19 P19 A20 P20 A21 P21 A22 P22 A23 P23
    A24 P24 A25 P25 A26 P26 A27 P27 A28 P28 A29 P29 A30 P30 A31 P31
);
