//! Runs a model over a whole data set, or over inputs as they are read.

use std::ops::ControlFlow;

use super::pipeline;
use crate::error::require;
use crate::files::inputs::{Batch, Batches, Input, Inputs};
use crate::nn::{Dataset, Exam, Model, Network, Resident, Samples};
use crate::real::widened;
use crate::{Device, DeviceKind, Error, Precision, Real, Result, Score, memory};

/// The most samples in one pass.
const MAX_BATCH: usize = 1024;

/// About this many values of the inputs go to the device at once.
const UPLOAD: usize = 4 << 20;

/// Whether the flags or the files ask for double precision.
pub fn needs_f64(device: &Device, model: &Model, data: &Dataset) -> bool {
    device.precision() == Precision::F64 || model.is_f64 || matches!(data.samples, Samples::F64(_))
}

/// As [`needs_f64`], for inputs.
pub fn inputs_need_f64(device: &Device, model: &Model, inputs: &Inputs) -> bool {
    device.precision() == Precision::F64 || model.is_f64 || inputs.has_f64()
}

/// Shows `each_batch` some inputs and their logits, while the next are read and computed.
pub fn logits_of<'a, T: Real>(
    device: &Device,
    model: &Model,
    batches: &mut Batches<'a>,
    mut each_batch: impl FnMut(&[&'a Input], &[T]) -> Result<ControlFlow<()>> + Send,
) -> Result<()> {
    let batch = batch_for(device, model).min(batches.most());
    let mut network = Network::<T>::new(device, model, batch)?;
    let size =
        batch * UPLOAD.div_ceil(batch * model.input.elements()).min(MAX_BATCH.div_ceil(batch));
    let compute = |Batch { inputs, data }| {
        let (mut data, mut logits) = (Resident::new(&network, data)?, vec![]);
        Exam::whole(&network, &data)?.score_each(
            &mut network,
            &mut data,
            &mut |network, rows| memory::append(&mut logits, &network.read_logits(rows)?),
        )?;
        Ok((inputs, logits))
    };
    pipeline::run(|| batches.next(size), compute, |(inputs, logits)| each_batch(&inputs, &logits))
}

/// Scores `data`, and shows `each_sample` the logits of one sample after the other.
pub fn score(
    device: &Device,
    model: &Model,
    data: Dataset,
    each_sample: &mut dyn FnMut(&[f64]),
) -> Result<Score> {
    let score = if needs_f64(device, model, &data) { score_in::<f64> } else { score_in::<f32> };
    score(device, model, data, each_sample)
}

fn score_in<T: Real>(
    device: &Device,
    model: &Model,
    data: Dataset,
    each_sample: &mut dyn FnMut(&[f64]),
) -> Result<Score> {
    let batch = batch_for(device, model).min(data.sample_count());
    let mut network = Network::<T>::new(device, model, batch)?;
    let mut data = Resident::new(&network, data)?;
    Exam::whole(&network, &data)?.score_each(&mut network, &mut data, &mut |network, rows| {
        let logits = widened(&network.read_logits(rows)?);
        logits.chunks_exact(logits.len() / rows).for_each(&mut *each_sample);
        Ok(())
    })
}

/// Enough samples to fill a GPU, or to repay a CPU for packing the weights.
fn batch_for(device: &Device, model: &Model) -> usize {
    let activations = if matches!(device.kind(), DeviceKind::Cuda(_)) { 1 << 28 } else { 1 << 26 };
    let each: usize = (0..=model.nodes.len()).map(|value| model.shape(value).elements()).sum();
    (activations / each).clamp(1, MAX_BATCH)
}

/// The error for a `result` that is NaN or infinite, with its likely cause.
pub fn not_finite(result: String, model: &Model) -> Error {
    Error::Numerical(match model.tensor_not_finite() {
        Some(tensor) => format!("{result}: the model's `{tensor}` holds NaN or infinity"),
        None => format!("{result}: an input is not finite, or the sums overflow"),
    })
}

/// Names the inputs that were left out, once the others are done.
pub fn require_all_read(failures: impl IntoIterator<Item = Error>) -> Result<()> {
    let unread: Vec<String> = failures.into_iter().map(|error| error.to_string()).collect();
    require!(unread.is_empty(), "not every input could be read\n{}", unread.join("\n"));
    Ok(())
}
