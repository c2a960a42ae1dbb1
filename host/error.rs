//! What can go wrong, sorted by who can put it right.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. Each message is complete on its own.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Shapes or options that do not fit together, or that pass a limit.
    #[error("{0}")]
    Invalid(String),
    /// A file that cannot be read, understood or written.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// The file at fault.
        path: PathBuf,
        /// What is wrong with it. The kind is the system's own, such as `NotFound` or
        /// `StorageFull`, and `InvalidData` for contents that make no sense.
        cause: io::Error,
    },
    /// A device or tier that this machine does not have.
    #[error("{0}")]
    Unavailable(String),
    /// There is not enough memory. What was made before is intact, and the next call may work.
    #[error("out of {} memory{}", if *on_host { "host" } else { "device" }, shortfall(*bytes))]
    #[non_exhaustive]
    OutOfMemory {
        /// Whether it is the host's memory, and not a GPU's or the emulator's.
        on_host: bool,
        /// The size of the request that was refused, if it is known.
        bytes: Option<usize>,
    },
    /// The driver failed, or a kernel faulted. After a fault the process cannot use that GPU again.
    #[error("{0}")]
    Device(String),
    /// A result failed its check, or a loss stopped being finite.
    #[error("{0}")]
    Numerical(String),
}

impl Error {
    pub(crate) fn file(path: &Path, cause: impl Into<Cause>) -> Self {
        let cause = match cause.into().downcast() {
            Ok(cause) => *cause,
            Err(cause) if matches!(cause.downcast_ref(), Some(Self::OutOfMemory { .. })) => {
                io::Error::new(io::ErrorKind::OutOfMemory, cause)
            }
            Err(cause) => io::Error::new(io::ErrorKind::InvalidData, cause),
        };
        Self::File { path: path.to_owned(), cause }
    }
}

/// Any error, or a message.
pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Does not allocate.
fn shortfall(bytes: Option<usize>) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        bytes.map_or(Ok(()), |bytes| write!(f, ": {bytes} more bytes were needed"))
    })
}

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    }};
}
pub(crate) use require;
