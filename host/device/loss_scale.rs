//! The factor on the loss's gradient in `f16`. It lives on the device, so that a replayed step can change it.

use super::update::CLOCK_COPIES;
use super::{Array, Device};
use crate::Result;
use crate::error::require;
use crate::operands::loss_scale::{FIRST, State};

pub struct LossScale {
    /// A [`State`] for each copy of the clock. Only an update reads any but the first.
    pub(super) states: Array<f32>,
    /// The number of the step after the last that overflowed.
    pub(super) overflow: Array<u32>,
}

impl LossScale {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self { states: device.adopt(FIRST.repeat(CLOCK_COPIES))?, overflow: device.zeros(1)? })
    }

    /// Waits for the device.
    pub fn state(&self) -> Result<State> {
        let mut state = State::default();
        self.states.all().part(0..state.len()).copy_to(&mut state)?;
        Ok(state)
    }

    pub fn set(&mut self, state @ [scale, good_steps]: State) -> Result<()> {
        require!(
            scale.is_normal() && scale > 0.0 && good_steps >= 0.0,
            "{state:?} is no loss scale"
        );
        self.states.all_mut().copy_from(&state.repeat(CLOCK_COPIES))
    }
}
