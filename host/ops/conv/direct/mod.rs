//! Chooses and launches the direct kernels, which take any convolution in one launch.

mod window;

use warpsmith_kernels::conv::direct::forward::{self, STEP_BYTES, Schedule, vectors_per_step};
use warpsmith_kernels::conv::direct::window::Window;
use warpsmith_kernels::conv::direct::{Variant, weight_gradient};
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::epilogue::Epilogue;
use warpsmith_kernels::im2col::Im2col;
use warpsmith_runtime::{Grid, Slice};

use crate::geometry::Conv;
use crate::ops::Gpu;
use crate::ops::epilogue::store_transposed;
use crate::ops::gemm::Tiling;
use crate::ops::sums::{self, MAX_TERMS_PER_THREAD};
use crate::real::DType;
use crate::{Real, Result};
use window::Layer;

/// The shared memory for a block's weights. The rest of a multiprocessor's is its L1 cache.
const STAGE_BYTES: usize = 32 << 10;

/// The bytes of a cache line.
const LINE_BYTES: usize = 128;

/// The instructions of a load, with its address and its test for padding.
const LOAD_INSTRUCTIONS: usize = 7;

/// Those of a step and of a tile, beside their loads and products.
const STEP_INSTRUCTIONS: usize = 30;
const TILE_INSTRUCTIONS: usize = 80;

/// How long a warp waits for a step's loads.
const LOAD_CYCLES: usize = 300;

/// A block uses its staged weights for several turns, as long as that leaves enough waves of blocks
/// to even out the last.
const WAVES: usize = 4;
const MOST_TURNS: usize = 8;

/// A variant, with the layer cut to fit it.
#[derive(Clone, Copy)]
struct Cut<K> {
    variant: Variant<K>,
    window: Window,
}

impl<K: Copy> Cut<K> {
    fn all(variants: &[Variant<K>], layer: Layer, is_aligned: bool) -> impl Iterator<Item = Self> {
        let suitable = variants.iter().filter(move |variant| layer.suits(variant, is_aligned));
        suitable.flat_map(move |&variant| {
            layer.windows(variant).map(move |window| Self { variant, window })
        })
    }

    /// Those of one phase.
    fn tiles(&self) -> usize {
        let Window { images, x, y, .. } = self.window;
        images as usize * x.tiles.get() as usize * y.tiles.get() as usize
    }

    fn phases(&self) -> usize {
        self.window.x.phases.get() as usize * self.window.y.phases.get() as usize
    }

    /// The threads that one tile takes over all channels.
    fn vectors(&self) -> usize {
        self.window.channels as usize / self.variant.channels
    }

    /// The instructions of an average step, where a pixel also loads `extra` vectors.
    fn step_instructions(&self, extra: usize) -> usize {
        let (Variant { channels, terms, pixels, .. }, Window { x, row_steps, .. }) =
            (self.variant, self.window);
        let (taps, steps) = (x.taps.div_ceil(x.tap_gap) as usize, row_steps.get() as usize);
        let loads = (pixels * (1 + extra) - 1) * steps + taps;
        let decoding = if self.variant.stride.is_some() { 0 } else { STEP_INSTRUCTIONS };
        (LOAD_INSTRUCTIONS * loads + taps * terms * (pixels * channels + 1)) / steps + decoding
    }

    /// Roughly, the longer of issuing every warp's instructions and running one warp.
    fn forward_cycles(&self, gpu: &Gpu) -> usize {
        let steps = self.window.steps as usize;
        let instructions = steps * self.step_instructions(0) + TILE_INSTRUCTIONS;
        let warps = (self.tiles() * self.phases() * self.vectors()).div_ceil(32);
        let waits = if self.variant.stride.is_some() { 1 } else { steps };
        let issuing = warps.saturating_mul(instructions) / (4 * gpu.multiprocessors());
        issuing.max(2 * instructions + waits * LOAD_CYCLES)
    }

    /// Those of all threads, which split-K spreads over the GPU.
    fn weight_gradient_instructions(&self) -> usize {
        let instructions = self.window.steps as usize * self.step_instructions(1);
        (self.tiles() * self.vectors()).saturating_mul(instructions)
    }
}

pub fn forward<T: Real>(
    gpu: &Gpu,
    conv: &Conv,
    operands: [Slice<T>; 2],
    epilogue: Epilogue<T>,
) -> Result<()> {
    convolve(gpu, Layer { conv, is_input_gradient: false }, operands, epilogue)
}

pub fn input_gradient<T: Real>(
    gpu: &Gpu,
    conv: &Conv,
    operands: [Slice<T>; 2],
    epilogue: Epilogue<T>,
) -> Result<()> {
    convolve(gpu, Layer { conv, is_input_gradient: true }, operands, epilogue)
}

fn convolve<T: Real>(
    gpu: &Gpu,
    layer: Layer,
    operands: [Slice<T>; 2],
    epilogue: Epilogue<T>,
) -> Result<()> {
    match T::DTYPE {
        DType::F32 => {
            convolve_with(gpu, forward::FOR_F32, layer, operands.map(Slice::cast), epilogue.cast())
        }
        DType::F64 => {
            convolve_with(gpu, forward::FOR_F64, layer, operands.map(Slice::cast), epilogue.cast())
        }
    }
}

