//! The loss of a network and its gradients.

use std::collections::BTreeMap;

use super::network::{Network, Pass, Reads};
use super::op::{Backward, Operands, ParameterGradients};
use super::plan::{HeadParameters, Plan, TensorId};
use super::{Arrival, Deltas, Visit};
use crate::device::{self, Array, Clock, Epilogue, LossScale, Metrics, Score, Slice, SliceMut};
use crate::epilogue::Activation;
use crate::error::require;
use crate::operands::{LossOptions, Mask};
use crate::{Error, Precision, Real, Result};

/// What a network needs beyond its forward pass in order to learn.
pub(super) struct Learning<T: Real> {
    /// Laid out as the parameters are, and summed over `samples`.
    pub gradients: Array<T>,
    /// The samples seen since the last update.
    pub samples: usize,
    /// For each tensor, ∂loss/∂(its step's result before the activation).
    deltas: Deltas<T>,
    walk: Vec<Visit>,
    /// For each sample of the batch, the position of its class's logit.
    pub labels: Array<u32>,
    pub metrics: Metrics,
    pub clock: Clock,
    /// In `f16`, what the deltas and the gradients are multiplied by.
    pub loss_scale: Option<LossScale>,
}

impl<T: Real> Learning<T> {
    /// Adds a gradient to those since the last update.
    fn summing<'a>(&self) -> Epilogue<'a, T> {
        Epilogue { accumulate: self.samples > 0, ..Epilogue::plain() }
    }

    /// The dropout on a tensor, if it has one. Samples are numbered from the last update, so a
    /// batch gets the same masks whether it comes whole or in parts.
    pub fn mask(&self, plan: &Plan, tensor: TensorId, seed: u64) -> Option<Mask> {
        let probability = plan.steps[tensor - 1].dropout;
        let first = self.samples as u64 * plan.shapes[tensor].elements() as u64;
        (probability > 0.0).then_some(Mask { probability, seed, layer: tensor as u32, first })
    }
}

impl<T: Real> Network<T> {
    /// Adds the gradients of the samples in `x` to those since the last update, with dropout on,
    /// and tells how well these samples were classified. A batch norm takes the statistics of as
    /// many samples at a time as the network has room for.
    ///
    /// Samples or labels that do not fit change nothing. Any other error may come halfway, so it
    /// clears all gradients since the last update.
    pub fn accumulate(&mut self, x: &[T], labels: &[u32]) -> Result<Score> {
        let batches = self.batches_of(x)?;
        let samples = self.count_samples(x)?;
        require!(
            labels.len() == samples,
            "there are {} labels for {samples} samples",
            labels.len()
        );
        let positions = self.logit_positions(labels)?;
        let outcome =
            batches.zip(positions.chunks(self.capacity)).try_for_each(|(x, positions)| {
                let rows = self.load(x)?;
                self.learning()?.labels.all_mut().part(0..rows).copy_from(positions)?;
                self.backpropagate(rows)
            });
        let score = self.learning().and_then(|learning| learning.metrics.take());
        outcome.and(score).inspect_err(|_| self.clear_gradients())
    }

    /// The gradient of the mean loss over all samples since the last update, under the keys
    /// that [`Network::weights`] gives the weights and biases. In `f16` it is not finite if the scaled
    /// loss overflowed; the optimiser then skips its step.
    pub fn gradients(&self) -> Result<BTreeMap<String, Vec<T>>> {
        match &self.learning {
            Some(Learning { gradients, samples: samples @ 1.., loss_scale, .. }) => {
                let [scale, _] = loss_scale.as_ref().map_or(Ok([1.0; 2]), LossScale::state)?;
                let mean = |sum: T| T::of(sum.widened() / *samples as f64 / f64::from(scale));
                self.plan.parameters.unpack(&self.outline, &gradients.all().to_vec()?, mean)
            }
            _ => Err(Error::Invalid(NO_GRADIENTS.into())),
        }
    }

    /// Forgets the gradients since the last update, as an update does.
    pub fn clear_gradients(&mut self) {
        if let Some(learning) = &mut self.learning {
            learning.samples = 0;
        }
    }

