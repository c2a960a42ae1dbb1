//! Global and shared memory. Every access is checked here for bounds and alignment, and then goes
//! to the sanitizer.

use std::panic::Location;

use crate::FaultKind::{Misaligned, OutOfBounds};
use crate::block::Block;
use crate::fault::Problem;
use crate::order::Agent;
use crate::scheduler::attempt;

/// Fills memory that nothing wrote. As a float of any width it is NaN.
pub const POISON: u8 = 0xff;

/// `ptxas` refuses a kernel with more static shared memory, whatever the card.
const MOST_STATIC_BYTES: usize = 48 << 10;

/// A GPU puts dynamic shared memory after the static arrays, at a multiple of this.
const DYNAMIC_ALIGNMENT: usize = 1024;

/// What an access does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// A read through the cache for data that the launch does not write.
    ReadOnly,
    Write,
    /// A write to shared memory that lands at some time before it is awaited.
    Copy,
    Atomic,
}

impl Access {
    pub(crate) fn reads(self) -> bool {
        !matches!(self, Self::Write | Self::Copy)
    }

    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Read => "a read",
            Self::ReadOnly => "a read through an Input",
            Self::Write => "a write",
            Self::Copy => "an asynchronous copy",
            Self::Atomic => "an atomic update",
        }
    }

    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Read | Self::ReadOnly => "read it",
            Self::Write => "wrote it",
            Self::Copy => "started the copy",
            Self::Atomic => "updated it",
        }
    }
}

/// `count` elements from `index` on, in an array of `len` elements of `size` bytes.
#[derive(Clone, Copy)]
pub struct Span {
    pub index: usize,
    pub count: usize,
    pub len: usize,
    pub size: usize,
}

impl Span {
    /// The address of the span in the array at `base`.
    #[inline(always)]
    fn address(self, base: usize, access: Access, space: &str) -> Result<usize, Problem> {
        let Self { index, count, len, size } = self;
        if index.saturating_add(count) > len {
            return Err(OutOfBounds.because(format!(
                "out of bounds: {} of {count} at index {index} in a {space} array of {len}",
                access.noun()
            )));
        }
        // One instruction moves a power of two of bytes, at most 16, and needs them aligned.
        let (address, width) = (base + index * size, (count * size).min(16));
        if address & (width.next_power_of_two() - 1) != 0 {
            return Err(Misaligned.because(format!(
                "misaligned: {} of {width} bytes at index {index} in a {space} array",
                access.noun()
            )));
        }
        Ok(address)
    }
}

// The two checks are not inlined, so that they are optimised even where kernels are not.

/// Checks an access to the global array at `base`, which the caller then makes itself.
#[inline(never)]
#[track_caller]
pub fn check_global(base: usize, span: Span, access: Access) {
    let line = Location::caller();
    attempt(|block| {
        let start = span.address(base, access, "global")?;
        block.access_global(start..start + span.count * span.size, block.own(access, line))
    });
}

/// Checks an access to the shared array at `base`, and returns where its bytes lie for now.
#[inline(never)]
#[track_caller]
pub fn check_shared(base: u32, span: Span, access: Access) -> *mut u8 {
    let line = Location::caller();
    attempt(|block| {
        let address = span.address(base as usize, access, "shared")?;
        let agent = if access == Access::Copy { Agent::CopiesOf } else { Agent::Thread };
        let event = block.event(agent(block.thread), access, line);
        block.access_shared(address as u32, span.count * span.size, event)?;
        Ok(block.shared[address..].as_mut_ptr())
    })
}

/// Shared memory as it is, unseen by the sanitizer: tell it with `Block::access_shared`.
#[inline]
pub(crate) fn shared_bytes(
    block: &mut Block,
    address: u32,
    len: usize,
) -> Result<&mut [u8], Problem> {
    let (start, size) = (address as usize, block.shared.len());
    block.shared.get_mut(start..start + len).ok_or_else(|| {
        OutOfBounds.because(format!(
            "out of bounds: {len} bytes at address {start} of {size} bytes of shared memory"
        ))
    })
}

/// The address of the static shared array that is declared where the caller stands.
#[track_caller]
pub fn static_shared(bytes: usize) -> u32 {
    let declaration = (Location::caller(), bytes);
    attempt(|block| {
        if let Some(&address) = block.static_arrays.get(&declaration) {
            return Ok(address);
        }
        let address = block.grow_shared(bytes);
        block.static_arrays.insert(declaration, address);
        let dynamic = block.launch.dynamic_shared_bytes as usize;
        let fixed = block.shared.len() - dynamic.next_multiple_of(16);
        if fixed > MOST_STATIC_BYTES {
            let most = format!("no card takes more than {MOST_STATIC_BYTES}");
            return Err(format!("{fixed} bytes of static shared memory, but {most}").into());
        }
        let used = fixed.next_multiple_of(DYNAMIC_ALIGNMENT) + dynamic;
        let limit = block.launch.shared_limit as usize;
        if used > limit {
            return Err(format!("{used} bytes of shared memory, but the card has {limit}").into());
        }
        Ok(address)
    })
}

/// Where the 128-byte swizzle moves an address: the 16-byte chunk's number is XORed with the
/// number of its row among eight.
pub(crate) fn swizzled(address: u32) -> u32 {
    address ^ (address >> 7 & 7) << 4
}
