//! One step of one operand in shared memory.
//!
//! It lies as it does in global memory, in chunks of 16 bytes: a line for each row or, if it is transposed, for
//! each value of k. The chunks of a line are swizzled, so that neither the copies nor the reads of fragments
//! meet a bank twice.
//!
//! A thread works out two places once. All its others differ from those by constants, which keeps the main loop short.

use core::array::from_fn;
use core::marker::PhantomData;

use warpsmith_device::ampere::{load_f32_matrices, load_matrices_transposed};
use warpsmith_device::prelude::*;
use warpsmith_device::{Element, cast, f16};

/// What a step takes of each row: two slices, each the depth of one `mma.sync`.
pub const STEP_BYTES: u32 = 64;

/// The k that one step covers.
pub const fn step_depth<T>() -> u32 {
    STEP_BYTES / size_of::<T>() as u32
}

/// A lane's part of one slice of 16·`Q` rows: four words of each 16, which in 16 bits hold two values each.
pub type Fragments<const Q: usize> = [[f32; 4]; Q];

/// Which operand of `mma.sync` a tile is.
#[derive(Clone, Copy)]
pub enum Side {
    A,
    /// Each 16 of its rows serve two instructions.
    B,
}

impl Side {
    /// From which half of 16 rows, and which half of a slice, one of a lane's four words comes.
    #[inline(always)]
    pub fn halves(self, word: u32) -> [u32; 2] {
        match self {
            Self::A => [word % 2, word / 2],
            Self::B => [word / 2, word % 2],
        }
    }
}

/// A thread's view of a tile of 32·`Q` rows, where `Q` is 2 or 4. Places are in bytes.
#[derive(Clone, Copy)]
pub struct Tile<T, const Q: usize> {
    pub transposed: bool,
    side: Side,
    start: u32,
    /// The first chunk that this thread copies, and the first place that it reads.
    own_chunk: u32,
    own_fragment: u32,
    element: PhantomData<T>,
}

impl<T: Element, const Q: usize> Tile<T, Q> {
    const SIZE: u32 = size_of::<T>() as u32;
    const CHUNK: u32 = T::LANES as u32;
    const TRANSPOSED_LINE: u32 = 32 * Q as u32 * Self::SIZE;
    pub const BYTES: u32 = 32 * Q as u32 * STEP_BYTES;

    /// This thread's warp multiplies the rows from `first` on.
    #[inline(always)]
    pub fn new(side: Side, transposed: bool, first: u32) -> Self {
        let (lane, (rows, k)) = (thread::thread_idx_x() % 32, Self::share(transposed));
        let [lower, later] = side.halves(lane / 8);
        let (row, depth) = match transposed {
            // Each eight lanes name the lines of one of `ldmatrix`'s matrices.
            false => (8 * lower + lane % 8, later * Self::CHUNK),
            true if T::IS_HALF => (8 * lower, later * Self::CHUNK + lane % 8),
            // `ldmatrix` cannot transpose whole words, so each lane loads its own.
            true => (lane / 4, lane % 4),
        };
        let own_chunk = opaque(Self::place(transposed, rows[0], k));
        let own_fragment = opaque(Self::place(transposed, first + row, depth));
        Self { transposed, side, start: 0, own_chunk, own_fragment, element: PhantomData }
    }

    /// The same in the stage that starts there. Where `transposed` is a constant, no branch is left.
    #[inline(always)]
    pub fn at(self, start: u32, transposed: bool) -> Self {
        Self { start, transposed, ..self }
    }

    #[inline(always)]
    fn place(transposed: bool, row: u32, k: u32) -> u32 {
        if transposed {
            // With k's last three bits in reverse, eight lines put a chunk in eight places, four lines a pair
            // of chunks in four, and two lines a run of four in two.
            let swizzle = k.reverse_bits() >> 29;
            k * Self::TRANSPOSED_LINE + ((row * Self::SIZE) ^ (16 * swizzle))
        } else {
            // Two lines fill the banks.
            row * STEP_BYTES + ((k * Self::SIZE) ^ (16 * (row / 2 % 4)))
        }
    }

    /// What lies so many rows and values of k past a place, if neither sum carries a bit.
    #[inline(always)]
    fn past<U: warpsmith_device::Pod>(self, place: u32, rows: u32, k: u32) -> Shared<U> {
        let distance = Self::place(self.transposed, rows, k);
        let swizzled = distance % if self.transposed { 128 } else { STEP_BYTES };
        let start = self.start + (place ^ swizzled) + (distance - swizzled);
        shared::dynamic_shared_mem::<u8>().part(start, 16).cast()
    }

    /// The rows and the k at which this thread's chunks start. Neighbouring threads take neighbours in
    /// global memory.
    #[inline(always)]
    pub fn share(transposed: bool) -> ([u32; Q], u32) {
        let (thread, across) = (thread::thread_idx_x(), 32 / Self::CHUNK);
        let (row, k) = match transposed {
            true => (thread % across * Self::CHUNK, thread / across),
            false => (thread / 4, thread % 4 * Self::CHUNK),
        };
        (from_fn(|q| row + 32 * q as u32), k)
    }

    #[inline(always)]
    pub fn own_chunks(self) -> [Shared<T>; Q] {
        from_fn(|q| self.past(self.own_chunk, 32 * q as u32, 0))
    }

    #[inline(always)]
    pub fn fragments(self, slice: u32) -> Fragments<Q> {
        // `opaque`, or each address would keep a register through the whole loop.
        let (own, k) = (opaque(self.own_fragment), 2 * slice * Self::CHUNK);
        from_fn(|q| match (self.transposed, 16 * q as u32) {
            (false, rows) => load_f32_matrices(self.past(own, rows, k), 0),
            // `ldmatrix` moves bits, so one type of 16 bits stands for both.
            (true, rows) if T::IS_HALF => {
                cast(load_matrices_transposed::<f16>(self.past(own, rows, k), 0))
            }
            (true, rows) => from_fn(|word| {
                let [lower, later] = self.side.halves(word as u32);
                self.past(own, rows + 8 * lower, k + later * Self::CHUNK).get(0_u32)
            }),
        })
    }
}
