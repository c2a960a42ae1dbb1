//! A classifier's last dense layer with its loss and its backward pass. The kernels have this as
//! one launch; it equals those operations done one after another, which is how the CPU does it.

use super::checks::{check_finish, check_len};
use super::{Device, Finish, Slice, SliceMut, Tally};
use crate::error::require;
use crate::{Error, Real, Result, ops};

/// The tensors of [`Device::head`].
pub struct Head<'a, T: Real> {
    pub x: Slice<'a, T>,
    pub weights: Slice<'a, T>,
    pub bias: Slice<'a, T>,
    pub labels: Slice<'a, u32>,
    pub logits: SliceMut<'a, T>,
    pub dx: (Finish<'a, T>, SliceMut<'a, T>),
    /// The sums of `dx`'s columns, the gradients of the weights and of the bias, and zeros up to a
    /// multiple of four.
    pub gradients: (Finish<'a, T>, SliceMut<'a, T>),
}

impl Device {
    pub(crate) fn has_head(
        &self,
        rows: usize,
        inputs: usize,
        classes: usize,
        tally: &Tally,
    ) -> bool {
        self.gpu().is_some() && ops::train::suits_head(rows, inputs, classes, tally.slots.len())
    }

    /// For a shape that [`Device::has_head`]. The loss is summed over the rows.
    pub(crate) fn head<T: Real>(&self, head: Head<T>, tally: &mut Tally) -> Result<()> {
        let Head { x, weights, bias, labels, logits, dx: (slope, dx), gradients } = head;
        let (summing, gradients) = gradients;
        let (rows, classes) = (labels.len(), bias.len());
        require!(rows > 0 && classes > 0, "a classifier needs rows and classes");
        let inputs = x.len() / rows;
        check_len("the input", x.len(), rows * inputs)?;
        check_len("the weight", weights.len(), classes * inputs)?;
        check_len("the logits", logits.len(), rows * classes)?;
        check_len("the input's gradient", dx.len(), x.len())?;
        check_len(
            "the gradients",
            gradients.len(),
            (classes + 1) * inputs + classes.next_multiple_of(4),
        )?;
        check_finish(slope, dx.len(), inputs)?;
        check_finish(summing, gradients.len(), gradients.len())?;
        let gpu = self.gpu().filter(|_| self.has_head(rows, inputs, classes, tally));
        let gpu = gpu.ok_or_else(|| Error::Invalid("no kernel takes this last layer".into()))?;
        let [x, weights, bias] = [x.on(gpu)?, weights.on(gpu)?, bias.on(gpu)?];
        let (slope, dx) = (slope.on(gpu)?, dx.on(gpu)?);
        let is_aligned = [x, weights, dx.as_slice()]
            .iter()
            .chain(&slope.then.tensor())
            .all(|array| array.is_aligned());
        require!(is_aligned, "a last layer's tensors must be aligned");
        let results = [(slope, dx), (summing.on(gpu)?, gradients.on(gpu)?)];
        let (labels, totals) = (labels.on(gpu)?, tally.slots.all_mut().on(gpu)?);
        ops::train::head(gpu, [x, weights, bias], labels, logits.on(gpu)?, results, totals)
    }
}
