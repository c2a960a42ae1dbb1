//! The element-wise work of relevance propagation.

use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::lrp::seed::relevance_seed;
use warpsmith_kernels::lrp::shares::{
    dense_contributions, relevance_divide, relevance_gate, relevance_split,
};
use warpsmith_runtime::{Grid, Slice, SliceMut};

use super::Gpu;
use crate::operands::{Gains, SumParts};
use crate::{Real, Result};

pub fn seed<T: Real>(
    gpu: &Gpu,
    logits: Slice<T>,
    asked: Slice<u32>,
    chosen: SliceMut<u32>,
    seed: SliceMut<T>,
) -> Result<()> {
    let (grid, classes) = (Grid::new(asked.len(), 32), (logits.len() / asked.len()) as u32);
    let arguments = (logits, classes, asked, chosen, seed);
    // SAFETY: a warp for each row, and every array has as many rows.
    Ok(unsafe { gpu.stream.launch(relevance_seed::kernel(), grid, arguments) }?)
}

pub fn gate<T: Real>(
    gpu: &Gpu,
    [values, signs]: [Slice<T>; 2],
    gains: Gains<T>,
    out: SliceMut<T>,
) -> Result<()> {
    let grid = Grid::covering(out.len());
    let arguments = (values, signs, gains.positive, gains.negative, out);
    // SAFETY: the arrays are equally long.
    Ok(unsafe { gpu.stream.launch(relevance_gate::kernel(), grid, arguments) }?)
}

pub fn divide<T: Real>(
    gpu: &Gpu,
    [relevance, sums]: [Slice<T>; 2],
    epsilon: T,
    out: SliceMut<T>,
) -> Result<()> {
    let (grid, arguments) = (Grid::covering(out.len()), (relevance, sums, epsilon, out));
    // SAFETY: the arrays are equally long.
    Ok(unsafe { gpu.stream.launch(relevance_divide::kernel(), grid, arguments) }?)
}

pub fn split_sum<T: Real>(
    gpu: &Gpu,
    [relevance, sums, addend]: [Slice<T>; 3],
    parts: SumParts<SliceMut<T>>,
) -> Result<()> {
    let SumParts { rest, rest_relevance, addend_relevance, accumulate } = parts;
    let arguments = (relevance, sums, addend, rest, rest_relevance, addend_relevance, accumulate);
    // SAFETY: the arrays are equally long.
    Ok(unsafe {
        gpu.stream.launch(relevance_split::kernel(), Grid::covering(sums.len()), arguments)
    }?)
}

pub fn contributions<T: Real>(
    gpu: &Gpu,
    inputs: usize,
    [x, w]: [Slice<T>; 2],
    out: SliceMut<T>,
) -> Result<()> {
    let grid = Grid::covering(out.len());
    let arguments = (x, w, Divisor::new(inputs), Divisor::new(w.len()), out);
    // SAFETY: `out` has as many elements as `w` for each row of `x`.
    Ok(unsafe { gpu.stream.launch(dense_contributions::kernel(), grid, arguments) }?)
}
