//! Weight gradients whose GEMM has other weights than the layer, from which the layer's are then gathered.

use warpsmith_device::{Input, Kernel};
use warpsmith_kernels::epilogue as kernels;
use warpsmith_runtime::{Grid, Slice};

use crate::Result;
use crate::ops::epilogue::wide_parameter;
use crate::ops::{Epilogue, Gpu};
use crate::real::Stored;

/// The most rearranged weights, which bounds the scratch memory.
pub const MOST_WEIGHTS: usize = 4 << 20;

pub type GatherKernel<R, T> = Kernel<(Input<f32>, R, kernels::Epilogue<T>)>;

/// How the GEMM's weights follow from the layer's.
pub trait Rearrangement: Copy + 'static {
    const WEIGHTS_PER_THREAD: usize;

    fn kernel<T: Stored>() -> Option<GatherKernel<Self, T>>;
}

/// Has `multiply` store `len` sums in `f32`, and gathers the gradient from those.
pub fn weight_gradient<T: Stored, R: Rearrangement>(
    gpu: &Gpu,
    (rearrangement, len): (R, usize),
    epilogue: kernels::Epilogue<T>,
    multiply: impl FnOnce(kernels::Epilogue<T>) -> Result<()>,
) -> Result<()> {
    gpu.rearranged_weights.with_scratch(&gpu.stream, len, |mut sums| {
        multiply(wide_parameter::<T>(Epilogue::plain(), sums.reborrow()))?;
        let sums = sums.as_slice().cast();
        match epilogue.wide() {
            Some(wide) => gather(gpu, sums, rearrangement, wide),
            None => gather(gpu, sums, rearrangement, epilogue),
        }
    })
}

fn gather<T: Stored, R: Rearrangement>(
    gpu: &Gpu,
    sums: Slice<f32>,
    rearrangement: R,
    epilogue: kernels::Epilogue<T>,
) -> Result<()> {
    let kernel = R::kernel().expect("no main loop wants rearranged weights of this type");
    let grid = Grid::covering(epilogue.out.len() / R::WEIGHTS_PER_THREAD);
    // SAFETY: a GEMM has filled `sums`, and the output is as long as the layer's weights.
    Ok(unsafe { gpu.stream.launch(kernel, grid, (sums, rearrangement, epilogue)) }?)
}
