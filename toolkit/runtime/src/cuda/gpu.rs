//! Opens a GPU, and loads each kernel when it is first launched.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use cust::context::{Context, CurrentContext, ResourceLimit};
use cust::error::CudaError;
use cust::module::{Module, ModuleJitOption, OptLevel};
use cust::sys::{self, CUfunction_attribute, CUjit_option};
use parking_lot::Mutex;

use super::queue::CAPTURE;
use super::{Attempt, card, hopper};
use crate::{Card, Error, Ptx, Result, Tier};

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
    ptx: &'static [(&'static str, &'static str)],
    modules: Mutex<HashMap<&'static str, Loaded>>,
    /// Last, so that it is dropped last.
    context: Context,
}

// SAFETY: the driver's handles may be used from any thread on which their context is current, and
// every use follows `Gpu::enter`.
unsafe impl Send for Gpu {}
// SAFETY: as above; the driver is thread-safe.
unsafe impl Sync for Gpu {}

impl Gpu {
    pub fn open(index: u32, tier: Option<Tier>, ptx: &'static Ptx) -> Result<Self> {
        let (device, card) = card::find(index)?;
        let tier = card::choose_tier(&card, tier)?;
        let ptx = ptx.0[tier as usize];
        if ptx.is_empty() {
            let cause = "this program was built with WARPSMITH_PTX=skip, so it has no GPU kernels";
            return Err(Error::Unavailable(cause.into()));
        }
        let context = match Context::new(device) {
            Err(CudaError::ContextAlreadyInUse) => {
                let cause = format!("another program holds GPU {index}; `nvidia-smi` shows which");
                return Err(Error::Unavailable(cause));
            }
            opened => opened.to("open the GPU")?,
        };
        let hopper = (tier == Tier::Hopper).then(hopper::Calls::find).transpose()?;
        Ok(Self { card, tier, hopper, ptx, modules: Mutex::default(), context })
    }

    /// Makes the context current on this thread.
    pub(super) fn enter(&self) -> Result<()> {
        CurrentContext::set_current(&self.context).to("enter the GPU's context")
    }

    pub fn free_bytes(&self) -> Result<usize> {
        self.enter()?;
        Ok(cust::memory::mem_get_info().to("measure the GPU's free memory")?.0)
    }

    /// Gives `work` the kernel's function, and whether its launch may overlap another. The context must be current.
    pub(super) fn with_function(
        &self,
        kernel: &'static str,
        work: impl FnOnce(&cust::function::Function, bool) -> Result<()>,
    ) -> Result<()> {
        let mut modules = self.modules.lock();
        if !modules.contains_key(kernel) {
            modules.insert(kernel, self.load(kernel)?);
        }
        let Loaded { module, overlaps } = &modules[kernel];
        work(&module.get_function(kernel).to("find a kernel")?, *overlaps)
    }

    pub(super) fn ptx_of(&self, kernel: &str) -> Option<&'static str> {
        self.ptx.iter().find(|(name, _)| *name == kernel).map(|(_, ptx)| *ptx)
    }

    fn load(&self, kernel: &'static str) -> Result<Loaded> {
        let Some(ptx) = self.ptx_of(kernel) else {
            return Err(Error::Invalid(format!("kernel {kernel} is not in this context's PTX")));
        };
        if prints(ptx) {
            CurrentContext::set_resource_limit(ResourceLimit::StackSize, PRINTING_STACK_BYTES)
                .to("make room to print")?;
        }
        let module = Module::from_ptx(ptx, &jit_options(ptx)).map_err(|cause| match cause {
            CudaError::OutOfMemory => Error::OutOfMemory { bytes: None },
            _ => Error::Ptx { kernel, log: refusal(ptx) },
        })?;
        let function = module.get_function(kernel).to("find a kernel")?;
        let fixed =
            function.get_attribute(cust::function::FunctionAttribute::SharedMemorySizeBytes);
        let room = self.tier.shared_limit() as i32 - fixed.to("inspect a kernel")?;
        let dynamic = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is loaded. Without this, a block gets no more than 48 KiB.
        unsafe { sys::cuFuncSetAttribute(function.to_raw(), dynamic, room) }
            .to("allow shared memory")?;
        Ok(Loaded { module, overlaps: ptx.contains("griddepcontrol.wait") })
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // Modules unload in the current context. If it cannot be entered, they are lost with it.
        let _ = self.enter();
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
fn refusal(ptx: &str) -> String {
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
