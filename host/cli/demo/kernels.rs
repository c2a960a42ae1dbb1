//! The two sets of kernels that a demo can run.

use clap::ValueEnum;

use super::Name;
use crate::cli::verify::{Outcome, SGD_RATE, Verifier, Work};
use crate::device::CudaStdOperation as Operation;
use crate::error::require;
use crate::{Device, DeviceKind, Precision, Result};

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Kernels {
    /// The library's own, written with warpsmith's device crate
    #[default]
    Tuned,
    /// Plain rust-cuda kernels, compiled by cuda_builder; f32 only
    #[value(alias = "cuda_std")]
    CudaStd,
}

impl Kernels {
    /// Refuses a device that cannot run them.
    pub fn check(self, device: &Device) -> Result<()> {
        if self == Self::CudaStd {
            let precision = device.precision();
            require!(
                matches!(precision, Precision::F32 | Precision::Ieee),
                "the cuda-std kernels are f32, not {precision}"
            );
            require!(
                device.kind() != DeviceKind::Cpu,
                "the cuda-std kernels need a GPU or --device emulator; the cpu device runs no kernels"
            );
        }
        Ok(())
    }

    /// Runs the trial of the demo `name`.
    pub fn run(
        self,
        name: Name,
        work: &Work,
        verifier: &Verifier,
        device: &Device,
    ) -> Result<Outcome> {
        let layer = *work.first_stage_and_outputs().0;
        let operation = match (self, name, work) {
            (Self::Tuned, ..) => return verifier.run(device),
            (_, _, Work::Separable(both)) => Operation::Separable(*both),
            (_, Name::Dense, _) => Operation::Dense(layer),
            (_, Name::Backprop, _) => Operation::Backprop(layer, SGD_RATE as f32),
            (_, Name::Conv, _) => Operation::Conv(layer),
            (_, Name::Conv1x1, _) => Operation::Conv1x1(layer),
            (_, Name::Depthwise | Name::Separable, _) => Operation::Depthwise(layer),
            (_, Name::Lrp, _) => Operation::Lrp(layer),
        };
        verifier.run_with(device, |inputs, outputs| device.run_cuda_std(operation, inputs, outputs))
    }
}
