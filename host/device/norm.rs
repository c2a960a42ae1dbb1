//! Layer norm, forward and backward.

use super::checks::{check_epilogue, check_len, check_rows};
use super::storage::as_stored;
use super::{Backend, Device, Epilogue, Slice, SliceMut};
use crate::error::require;
use crate::{Real, Result, cpu, ops};

impl Device {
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
            Backend::Kernels(gpu) => as_stored!(x on gpu => {
                let (inputs, outputs) =
                    ([x, weight.stored_on(gpu)?], [normalized.stored_on(gpu)?, y.stored_on(gpu)?]);
                ops::norm::layer(gpu, epsilon, inputs, epilogue.stored_on(gpu)?, outputs)
            }),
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
            Backend::Kernels(gpu) => as_stored!(x on gpu => {
                let inputs = [x, weight.stored_on(gpu)?, dy.stored_on(gpu)?];
                ops::norm::layer_gradient(gpu, options, inputs, epilogue.stored_on(gpu)?, dx.stored_on(gpu)?)
            }),
            Backend::Cpu => {
                let inputs = [x.on_host()?, weight.on_host()?, dy.on_host()?];
                let epilogue = epilogue.try_map(Slice::on_host)?;
                cpu::norm::layer_gradient(options, inputs, epilogue, dx.on_host()?);
                Ok(())
            }
        }
    }
}
