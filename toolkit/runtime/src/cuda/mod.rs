//! Everything that talks to the driver. `cust`'s objects do not keep their context alive, and its
//! bindings end at CUDA 11.4; both facts stay behind this module.

mod card;
mod context;
mod crash;
mod event;
mod foreign;
mod gpu;
mod hopper;
mod pinned;
mod pool;
mod queue;

use std::fmt::Display;

use cust::sys::CUresult;
use parking_lot::ReentrantMutex;

pub use event::Event;
pub use foreign::ForeignModule;
pub use gpu::Gpu;
pub use pinned::Pinned;
pub use queue::{Executable, Queue};

use crate::{Error, Result};

/// A call that waits for the whole device would spoil a capture on another thread. Captures and such
/// calls take this lock, after their stream's and before that of the modules.
static CAPTURE: ReentrantMutex<()> = ReentrantMutex::new(());

/// Says what the driver was asked to do when it failed.
trait Attempt<T> {
    fn to(self, action: impl Display) -> Result<T>;
}

impl<T> Attempt<T> for cust::error::CudaResult<T> {
    fn to(self, action: impl Display) -> Result<T> {
        // `cust` has no name for many statuses.
        self.map_err(|_| failure(CUresult::last_failure(), action))
    }
}

impl Attempt<()> for CUresult {
    fn to(self, action: impl Display) -> Result<()> {
        if self == Self::CUDA_SUCCESS { Ok(()) } else { Err(failure(self, action)) }
    }
}

fn failure(status: CUresult, action: impl Display) -> Error {
    match status {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::OutOfMemory { bytes: None },
        _ => Error::Driver { action: action.to_string(), cause: format!("{status:?}") },
    }
}
