//! A model on a device: its parameters, its activations and the forward pass.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use super::backward::Learning;
use super::op::{Forward, Operands};
use super::parameters::Parameters;
use super::plan::{Plan, TensorId};
use super::storage::Activations;
use super::{Flowing, Model, Shape, channels_first, channels_last};
use crate::device::{Array, Epilogue, Slice, SliceMut};
use crate::epilogue::EpilogueOp;
use crate::error::require;
use crate::geometry::{Conv, MAX_ELEMENTS, SeparableWeights, element_count};
use crate::real::DType;
use crate::{Device, Real, Result, memory};

/// The most values in all the activations of one batch.
const MAX_ACTIVATIONS: usize = 4 * MAX_ELEMENTS;

/// A [`Model`] on a [`Device`], ready to predict and to learn.
///
/// Samples go in, and logits, weights and gradients come out, in PyTorch's layouts.
///
/// On a device at [`Precision::Bf16`](crate::Precision::Bf16) or `F16`, a network of `f32` computes in
/// those 16 bits. Its master weights, their gradients and its batch norms' statistics stay `f32`.
pub struct Network<T: Real> {
    pub(super) device: Device,
    /// The model without its weights.
    pub(super) outline: Model,
    pub(super) plan: Plan,
    /// The most samples in one pass.
    pub(super) capacity: usize,
    pub(super) parameters: Parameters<T>,
    /// The batch norms' running statistics, where the plan puts them.
    pub(super) buffers: Array<T>,
    /// What the steps save for the way back, and where each one's part starts.
    pub(super) saved: (Array<T>, Vec<usize>),
    pub(super) activations: Activations<T>,
    pub(super) dropout_seed: u64,
    batch_norm: BatchNormMode,
    pub(super) label_smoothing: f64,
    /// So many steps, from the first, do not learn.
    pub(super) frozen: usize,
    /// Allocated when the first gradient is asked for.
    pub(super) learning: Option<Learning<T>>,
}

/// Which statistics batch norms take in training. Their weights and biases learn either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BatchNormMode {
    /// Each batch's own, which the running statistics follow: PyTorch's `train()`.
    #[default]
    Train,
    /// The running statistics, which stay as they are: PyTorch's `eval()`.
    Frozen,
}

