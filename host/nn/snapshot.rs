//! A run's state as the device holds it. Putting that in PyTorch's layouts takes long, so it is left to
//! whoever saves it.

use std::collections::BTreeMap;

use super::{Model, Plan, Progress};
use crate::operands::loss_scale;
use crate::{Real, Result};

pub struct Snapshot<T> {
    pub(super) plan: Plan,
    pub(super) outline: Model,
    /// The parameters and the buffers.
    pub(super) weights: [Vec<T>; 2],
    pub(super) moments: Vec<(&'static str, Vec<T>)>,
    pub(super) steps_done: usize,
    pub(super) metrics: Vec<f64>,
    pub(super) loss_scale: Option<loss_scale::State>,
}

impl<T: Real> Snapshot<T> {
    /// The key of a tensor that holds NaN or an infinity.
    pub fn tensor_not_finite(&self) -> Result<Option<String>> {
        if self.weights.iter().flatten().all(|weight| weight.is_finite()) {
            return Ok(None);
        }
        let weights = self.weights.each_ref().map(Vec::as_slice);
        Ok(self.plan.filled(&self.outline, weights)?.tensor_not_finite())
    }

    pub fn unpack(self) -> Result<(Model, Progress)> {
        let Self { plan, outline, weights: [parameters, buffers], steps_done, metrics, .. } = self;
        let model = plan.filled(&outline, [&parameters, &buffers])?;
        drop(parameters);
        let mut moments = BTreeMap::new();
        for (name, values) in self.moments {
            moments.insert(name, plan.parameters.unpack(&outline, &values, T::widened)?);
        }
        Ok((model, Progress { steps_done, moments, metrics, loss_scale: self.loss_scale }))
    }
}
