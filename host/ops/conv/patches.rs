//! Depthwise layers whose patches TMA brings into shared memory.

use warpsmith_kernels::conv::patches::forward::{self, Filters};
use warpsmith_kernels::conv::patches::{MOST_SQUARES, Patches, SIDE, depth, weight_gradient};
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::epilogue::{Epilogue, EpilogueOp};
use warpsmith_kernels::im2col::Im2col;
use warpsmith_runtime::{Capability, Cut, Grid, Slice, TensorMapLayout};

use super::direct::Layer;
use crate::Result;
use crate::geometry::{Axis, Conv};
use crate::ops::Gpu;
use crate::ops::epilogue::store_transposed;
use crate::ops::gemm::Tiling;
use crate::ops::sums::{self, MAX_TERMS_PER_THREAD};
use crate::real::{Stored, nearest};

/// A warp runs long, so a layer with fewer for each multiprocessor ends sooner on the direct kernels. The second
/// number is for a weight gradient, where each block has partial sums of its own.
const LEAST_WARPS: [usize; 2] = [2, 8];

/// With fewer warps than this for each multiprocessor, all blocks run at once.
const RESIDENT_WARPS: usize = 32;

/// A layer cut into patches.
struct Cover {
    patches: Patches,
    taps: usize,
    images: usize,
    channel_tiles: usize,
}

impl Cover {
    /// `None` unless the kernels fit the layer, and it fills most of their squares and lanes.
    fn new<T: Stored>(
        gpu: &Gpu,
        Layer { conv, is_input_gradient }: Layer,
        is_weight_gradient: bool,
    ) -> Option<Self> {
        let Conv { batch, inputs: channels, outputs, groups, height, width } = *conv;
        let (axes, taps) = ([width, height], width.taps);
        let suits = gpu.has(Capability::Tma)
            && [outputs, groups] == [channels; 2]
            && channels.is_multiple_of(T::LANES)
            && axes.iter().all(|axis| (axis.taps, axis.stride, axis.dilation) == (taps, 1, 1));
        suits.then_some(())?;
        let (sizes, outputs) = (axes.map(|axis| axis.size), axes.map(|axis| axis.outputs()));
        let (inputs, outputs) = if is_input_gradient { (outputs, sizes) } else { (sizes, outputs) };
        let origin = axes.map(|Axis { before, .. }| match is_input_gradient {
            true => before as i32 - (taps as i32 - 1),
            false => -(before as i32),
        });
        let [across, lines] = outputs.map(|size| size.div_ceil(SIDE));
        let warps = batch * across * lines * channels.div_ceil(32);
        let is_worthwhile = warps
            >= LEAST_WARPS[usize::from(is_weight_gradient)] * gpu.multiprocessors()
            && !(is_weight_gradient && lines == 1)
            && 2 * batch * outputs[0] * outputs[1] * channels > warps * 32 * SIDE * SIDE;
        // Taller patches overlap less, and shorter ones take turns at loading and multiplying more finely.
        let squares = match taps {
            _ if is_weight_gradient => MOST_SQUARES,
            3 if warps < RESIDENT_WARPS * gpu.multiprocessors() => 1,
            5.. if T::IS_HALF => MOST_SQUARES,
            _ => 2,
        };
        let down = lines.div_ceil(squares);
        let patches = Patches {
            inputs: inputs.map(|size| size as u32),
            outputs: outputs.map(|size| size as u32),
            origin,
            channels: channels as u32,
            squares: lines.div_ceil(down) as u32,
            across: Divisor::new(across),
            down: Divisor::new(down),
        };
        let channel_tiles = channels.div_ceil(depth::<T>() as usize);
        is_worthwhile.then_some(Self { patches, taps, images: batch, channel_tiles })
    }

    /// The places in the batch at which patches lie.
    fn places(&self) -> usize {
        self.images * self.patches.across.get() as usize * self.patches.down.get() as usize
    }

