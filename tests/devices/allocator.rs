//! The host's allocator, counted, and able to refuse a chosen request.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Only requests of at least this many bytes are ever refused.
pub const LARGE: usize = 256 << 10;

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The large requests of this thread that are still to be granted.
    static GRANTS: Cell<usize> = const { Cell::new(usize::MAX) };
}

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

/// The bytes that all threads together hold.
pub fn live_bytes() -> usize {
    LIVE_BYTES.load(Relaxed)
}

/// Runs `work` with room for only so many large requests from this thread.
pub fn granting<R>(requests: usize, work: impl FnOnce() -> R) -> R {
    GRANTS.set(requests);
    let result = work();
    GRANTS.set(usize::MAX);
    result
}

fn counted(bytes: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    if bytes >= LARGE {
        let Some(left) = GRANTS.get().checked_sub(1) else { return std::ptr::null_mut() };
        GRANTS.set(left);
    }
    let start = allocate();
    LIVE_BYTES.fetch_add(if start.is_null() { 0 } else { bytes }, Relaxed);
    start
}

// SAFETY: each call goes to the system's allocator as it came, or fails.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        counted(layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        counted(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}
