//! Opens a GPU, and loads each kernel when it is first launched.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use cust::context::{CurrentContext, ResourceLimit};
use cust::error::CudaError;
use cust::module::{Module, ModuleJitOption, OptLevel};
use cust::sys::{self, CUfunction_attribute, CUjit_option, CUstreamCaptureMode};
use parking_lot::RwLock;

use super::context::{Context, Entered};
use super::pool::Pool;
use super::{Attempt, CAPTURE, card, hopper};
use crate::{Capability, Card, Error, Ptx, Result, Tier};

/// `core::fmt` calls through pointers, so the driver cannot size a thread's stack for it. A float
/// needs about 3 KiB, and the default is 1.
const PRINTING_STACK_BYTES: usize = 6 << 10;

struct Loaded {
    module: Module,
    /// Whether the kernel waits for the launch before it, and so may start while that still runs.
    overlaps: bool,
}

pub struct Gpu {
    pub card: Card,
    pub tier: Tier,
    pub(super) hopper: Option<hopper::Calls>,
    ptx: &'static Ptx,
    modules: RwLock<HashMap<&'static str, Loaded>>,
    pub(super) pool: Pool,
    /// Last, so that it is dropped last.
    pub context: Context,
}

// SAFETY: the driver's handles may be used from any thread on which their context is current, and
// every use follows `Gpu::enter`.
unsafe impl Send for Gpu {}
// SAFETY: as above; the driver is thread-safe.
unsafe impl Sync for Gpu {}

impl Gpu {
    pub fn open(index: u32, tier: Option<Tier>, ptx: &'static Ptx) -> Result<Self> {
        Self::new(index, tier, ptx, Context::primary)
    }

    /// # Safety
    /// The context outlives the result.
    pub unsafe fn borrow(
        context: sys::CUcontext,
        tier: Option<Tier>,
        ptx: &'static Ptx,
    ) -> Result<Self> {
        if context.is_null() {
            return Err(Error::Invalid("the CUDA context is null".into()));
        }
        // SAFETY: the caller's promise.
        let context = unsafe { Context::borrow(context) };
        Self::new(context.device()? as u32, tier, ptx, |_| Ok(context))
    }

    fn new(
        index: u32,
        tier: Option<Tier>,
        ptx: &'static Ptx,
        context: impl FnOnce(sys::CUdevice) -> Result<Context>,
    ) -> Result<Self> {
        let (device, card) = card::find(index).map_err(|error| match error {
            Error::Driver { .. } => Error::Unavailable(format!("no GPU: {error}")),
            other => other,
        })?;
        let tier = card::choose_tier(&card, tier)?;
        if ptx.0.iter().all(|list| list.is_empty()) {
            let cause = "this program was built with WARPSMITH_PTX=skip, so it has no GPU kernels";
            return Err(Error::Unavailable(cause.into()));
        }
        let context = context(device.as_raw())?;
        let _entered = context.enter()?;
        let needs_cuda_12 = tier.has(Capability::Tma) || tier.has(Capability::DependentLaunch);
        let hopper = needs_cuda_12.then(hopper::Calls::find).transpose()?;
        let pool = Pool::new(device.as_raw())?;
        Ok(Self { card, tier, hopper, ptx, modules: RwLock::default(), pool, context })
    }

    /// Makes the context current on this thread, until the result is dropped.
    pub(super) fn enter(&self) -> Result<Entered> {
        self.context.enter()
    }

    pub fn free_bytes(&self) -> Result<usize> {
        let _entered = self.enter()?;
        self.pool.trim()?;
        Ok(cust::memory::mem_get_info().to("measure the GPU's free memory")?.0)
    }

    /// Gives `work` the kernel's function, and whether its launch may overlap another. The context
    /// must be current.
    pub(super) fn with_function(
        &self,
        kernel: &'static str,
        work: impl FnOnce(&cust::function::Function, bool) -> Result<()>,
    ) -> Result<()> {
        let is_loaded = || self.modules.read().contains_key(kernel);
        if !is_loaded() {
            let _no_capture = CAPTURE.lock();
            // Another thread may have loaded it meanwhile.
            if !is_loaded() {
                let loaded = despite_captures(|| self.load(kernel))?;
                self.modules.write().insert(kernel, loaded);
            }
        }
        let Loaded { module, overlaps } = &self.modules.read()[kernel];
        work(&module.get_function(kernel).to("find a kernel")?, *overlaps)
    }

