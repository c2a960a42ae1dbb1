//! A classifier's last dense layer with its loss and its backward pass. The kernels have this as
//! one launch; it equals those operations done one after another, which is how the CPU does it.

use super::checks::{check_epilogue, check_len};
use super::storage::as_stored;
use super::{Device, Epilogue, LossScale, Metrics, Slice, SliceMut};
use crate::error::require;
use crate::{Error, Real, Result, ops};

/// The tensors of [`Device::head`].
pub struct HeadTensors<'a, T: Real> {
    pub x: Slice<'a, T>,
    pub weights: Slice<'a, T>,
    pub bias: Slice<'a, T>,
    pub labels: Slice<'a, u32>,
    pub loss_scale: Option<&'a LossScale>,
    pub logits: SliceMut<'a, T>,
    pub dx: (Epilogue<'a, T>, SliceMut<'a, T>),
    /// The sums of `dx`'s columns, the gradients of the weights and of the bias, and zeros up to a
    /// multiple of four.
    pub gradients: (Epilogue<'a, T>, SliceMut<'a, T>),
}

impl Device {
    pub(crate) fn has_head(
        &self,
        rows: usize,
        inputs: usize,
        classes: usize,
        metrics: &Metrics,
    ) -> bool {
        self.gpu().is_some() && ops::train::suits_head(rows, inputs, classes, metrics.slots.len())
    }

    /// For a shape that [`Device::has_head`]. The loss is summed over the rows.
    pub(crate) fn head<T: Real>(&self, head: HeadTensors<T>, metrics: &mut Metrics) -> Result<()> {
        let HeadTensors {
            x,
            weights,
            bias,
            labels,
            loss_scale,
            logits,
            dx: (activation_gradient, dx),
            gradients,
        } = head;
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
        check_epilogue(activation_gradient, dx.len(), inputs)?;
        check_epilogue(summing, gradients.len(), gradients.len())?;
        let gpu = self.gpu().filter(|_| self.has_head(rows, inputs, classes, metrics));
        let gpu = gpu.ok_or_else(|| Error::Invalid("no kernel takes this last layer".into()))?;
        let (labels, totals) = (labels.on(gpu)?, metrics.slots.all_mut().on(gpu)?);
        let loss_scale = loss_scale.map(|scale| scale.states.all().on(gpu)).transpose()?;
        as_stored!(x on gpu => {
            let inputs @ [_, weights, _] = [x, weights.stored_on(gpu)?, bias.stored_on(gpu)?];
            let dx = (activation_gradient.stored_on(gpu)?, dx.stored_on(gpu)?);
            let is_aligned = [x, weights, dx.1.as_slice()]
                .iter()
                .chain(&dx.0.op.tensor())
                .all(|array| array.is_aligned());
            require!(is_aligned, "a last layer's tensors must be aligned");
            let results = (logits.stored_on(gpu)?, totals);
            let gradients = (summing.stored_on(gpu)?, gradients.stored_on(gpu)?);
            ops::train::head(gpu, inputs, (labels, loss_scale), results, dx, gradients)
        })
    }
}
