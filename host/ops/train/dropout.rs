//! Inverted dropout.

use warpsmith_kernels::train::dropout::dropout::kernel;
use warpsmith_runtime::{Grid, Slice, SliceMut};

use crate::Result;
use crate::operands::Mask;
use crate::ops::Gpu;
use crate::real::{Stored, Wide};

pub fn dropout<T: Stored>(
    gpu: &Gpu,
    mask: Mask,
    clock: Slice<u32>,
    values: SliceMut<T>,
) -> Result<()> {
    let grid = Grid::covering(values.len());
    let Mask { seed, layer, first, .. } = mask;
    let arguments = (values, clock, seed, layer, first, mask.threshold(), mask.scale::<Wide<T>>());
    // SAFETY: the kernel checks its index, and a clock is never empty.
    Ok(unsafe { gpu.stream.launch(kernel(), grid, arguments) }?)
}
