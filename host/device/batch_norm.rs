//! Batch norm, forward and backward, with the activation and the max pool that it may take in.

use super::checks::{check_epilogue, check_len, check_rows};
use super::pool::check_pool;
use super::storage::as_stored;
use super::{Backend, Device, Epilogue, Slice, SliceMut};
use crate::error::require;
use crate::geometry::Pool;
use crate::operands::batch_norm::{ROWS, Statistics};
use crate::operands::{Norm, NormFunction};
use crate::{Real, Result, cpu, ops};

/// `pool` is what follows it, if anything, and `output` the length of their result.
fn check_norm<T: Real>(norm: Norm<Slice<T>>, pool: Option<&Pool>, output: usize) -> Result<()> {
    check_rows(norm.x.len(), norm.bias.len())?;
    check_len("the coefficients", norm.saved.len(), ROWS * norm.bias.len())?;
    let Some(pool) = pool else { return check_len("the output", output, norm.x.len()) };
    require!(
        pool.channels == norm.bias.len() && norm.function.commutes_with(pool),
        "a batch norm cannot take in this pool"
    );
    check_pool(pool, norm.x.len(), output)
}

impl Device {
    /// Fills `saved`: from the statistics of `x`, towards which the `running` means and variances then
    /// move, or if `statistics` has no count, from those. With `variances`, `x` and those are the two
    /// halves of a layer's [moments](Device::conv_forward_with_moments).
    pub(crate) fn batch_norm_statistics<T: Real>(
        &self,
        statistics: Statistics,
        (x, variances): (Slice<T>, Option<Slice<T>>),
        weight: Slice<T>,
        [running, saved]: [SliceMut<T>; 2],
    ) -> Result<()> {
        check_rows(x.len(), weight.len())?;
        check_len("the variances", variances.unwrap_or(x).len(), x.len())?;
        check_len("the running statistics", running.len(), 2 * weight.len())?;
        check_len("the coefficients", saved.len(), ROWS * weight.len())?;
        match &self.backend {
            Backend::Kernels(gpu) => as_stored!(x on gpu => {
                let source = (x, variances.map(|tensor| tensor.stored_on(gpu)).transpose()?);
                let outputs = [running.stored_on(gpu)?, saved.stored_on(gpu)?];
                ops::batch_norm::statistics(gpu, statistics, source, weight.stored_on(gpu)?, outputs)
            }),
            Backend::Cpu => {
                require!(variances.is_none(), "only kernels make moments");
                let (inputs, outputs) =
                    ([x.on_host()?, weight.on_host()?], [running.on_host()?, saved.on_host()?]);
                cpu::batch_norm::statistics(statistics, inputs, outputs);
                Ok(())
            }
        }
    }

    /// `y = epilogue(norm)`.
    pub(crate) fn batch_norm<T: Real>(
        &self,
        norm @ Norm { x, .. }: Norm<Slice<T>>,
        epilogue: Epilogue<T>,
        y: SliceMut<T>,
    ) -> Result<()> {
        check_norm(norm, None, y.len())?;
        check_epilogue(epilogue, y.len(), norm.bias.len())?;
        match &self.backend {
            Backend::Kernels(gpu) => as_stored!(x on gpu => {
                let norm = norm.try_map_with(x, |tensor| tensor.stored_on(gpu))?;
                ops::batch_norm::forward(gpu, norm, epilogue.stored_on(gpu)?, y.stored_on(gpu)?)
            }),
            Backend::Cpu => {
                let (norm, y) = (norm.try_map(Slice::on_host)?, y.on_host()?);
                cpu::batch_norm::forward(norm, epilogue.try_map(Slice::on_host)?, y);
                Ok(())
            }
        }
    }

