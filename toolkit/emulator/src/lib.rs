//! Runs a kernel's Rust source on the CPU.
//!
//! Blocks run one after another. Each thread of a block is a coroutine that runs until it must
//! wait, so a barrier is a yield. `warpsmith-device` calls the modules here wherever it would use a
//! GPU instruction, and `warpsmith-runtime` calls [`run`].
//!
//! It is also a sanitizer. `history` keeps the accesses to each word, `order` knows which of them a
//! thread is sure to see, and `sanitizer` reports the rest, whatever order the threads ran in.
//!
//! On request it is a profiler too: `requests` puts the lanes' accesses together into warps'.
//!
//! Use it through those two crates. Only what `warpsmith-runtime` re-exports is a promise; the
//! hidden items may change in any release.

#![warn(missing_docs)]

mod block;
mod clock;
mod fault;
mod global;
mod history;
mod order;
mod profile;
mod proxy;
mod requests;
mod sanitizer;
mod scheduler;
mod stacks;
mod stall;

#[doc(hidden)]
pub mod async_copy;
#[doc(hidden)]
pub mod mbarrier;
#[doc(hidden)]
pub mod memory;
#[doc(hidden)]
pub mod mma;
#[doc(hidden)]
pub mod tensor_core;
#[doc(hidden)]
pub mod thread;
#[doc(hidden)]
pub mod tma;
#[doc(hidden)]
pub mod warp;

pub use fault::{Fault, FaultKind, Other};
#[doc(hidden)]
pub use global::Memory;
#[doc(hidden)]
pub use profile::profiled;
pub use profile::{Counts, Profile};
#[doc(hidden)]
pub use scheduler::run;
use warpsmith_tiers::Capability;

/// The threads in a warp.
pub(crate) const WARP: usize = 32;

/// The shape of a launch, and the card that it pretends to run on.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    /// The most shared memory, static and dynamic together, that a block may have.
    pub shared_limit: u32,
    pub capabilities: &'static [Capability],
}
