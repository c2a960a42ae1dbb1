//! A module of PTX that warpsmith's builder did not make.

use std::ffi::c_void;
use std::sync::Arc;

use cust::error::CudaError;
use cust::module::Module;
use cust::sys;

use super::{Attempt, CAPTURE, Gpu, Queue, gpu};
use crate::{Error, Grid, Result};

pub struct ForeignModule {
    /// `None` only as it is dropped.
    module: Option<Module>,
    pub gpu: Arc<Gpu>,
}

// SAFETY: as for `Gpu`.
unsafe impl Send for ForeignModule {}
// SAFETY: as for `Gpu`.
unsafe impl Sync for ForeignModule {}

impl ForeignModule {
    /// The text holds no NUL.
    pub fn load(gpu: Arc<Gpu>, ptx: &str) -> Result<Self> {
        let (_entered, _no_capture) = (gpu.enter()?, CAPTURE.lock());
        let module = Module::from_ptx(ptx, &[]).map_err(|cause| match cause {
            CudaError::OutOfMemory => Error::OutOfMemory { bytes: None },
            _ => Error::Driver { action: "load the PTX".into(), cause: gpu::refusal(ptx) },
        })?;
        Ok(Self { module: Some(module), gpu })
    }

    /// # Safety
    /// As for [`Module::launch`](crate::Module::launch). The name holds no NUL.
    pub unsafe fn launch(
        &self,
        queue: &Queue,
        name: &str,
        grid: Grid,
        parameters: &mut [*mut c_void],
    ) -> Result<()> {
        let _entered = self.gpu.enter()?;
        let module = self.module.as_ref().expect("it is not being dropped");
        let function = module.get_function(name).to(format_args!("find kernel {name}"))?;
        self.gpu.allow_shared_memory(&function)?;
        queue.suspect("from a Module");
        // SAFETY: the caller's promise.
        unsafe { queue.launch_function((name, &function), false, grid, parameters) }
    }
}

impl Drop for ForeignModule {
    fn drop(&mut self) {
        let (_entered, _no_capture) = (self.gpu.enter(), CAPTURE.lock());
        // SAFETY: it only waits, for launches that may still be using the module.
        unsafe { sys::cuCtxSynchronize() };
        self.module = None;
    }
}
