//! What can go wrong between the host and a device.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No driver, no such GPU, or one that cannot run the kernels.
    #[error("{0}")]
    Unavailable(String),
    /// The device has no room, and can go on. The driver's own requests have no known size.
    #[error("out of device memory{}", shortfall(*bytes))]
    OutOfMemory { bytes: Option<usize> },
    /// The host has no room for a copy.
    #[error("out of host memory{}", shortfall(Some(*bytes)))]
    OutOfHostMemory { bytes: usize },
    #[error("the CUDA driver failed to {action}: {cause}")]
    Driver { action: String, cause: String },
    #[error("the CUDA driver refused the PTX of kernel {kernel}: {log}")]
    Ptx { kernel: &'static str, log: String },
    /// A request that no device would accept.
    #[error("{0}")]
    Invalid(String),
    /// A GPU stopped a kernel, and the process can use that GPU no more. The driver tells only
    /// later, so `kernels` are those since the last wait that could have done it.
    #[error("{} {what}", one_of(kernels))]
    Crash { kernels: Vec<&'static str>, what: String },
    /// The emulator found that a kernel left out part of its output.
    #[error("cannot copy to the host: nothing wrote byte {byte} of the buffer")]
    Unwritten { byte: usize },
    /// The emulator stopped a kernel.
    #[error("kernel {kernel}: {fault}")]
    Fault { kernel: &'static str, fault: warpsmith_emulator::Fault },
}

fn shortfall(bytes: Option<usize>) -> String {
    bytes.map(|bytes| format!(": {bytes} more bytes were needed")).unwrap_or_default()
}

fn one_of(kernels: &[&str]) -> String {
    match kernels {
        [kernel] => format!("kernel {kernel}"),
        _ => format!(
            "one of the kernels {} (CUDA_LAUNCH_BLOCKING=1 tells which)",
            kernels.join(", ")
        ),
    }
}
