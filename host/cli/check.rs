//! `warpsmith check`: tries a card in every precision, and writes a report that its owner can send in.

use std::fmt::Write;
use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use super::bench::workloads::{conv, separable};
use super::doctor::describe_card;
use super::options::Options;
use super::output;
use super::verify::{self, Outcome, Pass, Verifier, Work};
use crate::error::require;
use crate::files::atomic;
use crate::files::overwrite::{self, Contents};
use crate::geometry::Conv;
use crate::{Device, DeviceKind, Precision, Result};

const EXAMPLES: &str = "\
Examples:
  warpsmith check
  warpsmith check --device cuda:1 --tier portable --out portable.md";

/// Neighbours have the same tensors, and so share their exact results.
const PRECISIONS: [&[Precision]; 3] = [
    &[Precision::F32, Precision::Ieee, Precision::Tf32],
    &[Precision::Bf16, Precision::F16],
    &[Precision::F64],
];

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Check {
    /// Where the report goes, as Markdown
    #[arg(long, default_value = "warpsmith-check.md", value_name = "FILE")]
    out: PathBuf,
}

/// One layer in one precision.
struct Cell {
    precision: Precision,
    outcome: Result<Outcome>,
}

impl Check {
    pub fn run(&self, options: &Options) -> Result<()> {
        let device = options.open_named_or(DeviceKind::Cuda(0))?;
        require!(
            device.kind() != DeviceKind::Cpu,
            "check needs a GPU or --device emulator; the cpu device runs no kernels"
        );
        overwrite::check(&self.out, Contents::Results, &[])?;
        if options.precision() != Precision::F32 {
            output::note("check tries every precision, whatever --precision says");
        }
        let (mut report, mut rows, mut failed) = (heading(&device), Vec::new(), Vec::new());
        options.say(&report)?;
        for (name, work) in layers(device.kind() != DeviceKind::Emulator) {
            let mut line = format!("| {name} | {work} |");
            for cell in measure(&device, &work)? {
                let _ = write!(line, " {} |", cell.text());
                failed
                    .extend((!cell.has_passed()).then(|| format!("{name} in {}", cell.precision)));
                rows.push(cell.json(name, &work));
            }
            options.say(&line)?;
            // A kernel that hangs or takes the machine down must not take the earlier rows with it.
            report = format!("{report}\n{line}");
            atomic::write(&self.out, format!("{report}\n").as_bytes())?;
        }
        let verdict = format!("{} of {} checks passed.", rows.len() - failed.len(), rows.len());
        atomic::write(&self.out, format!("{report}\n\n{verdict}\n").as_bytes())?;
        options.report(json!(rows), format_args!("\n{verdict} Wrote {}", self.out.display()))?;
        verify::require_none_failed(&failed)
    }
}

fn heading(device: &Device) -> String {
    let card = device.gpu().and_then(|gpu| gpu.stream.context().card());
    let machine = card.map_or("The emulator, which is not timed".into(), |card| {
        format!("{}; driver for CUDA {}.{}", describe_card(card), card.driver.0, card.driver.1)
    });
    let tier = device.tier().map(|tier| tier.to_string()).unwrap_or_default();
    let (version, system) = (env!("CARGO_PKG_VERSION"), std::env::consts::OS);
    let precisions = PRECISIONS.concat();
    let names = String::from_iter(precisions.iter().map(|precision| format!(" {precision} |")));
    format!(
        "# warpsmith {version} on {system}\n\n{machine}; the {tier} tier.\n\n\
         Each cell has the error against the CPU in f64, and on a GPU the time of one call.\n\n\
         | Layer | Shape |{names}\n|---|---|{}",
        "--:|".repeat(precisions.len())
    )
}

/// Ragged layers, which reach the kernels' edges and unaligned paths. With `fills_a_card`, also some of the
/// benchmark's.
fn layers(fills_a_card: bool) -> Vec<(&'static str, Work)> {
    let mut layers = vec![
        ("ragged dense", Work::Backward(Conv::dense(67, 69, 35))),
        ("ragged conv", Work::Both(conv([1, 12, 9, 20, 3, 2]))),
        ("ragged depthwise", Work::Both(Conv { groups: 6, ..conv([1, 6, 5, 6, 5, 1]) })),
        ("ragged separable", Work::BareSeparable(separable([1, 68, 5, 9, 3, 1]))),
    ];
    if fills_a_card {
        let (forward, res28) =
            (|conv| Work::Bare(Pass::Forward, conv), conv([32, 128, 28, 128, 3, 1]));
        layers.extend([
            ("gemm", forward(Conv::dense(3000, 784, 512))),
            ("large gemm", forward(Conv::dense(2048, 2048, 2048))),
            ("skinny", forward(Conv::dense(1, 4096, 4096))),
            ("conv fwd", forward(res28)),
            ("conv dgrad", Work::Bare(Pass::InputGradient, res28)),
            ("conv wgrad", Work::Bare(Pass::WeightGradient, res28)),
            ("first layer", forward(conv([8, 3, 224, 64, 7, 2]))),
            ("depthwise", forward(Conv { groups: 240, ..conv([32, 240, 28, 240, 5, 1]) })),
            ("grouped", forward(Conv { groups: 32, ..conv([32, 512, 14, 512, 3, 1]) })),
            ("separable", Work::BareSeparable(separable([16, 128, 56, 128, 3, 1]))),
        ]);
    }
    layers
}

/// A device's failure is a result like any other.
fn measure(device: &Device, work: &Work) -> Result<Vec<Cell>> {
    let mut cells = Vec::new();
    for alike in PRECISIONS {
        let verifier = Verifier::new(work, alike[0], &Device::cpu(), 0)?;
        cells.extend(alike.iter().map(|&precision| Cell {
            precision,
            outcome: verifier.run(&device.with_precision(precision)),
        }));
    }
    Ok(cells)
}

impl Cell {
    fn has_passed(&self) -> bool {
        self.outcome.as_ref().is_ok_and(|outcome| outcome.error <= self.precision.tolerance())
    }

    fn text(&self) -> String {
        let verdict = if self.has_passed() { "" } else { "**FAILED**: " };
        match &self.outcome {
            Ok(Outcome { error, microseconds: Some(us) }) => {
                format!("{verdict}{error:.1e}, {us:.1} µs")
            }
            Ok(Outcome { error, microseconds: None }) => format!("{verdict}{error:.1e}"),
            Err(error) => format!("{verdict}{}", error.to_string().replace(['|', '\n'], " ")),
        }
    }

    fn json(&self, name: &str, work: &Work) -> Value {
        let outcome = self.outcome.as_ref();
        json!({
            "name": name, "shape": work.to_string(), "precision": self.precision.to_string(),
            "passed": self.has_passed(),
            "error": outcome.ok().map(|outcome| outcome.error),
            "us": outcome.ok().and_then(|outcome| outcome.microseconds),
            "failure": outcome.err().map(ToString::to_string),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    #[test]
    fn a_wrong_result_and_a_failed_launch_are_both_reported() {
        let cell = |outcome| Cell { precision: Precision::F32, outcome };
        let timed = |error| cell(Ok(Outcome { error, microseconds: Some(2.5) }));
        assert_eq!(timed(1e-7).text(), "1.0e-7, 2.5 µs");
        assert_eq!(timed(1e-3).text(), "**FAILED**: 1.0e-3, 2.5 µs");
        assert!(!timed(f64::NAN).has_passed());
        let text = cell(Err(Error::Device("a | b".into()))).text();
        assert!(text.starts_with("**FAILED**") && text.ends_with("a   b"), "{text}");
    }
}