    /// Refuses a label that is not one of the outputs.
    pub(super) fn logit_positions(&self, labels: &[u32]) -> Result<Vec<u32>> {
        let classes = self.outline.output_shape().elements();
        let position = |(sample, &label): (usize, &u32)| {
            require!(
                (label as usize) < classes,
                "sample {} has the label {label}, but the model's classes are 0 to {}",
                sample + 1,
                classes - 1
            );
            Ok(self.plan.logit_position(label as usize) as u32)
        };
        labels.iter().enumerate().map(position).collect()
    }

    pub(crate) fn deltas_for(&self, walk: &[&Visit]) -> Result<Deltas<T>> {
        Deltas::new(&self.device, &self.plan, &self.activations, walk, self.capacity)
    }

    pub(super) fn learning(&mut self) -> Result<&mut Learning<T>> {
        let device = &self.device;
        let learning = match self.learning.take() {
            Some(learning) => learning,
            None => {
                let walk = self.plan.fused_walk_back(self.frozen + 1);
                Learning {
                    gradients: device.zeros(self.plan.parameters.len)?,
                    samples: 0,
                    deltas: self.deltas_for(&Vec::from_iter(&walk))?,
                    walk,
                    labels: device.zeros(self.capacity)?,
                    metrics: Metrics::new(device)?,
                    clock: Clock::new(device)?,
                    loss_scale: (device.precision() == Precision::F16)
                        .then(|| LossScale::new(device))
                        .transpose()?,
                }
            }
        };
        Ok(self.learning.insert(learning))
    }

    /// Queues the forward pass, the loss and the backward pass for the loaded samples and labels.
    pub(super) fn backpropagate(&mut self, rows: usize) -> Result<()> {
        let head = self.fused_head(rows)?;
        self.forward_steps(0..self.plan.output() - usize::from(head.is_some()), rows, Pass::Train)?;
        self.backward_from_activations(rows, head)
    }

    /// The last step, if one launch does it, the loss and its way back.
    pub(super) fn fused_head(&mut self, rows: usize) -> Result<Option<HeadParameters>> {
        let (device, head, output) = (self.device.clone(), self.plan.head(), self.plan.output());
        let head = head.filter(|_| self.label_smoothing == 0.0 && self.frozen + 2 <= output);
        let metrics = &self.learning()?.metrics;
        Ok(head.filter(|head| device.has_head(rows, head.inputs, head.bias.len(), metrics)))
    }

    /// The second half of [`Network::backpropagate`]. A `head` has not yet made its logits.
    pub(super) fn backward_from_activations(
        &mut self,
        rows: usize,
        head: Option<HeadParameters>,
    ) -> Result<()> {
        self.learning()?;
        let mut learning = self.learning.take().expect("allocated above");
        let outcome = match &head {
            Some(head) => self.head_and_loss(head, rows, &mut learning),
            None => self.loss(rows, &mut learning),
        };
        let outcome = outcome.and_then(|()| self.backward(rows, head.is_some(), &mut learning));
        learning.samples += rows;
        self.learning = Some(learning);
        outcome
    }

    fn loss(&mut self, rows: usize, learning: &mut Learning<T>) -> Result<()> {
        let output = self.plan.output();
        let delta = learning.deltas.places.of(output, rows);
        let (tensors, [mut delta]) =
            self.activations.split(Some(&mut learning.deltas), rows, [delta]);
        let logits = tensors.activation(output);
        let labels = learning.labels.all().part(0..rows);
        let options = LossOptions { scale: 1.0, smoothing: self.label_smoothing };
        let options = (options, learning.loss_scale.as_ref());
        self.device.cross_entropy(
            logits,
            labels,
            options,
            delta.reborrow(),
            &mut learning.metrics,
        )?;
        self.device.round(delta);
        Ok(())
    }

