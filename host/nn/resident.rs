//! A data set that stays on a device or is streamed to it, and a network's answers for it.

use super::network::Pass;
use super::{Dataset, Network, Recipe, Samples, Shape};
use crate::device::{Array, Clock, Metrics, Score, Slice, Stock};
use crate::geometry::MAX_ELEMENTS;
use crate::operands::{Augment, LossOptions, Selection};
use crate::real::sealed::Storable;
use crate::{Device, Error, Real, Result, memory};

/// A data set on a device, prepared for one network.
pub struct Resident<T: Real> {
    /// All samples or, if they are streamed, one batch.
    pub(super) stock: Stock<T>,
    /// The position of each of those samples' own logit; zeros if the data set has no labels.
    labels: Array<u32>,
    shape: Shape,
    streamed: Option<Streamed>,
}

/// A data set that is too large for the device, or for one tensor.
struct Streamed {
    /// Elements of the stock's type.
    samples: Box<dyn Bytes>,
    labels: Vec<u32>,
    /// The numbers from zero, for a batch.
    in_turn: Array<u32>,
}

trait Bytes: Send + Sync {
    fn bytes(&self) -> &[u8];
}

impl<S: Storable> Bytes for Vec<S> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

/// Puts values on a device or, failing that, makes room there for `window` of them and keeps them.
fn placed<S: Storable>(
    device: &Device,
    values: Vec<S>,
    window: usize,
    kept: &mut Option<Box<dyn Bytes>>,
) -> Result<Array<S>> {
    if device.gpu().is_none() || values.len() <= window {
        return device.adopt(values);
    }
    match (values.len() <= MAX_ELEMENTS).then(|| device.upload(&values)) {
        None | Some(Err(Error::OutOfMemory { on_host: false, .. })) => {
            *kept = Some(Box::new(values));
            device.zeros(window)
        }
        Some(uploaded) => uploaded,
    }
}

/// Copies the rows of `all` with these indices, each `len` long, to the start of `window`.
fn copy_rows<S: Storable>(
    all: &[u8],
    indices: &[u32],
    len: usize,
    window: &mut Array<S>,
) -> Result<()> {
    let (all, mut rows) = (bytemuck::cast_slice(all), memory::with_capacity(indices.len() * len)?);
    indices.iter().for_each(|&index| rows.extend_from_slice(&all[index as usize * len..][..len]));
    window.all_mut().part(0..rows.len()).copy_from(&rows)
}

impl<T: Real> Resident<T> {
    /// Takes the data set, so that on the CPU its pixels are never in memory twice.
    pub fn new(network: &Network<T>, data: Dataset) -> Result<Self> {
        let Network { device, outline: model, capacity, .. } = network;
        let (data, shape) = (data.reshaped(model.input)?, model.input);
        let labels = match &data.labels {
            Some(labels) => network.logit_positions(labels)?,
            None => vec![0; data.sample_count()],
        };
        let (window, mut kept) = (capacity * shape.elements(), None);
        let stock = match data.samples {
            Samples::Pixels(pixels) => {
                let mut pairs = model.normalization();
                if pairs.iter().all(|pair| *pair == pairs[0]) {
                    pairs.truncate(1);
                }
                let pairs = pairs.into_iter().flat_map(|(mean, std)| [T::of(mean), T::of(std)]);
                let normalisation = device.adopt(pairs.collect())?;
                Stock::Pixels { pixels: placed(device, pixels, window, &mut kept)?, normalisation }
            }
            Samples::F32(values) => {
                Stock::Values(placed(device, converted(values)?, window, &mut kept)?)
            }
            Samples::F64(values) => {
                Stock::Values(placed(device, converted(values)?, window, &mut kept)?)
            }
        };
        let Some(samples) = kept else {
            return Ok(Self { stock, labels: device.adopt(labels)?, shape, streamed: None });
        };
        let in_turn = device.adopt((0..*capacity as u32).collect())?;
        let streamed = Some(Streamed { samples, labels, in_turn });
        Ok(Self { stock, labels: device.zeros(*capacity)?, shape, streamed })
    }

    pub fn sample_count(&self) -> usize {
        self.streamed.as_ref().map_or(self.labels.len(), |streamed| streamed.labels.len())
    }

