//! Work along the channels of a tensor.

use warpsmith_device::{Input, Output};
use warpsmith_kernels::channels::{self as kernels, Partials, ROWS_IN_FLIGHT, Summing, THREADS};
use warpsmith_kernels::divisor::Divisor;
use warpsmith_runtime::{Grid, Slice, SliceMut};

use super::epilogue::parameter;
use super::{Epilogue, Gpu};
use crate::operands::{Affine, ChannelCopy};
use crate::{Real, Result};

pub fn affine<T: Real>(
    gpu: &Gpu,
    Affine { x, centre, scale, other, shift }: Affine<Slice<T>>,
    channels: usize,
    epilogue: Epilogue<T>,
    y: SliceMut<T>,
) -> Result<()> {
    let (len, segments, epilogue) = (x.len(), scale.len() / channels, parameter(epilogue, y));
    let [other, other_scale] = other.map_or([None; 2], |pair| pair.map(Some));
    let tensors = [Some(x), centre, Some(scale), other, other_scale, shift]
        .map(|tensor| tensor.map_or(Input::EMPTY, Slice::input));
    let is_vec4 = channels.is_multiple_of(4)
        && epilogue.is_aligned()
        && tensors.iter().all(|tensor| tensor.is_aligned());
    let [x, centre, scale, other, other_scale, shift] = tensors;
    let (channels, segment_len) = (Divisor::new(channels), Divisor::new(len / segments));
    let affine =
        kernels::Affine { x, centre, scale, other, other_scale, shift, channels, segment_len };
    let (grid, arguments) =
        (Grid::covering(if is_vec4 { len / 4 } else { len }), (affine, is_vec4, epilogue));
    // SAFETY: the tensors are as long as `x`, and the coefficients have a row for each segment.
    Ok(unsafe { gpu.stream.launch(kernels::channel_affine::kernel(), grid, arguments) }?)
}

pub fn copy<T: Real>(
    gpu: &Gpu,
    copy: &ChannelCopy,
    x: Slice<T>,
    epilogue: Epilogue<T>,
    y: SliceMut<T>,
) -> Result<()> {
    let len = x.len() / copy.source_channels * copy.target.len();
    let copy = kernels::ChannelCopy {
        width: Divisor::new(copy.target.len()),
        source_channels: copy.source_channels as u32,
        source_first: copy.source_first as i32,
        target_channels: copy.target_channels as u32,
        target_first: copy.target.start as u32,
        len: len as u32,
    };
    let (grid, arguments) = (Grid::covering(len), (x, copy, parameter(epilogue, y)));
    // SAFETY: both tensors have as many rows, and the target's channels lie within its rows.
    Ok(unsafe { gpu.stream.launch(kernels::channel_copy::kernel(), grid, arguments) }?)
}

pub fn sums<T: Real>(
    gpu: &Gpu,
    [a, b]: [Slice<T>; 2],
    channels: usize,
    epilogue: Epilogue<T>,
    products: SliceMut<T>,
    sums: Option<SliceMut<T>>,
) -> Result<()> {
    let segments = products.len() / channels;
    let products = parameter(epilogue, products);
    let out = sums.map_or(Output::EMPTY, SliceMut::output);
    let sums = warpsmith_kernels::epilogue::Epilogue { out, ..products };
    with_partials(
        gpu,
        [a.input(), b.input(), Input::EMPTY],
        [segments, channels],
        &|partials, grid| {
            let arguments = (partials, sums, products);
            // SAFETY: each result has a place for each of the partials.
            Ok(unsafe { gpu.stream.launch(kernels::channel_totals::kernel(), grid, arguments) }?)
        },
    )
}

/// Launches `channel_sums`, and has `finish` launch a kernel on its results, with that grid.
pub(super) fn with_partials<T: Real>(
    gpu: &Gpu,
    [a, b, centre]: [Input<T>; 3],
    [segments, channels]: [usize; 2],
    finish: &dyn Fn(Partials, Grid) -> Result<()>,
) -> Result<()> {
    let (len, across) = (segments * channels, channels.next_power_of_two().min(32));
    let (rows, channel_tiles) = (b.len() / len, channels.div_ceil(across));
    let rounds = rows.div_ceil((THREADS * ROWS_IN_FLIGHT) as usize / across);
    let splits = rounds.min((8 * gpu.multiprocessors()).div_ceil(segments * channel_tiles));
    let summing = Summing {
        channels: channels as u32,
        rows: rows as u32,
        across: across as u32,
        channel_tiles: Divisor::new(channel_tiles),
        splits: Divisor::new(splits),
    };
    gpu.partial_sums.with_scratch::<f64>(&gpu.stream, 2 * len * splits, |mut partials| {
        let grid = Grid::new(segments * splits * channel_tiles, THREADS);
        let arguments = (a, b, centre, summing, partials.reborrow());
        // SAFETY: `a` is empty or as long as `b`, and `partials` has a pair for each channel of
        // each block.
        unsafe { gpu.stream.launch(kernels::channel_sums::kernel(), grid, arguments) }?;
        let sums = partials.as_slice().input();
        let partials = Partials { sums, splits: splits as u32, len: len as u32 };
        finish(partials, Grid::covering(if splits > 1 { 32 * len } else { len }))
    })
}
