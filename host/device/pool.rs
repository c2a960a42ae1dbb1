//! Max and average pooling, forward and backward.

use super::checks::{check_epilogue, check_len};
use super::storage::as_stored;
use super::{Backend, Device, Epilogue, Slice, SliceMut};
use crate::error::require;
use crate::geometry::{Pool, UnevenPool};
use crate::{Real, Result, cpu, ops};

pub(super) fn check_pool(pool: &Pool, input: usize, output: usize) -> Result<()> {
    pool.check()?;
    check_len("the input", input, pool.input_len())?;
    check_len("the output", output, pool.output_len())
}

impl Device {
    /// The maximum or mean of each window. A NaN wins its window.
    pub(crate) fn pool_forward<T: Real>(
        &self,
        pool: &Pool,
        x: Slice<T>,
        y: SliceMut<T>,
    ) -> Result<()> {
        check_pool(pool, x.len(), y.len())?;
        match &self.backend {
            Backend::Kernels(gpu) => {
                as_stored!(x on gpu => ops::pool::forward(gpu, pool, x, y.stored_on(gpu)?))
            }
            Backend::Cpu => {
                cpu::pool::forward(pool, x.on_host()?, y.on_host()?);
                Ok(())
            }
        }
    }

    /// `dx = epilogue(∂loss/∂x)`.
    pub(crate) fn pool_backward<T: Real>(
        &self,
        pool: &Pool,
        x: Slice<T>,
        dy: Slice<T>,
        epilogue: Epilogue<T>,
        dx: SliceMut<T>,
    ) -> Result<()> {
        check_pool(pool, x.len(), dy.len())?;
        check_len("the input's gradient", dx.len(), x.len())?;
        check_epilogue(epilogue, dx.len(), pool.channels)?;
        require!(epilogue.bias.is_none(), "a gradient takes no bias");
        match &self.backend {
            Backend::Kernels(gpu) => as_stored!(x on gpu => {
                let dy = dy.stored_on(gpu)?;
                ops::pool::backward(gpu, pool, x, dy, epilogue.stored_on(gpu)?, dx.stored_on(gpu)?)
            }),
            Backend::Cpu => {
                let epilogue = epilogue.try_map(Slice::on_host)?;
                cpu::pool::backward(pool, x.on_host()?, dy.on_host()?, epilogue, dx.on_host()?);
                Ok(())
            }
        }
    }

    /// `out = epilogue(each window's mean)` or, going `backward` from the output's gradient,
    /// `epilogue(∂loss/∂x)`.
    pub(crate) fn uneven_pool<T: Real>(
        &self,
        pool: &UnevenPool,
        backward: bool,
        source: Slice<T>,
        epilogue: Epilogue<T>,
        out: SliceMut<T>,
    ) -> Result<()> {
        let lengths = pool.check()?;
        check_len("the source", source.len(), lengths[usize::from(backward)])?;
        check_len("the result", out.len(), lengths[usize::from(!backward)])?;
        check_epilogue(epilogue, out.len(), pool.channels)?;
        match &self.backend {
            Backend::Kernels(gpu) => as_stored!(source on gpu => {
                let epilogue = epilogue.stored_on(gpu)?;
                ops::pool::uneven(gpu, pool, backward, source, epilogue, out.stored_on(gpu)?)
            }),
            Backend::Cpu => {
                let (source, epilogue) = (source.on_host()?, epilogue.try_map(Slice::on_host)?);
                cpu::pool::uneven(pool, backward, source, epilogue, out.on_host()?);
                Ok(())
            }
        }
    }
}
