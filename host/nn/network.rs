//! A model on a device: its parameters, its activations and the forward pass.

use std::collections::BTreeMap;
use std::fmt;

use rayon::prelude::*;

use super::backward::Learning;
use super::plan::{Linear, Operation, Plan, TensorId};
use super::{Model, Shape, channels_first, channels_last};
use crate::device::{Array, Epilogue, Slice, SliceMut};
use crate::error::require;
use crate::geometry::{MAX_ELEMENTS, Pool, SeparableWeights, element_count};
use crate::real::{DType, widened};
use crate::{Device, Real, Result, memory};

/// The most values in all the activations of one batch.
const MAX_ACTIVATIONS: usize = 4 * MAX_ELEMENTS;

/// Weights are reordered about this many at a time, which stay in a core's cache.
const WEIGHTS_PER_TASK: usize = 1 << 13;

/// A [`Model`] on a [`Device`], ready to predict and to learn.
///
/// Samples go in, and logits, weights and gradients come out, in PyTorch's layouts.
pub struct Network<T: Real> {
    pub(super) device: Device,
    /// The model without its weights.
    pub(super) outline: Model,
    pub(super) plan: Plan,
    /// The most samples in one pass.
    pub(super) capacity: usize,
    /// Every weight and bias, where the plan puts it, so that one launch updates them all.
    pub(super) parameters: Array<T>,
    /// One for each [`TensorId`], in NHWC.
    pub(super) activations: Vec<Array<T>>,
    pub(super) dropout_seed: u64,
    /// Allocated when the first gradient is asked for.
    pub(super) learning: Option<Learning<T>>,
}

/// What a forward pass is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    /// Only the logits are wanted.
    Predict,
    /// Every activation is kept.
    Record,
    /// Every activation is kept, after dropout.
    Train,
}

impl<T: Real> Network<T> {
    /// Copies `model` to `device`, with room for `batch` samples at once. Calls may bring any
    /// number of samples; they are worked through `batch` at a time.
    pub fn new(device: &Device, model: &Model, batch: usize) -> Result<Self> {
        model.check()?;
        let plan = Plan::new(model)?;
        require!(batch > 0, "the batch size is zero; it must be at least 1");
        for Shape { channels, height, width } in &plan.shapes {
            element_count("a batch's activation", &[batch, *channels, *height, *width])?;
        }
        require!(
            plan.elements_per_sample().saturating_mul(batch) <= MAX_ACTIVATIONS,
            "a batch of {batch} is past the limit of {MAX_ACTIVATIONS} activations; use a smaller one"
        );
        let activations = plan.shapes.iter().map(|shape| device.zeros(batch * shape.elements()));
        Ok(Self {
            parameters: device.adopt(packed(&plan, model)?)?,
            activations: activations.collect::<Result<_>>()?,
            device: device.clone(),
            outline: model.without_weights(),
            plan,
            capacity: batch,
            dropout_seed: 0,
            learning: None,
        })
    }

    /// Chooses the dropout masks. One seed gives the same masks on every device.
    pub fn with_dropout_seed(self, seed: u64) -> Self {
        Self { dropout_seed: seed, ..self }
    }

    /// The logits of the samples in `x`, without dropout.
    pub fn logits(&mut self, x: &[T]) -> Result<Vec<T>> {
        let mut logits = Vec::new();
        for chunk in self.batches_of(x)? {
            let rows = self.load(chunk)?;
            self.forward(rows, Pass::Predict)?;
            memory::append(&mut logits, &self.read_logits(rows)?)?;
        }
        Ok(logits)
    }

    /// The model with the weights as they are now.
    pub fn to_model(&self) -> Result<Model> {
        let mut model = self.unpacked(self.parameters.all())?;
        model.is_f64 = T::DTYPE == DType::F64;
        Ok(model)
    }

    /// Every weight and bias under its PyTorch key, such as `0.weight`.
    pub fn weights(&self) -> Result<BTreeMap<String, Vec<T>>> {
        by_key(&self.to_model()?, 1.0)
    }

    /// A model whose weights are `flat`, an array laid out as the parameters are.
    pub(super) fn unpacked(&self, flat: Slice<T>) -> Result<Model> {
        let (flat, mut model) = (flat.to_vec()?, self.outline.clone());
        for step in &self.plan.steps {
            let Operation::Linear(Linear { weight, bias, filter, .. }) = step.operation.clone()
            else {
                continue;
            };
            let node = &mut model.nodes[step.node];
            node.weight = channels_first(&flat[weight], filter.0, filter.1, T::widened)?;
            node.bias = bias.map(|bias| widened(&flat[bias]));
        }
        Ok(model)
    }

    /// Refuses values that are not one or more whole samples.
    pub(crate) fn count_samples(&self, x: &[T]) -> Result<usize> {
        let shape = self.outline.input;
        require!(
            !x.is_empty() && x.len().is_multiple_of(shape.elements()),
            "{} values do not make whole samples of shape {shape}",
            x.len()
        );
        Ok(x.len() / shape.elements())
    }

