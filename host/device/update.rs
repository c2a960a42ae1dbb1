//! The optimisers' update, and the clock that it advances.

use super::checks::check_len;
use super::storage::as_stored;
use super::{Array, Backend, Device, LossScale, Slice, SliceMut};
use crate::error::require;
use crate::operands::{Moments, Update, loss_scale};
use crate::{Real, Result, cpu, ops};

/// The most blocks in an update's launch.
pub(super) const CLOCK_COPIES: usize = 1024;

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

/// What an update also keeps up for a network that computes in 16 bits.
pub struct MixedPrecision<'a, T: Real> {
    /// The copy of the parameters that its layers read.
    pub rounded: SliceMut<'a, T>,
    /// What its gradients are multiplied by, in `f16`. If one is not finite, only the clock and this change.
    pub loss_scale: Option<&'a mut LossScale>,
}

impl Device {
    /// Updates every parameter and its moments, and advances the clock.
    pub(crate) fn update<T: Real>(
        &self,
        update: Update<Slice<T>>,
        moments: Moments<SliceMut<T>>,
        parameters: SliceMut<T>,
        clock: &mut Clock,
        mixed: Option<MixedPrecision<T>>,
    ) -> Result<()> {
        let (len, rates) = (parameters.len(), update.rates.len());
        require!(len > 0 && len.is_multiple_of(4), "{len} parameters do not make groups of four");
        require!(rates > 0 && rates.is_multiple_of(4), "{rates} rates do not make rows of four");
        require!(update.gradients.len() == len, "there is not one gradient for each parameter");
        let moments = moments.try_map(|moment| {
            require!(moment.len() == len, "the optimiser belongs to a network of another size");
            Ok(moment)
        })?;
        let (rounded, loss_scale) = mixed.map(|mixed| (mixed.rounded, mixed.loss_scale)).unzip();
        check_len("the rounded parameters", rounded.as_ref().map_or(len, SliceMut::len), len)?;
        let Backend::Kernels(gpu) = &self.backend else {
            let (update, moments) =
                (update.try_map(Slice::on_host)?, moments.try_map(SliceMut::on_host)?);
            let (parameters, step) =
                (parameters.on_host()?, &mut clock.copies.all_mut().on_host()?[0]);
            if let Some(update) = unscaled(update, loss_scale.flatten())? {
                cpu::update::update(update, moments, parameters, *step);
            }
            *step = step.wrapping_add(1);
            if let Some(mut rounded) = rounded {
                rounded.reborrow().copy_from(parameters)?;
                self.round(rounded);
            }
            return Ok(());
        };
        let clock = clock.copies.all_mut().on(gpu)?;
        let loss_scale = match loss_scale.flatten() {
            Some(LossScale { states, overflow }) => {
                Some((states.all_mut().on(gpu)?, overflow.all_mut().on(gpu)?))
            }
            None => None,
        };
        let Some(rounded) = rounded else {
            let (update, moments) =
                (update.try_map(|array| array.on(gpu))?, moments.try_map(|moment| moment.on(gpu))?);
            return ops::train::update::<T>(
                gpu,
                update,
                moments,
                parameters.on(gpu)?,
                clock,
                (None, None),
            );
        };
        as_stored!(rounded on gpu => {
            let update = update.try_map(|array| array.stored_on(gpu))?;
            let moments = moments.try_map(|moment| moment.stored_on(gpu))?;
            let (parameters, mixed) = (parameters.stored_on(gpu)?, (Some(rounded), loss_scale));
            ops::train::update(gpu, update, moments, parameters, clock, mixed)
        })
    }
}

/// On the CPU: the update with any loss scale taken out, unless it has overflowed. The scale moves on.
fn unscaled<'a, T: Real>(
    update: Update<&'a [T]>,
    loss_scale: Option<&mut LossScale>,
) -> Result<Option<Update<&'a [T]>>> {
    let Some(loss_scale) = loss_scale else { return Ok(Some(update)) };
    let state @ [scale, _] = loss_scale.state()?;
    let has_overflowed = !update.gradients.iter().all(|gradient| gradient.is_finite());
    loss_scale.set(loss_scale::next(state, has_overflowed))?;
    Ok((!has_overflowed).then_some(Update { scale: update.scale / f64::from(scale), ..update }))
}
