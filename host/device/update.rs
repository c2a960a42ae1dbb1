//! The optimisers' update, and the clock that it advances.

use super::{Array, Backend, Device, Slice, SliceMut};
use crate::error::require;
use crate::operands::{Moments, Update};
use crate::{Real, Result, cpu, ops};

/// The most blocks in an update's launch.
const CLOCK_COPIES: usize = 1024;

/// The number of updates so far. It lives on the device, so that replaying one graph makes
/// different steps: the batch, the dropout masks and the rate all follow from it.
pub struct Clock {
    /// Each block of an update reads and advances its own copy, which needs no launch of its own
    /// and cannot race. Other operations read the first.
    pub(super) copies: Array<u32>,
}

impl Clock {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self { copies: device.zeros(CLOCK_COPIES)? })
    }

    pub fn set(&mut self, steps: u32) -> Result<()> {
        self.copies.all_mut().copy_from(&[steps; CLOCK_COPIES])
    }
}

impl Device {
    /// Updates every parameter and its moments, and advances the clock.
    pub(crate) fn update<T: Real>(
        &self,
        update: Update<Slice<T>, T>,
        moments: Moments<SliceMut<T>>,
        parameters: SliceMut<T>,
        clock: &mut Clock,
    ) -> Result<()> {
        let (len, rates) = (parameters.len(), update.rates.len());
        require!(len > 0 && len.is_multiple_of(4), "{len} parameters do not make groups of four");
        require!(rates > 0 && rates.is_multiple_of(4), "{rates} rates do not make rows of four");
        require!(update.gradients.len() == len, "there is not one gradient for each parameter");
        let moments = moments.try_map(|moment| {
            require!(moment.len() == len, "the optimiser belongs to a network of another size");
            Ok(moment)
        })?;
        match &self.backend {
            Backend::Kernels(gpu) => {
                let update = update.try_map(|array| array.on(gpu))?;
                let moments = moments.try_map(|moment| moment.on(gpu))?;
                let clock = clock.copies.all_mut().on(gpu)?;
                ops::train::update(gpu, update, moments, parameters.on(gpu)?, clock)
            }
            Backend::Cpu => {
                let update = update.try_map(Slice::on_host)?;
                let moments = moments.try_map(SliceMut::on_host)?;
                let step = &mut clock.copies.all_mut().on_host()?[0];
                cpu::update::update(update, moments, parameters.on_host()?, step);
                Ok(())
            }
        }
    }
}
