//! A classifier's last dense layer, its loss and all that follows backward from it, in one launch.
//! With so few classes each of those is too thin for a GEMM, and costs little but its launch.
//!
//! A block's three GEMMs are cut into tasks, which its warps take in turn.

use core::array::from_fn;

use warpsmith_device::prelude::*;
use warpsmith_device::{DType, Element};

use super::loss::{THREADS, Totals};
use super::loss_scale::scaled;
use crate::epilogue::Epilogue;
use crate::storage::{Load, LoadStore, Wide};
use crate::sums::across_warp;

/// The most classes. Each row has a team of as many lanes.
pub const CLASSES: usize = 16;

/// The most rows for one block.
pub const ROWS: u32 = THREADS / CLASSES as u32;

/// The rows that are taken at once.
pub const CHUNK: usize = 8;

const WARPS: u32 = THREADS / 32;
const HALF: u32 = WARPS / 2;

/// `x`, `weights` and the arrays of `dx` are aligned, with rows of `inputs`, a multiple of four.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Head<T: Element> {
    pub x: Input<T>,
    pub weights: Input<T>,
    pub bias: Input<T>,
    pub labels: Input<u32>,
    pub inputs: u32,
    pub rows_per_block: u32,
    pub logits: Output<T>,
    /// Takes the gradient of `x` back through its activation.
    pub dx: Epilogue<T>,
}

/// Block `i` of [`THREADS`] takes the `i`th run of rows. It adds to its slot of `totals`, and
/// stores row `i` of `gradients`: the sums of `dx`'s columns, then the gradients of the weights and
/// of the bias, then zeros up to a multiple of four.
#[kernel(threads = THREADS, blocks = 1)]
pub fn head<T: Element>(
    head: Head<T>,
    gradients: Output<Wide<T>>,
    totals: Output<f64>,
    loss_scale: Input<f32>,
) {
    let (thread, classes) = (thread::thread_idx_x(), head.bias.len().min(CLASSES) as u32);
    let first = thread::block_idx_x() * head.rows_per_block;
    let rows = head.rows_per_block.min(head.labels.len() as u32 - first);
    let mut totals = Totals::open(totals);

    // Both are `[class][row]`.
    let logits = shared_array![Wide<T>; CLASSES * ROWS as usize];
    let deltas = shared_array![Wide<T>; CLASSES * ROWS as usize];
    let (pairs, warp, lane) = (classes.div_ceil(2), thread / 32, warp::lane_id());
    for task in (warp..rows.div_ceil(CHUNK as u32) * pairs).step_by(WARPS as usize) {
        no_unroll();
        let (chunk, pair) = (task / pairs * CHUNK as u32, task % pairs * 2);
        let product = match T::DTYPE {
            DType::F32 | DType::Bf16 | DType::F16 => Head::product::<{ f32::LANES }>,
            DType::F64 => Head::product::<{ f64::LANES }>,
        };
        let own_rows = chunk_of(first, rows, chunk);
        let (row, class) = (chunk + lane % CHUNK as u32, pair + lane / CHUNK as u32);
        let logit = head.bias.load(class.min(classes - 1))
            + product(&head, own_rows, [pair, (pair + 1).min(classes - 1)]);
        if row < rows && class < classes.min(pair + 2) {
            logits.set(class * ROWS + row, logit);
            // SAFETY: each class of each row belongs to one thread.
            unsafe { head.logits.store_vector((first + row) * classes + class, [logit]) };
        }
    }
    let (row, class) = (thread / CLASSES as u32, thread % CLASSES as u32);
    let label = (row < rows).then(|| head.labels.get(first + row));
    let at = |class: u32| class * ROWS + row;
    deltas.set(at(class), Wide::<T>::ZERO);
    thread::sync_threads();

    // A warp has two teams.
    if row / 2 * 2 < rows {
        let logit = |class| logits.get(class * ROWS + row.min(rows - 1));
        let keep = |class, delta| deltas.set(at(class), scaled::<T>(delta, loss_scale));
        totals.add_row((CLASSES as u32, classes), label, Wide::<T>::ZERO, logit, keep);
    }
    thread::sync_threads();

    let start = thread::block_idx_x() * ((classes + 1) * head.inputs + classes.next_multiple_of(4));
    // Half of the warps make `dx`, and the others the weights' gradients.
    if warp < HALF {
        for input in (2 * thread..head.inputs).step_by(2 * 32 * HALF as usize) {
            no_unroll();
            let sums = head.input_gradient(first, rows, input, deltas);
            // SAFETY: the row is this block's, and each thread has its own part of it.
            unsafe { gradients.write_vector(start + input, sums) };
        }
    } else {
        for task in (warp - HALF..pairs * head.inputs.div_ceil(4 * 32)).step_by(HALF as usize) {
            no_unroll();
            let (class, input) = (task % pairs * 2, 4 * (task / pairs * 32 + lane));
            if input < head.inputs {
                let [even, odd] = head.weight_gradient(first, rows, [class, input], deltas);
                let at = start + (class + 1) * head.inputs + input;
                // SAFETY: as above.
                unsafe {
                    gradients.write_vector(at, even);
                    if class + 1 < classes {
                        gradients.write_vector(at + head.inputs, odd);
                    }
                }
            }
        }
    }
    if thread < classes.next_multiple_of(4) {
        let sum = (0..ROWS).fold(Wide::<T>::ZERO, |sum, row| sum + deltas.get(thread * ROWS + row));
        // SAFETY: as above.
        unsafe { gradients.write(start + (classes + 1) * head.inputs + thread, sum) };
    }
    totals.close();
}

