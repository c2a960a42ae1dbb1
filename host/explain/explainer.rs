//! A network that explains its answers.

use std::borrow::Cow;
use std::fmt;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use rayon::prelude::*;

use super::propagate::{Scratch, StepBack};
use super::stage::{self, Stage};
use super::{Composite, Rule};
use crate::device::{Array, PREDICTED, Replay, Slice, SliceMut};
use crate::error::require;
use crate::geometry::Rearrangement;
use crate::nn::{Deltas, Flowing, Init, Model, Network, Pass, Shape, TensorId};
use crate::tensor::Tensor;
use crate::{Device, Real, Result, memory};

/// Explains a [`Model`]'s answers on a [`Device`], by Layer-wise Relevance Propagation.
///
/// ```
/// use warpsmith::{Device, Explainer, Init, Model, Shape};
///
/// let mut model = Model::sequential(Shape::new(1, 4, 4), "conv:2:k3,relu,flatten,dense:3")?;
/// model.initialize(Init::He, 1)?;
/// let mut explainer = Explainer::<f64>::new(&Device::cpu(), &model, &"lrp0".parse()?, 1)?;
/// let why = explainer.explain(&[0.5; 16], None)?;
///
/// // The biases are zero, so the pixels account for the whole logit.
/// let total: f64 = why.relevance.iter().sum();
/// assert!((total - why.logits[why.targets[0]]).abs() < 1e-12);
/// # Ok::<(), warpsmith::Error>(())
/// ```
pub struct Explainer<T: Real> {
    device: Device,
    pub(super) network: Network<T>,
    /// The model without its weights.
    outline: Model,
    capacity: usize,
    /// One for each step that relevance reaches, last to first.
    stages: Vec<Stage<T>>,
    is_gradient: bool,
    relevance: Deltas<T>,
    scratch: Scratch<T>,
    /// For each sample, the position of the logit to explain or [`PREDICTED`], and what it came to.
    asked: Array<u32>,
    chosen: Array<u32>,
    /// What `asked` starts with. To copy it there again would wait for the device.
    last_asked: Vec<u32>,
    /// Samples on their way in and maps on their way out, in PyTorch's layout.
    channels_first: Array<T>,
    /// The size of the last batch, and its pass as a graph once that size has come twice.
    last: Option<(usize, Replay)>,
}

/// What [`Explainer::explain`] found, sample after sample.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Explanation<T> {
    /// The network's outputs.
    pub logits: Vec<T>,
    /// The class that was explained.
    pub targets: Vec<usize>,
    /// What each input value contributed to that class's logit, in the input's layout.
    pub relevance: Vec<T>,
}

/// What became of one sample's relevance in one layer.
#[derive(Clone, Debug)]
pub struct Account {
    pub key: String,
    pub layer: String,
    pub rule: Option<Rule>,
    /// By the bias and the stabiliser. It is negative where they spoke against the target.
    pub absorbed: f64,
    /// What goes on towards the input, in this branch and all others.
    pub kept: f64,
}

impl<T: Real> Explainer<T> {
    /// Copies `model` to `device` and prepares its weights for the rules, with room for `batch`
    /// samples at once. Calls may bring any number of samples. Batch norms are folded first.
    pub fn new(
        device: &Device,
        model: &Model,
        composite: &Composite,
        batch: usize,
    ) -> Result<Self> {
        let mut model = Cow::Borrowed(model);
        if model.can_fold() {
            model.to_mut().fold_batch_norms()?;
        }
        let (network, model) =
            (Network::made_for(Flowing::Relevance, device, &model, batch)?, &*model);
        let stages = stage::prepare(device, &network, model, batch, composite)?;
        let walk = Vec::from_iter(stages.iter().map(|stage| &stage.visit));
        let lengths = network.plan().shapes.iter().map(|shape| batch * shape.elements());
        Ok(Self {
            is_gradient: composite.is_gradient(),
            relevance: network.deltas_for(&walk)?,
            stages,
            scratch: Scratch::new(device, lengths.max().unwrap_or(0))?,
            asked: device.filled(batch, PREDICTED)?,
            chosen: device.zeros(batch)?,
            last_asked: vec![PREDICTED; batch],
            channels_first: device.zeros(batch * model.input.elements())?,
            last: None,
            device: device.clone(),
            outline: model.without_weights(),
            capacity: batch,
            network,
        })
    }

