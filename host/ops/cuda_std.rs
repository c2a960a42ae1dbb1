//! Launches the rust-cuda kernels in `kernels/cuda-std`.

use warpsmith_cuda_std_kernels::backprop::{self, BIAS_OUTPUTS, BIAS_THREADS};
use warpsmith_cuda_std_kernels::gemm::{self, Gemm};
use warpsmith_cuda_std_kernels::{conv, conv1x1, dense, depthwise, lrp, separable, shape};
use warpsmith_device::{Entry, Kernel};
use warpsmith_runtime::{Grid, Slice, SliceMut};

use super::Gpu;
use crate::Result;
use crate::geometry::{Axis, Conv, Separable};

/// The seven operations, each with its inputs and then its outputs.
#[derive(Clone, Copy)]
pub enum Operation {
    /// `x, w, b` to `y`.
    Dense(Conv),
    /// `x, w, dy` to `dx, dw, db`, and weights that are updated at this rate.
    Backprop(Conv, f32),
    /// `x, w, b` and `x, w, dy` to `y, dx, dw, db`.
    Conv(Conv),
    /// `x, w, b` to `y`.
    Conv1x1(Conv),
    /// `x, w, b` to `y`.
    Depthwise(Conv),
    /// `x`, then each stage's `w, b`, to `y`.
    Separable(Separable),
    /// `x, w` to the sums, the outputs, the contributions, the quotients and the relevance.
    Lrp(Conv),
}

/// The type of an address or a length, for each name.
macro_rules! word {
    ($name:ident) => {
        usize
    };
}

/// Launches `module::kernel(inputs; outputs; last)`. rust-cuda passes a slice as two parameters, so
/// these kernels have no descriptor of their own.
macro_rules! launch {
    ($gpu:ident, $grid:expr, $module:ident::$kernel:ident($($input:ident),*; $($output:ident),* $(; $last:ident: $type:ty)?)) => {{
        type Parameters = ($(word!($input), usize,)* $(word!($output),)* $($type,)?);
        static ENTRY: Entry = Entry {
            name: stringify!($kernel),
            max_threads: 1024,
            hopper_only: false,
            // SAFETY: the emulator passes the parameters of a launch, whose contract holds.
            emulate: |parameters| unsafe {
                let parameters = *parameters.cast::<Parameters>();
                let ($(_, $input,)* ..) = parameters;
                let mut lens = [$($input),*].into_iter();
                let ($($input, _,)* $($output,)* $($last,)?) = parameters;
                $(let $input = std::slice::from_raw_parts($input as _, lens.next().unwrap_or(0));)*
                $module::$kernel($($input,)* $($output as *mut f32,)* $($last)?)
            },
        };
        let arguments = ($($input.address(), $input.len(),)* $($output.address(),)* $($last,)?);
        // SAFETY: `Parameters` are the kernel's, as its call above proves. The grid is the one that
        // it names, and the arrays have the lengths of its shape.
        unsafe { $gpu.stream.launch(Kernel::<Parameters>::new(&ENTRY), $grid, arguments) }?
    }};
}

fn dense_shape(conv: &Conv) -> shape::Dense {
    shape::Dense {
        batch: conv.batch as u32,
        inputs: conv.inputs as u32,
        outputs: conv.outputs as u32,
    }
}

fn conv_shape(conv: &Conv) -> shape::Conv {
    let axis = |axis: Axis| shape::Axis {
        inputs: axis.size as u32,
        outputs: axis.outputs() as u32,
        taps: axis.taps as u32,
        stride: axis.stride as u32,
        dilation: axis.dilation as u32,
        padding: axis.before as u32,
    };
    let shape::Dense { batch, inputs, outputs } = dense_shape(conv);
    let (height, width) = (axis(conv.height), axis(conv.width));
    shape::Conv { batch, inputs, outputs, groups: conv.groups as u32, height, width }
}

fn tiles(gemm: Gemm, groups: usize) -> Grid {
    Grid::new(gemm.blocks() as usize * groups, gemm::THREADS)
}

