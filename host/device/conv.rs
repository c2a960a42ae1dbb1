//! Convolutions, which include dense layers, forward and backward.

use super::checks::{check_conv, check_finish, check_len};
use super::{Backend, Device, Finish, Slice, SliceMut};
use crate::error::require;
use crate::geometry::{Conv, Separable, SeparableWeights};
use crate::{Real, Result, cpu, ops};

impl Device {
    /// `y = finish(x ⋆ w)`.
    pub(crate) fn conv_forward<T: Real>(
        &self,
        conv: &Conv,
        x: Slice<T>,
        w: Slice<T>,
        finish: Finish<T>,
        y: SliceMut<T>,
    ) -> Result<()> {
        check_conv(conv, x.len(), w.len(), y.len())?;
        check_finish(finish, y.len(), conv.outputs)?;
        match &self.backend {
            Backend::Kernels(gpu) => {
                let (operands, finish) = ([x.on(gpu)?, w.on(gpu)?], finish.on(gpu)?);
                ops::conv::forward(gpu, self.precision, conv, operands, finish, y.on(gpu)?)
            }
            Backend::Cpu => {
                let finish = finish.try_map(Slice::on_host)?;
                cpu::conv::forward(conv, x.on_host()?, w.on_host()?, finish, y.on_host()?);
                Ok(())
            }
        }
    }

    /// `dx = finish(∂loss/∂x)`, given `dy = ∂loss/∂(x ⋆ w)`.
    pub(crate) fn conv_input_gradient<T: Real>(
        &self,
        conv: &Conv,
        dy: Slice<T>,
        w: Slice<T>,
        finish: Finish<T>,
        dx: SliceMut<T>,
    ) -> Result<()> {
        check_conv(conv, dx.len(), w.len(), dy.len())?;
        check_finish(finish, dx.len(), conv.inputs)?;
        require!(finish.bias.is_none(), "a gradient takes no bias");
        match &self.backend {
            Backend::Kernels(gpu) => {
                let (operands, finish) = ([dy.on(gpu)?, w.on(gpu)?], finish.on(gpu)?);
                ops::conv::input_gradient(gpu, self.precision, conv, operands, finish, dx.on(gpu)?)
            }
            Backend::Cpu => {
                let finish = finish.try_map(Slice::on_host)?;
                cpu::conv::input_gradient(conv, dy.on_host()?, w.on_host()?, finish, dx.on_host()?);
                Ok(())
            }
        }
    }

    /// `dw = finish(∂loss/∂w)`, summed over the batch.
    pub(crate) fn conv_weight_gradient<T: Real>(
        &self,
        conv: &Conv,
        x: Slice<T>,
        dy: Slice<T>,
        finish: Finish<T>,
        dw: SliceMut<T>,
    ) -> Result<()> {
        check_conv(conv, x.len(), dw.len(), dy.len())?;
        check_finish(finish, dw.len(), 1)?;
        require!(finish.bias.is_none(), "a gradient takes no bias");
        match &self.backend {
            Backend::Kernels(gpu) => {
                let (operands, finish) = ([x.on(gpu)?, dy.on(gpu)?], finish.on(gpu)?);
                ops::conv::weight_gradient(gpu, self.precision, conv, operands, finish, dw.on(gpu)?)
            }
            Backend::Cpu => {
                let finish = finish.try_map(Slice::on_host)?;
                cpu::conv::weight_gradient(
                    conv,
                    x.on_host()?,
                    dy.on_host()?,
                    finish,
                    dw.on_host()?,
                );
                Ok(())
            }
        }
    }

    /// `db[c] = finish(Σ dy[..][c])`.
    pub(crate) fn bias_gradient<T: Real>(
        &self,
        dy: Slice<T>,
        finish: Finish<T>,
        db: SliceMut<T>,
    ) -> Result<()> {
        let (len, channels) = (dy.len(), db.len());
        require!(
            len > 0 && len.is_multiple_of(channels),
            "{len} gradients do not make rows of {channels} channels"
        );
        check_finish(finish, channels, channels)?;
        match &self.backend {
            Backend::Kernels(gpu) => {
                ops::sums::bias_gradient(gpu, dy.on(gpu)?, finish.on(gpu)?, db.on(gpu)?)
            }
            Backend::Cpu => {
                let finish = finish.try_map(Slice::on_host)?;
                cpu::conv::bias_gradient(dy.on_host()?, finish, db.on_host()?);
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
        finish: Finish<T>,
        y: SliceMut<T>,
    ) -> Result<()> {
        separable.check()?;
        let (depthwise, pointwise) = (&separable.depthwise, &separable.pointwise());
        check_conv(depthwise, x.len(), weights.depthwise.len(), pointwise.input_len())?;
        check_conv(pointwise, depthwise.output_len(), weights.pointwise.len(), y.len())?;
        if let Some(bias) = weights.depthwise_bias {
            check_len("the depthwise bias", bias.len(), depthwise.outputs)?;
        }
        check_finish(finish, y.len(), separable.outputs)?;
        match &self.backend {
            Backend::Kernels(gpu) => {
                let (weights, finish) =
                    (weights.try_map(|tensor| tensor.on(gpu))?, finish.on(gpu)?);
                ops::separable::forward(
                    gpu,
                    self.precision,
                    separable,
                    x.on(gpu)?,
                    weights,
                    finish,
                    y.on(gpu)?,
                )
            }
            Backend::Cpu => {
                let weights = weights.try_map(Slice::on_host)?;
                let finish = finish.try_map(Slice::on_host)?;
                cpu::conv::separable(separable, x.on_host()?, weights, finish, y.on_host()?);
                Ok(())
            }
        }
    }

    /// `y = finish(x)` on its own, for tensors with `channels` channels.
    pub(crate) fn apply<T: Real>(
        &self,
        x: Slice<T>,
        channels: usize,
        finish: Finish<T>,
        y: SliceMut<T>,
    ) -> Result<()> {
        let len = x.len();
        require!(
            len > 0 && len.is_multiple_of(channels),
            "{len} elements do not make rows of {channels} channels"
        );
        check_len("the output", y.len(), len)?;
        check_finish(finish, len, channels)?;
        match &self.backend {
            Backend::Kernels(gpu) => {
                ops::finish::apply(gpu, x.on(gpu)?, channels, finish.on(gpu)?, y.on(gpu)?)
            }
            Backend::Cpu => {
                let finish = finish.try_map(Slice::on_host)?;
                cpu::finish::apply(x.on_host()?, finish, y.on_host()?);
                Ok(())
            }
        }
    }
}
