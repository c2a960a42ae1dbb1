//! What a user chooses of a device: which one, its tier of kernels, and the precision.

use std::fmt;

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
}

/// The least accuracy wanted of each product, as ‖y − exact‖ / ‖exact‖.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// 10⁻³: one tensor-core product. A device without TF32 computes in `f32`.
    Tf32,
    /// 2·10⁻⁶.
    #[default]
    F32,
    /// 10⁻¹³, for `f64` tensors.
    F64,
}

impl Precision {
    /// The largest error that one product may have.
    pub fn tolerance(self) -> f64 {
        match self {
            Self::Tf32 => 1e-3,
            Self::F32 => 2e-6,
            Self::F64 => 1e-13,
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
        })
    }
}
