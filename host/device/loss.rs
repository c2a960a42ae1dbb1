//! Softmax cross-entropy.

use super::storage::as_stored;
use super::{Array, Backend, Device, LossScale, Slice, SliceMut};
use crate::error::require;
use crate::geometry::element_count;
use crate::operands::LossOptions;
use crate::{Real, Result, cpu, ops};

/// Each block of the kernel adds to a slot of its own, so no sum depends on who runs first.
const SLOTS: usize = 512;

/// Running totals of [`Device::cross_entropy`], kept on the device between calls.
pub struct Metrics {
    /// `[slot][loss, right, samples]`.
    pub slots: Array<f64>,
}

/// How well some samples were classified.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Score {
    /// The mean cross-entropy.
    pub loss: f64,
    /// Samples whose label has the highest logit; among equal logits the first wins.
    pub right: usize,
    /// All samples.
    pub samples: usize,
}

impl Score {
    /// The share of samples classified rightly, from 0 to 1.
    pub fn accuracy(&self) -> f64 {
        self.right as f64 / self.samples as f64
    }
}

impl Metrics {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self { slots: device.zeros(3 * SLOTS)? })
    }

    /// Waits for the device and reads the totals so far.
    pub fn read(&self) -> Result<Score> {
        let slots = self.slots.all().to_vec()?;
        let total = |field: usize| slots[field..].iter().step_by(3).sum::<f64>();
        Ok(Score {
            loss: total(0) / total(2),
            right: total(1) as usize,
            samples: total(2) as usize,
        })
    }

    /// Reads the totals and starts again from zero.
    pub fn take(&mut self) -> Result<Score> {
        let score = self.read()?;
        self.slots.all_mut().copy_from(&[0.0; 3 * SLOTS])?;
        Ok(score)
    }
}

impl Device {
    /// Adds each row of `logits` to the metrics, and writes
    /// `gradient = scale · ∂(row's loss)/∂logits`, times any loss scale. A label that is no class makes the loss NaN.
    pub(crate) fn cross_entropy<T: Real>(
        &self,
        logits: Slice<T>,
        labels: Slice<u32>,
        (options, loss_scale): (LossOptions<f64>, Option<&LossScale>),
        gradient: SliceMut<T>,
        metrics: &mut Metrics,
    ) -> Result<()> {
        let (len, rows) = (element_count("the logits", &[logits.len()])?, labels.len());
        require!(len > 0 && len.is_multiple_of(rows), "{len} logits do not suit {rows} labels");
        require!(gradient.len() == len, "{} gradients do not suit {len} logits", gradient.len());
        match &self.backend {
            Backend::Kernels(gpu) => as_stored!(logits on gpu => {
                let (labels, totals) = (labels.on(gpu)?, metrics.slots.all_mut().on(gpu)?);
                let options = (options, loss_scale.map(|scale| scale.states.all().on(gpu)).transpose()?);
                ops::train::cross_entropy(gpu, logits, labels, options, gradient.stored_on(gpu)?, totals)
            }),
            Backend::Cpu => {
                let (logits, labels) = (logits.on_host()?, labels.on_host()?);
                let totals = metrics.slots.all_mut().on_host()?;
                let factor =
                    loss_scale.map_or(Ok(1.0), |scale| scale.state().map(|[scale, _]| scale))?;
                let (scale, smoothing) =
                    (T::of(options.scale * f64::from(factor)), T::of(options.smoothing));
                let options = LossOptions { scale, smoothing };
                cpu::loss::cross_entropy(logits, labels, options, gradient.on_host()?, totals);
                Ok(())
            }
        }
    }
}
