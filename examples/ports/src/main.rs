//! Checks each port. A GPU also times it, beside its twin if given the twins' PTX. Without one, the
//! emulator profiles it.

mod cases;
mod harness;

use std::error::Error;
use std::process::ExitCode;

use warpsmith_runtime::{Context, Module, Ptx, Stream, Tier, include_ptx};

use crate::cases::CASES;
use crate::harness::{Harness, Outcome};

static PTX: Ptx = include_ptx!();

/// In the Hopper tier launches would overlap, which the twins' do not.
const TIER: Tier = Tier::Ampere;

fn run() -> Result<(), Box<dyn Error>> {
    let context = match Context::cuda(0, Some(TIER), &PTX) {
        Err(warpsmith_runtime::Error::Unavailable(cause)) => {
            eprintln!("{cause}; using the emulator");
            Context::emulator(TIER)
        }
        gpu => gpu?,
    };
    let read =
        |path: String| std::fs::read_to_string(&path).map_err(|cause| format!("{path}: {cause}"));
    let twins = std::env::args().nth(1).map(read).transpose()?;
    let twins = twins.map(|ptx| Module::from_ptx(&context, &ptx)).transpose()?;
    let (stream, has_gpu) = (&Stream::new(&context)?, context.card().is_some());
    let sizes: &[bool] = if has_gpu { &[false, true] } else { &[false] };
    for (&is_large, case) in
        sizes.iter().flat_map(|size| CASES.iter().map(move |case| (size, case)))
    {
        let checked = |twins| -> Result<Outcome, Box<dyn Error>> {
            let outcome = (case.run)(&Harness { stream, twins, is_large })?;
            let whose = if twins.is_some() { "the twin of " } else { "" };
            let failure = format!("{whose}{} is off by {:e}", case.name, outcome.error);
            if outcome.error <= case.tolerance { Ok(outcome) } else { Err(failure.into()) }
        };
        let Outcome { error, microseconds, profile } = checked(None)?;
        let twin = twins.as_ref().map(|twins| checked(Some(twins))).transpose()?;
        let cost = match (microseconds, twin.and_then(|twin| twin.microseconds)) {
            (Some(own), Some(twin)) => {
                format!("{own:8.1} µs, nvcc {twin:8.1} µs: {:.2}×", own / twin)
            }
            (Some(own), None) => format!("{own:8.1} µs"),
            (None, _) if has_gpu => "at a ragged size".into(),
            (None, _) => profile.unwrap_or_default().to_string(),
        };
        println!("{:<10} error {error:<7.1e} {cost}", case.name);
    }
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks a port on the emulator, and returns its bank conflicts.
    fn check(name: &str) -> u64 {
        let case = CASES.iter().find(|case| case.name == name).unwrap();
        let stream = &Stream::new(&Context::emulator(TIER)).unwrap();
        let outcome = (case.run)(&Harness { stream, twins: None, is_large: false });
        let Outcome { error, profile, .. } = outcome.unwrap_or_else(|error| panic!("{error}"));
        assert!(error <= case.tolerance, "off by {error:e}");
        profile.unwrap().total().bank_conflicts
    }

    #[test]
    fn transpose() {
        assert_eq!(check("transpose"), 0);
    }

    #[test]
    fn scan() {
        assert_eq!(check("scan"), 0);
    }

    #[test]
    fn histogram() {
        assert_ne!(check("histogram"), 0, "random bytes must meet in a bank");
    }

    #[test]
    fn n_body() {
        assert_eq!(check("n-body"), 0);
    }

    #[test]
    fn softmax() {
        assert_eq!(check("softmax"), 0);
    }

    #[test]
    fn layer_norm() {
        assert_eq!(check("layer norm"), 0);
    }

    #[test]
    fn gemm() {
        assert_ne!(check("gemm"), 0, "the padding that suits ldmatrix makes the copies conflict");
    }

    #[test]
    fn attention() {
        assert_eq!(check("attention"), 0);
    }
}
