//! Work along the channels of a tensor.

use warpsmith_device::Output;
use warpsmith_kernels::channels::{
    self as kernels, MOST_ACROSS, Partials, ROWS_IN_FLIGHT, RowTiling, THREADS,
};
use warpsmith_kernels::divisor::Divisor;
use warpsmith_runtime::{self as runtime, Grid, Slice, SliceMut};

use super::epilogue::parameter;
use super::{Epilogue, Gpu};
use crate::Result;
use crate::operands::ChannelCopy;
use crate::real::Stored;

/// The blocks of a kernel that makes partials which fit on a multiprocessor.
const RESIDENT_BLOCKS: usize = 3;

pub fn scale<T: Stored>(
    gpu: &Gpu,
    [x, scale]: [Slice<T>; 2],
    channels: usize,
    epilogue: Epilogue<T>,
    y: SliceMut<T>,
) -> Result<()> {
    let (len, segments, epilogue) = (x.len(), scale.len() / channels, parameter(epilogue, y));
    let is_vec4 =
        channels.is_multiple_of(4) && epilogue.is_aligned() && x.is_aligned() && scale.is_aligned();
    let (channels, segment_len) = (Divisor::new(channels), Divisor::new(len / segments));
    let grid = Grid::covering(if is_vec4 { len / 4 } else { len });
    let arguments = (x, scale, channels, segment_len, is_vec4, epilogue);
    // SAFETY: the tensors are as long as `x`, and `scale` has a row for each segment.
    Ok(unsafe { gpu.stream.launch(kernels::channel_scale::kernel(), grid, arguments) }?)
}

pub fn copy<T: Stored>(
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

pub fn sums<T: Stored, U: Stored>(
    gpu: &Gpu,
    [a, b]: [Slice<T>; 2],
    channels: usize,
    epilogue: Epilogue<U>,
    products: SliceMut<U>,
    sums: Option<SliceMut<U>>,
) -> Result<()> {
    let segments = products.len() / channels;
    let products = parameter(epilogue, products);
    let out = sums.map_or(Output::EMPTY, SliceMut::output);
    let sums = warpsmith_kernels::epilogue::Epilogue { out, ..products };
    let tiling = row_tiling([a.len(), segments, channels], a.is_aligned() && b.is_aligned());
    with_partials(
        gpu,
        (tiling, segments),
        // SAFETY: the factors are as long as the tiling says, and `partials` is its own.
        |tiling, grid, partials| unsafe {
            gpu.stream.launch(kernels::channel_sums::kernel(), grid, (a, b, tiling, partials))
        },
        // SAFETY: each result has a place for each of the partials.
        |partials, grid| unsafe {
            gpu.stream.launch(kernels::channel_totals::kernel(), grid, (partials, sums, products))
        },
    )
}

/// For a tensor of `len` elements, from its last row to its first, with one turn for each block.
pub(super) fn row_tiling([len, segments, channels]: [usize; 3], is_aligned: bool) -> RowTiling {
    let (rows, is_vec4) = (len / (segments * channels), is_aligned && channels.is_multiple_of(4));
    let threads = if is_vec4 { channels / 4 } else { channels };
    let channel_tiles = threads.div_ceil(MOST_ACROSS as usize);
    let across = threads.div_ceil(channel_tiles);
    let down = THREADS as usize / across;
    RowTiling {
        channels: channels as u32,
        rows: rows as u32,
        across: Divisor::new(across),
        down: down as u32,
        channel_tiles: Divisor::new(channel_tiles),
        splits: Divisor::new(rows.div_ceil(down * ROWS_IN_FLIGHT)),
        is_vec4,
        is_reversed: true,
    }
}

pub(super) fn row_grid(tiling: &RowTiling, segments: usize) -> Grid {
    let blocks = segments * tiling.splits.get() as usize * tiling.channel_tiles.get() as usize;
    Grid::new(blocks, tiling.across.get() * tiling.down)
}

/// Has `sum` launch a kernel that stores partials, in one wave of blocks, and `finish` one that adds
/// them up.
pub(super) fn with_partials(
    gpu: &Gpu,
    (tiling, segments): (RowTiling, usize),
    sum: impl FnOnce(RowTiling, Grid, SliceMut<f64>) -> runtime::Result<()>,
    finish: impl FnOnce(Partials, Grid) -> runtime::Result<()>,
) -> Result<()> {
    let wave =
        RESIDENT_BLOCKS * gpu.multiprocessors() / (segments * tiling.channel_tiles.get() as usize);
    let (len, splits) =
        (segments * tiling.channels as usize, wave.clamp(1, tiling.splits.get() as usize));
    let tiling = RowTiling { splits: Divisor::new(splits), ..tiling };
    gpu.partial_sums.with_scratch(&gpu.stream, 2 * len * splits, |mut partials| {
        sum(tiling, row_grid(&tiling, segments), partials.reborrow())?;
        let sums = partials.as_slice().input();
        let partials = Partials { sums, splits: splits as u32, len: len as u32 };
        Ok(finish(partials, Grid::covering(if splits > 1 { 32 * len } else { len }))?)
    })
}
