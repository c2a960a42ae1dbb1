//! `warpsmith doctor`: what this machine has, and how to get what it lacks.

use std::fmt::{self, Display};
use std::process::Command;

use clap::Args;
use serde_json::json;
use warpsmith_runtime::Card;

use super::options::Options;
use crate::{Device, DeviceKind, Result};

const EXAMPLES: &str = "\
Examples:
  warpsmith doctor
  warpsmith doctor --device cuda:1 --tier hopper --json";

const GET_A_GPU: &str = "with an NVIDIA card (Turing or later), install a current driver, as with \
    `sudo ubuntu-drivers install`; --device cpu and --device emulator need neither";
const GET_PTXAS: &str =
    "run `micromamba install -c conda-forge cuda-nvcc-tools cuda-cuobjdump cuda-nvdisasm`";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Doctor;

struct Finding {
    topic: &'static str,
    found: String,
    /// What to do, if something is missing.
    fix: Option<String>,
}

impl Doctor {
    pub fn run(self, options: &Options) -> Result<()> {
        let findings = Vec::from_iter(gpu(options).into_iter().chain(toolchain()));
        let rows = findings.iter().map(|Finding { topic, found, fix }| {
            json!({ "topic": topic, "ok": fix.is_none(), "found": found, "fix": fix })
        });
        let lines = Vec::from_iter(findings.iter().map(Finding::to_string));
        options.report(rows.collect(), lines.join("\n"))
    }
}

impl Finding {
    fn ok(topic: &'static str, found: impl Display) -> Self {
        Self { topic, found: found.to_string(), fix: None }
    }

    fn missing(topic: &'static str, found: impl Display, fix: impl Display) -> Self {
        Self { fix: Some(fix.to_string()), ..Self::ok(topic, found) }
    }

    fn tool(topic: &'static str, purpose: &str, found: Result<String, impl Display>) -> Self {
        match found {
            Ok(found) => Self::ok(topic, found),
            Err(fix) => Self::missing(topic, format_args!("needed only to {purpose}"), fix),
        }
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { topic, found, fix } = self;
        match fix {
            None => write!(f, "ok       {topic:<9} {found}"),
            Some(fix) => write!(f, "missing  {topic:<9} {found}\n{:19}{fix}", ""),
        }
    }
}

fn gpu(options: &Options) -> Vec<Finding> {
    let device = match Device::open(DeviceKind::Cuda(options.gpu_index()), options.tier()) {
        Ok(device) => device,
        Err(error) => return vec![Finding::missing("gpu", error, GET_A_GPU)],
    };
    let described = device.gpu().and_then(|gpu| Some((gpu.tier(), gpu.stream.context().card()?)));
    let (tier, card) = described.expect("a CUDA device has a card");
    vec![
        Finding::ok("driver", format_args!("for CUDA {}.{}", card.driver.0, card.driver.1)),
        Finding::ok("gpu", describe_card(card)),
        Finding::ok("tier", tier.to_string()),
    ]
}

pub fn describe_card(card: &Card) -> String {
    let ((major, minor), gibibytes) = (card.compute_capability, card.memory_bytes >> 30);
    format!(
        "{}, compute capability {major}.{minor}, {} multiprocessors, {gibibytes} GiB",
        card.name, card.multiprocessors
    )
}

/// The program carries its kernels, so all of this matters only to someone who changes them.
fn toolchain() -> [Finding; 3] {
    let sources = warpsmith_builder::rust_source().map(|library| library.display().to_string());
    [
        Finding::tool("rustc", "change kernels", warpsmith_builder::rustc_version()),
        Finding::tool("rust-src", "change kernels", sources),
        Finding::tool("ptxas", "read kernels' machine code", ptxas_version().ok_or(GET_PTXAS)),
    ]
}

fn ptxas_version() -> Option<String> {
    let output = Command::new("ptxas").arg("--version").output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    text.lines().find(|line| line.contains("release")).map(String::from)
}
