//! Global and shared memory. Every access is checked here for bounds and alignment, and then goes
//! to the sanitizer.

use std::any::TypeId;
use std::panic::Location;

use warpsmith_tiers::MOST_STATIC_SHARED_BYTES;

use crate::FaultKind::{Misaligned, OutOfBounds};
use crate::block::Block;
use crate::fault::Problem;
use crate::order::Agent;
use crate::requests::Space;
use crate::scheduler::attempt;

/// Fills memory that nothing wrote. As a float of any width it is NaN.
pub const POISON: u8 = 0xff;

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
    /// A read of shared memory that happens at some time before it is awaited.
    CopyOut,
    Atomic,
}

impl Access {
    pub(crate) fn reads(self) -> bool {
        !matches!(self, Self::Write | Self::Copy)
    }

    pub(crate) fn is_asynchronous(self) -> bool {
        matches!(self, Self::Copy | Self::CopyOut)
    }

    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Read => "a read",
            Self::ReadOnly => "a read through an Input",
            Self::Write => "a write",
            Self::Copy | Self::CopyOut => "an asynchronous copy",
            Self::Atomic => "an atomic update",
        }
    }

    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Read | Self::ReadOnly => "read it",
            Self::Write => "wrote it",
            Self::Copy | Self::CopyOut => "started the copy",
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
        let (address, width) = (base + index * size, width(count * size));
        if address & (width - 1) != 0 {
            return Err(Misaligned.because(format!(
                "misaligned: {} of {width} bytes at index {index} in a {space} array",
                access.noun()
            )));
        }
        Ok(address)
    }
}

/// The bytes of each instruction that moves this many: a power of two, up to 16. It needs them
/// aligned.
pub(crate) fn width(bytes: usize) -> usize {
    1 << (bytes | 16).trailing_zeros()
}

// The two checks are not inlined, so that they are optimised even where kernels are not.

/// Checks an access to the global array at `base`, which the caller then makes itself.
#[inline(never)]
#[track_caller]
pub fn check_global(base: usize, span: Span, access: Access) {
    let line = Location::caller();
    attempt(|block| {
        let start = span.address(base, access, "global")?;
        if access == Access::ReadOnly && std::mem::replace(&mut block.last_input, start) != start {
            block.idle_polls = 0;
        }
        block.profile_access(Space::Global, access, line, start, span.count * span.size);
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
        block.profile_access(Space::Shared, access, line, address, span.count * span.size);
        let agent = if access == Access::Copy { Agent::CopiesOf } else { Agent::Thread };
        let event = block.event(agent(block.thread), access, line);
        block.access_shared(address as u32, span.count * span.size, event)?;
        Ok(block.shared[address..].as_mut_ptr())
    })
}

/// Checks a read of one element of a constant array.
#[track_caller]
pub fn check_constant(index: usize, len: usize) {
    attempt(|_| Span { index, count: 1, len, size: 1 }.address(0, Access::Read, "constant"));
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

/// The address of a static shared array.
#[track_caller]
pub fn static_shared(declaration: TypeId, bytes: usize) -> u32 {
    attempt(|block| {
        if let Some(&address) = block.static_arrays.get(&declaration) {
            return Ok(address);
        }
        let address = block.grow_shared(bytes);
        block.static_arrays.insert(declaration, address);
        let dynamic = block.launch.dynamic_shared_bytes as usize;
        let fixed = block.shared.len() - dynamic.next_multiple_of(16);
        if fixed > MOST_STATIC_SHARED_BYTES {
            let most = format!("no card takes more than {MOST_STATIC_SHARED_BYTES}");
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