    /// Of the input and of the output.
    fn layouts<T>(&self) -> [TensorMapLayout; 2] {
        let Patches { inputs, outputs, channels, squares, .. } = self.patches;
        let (words, side) = (channels / (4 / size_of::<T>() as u32), SIDE as u32);
        [(inputs, self.taps as u32 - 1), (outputs, 0)].map(|([width, height], halo)| {
            TensorMapLayout {
                sizes: [words, width, height, self.images as u32],
                pitch: words,
                cut: Cut::Rectangle { width: side + halo, height: squares * side + halo },
                swizzled: false,
                round_to_tf32: false,
            }
        })
    }

    fn grid<T>(&self, blocks: usize) -> Grid {
        Grid::new(blocks, self.patches.squares * depth::<T>())
            .with_shared_bytes(self.patches.shared_bytes(self.taps))
    }
}

/// A forward pass or an input gradient whose epilogue is at most a bias and a clamp, if these kernels are quickest.
pub fn convolve<T: Stored>(
    gpu: &Gpu,
    layer: Layer,
    [x, w]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
) -> Option<Result<()>> {
    let Epilogue { out, bias, addend, scale, clamp, op, accumulate, .. } = epilogue;
    let is_simple = matches!(op, EpilogueOp::Keep | EpilogueOp::Clamp)
        && addend.is_empty()
        && !accumulate
        && scale == nearest(1.0);
    (is_simple && x.is_aligned() && w.is_aligned() && out.is_aligned()).then_some(())?;
    let kernel = forward::kernel(layer.conv.width.taps)?;
    let cover = Cover::new::<T>(gpu, layer, false)?;
    let Layer { is_input_gradient, .. } = layer;
    let filters = Filters { weights: w.input(), bias, clamp: clamp.cast(), is_input_gradient };
    let launch = || {
        let ([of_x, of_y], grid) =
            (cover.layouts::<T>(), cover.grid::<T>(cover.places() * cover.channel_tiles));
        let (x, channel_tiles) = (x.cast().tensor_map(&of_x)?, Divisor::new(cover.channel_tiles));
        // SAFETY: the arrays are live, and have the lengths that the layer gives them.
        unsafe {
            let y = gpu.stream.output_map(out.cast(), &of_y)?;
            Ok(gpu.stream.launch(kernel, grid, (x, y, cover.patches, channel_tiles, filters))?)
        }
    };
    Some(launch())
}

/// As [`convolve`], with any epilogue.
pub fn weight_gradient<T: Stored>(
    gpu: &Gpu,
    conv: &Conv,
    [x, dy]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
) -> Option<Result<()>> {
    (x.is_aligned() && dy.is_aligned()).then_some(())?;
    let (kernel, resident_threads) = weight_gradient::kernel(conv.width.taps)?;
    let cover = Cover::new::<T>(gpu, Layer { conv, is_input_gradient: false }, true)?;
    let (filter_len, Grid { threads: [threads, ..], shared_bytes, .. }) =
        (cover.taps.pow(2), cover.grid::<T>(1));
    let resident_blocks =
        (resident_threads / threads as usize).min(gpu.hardware.rates.room_for_blocks(shared_bytes));
    let tiling = Tiling::new(
        [filter_len, conv.outputs, cover.places()],
        [filter_len, depth::<T>() as usize, 1],
        1,
    );
    let filling = gpu.multiprocessors() * resident_blocks / cover.channel_tiles;
    let least = cover.places().div_ceil(MAX_TERMS_PER_THREAD / (SIDE * SIDE));
    let scheduler = tiling.scheduler(filling.max(least));
    let result = store_transposed(epilogue, Im2col::plain(conv.outputs, filter_len, filter_len));
    Some(sums::with_split_k(gpu, &scheduler, result, |store| {
        let ([of_x, of_dy], grid) =
            (cover.layouts::<T>(), cover.grid::<T>(scheduler.count as usize));
        let (x_map, dy_map) = (x.cast().tensor_map(&of_x)?, dy.cast().tensor_map(&of_dy)?);
        // SAFETY: there is a block for each work tile, and the arrays have the lengths that `conv` gives them.
        Ok(unsafe {
            gpu.stream.launch(kernel, grid, (x_map, dy_map, x, dy, cover.patches, scheduler, store))
        }?)
    }))
}
