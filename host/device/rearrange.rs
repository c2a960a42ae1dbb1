//! Copies between layouts.

use super::checks::check_len;
use super::storage::as_stored;
use super::{Backend, Device, Slice, SliceMut};
use crate::geometry::Rearrangement;
use crate::{Real, Result, cpu, ops};

impl Device {
    /// Copies `x` into `y` with its axes reordered, and some perhaps reversed.
    pub(crate) fn rearrange<T: Real>(
        &self,
        rearrangement: &Rearrangement,
        x: Slice<T>,
        y: SliceMut<T>,
    ) -> Result<()> {
        let len = rearrangement.check()?;
        check_len("the input", x.len(), len)?;
        check_len("the output", y.len(), len)?;
        match &self.backend {
            Backend::Kernels(gpu) => as_stored!(x on gpu => {
                ops::rearrange::rearrange(gpu, rearrangement, x, y.stored_on(gpu)?)
            }),
            Backend::Cpu => {
                cpu::rearrange::rearrange(rearrangement, x.on_host()?, y.on_host()?);
                Ok(())
            }
        }
    }
}
