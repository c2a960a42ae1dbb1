//! `warpsmith demo --ladder`: checks and times each rung of a ladder, then the kernel that ships.

use serde_json::Value;

use warpsmith_runtime::Capability;

use super::kernels::Kernels;
use super::report::{Report, Row};
use super::shape::ShapeFlags;
use super::{Demo, Name};
use crate::cli::options::Options;
use crate::cli::verify::{self, Pass, Verifier, Work};
use crate::device::{DepthwiseRung, PointwiseRung, WeightGradientRung};
use crate::error::require;
use crate::tensor::Tensor;
use crate::{Device, DeviceKind, Precision, Result};

#[derive(Clone, Copy, PartialEq)]
enum Rung {
    Pointwise(PointwiseRung),
    Depthwise(DepthwiseRung),
    Fused,
    WeightGradient(WeightGradientRung),
    /// The rust-cuda kernel for the same work.
    CudaStd,
    /// Whatever the library runs for this shape.
    Shipped,
}

/// Rungs that all compute what one demo does, or its weight gradient.
type Section = (Name, &'static [(&'static str, Rung)]);

const CONV_1X1: &[Section] = &[(
    Name::Conv1x1,
    &[
        ("per-output", Rung::Pointwise(PointwiseRung::PerOutput)),
        ("block-reduction", Rung::Pointwise(PointwiseRung::BlockReduction)),
        ("tiled-reduction", Rung::Pointwise(PointwiseRung::TiledReduction)),
        ("warp-reduction", Rung::Pointwise(PointwiseRung::WarpReduction)),
        ("register-tile", Rung::Pointwise(PointwiseRung::RegisterTile)),
        ("shared-tile", Rung::Pointwise(PointwiseRung::SharedTile)),
        ("vector-loads", Rung::Pointwise(PointwiseRung::VectorLoads)),
        ("tensor-cores", Rung::Pointwise(PointwiseRung::TensorCores)),
        ("ldmatrix", Rung::Pointwise(PointwiseRung::Ldmatrix)),
        ("multi-stage", Rung::Pointwise(PointwiseRung::MultiStage)),
        ("cuda-std", Rung::CudaStd),
        ("shipped", Rung::Shipped),
    ],
)];

const DEPTHWISE: &[Section] = &[
    (
        Name::Depthwise,
        &[
            ("per-output", Rung::Depthwise(DepthwiseRung::PerOutput)),
            ("tile", Rung::Depthwise(DepthwiseRung::Tile)),
            ("cuda-std", Rung::CudaStd),
            ("shipped", Rung::Shipped),
        ],
    ),
    (
        Name::Separable,
        &[
            ("fused", Rung::Fused),
            ("cuda-std-fused", Rung::CudaStd),
            ("shipped-fused", Rung::Shipped),
        ],
    ),
    (
        Name::Depthwise,
        &[
            ("per-weight", Rung::WeightGradient(WeightGradientRung::PerWeight)),
            ("split-k", Rung::WeightGradient(WeightGradientRung::SplitK)),
            ("shipped-wgrad", Rung::Shipped),
        ],
    ),
];

impl Rung {
    fn is_tf32(self) -> bool {
        use PointwiseRung::{Ldmatrix, MultiStage, TensorCores};
        matches!(self, Self::Pointwise(TensorCores | Ldmatrix | MultiStage))
    }

    /// The least accuracy that the rung has on `device`.
    fn precision(self, device: &Device) -> Precision {
        match self {
            Self::Shipped => device.precision(),
            _ if self.is_tf32() => Precision::Tf32,
            _ => Precision::F32,
        }
    }