    pub(super) fn batches_of<'a>(&self, x: &'a [T]) -> Result<std::slice::Chunks<'a, T>> {
        self.count_samples(x)?;
        Ok(x.chunks(self.capacity * self.outline.input.elements()))
    }

    /// Makes NCHW samples the input of the next pass, and counts them.
    pub(crate) fn load(&mut self, x: &[T]) -> Result<usize> {
        let shape = self.outline.input;
        let rows = x.len() / shape.elements();
        self.input_mut(rows).copy_from(&channels_last(
            x,
            shape.channels,
            shape.pixels(),
            |v| v,
        )?)?;
        Ok(rows)
    }

    /// The logits of the last pass, in PyTorch's order.
    pub(crate) fn read_logits(&self, rows: usize) -> Result<Vec<T>> {
        let output = self.plan.output();
        let (logits, shape) = (self.activation(output, rows).to_vec()?, self.plan.shapes[output]);
        channels_first(&logits, shape.channels, shape.pixels(), |logit| logit)
    }

    pub(crate) fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The flat array that the plan's [`Linear`]s point into.
    pub(crate) fn parameters(&self) -> Slice<'_, T> {
        self.parameters.all()
    }

    /// The first `rows` samples of a tensor, as the last pass left them.
    pub(crate) fn activation(&self, tensor: TensorId, rows: usize) -> Slice<'_, T> {
        self.activations[tensor].all().part(0..rows * self.plan.shapes[tensor].elements())
    }

    /// Where the next pass finds `rows` samples, in NHWC.
    pub(crate) fn input_mut(&mut self, rows: usize) -> SliceMut<'_, T> {
        self.activations[0].all_mut().part(0..rows * self.outline.input.elements())
    }

    /// Queues a pass over the first `rows` samples of the input. It neither allocates nor waits.
    pub(crate) fn forward(&mut self, rows: usize, pass: Pass) -> Result<()> {
        self.forward_to(self.plan.output(), rows, pass)
    }

    /// As [`Network::forward`], as far as one tensor.
    pub(super) fn forward_to(&mut self, last: TensorId, rows: usize, pass: Pass) -> Result<()> {
        let Self { device, plan, activations, .. } = self;
        let parameters = self.parameters.all();
        let weight = |product: &Linear| parameters.part(product.weight.clone());
        let bias = |product: &Linear| product.bias.clone().map(|bias| parameters.part(bias));
        let used = |tensor: TensorId| 0..rows * plan.shapes[tensor].elements();
        let mut first = 0;
        while first < last {
            let separable = (pass == Pass::Predict).then(|| plan.separable(first, rows)).flatten();
            let output = first + if separable.is_some() { 2 } else { 1 };
            let step = &plan.steps[output - 1];
            let (earlier, later) = activations.split_at_mut(output);
            let read = |tensor: TensorId| earlier[tensor].all().part(used(tensor));
            let (x, y) = (read(plan.steps[first].input), later[0].all_mut().part(used(output)));
            let (addend, op) = (step.addend.map(read), step.activation.forward());
            let epilogue = Epilogue { addend, op, ..Epilogue::plain() };
            match (separable, &step.operation) {
                (Some((separable, [depthwise, pointwise])), _) => {
                    let weights = SeparableWeights {
                        depthwise: weight(depthwise),
                        depthwise_bias: bias(depthwise),
                        pointwise: weight(pointwise),
                    };
                    let epilogue = Epilogue { bias: bias(pointwise), ..epilogue };
                    device.separable_forward(&separable, x, weights, epilogue, y)?;
                }
                (None, Operation::Linear(product)) => {
                    let epilogue = Epilogue { bias: bias(product), ..epilogue };
                    device.conv_forward(&product.conv(rows), x, weight(product), epilogue, y)?;
                }
                (None, Operation::Pool(pool)) => {
                    device.pool_forward(&Pool { batch: rows, ..*pool }, x, y)?;
                }
                (None, Operation::Copy) => device.apply(x, 1, epilogue, y)?,
            }
            if let (Pass::Train, Some(learning)) = (pass, &self.learning)
                && let Some(mask) = learning.mask(plan, output, self.dropout_seed)
            {
                device.dropout(mask, &learning.clock, later[0].all_mut().part(used(output)))?;
            }
            first = output;
        }
        Ok(())
    }
}

impl<T: Real> fmt::Debug for Network<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Network")
            .field("device", &self.device)
            .field("input", &self.outline.input)
            .field("output", &self.outline.output_shape())
            .field("batch", &self.capacity)
            .finish_non_exhaustive()
    }
}

/// The model's weights as one array. Reordering a dense layer's weights here, once, is what lets a
/// flatten do nothing.
fn packed<T: Real>(plan: &Plan, model: &Model) -> Result<Vec<T>> {
    let mut flat = memory::zeros(plan.parameters)?;
    for step in &plan.steps {
        let Operation::Linear(Linear { weight, bias, filter, .. }) = step.operation.clone() else {
            continue;
        };
        let node = &model.nodes[step.node];
        let part = WEIGHTS_PER_TASK.next_multiple_of(filter.0 * filter.1);
        let parts = flat[weight].par_chunks_mut(part).zip(node.weight.par_chunks(part));
        parts.try_for_each(|(to, from)| {
            channels_last(from, filter.0, filter.1, T::of).map(|part| to.copy_from_slice(&part))
        })?;
        for (place, &value) in bias.into_iter().flatten().zip(node.bias.iter().flatten()) {
            flat[place] = T::of(value);
        }
    }
    Ok(flat)
}

/// A model's tensors under their keys, each value divided by `divisor`.
pub(super) fn by_key<T: Real>(model: &Model, divisor: f64) -> Result<BTreeMap<String, Vec<T>>> {
    let mut tensors = BTreeMap::new();
    for node in model.nodes.iter().filter(|node| node.weight_shape.is_some()) {
        for (name, values) in [("weight", Some(&node.weight)), ("bias", node.bias.as_ref())] {
            if let Some(values) = values {
                let values = memory::collect(values.iter().map(|value| T::of(value / divisor)))?;
                tensors.insert(format!("{}.{name}", node.key), values);
            }
        }
    }
    Ok(tensors)
}
