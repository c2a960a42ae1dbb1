//! For each word of a memory, the accesses that a later one could race with.
//!
//! A word has a list of writes, one of reads and one of atomics, newest first. Words that were
//! accessed together share their lists, so a wide access costs little more than a narrow one.

use crate::clock::Time;
use crate::fault::Line;
use crate::memory::Access;
use crate::order::Order;

const PAGE_WORDS: usize = 256;
/// Fewer events than this are not worth sweeping.
const LEAST_SWEEP: usize = 1 << 15;

/// An event's place in [`Events`], from 1; 0 ends a list.
type Link = u32;

/// One access.
#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub location: Line,
    pub time: Time,
    pub thread: u16,
    /// Its agent's place in a clock.
    pub slot: u16,
    pub access: Access,
    /// Whether TMA or `wgmma` made it.
    pub is_async_proxy: bool,
}

#[derive(Clone, Copy)]
struct Entry {
    event: Event,
    /// A bit for each byte of the word that it touched.
    bytes: u8,
    next: Link,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Word {
    writes: Link,
    reads: Link,
    atomics: Link,
}

#[derive(Default)]
struct Events {
    entries: Vec<Entry>,
    /// Shared memory: no other block will ask what this one did.
    ends_with_block: bool,
}

#[derive(Default)]
pub(crate) struct History {
    pages: Vec<Option<Box<[Word; PAGE_WORDS]>>>,
    events: Events,
    next_sweep: usize,
}

/// A bit for each byte of word number `word` that lies in `start..end`.
#[inline]
pub(crate) fn bytes_of(word: usize, start: usize, end: usize) -> u8 {
    let (before, after) = (start.saturating_sub(4 * word), (4 * word + 4).saturating_sub(end));
    0xf << before & 0xf >> after
}

impl History {
    pub fn of_shared_memory() -> Self {
        Self { events: Events { ends_with_block: true, ..Events::default() }, ..Self::default() }
    }

    pub fn clear(&mut self) {
        self.pages.iter_mut().flatten().for_each(|page| page.fill(Word::default()));
        self.events.entries.clear();
    }

    /// Adds an access to the bytes `start..end`. Returns whether earlier events wrote all of them,
    /// or else the event that it conflicts with.
    #[inline(always)]
    pub fn record(
        &mut self,
        start: usize,
        end: usize,
        event: Event,
        order: &Order,
    ) -> Result<bool, Event> {
        if self.events.entries.len() >= self.next_sweep.max(LEAST_SWEEP) {
            self.sweep();
        }
        // Nearly every access is to a few whole words with one history.
        let (first, words) = (start / 4 % PAGE_WORDS, (end - start) / 4);
        if (start | end).is_multiple_of(4)
            && let Some(Some(page)) = self.pages.get_mut(start / 4 / PAGE_WORDS)
            && let Some([word, others @ ..]) = page.get_mut(first..first + words)
            && others.iter().all(|other| other == word)
        {
            let written = self.events.check(*word, 0xf, &event, order)?;
            let after = self.events.add(*word, Entry { event, bytes: 0xf, next: 0 }, order);
            *word = after;
            others.iter_mut().for_each(|other| *other = after);
            return Ok(written);
        }
        self.record_each_word(start, end, event, order)
    }

    #[inline(never)]
    fn record_each_word(
        &mut self,
        start: usize,
        end: usize,
        event: Event,
        order: &Order,
    ) -> Result<bool, Event> {
        let last = end.div_ceil(4);
        if self.pages.len() * PAGE_WORDS < last {
            self.pages.resize(last.div_ceil(PAGE_WORDS), None);
        }
        let whole_words = (start | end).is_multiple_of(4);
        let (mut written, mut before, mut after) = (true, None, Word::default());
        for number in start / 4..last {
            let page = self.pages[number / PAGE_WORDS].get_or_insert_with(empty_page);
            let word = &mut page[number % PAGE_WORDS];
            if before != Some(*word) {
                let bytes = bytes_of(number, start, end);
                before = whole_words.then_some(*word);
                written &= self.events.check(*word, bytes, &event, order)?;
                after = self.events.add(*word, Entry { event, bytes, next: 0 }, order);
            }
            *word = after;
        }
        Ok(written)
    }

