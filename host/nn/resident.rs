//! A data set that stays on a device, and a network's answers for it.

use super::network::Pass;
use super::{Dataset, Network, Samples};
use crate::device::{Array, Clock, Metrics, Score, Slice, Stock};
use crate::operands::Selection;
use crate::{Real, Result, memory};

/// A data set on a device, prepared for one network.
pub struct Resident<T: Real> {
    pub(super) stock: Stock<T>,
    /// The position of each sample's own logit; zeros if the data set has no labels.
    labels: Array<u32>,
}

impl<T: Real> Resident<T> {
    /// Takes the data set, so that on the CPU its pixels are never in memory twice.
    pub fn new(network: &Network<T>, data: Dataset) -> Result<Self> {
        let (device, model) = (&network.device, &network.outline);
        let data = data.reshaped(model.input)?;
        let labels = match &data.labels {
            Some(labels) => network.logit_positions(labels)?,
            None => vec![0; data.sample_count()],
        };
        let stock = match data.samples {
            Samples::Pixels(pixels) => {
                let mut pairs = model.normalization();
                if pairs.iter().all(|pair| *pair == pairs[0]) {
                    pairs.truncate(1);
                }
                let pairs = pairs.into_iter().flat_map(|(mean, std)| [T::of(mean), T::of(std)]);
                let normalisation = device.adopt(pairs.collect())?;
                Stock::Pixels { pixels: device.adopt(pixels)?, normalisation }
            }
            Samples::F32(values) => Stock::Values(device.adopt(converted(values)?)?),
            Samples::F64(values) => Stock::Values(device.adopt(converted(values)?)?),
        };
        Ok(Self { stock, labels: device.adopt(labels)? })
    }

    pub fn sample_count(&self) -> usize {
        self.labels.len()
    }

    pub(super) fn selection<'a>(
        &'a self,
        order: Slice<'a, u32>,
        batch: usize,
    ) -> Selection<Slice<'a, u32>> {
        Selection { order, batch, labels: self.labels.all() }
    }
}

/// The values as `T`; where they lie, if they are that already.
fn converted<S: Real, T: Real>(values: Vec<S>) -> Result<Vec<T>> {
    if S::DTYPE == T::DTYPE {
        return Ok(bytemuck::allocation::cast_vec(values));
    }
    memory::collect(values.into_iter().map(|value| T::of(value.widened())))
}

/// Some samples of a [`Resident`] data set to score a network on, as often as wanted.
pub struct Exam<T: Real> {
    samples: Array<u32>,
    labels: Array<u32>,
    /// The loss always writes a gradient; here nothing reads it.
    unused_gradient: Array<T>,
    metrics: Metrics,
    /// Never advances.
    clock: Clock,
}

impl<T: Real> Exam<T> {
    pub fn new(network: &Network<T>, samples: Vec<u32>) -> Result<Self> {
        let Network { device, capacity, outline, .. } = network;
        Ok(Self {
            samples: device.adopt(samples)?,
            labels: device.zeros(*capacity)?,
            unused_gradient: device.zeros(capacity * outline.output_shape().elements())?,
            metrics: Metrics::new(device)?,
            clock: Clock::new(device)?,
        })
    }

    /// All of `data`, in order.
    pub fn whole(network: &Network<T>, data: &Resident<T>) -> Result<Self> {
        Self::new(network, (0..data.sample_count() as u32).collect())
    }

    /// Scores the samples. The host waits for the device only at the end.
    pub fn score(&mut self, network: &mut Network<T>, data: &Resident<T>) -> Result<Score> {
        self.score_each(network, data, &mut |_, _| Ok(()))
    }

    /// Scores the samples, and shows `after_batch` the network and the number of rows it holds.
    pub fn score_each(
        &mut self,
        network: &mut Network<T>,
        data: &Resident<T>,
        after_batch: &mut dyn FnMut(&Network<T>, usize) -> Result<()>,
    ) -> Result<Score> {
        let outcome = self.count(network, data, after_batch);
        // Taken even after a failure, so that the next score starts from zero.
        outcome.and(self.metrics.take())
    }

    fn count(
        &mut self,
        network: &mut Network<T>,
        data: &Resident<T>,
        after_batch: &mut dyn FnMut(&Network<T>, usize) -> Result<()>,
    ) -> Result<()> {
        let (device, samples) = (network.device.clone(), self.samples.len());
        for first in (0..samples).step_by(network.capacity) {
            let rows = network.capacity.min(samples - first);
            let selection = data.selection(self.samples.all().part(first..first + rows), rows);
            let (x, labels) = (network.input_mut(rows), self.labels.all_mut().part(0..rows));
            device.gather(&data.stock, selection, &self.clock, x, labels)?;
            network.forward(rows, Pass::Predict)?;
            let logits = network.activation(network.plan.output(), rows);
            let gradient = self.unused_gradient.all_mut().part(0..logits.len());
            let labels = self.labels.all().part(0..rows);
            device.cross_entropy(logits, labels, T::one(), gradient, &mut self.metrics)?;
            after_batch(network, rows)?;
        }
        Ok(())
    }
}

impl<T: Real> Network<T> {
    /// The loss and the accuracy on a labelled data set, without dropout. If both the data set and
    /// the model name their classes, the names must agree.
    pub fn evaluate(&mut self, data: Dataset) -> Result<Score> {
        data.require_labels(&self.outline.classes)?;
        let data = Resident::new(self, data)?;
        Exam::whole(self, &data)?.score(self, &data)
    }
}
