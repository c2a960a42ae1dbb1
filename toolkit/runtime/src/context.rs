//! A GPU or the emulator, with the kernels that it has loaded.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use warpsmith_tiers::{Capability, TIERS, TierSpec};

use crate::budget::Budget;
use crate::{Error, Result, cuda};

/// Which build of the kernels runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tier {
    /// sm_90a: the H100 and H200.
    Hopper,
    /// sm_75, which the driver compiles for any later card.
    Portable,
    /// sm_80, likewise: the A100, the RTX 30 series and all since.
    Ampere,
}

impl Tier {
    /// In the order of [`TIERS`].
    pub(crate) const ALL: [Self; TIERS.len()] = [Self::Hopper, Self::Ampere, Self::Portable];

    /// Whether its kernels can do this.
    pub fn has(self, capability: Capability) -> bool {
        self.spec().has(capability)
    }

    /// The most shared memory that a block can count on.
    pub fn shared_limit(self) -> u32 {
        self.spec().shared_bytes
    }

    pub(crate) fn spec(self) -> &'static TierSpec {
        TIERS[Self::ALL.iter().take_while(|&&tier| tier != self).count()]
    }
}

/// For each [`Tier`], the name and PTX of each kernel. See [`include_ptx!`](crate::include_ptx).
#[derive(Clone, Copy, Debug)]
pub struct Ptx(#[doc(hidden)] pub [&'static [(&'static str, &'static str)]; 2]);

impl Ptx {
    /// The first list is the Hopper tier's. The other tiers share the second, where `TIER/KERNEL` is
    /// a tier's own module.
    pub(crate) fn module(&self, tier: Tier, kernel: &str) -> Option<&'static str> {
        let list = self.0[usize::from(tier != Tier::Hopper)];
        let find = |wanted: &str| list.iter().find(|(name, _)| *name == wanted);
        find(&format!("{}/{kernel}", tier.spec().name))
            .or_else(|| find(kernel))
            .map(|(_, module)| *module)
    }
}

/// The [`Ptx`] that `warpsmith-builder` made in this crate's build script.
#[macro_export]
macro_rules! include_ptx {
    () => {
        $crate::Ptx(include!(concat!(env!("OUT_DIR"), "/ptx.rs")))
    };
}

/// What a GPU says of itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Card {
    /// Its place among the machine's GPUs.
    pub index: u32,
    /// Such as `NVIDIA H100 80GB HBM3`.
    pub name: String,
    /// Major and minor.
    pub compute_capability: (u32, u32),
    /// Each block runs on one of these.
    pub multiprocessors: u32,
    /// All of its memory, used or not.
    pub memory_bytes: usize,
    /// The CUDA version of its driver.
    pub driver: (u32, u32),
}

/// A GPU or the emulator. It stays open for as long as any clone, stream, buffer or graph of it
/// exists.
#[derive(Clone)]
pub struct Context {
    pub(crate) gpu: Option<Arc<cuda::Gpu>>,
    pub(crate) budget: Arc<Budget>,
    tier: Tier,
}

impl Context {
    /// Opens a GPU. With no `tier`, it runs the best that it can.
    pub fn cuda(index: u32, tier: Option<Tier>, ptx: &'static Ptx) -> Result<Self> {
        cuda::Gpu::open(index, tier, ptx).map(Self::on)
    }

    /// Works in another library's `CUcontext`, which it never destroys. [`Context::cuda`] opens the
    /// GPU's primary context, so it already shares that of the CUDA runtime, PyTorch and `cudarc`.
    ///
    /// # Safety
    /// The context is live, and stays so until every clone, stream, buffer and graph of the result
    /// has been dropped.
    pub unsafe fn from_raw(
        context: *mut c_void,
        tier: Option<Tier>,
        ptx: &'static Ptx,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { cuda::Gpu::borrow(context.cast(), tier, ptx) }.map(Self::on)
    }

    fn on(gpu: cuda::Gpu) -> Self {
        Self { tier: gpu.tier, gpu: Some(Arc::new(gpu)), budget: Budget::unlimited() }
    }

    /// Its `CUcontext`, which stays its own. The emulator has none.
    pub fn as_raw(&self) -> Option<*mut c_void> {
        self.gpu.as_ref().map(|gpu| gpu.context.as_raw().cast())
    }

    /// The emulator, with the instructions and limits of a tier.
    pub fn emulator(tier: Tier) -> Self {
        Self { gpu: None, budget: Budget::unlimited(), tier }
    }

    /// The build of the kernels that runs here.
    pub fn tier(&self) -> Tier {
        self.tier
    }

    /// The bytes in this context's buffers, those that only a graph holds included.
    pub fn allocated_bytes(&self) -> usize {
        self.budget.used.load(Relaxed)
    }

    /// From now on, a buffer that would take [`Context::allocated_bytes`] past `limit` is refused
    /// with [`Error::OutOfMemory`], as on a card of that size.
    pub fn limit_bytes(&self, limit: Option<usize>) {
        self.budget.limit.store(limit.unwrap_or(usize::MAX), Relaxed);
    }

    /// What the driver says is left of the GPU's memory, for all processes together. A dropped
    /// buffer counts as free once its stream has been waited for.
    pub fn free_bytes(&self) -> Result<usize> {
        let no_gpu = || Error::Unavailable("only a GPU knows its free memory".into());
        self.gpu.as_ref().ok_or_else(no_gpu)?.free_bytes()
    }

    /// The GPU; the emulator has none.
    pub fn card(&self) -> Option<&Card> {
        self.gpu.as_ref().map(|gpu| &gpu.card)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Context").field("card", &self.card()).field("tier", &self.tier).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tier_prefers_its_own_module() {
        let ptx = Ptx([
            &[("a", "90")],
            &[("a", "75"), ("ampere/a", "80"), ("ampere/b", "80"), ("c", "75")],
        ]);
        let modules = |kernel| Tier::ALL.map(|tier| ptx.module(tier, kernel));
        assert_eq!(modules("a"), ["90", "80", "75"].map(Some));
        assert_eq!(modules("b"), [None, Some("80"), None]);
        assert_eq!(modules("c"), [None, Some("75"), Some("75")]);
    }
}
