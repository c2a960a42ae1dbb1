//! Places tensors whose lifetimes are known in one range of addresses.

use std::collections::BTreeMap;
use std::ops::Range;

/// In elements: a whole number of cache lines.
const ALIGNMENT: usize = 32;

/// Gives out the lowest addresses that are free.
pub struct Allocator {
    /// The start and the end of each free range. None touches another.
    free: BTreeMap<usize, usize>,
    /// Past the highest address that was ever given out.
    pub end: usize,
}

impl Allocator {
    /// One that starts past the first `taken` addresses. If those are released, no range that it gives
    /// out lies on both sides of their end.
    pub fn after(taken: usize) -> Self {
        let end = if taken == 0 { 0 } else { (taken + 1).next_multiple_of(ALIGNMENT) };
        Self { free: BTreeMap::from([(end, usize::MAX)]), end }
    }

    pub fn allocate(&mut self, len: usize) -> usize {
        let len = len.next_multiple_of(ALIGNMENT);
        let fitting = self.free.iter().find(|&(start, end)| end - start >= len);
        let (&start, &end) = fitting.expect("the last range has no end");
        self.free.remove(&start);
        if start + len < end {
            self.free.insert(start + len, end);
        }
        self.end = self.end.max(start + len);
        start
    }

    pub fn release(&mut self, Range { start, end }: Range<usize>) {
        let end = end.next_multiple_of(ALIGNMENT);
        let before = self.free.range(..start).next_back().filter(|&(_, &end)| end == start);
        let start = before.map_or(start, |(&start, _)| start);
        let end = self.free.remove(&end).unwrap_or(end);
        self.free.insert(start, end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_free_ranges_join_but_not_across_the_start() {
        let mut allocator = Allocator::after(96);
        let first = allocator.end;
        [0..32, 64..90, 32..64].into_iter().for_each(|range| allocator.release(range));
        assert_eq!([97, 96, 1].map(|len| allocator.allocate(len)), [first, 0, first + 128]);
    }
}
