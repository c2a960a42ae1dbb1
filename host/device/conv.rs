//! Convolutions, which include dense layers, forward and backward.

use super::checks::{check_conv, check_epilogue, check_len, check_rows};
use super::{Backend, Device, Epilogue, Slice, SliceMut};
use crate::error::require;
use crate::geometry::{Conv, Separable, SeparableWeights};
use crate::{Real, Result, cpu, ops};

impl Device {
    /// `y = epilogue(x ⋆ w)`.
    pub(crate) fn conv_forward<T: Real>(
        &self,
        conv: &Conv,
        x: Slice<T>,
        w: Slice<T>,
        epilogue: Epilogue<T>,
        y: SliceMut<T>,
    ) -> Result<()> {
        check_conv(conv, x.len(), w.len(), y.len())?;
        check_epilogue(epilogue, y.len(), conv.outputs)?;
        match &self.backend {
            Backend::Kernels(gpu) => {
                let (operands, epilogue) = ([x.on(gpu)?, w.on(gpu)?], epilogue.on(gpu)?);
                ops::conv::forward(gpu, self.precision, conv, operands, epilogue, y.on(gpu)?)
            }
            Backend::Cpu => {
                let epilogue = epilogue.try_map(Slice::on_host)?;
                cpu::conv::forward(conv, x.on_host()?, w.on_host()?, epilogue, y.on_host()?);
                Ok(())
            }
        }
    }

    /// `dx = epilogue(∂loss/∂x)`, given `dy = ∂loss/∂(x ⋆ w)`.
    pub(crate) fn conv_input_gradient<T: Real>(
        &self,
        conv: &Conv,
        dy: Slice<T>,
        w: Slice<T>,
        epilogue: Epilogue<T>,
        dx: SliceMut<T>,
    ) -> Result<()> {
        check_conv(conv, dx.len(), w.len(), dy.len())?;
        check_epilogue(epilogue, dx.len(), conv.inputs)?;
        require!(epilogue.bias.is_none(), "a gradient takes no bias");
        match &self.backend {
            Backend::Kernels(gpu) => {
                let (operands, epilogue) = ([dy.on(gpu)?, w.on(gpu)?], epilogue.on(gpu)?);
                ops::conv::input_gradient(
                    gpu,
                    self.precision,
                    conv,
                    operands,
                    epilogue,
                    dx.on(gpu)?,
                )
            }
            Backend::Cpu => {
                let epilogue = epilogue.try_map(Slice::on_host)?;
                cpu::conv::input_gradient(
                    conv,
                    dy.on_host()?,
                    w.on_host()?,
                    epilogue,
                    dx.on_host()?,
                );
                Ok(())
            }
        }
    }

    /// `dw = epilogue(∂loss/∂w)`, summed over the batch.
    pub(crate) fn conv_weight_gradient<T: Real>(
        &self,
        conv: &Conv,
        x: Slice<T>,
        dy: Slice<T>,
        epilogue: Epilogue<T>,
        dw: SliceMut<T>,
    ) -> Result<()> {
        check_conv(conv, x.len(), dw.len(), dy.len())?;
        check_epilogue(epilogue, dw.len(), 1)?;
        require!(epilogue.bias.is_none(), "a gradient takes no bias");
        match &self.backend {
            Backend::Kernels(gpu) => {
                let (operands, epilogue) = ([x.on(gpu)?, dy.on(gpu)?], epilogue.on(gpu)?);
                ops::conv::weight_gradient(
                    gpu,
                    self.precision,
                    conv,
                    operands,
                    epilogue,
                    dw.on(gpu)?,
                )
            }
            Backend::Cpu => {
                let epilogue = epilogue.try_map(Slice::on_host)?;
                cpu::conv::weight_gradient(
                    conv,
                    x.on_host()?,
                    dy.on_host()?,
                    epilogue,
                    dw.on_host()?,
                );
                Ok(())
            }
        }
    }

    /// `db[c] = epilogue(Σ dy[..][c])`.
    pub(crate) fn bias_gradient<T: Real>(
        &self,
        dy: Slice<T>,
        epilogue: Epilogue<T>,
        db: SliceMut<T>,
    ) -> Result<()> {
        let (len, channels) = (dy.len(), db.len());
        require!(
            len > 0 && len.is_multiple_of(channels),
            "{len} gradients do not make rows of {channels} channels"
        );
        check_epilogue(epilogue, channels, channels)?;
        match &self.backend {
            Backend::Kernels(gpu) => {
                ops::sums::bias_gradient(gpu, dy.on(gpu)?, epilogue.on(gpu)?, db.on(gpu)?)
            }
            Backend::Cpu => {
                let epilogue = epilogue.try_map(Slice::on_host)?;
                cpu::conv::bias_gradient(dy.on_host()?, epilogue, db.on_host()?);
                Ok(())
            }
        }
    }

    /// Both stages of a separable convolution, without storing what passes between them.
    pub(crate) fn separable_forward<T: Real>(
        &self,
        separable: &Separable,
        x: Slice<T>,
        weights: SeparableWeights<Slice<T>>,
        epilogue: Epilogue<T>,
        y: SliceMut<T>,
    ) -> Result<()> {
        separable.check()?;
        let (depthwise, pointwise) = (&separable.depthwise, &separable.pointwise());
        check_conv(depthwise, x.len(), weights.depthwise.len(), pointwise.input_len())?;
        check_conv(pointwise, depthwise.output_len(), weights.pointwise.len(), y.len())?;
        if let Some(bias) = weights.depthwise_bias {
            check_len("the depthwise bias", bias.len(), depthwise.outputs)?;
        }
        check_epilogue(epilogue, y.len(), separable.outputs)?;
        match &self.backend {
            Backend::Kernels(gpu) => {
                let (weights, epilogue) =
                    (weights.try_map(|tensor| tensor.on(gpu))?, epilogue.on(gpu)?);
                ops::separable::forward(
                    gpu,
                    self.precision,
                    separable,
                    x.on(gpu)?,
                    weights,
                    epilogue,
                    y.on(gpu)?,
                )
            }
            Backend::Cpu => {
                let weights = weights.try_map(Slice::on_host)?;
                let epilogue = epilogue.try_map(Slice::on_host)?;
                cpu::conv::separable(separable, x.on_host()?, weights, epilogue, y.on_host()?);
                Ok(())
            }
        }
    }

    /// `y = epilogue(x)` on its own, for tensors with `channels` channels.
    pub(crate) fn apply<T: Real>(
        &self,
        x: Slice<T>,
        channels: usize,
        epilogue: Epilogue<T>,
        y: SliceMut<T>,
    ) -> Result<()> {
        let len = x.len();
        check_rows(len, channels)?;
        check_len("the output", y.len(), len)?;
        check_epilogue(epilogue, len, channels)?;
        match &self.backend {
            Backend::Kernels(gpu) => {
                ops::epilogue::apply(gpu, x.on(gpu)?, channels, epilogue.on(gpu)?, y.on(gpu)?)
            }
            Backend::Cpu => {
                let epilogue = epilogue.try_map(Slice::on_host)?;
                cpu::epilogue::apply(x.on_host()?, epilogue, y.on_host()?);
                Ok(())
            }
        }
    }
}
