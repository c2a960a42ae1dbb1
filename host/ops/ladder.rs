//! Launches the rungs of the ladders in `kernels/src/ladder`.

use warpsmith_kernels::ladder::depthwise::{
    self, FUSED_OUTPUTS, FUSED_THREADS, ladder_depthwise_per_output, ladder_depthwise_tile,
    ladder_fused,
};
use warpsmith_kernels::ladder::pipeline::{ladder_ldmatrix, ladder_multi_stage};
use warpsmith_kernels::ladder::pointwise::{self, ladder_per_output};
use warpsmith_kernels::ladder::reductions::{
    self, ladder_block_reduction, ladder_tiled_reduction, ladder_warp_reduction,
};
use warpsmith_kernels::ladder::tensor_cores::ladder_tensor_cores;
use warpsmith_kernels::ladder::tiles::{
    self, ladder_register_tile, ladder_shared_tile, ladder_vector_loads,
};
use warpsmith_kernels::ladder::weight_gradient::{SPLITS, ladder_per_weight, ladder_split_k};
use warpsmith_runtime::{Grid, Slice, SliceMut};

use super::Gpu;
use crate::Result;
use crate::error::require;
use crate::geometry::{Axis, Conv, Separable};

/// A rung of the 1×1 convolution.
#[derive(Clone, Copy, PartialEq)]
pub enum PointwiseRung {
    PerOutput,
    BlockReduction,
    TiledReduction,
    WarpReduction,
    RegisterTile,
    SharedTile,
    VectorLoads,
    TensorCores,
    Ldmatrix,
    MultiStage,
}

/// A rung of the depthwise convolution.
#[derive(Clone, Copy, PartialEq)]
pub enum DepthwiseRung {
    PerOutput,
    Tile,
}

/// A rung of its weight gradient.
#[derive(Clone, Copy, PartialEq)]
pub enum WeightGradientRung {
    PerWeight,
    SplitK,
}

fn pointwise_shape(conv: &Conv) -> pointwise::PointwiseShape {
    let (inputs, outputs) = (conv.inputs as u32, conv.outputs as u32);
    pointwise::PointwiseShape { pixels: conv.output_pixels() as u32, inputs, outputs }
}

fn depthwise_shape(conv: &Conv) -> depthwise::DepthwiseShape {
    let axis = |axis: Axis| depthwise::Axis {
        inputs: axis.size as u32,
        outputs: axis.outputs() as u32,
        taps: axis.taps as u32,
        stride: axis.stride as u32,
        dilation: axis.dilation as u32,
        padding: axis.before as u32,
    };
    depthwise::DepthwiseShape {
        batch: conv.batch as u32,
        height: axis(conv.height),
        width: axis(conv.width),
        channels: conv.inputs as u32,
        multiplier: (conv.outputs / conv.inputs) as u32,
        filters: conv.outputs as u32,
    }
}

pub fn pointwise(
    gpu: &Gpu,
    rung: PointwiseRung,
    conv: &Conv,
    [x, w, bias]: [Slice<f32>; 3],
    y: SliceMut<f32>,
) -> Result<()> {
    require!(x.is_aligned() && w.is_aligned(), "the ladder needs arrays aligned to 16 bytes");
    let shape = pointwise_shape(conv);
    let reducing = |blocks: u32| Grid::new(blocks as usize, reductions::THREADS);
    let tiled = Grid::new(shape.tiles(tiles::SIDE) as usize, tiles::THREADS);
    let (kernel, grid) = match rung {
        PointwiseRung::PerOutput => (ladder_per_output::KERNEL, Grid::covering(y.len())),
        PointwiseRung::BlockReduction => (ladder_block_reduction::KERNEL, reducing(y.len() as u32)),
        PointwiseRung::TiledReduction => (ladder_tiled_reduction::KERNEL, reducing(shape.tiles(2))),
        PointwiseRung::WarpReduction => {
            (ladder_warp_reduction::KERNEL, reducing(shape.tiles(2).div_ceil(reductions::WARPS)))
        }
        PointwiseRung::RegisterTile => (ladder_register_tile::KERNEL, tiled),
        PointwiseRung::SharedTile => (ladder_shared_tile::KERNEL, tiled),
        PointwiseRung::VectorLoads => (ladder_vector_loads::KERNEL, tiled),
        PointwiseRung::TensorCores => (ladder_tensor_cores::KERNEL, tiled),
        PointwiseRung::Ldmatrix => (ladder_ldmatrix::KERNEL, tiled),
        PointwiseRung::MultiStage => (ladder_multi_stage::KERNEL, tiled),
    };
    // SAFETY: the grid is the rung's, and the arrays are aligned and have the lengths of `conv`.
    Ok(unsafe { gpu.stream.launch(kernel, grid, (x, w, bias, y, shape)) }?)
}

pub fn depthwise(
    gpu: &Gpu,
    rung: DepthwiseRung,
    conv: &Conv,
    [x, w, bias]: [Slice<f32>; 3],
    y: SliceMut<f32>,
) -> Result<()> {
    let shape = depthwise_shape(conv);
    let (kernel, side) = match rung {
        DepthwiseRung::PerOutput => (ladder_depthwise_per_output::KERNEL, 1),
        DepthwiseRung::Tile => (ladder_depthwise_tile::KERNEL, 2),
    };
    let grid = Grid::covering(shape.tiles(side) as usize * conv.outputs);
    // SAFETY: the grid is the rung's, and the arrays have the lengths of `conv`.
    Ok(unsafe { gpu.stream.launch(kernel, grid, (x, w, bias, y, shape)) }?)
}

pub fn fused(
    gpu: &Gpu,
    separable: &Separable,
    first_stage: [Slice<f32>; 3],
    [w, bias]: [Slice<f32>; 2],
    y: SliceMut<f32>,
) -> Result<()> {
    let shape = depthwise_shape(&separable.depthwise);
    let second = pointwise_shape(&separable.pointwise());
    let blocks = shape.tiles(2) * second.outputs.div_ceil(FUSED_OUTPUTS);
    let grid = Grid::new(blocks as usize, FUSED_THREADS);
    let arguments = (first_stage.map(Slice::input), w, bias, y, shape, second);
    // SAFETY: the grid is the rung's, and the arrays have the lengths of `separable`.
    Ok(unsafe { gpu.stream.launch(ladder_fused::KERNEL, grid, arguments) }?)
}

pub fn weight_gradient(
    gpu: &Gpu,
    rung: WeightGradientRung,
    conv: &Conv,
    [x, dy]: [Slice<f32>; 2],
    dw: SliceMut<f32>,
) -> Result<()> {
    let blocks = conv.outputs.div_ceil(32) * conv.height.taps * conv.width.taps;
    let (kernel, grid) = match rung {
        WeightGradientRung::PerWeight => (ladder_per_weight::KERNEL, Grid::covering(dw.len())),
        WeightGradientRung::SplitK => (ladder_split_k::KERNEL, Grid::new(blocks, 32 * SPLITS)),
    };
    // SAFETY: the grid is the rung's, and the arrays have the lengths of `conv`.
    Ok(unsafe { gpu.stream.launch(kernel, grid, (x, dy, dw, depthwise_shape(conv))) }?)
}