impl<T: Element> Head<T> {
    /// A warp multiplies a chunk of rows by the weights of two classes, in runs of `N`. Lane `i` gets
    /// the sum for row `i % CHUNK` of class `i / CHUNK % 2`.
    #[inline(always)]
    fn product<const N: usize>(&self, rows: [u32; CHUNK], classes: [u32; 2]) -> Wide<T> {
        let mut sums = [Wide::<T>::ZERO; 2 * CHUNK];
        for input in (N as u32 * warp::lane_id()..self.inputs).step_by(32 * N) {
            no_unroll();
            let x: [[Wide<T>; N]; _] =
                rows.map(|row| self.x.load_vector(row * self.inputs + input));
            let weights: [[Wide<T>; N]; _] =
                classes.map(|class| self.weights.load_vector(class * self.inputs + input));
            sums = from_fn(|at| {
                (0..N)
                    .fold(sums[at], |sum, i| x[at % CHUNK][i].mul_add(weights[at / CHUNK][i], sum))
            });
        }
        across_warp(sums)
    }

    /// Stores two columns of the block's rows of `dx`, and gives their sums.
    #[inline(always)]
    fn input_gradient(
        &self,
        first: u32,
        rows: u32,
        input: u32,
        deltas: Shared<Wide<T>>,
    ) -> [Wide<T>; 2] {
        let (mut sums, classes) = ([Wide::<T>::ZERO; 2], self.bias.len() as u32);
        for chunk in (0..rows).step_by(CHUNK) {
            no_unroll();
            let mut dx = [[Wide::<T>::ZERO; 2]; CHUNK];
            for pair in (0..classes).step_by(2) {
                no_unroll();
                // A class past the last has deltas of zero.
                for class in (0..2).map(|next| pair + next) {
                    let start = class.min(classes - 1) * self.inputs;
                    let weights: [Wide<T>; 2] = self.weights.load_vector(start + input);
                    let deltas = deltas_of(deltas, class, chunk);
                    dx = from_fn(|row| from_fn(|i| deltas[row].mul_add(weights[i], dx[row][i])));
                }
            }
            let indices = from_fn(|i| {
                let row = chunk + i as u32;
                (row < rows).then_some((first + row).wrapping_mul(self.inputs).wrapping_add(input))
            });
            // SAFETY: the rows are this block's, and the columns this thread's.
            let dx = unsafe { self.dx.store(indices, input, dx) };
            sums = from_fn(|i| dx.iter().fold(sums[i], |sum, dx| sum + dx[i]));
        }
        sums
    }

    /// The block's share of the gradients of four weights, for this class and the next.
    #[inline(always)]
    fn weight_gradient(
        &self,
        first: u32,
        rows: u32,
        [class, input]: [u32; 2],
        deltas: Shared<Wide<T>>,
    ) -> [[Wide<T>; 4]; 2] {
        let mut sums = [[Wide::<T>::ZERO; 4]; 2];
        for chunk in (0..rows).step_by(CHUNK) {
            no_unroll();
            let x: [[Wide<T>; 4]; _] = chunk_of(first, rows, chunk)
                .map(|row| self.x.load_vector(row * self.inputs + input));
            sums = from_fn(|next| {
                let deltas = deltas_of(deltas, class + next as u32, chunk);
                from_fn(|i| {
                    (0..CHUNK).fold(sums[next][i], |sum, row| deltas[row].mul_add(x[row][i], sum))
                })
            });
        }
        sums
    }
}

/// The rows of `x` in a chunk. Past the block's last row it is repeated, with deltas of zero.
#[inline(always)]
fn chunk_of(first: u32, rows: u32, chunk: u32) -> [u32; CHUNK] {
    from_fn(|i| first + (chunk + i as u32).min(rows - 1))
}

#[inline(always)]
fn deltas_of<T: GpuFloat>(deltas: Shared<T>, class: u32, chunk: u32) -> [T; CHUNK] {
    let vec4s: [[T; 4]; CHUNK / 4] =
        from_fn(|vec4| deltas.get_vector(class * ROWS + chunk + 4 * vec4 as u32));
    from_fn(|row| vec4s[row / 4][row % 4])
}
