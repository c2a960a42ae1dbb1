//! The weight gradient.

use warpsmith_kernels::conv::direct::weight_gradient;
use warpsmith_kernels::epilogue::Epilogue;
use warpsmith_kernels::im2col::Im2col;
use warpsmith_runtime::{Grid, Slice};

use super::cut::Cut;
use super::reclaim_l1;
use super::window::Layer;
use crate::Result;
use crate::geometry::Conv;
use crate::ops::Gpu;
use crate::ops::epilogue::store_transposed;
use crate::ops::gemm::Tiling;
use crate::ops::sums::{self, MAX_TERMS_PER_THREAD};
use crate::real::Stored;

/// The threads of a warp that share a tile.
const LANES: usize = 8;

/// Adding up this many splits takes as long as one turn of the kernel's loop.
const SPLITS_PER_TURN: usize = 22;

pub fn weight_gradient<T: Stored>(
    gpu: &Gpu,
    conv: &Conv,
    [x, dy]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
) -> Result<()> {
    let layer = Layer { conv, is_input_gradient: false };
    let cut @ Cut { variant, window } =
        Cut::all(weight_gradient::variants(), layer, x.is_aligned() && dy.is_aligned())
            .min_by_key(|cut| (cut.variant.stride.is_none(), cut.weight_gradient_instructions()))
            .expect("a variant with one channel suits every layer");

    let steps = window.steps as usize / variant.stride.unwrap_or(1);
    let filter_len = conv.weight_len() / conv.outputs;
    // A warp for each step, in blocks so small that three fit on a multiprocessor.
    let row_tiles = steps.div_ceil(variant.resident_warps / 3);
    let warps = steps.div_ceil(row_tiles);
    // The partial sums' rows are filled up to whole vec4s.
    let vectors = conv.outputs.next_multiple_of(4) / variant.channels;
    // With half the lanes, fewer may idle past the last channel, and a small layer has more blocks.
    let is_small = cut.tiles() * vectors < gpu.multiprocessors() * 128;
    let halves = is_small || vectors.next_multiple_of(LANES / 2) < vectors.next_multiple_of(LANES);
    let lanes = if halves { LANES / 2 } else { LANES }.min(vectors.next_power_of_two());
    let tiling = Tiling {
        rows: filter_len,
        row_tiles,
        columns: conv.outputs,
        column_tiles: vectors.div_ceil(lanes),
        steps: cut.tiles().div_ceil(32 / lanes),
        groups: 1,
    };
    let filling = gpu.multiprocessors() * (variant.resident_warps / warps) / tiling.tiles();
    // A second launch costs as much as about four turns of the loop. Past that, more splits shorten
    // the loop and lengthen that launch, and the root balances the two.
    let useful = if tiling.steps <= 4 { 1 } else { (SPLITS_PER_TURN * tiling.steps).isqrt() };
    // For accuracy's sake. The copies of `dw` must not outgrow `dy`.
    let least = conv.output_pixels().div_ceil(32 / lanes * MAX_TERMS_PER_THREAD);
    let least = least.min(conv.output_pixels().div_ceil(filter_len));
    let scheduler = tiling.scheduler(useful.min(filling).max(least));
    let grid = Grid::new(scheduler.count as usize, 32 * warps as u32);
    let result = store_transposed(epilogue, Im2col::plain(conv.outputs, filter_len, filter_len));
    sums::with_split_k(gpu, &scheduler, result, |store| {
        let arguments = (x, dy, window, scheduler, lanes as u32, store);
        reclaim_l1(gpu, conv);
        // SAFETY: the variant suits the arrays, which have the lengths that `conv` gives them.
        Ok(unsafe { gpu.stream.launch(variant.kernel, grid, arguments) }?)
    })
}