    /// Changes the rules, which costs less than a new explainer.
    pub fn set_composite(&mut self, composite: &Composite) -> Result<()> {
        let Self { device, network, outline, capacity, .. } = self;
        self.stages = stage::prepare(device, network, outline, *capacity, composite)?;
        self.is_gradient = composite.is_gradient();
        self.last = None;
        Ok(())
    }

    /// Explains the samples in `x`, which are normalised and in PyTorch's layout. `targets` has a
    /// class for each; without it, each sample's predicted class is explained.
    ///
    /// A sample that holds NaN or an infinity is no error. It spoils its own results alone.
    ///
    /// On a GPU, batches of one size in a row are replayed as a CUDA graph from the third on.
    pub fn explain(&mut self, x: &[T], targets: Option<&[usize]>) -> Result<Explanation<T>> {
        let mut relevance = memory::zeros(x.len())?;
        // The system maps each new page at its first use. That can take longer than the pass, so it
        // is done on all cores while the GPU works, and not during the copy.
        let touch =
            |maps: &mut [T]| maps.par_chunks_mut(1 << 18).for_each(|part| part.fill(T::nan()));
        let found = self.explain_slices(x, targets, &mut relevance, touch)?;
        Ok(Explanation { relevance, ..found })
    }

    /// As [`Explainer::explain`], into the caller's `relevance`. `meanwhile` gets each batch's part
    /// of it while the device works.
    pub(crate) fn explain_slices(
        &mut self,
        x: &[T],
        targets: Option<&[usize]>,
        relevance: &mut [T],
        meanwhile: fn(&mut [T]),
    ) -> Result<Explanation<T>> {
        let asked = self.positions(self.network.count_samples(x)?, targets)?;
        let (input, plan) = (self.outline.input, self.network.plan());
        let (output, mut found) = (plan.shapes[plan.output()], Explanation::default());
        let batch_len = self.capacity * input.elements();
        let batches = x.chunks(batch_len).zip(relevance.chunks_mut(batch_len));
        for ((x, maps), asked) in batches.zip(asked.chunks(self.capacity)) {
            let rows = self.load(x, asked)?;
            self.queue_or_replay(rows)?;
            meanwhile(maps);
            memory::append(&mut found.logits, &self.network.read_logits(rows)?)?;
            let chosen = self.chosen.all().part(0..rows).to_vec()?;
            found.targets.extend(chosen.iter().map(|&position| class_at(position, output)));
            self.read_relevance(rows, maps)?;
        }
        Ok(found)
    }

    /// As [`Explainer::explain`], on tensors of the explainer's device, whose first axis counts the
    /// samples. It overwrites `logits` and `relevance`, and waits for the device only to hand it
    /// other `targets` than the last batch had.
    pub fn explain_into(
        &mut self,
        x: &Tensor<T>,
        targets: Option<&[usize]>,
        logits: &mut Tensor<T>,
        relevance: &mut Tensor<T>,
    ) -> Result<()> {
        let (input, plan) = (self.outline.input, self.network.plan());
        let (last, samples) = (plan.output(), x.shape().first().copied().unwrap_or(1));
        let output = plan.shapes[last];
        for (name, tensor, sample) in [
            ("x", x, input),
            ("logits", logits, self.outline.output_shape()),
            ("relevance", relevance, input),
        ] {
            require!(
                samples.checked_mul(sample.elements()) == Some(tensor.all().len()),
                "{name} has shape {:?}, but must hold {samples} samples of shape {sample}",
                tensor.shape()
            );
            let is_here = tensor.device().is_same_as(&self.device);
            require!(is_here, "{name} is not on the explainer's device");
        }
        let asked = self.positions(samples, targets)?;
        for (asked, first) in asked.chunks(self.capacity).zip((0..).step_by(self.capacity)) {
            let rows = self.ask(asked)?;
            let part = |shape: Shape| first * shape.elements()..(first + rows) * shape.elements();
            let Self { device, network, .. } = self;
            to_channels_last(device, input, x.all().part(part(input)), network.input_mut(rows))?;
            self.queue_or_replay(rows)?;
            let (found, maps) = (self.network.activation(last, rows), self.relevance.get(0, rows));
            to_channels_first(&self.device, output, found, logits.all_mut().part(part(output)))?;
            to_channels_first(&self.device, input, maps, relevance.all_mut().part(part(input)))?;
        }
        Ok(())
    }

