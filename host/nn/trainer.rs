//! The training loop. The data stays on the device if it fits, and a step is one graph replay.

use std::collections::BTreeMap;
use std::fmt;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64;

use super::optimizer::check_rate;
use super::resident::{Exam, Resident};
use super::{Dataset, Model, Network, Optimizer, Recipe, Snapshot, Tensors};
use crate::device::{Array, LossScale, Replay, Score};
use crate::error::require;
use crate::operands::loss_scale;
use crate::{Device, Error, Real, Result, memory};

/// The fewest samples that [`Trainer::probe`] scores, if there are so many.
const PROBE_SAMPLES: usize = 64;

/// Trains a model on a data set. The same recipe on the same device gives the same bits.
pub struct Trainer<T: Real> {
    replay: Replay,
    recipe: Recipe,
    network: Network<T>,
    optimizer: Optimizer<T>,
    data: Resident<T>,
    /// The samples that are not held back.
    training: Vec<u32>,
    held_back: Option<Exam<T>>,
    /// This epoch's shuffle of `training`.
    order: Array<u32>,
    /// The same, on the host.
    shuffled: Vec<u32>,
    /// The epoch that `order` and the optimiser's rates are for.
    prepared: Option<usize>,
    /// The host's copy of the device's clock.
    steps_done: usize,
}

/// What a [`Trainer`] needs, beside its model and recipe, to go on as if it had never stopped.
/// Shuffles and dropout masks follow from the seed and the count of steps.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub steps_done: usize,
    /// The optimiser's state for each parameter, under PyTorch's name for it, such as `exp_avg`.
    pub moments: BTreeMap<&'static str, Tensors>,
    /// The totals of the epoch so far.
    pub metrics: Vec<f64>,
    /// In `f16`.
    pub loss_scale: Option<loss_scale::State>,
}

impl<T: Real> Trainer<T> {
    /// Copies `model` and moves `data` to `device`. Data that does not fit there is streamed, a
    /// batch at a time, with the same results.
    ///
    /// A model without class names takes the data set's, if there is one for each output. If both
    /// have names, they must agree.
    pub fn new(device: &Device, model: &Model, data: Dataset, recipe: &Recipe) -> Result<Self> {
        data.require_labels(&model.classes)?;
        check_rate(recipe.rate)?;
        let (training, held_back) = split(data.sample_count(), recipe)?;
        let recipe = Recipe { batch: recipe.batch.min(training.len()), ..recipe.clone() };
        let network = Network::new(device, model, recipe.batch)?;
        let mut network = (network.with_dropout_seed(recipe.seed))
            .with_batch_norm(recipe.batch_norm)
            .with_label_smoothing(recipe.label_smoothing)?;
        let frozen = model.frozen_nodes(&recipe.freeze)?;
        network.frozen = network.plan.steps.partition_point(|step| step.node < frozen);
        require!(
            !(recipe.flip || recipe.crop) || model.input.pixels() > 1,
            "only images can be flipped or cropped, and the model takes a vector"
        );
        network.outline.adopt_classes(&data);
        let period = training.len().div_ceil(recipe.batch);
        require!(
            u32::try_from(period.saturating_mul(recipe.epochs)).is_ok(),
            "{} epochs are past the limit of {} steps in a run",
            recipe.epochs,
            u32::MAX
        );
        let optimizer = Optimizer::with_period(&network, recipe.method, period)?
            .with_weight_decay(recipe.weight_decay)?
            .with_clip(recipe.clip.unwrap_or(f64::INFINITY))?;
        network.learning()?;
        Ok(Self {
            replay: Replay::default(),
            held_back: (!held_back.is_empty())
                .then(|| Exam::new(&network, held_back))
                .transpose()?,
            order: device.zeros(training.len())?,
            data: Resident::new(&network, data)?,
            shuffled: vec![],
            prepared: None,
            steps_done: 0,
            recipe,
            network,
            optimizer,
            training,
        })
    }

    /// The network as it has been trained so far.
    pub fn network(&self) -> &Network<T> {
        &self.network
    }