    /// Drops the events that no list holds any more.
    #[cold]
    fn sweep(&mut self) {
        let entries = &mut self.events.entries;
        let words = self.pages.iter_mut().flatten().flat_map(|page| page.iter_mut());
        let heads = words.flat_map(|word| [&mut word.writes, &mut word.reads, &mut word.atomics]);
        let heads = Vec::from_iter(heads.filter(|head| **head != 0));
        let mut held = vec![false; entries.len() + 1];
        heads.iter().for_each(|head| held[**head as usize] = true);
        // A link always leads to an older entry.
        for (index, entry) in entries.iter().enumerate().rev() {
            held[entry.next as usize] |= held[index + 1];
        }
        let (mut moved, mut kept) = (vec![0; held.len()], 0);
        for index in (0..entries.len()).filter(|index| held[index + 1]) {
            entries[kept] = Entry { next: moved[entries[index].next as usize], ..entries[index] };
            kept += 1;
            moved[index + 1] = kept as Link;
        }
        entries.truncate(kept);
        heads.into_iter().for_each(|head| *head = moved[*head as usize]);
        self.next_sweep = 2 * kept + 2 * self.pages.len() * PAGE_WORDS;
    }
}

#[cold]
fn empty_page() -> Box<[Word; PAGE_WORDS]> {
    Box::new([Word::default(); PAGE_WORDS])
}

impl Events {
    #[inline]
    fn get(&self, link: Link) -> Option<&Entry> {
        self.entries.get((link as usize).wrapping_sub(1))
    }

    #[inline(always)]
    fn push(&mut self, entry: Entry) -> Link {
        self.entries.push(entry);
        self.entries.len() as Link
    }

    /// As [`History::record`], for one word.
    #[inline(always)]
    fn check(&self, word: Word, bytes: u8, event: &Event, order: &Order) -> Result<bool, Event> {
        let written = self.check_list(word.writes, bytes, event, order)?;
        // Each atomic reads what the one before it wrote, so whatever follows the last follows all.
        // That lets the holder of the last ticket reset the counter. A read must follow each of them
        // by some other way, or it is only luck that it came last.
        let newest = self.get(word.atomics).filter(|_| event.access == Access::Write);
        let resets = newest.is_some_and(|newest| order.sees(event.thread.into(), &newest.event));
        if event.access != Access::Atomic && !resets {
            self.check_list(word.atomics, bytes, event, order)?;
        }
        if !matches!(event.access, Access::Read | Access::ReadOnly | Access::CopyOut) {
            self.check_list(word.reads, bytes, event, order)?;
        }
        Ok(written & bytes == bytes)
    }

    /// Returns the bytes that the list's entries touched, if `event` comes after all of them.
    #[inline(always)]
    fn check_list(
        &self,
        mut link: Link,
        bytes: u8,
        event: &Event,
        order: &Order,
    ) -> Result<u8, Event> {
        // The read-only cache does not notice writes, whatever barriers lie between.
        let (is_cached, mut touched) = (event.access == Access::ReadOnly, 0);
        while let Some(old) = self.get(link) {
            let is_ordered = || {
                let (thread, old) = (event.thread.into(), &old.event);
                let changes_proxy = event.is_async_proxy && !old.is_async_proxy;
                order.sees(thread, old) && (!changes_proxy || order.is_fenced(thread, old))
            };
            if old.bytes & bytes != 0 && (is_cached || !is_ordered()) {
                return Err(old.event);
            }
            (touched, link) = (touched | old.bytes, old.next);
        }
        Ok(touched)
    }

    #[inline(always)]
    fn add(&mut self, word: Word, entry: Entry, order: &Order) -> Word {
        match entry.event.access {
            // Inputs are read often and hardly ever written: one reader is enough to show that.
            Access::ReadOnly if word.reads != 0 => word,
            Access::Read | Access::ReadOnly | Access::CopyOut => {
                Word { reads: self.prepend(word.reads, entry, order), ..word }
            }
            Access::Atomic => Word { atomics: self.prepend(word.atomics, entry, order), ..word },
            // Whatever races with the accesses before it races with this write as well.
            _ if entry.bytes == 0xf => Word { writes: self.push(entry), ..Word::default() },
            _ => Word { writes: self.overwrite_part(word.writes, entry), ..word },
        }
    }

    /// Adds a read or an atomic to its list, less the entries that can no longer matter.
    #[inline(always)]
    fn prepend(&mut self, head: Link, entry: Entry, order: &Order) -> Link {
        let next = match self.get(head) {
            Some(old) if old.event.access == Access::CopyOut => head,
            Some(old) if self.ends_with_block && order.is_settled(&old.event) => 0,
            Some(old) if order.is_of_earlier_block(&old.event) => {
                if old.bytes == 0xf {
                    self.entries[head as usize - 1].next = 0;
                }
                head
            }
            Some(old) if (old.event.thread, old.bytes) == (entry.event.thread, entry.bytes) => {
                old.next
            }
            _ => head,
        };
        self.push(Entry { next, ..entry })
    }

    /// The list of writes after one of fewer than four bytes. It holds each byte at most once.
    fn overwrite_part(&mut self, mut old: Link, entry: Entry) -> Link {
        let mut head = self.push(entry);
        while let Some(&Entry { event, bytes, next }) = self.get(old) {
            if bytes & !entry.bytes != 0 {
                head = self.push(Entry { event, bytes: bytes & !entry.bytes, next: head });
            }
            old = next;
        }
        head
    }
}