/// What a pass is for.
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
        Self::made_for(Flowing::Gradient, device, model, batch)
    }

    pub(crate) fn made_for(
        flowing: Flowing,
        device: &Device,
        model: &Model,
        batch: usize,
    ) -> Result<Self> {
        model.check()?;
        let device = &match (flowing, T::DTYPE) {
            (Flowing::Gradient, DType::F32) => device.clone(),
            _ => device.with_precision(device.precision().without_halves()),
        };
        let plan = Plan::aligned(model, flowing, device.precision().half().map_or(4, |_| 8))?;
        require!(batch > 0, "the batch size is zero; it must be at least 1");
        for Shape { channels, height, width } in &plan.shapes {
            element_count("a batch's activation", &[batch, *channels, *height, *width])?;
        }
        require!(
            plan.elements_per_sample().saturating_mul(batch) <= MAX_ACTIVATIONS,
            "a batch of {batch} is past the limit of {MAX_ACTIVATIONS} activations; use a smaller one"
        );
        let (mut saved, mut starts) = (0, vec![]);
        for step in &plan.steps {
            starts.push(saved);
            saved += step.saved_len(batch).next_multiple_of(4);
        }
        Ok(Self {
            parameters: Parameters::new(device, &plan, model)?,
            buffers: device.adopt(plan.buffers.pack(model, None)?)?,
            saved: (device.zeros(saved)?, starts),
            activations: Activations::new(device, &plan, batch, flowing)?,
            device: device.clone(),
            outline: model.without_weights(),
            plan,
            capacity: batch,
            dropout_seed: 0,
            batch_norm: BatchNormMode::default(),
            label_smoothing: 0.0,
            frozen: 0,
            learning: None,
        })
    }

    /// Chooses the dropout masks. One seed gives the same masks on every device.
    pub fn with_dropout_seed(self, seed: u64) -> Self {
        Self { dropout_seed: seed, ..self }
    }

    /// Chooses the statistics that batch norms take in [`Network::accumulate`].
    pub fn with_batch_norm(self, batch_norm: BatchNormMode) -> Self {
        Self { batch_norm, ..self }
    }

    /// Spreads this share of each label over all classes in [`Network::accumulate`], as
    /// `CrossEntropyLoss(label_smoothing=…)` does.
    pub fn with_label_smoothing(self, share: f64) -> Result<Self> {
        require!((0.0..=1.0).contains(&share), "the label smoothing is {share}, not from 0 to 1");
        Ok(Self { label_smoothing: share, ..self })
    }

    /// The logits of the samples in `x`, without dropout and with batch norms' running statistics.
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
        self.plan.filled(
            &self.outline,
            [&self.parameters.master.all().to_vec()?, &self.buffers.all().to_vec()?],
        )
    }

    /// Every weight, bias and running statistic under its PyTorch key, such as `0.weight`.
    pub fn weights(&self) -> Result<BTreeMap<String, Vec<T>>> {
        let mut tensors = BTreeMap::new();
        for (packing, array) in
            [(&self.plan.parameters, &self.parameters.master), (&self.plan.buffers, &self.buffers)]
        {
            tensors.extend(packing.unpack(&self.outline, &array.all().to_vec()?, |value| value)?);
        }
        Ok(tensors)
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

    /// The flat array that the plan's steps point into.
    pub(crate) fn parameters(&self) -> Slice<'_, T> {
        self.parameters.master.all()
    }

    /// The first `rows` samples of a tensor, as the last pass left them.
    pub(crate) fn activation(&self, tensor: TensorId, rows: usize) -> Slice<'_, T> {
        self.activations.get(tensor, rows)
    }

    /// Where the next pass finds `rows` samples, in NHWC.
    pub(crate) fn input_mut(&mut self, rows: usize) -> SliceMut<'_, T> {
        self.activations.get_mut(0, rows)
    }

    /// Queues a pass over the first `rows` samples of the input. It neither allocates nor waits.
    pub(crate) fn forward(&mut self, rows: usize, pass: Pass) -> Result<()> {
        self.forward_steps(0..self.plan.output(), rows, pass)
    }

    /// As [`Network::forward`], for some of the steps.
    pub(super) fn forward_steps(
        &mut self,
        steps: Range<usize>,
        rows: usize,
        pass: Pass,
    ) -> Result<()> {
        let mut index = steps.start;
        while index < steps.end {
            self.device.round(self.activations.get_mut(index, rows));
            if pass == Pass::Predict && self.separable_step(index, rows)? {
                index += 2;
                continue;
            }
            match self.moments_len(index + 1, rows, pass) {
                Some(len) => self.step_with_moments(index, rows, len)?,
                None => self.forward_step(index, rows, pass, None)?,
            }
            index += 1;
            if let (Pass::Train, Some(learning)) = (pass, &self.learning)
                && let Some(mask) = learning.mask(&self.plan, index, self.dropout_seed)
            {
                self.device.dropout(
                    mask,
                    &learning.clock,
                    self.activations.get_mut(index, rows),
                )?;
            }
        }
        self.device.round(self.activations.get_mut(index, rows));
        Ok(())
    }

    /// Whether a step's batch norm takes the batch's statistics in this pass.
    pub(super) fn is_training(&self, step: usize, pass: Pass) -> bool {
        pass == Pass::Train && self.batch_norm == BatchNormMode::Train && step >= self.frozen
    }

    /// If step `index` is a batch norm that gets its input's moments from the step before it, their
    /// length. They wait where its output will go.
    fn moments_len(&self, index: usize, rows: usize, pass: Pass) -> Option<usize> {
        let conv = self.plan.normalized_conv(index).filter(|_| self.is_training(index, pass))?;
        let len = self.device.moments_len::<T>(&Conv { batch: rows, ..conv })?;
        (len <= self.activation(index + 1, rows).unpacked().len()).then_some(len)
    }

    fn step_with_moments(&mut self, index: usize, rows: usize, len: usize) -> Result<()> {
        let targets = [1, 2].map(|later| self.activations.places.of(index + later, rows));
        let (tensors, [y, next]) = self.activations.split(None, rows, targets);
        let outputs = [y, next.unpacked().part(0..len)];
        let reads = Reads::new(&self.device, &self.plan, &self.parameters, rows);
        let on = reads.operands(index, |tensor| tensors.activation(tensor));
        let conv = on.conv.expect("only a linear step makes moments");
        self.device.conv_forward_with_moments(&conv, [on.inputs[0], on.weight], on.bias, outputs)
    }

    /// Runs a step but for its dropout. Given room for its `sums`, it stops before the activation,
    /// and leaves its output as it is.
    pub(crate) fn forward_step(
        &mut self,
        index: usize,
        rows: usize,
        pass: Pass,
        sums: Option<SliceMut<T>>,
    ) -> Result<()> {
        let (is_training, step) = (self.is_training(index, pass), &self.plan.steps[index]);
        let (moments, y) =
            (self.moments_len(index, rows, pass), self.activations.places.of(index + 1, rows));
        let (tensors, [y]) = self.activations.split(None, rows, [y]);
        let reads = Reads::new(&self.device, &self.plan, &self.parameters, rows);
        let on =
            Operands { is_training, ..reads.operands(index, |tensor| tensors.activation(tensor)) };
        let op = if sums.is_some() { EpilogueOp::Keep } else { step.activation.forward() };
        let addend = step.addend.map(|tensor| tensors.activation(tensor));
        let forward = Forward {
            saved: self.saved.0.all_mut().part(reads.saved(index, &self.saved.1)),
            running: self.buffers.all_mut().part(step.running.clone()),
            epilogue: Epilogue { bias: on.bias, addend, op, ..Epilogue::plain() },
            y: sums.unwrap_or(y),
            moments,
        };
        step.layer.compute().forward(&on, forward)
    }

    /// Runs steps `index` and `index + 1` in one launch, if they make a separable convolution.
    fn separable_step(&mut self, index: usize, rows: usize) -> Result<bool> {
        let Some(separable) = self.plan.separable(index, rows) else { return Ok(false) };
        let y = self.activations.places.of(index + 2, rows);
        let (tensors, [y]) = self.activations.split(None, rows, [y]);
        let reads = Reads::new(&self.device, &self.plan, &self.parameters, rows);
        let [first, second] = [index, index + 1]
            .map(|index| reads.operands(index, |tensor| tensors.activation(tensor)));
        let weights = SeparableWeights {
            depthwise: first.weight,
            depthwise_bias: first.bias,
            pointwise: second.weight,
        };
        let step = &self.plan.steps[index + 1];
        let (addend, op) =
            (step.addend.map(|tensor| tensors.activation(tensor)), step.activation.forward());
        let epilogue = Epilogue { bias: second.bias, addend, op, ..Epilogue::plain() };
        self.device.separable_forward(&separable, first.inputs[0], weights, epilogue, y)?;
        Ok(true)
    }
}

