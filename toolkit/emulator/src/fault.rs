//! The report of a kernel that went wrong.

use std::fmt;
use std::panic::Location;

/// A line of a kernel's source.
pub type Line = &'static Location<'static>;

/// What sort of mistake a kernel made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// An access outside its array, or to a buffer that was dropped.
    OutOfBounds,
    /// An access whose address is not a multiple of its width.
    Misaligned,
    /// A read of memory that nothing wrote.
    Unwritten,
    /// Two accesses to one place, at least one a write, that nothing puts in order.
    Race,
    /// An access to what an asynchronous copy may still be writing.
    Unawaited,
    /// A barrier or a warp operation that not all of its threads reach.
    Divergence,
    /// A wait that nothing can end.
    Deadlock,
    /// A panic in the kernel.
    Panic,
    /// An instruction used against its rules, or a limit of the card passed.
    Misuse,
    /// TMA or `wgmma` follows an ordinary access to the same shared memory, with no proxy fence
    /// between.
    Unfenced,
}

/// What stopped a kernel, and where.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fault {
    /// The sort of mistake.
    pub kind: FaultKind,
    /// The mistake in words.
    pub what: String,
    /// The block's index in the grid.
    pub block: [u32; 3],
    /// The thread's index in its block.
    pub thread: [u32; 3],
    /// The kernel's source line. A panic prints its own.
    pub location: Option<Line>,
    /// The thread that this one raced with, or waits for.
    pub other: Option<Box<Other>>,
}

impl Fault {
    /// A launch that is refused before any thread starts.
    #[doc(hidden)]
    pub fn of_launch(what: String) -> Self {
        let (block, thread) = Default::default();
        Self { kind: FaultKind::Misuse, what, block, thread, location: None, other: None }
    }
}

/// The second thread of a [`Fault`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Other {
    /// What it did, as a verb.
    pub did: &'static str,
    /// The block's index in the grid.
    pub block: [u32; 3],
    /// The thread's index in its block.
    pub thread: [u32; 3],
    /// A thread that has returned is at no line.
    pub location: Option<Line>,
}

/// A [`Fault`] before it is known whose it is.
pub(crate) struct Problem {
    pub kind: FaultKind,
    pub what: String,
    pub other: Option<Box<Other>>,
}

impl FaultKind {
    pub(crate) fn because(self, what: impl Into<String>) -> Problem {
        Problem { kind: self, what: what.into(), other: None }
    }
}

impl Problem {
    pub fn with(self, other: Other) -> Self {
        Self { other: Some(Box::new(other)), ..self }
    }
}

impl From<String> for Problem {
    fn from(what: String) -> Self {
        FaultKind::Misuse.because(what)
    }
}

impl From<&str> for Problem {
    fn from(what: &str) -> Self {
        FaultKind::Misuse.because(what)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let at = |line: Option<Line>| {
            line.map(|line| format!(" at {}:{}", line.file(), line.line())).unwrap_or_default()
        };
        let Self { what, block, thread, location, .. } = self;
        write!(f, "{what}\n  in block {block:?}, thread {thread:?}{}", at(*location))?;
        if let Some(Other { did, block, thread, location }) = self.other.as_deref() {
            write!(f, "\n  and block {block:?}, thread {thread:?} {did}{}", at(*location))?;
        }
        Ok(())
    }
}

impl std::error::Error for Fault {}
