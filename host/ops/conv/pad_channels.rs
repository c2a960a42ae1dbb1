//! Copies of tensors with their channels filled up to whole runs of 16 bytes, which load much faster.

use warpsmith_kernels::conv::widen::Widening;
use warpsmith_kernels::im2col::Im2col;
use warpsmith_runtime::Slice;

use crate::Result;
use crate::geometry::{Conv, MAX_ELEMENTS};
use crate::ops::Gpu;
use crate::ops::gemm::{MainLoop, Operand, with_padded_rows};
use crate::ops::scratch::Scratch;
use crate::real::Stored;

/// With fewer im2col elements for each multiprocessor, the copies cost more than they save.
const LEAST_ELEMENTS: usize = 1 << 16;

/// The most elements that padding may add to a tensor: what its copy takes beyond its own size.
const MAX_PADDING: usize = 4 << 20;

/// Whether to pad the `channels` of the images that `conv` reads, forward or backward. They have
/// `len` elements, and each must be read at least four times.
pub fn is_worthwhile<T: Stored>(
    gpu: &Gpu,
    main_loop: MainLoop,
    conv: &Conv,
    len: usize,
    channels: usize,
) -> bool {
    let (taps, longest) = (conv.height.taps * conv.width.taps, len.max(conv.weight_len()));
    let padding = longest / channels * (channels.next_multiple_of(T::LANES) - channels);
    main_loop.wants_vec4s()
        && conv.groups == 1
        && channels > 4
        && !channels.is_multiple_of(4)
        && (1..=MAX_PADDING.min(MAX_ELEMENTS - longest)).contains(&padding)
        && taps / 4 >= conv.height.stride.saturating_mul(conv.width.stride)
        && conv.output_pixels().saturating_mul(taps * channels)
            >= LEAST_ELEMENTS * gpu.multiprocessors()
}

/// Gives `work` the padded copy of a tensor whose last axis has `channels`.
pub fn with_padded<T: Stored>(
    gpu: &Gpu,
    scratch: &Scratch,
    (tensor, channels): (Slice<T>, usize),
    work: impl FnOnce(Slice<T>) -> Result<()>,
) -> Result<()> {
    let matrix = Operand::new(tensor, Im2col::plain(tensor.len() / channels, channels, channels));
    with_padded_rows(gpu, scratch, matrix, |padded| work(padded.data()))
}

/// Where a layer's weights lie among those of the same layer with `padded` input channels: each tap is a line.
pub fn as_widening(conv: &Conv, padded: &Conv) -> Widening {
    let [outputs, lines, line_len, wide_line_len] =
        [conv.outputs, conv.height.taps * conv.width.taps, conv.inputs, padded.inputs]
            .map(|len| len as u32);
    Widening { pixels: 1, outputs, lines, line_len, wide_line_len, lead: 0, shift: 0 }
}
