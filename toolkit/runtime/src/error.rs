//! What can go wrong between the host and a device.

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each message is complete on its own.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No driver, no such GPU, or one that cannot run the kernels.
    #[error("{0}")]
    Unavailable(String),
    /// The device has no room, and can go on. The driver's own requests have no known size.
    #[error("out of device memory{}", shortfall(*bytes))]
    OutOfMemory {
        /// The size of the request that was refused.
        bytes: Option<usize>,
    },
    /// The host has no room for a copy.
    #[error("out of host memory{}", shortfall(Some(*bytes)))]
    OutOfHostMemory {
        /// The size of the copy.
        bytes: usize,
    },
    /// A call to the driver failed.
    #[error("the CUDA driver failed to {action}: {cause}")]
    Driver {
        /// What it was asked to do.
        action: String,
        /// The name of its status code.
        cause: String,
    },
    /// The driver could not compile a kernel.
    #[error("the CUDA driver refused the PTX of kernel {kernel}: {log}")]
    Ptx {
        /// The kernel's name.
        kernel: &'static str,
        /// What the driver's compiler said.
        log: String,
    },
    /// A request that no device would accept.
    #[error("{0}")]
    Invalid(String),
    /// A GPU stopped a kernel, and the process can use that GPU no more.
    #[error("{} {what}", one_of(kernels))]
    Crash {
        /// The driver tells only later, so these are all since the last wait that could have done it.
        kernels: Vec<&'static str>,
        /// What the kernel did.
        what: String,
    },
    /// The emulator found that a kernel left out part of its output.
    #[error("cannot copy to the host: nothing wrote byte {byte} of the buffer")]
    Unwritten {
        /// The offset of the first such byte in the buffer.
        byte: usize,
    },
    /// The emulator stopped a kernel.
    #[error("kernel {kernel}: {fault}")]
    Fault {
        /// The kernel's name.
        kernel: &'static str,
        /// What it did, and where.
        fault: warpsmith_emulator::Fault,
    },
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
