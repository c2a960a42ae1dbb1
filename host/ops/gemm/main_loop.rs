//! Chooses the main loop of a GEMM, by what each needs and gives.

use warpsmith_device::DType;
use warpsmith_kernels::gemm::sm90::MmaKind;
use warpsmith_runtime::Capability;

use crate::Precision;
use crate::device_options::MOST_EXACT_TERMS;
use crate::ops::Gpu;

#[derive(Clone, Copy, PartialEq)]
pub enum MainLoop {
    /// Hopper's pipeline, for `f32` tensors.
    Sm90(MmaKind),
    /// The same pipeline, for `f64` tensors.
    Dmma,
    /// Fused multiply-adds.
    Simt,
}

impl MainLoop {
    /// The quickest first.
    const ALL: [Self; 5] = [
        Self::Sm90(MmaKind::Tf32),
        Self::Sm90(MmaKind::Compensated),
        Self::Sm90(MmaKind::F64),
        Self::Dmma,
        Self::Simt,
    ];

    fn needs(self) -> &'static [Capability] {
        match self {
            Self::Sm90(MmaKind::Tf32 | MmaKind::Compensated) => {
                &[Capability::Tma, Capability::Wgmma]
            }
            Self::Sm90(MmaKind::F64) | Self::Dmma => &[Capability::Tma, Capability::MmaSync],
            Self::Simt => &[],
        }
    }

    fn gives(self, dtype: DType, precision: Precision, terms: usize) -> bool {
        match (self, dtype) {
            (Self::Simt, _) | (Self::Dmma, DType::F64) => true,
            (Self::Dmma, DType::F32) | (Self::Sm90(_), DType::F64) => false,
            (Self::Sm90(_), DType::F32)
                if matches!(precision, Precision::Ieee | Precision::F64) =>
            {
                false
            }
            (Self::Sm90(MmaKind::Tf32), DType::F32) => precision == Precision::Tf32,
            (Self::Sm90(MmaKind::Compensated), DType::F32) => terms > MOST_EXACT_TERMS,
            (Self::Sm90(MmaKind::F64), DType::F32) => true,
        }
    }

    /// For sums of at most `terms` terms, not counting the zeros that the GEMM's layout adds.
    pub fn choose(gpu: &Gpu, dtype: DType, precision: Precision, terms: usize) -> Self {
        let runs = |main_loop: &Self| main_loop.needs().iter().all(|&need| gpu.has(need));
        let suits = |main_loop: &Self| runs(main_loop) && main_loop.gives(dtype, precision, terms);
        Self::ALL.into_iter().find(suits).expect("the SIMT loop does everything")
    }

    /// Whether its loads of `f32` are much quicker from aligned vec4s than from anything else.
    pub fn wants_vec4s(self) -> bool {
        matches!(self, Self::Sm90(_))
    }
}
