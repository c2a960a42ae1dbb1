//! Activation functions that no epilogue has.

use super::checks::{check_epilogue, check_len};
use super::storage::as_stored;
use super::{Backend, Device, Epilogue, Slice, SliceMut};
use crate::error::require;
use crate::geometry::element_count;
use crate::operands::Function;
use crate::{Real, Result, cpu, ops};

impl Device {
    /// `out = epilogue(function(x))` or, given a `dy`, `epilogue(dy · function′(x))`. `slope` is a
    /// leaky ReLU's.
    pub(crate) fn activation<T: Real>(
        &self,
        (function, slope): (Function, f64),
        x: Slice<T>,
        dy: Option<Slice<T>>,
        epilogue: Epilogue<T>,
        out: SliceMut<T>,
    ) -> Result<()> {
        let len = element_count("the input", &[x.len()])?;
        require!(len > 0 && epilogue.bias.is_none(), "an activation takes values, and no bias");
        check_len("the output", out.len(), len)?;
        check_len("the output's gradient", dy.map_or(len, Slice::len), len)?;
        check_epilogue(epilogue, len, 1)?;
        match &self.backend {
            Backend::Kernels(gpu) => as_stored!(x on gpu => {
                let dy = dy.map(|dy| dy.stored_on(gpu)).transpose()?;
                ops::activation::apply(
                    gpu,
                    (function, slope),
                    x,
                    dy,
                    epilogue.stored_on(gpu)?,
                    out.stored_on(gpu)?,
                )
            }),
            Backend::Cpu => {
                let (x, dy) = (x.on_host()?, dy.map(Slice::on_host).transpose()?);
                let epilogue = epilogue.try_map(Slice::on_host)?;
                cpu::activation::apply((function, slope), x, dy, epilogue, out.on_host()?);
                Ok(())
            }
        }
    }
}
