//! Chooses and launches the kernels of each operation.
//!
//! `device` has checked every shape and length before it calls here. Together with Rust's borrows,
//! which keep outputs apart from inputs, that is what the launches' contracts rest on.

pub mod activation;
pub mod batch_norm;
pub mod channels;
pub mod conv;
pub mod cuda_std;
pub mod epilogue;
pub mod ladder;
pub mod norm;
pub mod pool;
pub mod rearrange;
pub mod relevance;
pub mod separable;
pub mod sums;
pub mod train;

mod cards;
mod gemm;
mod scratch;

use std::ffi::c_void;

use warpsmith_runtime::{self as runtime, Capability, Context, Ptx, Stream, include_ptx};

use crate::epilogue::GenericEpilogue;
use crate::{DeviceKind, Error, Result, Tier};
use cards::Hardware;
use scratch::Scratch;

static PTX: Ptx = include_ptx!();

/// A [`GenericEpilogue`] whose tensors are in kernels' memory.
pub type Epilogue<'a, T> = GenericEpilogue<runtime::Slice<'a, T>, f64>;

/// A stream on a GPU or on the emulator, with the scratch memory of its operations.
#[expect(missing_debug_implementations, reason = "only a sealed trait shows it to users")]
pub struct Gpu {
    pub stream: Stream,
    pub kind: DeviceKind,
    hardware: Hardware,
    partial_sums: Scratch,
    rearranged_weights: Scratch,
    padded_operands: [Scratch; 2],
    padded_channels: [Scratch; 2],
    winners: Scratch,
    between_stages: Scratch,
}

impl Gpu {
    /// The GPU with this index, or else the emulator.
    pub fn open(index: Option<u32>, tier: Option<Tier>) -> Result<Self> {
        let tier = tier.map(runtime_tier);
        let context = match index {
            Some(index) => Context::cuda(index, tier, &PTX)?,
            None => Context::emulator(tier.unwrap_or(runtime::Tier::Hopper)),
        };
        Ok(Self::on(Stream::new(&context)?))
    }

    /// # Safety
    /// As for [`Device::from_raw`](crate::Device::from_raw).
    pub unsafe fn borrow(
        context: *mut c_void,
        stream: *mut c_void,
        tier: Option<Tier>,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let context = Context::from_raw(context, tier.map(runtime_tier), &PTX)?;
            Ok(Self::on(Stream::from_raw(&context, stream)?))
        }
    }

    fn on(stream: Stream) -> Self {
        Self {
            kind: stream
                .context()
                .card()
                .map_or(DeviceKind::Emulator, |card| DeviceKind::Cuda(card.index)),
            hardware: Hardware::of(stream.context().card(), stream.context().tier()),
            stream,
            partial_sums: Scratch::default(),
            rearranged_weights: Scratch::default(),
            padded_operands: Default::default(),
            padded_channels: Default::default(),
            winners: Scratch::default(),
            between_stages: Scratch::default(),
        }
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.stream.context().tier().has(capability)
    }

    pub fn tier(&self) -> Tier {
        match self.stream.context().tier() {
            runtime::Tier::Hopper => Tier::Hopper,
            runtime::Tier::Ampere => Tier::Ampere,
            _ => Tier::Portable,
        }
    }

    pub fn multiprocessors(&self) -> usize {
        self.hardware.multiprocessors
    }

    /// Frees the scratch memory, and says how many bytes it had grown to.
    pub fn release_scratch(&self) -> usize {
        let all =
            [&self.partial_sums, &self.rearranged_weights, &self.winners, &self.between_stages]
                .into_iter()
                .chain(&self.padded_operands)
                .chain(&self.padded_channels);
        all.map(|scratch| scratch.release(&self.stream)).sum()
    }
}

fn runtime_tier(tier: Tier) -> runtime::Tier {
    match tier {
        Tier::Hopper => runtime::Tier::Hopper,
        Tier::Ampere => runtime::Tier::Ampere,
        Tier::Portable => runtime::Tier::Portable,
    }
}

#[doc(hidden)]
impl From<runtime::Error> for Error {
    fn from(error: runtime::Error) -> Self {
        match error {
            runtime::Error::Unavailable(cause) => Self::Unavailable(cause),
            runtime::Error::Invalid(cause) => Self::Invalid(cause),
            runtime::Error::OutOfMemory { bytes } => Self::OutOfMemory { on_host: false, bytes },
            runtime::Error::OutOfHostMemory { bytes } => {
                Self::OutOfMemory { on_host: true, bytes: Some(bytes) }
            }
            failure => Self::Device(failure.to_string()),
        }
    }
}