pub fn run(
    gpu: &Gpu,
    operation: Operation,
    inputs: &[Slice<f32>],
    outputs: &mut [SliceMut<f32>],
) -> Result<()> {
    match (operation, inputs, outputs) {
        (Operation::Dense(layer), [x, w, bias], [y]) => {
            let shape = dense_shape(&layer);
            let grid = tiles(dense::forward(shape), 1);
            launch!(gpu, grid, dense::dense_relu(x, w, bias; y; shape: shape::Dense));
        }
        (Operation::Backprop(layer, rate), [x, w, dy], [dx, dw, db, weights]) => {
            let shape = dense_shape(&layer);
            let grid = tiles(backprop::input_gradient(shape), 1);
            launch!(gpu, grid, backprop::dense_input_gradient(dy, w; dx; shape: shape::Dense));
            let grid = tiles(backprop::weight_gradient(shape), 1);
            launch!(gpu, grid, backprop::dense_weight_gradient(x, dy; dw; shape: shape::Dense));
            bias_gradient(gpu, dy, db)?;
            let (grid, dw) = (Grid::covering(dw.len()), dw.as_slice());
            launch!(gpu, grid, backprop::sgd_update(dw; weights; rate: f32));
        }
        (Operation::Conv(layer), [x, w, bias, old_x, old_w, dy], [y, dx, dw, db]) => {
            let shape = conv_shape(&layer);
            let grid = tiles(conv::forward(shape), layer.groups);
            launch!(gpu, grid, conv::conv_relu(x, w, bias; y; shape: shape::Conv));
            let grid = tiles(conv::input_gradient(shape), layer.groups);
            launch!(gpu, grid, conv::conv_input_gradient(dy, old_w; dx; shape: shape::Conv));
            let grid = tiles(conv::weight_gradient(shape), layer.groups);
            launch!(gpu, grid, conv::conv_weight_gradient(old_x, dy; dw; shape: shape::Conv));
            bias_gradient(gpu, dy, db)?;
        }
        (Operation::Conv1x1(layer), [x, w, bias], [y]) => {
            let shape = conv_shape(&layer);
            let grid = tiles(conv1x1::forward(shape), 1);
            launch!(gpu, grid, conv1x1::conv1x1_relu(x, w, bias; y; shape: shape::Conv));
        }
        (Operation::Depthwise(layer), [x, w, bias], [y]) => {
            let shape = conv_shape(&layer);
            let grid = Grid::covering(depthwise::threads(shape) as usize);
            launch!(gpu, grid, depthwise::depthwise_relu(x, w, bias; y; shape: shape::Conv));
        }
        (Operation::Separable(Separable { depthwise, outputs, .. }), [x, w1, b1, w2, b2], [y]) => {
            use separable::Separable as Shape;
            let shape = Shape { depthwise: conv_shape(&depthwise), outputs: outputs as u32 };
            let grid = tiles(separable::forward(shape), 1);
            launch!(gpu, grid, separable::separable_relu(x, w1, b1, w2, b2; y; shape: Shape));
        }
        (Operation::Lrp(layer), [x, w], [sums, y, z, quotients, relevance]) => {
            let shape = dense_shape(&layer);
            let grid = tiles(dense::forward(shape), 1);
            launch!(gpu, grid, lrp::lrp_forward(x, w; sums, y; shape: shape::Dense));
            let grid = Grid::covering(z.len());
            launch!(gpu, grid, lrp::lrp_contributions(x, w; z; shape: shape::Dense));
            let (y, sums) = (y.as_slice(), sums.as_slice());
            launch!(gpu, Grid::covering(y.len()), lrp::lrp_quotients(y, sums; quotients));
            let (grid, shares) = (tiles(backprop::input_gradient(shape), 1), quotients.as_slice());
            launch!(gpu, grid, lrp::lrp_relevance(x, w, shares; relevance; shape: shape::Dense));
        }
        _ => unreachable!("`device` has counted the arrays"),
    }
    Ok(())
}

fn bias_gradient(gpu: &Gpu, dy: &Slice<f32>, db: &mut SliceMut<f32>) -> Result<()> {
    let outputs = db.len() as u32;
    let grid = Grid::new(outputs.div_ceil(BIAS_OUTPUTS) as usize, BIAS_THREADS);
    launch!(gpu, grid, backprop::bias_gradient(dy; db; outputs: u32));
    Ok(())
}
