//! The shape of a launch.

use warpsmith_device::Kernel;

use crate::{Capability, Error, Result, Tier};

/// CUDA's `<<<blocks, threads, shared_bytes>>>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// The blocks along x, y and z.
    pub blocks: [u32; 3],
    /// The threads of each block along x, y and z.
    pub threads: [u32; 3],
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
}

impl Grid {
    /// A one-dimensional launch.
    pub fn new(blocks: usize, threads: u32) -> Self {
        // A count that does not fit stays too large, and the launch refuses it.
        let blocks = blocks.try_into().unwrap_or(u32::MAX);
        Self { blocks: [blocks, 1, 1], threads: [threads, 1, 1], shared_bytes: 0 }
    }

    /// A one-dimensional launch of at least `threads` threads, in blocks of 256.
    pub fn covering(threads: usize) -> Self {
        Self::new(threads.div_ceil(256).max(1), 256)
    }

    /// The same launch with this much dynamic shared memory.
    pub fn with_shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    /// Holds every device to the limits of the smallest card of its tier.
    pub(crate) fn check<P>(&self, kernel: Kernel<P>, tier: Tier) -> Result<()> {
        let entry = kernel.entry();
        if entry.hopper_only && !tier.has(Capability::Wgmma) {
            return Err(refusal(entry.name, "it exists only in the hopper tier"));
        }
        if kernel.needs_ampere() && !tier.has(Capability::AsyncCopy) {
            return Err(refusal(entry.name, "it exists only in the ampere and hopper tiers"));
        }
        self.check_sizes(entry.name, entry.max_threads, tier)
    }

    pub(crate) fn check_sizes(&self, kernel: &str, most_threads: u32, tier: Tier) -> Result<()> {
        let within = |sizes: [u32; 3], limits: [u32; 3]| {
            sizes.iter().zip(limits).all(|(size, limit)| (1..=limit).contains(size))
        };
        let Self { blocks, threads, shared_bytes } = *self;
        let most_threads = most_threads.min(1024);
        let cause = if !within(blocks, [i32::MAX as u32, 65_535, 65_535]) {
            format!(
                "no GPU takes a grid of {blocks:?} blocks: each size is from 1 to 65,535, or along x to 2³¹ − 1"
            )
        } else if !within(threads, [1024; 3]) || threads.iter().product::<u32>() > most_threads {
            format!("it takes 1 to {most_threads} threads in a block, not {threads:?}")
        } else if threads[2] > 64 {
            format!("no GPU takes more than 64 threads along z, as in {threads:?}")
        } else if shared_bytes > tier.shared_limit() {
            format!("{shared_bytes} bytes of shared memory is past {}", tier.shared_limit())
        } else {
            return Ok(());
        };
        Err(refusal(kernel, &cause))
    }
}

fn refusal(kernel: &str, cause: &str) -> Error {
    Error::Invalid(format!("cannot launch kernel {kernel}: {cause}"))
}
