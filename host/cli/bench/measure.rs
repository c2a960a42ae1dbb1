//! The error and the time of one workload in one precision.

use std::time::Instant;

use super::workloads::{CLASSES, PICTURE, Task};
use crate::cli::verify::{Verifier, norm_ratio, worse};
use crate::explain::Explainer;
use crate::files::model::resnet18;
use crate::nn::{FixedStep, Init, Method, Model, Pass, with_random_batch};
use crate::real::widened;
use crate::{Device, Precision, Real, Result};

/// A whole network's result may be this many times as far off as one product's.
const NETWORK_SLACK: f64 = 10.0;

/// A large network's step is checked on so many pictures. The CPU would take minutes over them all.
const CHECKED_PICTURES: usize = 4;

const SEED: u64 = 0;

const WARM_UP_CALLS: usize = 3;
const TIMED_CALLS: usize = 15;

pub struct Measurement {
    pub microseconds: f64,
    /// The GPU's share, where the time is the host's.
    pub gpu_microseconds: Option<f64>,
    pub error: f64,
    pub tolerance: f64,
}

/// Exact results, which take the CPU long to make and serve more than one measurement.
#[derive(Default)]
pub struct References<'a> {
    /// The current workload's, for every precision of `f32` tensors.
    operation: Option<Verifier<'a>>,
    /// That of the first picture, which is the same in a batch of any size.
    relevance: Option<Vec<f64>>,
}

impl<'a> References<'a> {
    pub fn begin_workload(&mut self) {
        self.operation = None;
    }

    pub fn measure(&mut self, task: &'a Task, device: &Device) -> Result<Measurement> {
        let precision = device.precision();
        match *task {
            Task::Operation(ref work) => {
                let verifier = match &mut self.operation {
                    Some(verifier) if precision != Precision::F64 => verifier,
                    kept => kept.insert(Verifier::new(work, precision, &Device::cpu(), SEED)?),
                };
                let outcome = verifier.run(device)?;
                Ok(Measurement {
                    microseconds: outcome.microseconds.unwrap_or(f64::NAN),
                    gpu_microseconds: None,
                    error: outcome.error,
                    tolerance: precision.tolerance(),
                })
            }
            Task::Step { input, layers, batch } => {
                let mut model = Model::sequential(input, layers)?;
                model.initialize(Init::Lecun, 1)?;
                match precision {
                    Precision::F64 => step::<f64>(device, &model, Method::Sgd, [batch; 2]),
                    _ => step::<f32>(device, &model, Method::Sgd, [batch; 2]),
                }
            }
            Task::Network { preset, batch, is_training } => {
                let mut model = Model::preset(preset, PICTURE, CLASSES)?;
                model.initialize(Init::He, 1)?;
                match is_training {
                    true => {
                        step::<f32>(device, &model, Method::Momentum, [CHECKED_PICTURES, batch])
                    }
                    false => inference(device, model, batch),
                }
            }
            Task::Explanation { batch } => {
                let exact = match &mut self.relevance {
                    Some(exact) => exact,
                    kept => kept.insert(exact_relevance()?),
                };
                explanation(device, batch, exact)
            }
        }
    }
}

/// The error is the worst in the first step on a batch of `checked`.
fn step<T: Real>(
    device: &Device,
    model: &Model,
    method: Method,
    [checked, timed]: [usize; 2],
) -> Result<Measurement> {
    let mut exact = FixedStep::<f64>::new(&Device::cpu(), model, method, checked)?;
    let pairs =
        FixedStep::<T>::new(device, model, method, checked)?.first_step_beside(&mut exact)?;
    let error = pairs.iter().map(|[own, exact]| norm_ratio(own, exact)).fold(0.0, worse);
    let mut step = FixedStep::<T>::new(device, model, method, timed)?;
    replayed(device, error, || step.queue())
}

/// The error is that of the first picture's logits.
fn inference(device: &Device, mut model: Model, batch: usize) -> Result<Measurement> {
    let mut exact = with_random_batch::<f64>(&Device::cpu(), &model, 1)?;
    exact.forward(1, Pass::Predict)?;
    model.fold_batch_norms()?;
    let mut network = with_random_batch::<f32>(device, &model, batch)?;
    network.forward(batch, Pass::Predict)?;
    let error = norm_ratio(&widened(&network.read_logits(1)?), &exact.read_logits(1)?);
    replayed(device, error, || network.forward(batch, Pass::Predict))
}

fn replayed(device: &Device, error: f64, queue: impl FnMut() -> Result<()>) -> Result<Measurement> {
    let tolerance = NETWORK_SLACK * device.precision().tolerance();
    Ok(Measurement { microseconds: device.time(queue)?, gpu_microseconds: None, error, tolerance })
}

fn exact_relevance() -> Result<Vec<f64>> {
    let (mut exact, x) = Explainer::<f64>::random(&Device::cpu(), resnet18()?, 1, SEED)?;
    Ok(exact.explain(&x, None)?.relevance)
}

/// The time is that of [`Explainer::explain`] by the wall clock, from pictures on the host to maps on
/// the host. The error is that of the first picture's map, from the last call.
fn explanation(device: &Device, batch: usize, exact: &[f64]) -> Result<Measurement> {
    let (mut explainer, x) = Explainer::<f32>::random(device, resnet18()?, batch, SEED)?;
    let (mut times, mut error) = (Vec::new(), f64::NAN);
    for _ in 0..WARM_UP_CALLS + TIMED_CALLS {
        let start = Instant::now();
        let found = explainer.explain(&x, None)?;
        times.push(start.elapsed());
        error = norm_ratio(&widened(&found.relevance[..exact.len()]), exact);
    }
    let median = *times[WARM_UP_CALLS..].select_nth_unstable(TIMED_CALLS / 2).1;
    Ok(Measurement {
        microseconds: median.as_secs_f64() * 1e6,
        gpu_microseconds: Some(device.time(|| explainer.queue(batch))?),
        error,
        tolerance: NETWORK_SLACK * device.precision().tolerance(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nn::Shape;

    #[test]
    fn a_deep_network_of_batch_norms_stays_close_to_its_exact_twin() {
        let mut model = Model::preset("mobilenet-v2", Shape::new(3, 64, 64), 10).unwrap();
        model.initialize(Init::He, 1).unwrap();
        let cpu = &Device::cpu();
        let mut exact = FixedStep::new(cpu, &model, Method::Momentum, 4).unwrap();
        let mut step = FixedStep::<f32>::new(cpu, &model, Method::Momentum, 4).unwrap();
        let pairs = step.first_step_beside(&mut exact).unwrap();
        let errors = Vec::from_iter(pairs.iter().map(|[own, exact]| norm_ratio(own, exact)));
        // 52 batch norms, the logits and the gradients.
        assert_eq!(errors.len(), 54);
        assert!(errors.iter().all(|&error| error > 0.0 && error < 2e-5), "{errors:?}");
    }
}