    pub(super) fn ptx_of(&self, kernel: &str) -> Option<&'static str> {
        self.ptx.module(self.tier, kernel)
    }

    fn load(&self, kernel: &'static str) -> Result<Loaded> {
        let Some(ptx) = self.ptx_of(kernel) else {
            return Err(Error::Invalid(format!("kernel {kernel} is not in this context's PTX")));
        };
        let ptx = &self.tier.spec().specialise(ptx);
        if prints(ptx) {
            let (stack, action) = (ResourceLimit::StackSize, "make room to print");
            // Others in the process may have asked for more.
            if CurrentContext::get_resource_limit(stack).to(action)? < PRINTING_STACK_BYTES {
                CurrentContext::set_resource_limit(stack, PRINTING_STACK_BYTES).to(action)?;
            }
        }
        let module = Module::from_ptx(ptx, &jit_options(ptx)).map_err(|cause| match cause {
            CudaError::OutOfMemory => Error::OutOfMemory { bytes: None },
            _ => Error::Ptx { kernel, log: refusal(ptx) },
        })?;
        self.allow_shared_memory(&module.get_function(kernel).to("find a kernel")?)?;
        Ok(Loaded { module, overlaps: self.tier.spec().overlaps(ptx) })
    }

    pub(super) fn allow_shared_memory(&self, function: &cust::function::Function) -> Result<()> {
        let fixed =
            function.get_attribute(cust::function::FunctionAttribute::SharedMemorySizeBytes);
        let room = self.tier.shared_limit() as i32 - fixed.to("inspect a kernel")?;
        let dynamic = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is loaded. Without this, a block gets no more than 48 KiB.
        unsafe { sys::cuFuncSetAttribute(function.to_raw(), dynamic, room) }
            .to("allow shared memory")
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // Modules unload in the current context. If it cannot be entered, they are lost with it.
        let _entered = self.enter();
        let _no_capture = CAPTURE.lock();
        self.modules.get_mut().clear();
    }
}

fn prints(ptx: &str) -> bool {
    ptx.contains("vprintf")
}

/// A kernel that prints carries much of `core::fmt`. Optimised, that takes five times as long to
/// load, and so many registers that a large block could not be launched.
fn jit_options(ptx: &str) -> Vec<ModuleJitOption> {
    let unoptimised = ModuleJitOption::OptLevel(OptLevel::O0);
    match (prints(ptx), ptx.contains(".maxntid")) {
        (false, _) => Vec::new(),
        (true, true) => vec![unoptimised],
        (true, false) => vec![unoptimised, ModuleJitOption::MaxRegisters(64)],
    }
}

/// Loads refused PTX again to get the compiler's log, which `cust` does not ask for.
pub(super) fn refusal(ptx: &str) -> String {
    let ptx = CString::new(ptx).unwrap_or_default();
    let mut log = [0_u8; 4096];
    let mut options =
        [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), log.len() as *mut c_void];
    let mut module = null_mut();
    // SAFETY: the options are two, and name a buffer and its size; a module that does load is unused.
    let status = unsafe {
        let status = sys::cuModuleLoadDataEx(
            &mut module,
            ptx.as_ptr().cast(),
            2,
            options.as_mut_ptr(),
            values.as_mut_ptr(),
        );
        if !module.is_null() {
            sys::cuModuleUnload(module);
        }
        status
    };
    format!("{status:?}\n{}", String::from_utf8_lossy(&log).trim_end_matches('\0'))
}

/// Another library's capture, such as PyTorch's, forbids loading a module, unless the thread says that it knows better.
fn despite_captures<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: it swaps `mode` with this thread's.
    let mut exchange =
        || unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.to("load a kernel");
    exchange()?;
    let outcome = work();
    exchange().and(outcome)
}
