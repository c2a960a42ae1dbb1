//! A driver event. `cust`'s can be waited for only by giving it away.

use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use cust::sys::{self, CUresult};

use super::{Attempt, Gpu};
use crate::Result;

pub struct Event {
    pub(super) handle: sys::CUevent,
    gpu: Arc<Gpu>,
}

// SAFETY: as for `Gpu`.
unsafe impl Send for Event {}
// SAFETY: as for `Gpu`.
unsafe impl Sync for Event {}

impl Event {
    pub fn new(gpu: Arc<Gpu>) -> Result<Self> {
        let (_entered, mut handle) = (gpu.enter()?, null_mut());
        // SAFETY: it writes only `handle`.
        unsafe { sys::cuEventCreate(&mut handle, 0) }.to("create an event")?;
        Ok(Self { handle, gpu })
    }

    pub fn is_done(&self) -> Result<bool> {
        let _entered = self.gpu.enter()?;
        // SAFETY: the handle is live.
        match unsafe { sys::cuEventQuery(self.handle) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => status.to("ask for an event").map(|()| true),
        }
    }

    pub fn synchronize(&self) -> Result<()> {
        let _entered = self.gpu.enter()?;
        // SAFETY: the handle is live.
        unsafe { sys::cuEventSynchronize(self.handle) }.to("wait for an event")
    }

    /// Both have happened.
    pub fn since(&self, start: &Self) -> Result<Duration> {
        let (_entered, mut milliseconds) = (self.gpu.enter()?, 0.0);
        // SAFETY: both handles are live, and it writes only `milliseconds`.
        unsafe { sys::cuEventElapsedTime(&mut milliseconds, start.handle, self.handle) }
            .to("read an event")?;
        Ok(Duration::from_secs_f64(f64::from(milliseconds).max(0.0) / 1e3))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let Ok(_entered) = self.gpu.enter() {
            // SAFETY: the handle is live; the driver lets a wait for it finish.
            unsafe { sys::cuEventDestroy_v2(self.handle) };
        }
    }
}
