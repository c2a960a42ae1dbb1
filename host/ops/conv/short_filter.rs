//! First layers with short filters.

use warpsmith_kernels::conv::short_filter::{
    CHANNELS, THREADS, shared_bytes, short_filter_forward,
};
use warpsmith_kernels::epilogue::Epilogue;
use warpsmith_kernels::gemm::sm90::MmaKind;
use warpsmith_runtime::{Grid, Slice};

use super::im2col;
use crate::device_options::MOST_EXACT_TERMS;
use crate::geometry::Conv;
use crate::ops::Gpu;
use crate::ops::gemm::MainLoop;
use crate::real::DType;
use crate::{Real, Result};

/// With more channels, a pixel's are worth loading as vectors, which the GEMM does.
const MOST_INPUTS: usize = 7;

/// As many as the grid's y allows.
const MOST_OUTPUTS: usize = 65_535 * CHANNELS as usize;

/// `None` for a convolution that the kernel does not fit, or that `main_loop` does faster.
pub fn forward<T: Real>(
    gpu: &Gpu,
    main_loop: MainLoop,
    conv: &Conv,
    [x, w]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
) -> Option<Result<()>> {
    let suits = main_loop != MainLoop::Sm90(MmaKind::Tf32)
        && conv.groups == 1
        && !conv.is_pointwise()
        && conv.weight_len() / conv.outputs <= MOST_EXACT_TERMS
        && conv.inputs <= MOST_INPUTS
        && conv.outputs <= MOST_OUTPUTS
        && conv.outputs.is_multiple_of(4);
    let epilogue: Epilogue<f32> = match T::DTYPE {
        DType::F32 if suits && epilogue.is_aligned() => epilogue.cast(),
        DType::F32 | DType::F64 => return None,
    };
    let input = im2col::input(conv);
    let blocks = [input.rows.div_ceil(THREADS), (conv.outputs as u32).div_ceil(CHANNELS), 1];
    let grid = Grid { blocks, threads: [THREADS, 1, 1], shared_bytes: shared_bytes(input.columns) };
    let arguments = (x.cast::<f32>(), w.cast::<f32>(), input, conv.outputs as u32, epilogue);
    // SAFETY: the arrays have the lengths that `conv` gives them, and the epilogue is aligned.
    Some(
        unsafe { gpu.stream.launch(short_filter_forward::KERNEL, grid, arguments) }
            .map_err(Into::into),
    )
}
