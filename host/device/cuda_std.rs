//! The rust-cuda kernels. The CPU has none of its own: the library's operations are their reference.

use super::Device;
use crate::Result;
use crate::epilogue::Activation;
use crate::error::require;
use crate::geometry::{Conv, element_count};
use crate::ops::cuda_std::{self, Operation};
use crate::tensor::Tensor;

/// Checks the operation's shape, and returns the lengths of its inputs and of its outputs.
fn lens(operation: Operation) -> Result<[Vec<usize>; 2]> {
    use Operation::*;
    let layer = match operation {
        Separable(both) => both.check().map(|()| both.depthwise)?,
        Dense(layer)
        | Backprop(layer, _)
        | Conv(layer)
        | Conv1x1(layer)
        | Depthwise(layer)
        | Lrp(layer) => layer.check().map(|()| layer)?,
    };
    require!(is_made_for(operation, layer), "these kernels are not made for {layer:?}");
    let (x, w, b, y) = (layer.input_len(), layer.weight_len(), layer.outputs, layer.output_len());
    Ok(match operation {
        Dense(_) | Conv1x1(_) | Depthwise(_) => [vec![x, w, b], vec![y]],
        Backprop(..) => [vec![x, w, y], vec![x, w, b, w]],
        Conv(_) => [vec![x, w, b, x, w, y], vec![y, x, w, b]],
        Separable(both) => {
            let second = both.pointwise();
            [vec![x, w, b, second.weight_len(), second.outputs], vec![second.output_len()]]
        }
        Lrp(_) => {
            [vec![x, w], vec![y, y, element_count("the contributions", &[layer.batch, w])?, y, x]]
        }
    })
}

fn is_made_for(operation: Operation, layer: Conv) -> bool {
    match operation {
        Operation::Dense(_) | Operation::Backprop(..) | Operation::Lrp(_) => {
            layer == Conv::dense(layer.batch, layer.inputs, layer.outputs)
        }
        Operation::Conv(_) => true,
        Operation::Conv1x1(_) => [layer.groups, layer.height.taps, layer.width.taps] == [1; 3],
        Operation::Depthwise(_) => layer.groups == layer.inputs,
        Operation::Separable(both) => both.between == Activation::Relu,
    }
}

impl Device {
    pub(crate) fn run_cuda_std(
        &self,
        operation: Operation,
        inputs: &[Tensor<f32>],
        outputs: &mut [Tensor<f32>],
    ) -> Result<()> {
        let given = [inputs, outputs]
            .map(|arrays| Vec::from_iter(arrays.iter().map(|tensor| tensor.all().len())));
        require!(given == lens(operation)?, "arrays of lengths {given:?} do not fit the shape");
        let gpu = self.kernels_only()?;
        let inputs = inputs.iter().map(|input| input.all().on(gpu));
        let outputs = outputs.iter_mut().map(|output| output.all_mut().on(gpu));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        cuda_std::run(gpu, operation, &inputs, &mut outputs.collect::<Result<Vec<_>>>()?)
    }
}
