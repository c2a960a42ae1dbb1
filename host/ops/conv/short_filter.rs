//! First layers with short filters.

use warpsmith_kernels::conv::short_filter::{
    CHANNELS, THREADS, shared_bytes, short_filter_forward,
};
use warpsmith_kernels::epilogue::Epilogue;
use warpsmith_runtime::{Grid, Slice};

use super::im2col;
use crate::Result;
use crate::device_options::MOST_EXACT_TERMS;
use crate::geometry::Conv;
use crate::ops::Gpu;
use crate::ops::gemm::MainLoop;
use crate::real::{DType, Stored};

/// With more channels, a pixel's are worth loading as vectors, which the GEMM does.
const MOST_INPUTS: usize = 7;

/// As many as the grid's y allows.
const MOST_OUTPUTS: usize = 65_535 * CHANNELS as usize;

/// Whether the kernel fits the convolution, and is quicker than `main_loop`.
pub fn is_worthwhile(main_loop: MainLoop, conv: &Conv) -> bool {
    !main_loop.is_one_product()
        && conv.groups == 1
        && !conv.is_pointwise()
        && conv.weight_len() / conv.outputs <= MOST_EXACT_TERMS
        && conv.inputs <= MOST_INPUTS
        && conv.outputs <= MOST_OUTPUTS
        && conv.outputs.is_multiple_of(4)
}

/// `None` unless it [is worthwhile](is_worthwhile), in aligned `f32`.
pub fn forward<T: Stored>(
    gpu: &Gpu,
    main_loop: MainLoop,
    conv: &Conv,
    [x, w]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
) -> Option<Result<()>> {
    let epilogue: Epilogue<f32> = match T::DTYPE {
        DType::F32 if is_worthwhile(main_loop, conv) && epilogue.is_aligned() => epilogue.cast(),
        DType::F32 | DType::F64 | DType::Bf16 | DType::F16 => return None,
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
