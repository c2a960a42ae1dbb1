//! The emulator's global memory: host allocations that know which of their bytes were written.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::history::bytes_of;
use crate::memory::POISON;

/// What `cuMemAlloc` guarantees.
const ALIGNMENT: usize = 256;

/// Every live allocation, by its address: a kernel's arrays are bare addresses.
static LIVE: Mutex<BTreeMap<usize, Arc<Extent>>> = Mutex::new(BTreeMap::new());

fn live() -> MutexGuard<'static, BTreeMap<usize, Arc<Extent>>> {
    LIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One allocation.
pub struct Memory(Arc<Extent>);

pub(crate) struct Extent {
    pub start: usize,
    layout: Layout,
    /// For each word, a bit for each byte that nothing wrote. Empty if it started as zeros.
    unwritten: Vec<AtomicU8>,
}

impl Memory {
    /// Zeros, or else bytes that count as unwritten. `None` if the host has no room.
    pub fn new(bytes: usize, zeroed: bool) -> Option<Self> {
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).ok()?;
        let (mut unwritten, words) = (Vec::new(), if zeroed { 0 } else { bytes.div_ceil(4) });
        unwritten.try_reserve_exact(words).ok()?;
        // SAFETY: the size is not zero, and only the new allocation is written.
        let start = unsafe {
            let start = std::ptr::NonNull::new(alloc::alloc(layout))?;
            start.write_bytes(if zeroed { 0 } else { POISON }, layout.size());
            start.as_ptr() as usize
        };
        unwritten.resize_with(words, || AtomicU8::new(0xf));
        let extent = Arc::new(Extent { start, layout, unwritten });
        live().insert(start, extent.clone());
        Some(Self(extent))
    }

    /// Where it starts.
    pub fn address(&self) -> usize {
        self.0.start
    }

    /// Notes that the host wrote the bytes at these offsets.
    pub fn mark_written(&self, offsets: Range<usize>) {
        self.0.mark_written(offsets);
    }

    /// Notes that the bytes at these offsets were copied from `start` on in `source`. A byte that was
    /// written stays so.
    pub fn mark_copied(&self, offsets: Range<usize>, source: Option<&Self>, start: usize) {
        let mut done = 0;
        while done < offsets.len() {
            let rest = start + done..start + offsets.len();
            let gap = source.and_then(|source| source.first_unwritten(rest.clone()));
            let end = gap.unwrap_or(rest.end) - start;
            self.mark_written(offsets.start + done..offsets.start + end);
            done = end + 1;
        }
    }

    /// The first of these offsets that nothing wrote.
    pub fn first_unwritten(&self, offsets: Range<usize>) -> Option<usize> {
        self.0.first_unwritten(offsets)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        live().remove(&self.0.start);
    }
}

impl Extent {
    /// The live allocation that holds all of these addresses.
    pub fn find(addresses: &Range<usize>) -> Option<Arc<Self>> {
        let extent = live().range(..=addresses.start).next_back()?.1.clone();
        extent.holds(addresses).then_some(extent)
    }

    #[inline]
    pub fn holds(&self, addresses: &Range<usize>) -> bool {
        self.start <= addresses.start && addresses.end <= self.start + self.layout.size()
    }

    /// Each tracked word that the offsets touch: its number, its flags, and the bytes touched.
    #[inline]
    fn words(&self, offsets: Range<usize>) -> impl Iterator<Item = (usize, &AtomicU8, u8)> {
        let Range { start, end } = offsets;
        let flags = self.unwritten.get(start / 4..end.div_ceil(4)).unwrap_or_default();
        (start / 4..).zip(flags).map(move |(word, flags)| (word, flags, bytes_of(word, start, end)))
    }

    #[inline]
    pub fn mark_written(&self, offsets: Range<usize>) {
        // A stream's lock keeps writers apart, so this need not be one step.
        for (_, flags, bytes) in self.words(offsets) {
            flags.store(flags.load(Relaxed) & !bytes, Relaxed);
        }
    }

    #[inline]
    pub fn first_unwritten(&self, offsets: Range<usize>) -> Option<usize> {
        self.words(offsets).find_map(|(word, flags, bytes)| {
            let missing = flags.load(Relaxed) & bytes;
            (missing != 0).then(|| 4 * word + missing.trailing_zeros() as usize)
        })
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        // SAFETY: `Memory::new` made the allocation, and neither it nor a launch holds it now.
        unsafe { alloc::dealloc(self.start as *mut u8, self.layout) };
    }
}