    /// Trains to the end of the current epoch, and tells how its batches were classified on the
    /// way. A loss that is no longer finite is [`Error::Numerical`]. After
    /// [`Error::OutOfMemory`], the next call goes on from the step that failed.
    pub fn run_epoch(&mut self) -> Result<Score> {
        self.run_steps(usize::MAX)
    }

    /// The score on the samples held back, if there are any.
    pub fn validate(&mut self) -> Result<Option<Score>> {
        self.held_back
            .as_mut()
            .map(|exam| exam.score(&mut self.network, &mut self.data))
            .transpose()
    }

    pub(crate) fn score(&mut self, exam: &mut Exam<T>, data: &mut Resident<T>) -> Result<Score> {
        exam.score(&mut self.network, data)
    }

    /// An exam on about a batch of training samples, from all over the data set.
    pub(crate) fn probe(&self) -> Result<Exam<T>> {
        let step = (self.training.len() / self.recipe.batch.max(PROBE_SAMPLES)).max(1);
        Exam::new(&self.network, self.training.iter().copied().step_by(step).collect())
    }

    /// The loss on a [`Trainer::probe`], with the weights as they are now.
    pub(crate) fn loss_on(&mut self, probe: &mut Exam<T>) -> Result<f64> {
        Ok(probe.score(&mut self.network, &mut self.data)?.loss)
    }

    /// That of a model that has learned only how common each class is.
    pub(crate) fn guessing_loss_on(&self, probe: &Exam<T>) -> Result<f64> {
        self.data.guessing_loss(probe)
    }

    pub(crate) fn steps_done(&self) -> usize {
        self.steps_done
    }

    pub(crate) fn steps_per_epoch(&self) -> usize {
        self.training.len().div_ceil(self.recipe.batch)
    }

    /// Makes up to `count` steps, not past the end of the epoch, and waits for them. The score is
    /// that of the epoch so far.
    pub(crate) fn run_steps(&mut self, count: usize) -> Result<Score> {
        let period = self.steps_per_epoch();
        let (epoch, first) = (self.steps_done / period, self.steps_done % period);
        require!(epoch < self.recipe.epochs, "all {} epochs are done", self.recipe.epochs);
        if self.prepared != Some(epoch) {
            self.prepare(epoch)?;
        }
        let end = period.min(first.saturating_add(count));
        for step in first..end {
            let start = step * self.recipe.batch;
            let rows = self.recipe.batch.min(self.training.len() - start);
            self.data.fetch(&self.shuffled[start..start + rows])?;
            self.step(rows)?;
        }
        let metrics = &mut self.network.learning()?.metrics;
        let score = if end == period { metrics.take()? } else { metrics.read()? };
        if !score.loss.is_finite() {
            let (loss, epoch) = (score.loss, epoch + 1);
            return Err(Error::Numerical(format!("the loss turned {loss} in epoch {epoch}")));
        }
        Ok(score)
    }

    fn prepare(&mut self, epoch: usize) -> Result<()> {
        let Recipe { seed, rate, schedule, epochs, .. } = self.recipe;
        let mut order = memory::collect(self.training.iter().copied())?;
        order.shuffle(&mut generator(seed, epoch + 1));
        self.order.all_mut().copy_from(&order)?;
        self.shuffled = order;
        let period = self.steps_per_epoch();
        let steps = epoch * period..(epoch + 1) * period;
        let rates: Vec<f64> =
            steps.map(|step| rate * schedule.factor(step, epochs * period)).collect();
        self.optimizer.set_rates((epoch * period) as u32, &rates)?;
        self.prepared = Some(epoch);
        Ok(())
    }

