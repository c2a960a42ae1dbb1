//! What a demo says of each run: a line as soon as it ends, or an element of the JSON list.

use serde_json::{Value, json};

use crate::cli::options::Options;
use crate::cli::trial::{Outcome, Work};
use crate::{Device, DeviceKind, Precision, Result};

pub struct Report<'a> {
    device: &'a Device,
    reference: DeviceKind,
    options: &'a Options,
    /// Of the column of names.
    width: usize,
}

impl<'a> Report<'a> {
    /// Prints the heading.
    pub fn begin(
        device: &'a Device,
        reference: &Device,
        options: &'a Options,
        width: usize,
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
        Ok(Self { device, reference, options, width })
    }

    /// A run that is held to `precision`.
    pub fn outcome(
        &self,
        name: &str,
        work: &Work,
        precision: Precision,
        Outcome { error, microseconds }: Outcome,
    ) -> Result<Value> {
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
        let mut result = self.blank(name, work, precision);
        (result["error"], result["passed"]) = (json!(error), json!(passed));
        (result["us"], result["gflops"]) = (json!(microseconds), json!(gflops));
        Ok(result)
    }

    /// A run that this device cannot do. It has neither passed nor failed.
    pub fn skipped(
        &self,
        name: &str,
        work: &Work,
        precision: Precision,
        cause: &str,
    ) -> Result<Value> {
        self.options.say(format!("{name:<width$} skipped: {cause}", width = self.width))?;
        let mut result = self.blank(name, work, precision);
        result["skipped"] = json!(cause);
        Ok(result)
    }

    fn blank(&self, name: &str, work: &Work, precision: Precision) -> Value {
        json!({
            "name": name,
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
