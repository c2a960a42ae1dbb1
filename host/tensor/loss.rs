//! Softmax cross-entropy.

use super::{Element, Tensor, of_one};
use crate::Result;
use crate::device::Metrics;
use crate::error::require;
use crate::operands::LossOptions;

/// The result of [`cross_entropy`].
#[derive(Debug)]
#[non_exhaustive]
pub struct CrossEntropy<T: Element> {
    /// The mean over the batch.
    pub loss: f64,
    /// The gradient of that mean with respect to the logits.
    pub gradient: Tensor<T>,
}

/// The cross-entropy of the softmax of `[batch, classes]` logits, with one label for each row.
/// Large logits do not overflow.
pub fn cross_entropy<T: Element>(logits: &Tensor<T>, labels: &[u32]) -> Result<CrossEntropy<T>> {
    let (device, shape) = (logits.device(), logits.shape());
    require!(shape.len() == 2, "the logits have shape {shape:?}, but must be [batch, classes]");
    let (rows, classes) = (shape[0], shape[1]);
    require!(labels.len() == rows, "there are {} labels for {rows} rows of logits", labels.len());
    for (row, &label) in labels.iter().enumerate() {
        let known = (label as usize) < classes;
        require!(
            known,
            "row {row} has the label {label}, but the classes are 0 to {}",
            classes - 1
        );
    }
    let (labels, mut metrics) = (device.upload(labels)?, Metrics::new(device)?);
    let mean = LossOptions { scale: 1.0 / rows as f64, smoothing: 0.0 };
    let gradient = logits.output(shape, |gradient| {
        of_one(logits, gradient.all_mut(), |device, logits, gradient| {
            device.cross_entropy(logits, labels.all(), (mean, None), gradient, &mut metrics)
        })
    })?;
    Ok(CrossEntropy { loss: metrics.read()?.loss, gradient })
}
