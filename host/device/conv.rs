//! Convolutions, which include dense layers, forward and backward.

use super::checks::{check_conv, check_epilogue, check_len, check_rows};
use super::storage::as_stored;
use super::{Backend, Device, Epilogue, Slice, SliceMut};
use crate::error::require;
use crate::geometry::{Conv, Separable, SeparableWeights};
use crate::operands::MOMENT_ROWS;
use crate::real::Half;
use crate::{Error, Real, Result, cpu, ops};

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
            Backend::Kernels(gpu) => as_stored!(x on gpu => {
                let (operands, epilogue) = ([x, w.stored_on(gpu)?], epilogue.stored_on(gpu)?);
                ops::conv::forward(gpu, self.precision, conv, operands, epilogue, y.stored_on(gpu)?)
            }),
            Backend::Cpu => {
                let epilogue = epilogue.try_map(Slice::on_host)?;
                cpu::conv::forward(conv, x.on_host()?, w.on_host()?, epilogue, y.on_host()?);
                Ok(())
            }
        }
    }

    /// The elements that [`Device::conv_forward_with_moments`] needs for them, if it takes this layer.
    pub(crate) fn moments_len<T: Real>(&self, conv: &Conv) -> Option<usize> {
        let dtype = self.precision.half().map_or(T::DTYPE, Half::dtype);
        let can = ops::conv::can_make_moments(self.gpu()?, (dtype, self.precision), conv);
        can.then(|| 2 * conv.output_len() / MOMENT_ROWS as usize)
    }

    /// `y = x ⋆ w + bias`, with each channel's means and then variances over small groups of pixels,
    /// from which a batch norm gets its statistics without reading `y`.
    pub(crate) fn conv_forward_with_moments<T: Real>(
        &self,
        conv: &Conv,
        [x, w]: [Slice<T>; 2],
        bias: Option<Slice<T>>,
        [y, moments]: [SliceMut<T>; 2],
    ) -> Result<()> {
        let epilogue = Epilogue { bias, ..Epilogue::plain() };
        check_conv(conv, x.len(), w.len(), y.len())?;
        check_epilogue(epilogue, y.len(), conv.outputs)?;
        let gpu = self.gpu().filter(|_| self.moments_len::<T>(conv) == Some(moments.len()));
        let gpu = gpu.ok_or_else(|| Error::Invalid("this layer has no such moments".into()))?;
        as_stored!(x on gpu => {
            let (operands, epilogue) = ([x, w.stored_on(gpu)?], epilogue.stored_on(gpu)?);
            let outputs = (y.stored_on(gpu)?, moments.stored_on(gpu)?.output());
            ops::conv::forward_with_moments(gpu, self.precision, conv, operands, epilogue, outputs)
        })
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
            Backend::Kernels(gpu) => as_stored!(dy on gpu => {
                let (operands, epilogue) = ([dy, w.stored_on(gpu)?], epilogue.stored_on(gpu)?);
                ops::conv::input_gradient(
                    gpu,
                    self.precision,
                    conv,
                    operands,
                    epilogue,
                    dx.stored_on(gpu)?,
                )
            }),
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
            Backend::Kernels(gpu) => as_stored!(x on gpu => {
                let (operands, into_dw) = ([x, dy.stored_on(gpu)?], epilogue.of_gradient(gpu, dw)?);
                ops::conv::weight_gradient(gpu, self.precision, conv, operands, into_dw)
            }),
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
            Backend::Kernels(gpu) => as_stored!(dy on gpu => {
                ops::sums::bias_gradient(gpu, dy, channels, epilogue.of_gradient(gpu, db)?)
            }),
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
            Backend::Kernels(gpu) => as_stored!(x on gpu => {
                let (weights, epilogue) =
                    (weights.try_map(|tensor| tensor.stored_on(gpu))?, epilogue.stored_on(gpu)?);
                ops::separable::forward(
                    gpu,
                    self.precision,
                    separable,
                    x,
                    weights,
                    epilogue,
                    y.stored_on(gpu)?,
                )
            }),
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
            Backend::Kernels(gpu) => as_stored!(x on gpu => {
                ops::epilogue::apply(gpu, x, channels, epilogue.stored_on(gpu)?, y.stored_on(gpu)?)
            }),
            Backend::Cpu => {
                let epilogue = epilogue.try_map(Slice::on_host)?;
                cpu::epilogue::apply(x.on_host()?, epilogue, y.on_host()?);
                Ok(())
            }
        }
    }
}
