//! The forward pass and the input gradient.

use warpsmith_kernels::conv::direct::forward::{
    self, STEP_BYTES, Schedule, THREADS, vectors_per_step,
};
use warpsmith_kernels::conv::direct::tensor_core;
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::epilogue::Epilogue;
use warpsmith_runtime::{Grid, Slice};

use super::cut::Cut;
use super::reclaim_l1;
use super::window::Layer;
use crate::Result;
use crate::ops::Gpu;
use crate::ops::gemm::MainLoop;
use crate::ops::sums::MAX_TERMS_PER_THREAD;
use crate::real::{Stored, Wide};

/// The shared memory for a block's weights. The rest of a multiprocessor's is its L1 cache.
const STAGE_BYTES: usize = 32 << 10;

/// The bytes of a cache line.
const LINE_BYTES: usize = 128;

/// Wider groups are quicker on `wgmma`.
const MOST_MMA_CHANNELS: usize = 48;

pub fn convolve<T: Stored>(
    gpu: &Gpu,
    layer: Layer,
    [x, w]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
) -> Result<()> {
    // Only the variants with one channel keep a long sum from drifting.
    let cut @ Cut { variant, window } =
        Cut::all(forward::variants(), layer, x.is_aligned() && epilogue.is_aligned())
            .filter(|cut| cut.variant.channels == 1 || layer.terms() <= MAX_TERMS_PER_THREAD)
            .min_by_key(|cut| (cut.variant.stride.is_none(), cut.forward_cycles(gpu)))
            .expect("a variant with one channel suits every layer");

    let lanes = lanes(gpu, layer, &cut, variant.channels * size_of::<T>());
    let vector_bytes = variant.channels * size_of::<Wide<T>>();
    let channel_blocks = cut.vectors().div_ceil(lanes);
    // Rows that have no tile still help to stage the weights.
    let busy_rows = cut.tiles().max(window.steps as usize * variant.terms);
    let rows = busy_rows.min(THREADS as usize / lanes);
    let step_bytes = STEP_BYTES as usize
        + lanes * vectors_per_step(variant.taps, variant.terms) as usize * vector_bytes;
    let staged_steps = (window.steps as usize).min(STAGE_BYTES / step_bytes);
    let blocks = |turns| cut.tiles().div_ceil(rows * turns) * cut.phases() * channel_blocks;
    let resident_blocks =
        gpu.multiprocessors() * variant.resident_warps / (lanes * rows).div_ceil(32);
    // A second turn saves staging the weights again, unless it leaves the last wave half empty.
    let waves = blocks(1).div_ceil(resident_blocks);
    let takes_two = 2 * blocks(1) > 3 * resident_blocks && (waves.is_multiple_of(2) || waves > 5);
    let turns = if takes_two { 2 } else { 1 };
    let schedule = Schedule {
        lanes: Divisor::new(lanes),
        rows: rows as u32,
        turns: turns as u32,
        channel_blocks: Divisor::new(channel_blocks),
        staged_steps: staged_steps as u32,
        has_gaps: layer.is_input_gradient,
    };
    let grid = Grid::new(blocks(turns), (lanes * rows) as u32)
        .with_shared_bytes((staged_steps * step_bytes) as u32);
    reclaim_l1(gpu, layer.conv);
    // SAFETY: the variant suits the arrays, which have the lengths that the layer gives them.
    Ok(unsafe { gpu.stream.launch(variant.kernel, grid, (x, w, window, schedule, epilogue)) }?)
}

/// The threads that share a tile. As a rule they read one cache line of each pixel: with more, a
/// block would stage more weights for fewer tiles.
fn lanes<K: Copy>(gpu: &Gpu, layer: Layer, cut: &Cut<K>, vector_bytes: usize) -> usize {
    let ([inputs, outputs], vectors) = (layer.group_channels(), cut.vectors());
    let line = (LINE_BYTES / vector_bytes / inputs.div_ceil(outputs)).clamp(4, 16);
    let evenly = |most: usize| vectors.div_ceil(vectors.div_ceil(most));
    // Where pixels straddle lines, longer runs share fewer of those with another block.
    let straddles = cut.variant.terms == 1 && 14 * vectors.next_multiple_of(line) > 15 * vectors;
    let lanes = evenly(if straddles { (line * 5 / 2).min(32) } else { line });
    let threads = cut.tiles().next_multiple_of(THREADS as usize / lanes) * cut.phases() * vectors;
    // Few blocks finish sooner if each has less to stage.
    let is_small = 2 * threads < gpu.multiprocessors() * THREADS as usize;
    if is_small { lanes.div_ceil(2) } else { lanes }
}

/// Runs the layer on `mma.sync`, if it is in TF32 or 16 bits and that is quickest.
pub fn on_tensor_cores<T: Stored>(
    gpu: &Gpu,
    main_loop: MainLoop,
    layer: Layer,
    [x, w]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
) -> Option<Result<()>> {
    let is_narrow = layer.conv.groups > 1
        && layer.group_channels().iter().all(|&channels| channels <= MOST_MMA_CHANNELS)
        && layer.terms() <= MAX_TERMS_PER_THREAD;
    (main_loop.is_one_product() && is_narrow).then_some(())?;
    let is_aligned = x.is_aligned() && w.is_aligned() && epilogue.is_aligned();
    let cut @ Cut { variant, window } = Cut::all(tensor_core::variants(), layer, is_aligned)
        .min_by_key(|cut| cut.forward_cycles(gpu))?;

    let channel_blocks = (window.channels as usize).div_ceil(variant.terms);
    let blocks = cut.tiles().div_ceil(tensor_core::TILES as usize) * cut.phases() * channel_blocks;
    let grid = Grid::new(blocks, tensor_core::THREADS);
    let arguments = (x, w, window, Divisor::new(channel_blocks), layer.is_input_gradient, epilogue);
    reclaim_l1(gpu, layer.conv);
    // SAFETY: the variant suits the arrays, which have the lengths that the layer gives them.
    Some(unsafe { gpu.stream.launch(variant.kernel, grid, arguments) }.map_err(Into::into))
}
