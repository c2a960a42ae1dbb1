//! Turns one test body into one test per device.

use std::any::type_name_of_val;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{PoisonError, RwLock};

use libtest_mimic::{Arguments, Trial};
use warpsmith::{Device, DeviceKind, Error, Tier};

/// Each test holds it while it runs: shared, unless the test must be alone.
static PROCESS: RwLock<()> = RwLock::new(());

/// A device to test.
#[derive(Clone, Copy)]
pub struct Target {
    name: &'static str,
    pub kind: DeviceKind,
    pub tier: Option<Tier>,
    present: bool,
}

impl Target {
    pub fn is_hopper(&self) -> bool {
        self.tier == Some(Tier::Hopper)
    }

    pub fn is_ampere(&self) -> bool {
        self.tier == Some(Tier::Ampere)
    }

    pub fn has_tensor_cores(&self) -> bool {
        matches!(self.tier, Some(Tier::Hopper | Tier::Ampere))
    }
}

/// The tests of this binary. One that cannot run on this machine is reported as ignored.
pub struct Suite {
    targets: [Target; 7],
    trials: Vec<Trial>,
}

impl Suite {
    pub fn new() -> Self {
        let targets = [
            ("cpu", DeviceKind::Cpu, None),
            ("emulator-hopper", DeviceKind::Emulator, Some(Tier::Hopper)),
            ("emulator-ampere", DeviceKind::Emulator, Some(Tier::Ampere)),
            ("emulator-portable", DeviceKind::Emulator, Some(Tier::Portable)),
            ("cuda-hopper", DeviceKind::Cuda(0), Some(Tier::Hopper)),
            ("cuda-ampere", DeviceKind::Cuda(0), Some(Tier::Ampere)),
            ("cuda-portable", DeviceKind::Cuda(0), Some(Tier::Portable)),
        ]
        .map(|(name, kind, tier)| {
            let present = !matches!(Device::open(kind, tier), Err(Error::Unavailable(_)));
            Target { name, kind, tier, present }
        });
        Self { targets, trials: Vec::new() }
    }

    /// Runs `body` on every device, under its function's name.
    pub fn everywhere(&mut self, body: impl Fn(&Device) + Copy + Send + 'static) {
        self.on(|_| true, body);
    }

    /// Runs `body` on the devices that `wanted` picks.
    pub fn on(
        &mut self,
        wanted: fn(&Target) -> bool,
        body: impl Fn(&Device) + Copy + Send + 'static,
    ) {
        self.add(name_of(&body), wanted, true, body);
    }

    /// Runs `body` on every device with the path of `folder` in the reference data, which is not
    /// part of the repository.
    pub fn with_shared(
        &mut self,
        folder: &str,
        body: impl Fn(&Device, &Path) + Copy + Send + 'static,
    ) {
        let path = shared(folder);
        self.add(name_of(&body), |_| true, path.exists(), move |device| body(device, &path));
    }

    /// As [`Suite::on`], while no other test runs: for one that measures or uses up memory.
    pub fn alone(
        &mut self,
        wanted: fn(&Target) -> bool,
        body: impl Fn(&Device) + Copy + Send + 'static,
    ) {
        let turn = || PROCESS.write().unwrap_or_else(PoisonError::into_inner);
        self.add_with_turn(name_of(&body), wanted, true, turn, body);
    }

    /// The general form: `body` is reported as ignored unless it is `runnable`.
    pub fn add(
        &mut self,
        name: &str,
        wanted: fn(&Target) -> bool,
        runnable: bool,
        body: impl Fn(&Device) + Clone + Send + 'static,
    ) {
        let turn = || PROCESS.read().unwrap_or_else(PoisonError::into_inner);
        self.add_with_turn(name, wanted, runnable, turn, body);
    }

    fn add_with_turn<Guard: 'static>(
        &mut self,
        name: &str,
        wanted: fn(&Target) -> bool,
        runnable: bool,
        turn: fn() -> Guard,
        body: impl Fn(&Device) + Clone + Send + 'static,
    ) {
        for target in self.targets.into_iter().filter(wanted) {
            let body = body.clone();
            let trial = Trial::test(format!("{name}::{}", target.name), move || {
                let _turn = turn();
                body(&Device::open(target.kind, target.tier)?);
                Ok(())
            });
            self.trials.push(trial.with_ignored_flag(!(runnable && target.present)));
        }
    }

    pub fn run(self) -> ExitCode {
        libtest_mimic::run(&Arguments::from_args(), self.trials).exit_code()
    }
}

/// A path in the folder of reference data beside the repository.
pub fn shared(path: &str) -> PathBuf {
    Path::new("../shared").join(path)
}

fn name_of<F>(function: &F) -> &'static str {
    type_name_of_val(function).trim_start_matches("devices::")
}