    /// As [`Work::queue`], for a teaching kernel and the work of its section.
    fn queue(
        self,
        work: &Work,
        device: &Device,
        inputs: &[Tensor<f32>],
        outputs: &mut [Tensor<f32>],
    ) -> Result<()> {
        let first = [0, 1, 2].map(|index| inputs[index].all());
        match (self, work) {
            (Self::Pointwise(rung), Work::Forward(conv)) => {
                device.pointwise_rung(rung, conv, first, outputs[0].all_mut())
            }
            (Self::Depthwise(rung), Work::Forward(conv)) => {
                device.depthwise_rung(rung, conv, first, outputs[0].all_mut())
            }
            (Self::Fused, Work::Separable(separable)) => {
                let second = [inputs[3].all(), inputs[4].all()];
                device.fused_rung(separable, first, second, outputs[0].all_mut())
            }
            (Self::WeightGradient(rung), Work::Bare(_, conv)) => {
                device.weight_gradient_rung(rung, conv, [first[0], first[1]], outputs[0].all_mut())
            }
            _ => unreachable!("each section lists only rungs for its work"),
        }
    }
}

fn work_of(&(name, rungs): &Section, shape: &ShapeFlags) -> Result<Work> {
    Ok(match (shape.work(name)?, rungs[0].1) {
        (Work::Forward(conv), Rung::WeightGradient(_)) => Work::Bare(Pass::WeightGradient, conv),
        (work, _) => work,
    })
}

/// The sections of the named demo's ladder, if it has one and the shape flags suit it.
fn sections(name: Option<Name>, shape: &ShapeFlags) -> Result<&'static [Section]> {
    let is_pointwise = name == Some(Name::Conv1x1);
    require!(
        is_pointwise || name == Some(Name::Depthwise),
        "only demo conv1x1 and demo depthwise have a --ladder"
    );
    require!(!(is_pointwise && shape.is_strided()), "the ladder of demo conv1x1 has stride 1");
    shape.check_all_apply(if is_pointwise { Name::Conv1x1 } else { Name::Depthwise }, true)?;
    Ok(if is_pointwise { CONV_1X1 } else { DEPTHWISE })
}

/// Returns what `--json` would print.
pub fn run(demo: &Demo, options: &Options) -> Result<Vec<Value>> {
    let sections = sections(demo.name, &demo.shape)?;
    let precision = options.precision();
    require!(
        precision != Precision::F64 && precision.half().is_none(),
        "the ladder's kernels have no {precision}"
    );
    let device = demo.open_device(options)?;
    require!(
        device.kind() != DeviceKind::Cpu,
        "--ladder needs a GPU or --device emulator; the cpu device runs no kernels"
    );
    demo.kernels.map_or(Ok(()), |kernels| kernels.check(&device))?;
    let is_emulated = device.kind() == DeviceKind::Emulator;
    let shape = if is_emulated { demo.shape.with_few_channels() } else { demo.shape };
    let works =
        sections.iter().map(|section| work_of(section, &shape)).collect::<Result<Vec<_>>>()?;

    let reference = verify::reference_for(&device)?;
    let report =
        Report::begin(&device, &reference, options, "block-reduction".len(), demo.profile)?;
    let mut results = Vec::new();
    for (work, &(section, rungs)) in works.iter().zip(sections) {
        let verifier = Verifier::new(work, Precision::F32, &reference, demo.seed)?;
        for &(name, rung) in rungs {
            let kernels = if rung == Rung::CudaStd { Kernels::CudaStd } else { Kernels::Tuned };
            if demo.kernels.is_some_and(|only| only != kernels) {
                continue;
            }
            let row = Row { name, kernels, work, precision: rung.precision(&device) };
            let queue = |inputs: &_, outputs: &mut _| rung.queue(work, &device, inputs, outputs);
            results.push(match rung {
                _ if rung.is_tf32()
                    && !device.gpu().is_some_and(|gpu| gpu.has(Capability::Tf32MmaSync)) =>
                {
                    report.skipped(row, "the portable tier has no TF32 mma.sync")?
                }
                Rung::CudaStd if demo.profile => {
                    report.skipped(row, "the profiler cannot see raw pointers")?
                }
                Rung::CudaStd | Rung::Shipped => {
                    report.run(row, || kernels.run(section, work, &verifier, &device))?
                }
                _ => report.run(row, || verifier.run_with(&device, queue))?,
            });
        }
    }
    Ok(results)
}
