//! The flags that every command takes.

use std::ffi::OsStr;
use std::fmt::Display;

use clap::builder::{PossibleValue, TypedValueParser};
use clap::{Arg, Args, Command, ValueEnum};

use super::output;
use crate::error::require;
use crate::{Device, DeviceKind, Error, Precision, Result, Tier};

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Options {
    /// Where to compute: auto, cuda, cuda:N, cpu or emulator
    #[arg(long, global = true, default_value = "auto", value_parser = DeviceParser, hide_possible_values = true)]
    device: DeviceFlag,
    /// The least accuracy wanted of each product
    #[arg(long, global = true, default_value = "f32", ignore_case = true)]
    precision: PrecisionFlag,
    /// Which build of the kernels runs
    #[arg(long, global = true, default_value = "auto", ignore_case = true)]
    tier: TierFlag,
    /// Print the result as one JSON value
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Clone, Copy)]
enum DeviceFlag {
    Auto,
    Named(DeviceKind),
}

#[derive(Clone, Copy, ValueEnum)]
enum PrecisionFlag {
    F32,
    Ieee,
    Tf32,
    F64,
    Bf16,
    F16,
}

#[derive(Clone, Copy, ValueEnum)]
enum TierFlag {
    Auto,
    Hopper,
    Ampere,
    Portable,
}

/// [`parse_device`], with the names that a shell should offer.
#[derive(Clone)]
struct DeviceParser;

impl TypedValueParser for DeviceParser {
    type Value = DeviceFlag;

    fn parse_ref(
        &self,
        command: &Command,
        flag: Option<&Arg>,
        text: &OsStr,
    ) -> Result<DeviceFlag, clap::Error> {
        parse_device.parse_ref(command, flag, text)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue>>> {
        Some(Box::new(["auto", "cuda", "cpu", "emulator"].into_iter().map(PossibleValue::new)))
    }
}

fn parse_device(text: &str) -> Result<DeviceFlag, &'static str> {
    Ok(DeviceFlag::Named(match text.to_lowercase().as_str() {
        "auto" => return Ok(DeviceFlag::Auto),
        "cpu" => DeviceKind::Cpu,
        "emulator" => DeviceKind::Emulator,
        "cuda" => DeviceKind::Cuda(0),
        other => other
            .strip_prefix("cuda:")
            .and_then(|index| index.parse().ok())
            .map(DeviceKind::Cuda)
            .ok_or("expected auto, cuda, cuda:N, cpu or emulator")?,
    }))
}

/// The word that stands for `choice` on the command line.
pub fn word_for(choice: impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

/// The device without a precision of 16 bits, and a note if it had one.
pub fn for_relevance(device: &Device) -> Device {
    let precision = device.precision();
    if precision.half().is_some() {
        output::note(format_args!(
            "Relevance stays in f32: its quotients need more than {precision} has"
        ));
    }
    device.with_precision(precision.without_halves())
}

impl Options {
    pub fn precision(&self) -> Precision {
        match self.precision {
            PrecisionFlag::F32 => Precision::F32,
            PrecisionFlag::Ieee => Precision::Ieee,
            PrecisionFlag::Tf32 => Precision::Tf32,
            PrecisionFlag::F64 => Precision::F64,
            PrecisionFlag::Bf16 => Precision::Bf16,
            PrecisionFlag::F16 => Precision::F16,
        }
    }

    pub fn tier(&self) -> Option<Tier> {
        match self.tier {
            TierFlag::Auto => None,
            TierFlag::Hopper => Some(Tier::Hopper),
            TierFlag::Ampere => Some(Tier::Ampere),
            TierFlag::Portable => Some(Tier::Portable),
        }
    }

    /// The GPU that the flags name, or else the first.
    pub fn gpu_index(&self) -> u32 {
        match self.device {
            DeviceFlag::Named(DeviceKind::Cuda(index)) => index,
            _ => 0,
        }
    }

    /// Whether the flags name neither a device nor a tier.
    pub fn leaves_device_open(&self) -> bool {
        matches!((self.device, self.tier), (DeviceFlag::Auto, TierFlag::Auto))
    }

    /// These flags, but with the device and the tier of `other` if it names either.
    pub fn moved_by(self, other: &Self) -> Self {
        let Self { device, tier, .. } = *if other.leaves_device_open() { &self } else { other };
        Self { device, tier, ..self }
    }

    /// Opens the device that the flags name. `auto` takes the GPU, or else the CPU.
    pub fn open_device(&self) -> Result<Device> {
        self.open_device_or(DeviceKind::Cpu)
    }

    /// Opens the device that the flags name. `auto` takes the GPU, or else `fallback`.
    pub fn open_device_or(&self, fallback: DeviceKind) -> Result<Device> {
        let device = match self.device {
            DeviceFlag::Named(kind) => self.open(kind)?,
            DeviceFlag::Auto => match Device::open(DeviceKind::Cuda(0), None) {
                Ok(gpu) if self.tier().is_none_or(|tier| gpu.tier() == Some(tier)) => gpu,
                // A GPU that lacks the tier is an error, not a reason to leave the GPU.
                Ok(_) => self.open(DeviceKind::Cuda(0))?,
                Err(Error::Unavailable(cause)) => {
                    let device = self.open(fallback)?;
                    output::note(format_args!("Using --device {fallback}: {cause}"));
                    device
                }
                Err(error) => return Err(error),
            },
        };
        Ok(device.with_precision(self.precision()))
    }

    /// Opens the device that the flags name. `auto` takes `kind`.
    pub fn open_named_or(&self, kind: DeviceKind) -> Result<Device> {
        let is_auto = matches!(self.device, DeviceFlag::Auto);
        Self { device: if is_auto { DeviceFlag::Named(kind) } else { self.device }, ..*self }
            .open_device()
    }

    fn open(&self, kind: DeviceKind) -> Result<Device> {
        if let Some(tier) = self.tier() {
            require!(
                kind != DeviceKind::Cpu,
                "--tier {tier} needs a GPU or --device emulator; the cpu device runs no kernels"
            );
        }
        Device::open(kind, self.tier())
    }

    /// Prints a line of results as soon as it is known, unless `--json` will print them all. If
    /// nobody reads it, the program ends.
    pub fn say(&self, line: impl Display) -> Result<()> {
        if self.json { Ok(()) } else { output::print_or_exit(line) }
    }

    /// Prints a command's result: `json` with `--json`, and otherwise `text`.
    pub fn report(&self, json: serde_json::Value, text: impl Display) -> Result<()> {
        if self.json { output::print(json) } else { output::print(text) }
    }
}