/// What steps read of a network, borrowed apart from what they write.
pub(super) struct Reads<'a, T: Real> {
    device: &'a Device,
    plan: &'a Plan,
    parameters: &'a Parameters<T>,
    rows: usize,
}

impl<'a, T: Real> Reads<'a, T> {
    pub fn new(
        device: &'a Device,
        plan: &'a Plan,
        parameters: &'a Parameters<T>,
        rows: usize,
    ) -> Self {
        Self { device, plan, parameters, rows }
    }

    /// Outside training.
    pub fn operands(
        &self,
        index: usize,
        activation: impl Fn(TensorId) -> Slice<'a, T>,
    ) -> Operands<'a, T> {
        let (step, rows) = (&self.plan.steps[index], self.rows);
        let parameters = match step.layer.op().keeps_full_precision() {
            true => self.parameters.master.all(),
            false => self.parameters.in_precision(),
        };
        Operands {
            device: self.device,
            rows,
            conv: step.conv.map(|conv| Conv { batch: rows, ..conv }),
            inputs: step.inputs.iter().copied().map(activation).collect(),
            shapes: &step.shapes,
            weight: parameters.part(step.weight.clone()),
            bias: step.bias.clone().map(|bias| parameters.part(bias)),
            tail: step.tail,
            is_training: false,
            is_linearized: false,
        }
    }

    /// As much of a step's part of the saved array as these rows use.
    pub fn saved(&self, index: usize, starts: &[usize]) -> Range<usize> {
        starts[index]..starts[index] + self.plan.steps[index].saved_len(self.rows)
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
