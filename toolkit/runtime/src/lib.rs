//! The host's side of a kernel: buffers, typed launches, graphs and timing, on a GPU through
//! `cust` or on the emulator.
//!
//! The driver is looked for at run time, so one binary starts with or without it.
//!
//! Open a [`Context`], make a [`Stream`] on it, fill [`Buffer`]s, and call [`Stream::launch`], which
//! has an example. That call is `unsafe`, and so are the `from_raw` functions, which borrow another
//! library's context, stream or memory. No call changes the thread's current CUDA context.

#![warn(missing_docs, missing_debug_implementations)]

mod arguments;
mod budget;
mod buffer;
mod context;
mod cuda;
mod deprecated;
mod error;
mod event;
mod graph;
mod grid;
mod memory;
mod module;
mod pinned;
mod stream;
mod tensor_map;

pub use arguments::{Argument, Arguments};
pub use buffer::{Buffer, Slice, SliceMut};
pub use context::{Card, Context, Ptx, Tier};
#[allow(deprecated)]
pub use deprecated::Layout;
pub use error::{Error, Result};
pub use event::Event;
pub use graph::Graph;
pub use grid::Grid;
pub use module::Module;
pub use pinned::PinnedBuffer;
pub use stream::Stream;
pub use warpsmith_emulator::tma::{Cut, TensorMapLayout};
pub use warpsmith_emulator::{Counts, Fault, FaultKind, Other, Profile};
pub use warpsmith_tiers::Capability;
