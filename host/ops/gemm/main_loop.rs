//! Chooses the main loop of a GEMM, by what each needs and gives.

use warpsmith_device::DType;
use warpsmith_kernels::gemm::sm90::MmaKind;
use warpsmith_runtime::Capability;

use crate::Precision;
use crate::device_options::MOST_EXACT_TERMS;
use crate::ops::Gpu;
use crate::ops::cards::Rates;
use crate::real::Stored;

#[derive(Clone, Copy, PartialEq)]
pub enum MainLoop {
    /// Hopper's pipeline, for tensors of `f32` or of 16 bits.
    Sm90(MmaKind),
    /// The same pipeline, for `f64` tensors.
    Dmma,
    /// The multi-stage loop on `mma.sync`, for tensors of `f32` or of 16 bits.
    Sm80 { is_compensated: bool },
    /// Fused multiply-adds.
    Simt,
}

impl MainLoop {
    /// The quickest first.
    const ALL: [Self; 7] = [
        Self::Sm90(MmaKind::Plain),
        Self::Sm90(MmaKind::Compensated),
        Self::Sm90(MmaKind::F64),
        Self::Dmma,
        Self::Sm80 { is_compensated: false },
        Self::Sm80 { is_compensated: true },
        Self::Simt,
    ];

    fn needs(self) -> &'static [Capability] {
        match self {
            Self::Sm90(MmaKind::Plain | MmaKind::Compensated) => {
                &[Capability::Tma, Capability::Wgmma]
            }
            Self::Sm90(MmaKind::F64) | Self::Dmma => &[Capability::Tma, Capability::MmaSync],
            Self::Sm80 { .. } => {
                &[Capability::AsyncCopy, Capability::HalfMmaSync, Capability::Tf32MmaSync]
            }
            Self::Simt => &[],
        }
    }

    fn gives(self, dtype: DType, precision: Precision, terms: usize) -> bool {
        let allows_tensor_cores = !matches!(precision, Precision::Ieee | Precision::F64);
        match (dtype, self) {
            (_, Self::Simt) => true,
            (DType::F64, _) => self == Self::Dmma,
            (DType::Bf16 | DType::F16, _) => self.is_one_product(),
            (DType::F32, Self::Dmma) => false,
            (DType::F32, Self::Sm90(MmaKind::Plain) | Self::Sm80 { is_compensated: false }) => {
                precision == Precision::Tf32
            }
            (
                DType::F32,
                Self::Sm90(MmaKind::Compensated) | Self::Sm80 { is_compensated: true },
            ) => allows_tensor_cores && terms > MOST_EXACT_TERMS,
            (DType::F32, Self::Sm90(MmaKind::F64)) => allows_tensor_cores,
        }
    }

    fn is_worthwhile(self, rates: Rates) -> bool {
        self != Self::Sm80 { is_compensated: true } || rates.favours_compensation()
    }

    /// For sums of at most `terms` terms, not counting the zeros that the GEMM's layout adds.
    pub fn choose(gpu: &Gpu, dtype: DType, precision: Precision, terms: usize) -> Self {
        let runs = |main_loop: &Self| main_loop.needs().iter().all(|&need| gpu.has(need));
        let suits = |main_loop: &Self| {
            runs(main_loop)
                && main_loop.is_worthwhile(gpu.hardware.rates)
                && main_loop.gives(dtype, precision, terms)
        };
        Self::ALL.into_iter().find(suits).expect("the SIMT loop does everything")
    }

    /// Whether it takes one tensor-core instruction for each product, which leaves fused multiply-adds far behind.
    pub fn is_one_product(self) -> bool {
        matches!(self, Self::Sm90(MmaKind::Plain) | Self::Sm80 { is_compensated: false })
    }

    pub fn is_compensated(self) -> bool {
        matches!(self, Self::Sm90(MmaKind::Compensated) | Self::Sm80 { is_compensated: true })
    }

    /// Whether it is `wgmma` on 16-bit floats, which takes its operands in either order at no cost.
    pub fn is_half_wgmma<T: Stored>(self) -> bool {
        T::IS_HALF && matches!(self, Self::Sm90(_))
    }

    /// Whether its loads are much quicker from aligned vec4s than from anything else.
    pub fn wants_vec4s(self) -> bool {
        matches!(self, Self::Sm90(_) | Self::Sm80 { .. })
    }

    /// Whether its epilogue can write a batch norm's moments.
    pub fn makes_moments(self) -> bool {
        matches!(self, Self::Sm90(_) | Self::Sm80 { .. })
    }
}
