//! What a demo says of each run: a line as soon as it ends, or an element of the JSON list.

use serde_json::{Value, json};
use warpsmith_runtime::{Counts, Profile};

use super::kernels::Kernels;
use crate::cli::options::{Options, word_for};
use crate::cli::verify::{Outcome, Work};
use crate::{Device, DeviceKind, Precision, Result};

/// What was run.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub name: &'a str,
    pub kernels: Kernels,
    pub work: &'a Work,
    /// What its error is held to.
    pub precision: Precision,
}

/// A row's name, and its kernels unless those are the usual ones or the name tells them.
pub fn label(name: &str, kernels: &str) -> String {
    let is_plain = kernels == word_for(Kernels::Tuned) || name.starts_with(kernels);
    if is_plain { name.into() } else { format!("{name} ({kernels})") }
}

pub struct Report<'a> {
    device: &'a Device,
    reference: DeviceKind,
    options: &'a Options,
    /// Of the column of names.
    width: usize,
    profiles: bool,
}

impl<'a> Report<'a> {
    /// Prints the heading.
    pub fn begin(
        device: &'a Device,
        reference: &Device,
        options: &'a Options,
        width: usize,
        profiles: bool,
    ) -> Result<Self> {
        let reference = reference.kind();
        let tier = device.tier().map(|tier| format!(" ({tier} tier)"));
        let heading = format!(
            "{} on {}{}, against f64 on {reference}; the error may be {:e}",
            device.precision(),
            device.kind(),
            tier.unwrap_or_default(),
            device.precision().tolerance(),
        );
        options.say(heading)?;
        Ok(Self { device, reference, options, width, profiles })
    }

    pub fn run(&self, row: Row, run: impl FnOnce() -> Result<Outcome>) -> Result<Value> {
        let Some(gpu) = self.device.gpu().filter(|_| self.profiles) else {
            return self.outcome(row, run()?);
        };
        let mut result = Value::Null;
        let profile =
            gpu.stream.profile(|| self.outcome(row, run()?).map(|found| result = found))?;
        self.options.say(format!("  {}", profile.to_string().replace('\n', "\n  ")))?;
        result["profile"] = describe(&profile);
        Ok(result)
    }

    fn outcome(&self, row: Row, Outcome { error, microseconds }: Outcome) -> Result<Value> {
        let Row { work, precision, .. } = row;
        let name = label(row.name, &word_for(row.kernels));
        let passed = error <= precision.tolerance();
        let gflops = microseconds.map(|us| work.operations() / us / 1e3);
        let speed = match microseconds.zip(gflops) {
            Some((us, gflops)) => format!("{us:>9.1} µs {gflops:>9.1} GFLOP/s"),
            None => "emulated, not timed".to_owned(),
        };
        let (verdict, width) = (if passed { "ok" } else { "FAILED" }, self.width);
        let mut line = format!("{name:<width$} {verdict:<6} error {error:<8.1e} {speed}  {work}");
        if precision != self.device.precision() {
            line += &format!(" ({precision}: {:e})", precision.tolerance());
        }
        self.options.say(line)?;
        let mut result = self.blank(row);
        (result["error"], result["passed"]) = (json!(error), json!(passed));
        (result["us"], result["gflops"]) = (json!(microseconds), json!(gflops));
        Ok(result)
    }

    /// A run that this device cannot do. It has neither passed nor failed.
    pub fn skipped(&self, row: Row, cause: &str) -> Result<Value> {
        self.options.say(format!("{:<width$} skipped: {cause}", row.name, width = self.width))?;
        let mut result = self.blank(row);
        result["skipped"] = json!(cause);
        Ok(result)
    }

    fn blank(&self, Row { name, kernels, work, precision }: Row) -> Value {
        json!({
            "name": name,
            "kernels": word_for(kernels),
            "shape": work.to_string(),
            "device": self.device.kind().to_string(),
            "tier": self.device.tier().map(|tier| tier.to_string()),
            "precision": precision.to_string(),
            "reference": self.reference.to_string(),
            "error": null,
            "tolerance": precision.tolerance(),
            "passed": null,
            "us": null,
            "gflops": null,
        })
    }
}

/// The totals, and under `lines` the same for each line, the worst first.
fn describe(profile: &Profile) -> Value {
    let fields = |counts: Counts| {
        json!({
            "global_requests": counts.global_requests,
            "global_sectors": counts.global_sectors,
            "global_bytes_used": counts.global_bytes_used,
            "excess_sectors": counts.excess_sectors,
            "shared_requests": counts.shared_requests,
            "bank_conflicts": counts.bank_conflicts,
            "divergent_warps": counts.divergent_warps,
        })
    };
    let lines = profile.lines().into_iter().map(|(file, number, counts)| {
        let mut line = fields(counts);
        (line["file"], line["line"], line["hint"]) =
            (json!(file), json!(number), json!(counts.hint()));
        line
    });
    let mut all = fields(profile.total());
    all["lines"] = Value::from_iter(lines);
    all
}
