//! Ends the program with a message and exit code 1 where a lack of memory would abort it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{Write, stderr};

use crate::{Error, memory};

/// The system's allocator, but a failure that nobody handles is reported as any other error is.
#[derive(Debug)]
pub struct Allocator;

fn checked(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() && !memory::is_attempt() {
        // Nothing here allocates. The lock is never released, so only one thread reports.
        let mut stderr = stderr().lock();
        let error = Error::OutOfMemory { on_host: true, bytes: Some(bytes) };
        let _ = writeln!(stderr, "error: {error}");
        signal_hook::low_level::exit(super::exit_code(&error).into());
    }
    block
}

// SAFETY: every call goes to the system's allocator unchanged, and `checked` does not unwind.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        checked(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's contract is the same, and the system made the block.
        checked(unsafe { System.realloc(block, layout, size) }, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is the same, and the system made the block.
        unsafe { System.dealloc(block, layout) }
    }
}
