//! Depthwise layers with a square filter and no stride, from patches of the image that TMA brings into shared memory.
//!
//! The [direct kernels](super::direct) spend more instructions on addresses and padding than on products. Here TMA
//! does both. A patch is 128 bytes of channels deep, and lies under a column of squares of 7×7 outputs. A warp takes
//! one square of 32 channels, a lane for each, and reads each input once.

pub mod forward;
pub mod weight_gradient;

use core::array::from_fn;

use warpsmith_device::Element;
use warpsmith_device::hopper::Barrier;
use warpsmith_device::prelude::*;

use crate::divisor::Divisor;

/// The side of a square, in which pictures of 224×224 end.
pub const SIDE: usize = 7;

/// The most squares in a patch, and threads in a block.
pub const MOST_SQUARES: usize = 4;
pub const THREADS: u32 = 64 * MOST_SQUARES as u32;

/// What shared memory holds of each pixel.
pub const PIXEL_BYTES: u32 = 128;

/// How a layer is cut into patches. A block has a warp for each square and each 32 channels of a patch.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Patches {
    /// The width and height of the input, and of the output.
    pub inputs: [u32; 2],
    pub outputs: [u32; 2],
    /// Where the first output's first tap lies.
    pub origin: [i32; 2],
    pub channels: u32,
    pub squares: u32,
    /// The patches across an image, and down it.
    pub across: Divisor,
    pub down: Divisor,
}

impl Patches {
    /// The pixels of a patch's inputs, and of its outputs.
    #[inline(always)]
    pub fn pixels(&self, taps: usize) -> [u32; 2] {
        let ([side, halo], lines) = ([SIDE as u32, taps as u32 - 1], self.squares * SIDE as u32);
        [(side + halo) * (lines + halo), side * lines]
    }

    /// Shared memory has the inputs, the outputs, a pixel for each tap, and a barrier.
    pub fn shared_bytes(&self, taps: usize) -> u32 {
        let [inputs, outputs] = self.pixels(taps);
        (inputs + outputs + (taps * taps) as u32) * PIXEL_BYTES + 8
    }

    #[inline(always)]
    fn shared<T: Element>(&self, taps: usize) -> ([Shared<T>; 3], Barrier) {
        let ([inputs, outputs], memory) = (self.pixels(taps), shared::dynamic_shared_mem::<u8>());
        let part = |first: u32, pixels: u32| memory.part(first * PIXEL_BYTES, pixels * PIXEL_BYTES);
        let (images, filter) = (inputs + outputs, (taps * taps) as u32);
        let parts = [part(0, inputs), part(inputs, outputs), part(images, filter)];
        (parts.map(Shared::cast), Barrier::at(part(images + filter, 1).cast(), 0))
    }

    /// The x, y and image of a patch's first output.
    #[inline(always)]
    fn corner(&self, patch: u32) -> [u32; 3] {
        let (rest, across) = self.across.div_rem(patch);
        let (image, down) = self.down.div_rem(rest);
        [across * SIDE as u32, down * self.squares * SIDE as u32, image]
    }

    /// Where the boxes of a patch's inputs and of its outputs start, in their tensor maps.
    #[inline(always)]
    fn boxes(&self, corner: [u32; 3], channel_tile: u32) -> [[i32; 4]; 2] {
        let ([x, y, image], word) = (corner.map(u32::cast_signed), 32 * channel_tile as i32);
        [[word, x + self.origin[0], y + self.origin[1], image], [word, x, y, image]]
    }

    /// The input under a tap of an output, unless it is padding.
    #[inline(always)]
    fn under(&self, output: [u32; 2], tap: [u32; 2]) -> Option<[u32; 2]> {
        let [x, y] = from_fn(|i| (output[i] + tap[i]).wrapping_add_signed(self.origin[i]));
        (x < self.inputs[0] && y < self.inputs[1]).then_some([x, y])
    }
}

/// The channels of a patch.
pub const fn depth<T>() -> u32 {
    PIXEL_BYTES / size_of::<T>() as u32
}

/// This thread's square, and its channel within the patch.
#[inline(always)]
fn own<T>() -> [u32; 2] {
    [thread::thread_idx_x() / depth::<T>(), thread::thread_idx_x() % depth::<T>()]
}

/// Reads one line of the inputs under this thread's square, and gives `product` each of them with each output
/// and tap that meet there, as `[y, x]`.
#[inline(always)]
fn each_product<T: Element<Accumulator = f32>, const TAPS: usize>(
    inputs: Shared<T>,
    line: usize,
    mut product: impl FnMut(f32, [usize; 2], [usize; 2]),
) {
    let width = SIDE + TAPS - 1;
    for column in 0..width {
        let input = inputs.get((line * width + column) as u32 * depth::<T>()).widen();
        for tap in 0..TAPS * TAPS {
            let (y, x) = (line.wrapping_sub(tap / TAPS), column.wrapping_sub(tap % TAPS));
            if y < SIDE && x < SIDE {
                product(input, [y, x], [tap / TAPS, tap % TAPS]);
            }
        }
    }
}

/// This thread's part of a patch whose lines have `width` pixels.
#[inline(always)]
fn own_part<T: Element>(patch: Shared<T>, width: usize) -> Shared<T> {
    let [square, channel] = own::<T>();
    patch.part(square * (SIDE * width) as u32 * depth::<T>() + channel, u32::MAX)
}

/// Calls `$body` for each line of a square's inputs. The compiler would not unroll so much by itself.
macro_rules! for_each_line {
    ($taps:ident, |$line:ident| $body:block) => {
        for_each_line!(@ $taps, $line, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12)
    };
    (@ $taps:ident, $line:ident, $body:block, $($number:literal)+) => {
        $(if $number < SIDE + $taps - 1 {
            let $line: usize = $number;
            $body
        })+
    };
}
use for_each_line;
