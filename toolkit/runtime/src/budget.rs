//! The count of the bytes in a context's buffers, and the limit on it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) struct Budget {
    pub used: AtomicUsize,
    pub limit: AtomicUsize,
}

/// Bytes that count as used until this is dropped.
pub(crate) struct Claim {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn unlimited() -> Arc<Self> {
        Arc::new(Self { used: 0.into(), limit: usize::MAX.into() })
    }

    /// `None` if the bytes would pass the limit.
    pub fn claim(self: &Arc<Self>, bytes: usize) -> Option<Claim> {
        let limit = self.limit.load(Relaxed);
        let more = |used: usize| used.checked_add(bytes).filter(|&total| total <= limit);
        self.used.try_update(Relaxed, Relaxed, more).ok()?;
        Some(Claim { budget: self.clone(), bytes })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}
