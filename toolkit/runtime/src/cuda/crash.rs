//! Finds the kernel behind a crash. The driver reports one at some later call, and names none.

use std::sync::LazyLock;

use cust::sys::CUresult;

use super::Gpu;
use crate::Error;

/// With this the driver ends each launch before it returns.
static LAUNCHES_BLOCK: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1"));

/// The kernels that are not yet known to have ended well.
#[derive(Default)]
pub struct Suspects(Vec<&'static str>);

impl Suspects {
    pub fn add(&mut self, kernel: &'static str) {
        if !self.0.contains(&kernel) {
            self.0.push(kernel);
        }
    }

    pub fn add_all(&mut self, others: &Self) {
        others.0.iter().for_each(|kernel| self.add(kernel));
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Whether a launch that returns has also ended.
    pub fn launches_block() -> bool {
        *LAUNCHES_BLOCK
    }

    /// The error for a stream that has stopped with `status`, if a kernel did that.
    pub fn blame(&self, status: CUresult, gpu: &Gpu) -> Option<Error> {
        let mut kernels = self.0.clone();
        let what = match status {
            // A panic is a `trap`, which most kernels do not contain.
            CUresult::CUDA_ERROR_LAUNCH_FAILED | CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION => {
                let can_panic =
                    |kernel: &&str| gpu.ptx_of(kernel).is_none_or(|ptx| ptx.contains("trap;"));
                if kernels.iter().any(can_panic) {
                    kernels.retain(can_panic);
                    "panicked"
                } else {
                    "failed"
                }
            }
            CUresult::CUDA_ERROR_ILLEGAL_ADDRESS | CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE => {
                "went out of bounds"
            }
            CUresult::CUDA_ERROR_MISALIGNED_ADDRESS => "made a misaligned access",
            CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR
            | CUresult::CUDA_ERROR_INVALID_PC
            | CUresult::CUDA_ERROR_LAUNCH_TIMEOUT => "failed",
            _ => return None,
        };
        let what = format!("{what} on the GPU ({status:?}); run it on the emulator to see where");
        (!kernels.is_empty()).then_some(Error::Crash { kernels, what })
    }
}
