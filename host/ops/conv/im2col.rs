//! A convolution's tensors as matrices. Each group has its own.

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

/// `view` for each group, of which each has the next channels of every pixel.
pub fn side_by_side(view: Im2col, groups: usize) -> Im2col {
    view.grouped(groups, view.channels.get() as usize)
}

/// An ordinary matrix for each group, one below another.
pub fn stacked(rows: usize, columns: usize, groups: usize) -> Im2col {
    Im2col::plain(rows, columns, columns).grouped(groups, rows * columns)
}

/// A row for each output pixel, with the inputs that it depends on.
pub fn input(conv: &Conv) -> Im2col {
    let (channels, [x, y]) = (conv.inputs / conv.groups, [&conv.width, &conv.height].map(axis_of));
    let view = match conv.is_pointwise() {
        true => Im2col::plain(conv.output_pixels(), channels, conv.inputs),
        false => Im2col::new(conv.batch, x, y, channels, conv.inputs),
    };
    side_by_side(view, conv.groups)
}

/// A row for each output pixel.
pub fn output(conv: &Conv) -> Im2col {
    let Conv { outputs, groups, .. } = *conv;
    side_by_side(Im2col::plain(conv.output_pixels(), outputs / groups, outputs), groups)
}

/// A row for each output channel.
pub fn weights(conv: &Conv) -> Im2col {
    stacked(conv.outputs / conv.groups, conv.weight_len() / conv.outputs, conv.groups)
}
