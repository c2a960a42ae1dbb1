//! Average pools whose windows do not all have one divisor: adaptive ones, and those that leave the
//! padding out of the count. A thread takes one channel of one pixel.

use core::ops::Range;

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use crate::divisor::Divisor;
use crate::epilogue::Epilogue;
use crate::storage::{Load, Wide};
use crate::sums::KahanSum;

/// The windows along one axis. Window `o` goes from `o · stride / parts` to
/// `(o · stride + taps) / parts`, rounded outwards, counted from the start of the padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Bins {
    pub inputs: u32,
    pub outputs: u32,
    pub stride: u32,
    pub taps: u32,
    pub parts: u32,
    /// The padding before the input.
    pub before: u32,
    /// The first position that counts towards a divisor, and one past the last.
    pub counted: [u32; 2],
}

impl Bins {
    /// The inputs under a window, and its divisor.
    #[inline(always)]
    pub fn window(&self, output: u32) -> (Range<u32>, u32) {
        let (first, parts) = (u64::from(output) * u64::from(self.stride), u64::from(self.parts));
        let (start, end) = (first / parts, (first + u64::from(self.taps)).div_ceil(parts));
        let (start, end) = (start as u32, end as u32);
        let inside = |position: u32| position.saturating_sub(self.before).min(self.inputs);
        let count = end.min(self.counted[1]).saturating_sub(start.max(self.counted[0]));
        (inside(start)..inside(end), count)
    }

    /// The windows that cover an input.
    #[inline(always)]
    pub fn windows_over(&self, input: u32) -> Range<u32> {
        let (stride, parts) = (u64::from(self.stride), u64::from(self.parts));
        let position = u64::from(input + self.before) * parts;
        let first = (position + 1).saturating_sub(self.taps.into()).div_ceil(stride);
        first as u32..(position + parts).div_ceil(stride).min(self.outputs.into()) as u32
    }
}

/// `epilogue(each window's mean)`, or going `backward`, where `source` is the output's gradient,
/// `epilogue(∂loss/∂x)`. A thread for each element that the epilogue stores.
#[kernel]
pub fn uneven_pool<T: Element>(
    source: Input<T>,
    down: Bins,
    across: Bins,
    channels: Divisor,
    backward: bool,
    epilogue: Epilogue<T>,
) {
    let index = thread::index_1d();
    if index >= epilogue.out.len() as u32 {
        return;
    }
    let (inputs, outputs) = ([down.inputs, across.inputs], [down.outputs, across.outputs]);
    let ([height, width], from) = if backward { (inputs, outputs) } else { (outputs, inputs) };
    let (pixel, channel) = channels.div_rem(index);
    let (image, y, x) = (pixel / width / height, pixel / width % height, pixel % width);
    let divisor =
        |y, x| Wide::<T>::from_u32(down.window(y).1) * Wide::<T>::from_u32(across.window(x).1);
    let (rows, columns) = if backward {
        (down.windows_over(y), across.windows_over(x))
    } else {
        (down.window(y).0, across.window(x).0)
    };
    let mut sum = KahanSum::ZERO;
    for row in rows {
        for column in columns.clone() {
            let pixel = (image * from[0] + row) * from[1] + column;
            let value = source.load(pixel * channels.get() + channel);
            sum = sum.plus(if backward { value / divisor(row, column) } else { value });
        }
    }
    let value = if backward { sum.total } else { sum.total / divisor(y, x) };
    // SAFETY: each thread has its own element.
    unsafe { epilogue.store([Some(index)], channel, [[value]]) };
}