    /// `y = epilogue(pool(norm))`. For the way back, `chosen` gets each window's winning input, and
    /// `winners` where that lies, in a form that only this device reads.
    pub(crate) fn batch_norm_pool<T: Real>(
        &self,
        norm @ Norm { x, .. }: Norm<Slice<T>>,
        pool: &Pool,
        epilogue: Epilogue<T>,
        [chosen, winners, y]: [SliceMut<T>; 3],
    ) -> Result<()> {
        for output in [&chosen, &winners, &y] {
            check_norm(norm, Some(pool), output.len())?;
        }
        check_epilogue(epilogue, y.len(), pool.channels)?;
        match &self.backend {
            Backend::Kernels(gpu) => as_stored!(x on gpu => {
                let norm = norm.try_map_with(x, |tensor| tensor.stored_on(gpu))?;
                let outputs = [chosen.stored_on(gpu)?, y.stored_on(gpu)?];
                let (epilogue, winners) = (epilogue.stored_on(gpu)?, winners.stored_on(gpu)?);
                ops::batch_norm::pooled(gpu, norm, pool, epilogue, outputs, winners)
            }),
            Backend::Cpu => {
                let (norm, epilogue) =
                    (norm.try_map(Slice::on_host)?, epilogue.try_map(Slice::on_host)?);
                let outputs = [chosen.on_host()?, winners.on_host()?, y.on_host()?];
                cpu::batch_norm::pooled(norm, pool, epilogue, outputs);
                Ok(())
            }
        }
    }

    /// Writes or adds to `dw` and `db`, and for statistics of a `count` that is not zero, fills the
    /// backward rows of `saved`. After a pool, `x` is the chosen inputs.
    pub(crate) fn batch_norm_parameter_gradients<T: Real>(
        &self,
        ([x, bias, dy], function): ([Slice<T>; 3], NormFunction),
        options @ (_count, _accumulate): (f64, bool),
        [saved, dw, db]: [SliceMut<T>; 3],
    ) -> Result<()> {
        check_norm(Norm { x, saved: saved.as_slice(), bias, function }, None, dy.len())?;
        check_len("the weight's gradient", dw.len(), bias.len())?;
        check_len("the bias's gradient", db.len(), bias.len())?;
        match &self.backend {
            Backend::Kernels(gpu) => as_stored!(x on gpu => {
                let inputs = ([x, dy.stored_on(gpu)?], bias.stored_on(gpu)?, function);
                let outputs = [saved.stored_on(gpu)?, dw.stored_on(gpu)?, db.stored_on(gpu)?];
                ops::batch_norm::parameter_gradients(gpu, inputs, options, outputs)
            }),
            Backend::Cpu => {
                let inputs = [x.on_host()?, bias.on_host()?, dy.on_host()?];
                let outputs = [saved.on_host()?, dw.on_host()?, db.on_host()?];
                cpu::batch_norm::parameter_gradients((inputs, function), options, outputs);
                Ok(())
            }
        }
    }

    /// `dx = epilogue(∂loss/∂x)`, if need be through a pool with these winners.
    pub(crate) fn batch_norm_input_gradient<T: Real>(
        &self,
        norm @ Norm { x, .. }: Norm<Slice<T>>,
        pooled: Option<(&Pool, Slice<T>)>,
        dy: Slice<T>,
        epilogue: Epilogue<T>,
        dx: SliceMut<T>,
    ) -> Result<()> {
        let (pool, winners) = pooled.unzip();
        check_norm(norm, pool, dy.len())?;
        check_len("the winners", winners.unwrap_or(dy).len(), dy.len())?;
        check_len("the input's gradient", dx.len(), norm.x.len())?;
        check_epilogue(epilogue, dx.len(), norm.bias.len())?;
        match &self.backend {
            Backend::Kernels(gpu) => as_stored!(x on gpu => {
                let (norm, epilogue) = (norm.try_map_with(x, |tensor| tensor.stored_on(gpu))?, epilogue.stored_on(gpu)?);
                let pooled = pool.zip(winners.map(|winners| winners.stored_on(gpu)).transpose()?);
                ops::batch_norm::input_gradient(
                    gpu,
                    norm,
                    pooled,
                    dy.stored_on(gpu)?,
                    epilogue,
                    dx.stored_on(gpu)?,
                )
            }),
            Backend::Cpu => {
                let (norm, epilogue) =
                    (norm.try_map(Slice::on_host)?, epilogue.try_map(Slice::on_host)?);
                let pooled = pool.zip(winners.map(Slice::on_host).transpose()?);
                cpu::batch_norm::input_gradient(
                    norm,
                    pooled,
                    dy.on_host()?,
                    epilogue,
                    dx.on_host()?,
                );
                Ok(())
            }
        }
    }
}
