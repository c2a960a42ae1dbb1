//! A network's weights and biases on its device.

use super::Model;
use super::plan::Plan;
use crate::device::{Array, Slice};
use crate::{Device, Real, Result};

/// All in one array, where the plan puts them, so that one launch updates them all.
pub struct Parameters<T: Real> {
    pub master: Array<T>,
    /// In 16 bits, the copy that the layers read. An update is mostly too small to change that by itself.
    pub rounded: Option<Array<T>>,
}

impl<T: Real> Parameters<T> {
    pub fn new(device: &Device, plan: &Plan, model: &Model) -> Result<Self> {
        let values = plan.parameters.pack(model, None)?;
        let rounded = device.precision().half().map(|_| device.zeros_in_precision(values.len()));
        let mut rounded = rounded.transpose()?;
        if let Some(rounded) = &mut rounded {
            rounded.all_mut().copy_from(&values)?;
            device.round(rounded.all_mut());
        }
        Ok(Self { master: device.adopt(values)?, rounded })
    }

    /// In the precision of the activations.
    pub fn in_precision(&self) -> Slice<'_, T> {
        self.rounded.as_ref().unwrap_or(&self.master).all()
    }
}