    /// The loss on an exam's samples of always answering with each class's share of the data.
    pub(super) fn guessing_loss(&self, exam: &Exam<T>) -> Result<f64> {
        let labels = match &self.streamed {
            Some(streamed) => &streamed.labels,
            None => &self.labels.all().to_vec()?,
        };
        let mut counts = vec![0.0; labels.iter().max().map_or(0, |&last| last as usize + 1)];
        labels.iter().for_each(|&label| counts[label as usize] += 1.0);
        let loss =
            |&sample: &u32| (labels.len() as f64 / counts[labels[sample as usize] as usize]).ln();
        Ok(exam.indices.iter().map(loss).sum::<f64>() / exam.indices.len() as f64)
    }

    /// Brings the samples of the next batch to the device, unless all are there.
    pub(super) fn fetch(&mut self, indices: &[u32]) -> Result<()> {
        let Some(Streamed { samples, labels, .. }) = &self.streamed else { return Ok(()) };
        let (samples, len) = (samples.bytes(), self.shape.elements());
        match &mut self.stock {
            Stock::Pixels { pixels, .. } => copy_rows(samples, indices, len, pixels)?,
            Stock::Values(values) => copy_rows(samples, indices, len, values)?,
        }
        copy_rows(labels.bytes(), indices, 1, &mut self.labels)
    }

    /// The batches of `order`, or the one just fetched: as they are, or as a `recipe` augments
    /// them.
    pub(super) fn selection<'a>(
        &'a self,
        order: Slice<'a, u32>,
        batch: usize,
        recipe: Option<&Recipe>,
    ) -> Selection<Slice<'a, u32>> {
        let (seed, flips, crops) = recipe.map_or((0, false, false), |r| (r.seed, r.flip, r.crop));
        let Shape { channels, height, width } = self.shape;
        let reach = [height, width].map(|side| if crops { (side as u32 + 4) / 8 } else { 0 });
        let augment = Augment::new([channels, height, width], reach, flips, seed);
        let fetched = self.streamed.as_ref().map(|streamed| streamed.in_turn.all());
        let (order, batch) = fetched.map_or((order, batch), |order| (order, order.len()));
        Selection { order, batch, labels: self.labels.all(), augment }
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
    /// The same, on the host.
    indices: Vec<u32>,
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
            samples: device.upload(&samples)?,
            indices: samples,
            labels: device.zeros(*capacity)?,
            unused_gradient: device
                .zeros_in_precision(capacity * outline.output_shape().elements())?,
            metrics: Metrics::new(device)?,
            clock: Clock::new(device)?,
        })
    }

    /// All of `data`, in order.
    pub fn whole(network: &Network<T>, data: &Resident<T>) -> Result<Self> {
        Self::new(network, (0..data.sample_count() as u32).collect())
    }

    /// Scores the samples. The host waits for the device only at the end.
    pub fn score(&mut self, network: &mut Network<T>, data: &mut Resident<T>) -> Result<Score> {
        self.score_each(network, data, &mut |_, _| Ok(()))
    }

    /// Scores the samples, and shows `after_batch` the network and the number of rows it holds.
    pub fn score_each(
        &mut self,
        network: &mut Network<T>,
        data: &mut Resident<T>,
        after_batch: &mut dyn FnMut(&Network<T>, usize) -> Result<()>,
    ) -> Result<Score> {
        let outcome = self.count(network, data, after_batch);
        // Taken even after a failure, so that the next score starts from zero.
        outcome.and(self.metrics.take())
    }

    fn count(
        &mut self,
        network: &mut Network<T>,
        data: &mut Resident<T>,
        after_batch: &mut dyn FnMut(&Network<T>, usize) -> Result<()>,
    ) -> Result<()> {
        let (device, samples) = (network.device.clone(), self.samples.len());
        for first in (0..samples).step_by(network.capacity) {
            let rows = network.capacity.min(samples - first);
            data.fetch(&self.indices[first..first + rows])?;
            let selection =
                data.selection(self.samples.all().part(first..first + rows), rows, None);
            let (x, labels) = (network.input_mut(rows), self.labels.all_mut().part(0..rows));
            device.gather(&data.stock, selection, &self.clock, x, labels)?;
            network.forward(rows, Pass::Predict)?;
            let logits = network.activation(network.plan.output(), rows);
            let gradient = self.unused_gradient.all_mut().part(0..logits.len());
            let labels = self.labels.all().part(0..rows);
            let plain = (LossOptions { scale: 1.0, smoothing: 0.0 }, None);
            device.cross_entropy(logits, labels, plain, gradient, &mut self.metrics)?;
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
        let mut data = Resident::new(self, data)?;
        Exam::whole(self, &data)?.score(self, &mut data)
    }
}
