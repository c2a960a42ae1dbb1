//! The stacks of a block's threads, lent from one pool for the whole process.

use std::io;
use std::sync::{Condvar, Mutex, PoisonError};

use corosensei::stack::DefaultStack;

const STACK_BYTES: usize = 256 << 10;
/// A stack is two mappings, and by default Linux allows a process 65,530.
const MOST_STACKS: usize = 1 << 14;

struct Pool {
    spare: Vec<DefaultStack>,
    /// What the running launches may hold. With the spare ones, never past [`MOST_STACKS`].
    lent: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { spare: Vec::new(), lent: 0 });
static RETURNED: Condvar = Condvar::new();

/// One launch's share of the pool.
pub(crate) struct Stacks {
    spare: Vec<DefaultStack>,
    share: usize,
}

impl Stacks {
    /// Waits until other launches leave room for so many threads.
    pub fn for_threads(share: usize) -> Self {
        let pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
        let pool = RETURNED.wait_while(pool, |pool| pool.lent + share > MOST_STACKS);
        let mut pool = pool.unwrap_or_else(PoisonError::into_inner);
        pool.lent += share;
        let kept = pool.spare.len().saturating_sub(share);
        Self { spare: pool.spare.split_off(kept), share }
    }

    /// Stacks are made only when needed: threads that never wait all use the same one.
    pub fn take(&mut self) -> io::Result<DefaultStack> {
        self.spare.pop().map_or_else(|| DefaultStack::new(STACK_BYTES), Ok)
    }

    pub fn put_back(&mut self, stack: DefaultStack) {
        self.spare.push(stack);
    }
}

impl Drop for Stacks {
    fn drop(&mut self) {
        let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
        pool.lent -= self.share;
        pool.spare.append(&mut self.spare);
        RETURNED.notify_all();
    }
}
