//! `warpsmith bench`: checks each workload against the CPU in `f64`, then times it on the GPU.

mod measure;
mod networks;
pub(super) mod workloads;

use clap::Args;
use serde_json::{Value, json};

use self::measure::{Measurement, References};
use self::workloads::{Task, Workload};
use super::options::Options;
use super::output;
use super::verify::{self, Work};
use crate::error::require;
use crate::{DeviceKind, Error, Result};

const EXAMPLES: &str = "\
Examples:
  warpsmith bench gemm
  warpsmith bench conv/res56 --tier portable --json
  warpsmith bench step --precision bf16
  warpsmith bench sweep";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Bench {
    /// Runs the workloads whose names contain this. The sweep runs only if named
    #[arg(default_value = "")]
    filter: String,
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
            "no workload's name contains {filter:?}; try gemm, skinny, conv, depthwise, grouped, conv1x1, separable, step, infer, lrp or sweep"
        );
        workloads.retain(|workload| !workload.precisions_for(options.precision()).is_empty());
        require!(!workloads.is_empty(), "no such workload runs in {}", options.precision());
        let device = options.open_device_or(DeviceKind::Cuda(0))?;
        let (DeviceKind::Cuda(_), Some(gpu)) = (device.kind(), device.gpu()) else {
            return Err(Error::Unavailable(
                "bench needs a GPU; `warpsmith doctor` says what is missing".into(),
            ));
        };

        let (mut rows, mut failed) = (Vec::new(), Vec::new());
        let mut references = References::default();
        for workload @ Workload { name, task, .. } in &workloads {
            references.begin_workload();
            for precision in workload.precisions_for(options.precision()) {
                let (kernels, measured) =
                    device.trace(|| references.measure(task, &device.with_precision(precision)));
                let Measurement { microseconds, gpu_microseconds, error, tolerance } = measured?;
                let (scratch, precision, passed) =
                    (gpu.release_scratch(), precision.to_string(), error <= tolerance);
                if !passed {
                    failed.push(format!("{name} in {precision}"));
                }
                let (megabytes, verdict) =
                    (scratch as f64 / f64::from(1 << 20), if passed { "" } else { "  FAILED" });
                options.say(format!(
                        "{name:<24} {precision:<4} {microseconds:>9.1} µs  error {error:<7.1e}  scratch {megabytes:>5.1} MiB{verdict}"
                    ))?;
                rows.push(json!({
                    "name": name, "precision": precision, "us": microseconds, "gpu_us": gpu_microseconds,
                    "error": error, "passed": passed,
                    "scratch_bytes": scratch, "kernels": distinct(kernels), "task": describe(task),
                }));
            }
        }
        if options.json {
            output::print(json!(rows))?;
        }
        verify::require_none_failed(&failed)
    }
}

fn distinct(mut names: Vec<&str>) -> Vec<&str> {
    names.sort_unstable();
    names.dedup();
    names
}

/// What a peer needs in order to do the same work, and what the work's floor follows from.
fn describe(task: &Task) -> Value {
    match task {
        Task::Operation(work) => {
            let (conv, outputs) = work.first_stage_and_outputs();
            json!({
                "kind": match work {
                    Work::Bare(pass, _) => format!("{pass:?}"),
                    Work::SeparableBackward(_) => "SeparableBackward".into(),
                    _ => "Separable".into(),
                },
                "batch": conv.batch, "inputs": conv.inputs, "outputs": outputs, "groups": conv.groups,
                "size": conv.width.size, "filter": conv.width.taps, "stride": conv.width.stride,
                "filter_height": conv.height.taps, "dilation": conv.width.dilation,
                "operations": work.operations(), "elements": work.elements(),
            })
        }
        Task::Step { input, layers, batch } => {
            json!({ "kind": "Step", "input": [input.channels, input.height, input.width], "layers": layers, "batch": batch })
        }
        Task::Network { preset, batch, is_training } => {
            json!({ "kind": "Network", "preset": preset, "batch": batch, "is_training": is_training })
        }
        Task::Explanation { batch } => json!({ "kind": "Explanation", "batch": batch }),
    }
}
