//! The element-wise work of relevance propagation that no GEMM's epilogue can do.

use super::checks::check_len;
use super::{Backend, Device, Slice, SliceMut};
use crate::error::require;
use crate::geometry::{Conv, element_count};
use crate::operands::{Gains, SumParts};
use crate::{Real, Result, cpu, ops};

/// As a target: whichever logit is the highest.
pub const PREDICTED: u32 = u32::MAX;

fn check_alike(len: usize, others: &[usize]) -> Result<()> {
    require!(element_count("a tensor", &[len])? > 0, "the tensor is empty");
    others.iter().try_for_each(|&other| check_len("an element-wise operand", other, len))
}

impl Device {
    /// Gives each row its target's logit at the target, and zero elsewhere. `chosen` gets the
    /// targets, with [`PREDICTED`] resolved to the first of the highest logits.
    pub(crate) fn seed_relevance<T: Real>(
        &self,
        logits: Slice<T>,
        asked: Slice<u32>,
        chosen: SliceMut<u32>,
        seed: SliceMut<T>,
    ) -> Result<()> {
        let (len, rows) = (logits.len(), asked.len());
        check_alike(len, &[seed.len()])?;
        check_alike(rows, &[chosen.len()])?;
        require!(len.is_multiple_of(rows), "{len} logits do not make {rows} rows");
        match &self.backend {
            Backend::Kernels(gpu) => {
                let (logits, asked) = (logits.on(gpu)?, asked.on(gpu)?);
                ops::relevance::seed(gpu, logits, asked, chosen.on(gpu)?, seed.on(gpu)?)
            }
            Backend::Cpu => {
                let (logits, asked) = (logits.on_host()?, asked.on_host()?);
                cpu::relevance::seed(logits, asked, chosen.on_host()?, seed.on_host()?);
                Ok(())
            }
        }
    }

    /// `out = values · (the gain for the sign of signs)`.
    pub(crate) fn gate<T: Real>(
        &self,
        values: Slice<T>,
        signs: Slice<T>,
        gains: Gains<T>,
        out: SliceMut<T>,
    ) -> Result<()> {
        check_alike(values.len(), &[signs.len(), out.len()])?;
        match &self.backend {
            Backend::Kernels(gpu) => {
                ops::relevance::gate(gpu, [values.on(gpu)?, signs.on(gpu)?], gains, out.on(gpu)?)
            }
            Backend::Cpu => {
                cpu::relevance::gate(values.on_host()?, signs.on_host()?, gains, out.on_host()?);
                Ok(())
            }
        }
    }

    /// `out = relevance / (sums ± epsilon)`, moving away from zero; 0 where that is still zero.
    pub(crate) fn divide<T: Real>(
        &self,
        relevance: Slice<T>,
        sums: Slice<T>,
        epsilon: T,
        out: SliceMut<T>,
    ) -> Result<()> {
        check_alike(relevance.len(), &[sums.len(), out.len()])?;
        match &self.backend {
            Backend::Kernels(gpu) => {
                let inputs = [relevance.on(gpu)?, sums.on(gpu)?];
                ops::relevance::divide(gpu, inputs, epsilon, out.on(gpu)?)
            }
            Backend::Cpu => {
                let (relevance, sums) = (relevance.on_host()?, sums.on_host()?);
                cpu::relevance::divide(relevance, sums, epsilon, out.on_host()?);
                Ok(())
            }
        }
    }

    /// Shares the relevance of residual sums in proportion to their two terms.
    pub(crate) fn split_sum<T: Real>(
        &self,
        relevance: Slice<T>,
        sums: Slice<T>,
        addend: Slice<T>,
        parts: SumParts<SliceMut<T>>,
    ) -> Result<()> {
        check_alike(relevance.len(), &[sums.len(), addend.len(), parts.rest.len()])?;
        check_alike(relevance.len(), &[parts.rest_relevance.len(), parts.addend_relevance.len()])?;
        match &self.backend {
            Backend::Kernels(gpu) => {
                let inputs = [relevance.on(gpu)?, sums.on(gpu)?, addend.on(gpu)?];
                ops::relevance::split_sum(gpu, inputs, parts.try_map(|part| part.on(gpu))?)
            }
            Backend::Cpu => {
                let (relevance, sums) = (relevance.on_host()?, sums.on_host()?);
                let parts = parts.try_map(SliceMut::on_host)?;
                cpu::relevance::split_sum(relevance, sums, addend.on_host()?, parts);
                Ok(())
            }
        }
    }

    /// Every term of a dense layer: `out[row][j][i] = x[row][i] · w[j][i]`.
    pub(crate) fn contributions<T: Real>(
        &self,
        dense: &Conv,
        x: Slice<T>,
        w: Slice<T>,
        out: SliceMut<T>,
    ) -> Result<()> {
        let Conv { batch, inputs, outputs, .. } = *dense;
        dense.check()?;
        check_len("the input", x.len(), batch * inputs)?;
        check_len("the weight", w.len(), outputs * inputs)?;
        let len = element_count("the contributions", &[batch, outputs, inputs])?;
        check_len("the output", out.len(), len)?;
        match &self.backend {
            Backend::Kernels(gpu) => {
                ops::relevance::contributions(gpu, inputs, [x.on(gpu)?, w.on(gpu)?], out.on(gpu)?)
            }
            Backend::Cpu => {
                cpu::relevance::contributions(inputs, x.on_host()?, w.on_host()?, out.on_host()?);
                Ok(())
            }
        }
    }
}