fn convolve_with<T: Real>(
    gpu: &Gpu,
    variants: &[Variant<forward::Kernel<T>>],
    layer: Layer,
    [x, w]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
) -> Result<()> {
    // Only the variants with one channel keep a long sum from drifting.
    let terms = layer.conv.weight_len() / layer.conv.groups / layer.group_channels()[1];
    let cuts = Cut::all(variants, layer, x.is_aligned() && epilogue.is_aligned());
    let cut @ Cut { variant, window } = cuts
        .filter(|cut| cut.variant.channels == 1 || terms <= MAX_TERMS_PER_THREAD)
        .min_by_key(|cut| cut.forward_cycles(gpu))
        .expect("a variant with one channel suits every layer");

    let vector_bytes = variant.channels * size_of::<T>();
    let lanes = cut.vectors().min(LINE_BYTES / vector_bytes);
    let channel_blocks = cut.vectors().div_ceil(lanes);
    // Rows that have no tile still help to stage the weights.
    let busy_rows = cut.tiles().max(window.steps as usize * variant.terms);
    let rows = busy_rows.min(forward::THREADS as usize / lanes);
    let step_bytes = STEP_BYTES as usize
        + lanes * vectors_per_step(variant.taps, variant.terms) as usize * vector_bytes;
    let staged_steps = (window.steps as usize).min(STAGE_BYTES / step_bytes);
    let resident_blocks =
        gpu.multiprocessors() * variant.resident_warps / (lanes * rows).div_ceil(32);
    let waves =
        (cut.tiles().div_ceil(rows) * cut.phases() * channel_blocks).div_ceil(resident_blocks);
    // An unrolled variant stages its weights while its inputs load, so it gains nothing by keeping
    // them.
    let turns = if variant.stride.is_some() { 1 } else { waves.div_ceil(WAVES).min(MOST_TURNS) };
    let schedule = Schedule {
        lanes: Divisor::new(lanes),
        rows: rows as u32,
        turns: turns as u32,
        channel_blocks: Divisor::new(channel_blocks),
        staged_steps: staged_steps as u32,
        has_gaps: layer.is_input_gradient,
    };
    let blocks = cut.tiles().div_ceil(rows * turns) * cut.phases() * channel_blocks;
    let grid = Grid::new(blocks, (lanes * rows) as u32)
        .with_shared_bytes((staged_steps * step_bytes) as u32);
    // SAFETY: the variant suits the arrays, which have the lengths that the layer gives them.
    Ok(unsafe { gpu.stream.launch(variant.kernel, grid, (x, w, window, schedule, epilogue)) }?)
}

pub fn weight_gradient<T: Real>(
    gpu: &Gpu,
    conv: &Conv,
    operands: [Slice<T>; 2],
    epilogue: Epilogue<T>,
) -> Result<()> {
    match T::DTYPE {
        DType::F32 => correlate_with(
            gpu,
            weight_gradient::FOR_F32,
            conv,
            operands.map(Slice::cast),
            epilogue.cast(),
        ),
        DType::F64 => correlate_with(
            gpu,
            weight_gradient::FOR_F64,
            conv,
            operands.map(Slice::cast),
            epilogue.cast(),
        ),
    }
}

fn correlate_with<T: Real>(
    gpu: &Gpu,
    variants: &[Variant<weight_gradient::Kernel<T>>],
    conv: &Conv,
    [x, dy]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
) -> Result<()> {
    let layer = Layer { conv, is_input_gradient: false };
    let cut @ Cut { variant, window } =
        Cut::all(variants, layer, x.is_aligned() && dy.is_aligned())
            .min_by_key(Cut::weight_gradient_instructions)
            .expect("a variant with one channel suits every layer");

    let (steps, filter_len) = (window.steps as usize, conv.weight_len() / conv.outputs);
    // The partial sums' rows are filled up to whole vec4s.
    let vectors = conv.outputs.next_multiple_of(4) / variant.channels;
    let lanes = (LINE_BYTES / (variant.channels * size_of::<T>())).min(vectors.next_power_of_two());
    let row_tiles = steps.div_ceil(variant.resident_warps);
    let warps = steps.div_ceil(row_tiles);
    let tiling = Tiling {
        rows: filter_len,
        row_tiles,
        columns: conv.outputs,
        column_tiles: vectors.div_ceil(lanes),
        steps: cut.tiles().div_ceil(32 / lanes),
        groups: 1,
    };
    let filling = gpu.multiprocessors() * (variant.resident_warps / warps) / tiling.tiles();
    // A second launch costs as much as about four turns of the loop.
    let useful = if tiling.steps <= 4 { 1 } else { tiling.steps };
    // For accuracy's sake. The copies of `dw` must not outgrow `dy`.
    let least = conv.output_pixels().div_ceil(32 / lanes * MAX_TERMS_PER_THREAD);
    let least = least.min(conv.output_pixels().div_ceil(filter_len));
    let scheduler = tiling.scheduler(useful.min(filling).max(least));
    let grid = Grid::new(scheduler.count as usize, 32 * warps as u32);
    let result = store_transposed(epilogue, Im2col::plain(conv.outputs, filter_len, filter_len));
    sums::with_split_k(gpu, &scheduler, result, |store| {
        let arguments = (x, dy, window, scheduler, lanes as u32, store);
        // SAFETY: the variant suits the arrays, which have the lengths that `conv` gives them.
        Ok(unsafe { gpu.stream.launch(variant.kernel, grid, arguments) }?)
    })
}
