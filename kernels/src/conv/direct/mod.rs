//! Direct convolutions, for groups too narrow for a GEMM: depthwise layers above all.
//!
//! Memory sets the pace of most, so only the widest use [tensor cores](tensor_core). Neighbouring
//! threads take neighbouring channels, which makes every access contiguous. Each thread slides a few
//! taps along a few pixels in its registers, and the L1 cache shares the rows between threads.
//!
//! One source serves every filter, stride and dilation. Its const parameters are:
//!
//! | | |
//! |---|---|
//! | `N` | the output channels of a thread, and the input channels that it loads in one access |
//! | `TERMS` | the input channels that each of those outputs reads in a step: 1, or all that were loaded |
//! | `PIXELS` | the pixels of a thread's [tile](window) |
//! | `TAPS` | the most taps of a [step](window) |
//! | `STRIDE` | 0, or the one stride that [the kernel is for](window::Slider::new) |

pub mod forward;
pub mod tensor_core;
pub mod weight_gradient;
pub mod window;

use core::array::from_fn;

use warpsmith_device::prelude::*;
use warpsmith_device::{Element, Pod};

/// `PIXELS + TAPS − 1` is at most this. A const expression cannot size an array yet.
const MOST_INPUTS: usize = 13;

/// A kernel's const parameters, for the host to choose by.
#[derive(Clone, Copy)]
pub struct Variant<K> {
    pub kernel: K,
    pub channels: usize,
    pub terms: usize,
    pub pixels: usize,
    pub taps: usize,
    pub stride: Option<usize>,
    /// The warps that its registers allow on one multiprocessor.
    pub resident_warps: usize,
}

/// The first `count` of `LEN` vectors, each converted, with zeros for those that are not present. All the
/// loads are in flight together.
#[inline(always)]
fn load<T: Element, U: Pod, const N: usize, const LEN: usize>(
    from: Input<T>,
    count: usize,
    place: impl Fn(u32) -> (u32, bool),
    convert: impl Fn([T; N]) -> [U; N],
) -> [[U; N]; LEN] {
    from_fn(|n| match n < count {
        true => convert(from.get_or_zeros(place(n as u32))),
        false => [U::zeroed(); N],
    })
}

/// Defines a kernel for each set of const parameters, built for the types before them, and a list of them.
macro_rules! define_variants {
    ($($name:ident $types:tt: $n:tt, $terms:tt, $pixels:tt, $taps:tt, $stride:tt, $warps:tt;)+) => {
        $(define_kernel!($name, $types, [$n, $terms, $pixels, $taps, $stride], $warps);)+

        /// Those that are built for `T`.
        #[cfg(not(target_arch = "nvptx64"))]
        pub fn variants<T: Element>() -> impl Iterator<Item = super::Variant<Kernel<T>>> {
            [$(
                $name::kernel().map(|kernel| super::Variant {
                    kernel,
                    channels: $n,
                    terms: $terms,
                    pixels: $pixels,
                    taps: $taps,
                    stride: if $stride == 0 { None } else { Some($stride) },
                    resident_warps: $warps,
                }),
            )+].into_iter().flatten()
        }
    };
}
use define_variants;
