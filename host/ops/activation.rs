//! Activation functions that no epilogue has.

use warpsmith_device::Input;
use warpsmith_kernels::activation::{Function, activation};
use warpsmith_runtime::{Grid, Slice, SliceMut};

use super::epilogue::parameter;
use super::{Epilogue, Gpu};
use crate::Result;
use crate::real::{Stored, Wide, nearest};

pub fn apply<T: Stored>(
    gpu: &Gpu,
    (function, slope): (Function, f64),
    x: Slice<T>,
    dy: Option<Slice<T>>,
    epilogue: Epilogue<T>,
    out: SliceMut<T>,
) -> Result<()> {
    let (dy, epilogue) = (dy.map_or(Input::EMPTY, Slice::input), parameter(epilogue, out));
    let is_vec4 =
        x.len().is_multiple_of(4) && x.is_aligned() && dy.is_aligned() && epilogue.is_aligned();
    let grid = Grid::covering(if is_vec4 { x.len() / 4 } else { x.len() });
    let arguments = (x, dy, function, nearest::<Wide<T>>(slope), is_vec4, epilogue);
    // SAFETY: every tensor is as long as `x`, and there is no bias.
    Ok(unsafe { gpu.stream.launch(activation::kernel(), grid, arguments) }?)
}