    /// Makes a step. One that fails leaves no trace, so it can be tried again.
    fn step(&mut self, rows: usize) -> Result<()> {
        // The short batch comes once an epoch, too seldom to be worth a graph of its own.
        let is_full = rows == self.recipe.batch;
        let Self { network, optimizer, data, order, recipe, replay, .. } = self;
        let can_stop_halfway = !(is_full && replay.is_recorded());
        let metrics = network.learning()?.metrics.slots.all();
        let metrics = can_stop_halfway.then(|| metrics.to_vec()).transpose()?;
        let buffers = can_stop_halfway.then(|| network.buffers.all().to_vec()).transpose()?;
        let device = network.device.clone();
        let mut work = || {
            let Network { activations, learning, .. } = &mut *network;
            let learning = learning.as_mut().expect("allocated with the trainer");
            let x = activations.get_mut(0, rows);
            let labels = learning.labels.all_mut().part(0..rows);
            let selection = data.selection(order.all(), recipe.batch, Some(recipe));
            device.gather(&data.stock, selection, &learning.clock, x, labels)?;
            network.backpropagate(rows)?;
            optimizer.queue(network)
        };
        let outcome = if is_full { replay.run(&device, work) } else { work() };
        // A recording that stopped halfway has counted samples too.
        network.clear_gradients();
        if let (Err(_), Some((metrics, buffers))) = (&outcome, metrics.zip(buffers)) {
            network.buffers.all_mut().copy_from(&buffers)?;
            network.learning()?.metrics.slots.all_mut().copy_from(&metrics)?;
        }
        outcome.inspect(|()| self.steps_done += 1)
    }

    /// Copies the run's state to the host.
    pub(crate) fn snapshot(&mut self) -> Result<Snapshot<T>> {
        let learning = self.network.learning()?;
        let metrics = learning.metrics.slots.all().to_vec()?;
        let loss_scale = learning.loss_scale.as_ref().map(LossScale::state).transpose()?;
        let Network { plan, outline, parameters, buffers, .. } = &self.network;
        let moments = self.recipe.method.moments().iter().zip(&self.optimizer.moments);
        let moments = moments.map(|(&name, array)| Ok((name, array.all().to_vec()?)));
        Ok(Snapshot {
            plan: plan.clone(),
            outline: outline.clone(),
            weights: [parameters.master.all().to_vec()?, buffers.all().to_vec()?],
            moments: moments.collect::<Result<_>>()?,
            steps_done: self.steps_done,
            metrics,
            loss_scale,
        })
    }

    /// Goes on from where a trainer with the same recipe and data left this model.
    pub(crate) fn restore(&mut self, progress: &Progress) -> Result<()> {
        let (Network { plan, outline, .. }, names) = (&self.network, self.recipe.method.moments());
        require!(progress.moments.keys().eq(names), "the state is another optimiser's");
        for (array, saved) in self.optimizer.moments.iter_mut().zip(progress.moments.values()) {
            array.all_mut().copy_from(&plan.parameters.pack(outline, Some(saved))?)?;
        }
        let learning = self.network.learning()?;
        learning.metrics.slots.all_mut().copy_from(&progress.metrics)?;
        if let Some((loss_scale, state)) = learning.loss_scale.as_mut().zip(progress.loss_scale) {
            loss_scale.set(state)?;
        }
        self.skip_to(progress.steps_done)
    }

    /// Counts `steps` as done.
    pub(crate) fn skip_to(&mut self, steps: usize) -> Result<()> {
        let last = self.recipe.epochs * self.steps_per_epoch();
        require!(steps <= last, "step {steps} is past the run's last, {last}");
        self.steps_done = steps;
        self.network.learning()?.clock.set(steps as u32)
    }
}

impl<T: Real> fmt::Debug for Trainer<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Trainer")
            .field("network", &self.network)
            .field("recipe", &self.recipe)
            .field("steps_done", &self.steps_done)
            .finish_non_exhaustive()
    }
}

/// Stream 0 splits the data, and stream `n` shuffles epoch `n`.
fn generator(seed: u64, stream: usize) -> Pcg64 {
    Pcg64::seed_from_u64(seed ^ (stream as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// The samples to train on, and those held back.
fn split(samples: usize, recipe: &Recipe) -> Result<(Vec<u32>, Vec<u32>)> {
    let share = recipe.validation;
    require!((0.0..1.0).contains(&share), "the validation share is {share}, not from 0 to below 1");
    let mut training = memory::collect(0..samples as u32)?;
    if share == 0.0 {
        return Ok((training, vec![]));
    }
    let held = ((samples as f64 * share).round() as usize).max(1);
    require!(held < samples, "holding back {share} of {samples} samples leaves none to train on");
    training.shuffle(&mut generator(recipe.seed, 0));
    let held_back = training.split_off(samples - held);
    Ok((training, held_back))
}