    /// All of the last step, and the bias gradient of the one before it.
    fn head_and_loss(
        &mut self,
        head: &HeadParameters,
        rows: usize,
        learning: &mut Learning<T>,
    ) -> Result<()> {
        let (hidden, summing) = (self.plan.output() - 1, learning.summing());
        let targets =
            [self.activations.places.of(hidden + 1, rows), learning.deltas.places.of(hidden, rows)];
        let (rest, [logits, dx]) =
            self.activations.split(Some(&mut learning.deltas), rows, targets);
        let x = rest.activation(hidden);
        let tensors = device::HeadTensors {
            x,
            weights: self.parameters.in_precision().part(head.weight.clone()),
            bias: self.parameters.in_precision().part(head.bias.clone()),
            labels: learning.labels.all().part(0..rows),
            loss_scale: learning.loss_scale.as_ref(),
            logits,
            dx: (activation_gradient(&self.plan, hidden, || x, Pass::Train), dx),
            gradients: (summing, learning.gradients.all_mut().part(head.with_hidden_bias.clone())),
        };
        self.device.head(tensors, &mut learning.metrics)
    }

    fn backward(
        &mut self,
        rows: usize,
        after_head: bool,
        learning: &mut Learning<T>,
    ) -> Result<()> {
        for at in usize::from(after_head)..learning.walk.len() {
            let index = learning.walk[at].step;
            let mask = learning.mask(&self.plan, index + 1, self.dropout_seed);
            if let Some(mask) =
                mask.filter(|_| self.plan.steps[index].activation == Activation::Identity)
            {
                let delta = learning.deltas.places.of(index + 1, rows);
                let (_, [delta]) =
                    self.activations.split(Some(&mut learning.deltas), rows, [delta]);
                self.device.dropout(mask, &learning.clock, delta)?;
            }
            self.parameter_gradients(index, rows, after_head && at == 1, learning)?;
            self.pass_gradient(&learning.walk[at], rows, Pass::Train, &mut learning.deltas)?;
        }
        Ok(())
    }

    fn parameter_gradients(
        &mut self,
        index: usize,
        rows: usize,
        has_bias_already: bool,
        learning: &mut Learning<T>,
    ) -> Result<()> {
        let (step, summing) = (&self.plan.steps[index], learning.summing());
        if !step.learns() {
            return Ok(());
        }
        let is_training = self.is_training(index, Pass::Train);
        let (tensors, []) = self.activations.split(Some(&mut learning.deltas), rows, []);
        let reads = Reads::new(&self.device, &self.plan, &self.parameters, rows);
        let on =
            Operands { is_training, ..reads.operands(index, |tensor| tensors.activation(tensor)) };
        let end = step.weight.end;
        let (before, after) = learning.gradients.all_mut().split_at(end);
        let bias = step.bias.as_ref().filter(|_| !has_bias_already);
        let gradients = ParameterGradients {
            saved: self.saved.0.all_mut().part(reads.saved(index, &self.saved.1)),
            dy: tensors.delta(index + 1),
            summing,
            weight: before.part(step.weight.clone()),
            bias: bias.map(|bias| after.part(bias.start - end..bias.end - end)),
        };
        step.layer.compute().parameter_gradients(&on, gradients)
    }

    /// Takes the gradient before a step's activation back to before those of its inputs and addend.
    pub(crate) fn pass_gradient(
        &mut self,
        visit: &Visit,
        rows: usize,
        pass: Pass,
        deltas: &mut Deltas<T>,
    ) -> Result<()> {
        let (index, reads) =
            (visit.step, Reads::new(&self.device, &self.plan, &self.parameters, rows));
        let inputs = visit.inputs.iter().map(|&(input, arrival)| (Some(input), arrival));
        for (input, arrival) in visit.addend.map(|addend| (None, addend)).into_iter().chain(inputs)
        {
            let Arrival { tensor, accumulate, carries } = arrival;
            let dx = deltas.places.of(tensor, rows);
            let (tensors, [mut dx]) = self.activations.split(Some(deltas), rows, [dx]);
            let epilogue = Epilogue {
                accumulate,
                addend: carries.map(|sum| tensors.delta(sum)),
                ..activation_gradient(&self.plan, tensor, || tensors.activation(tensor), pass)
            };
            let dy = tensors.delta(index + 1);
            if let Some(input) = input {
                let on = reads.operands(index, |tensor| tensors.activation(tensor));
                let saved = self.saved.0.all().part(reads.saved(index, &self.saved.1));
                let backward = Backward { input, saved, dy, epilogue, dx: dx.reborrow() };
                self.plan.steps[index].layer.compute().input_gradient(&on, backward)?;
            } else {
                self.device.apply(dy, 1, epilogue, dx.reborrow())?;
            }
            self.device.round(dx);
        }
        Ok(())
    }