    /// The position of each sample's target among its logits.
    fn positions(&self, samples: usize, targets: Option<&[usize]>) -> Result<Vec<u32>> {
        let Some(targets) = targets else { return Ok(vec![PREDICTED; samples]) };
        require!(
            targets.len() == samples,
            "there are {} targets for {samples} samples",
            targets.len()
        );
        let position = |&target: &usize| {
            let last = self.outline.output_shape().elements() - 1;
            require!(
                target <= last,
                "the target {target} is out of range: classes are 0 to {last}"
            );
            Ok(self.network.plan().logit_position(target) as u32)
        };
        targets.iter().map(position).collect()
    }

    /// Sets the targets of the next pass, and counts them.
    fn ask(&mut self, asked: &[u32]) -> Result<usize> {
        if !self.last_asked.starts_with(asked) {
            self.last_asked.clear();
            self.asked.all_mut().part(0..asked.len()).copy_from(asked)?;
            self.last_asked.extend(asked);
        }
        Ok(asked.len())
    }

    fn load(&mut self, x: &[T], asked: &[u32]) -> Result<usize> {
        let rows = self.ask(asked)?;
        self.channels_first.all_mut().part(0..x.len()).copy_from(x)?;
        let x = self.channels_first.all().part(0..x.len());
        to_channels_last(&self.device, self.outline.input, x, self.network.input_mut(rows))?;
        Ok(rows)
    }

    /// Recording costs more than a pass, so a size that comes once is not recorded.
    fn queue_or_replay(&mut self, rows: usize) -> Result<()> {
        let (outcome, replay) = match self.last.take() {
            Some((size, mut replay)) if size == rows => {
                (replay.run(&self.device.clone(), || self.queue(rows)), replay)
            }
            _ => (self.queue(rows), Replay::default()),
        };
        self.last = Some((rows, replay));
        outcome
    }

    /// Queues one explanation of the loaded samples: the forward pass, the choice of targets and
    /// the way back. It neither allocates nor waits, so it can be replayed as a graph.
    pub(crate) fn queue(&mut self, rows: usize) -> Result<()> {
        self.queue_seed(rows)?;
        (0..self.stages.len()).try_for_each(|index| self.queue_step(index, rows))
    }

    fn queue_seed(&mut self, rows: usize) -> Result<()> {
        self.network.forward(rows, Pass::Record)?;
        let output = self.network.plan().output();
        let logits = self.network.activation(output, rows);
        let (asked, chosen) = (self.asked.all().part(0..rows), self.chosen.all_mut().part(0..rows));
        let seed = self.relevance.get_mut(output, rows);
        self.device.seed_relevance(logits, asked, chosen, seed)
    }

    fn queue_step(&mut self, index: usize, rows: usize) -> Result<()> {
        let Self { device, network, stages, relevance, scratch, .. } = self;
        let stage = &stages[index];
        if self.is_gradient {
            return network.pass_gradient(&stage.visit, rows, Pass::Record, relevance);
        }
        if stage.recomputes {
            scratch.recompute(network, stage.visit.step, rows)?;
        }
        StepBack { device, network, stage, rows }.relevance(relevance, scratch)
    }

    /// The input's relevance from the last explanation, in PyTorch's layout.
    fn read_relevance(&mut self, rows: usize, maps: &mut [T]) -> Result<()> {
        let input = self.outline.input;
        let used = || 0..rows * input.elements();
        let rearranged = self.channels_first.all_mut().part(used());
        to_channels_first(&self.device, input, self.relevance.get(0, rows), rearranged)?;
        self.channels_first.all().part(used()).copy_to(maps)
    }

