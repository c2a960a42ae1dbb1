//! `warpsmith demo`: runs kernels on random data and checks all of their output.

mod kernels;
mod ladder;
mod report;
mod shape;

use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use self::kernels::Kernels;
use self::report::{Report, Row, label};
use self::shape::ShapeFlags;
use super::options::{Options, for_relevance, word_for};
use super::output;
use super::verify::{self, Verifier, Work};
use crate::error::require;
use crate::{Device, DeviceKind, Result};

const EXAMPLES: &str = "\
Examples:
  warpsmith demo
  warpsmith demo dense --batch 3000 --inputs 784 --outputs 512 --precision tf32
  warpsmith demo conv --size 31x17 --filter 5 --stride 2 --groups 4
  warpsmith demo conv1x1 --ladder
  warpsmith demo conv1x1 --ladder --profile
  warpsmith demo --kernels cuda-std
  warpsmith demo separable --tier portable --json";

#[derive(Args, Default)]
#[command(after_help = EXAMPLES)]
pub struct Demo {
    /// The demo to run; without a name, all of them
    #[arg(ignore_case = true)]
    name: Option<Name>,
    /// For conv1x1 and depthwise: run each teaching kernel, from the simplest to the one that ships
    #[arg(long)]
    ladder: bool,
    /// Run on the emulator, and count sectors, bank conflicts and divergent warps by source line
    #[arg(long)]
    profile: bool,
    /// Which kernels to run [default: tuned; with --ladder, both]
    #[arg(long, ignore_case = true)]
    kernels: Option<Kernels>,
    /// Seeds the random data
    #[arg(long, default_value_t)]
    seed: u64,
    #[command(flatten)]
    shape: ShapeFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Name {
    /// A dense layer with bias and ReLU
    Dense,
    /// The input, weight and bias gradients of a dense layer, and a step of SGD
    Backprop,
    /// A general convolution with bias and ReLU, and its three gradients
    Conv,
    /// A 1×1 convolution with bias and ReLU
    Conv1x1,
    /// A depthwise convolution with bias and ReLU
    Depthwise,
    /// Depthwise and 1×1 in one kernel, each with bias and ReLU
    Separable,
    /// A dense layer with ReLU: its sums, outputs, contributions and LRP-0 relevance
    Lrp,
}

impl Demo {
    pub fn run(&self, options: &Options) -> Result<()> {
        let results = if self.ladder {
            ladder::run(self, options)?
        } else {
            let (plan, kernels) = (self.plan()?, self.kernels.unwrap_or_default());
            let device = self.open_device(options)?;
            kernels.check(&device)?;
            self.run_plan(&plan, &[kernels], &device, options)?
        };
        if options.json {
            output::print(json!(results))?;
        }
        all_passed(&results)
    }

    fn open_device(&self, options: &Options) -> Result<Device> {
        if !self.profile {
            return options.open_device_or(DeviceKind::Emulator);
        }
        require!(
            self.kernels != Some(Kernels::CudaStd),
            "--profile cannot see the raw pointers of the cuda-std kernels"
        );
        let device = options.open_named_or(DeviceKind::Emulator)?;
        let kind = device.kind();
        require!(kind == DeviceKind::Emulator, "--profile needs --device emulator, not {kind}");
        Ok(device)
    }

    /// The demos to run, all with checked shapes.
    fn plan(&self) -> Result<Vec<(Name, Work)>> {
        if let Some(name) = self.name {
            self.shape.check_all_apply(name, false)?;
        }
        let names = Name::value_variants()
            .iter()
            .filter(|&&name| self.name.is_none_or(|only| only == name));
        names.map(|&name| Ok((name, self.shape.work(name)?))).collect()
    }

    /// Without `--json`, prints a line for each demo as it ends.
    fn run_plan(
        &self,
        plan: &[(Name, Work)],
        sets: &[Kernels],
        device: &Device,
        options: &Options,
    ) -> Result<Vec<Value>> {
        let reference = verify::reference_for(device)?;
        let longest = if sets == [Kernels::Tuned] { "depthwise" } else { "depthwise (cuda-std)" };
        let report = Report::begin(device, &reference, options, longest.len(), self.profile)?;
        let mut results = Vec::new();
        for (name, work) in plan {
            let device = &if *name == Name::Lrp { for_relevance(device) } else { device.clone() };
            let precision = device.precision();
            let verifier = Verifier::new(work, precision, &reference, self.seed)?;
            for &kernels in sets {
                let row = Row { name: &word_for(*name), kernels, work, precision };
                results.push(report.run(row, || kernels.run(*name, work, &verifier, device))?);
            }
        }
        Ok(results)
    }
}

/// Runs every demo at its default shape, with each set of kernels that the device can run, and
/// returns what `--json` would print.
pub fn run_all(device: &Device, options: &Options) -> Result<Vec<Value>> {
    let demo = Demo::default();
    let sets = Kernels::value_variants().iter().filter(|kernels| kernels.check(device).is_ok());
    demo.run_plan(&demo.plan()?, &Vec::from_iter(sets.copied()), device, options)
}

pub fn all_passed(results: &[Value]) -> Result<()> {
    let failed = results.iter().filter(|result| result["passed"] == false);
    let names =
        failed.filter_map(|row| Some(label(row["name"].as_str()?, row["kernels"].as_str()?)));
    verify::require_none_failed(&Vec::from_iter(names))
}