    /// `dx = epilogue(∂loss/∂input)` for one input of a step, which is taken as linear, given the gradient
    /// before the step's activation.
    pub(crate) fn linearized_gradient(
        &self,
        (index, input): (usize, usize),
        rows: usize,
        dy: Slice<T>,
        epilogue: Epilogue<T>,
        dx: SliceMut<T>,
    ) -> Result<()> {
        let reads = Reads::new(&self.device, &self.plan, &self.parameters, rows);
        let on = reads.operands(index, |tensor| self.activation(tensor, rows));
        let saved = self.saved.0.all().part(reads.saved(index, &self.saved.1));
        let backward = Backward { input, saved, dy, epilogue, dx };
        let on = Operands { is_linearized: true, ..on };
        self.plan.steps[index].layer.compute().input_gradient(&on, backward)
    }
}

/// Takes a gradient back through the activation with which a pass made a tensor. `y` gives its values,
/// which without an activation may be gone.
fn activation_gradient<'a, T: Real>(
    plan: &Plan,
    tensor: TensorId,
    y: impl FnOnce() -> Slice<'a, T>,
    pass: Pass,
) -> Epilogue<'a, T> {
    let step = plan.steps[..tensor].last().filter(|step| step.activation != Activation::Identity);
    let Some(step) = step else { return Epilogue::plain() };
    Epilogue {
        op: step.activation.activation_gradient(y()),
        // A dropped value is zero, so an activation's mask is the dropout's too.
        scale: T::of(if pass == Pass::Train { 1.0 / (1.0 - step.dropout) } else { 1.0 }),
        ..Epilogue::plain()
    }
}

pub(super) const NO_GRADIENTS: &str = "no gradients have been accumulated since the last update";

#[cfg(test)]
mod tests {
    use approx::assert_abs_diff_eq;

    use crate::Device;
    use crate::nn::{INPUT, Init, Layer, Model, Network, Shape, parse_layers};

    /// A ResNet in small: an identity shortcut, a projected one, and a sum that cannot be fused.
    fn residual() -> Model {
        let mut model = Model::empty(Shape::new(2, 4, 4)).unwrap();
        let mut chain = |layers: &str, mut inputs: Vec<usize>| {
            let sum = (inputs.len() == 2).then_some(Layer::Add);
            for layer in sum.into_iter().chain(parse_layers(layers).unwrap()) {
                inputs = vec![model.push(model.nodes.len().to_string(), layer, &inputs).unwrap()];
            }
            inputs[0]
        };
        let stem = chain("conv:3:k3:p1,relu", vec![INPUT]);
        let branch = chain("conv:3:k3:p1,relu,conv:3:k3:p1", vec![stem]);
        let block = chain("relu", vec![branch, stem]);
        let branch = chain("conv:4:k3:s2:p1", vec![block]);
        let shortcut = chain("conv:4:k1:s2", vec![block]);
        let block = chain("sigmoid", vec![branch, shortcut]);
        let pooled = chain("avgpool:3:s1:p1", vec![block]);
        chain("flatten,dense:3", vec![pooled, block]);
        model.initialize(Init::He, 1).unwrap();
        model
    }

    #[test]
    fn gradients_add_up_where_branches_fork() {
        let model = residual();
        let x: Vec<f64> = (0..64).map(|index| f64::from(index).sin()).collect();
        let run = |model: &Model| {
            let mut network = Network::new(&Device::cpu(), model, 2).unwrap();
            (network.accumulate(&x, &[2, 0]).unwrap().loss, network)
        };
        let network = run(&model).1;
        assert_eq!(network.plan.steps.len(), 8);
        let gradients = network.gradients().unwrap();
        for (index, node) in model.nodes.iter().enumerate() {
            for element in (0..node.weight.len()).step_by(5) {
                let loss_at = |distance| {
                    let mut model = model.clone();
                    model.nodes[index].weight[element] += distance;
                    run(&model).0
                };
                let exact = gradients[&format!("{index}.weight")][element];
                assert_abs_diff_eq!(exact, (loss_at(1e-6) - loss_at(-1e-6)) / 2e-6, epsilon = 1e-8);
            }
        }
    }
}
