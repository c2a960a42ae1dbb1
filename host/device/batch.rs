//! Gathering a batch from a data set that stays on the device.

use super::checks::check_len;
use super::storage::as_stored;
use super::{Array, Backend, Clock, Device, Slice, SliceMut};
use crate::error::require;
use crate::geometry::element_count;
use crate::operands::{Augment, Selection};
use crate::{Real, Result, cpu, ops};

/// The samples of a data set, one after the other, in NHWC.
pub enum Stock<T: Real> {
    /// Each becomes `(pixel / 255 − mean) / std`.
    Pixels {
        pixels: Array<u8>,
        /// A mean and a std for each channel, or one pair for all.
        normalisation: Array<T>,
    },
    Values(Array<T>),
}

impl Device {
    /// Fills `x` and `labels` with the batch that the clock points to. An index past the end of
    /// the order or of the data set stands for the last one.
    pub(crate) fn gather<T: Real>(
        &self,
        stock: &Stock<T>,
        selection: Selection<Slice<u32>>,
        clock: &Clock,
        x: SliceMut<T>,
        labels: SliceMut<u32>,
    ) -> Result<()> {
        let stocked = match stock {
            Stock::Pixels { pixels, normalisation } => {
                require!(normalisation.len() >= 2, "pixels need a mean and a std");
                pixels.len()
            }
            Stock::Values(values) => values.len(),
        };
        let (rows, samples) = (labels.len(), selection.labels.len());
        require!(
            (1..=selection.batch.min(selection.order.len())).contains(&rows)
                && stocked > 0
                && stocked.is_multiple_of(samples)
                && x.len() == stocked / samples * rows,
            "cannot gather {rows} of {samples} samples into {} values",
            x.len()
        );
        let Augment { channels, width, height, .. } = selection.augment;
        let augmented = [channels.get(), width.get(), height].map(|size| size as usize);
        check_len("a sample", stocked / samples, element_count("a sample", &augmented)?)?;
        match &self.backend {
            Backend::Kernels(gpu) => as_stored!(x on gpu => {
                let batch = ops::train::Batch {
                    selection: selection.try_map(|indices| indices.on(gpu))?,
                    clock: clock.copies.all().on(gpu)?,
                    x,
                    labels: labels.on(gpu)?,
                };
                match stock {
                    Stock::Pixels { pixels, normalisation } => {
                        let (pixels, normalisation) =
                            (pixels.all().on(gpu)?, normalisation.all().stored_on(gpu)?);
                        ops::train::gather_pixels(gpu, pixels, normalisation, batch)
                    }
                    Stock::Values(values) => {
                        ops::train::gather_values(gpu, values.all().stored_on(gpu)?, batch)
                    }
                }
            }),
            Backend::Cpu => {
                let selection = selection.try_map(Slice::on_host)?;
                let step = clock.copies.all().on_host()?[0];
                let (x, labels) = (x.on_host()?, labels.on_host()?);
                match stock {
                    Stock::Pixels { pixels, normalisation } => {
                        let pixels = pixels.all().on_host()?;
                        cpu::batch::gather(pixels, |p| T::of(p.into()), selection, step, x, labels);
                        cpu::batch::normalise(normalisation.all().on_host()?, x);
                    }
                    Stock::Values(values) => {
                        let values = values.all().on_host()?;
                        cpu::batch::gather(values, |value| value, selection, step, x, labels);
                    }
                }
                Ok(())
            }
        }
    }
}
