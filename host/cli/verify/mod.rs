//! Runs an operation on random data, on a device and on a reference, and compares every element.

mod work;

use std::iter::repeat_n;
use std::time::Instant;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

pub use self::work::{Pass, SGD_RATE, Work};
use crate::real::Half;
use crate::tensor::{Element, Tensor, bf16, f16};
use crate::{Device, DeviceKind, Error, Precision, Result, Tier, memory};

/// With fewer sums than this, all may cancel to nearly zero, where a relative error means nothing.
const FEW_SUMS: usize = 32;

pub struct Outcome {
    /// `‖y − exact‖ / ‖exact‖` of the worst output; NaN if any element is.
    pub error: f64,
    /// The emulator is not timed.
    pub microseconds: Option<f64>,
}

/// The CPU in `f64`, unless that is what is being checked.
pub fn reference_for(device: &Device) -> Result<Device> {
    let reference = match (device.kind(), device.precision()) {
        (DeviceKind::Cpu, Precision::F64) => {
            Device::open(DeviceKind::Emulator, Some(Tier::Portable))?
        }
        _ => Device::cpu(),
    };
    Ok(reference.with_precision(Precision::F64))
}

/// Random inputs for some work, and its exact results.
pub struct Verifier<'a> {
    work: &'a Work,
    inputs: Vec<Vec<f64>>,
    exact: Vec<Vec<f64>>,
}

impl<'a> Verifier<'a> {
    /// The inputs are numbers that `precision`'s tensors hold exactly; in 16 bits, those of both types.
    pub fn new(
        work: &'a Work,
        precision: Precision,
        reference: &Device,
        seed: u64,
    ) -> Result<Self> {
        let mut random = Pcg64::seed_from_u64(seed);
        let lowest = if has_few_sums(work) { 0.0 } else { -1.0 };
        let mut draw = || match (work, precision) {
            // Whole numbers make the sums exact, so that both devices agree on which are zero or
            // less.
            (Work::Relevance(_), _) => f64::from(random.random_range(-9..=9)),
            (_, Precision::F64) => random.random_range(lowest..1.0),
            (_, Precision::Bf16 | Precision::F16) => {
                Half::F16.round(Half::Bf16.round(random.random_range(lowest..1.0) as f32)).into()
            }
            _ => f64::from(random.random_range(lowest..1.0) as f32),
        };
        let inputs = Vec::from_iter(
            work.input_lens().into_iter().map(|len| (0..len).map(|_| draw()).collect()),
        );
        let mut verifier = Self { work, inputs, exact: Vec::new() };
        let mut outputs = outputs_on(work, reference)?;
        work.queue(reference, &verifier.inputs_on::<f64>(reference)?, &mut outputs)?;
        verifier.exact = outputs.iter().map(|output| output.to_vec()).collect::<Result<_>>()?;
        Ok(verifier)
    }

    pub fn run(&self, device: &Device) -> Result<Outcome> {
        let work = self.work;
        match device.precision() {
            Precision::F64 => {
                self.run_with::<f64>(device, |ins, outs| work.queue(device, ins, outs))
            }
            Precision::F32 | Precision::Ieee | Precision::Tf32 => {
                self.run_with::<f32>(device, |ins, outs| work.queue(device, ins, outs))
            }
            Precision::Bf16 => {
                self.run_with::<bf16>(device, |ins, outs| work.queue_layer(ins, outs))
            }
            Precision::F16 => self.run_with::<f16>(device, |ins, outs| work.queue_layer(ins, outs)),
        }
    }

    fn inputs_on<T: Element>(&self, device: &Device) -> Result<Vec<Tensor<T>>> {
        let upload = |(input, shape): (&Vec<f64>, Vec<usize>)| {
            let values = memory::collect(input.iter().map(|&value| T::nearest_to(value)))?;
            Tensor::from_slice(device, &shape, &values)
        };
        self.inputs.iter().zip(self.work.input_shapes()).map(upload).collect()
    }

    /// Checks and times `queue`, which stands in for [`Work::queue`].
    pub fn run_with<T: Element>(
        &self,
        device: &Device,
        queue: impl Fn(&[Tensor<T>], &mut [Tensor<T>]) -> Result<()>,
    ) -> Result<Outcome> {
        let (inputs, mut outputs) = (self.inputs_on(device)?, outputs_on(self.work, device)?);
        queue(&inputs, &mut outputs)?;
        let mut error = 0.0;
        for (output, exact) in outputs.iter().zip(&self.exact) {
            let found = Vec::from_iter(output.to_vec()?.into_iter().map(T::exactly));
            error = worse(error, norm_ratio(&found, exact));
        }

        let mut again = || queue(&inputs, &mut outputs);
        let microseconds = match device.kind() {
            DeviceKind::Emulator => None,
            DeviceKind::Cuda(_) => Some(device.time(again)?),
            DeviceKind::Cpu => {
                let start = Instant::now();
                again()?;
                Some(start.elapsed().as_secs_f64() * 1e6)
            }
        };
        Ok(Outcome { error, microseconds })
    }
}

/// After a separable layer's first ReLU all pixels share much of each sum, so there only its channels count.
fn has_few_sums(work: &Work) -> bool {
    work.output_lens().iter().any(|&len| len < FEW_SUMS)
        || matches!(work, Work::Separable(separable) if separable.outputs < FEW_SUMS)
}

fn outputs_on<T: Element>(work: &Work, device: &Device) -> Result<Vec<Tensor<T>>> {
    let filled = |(output, shape): (usize, Vec<usize>)| {
        let values = repeat_n(T::nearest_to(work.initial_value(output)), shape.iter().product());
        Tensor::from_slice(device, &shape, &memory::collect(values)?)
    };
    work.output_shapes().into_iter().enumerate().map(filled).collect()
}

pub fn norm_ratio(values: &[f64], exact: &[f64]) -> f64 {
    let distance: f64 =
        values.iter().zip(exact).map(|(value, exact)| (value - exact).powi(2)).sum();
    let norm: f64 = exact.iter().map(|exact| exact * exact).sum();
    if distance == 0.0 { 0.0 } else { (distance / norm).sqrt() }
}

/// The greater of two errors. `f64::max` would drop a NaN.
pub fn worse(one: f64, other: f64) -> f64 {
    if one > other || one.is_nan() { one } else { other }
}

/// Fails if any check did, and names them all.
pub fn require_none_failed(failed: &[String]) -> Result<()> {
    if failed.is_empty() {
        return Ok(());
    }
    Err(Error::Numerical(format!("the check failed for {}", failed.join(", "))))
}

#[cfg(test)]
mod tests {
    use super::{norm_ratio, worse};

    #[test]
    fn nan_is_the_worst_error() {
        assert_eq!([worse(1.0, 2.0), worse(2.0, 1.0)], [2.0; 2]);
        assert!(worse(f64::NAN, f64::INFINITY).is_nan() && worse(f64::INFINITY, f64::NAN).is_nan());
    }

    #[test]
    fn the_error_sees_one_wrong_or_missing_element() {
        assert_eq!(norm_ratio(&[3.0, 4.0], &[3.0, 4.0]), 0.0);
        assert_eq!(norm_ratio(&[3.0, 6.5], &[3.0, 4.0]), 0.5);
        assert_eq!(norm_ratio(&[0.0, 1.0], &[0.0, 0.0]), f64::INFINITY);
        assert!(norm_ratio(&[3.0, f64::NAN], &[3.0, 4.0]).is_nan());
    }
}
