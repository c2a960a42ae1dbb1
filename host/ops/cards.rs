//! What differs between cards beyond their instructions, from NVIDIA's data sheets.

use warpsmith_runtime::{Card, Tier};

/// The products that one multiprocessor adds in a cycle, and its room.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rates {
    /// By fused multiply-adds.
    pub f32: usize,
    pub f64: usize,
    /// On tensor cores, which are twice as quick in 16 bits.
    pub tf32: usize,
    /// The most shared memory that its blocks can have together.
    pub shared_kib: usize,
}

/// A row holds from its compute capability up to the next row's. At 8.6, 8.9 and 12.0 it has the quickest
/// cards' TF32; a GeForce has half of that.
const RATES: [((u32, u32), Rates); 7] = [
    // T4, RTX 20
    ((7, 5), Rates { f32: 64, f64: 2, tf32: 0, shared_kib: 64 }),
    // A100, A30
    ((8, 0), Rates { f32: 64, f64: 32, tf32: 512, shared_kib: 164 }),
    // RTX 30, A10, A40; at 8.9, RTX 40, L4, L40S
    ((8, 6), Rates { f32: 128, f64: 2, tf32: 256, shared_kib: 100 }),
    // H100, H200
    ((9, 0), Rates { f32: 128, f64: 64, tf32: 1024, shared_kib: 228 }),
    // B200
    ((10, 0), Rates { f32: 128, f64: 64, tf32: 2048, shared_kib: 228 }),
    // B300
    ((10, 3), Rates { f32: 128, f64: 2, tf32: 2048, shared_kib: 228 }),
    // RTX 50
    ((12, 0), Rates { f32: 128, f64: 2, tf32: 256, shared_kib: 100 }),
];

/// The multiprocessors that the emulator claims: few, so that even a small test gives a block
/// several work tiles.
const EMULATED_MULTIPROCESSORS: usize = 4;

/// What the choice of kernels knows of a card.
#[derive(Clone, Copy)]
pub struct Hardware {
    pub multiprocessors: usize,
    pub rates: Rates,
}

impl Hardware {
    /// The emulator has no `card`. It stands for an A100 in the Ampere tier, and otherwise for an H100.
    pub fn of(card: Option<&Card>, tier: Tier) -> Self {
        match card {
            Some(card) => Self::new(card.compute_capability, card.multiprocessors as usize),
            None if tier == Tier::Ampere => Self::new((8, 0), EMULATED_MULTIPROCESSORS),
            None => Self::new((9, 0), EMULATED_MULTIPROCESSORS),
        }
    }

    pub fn new(compute_capability: (u32, u32), multiprocessors: usize) -> Self {
        let row = RATES.iter().rfind(|(first, _)| *first <= compute_capability);
        Self { multiprocessors, rates: row.unwrap_or(&RATES[0]).1 }
    }
}

impl Rates {
    /// The blocks with so much shared memory that fit on a multiprocessor. The driver adds 1 KiB to each.
    pub fn room_for_blocks(self, shared_bytes: u32) -> usize {
        (self.shared_kib << 10) / (shared_bytes as usize + 1024)
    }

    /// Error compensation takes two tensor-core products for each one, and several instructions for each operand.
    pub fn favours_compensation(self) -> bool {
        self.tf32 > 2 * self.f32
    }
}
