//! Tests of the toolkit: the device library and the runtime on the emulator and on a GPU, and the
//! emulator's sanitizer. A test that needs a GPU is reported as ignored without one.

mod atomics;
#[path = "../../examples/faulty/cases.rs"]
mod cases;
mod copies;
mod crashes;
mod device;
mod numbers;
mod parameters;
mod profiler;
mod runtime;
mod sanitizer;

use std::any::type_name_of_val;
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use warpsmith_runtime::{Context, Error, Ptx, Result, Stream, Tier};

static PTX: Ptx = Ptx(include!(concat!(env!("OUT_DIR"), "/test_ptx.rs")));

const TIERS: [(&str, Tier); 3] =
    [("hopper", Tier::Hopper), ("ampere", Tier::Ampere), ("portable", Tier::Portable)];

trait Body: Fn(&Stream) -> Result<()> + Copy + Send + 'static {}
impl<F: Fn(&Stream) -> Result<()> + Copy + Send + 'static> Body for F {}

struct Suite {
    /// For each of [`TIERS`]. They stay open, since opening a GPU takes long.
    gpus: [Result<Context>; TIERS.len()],
    trials: Vec<Trial>,
}

impl Suite {
    fn everywhere(&mut self, body: impl Body) {
        self.on_emulator(body);
        self.on_gpu(body);
    }

    fn on_emulator(&mut self, body: impl Body) {
        for (name, tier) in TIERS {
            let name = format!("{}::emulator-{name}", name_of(&body));
            self.trials.push(Trial::test(name, move || Ok(body(&emulator(tier))?)));
        }
    }

    fn on_gpu(&mut self, body: impl Body) {
        for ((name, tier), gpu) in TIERS.into_iter().zip(&self.gpus) {
            let trial = Trial::test(format!("{}::cuda-{name}", name_of(&body)), move || {
                Ok(body(&Stream::new(&Context::cuda(0, Some(tier), &PTX)?)?)?)
            });
            self.trials.push(trial.with_ignored_flag(matches!(gpu, Err(Error::Unavailable(_)))));
        }
    }
}

fn emulator(tier: Tier) -> Stream {
    Stream::new(&Context::emulator(tier)).expect("the emulator always opens")
}

fn name_of<F>(function: &F) -> &'static str {
    type_name_of_val(function).trim_start_matches("toolkit::")
}

fn main() -> ExitCode {
    if crashes::crash_if_asked() {
        return ExitCode::SUCCESS;
    }
    let gpus = TIERS.map(|(_, tier)| Context::cuda(0, Some(tier), &PTX));
    let mut suite = Suite { gpus, trials: Vec::new() };
    crashes::register(&mut suite);
    atomics::register(&mut suite);
    copies::register(&mut suite);
    device::register(&mut suite);
    numbers::register(&mut suite);
    parameters::register(&mut suite);
    profiler::register(&mut suite);
    runtime::register(&mut suite);
    sanitizer::register(&mut suite);
    libtest_mimic::run(&Arguments::from_args(), suite.trials).exit_code()
}
