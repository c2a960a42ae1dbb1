//! Batch norm and layer norm, forward and backward.

use super::checks::{check_epilogue, check_len, check_rows};
use super::{Backend, Device, Epilogue, Slice, SliceMut};
use crate::error::require;
use crate::operands::batch_norm::{ROWS, Statistics};
use crate::{Real, Result, cpu, ops};

impl Device {
    /// Fills the forward rows of `saved`: from the statistics of `x`, towards which the `running`
    /// means and variances then move, or if `statistics` has no count, from those.
    pub(crate) fn batch_norm_statistics<T: Real>(
        &self,
        statistics: Statistics,
        [x, weight]: [Slice<T>; 2],
        [running, saved]: [SliceMut<T>; 2],
    ) -> Result<()> {
        check_rows(x.len(), weight.len())?;
        check_len("the running statistics", running.len(), 2 * weight.len())?;
        check_len("the coefficients", saved.len(), ROWS * weight.len())?;
        match &self.backend {
            Backend::Kernels(gpu) => {
                let (inputs, outputs) =
                    ([x.on(gpu)?, weight.on(gpu)?], [running.on(gpu)?, saved.on(gpu)?]);
                ops::norm::batch_statistics(gpu, statistics, inputs, outputs)
            }
            Backend::Cpu => {
                let (inputs, outputs) =
                    ([x.on_host()?, weight.on_host()?], [running.on_host()?, saved.on_host()?]);
                cpu::norm::batch_statistics(statistics, inputs, outputs);
                Ok(())
            }
        }
    }

    /// Writes or adds to `dw` and `db`, and fills the backward rows of `saved`.
    pub(crate) fn batch_norm_gradients<T: Real>(
        &self,
        [x, dy]: [Slice<T>; 2],
        accumulate: bool,
        [saved, dw, db]: [SliceMut<T>; 3],
    ) -> Result<()> {
        check_rows(x.len(), dw.len())?;
        check_len("the output's gradient", dy.len(), x.len())?;
        check_len("the bias's gradient", db.len(), dw.len())?;
        check_len("the coefficients", saved.len(), ROWS * dw.len())?;
        match &self.backend {
            Backend::Kernels(gpu) => {
                let outputs = [saved.on(gpu)?, dw.on(gpu)?, db.on(gpu)?];
                ops::norm::batch_gradients(gpu, [x.on(gpu)?, dy.on(gpu)?], accumulate, outputs)
            }
            Backend::Cpu => {
                let outputs = [saved.on_host()?, dw.on_host()?, db.on_host()?];
                cpu::norm::batch_gradients([x.on_host()?, dy.on_host()?], accumulate, outputs);
                Ok(())
            }
        }
    }

    /// `y = epilogue(normalized · weight)`, where each pixel is `normalized` over its channels.
    pub(crate) fn layer_norm<T: Real>(
        &self,
        epsilon: f64,
        [x, weight]: [Slice<T>; 2],
        epilogue: Epilogue<T>,
        [normalized, y]: [SliceMut<T>; 2],
    ) -> Result<()> {
        check_rows(x.len(), weight.len())?;
        check_len("the normalised input", normalized.len(), x.len())?;
        check_len("the output", y.len(), x.len())?;
        check_epilogue(epilogue, y.len(), weight.len())?;
        match &self.backend {
            Backend::Kernels(gpu) => {
                let (inputs, outputs) =
                    ([x.on(gpu)?, weight.on(gpu)?], [normalized.on(gpu)?, y.on(gpu)?]);
                ops::norm::layer(gpu, epsilon, inputs, epilogue.on(gpu)?, outputs)
            }
            Backend::Cpu => {
                let (inputs, outputs) =
                    ([x.on_host()?, weight.on_host()?], [normalized.on_host()?, y.on_host()?]);
                cpu::norm::layer(epsilon, inputs, epilogue.try_map(Slice::on_host)?, outputs);
                Ok(())
            }
        }
    }

    /// `dx = epilogue(∂loss/∂x)`. The `options` are epsilon, and whether the std counts as a
    /// constant.
    pub(crate) fn layer_norm_gradient<T: Real>(
        &self,
        options: (f64, bool),
        [x, weight, dy]: [Slice<T>; 3],
        epilogue: Epilogue<T>,
        dx: SliceMut<T>,
    ) -> Result<()> {
        check_rows(x.len(), weight.len())?;
        check_len("the output's gradient", dy.len(), x.len())?;
        check_len("the input's gradient", dx.len(), x.len())?;
        check_epilogue(epilogue, dx.len(), weight.len())?;
        require!(epilogue.bias.is_none(), "a gradient takes no bias");
        match &self.backend {
            Backend::Kernels(gpu) => {
                let inputs = [x.on(gpu)?, weight.on(gpu)?, dy.on(gpu)?];
                ops::norm::layer_gradient(gpu, options, inputs, epilogue.on(gpu)?, dx.on(gpu)?)
            }
            Backend::Cpu => {
                let inputs = [x.on_host()?, weight.on_host()?, dy.on_host()?];
                let epilogue = epilogue.try_map(Slice::on_host)?;
                cpu::norm::layer_gradient(options, inputs, epilogue, dx.on_host()?);
                Ok(())
            }
        }
    }
}
