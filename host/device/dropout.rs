//! Inverted dropout.

use super::storage::as_stored;
use super::{Backend, Clock, Device, SliceMut};
use crate::error::require;
use crate::geometry::element_count;
use crate::operands::Mask;
use crate::{Real, Result, cpu, ops};

impl Device {
    /// Zeroes the values that `mask` drops and scales up the others. It is its own gradient.
    pub(crate) fn dropout<T: Real>(
        &self,
        mask: Mask,
        clock: &Clock,
        values: SliceMut<T>,
    ) -> Result<()> {
        require!(element_count("dropout's input", &[values.len()])? > 0, "dropout has no input");
        match &self.backend {
            Backend::Kernels(gpu) => as_stored!(values on gpu => {
                ops::train::dropout(gpu, mask, clock.copies.all().on(gpu)?, values)
            }),
            Backend::Cpu => {
                cpu::dropout::dropout(mask, clock.copies.all().on_host()?[0], values.on_host()?);
                Ok(())
            }
        }
    }
}
