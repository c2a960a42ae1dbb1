//! A convolution's tensors as matrices. Each covers the channels of one group.

use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::im2col::{Im2col, Im2colAxis};

use crate::geometry::{Axis, Conv};

pub fn axis_of(axis: &Axis) -> Im2colAxis {
    Im2colAxis {
        size: axis.size as u32,
        positions: Divisor::new(axis.outputs()),
        taps: Divisor::new(axis.taps),
        stride: axis.stride as u32,
        dilation: axis.dilation as u32,
        origin: -(axis.before as i32),
    }
}

/// An axis of `size` cut into runs of `len`: a position for each run, a tap for each of its elements.
pub fn runs(size: usize, len: usize) -> Im2colAxis {
    axis_of(&Axis { after: size.next_multiple_of(len) - size, ..Axis::new(size, len, len, 0) })
}

/// The input under each run of `len` outputs: a position for each run.
pub fn under_runs(axis: &Axis, len: usize) -> Im2colAxis {
    let positions = Divisor::new(axis.outputs().div_ceil(len));
    Im2colAxis { positions, stride: (len * axis.stride) as u32, ..axis_of(axis) }
}

/// A row for each output pixel, with the inputs that it depends on.
pub fn input(conv: &Conv) -> Im2col {
    let channels = conv.inputs / conv.groups;
    if conv.is_pointwise() {
        return Im2col::plain(conv.output_pixels(), channels, conv.inputs);
    }
    Im2col::new(conv.batch, axis_of(&conv.width), axis_of(&conv.height), channels, conv.inputs)
}

/// A row for each output pixel.
pub fn output(conv: &Conv) -> Im2col {
    Im2col::plain(conv.output_pixels(), conv.outputs / conv.groups, conv.outputs)
}

/// A row for each output channel.
pub fn weights(conv: &Conv) -> Im2col {
    let filter_len = conv.weight_len() / conv.outputs;
    Im2col::plain(conv.outputs / conv.groups, filter_len, filter_len)
}
