//! Launches one deliberately faulty kernel, to see the emulator's report or, on a GPU under
//! compute-sanitizer, to compare verdicts. With no arguments it lists the kernels.

mod cases;

use std::process::ExitCode;

use cases::{CASES, Case};
use warpsmith_runtime::{Context, Error, FaultKind, Ptx, Result, Stream, Tier};

static PTX: Ptx = Ptx(include!(concat!(env!("OUT_DIR"), "/test_ptx.rs")));

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let outcome = match &arguments[..] {
        [] => {
            CASES.iter().for_each(|case| println!("{:24}{:?}", case.name(), case.kind));
            return ExitCode::SUCCESS;
        }
        [device, name] => match CASES.into_iter().find(|case| case.name() == name) {
            Some(case) => run(device, case),
            None => Err(Error::Invalid(format!("there is no kernel {name}"))),
        },
        _ => Err(Error::Invalid("usage: faulty [emulator|cuda KERNEL]".into())),
    };
    match outcome {
        Ok(()) => {
            println!("the kernel ended without an error");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(device: &str, case: Case) -> Result<()> {
    let context = match device {
        "emulator" => Context::emulator(Tier::Hopper),
        "cuda" if case.kind == FaultKind::Deadlock => {
            return Err(Error::Invalid(format!("{} would hang a GPU", case.name())));
        }
        "cuda" => Context::cuda(0, None, &PTX)?,
        _ => return Err(Error::Invalid(format!("the device is emulator or cuda, not {device}"))),
    };
    // SAFETY: this program does nothing else, and keeps deadlocks off the GPU.
    unsafe { case.run(&Stream::new(&context)?) }
}
