//! What a user chooses of a device: which one, its tier of kernels, and the precision.

use std::fmt;

use crate::real::Half;

/// Up to so many terms, `f32` is not left to error compensation. Its error is largest against that
/// of plain arithmetic in short sums that cancel, as under an edge filter, and memory sets their
/// pace.
pub const MOST_EXACT_TERMS: usize = 64;

/// Where operations run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The kernels, on the GPU with this index.
    Cuda(u32),
    /// The kernels, on the CPU, one thread at a time and with every access checked.
    Emulator,
    /// Ordinary CPU code.
    Cpu,
}

/// Which build of the kernels runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tier {
    /// Tensor cores and bulk copies, for the H100 and H200.
    Hopper,
    /// Any card of compute capability 7.5 or later.
    Portable,
    /// Tensor cores, for any card of compute capability 8.0 or later.
    Ampere,
}

/// The least accuracy wanted of each sum of products.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// One tensor-core product, of operands with 11 bits. A device without TF32 computes in `f32`.
    Tf32,
    /// Tensor cores with error compensation. Sums of up to 64 terms are as exact as in
    /// [`Precision::Ieee`].
    #[default]
    F32,
    /// For `f64` tensors.
    F64,
    /// IEEE 754 arithmetic in `f32`, without tensor cores.
    Ieee,
    /// For `bf16` tensors, whose sums are `f32`. A [`Network`](crate::Network) of `f32` keeps its
    /// activations and a copy of its weights in that type, as under PyTorch's autocast. Other `f32`
    /// tensors, and relevance, get [`Precision::F32`].
    Bf16,
    /// The same for `f16`. Training scales the loss, and skips a step whose gradients overflow.
    F16,
}

impl Precision {
    /// The type of 16 bits that it names, if any.
    pub(crate) fn half(self) -> Option<Half> {
        match self {
            Self::Bf16 => Some(Half::Bf16),
            Self::F16 => Some(Half::F16),
            Self::Tf32 | Self::F32 | Self::F64 | Self::Ieee => None,
        }
    }

    /// What takes its place where tensors stay `f32`.
    pub(crate) fn without_halves(self) -> Self {
        self.half().map_or(self, |_| Self::F32)
    }

    /// What `demo` and `bench` allow of ‖y − exact‖ / ‖exact‖ on random data. Where terms cancel, any
    /// arithmetic can pass it; [`Precision::error_bound`] holds there too.
    pub fn tolerance(self) -> f64 {
        match self {
            Self::Bf16 => 8e-3,
            Self::Tf32 | Self::F16 => 1e-3,
            Self::F32 | Self::Ieee => 2e-6,
            Self::F64 => 1e-13,
        }
    }

    /// The most that a sum of `terms` products `a·b` can be off, as a share of Σ|a·b|. It holds for
    /// all inputs that neither overflow nor underflow.
    pub fn error_bound(self, terms: usize) -> f64 {
        // Higham's γ: the effect of so many roundings, each by at most `2^-bits`.
        let roundings = |count: usize, bits: i32| (count as f64 * 0.5_f64.powi(bits)).exp_m1();
        match self {
            Self::F64 => roundings(terms, 53),
            Self::Ieee => roundings(terms, 24),
            Self::F32 if terms <= MOST_EXACT_TERMS => roundings(terms, 24),
            Self::F32 => 0.5_f64.powi(16) + roundings(terms, 24),
            // The tensor cores truncate as they add.
            Self::Tf32 => 0.5_f64.powi(10) + roundings(terms + 1, 22),
            // Products are exact, and the result is rounded once.
            Self::Bf16 => (1.0 + roundings(1, 8)) * (1.0 + roundings(terms + 1, 22)) - 1.0,
            Self::F16 => (1.0 + roundings(1, 11)) * (1.0 + roundings(terms + 1, 22)) - 1.0,
        }
    }
}

/// As `--device` takes it: `cuda`, `cuda:1`, `emulator` or `cpu`.
impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cuda(0) => f.pad("cuda"),
            Self::Cuda(index) => f.pad(&format!("cuda:{index}")),
            Self::Emulator => f.pad("emulator"),
            Self::Cpu => f.pad("cpu"),
        }
    }
}

/// As `--tier` takes it.
impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Hopper => "hopper",
            Self::Portable => "portable",
            Self::Ampere => "ampere",
        })
    }
}

/// As `--precision` takes it.
impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Tf32 => "tf32",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::Ieee => "ieee",
            Self::Bf16 => "bf16",
            Self::F16 => "f16",
        })
    }
}
