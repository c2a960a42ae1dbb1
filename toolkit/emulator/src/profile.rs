//! What the profiler counted, for each line of source.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use crate::fault::Line;

/// The most that a report lists.
const WORST_LINES: usize = 5;

thread_local! {
    /// One for each call of [`profiled`] that has not returned.
    static OPEN: RefCell<Vec<Profile>> = const { RefCell::new(Vec::new()) };
}

/// The memory traffic of some code. A *request* is one load, store or atomic of one warp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// The requests to global memory.
    pub global_requests: u64,
    /// The 32-byte sectors that those touched.
    pub global_sectors: u64,
    /// The bytes of them that some lane asked for.
    pub global_bytes_used: u64,
    /// The sectors beyond the fewest that could have held each request's bytes.
    pub excess_sectors: u64,
    /// The requests to shared memory.
    pub shared_requests: u64,
    /// The further passes that those took, because lanes wanted different words of one bank.
    pub bank_conflicts: u64,
    /// The requests that only some of a warp's lanes took part in.
    pub divergent_warps: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.global_requests += other.global_requests;
        self.global_sectors += other.global_sectors;
        self.global_bytes_used += other.global_bytes_used;
        self.excess_sectors += other.excess_sectors;
        self.shared_requests += other.shared_requests;
        self.bank_conflicts += other.bank_conflicts;
        self.divergent_warps += other.divergent_warps;
    }
}

impl Counts {
    /// Roughly, the passes through a memory that did no work.
    fn waste(&self) -> u64 {
        self.excess_sectors + self.bank_conflicts + self.divergent_warps.div_ceil(2)
    }

    /// What to do about the greatest waste, unless it is less than the ragged edge of an array gives.
    pub fn hint(&self) -> Option<&'static str> {
        let slight = (self.global_sectors + self.shared_requests) / 10;
        let hints = [
            (self.divergent_warps.div_ceil(2), "divergent: let whole warps take the same branch"),
            (self.bank_conflicts, "bank conflicts: pad the rows of the array, or swizzle them"),
            (
                self.excess_sectors,
                "uncoalesced: give neighbouring lanes neighbouring, aligned elements",
            ),
        ];
        hints.into_iter().filter(|(waste, _)| *waste > slight).max().map(|(_, hint)| hint)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            global_requests,
            global_sectors,
            shared_requests,
            bank_conflicts,
            divergent_warps,
            ..
        } = *self;
        if let Some(used) = (100 * self.global_bytes_used).checked_div(32 * global_sectors) {
            write!(
                f,
                "{global_sectors} sectors ({used}% used) in {global_requests} global requests, "
            )?;
        }
        if shared_requests > 0 {
            write!(f, "{bank_conflicts} bank conflicts in {shared_requests} shared requests, ")?;
        }
        write!(f, "{divergent_warps} divergent")
    }
}

/// The [`Counts`] of each line. Displayed, it is their total and the worst lines, each with a hint.
#[derive(Clone, Debug, Default)]
pub struct Profile(BTreeMap<(&'static str, u32), Counts>);

impl Profile {
    /// Those of all lines together.
    pub fn total(&self) -> Counts {
        let mut total = Counts::default();
        self.0.values().for_each(|&counts| total += counts);
        total
    }

    /// The file, the number and the counts of each line that made a request, the worst first.
    pub fn lines(&self) -> Vec<(&'static str, u32, Counts)> {
        let mut lines =
            Vec::from_iter(self.0.iter().map(|(&(file, line), &counts)| (file, line, counts)));
        lines.sort_by_key(|(.., counts)| std::cmp::Reverse(counts.waste()));
        lines
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.total())?;
        let wasteful = self.lines().into_iter().filter_map(|line| Some((line, line.2.hint()?)));
        wasteful.take(WORST_LINES).try_for_each(|((file, line, counts), hint)| {
            write!(f, "\n  {file}:{line}: {counts}\n    {hint}")
        })
    }
}

/// Profiles the launches that `work` runs on this thread.
pub fn profiled<R>(work: impl FnOnce() -> R) -> (Profile, R) {
    /// Ends the profile even if the work panics.
    struct Close;

    impl Drop for Close {
        fn drop(&mut self) {
            OPEN.with_borrow_mut(Vec::pop);
        }
    }

    OPEN.with_borrow_mut(|open| open.push(Profile::default()));
    let (_close, result) = (Close, work());
    (OPEN.with_borrow_mut(|open| open.last_mut().map(std::mem::take)).unwrap_or_default(), result)
}

pub(crate) fn is_wanted() -> bool {
    OPEN.with_borrow(|open| !open.is_empty())
}

pub(crate) fn add(line: Line, counts: Counts) {
    OPEN.with_borrow_mut(|open| {
        for Profile(lines) in open {
            *lines.entry((line.file(), line.line())).or_default() += counts;
        }
    });
}
