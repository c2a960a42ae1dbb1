//! Shared memory. A shared static is an ordinary one here: blocks run one after another, and
//! launches take turns.

use std::cell::RefCell;
use std::sync::{Mutex, PoisonError};

#[doc(hidden)]
pub use inventory::submit;
use warpsmith_emulator::memory::POISON;
use warpsmith_emulator::thread::{block_idx, keep_for_launch, launch, thread_idx};

static STATICS_IN_USE: Mutex<()> = Mutex::new(());

thread_local! {
    static DYNAMIC: RefCell<Vec<u128>> = const { RefCell::new(Vec::new()) };
}

/// The bytes of one `#[address_space(shared)]` static.
#[doc(hidden)]
pub struct Static(*mut [u8]);

impl Static {
    /// # Safety
    /// The static lies in writable memory, and only kernels use it.
    pub const unsafe fn new<T>(place: *const T) -> Self {
        Self(std::ptr::slice_from_raw_parts_mut(place.cast_mut().cast(), size_of::<T>()))
    }
}

// SAFETY: the bytes are touched only under `STATICS_IN_USE`.
unsafe impl Sync for Static {}

inventory::collect!(Static);

/// Each thread calls this first. A block then finds its shared memory full of NaN, so that a
/// missing write or barrier shows in the result.
#[doc(hidden)]
pub fn enter_kernel() {
    if thread_idx() != [0; 3] {
        return;
    }
    if block_idx() == [0; 3] {
        keep_for_launch(|| Box::new(STATICS_IN_USE.lock().unwrap_or_else(PoisonError::into_inner)));
    }
    for Static(bytes) in inventory::iter::<Static> {
        // SAFETY: this launch holds the lock, and no other thread of the block has started.
        unsafe { bytes.cast::<u8>().write_bytes(POISON, bytes.len()) };
    }
    let words = (launch().dynamic_shared_bytes as usize).div_ceil(size_of::<u128>());
    DYNAMIC.set(vec![u128::from_ne_bytes([POISON; _]); words]);
}

/// The start of the block's dynamic shared memory.
pub fn dynamic_shared_mem<T>() -> *mut T {
    DYNAMIC.with_borrow_mut(|memory| memory.as_mut_ptr().cast())
}

/// A pointer to an array in shared memory.
#[macro_export]
macro_rules! shared_array {
    ($element:ty; $len:expr) => {{
        #[$crate::address_space(shared)]
        static mut ARRAY: ::core::mem::MaybeUninit<[$element; $len]> =
            ::core::mem::MaybeUninit::uninit();
        (&raw mut ARRAY).cast::<$element>()
    }};
}
