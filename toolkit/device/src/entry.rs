//! What `#[kernel]` expands to.

use core::marker::PhantomData;

/// One entry point, as the host knows it.
pub struct Entry {
    /// Its name in the PTX.
    pub name: &'static str,
    /// The most threads in a block.
    pub max_threads: u32,
    /// Whether only the Hopper tier has it.
    pub hopper_only: bool,
    /// Runs one thread on the emulator, given a pointer to the tuple of parameters.
    pub emulate: unsafe fn(*const ()),
}

/// A kernel whose parameters are the tuple `P`.
pub struct Kernel<P> {
    entry: &'static Entry,
    needs_ampere: bool,
    parameters: PhantomData<fn(P) -> P>,
}

impl<P> Kernel<P> {
    /// # Safety
    /// The entry's parameters are `P`.
    #[doc(hidden)]
    pub const unsafe fn new(entry: &'static Entry) -> Self {
        Self { entry, needs_ampere: false, parameters: PhantomData }
    }

    #[doc(hidden)]
    pub const fn needing_ampere(self, needs_ampere: bool) -> Self {
        Self { needs_ampere, ..self }
    }

    /// Whether it is marked `ampere`.
    pub fn needs_ampere(self) -> bool {
        self.needs_ampere
    }

    /// Its name and limits.
    pub fn entry(self) -> &'static Entry {
        self.entry
    }
}

impl<P> Clone for Kernel<P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for Kernel<P> {}

/// Generic arguments that a kernel was built for.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "the kernel is not built for these generic arguments",
    note = "add them to its `#[kernel(instances(…))]`"
)]
pub trait Instantiated {
    const ENTRY: &'static Entry;
}

/// C has no array parameters, but a struct may hold an array.
#[doc(hidden)]
#[repr(C)]
pub struct ByValue<T>(pub T);

/// `cudaGridDependencySynchronize`. On Hopper a launch starts while the one before it still runs
/// (programmatic dependent launch), which hides part of its cost. This waits for that launch's
/// results, and lets the next one start in turn.
///
/// `#[kernel]` does it first thing. A `#[kernel(starts_early)]` calls it itself, in every thread,
/// before it touches global memory.
#[inline(always)]
pub fn grid_dependency_sync() {
    wait_for_previous_launch();
    #[cfg(target_arch = "nvptx64")]
    {
        use crate::thread::{grid_dim_x, grid_dim_y, grid_dim_z};
        // Each block's signal takes a nanosecond, one after another: too dear for a large grid.
        if grid_dim_x() | grid_dim_y() | grid_dim_z() < 1024 {
            // SAFETY: as for the wait.
            unsafe { core::arch::asm!("// if dependent: griddepcontrol.launch_dependents;") };
        }
    }
}

/// The first half of [`grid_dependency_sync`], which is cheap enough to repeat.
#[doc(hidden)]
#[inline(always)]
pub fn wait_for_previous_launch() {
    on! {
        // SAFETY: it only orders launches. It is a comment, so that all tiers can share a module,
        // and the runtime turns it on in a tier whose launches overlap.
        gpu => unsafe { core::arch::asm!("// if dependent: griddepcontrol.wait;") },
        emulator => warpsmith_emulator::thread::set_early(false),
    }
}

/// Tells the emulator that this thread may not touch global memory yet.
#[doc(hidden)]
#[cfg(not(target_arch = "nvptx64"))]
pub fn start_early() {
    warpsmith_emulator::thread::set_early(true);
}

/// rustc has no launch bounds. This leaves a comment in the kernel's body, which the builder
/// turns into a directive on its entry.
#[doc(hidden)]
#[macro_export]
macro_rules! entry_directive {
    ($directive:literal, $value:expr) => {
        // SAFETY: it is a comment.
        unsafe { ::core::arch::asm!(concat!("// directive ", $directive, " {}"), const $value) }
    };
}

/// A reference to a parameter where the launch put it. `&parameter` would be to a thread's copy.
#[doc(hidden)]
#[macro_export]
macro_rules! parameter_in_place {
    ($parameter:ident, $symbol:literal) => {{
        let _ = $parameter;
        let address: *const $crate::hopper::TensorMap;
        // SAFETY: the symbol names this parameter, which lasts as long as the launch.
        unsafe {
            ::core::arch::asm!(concat!("cvta.param.u64 {}, ", $symbol, ";"), out(reg64) address, options(pure, nomem));
            &*address
        }
    }};
}