    /// Explains one sample a step at a time, from the logit back, and adds up what each passes on.
    pub(crate) fn accounts(&mut self, x: &[T], target: usize) -> Result<Vec<Account>> {
        let asked = self.positions(self.network.count_samples(x)?, Some(&[target]))?;
        self.load(x, &asked)?;
        self.queue_seed(1)?;
        // The relevance in each tensor that has yet to pass it on.
        let output = self.network.plan().output();
        let mut held = vec![0.0; output + 1];
        held[output] = self.total(output)?;
        let mut accounts = vec![];
        for index in 0..self.stages.len() {
            let before: f64 = held.iter().sum();
            self.queue_step(index, 1)?;
            let visit = &self.stages[index].visit;
            let step = &self.network.plan().steps[visit.step];
            held[visit.step + 1] = 0.0;
            for arrival in visit.arrivals() {
                held[arrival.tensor] = self.total(arrival.tensor)?;
            }
            let (node, kept) = (&self.outline.nodes[step.node], held.iter().sum());
            let (key, layer, rule) =
                (node.key.clone(), node.layer.to_string(), self.stages[index].rule);
            accounts.push(Account { key, layer, rule, absorbed: before - kept, kept });
        }
        Ok(accounts)
    }

    fn total(&self, tensor: TensorId) -> Result<f64> {
        let values = self.relevance.get(tensor, 1).to_vec()?;
        Ok(values.into_iter().map(T::widened).sum())
    }

    /// An explainer by `epsilon-plus-flat` for `model` with seeded random weights, and `batch` random
    /// pictures. A smaller batch from the same seed has the first of these pictures.
    pub(crate) fn random(
        device: &Device,
        mut model: Model,
        batch: usize,
        seed: u64,
    ) -> Result<(Self, Vec<T>)> {
        model.initialize(Init::He, seed)?;
        let explainer = Self::new(device, &model, &"epsilon-plus-flat".parse()?, batch)?;
        let pixels = Pcg64::seed_from_u64(seed).random_iter().map(|pixel: f32| T::of(pixel.into()));
        Ok((explainer, pixels.take(batch * model.input.elements()).collect()))
    }
}

impl<T: Real> fmt::Debug for Explainer<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Explainer").field("network", &self.network).finish_non_exhaustive()
    }
}

fn to_channels_last<T: Real>(
    on: &Device,
    sample: Shape,
    x: Slice<T>,
    y: SliceMut<T>,
) -> Result<()> {
    let shape = [x.len() / sample.elements(), sample.channels, sample.height, sample.width];
    on.rearrange(&Rearrangement::to_channels_last(shape, false), x, y)
}

fn to_channels_first<T: Real>(
    on: &Device,
    sample: Shape,
    x: Slice<T>,
    y: SliceMut<T>,
) -> Result<()> {
    let shape = [x.len() / sample.elements(), sample.height, sample.width, sample.channels];
    on.rearrange(&Rearrangement::to_channels_first(shape, false), x, y)
}

/// The class whose logit lies at this position of an output that has its channels last.
fn class_at(position: u32, output: Shape) -> usize {
    let position = position as usize;
    position % output.channels * output.pixels() + position / output.channels
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;
    use crate::real::widened;

    /// Its biases are zero, so the stabilisers alone can absorb anything.
    #[test]
    fn the_benchmarks_resnet_conserves_its_logit_through_every_block() {
        let model = crate::files::model::resnet18().unwrap();
        let (mut explainer, x) = Explainer::<f32>::random(&Device::cpu(), model, 1, 7).unwrap();
        assert_eq!(explainer.outline.parameter_count(), 11_678_912);
        let Explanation { logits, targets, relevance } = explainer.explain(&x, None).unwrap();
        let total: f64 = widened(&relevance).iter().sum();
        assert_relative_eq!(total, logits[targets[0]].into(), max_relative = 1e-3);

        let accounts = explainer.accounts(&x, targets[0]).unwrap();
        assert_eq!(accounts.len(), 23);
        for account in accounts {
            assert_relative_eq!(account.kept, total, max_relative = 1e-3);
        }
    }
}
