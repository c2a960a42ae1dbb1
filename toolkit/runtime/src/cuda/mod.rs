//! Everything that talks to the driver. `cust`'s objects do not keep their context alive, and its
//! bindings end at CUDA 11.4; both facts stay behind this module.

mod card;
mod crash;
mod gpu;
mod hopper;
mod queue;

use std::fmt::Display;

use cust::sys::CUresult;

pub use gpu::Gpu;
pub use queue::{Executable, Queue};

use crate::{Error, Result};

/// Says what the driver was asked to do when it failed.
trait Attempt<T> {
    fn to(self, action: impl Display) -> Result<T>;
}

impl<T> Attempt<T> for cust::error::CudaResult<T> {
    fn to(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| match cause {
            cust::error::CudaError::OutOfMemory => Error::OutOfMemory { bytes: None },
            _ => Error::Driver { action: action.to_string(), cause: format!("{cause:?}") },
        })
    }
}

impl Attempt<()> for CUresult {
    fn to(self, action: impl Display) -> Result<()> {
        match self {
            Self::CUDA_SUCCESS => Ok(()),
            Self::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::OutOfMemory { bytes: None }),
            cause => Err(Error::Driver { action: action.to_string(), cause: format!("{cause:?}") }),
        }
    }
}
