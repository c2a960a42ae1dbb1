//! `warpsmith bench`: checks each workload against the CPU in `f64`, then times it on the GPU.

mod workloads;

use clap::Args;
use serde_json::{Value, json};

use self::workloads::{Task, Workload};
use super::options::Options;
use super::trial::{Trial, Work, norm_ratio};
use super::{interrupt, output};
use crate::error::require;
use crate::explain::Explainer;
use crate::files::model::resnet18;
use crate::nn::{FixedStep, Shape};
use crate::real::widened;
use crate::{Device, DeviceKind, Error, Precision, Real, Result};

const EXAMPLES: &str = "\
Examples:
  warpsmith bench gemm
  warpsmith bench conv/res56 --tier portable --json
  warpsmith bench sweep";

/// A whole network's result may be this many times as far off as one product's.
const NETWORK_SLACK: f64 = 10.0;

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Bench {
    /// Runs the workloads whose names contain this. The sweep runs only if named
    #[arg(default_value = "")]
    filter: String,
}

struct Measurement {
    microseconds: f64,
    error: f64,
    tolerance: f64,
}

impl Bench {
    pub fn run(&self, options: &Options) -> Result<()> {
        let filter = self.filter.to_lowercase();
        let mut workloads = workloads::all();
        workloads.retain(|Workload { name, .. }| {
            name.contains(&filter) && name.starts_with("sweep") == filter.contains("sweep")
        });
        require!(
            !workloads.is_empty(),
            "no workload's name contains {filter:?}; try gemm, conv, depthwise, conv1x1, separable, step, lrp or sweep"
        );
        let device = options.open_device_or(DeviceKind::Cuda(0))?;
        let (DeviceKind::Cuda(_), Some(gpu)) = (device.kind(), device.gpu()) else {
            return Err(Error::Unavailable(
                "bench needs a GPU; `warpsmith doctor` says what is missing".into(),
            ));
        };

        let (mut rows, mut failed) = (Vec::new(), Vec::new());
        for Workload { name, precisions, task } in
            workloads.iter().take_while(|_| !interrupt::requested())
        {
            let mut reference = None;
            for &precision in *precisions {
                let (kernels, measured) = device
                    .trace(|| measure(task, &device.with_precision(precision), &mut reference));
                let Measurement { microseconds, error, tolerance } = measured?;
                let (scratch, precision, passed) =
                    (gpu.release_scratch(), precision.to_string(), error <= tolerance);
                if !passed {
                    failed.push(format!("{name} in {precision}"));
                }
                if !options.json {
                    let (megabytes, verdict) =
                        (scratch as f64 / f64::from(1 << 20), if passed { "" } else { "  FAILED" });
                    output::print_or_exit(format!(
                        "{name:<24} {precision:<4} {microseconds:>9.1} µs  error {error:<7.1e}  scratch {megabytes:>5.1} MiB{verdict}"
                    ))?;
                }
                rows.push(json!({
                    "name": name, "precision": precision, "us": microseconds, "error": error, "passed": passed,
                    "scratch_bytes": scratch, "kernels": distinct(kernels), "task": describe(task),
                }));
            }
        }
        if options.json {
            output::print(json!(rows))?;
        }
        if failed.is_empty() {
            return Ok(());
        }
        Err(Error::Numerical(format!("the check failed for {}", failed.join(", "))))
    }
}

fn distinct(mut names: Vec<&str>) -> Vec<&str> {
    names.sort_unstable();
    names.dedup();
    names
}

/// `reference` carries an operation's inputs and exact results from one precision to the next.
fn measure<'a>(
    task: &'a Task,
    device: &Device,
    reference: &mut Option<Trial<'a>>,
) -> Result<Measurement> {
    let (precision, cpu) = (device.precision(), Device::cpu());
    match *task {
        Task::Operation(ref work) => {
            let trial = match reference {
                Some(trial) if precision != Precision::F64 => trial,
                _ => reference.insert(Trial::new(work, precision, &cpu, 0)?),
            };
            let outcome = trial.run(device)?;
            let microseconds = outcome.microseconds.unwrap_or(f64::NAN);
            Ok(Measurement { microseconds, error: outcome.error, tolerance: precision.tolerance() })
        }
        Task::Step { input, layers, batch } if precision == Precision::F64 => {
            step::<f64>(device, input, layers, batch)
        }
        Task::Step { input, layers, batch } => step::<f32>(device, input, layers, batch),
        Task::Explanation { batch } => {
            let mut exact = Explainer::<f64>::random(&cpu, resnet18()?, 1, 0)?;
            let mut explainer = Explainer::<f32>::random(device, resnet18()?, batch, 0)?;
            exact.queue(1)?;
            explainer.queue(batch)?;
            let error =
                norm_ratio(&widened(&explainer.read_relevance(1)?), &exact.read_relevance(1)?);
            let microseconds = device.time(|| explainer.queue(batch))?;
            Ok(Measurement {
                microseconds,
                error,
                tolerance: NETWORK_SLACK * precision.tolerance(),
            })
        }
    }
}

/// The error is that of the first step's logits or gradients, whichever is worse.
fn step<T: Real>(device: &Device, input: Shape, layers: &str, batch: usize) -> Result<Measurement> {
    let mut exact = FixedStep::<f64>::new(&Device::cpu(), input, layers, batch)?;
    let mut step = FixedStep::<T>::new(device, input, layers, batch)?;
    let [logits, gradients] =
        step.first_step_beside(&mut exact)?.map(|[own, exact]| norm_ratio(&own, &exact));
    let error = if logits > gradients || logits.is_nan() { logits } else { gradients };
    let tolerance = NETWORK_SLACK * device.precision().tolerance();
    Ok(Measurement { microseconds: device.time(|| step.queue())?, error, tolerance })
}

/// What a peer needs in order to do the same work, and what the work's floor follows from.
fn describe(task: &Task) -> Value {
    match task {
        Task::Operation(work) => {
            let (conv, outputs) = work.first_stage_and_outputs();
            let elements: usize = [work.input_lens(), work.output_lens()].concat().iter().sum();
            json!({
                "kind": match work {
                    Work::Bare(pass, _) => format!("{pass:?}"),
                    _ => "Separable".into(),
                },
                "batch": conv.batch, "inputs": conv.inputs, "outputs": outputs, "groups": conv.groups,
                "size": conv.width.size, "filter": conv.width.taps, "stride": conv.width.stride,
                "operations": work.operations(), "elements": elements,
            })
        }
        Task::Step { input, layers, batch } => {
            json!({ "kind": "Step", "input": [input.channels, input.height, input.width], "layers": layers, "batch": batch })
        }
        Task::Explanation { batch } => json!({ "kind": "Explanation", "batch": batch }),
    }
}
