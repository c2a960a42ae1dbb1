//! Work along the channels of a tensor, seen as a matrix with a row for each pixel. Its rows fall
//! into equal *segments*: the whole batch for a batch norm, and each image for a gate.

use super::checks::{check_epilogue, check_len, check_rows};
use super::storage::as_stored;
use super::{Backend, Device, Epilogue, Slice, SliceMut};
use crate::error::require;
use crate::operands::ChannelCopy;
use crate::{Real, Result, cpu, ops};

impl Device {
    /// `y = epilogue(x · scale)`, where `scale` has an element for each channel of each segment.
    pub(crate) fn scale_channels<T: Real>(
        &self,
        [x, scale]: [Slice<T>; 2],
        channels: usize,
        epilogue: Epilogue<T>,
        y: SliceMut<T>,
    ) -> Result<()> {
        check_rows(scale.len(), channels)?;
        check_rows(x.len(), scale.len())?;
        check_len("the output", y.len(), x.len())?;
        check_epilogue(epilogue, y.len(), channels)?;
        match &self.backend {
            Backend::Kernels(gpu) => as_stored!(x on gpu => {
                let factors = [x, scale.stored_on(gpu)?];
                ops::channels::scale(gpu, factors, channels, epilogue.stored_on(gpu)?, y.stored_on(gpu)?)
            }),
            Backend::Cpu => {
                let (factors, y) = ([x.on_host()?, scale.on_host()?], y.on_host()?);
                cpu::channels::scale(factors, channels, epilogue.try_map(Slice::on_host)?, y);
                Ok(())
            }
        }
    }

    /// Gives some channels of `y` the epilogue of some of `x`, and leaves the others alone.
    pub(crate) fn copy_channels<T: Real>(
        &self,
        copy: &ChannelCopy,
        x: Slice<T>,
        epilogue: Epilogue<T>,
        y: SliceMut<T>,
    ) -> Result<()> {
        let ChannelCopy { source_channels, source_first, target_channels, target } = copy;
        let rows = check_rows(x.len(), *source_channels)?;
        require!(
            check_rows(y.len(), *target_channels)? == rows
                && !target.is_empty()
                && target.end <= *target_channels
                && i32::try_from(*source_first).is_ok()
                && epilogue.bias.is_none(),
            "cannot copy into the channels {target:?} of {target_channels}"
        );
        check_epilogue(epilogue, y.len(), *target_channels)?;
        match &self.backend {
            Backend::Kernels(gpu) => as_stored!(x on gpu => {
                ops::channels::copy(gpu, copy, x, epilogue.stored_on(gpu)?, y.stored_on(gpu)?)
            }),
            Backend::Cpu => {
                let epilogue = epilogue.try_map(Slice::on_host)?;
                cpu::channels::copy(copy, x.on_host()?, epilogue, y.on_host()?);
                Ok(())
            }
        }
    }

    /// `products = epilogue(Σ a · b)` and `sums = epilogue(Σ a)`, for each channel of each segment.
    pub(crate) fn channel_sums<T: Real>(
        &self,
        [a, b]: [Slice<T>; 2],
        channels: usize,
        epilogue: Epilogue<T>,
        products: SliceMut<T>,
        sums: Option<SliceMut<T>>,
    ) -> Result<()> {
        let len = products.len();
        check_rows(len, channels)?;
        check_rows(a.len(), len)?;
        check_len("the other factor", b.len(), a.len())?;
        check_len("the sums", sums.as_ref().map_or(len, SliceMut::len), len)?;
        check_epilogue(epilogue, len, channels)?;
        require!(epilogue.bias.is_none(), "a gradient takes no bias");
        match &self.backend {
            Backend::Kernels(gpu) => as_stored!(a on gpu => {
                let factors = [a, b.stored_on(gpu)?];
                as_stored!(products on gpu => {
                    let sums = sums.map(|sums| sums.stored_on(gpu)).transpose()?;
                    ops::channels::sums(gpu, factors, channels, epilogue.stored_on(gpu)?, products, sums)
                })
            }),
            Backend::Cpu => {
                let (factors, products) = ([a.on_host()?, b.on_host()?], products.on_host()?);
                let sums = sums.map(SliceMut::on_host).transpose()?;
                let epilogue = epilogue.try_map(Slice::on_host)?;
                cpu::channels::sums(factors, channels, epilogue, products, sums);
                Ok(())
            }
        }
    }
}
