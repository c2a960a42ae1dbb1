//! A classifier's last dense layer, its loss and all that follows backward from it, in one launch.
//! With so few classes each of those is too thin for a product, and costs little but its launch.

use core::array::from_fn;

use warpsmith_device::prelude::*;

use super::loss::{THREADS, Totals};
use crate::finish::Finish;

/// The most classes. Each row has a team of as many lanes.
pub const CLASSES: usize = 16;

/// The most rows for one block.
pub const ROWS: u32 = THREADS / CLASSES as u32;

/// The rows that a thread takes at once on the way back.
pub const CHUNK: usize = 8;

/// `x` and `weights` are aligned, with rows of `inputs`, a multiple of four.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Head<T> {
    pub x: Input<T>,
    pub weights: Input<T>,
    pub bias: Input<T>,
    pub labels: Input<u32>,
    pub inputs: u32,
    pub rows_per_block: u32,
    pub logits: Output<T>,
    /// Takes the gradient of `x` back through its activation.
    pub dx: Finish<T>,
}

/// Block `i` of [`THREADS`] takes the `i`th run of rows. It adds to its slot of `totals`, and
/// stores row `i` of `gradients`: the sums of `dx`'s columns, then the gradients of the weights and
/// of the bias, then zeros up to a multiple of four.
#[kernel(threads = THREADS)]
pub fn head<T: GpuFloat>(head: Head<T>, gradients: Output<T>, totals: Output<f64>) {
    let (thread, classes) = (thread::thread_idx_x(), head.bias.len().min(CLASSES) as u32);
    let first = thread::block_idx_x() * head.rows_per_block;
    let rows = head.rows_per_block.min(head.labels.len() as u32 - first);
    prefetch(head.x, first * head.inputs, rows * head.inputs);
    prefetch(head.weights, 0, classes * head.inputs);
    let mut totals = Totals::open(totals);

    // Both are `[class][row]`.
    let logits = shared_array![T; CLASSES * ROWS as usize];
    let deltas = shared_array![T; CLASSES * ROWS as usize];
    let (row, class) = (thread / CLASSES as u32, thread % CLASSES as u32);
    let at = |class: u32| class * ROWS + row;
    deltas.set(at(class), T::ZERO);
    // A warp has two teams.
    if row / 2 * 2 < rows {
        let label = (row < rows).then(|| head.labels.get(first + row));
        let product = if size_of::<T>() == 4 { Head::product::<4> } else { Head::product::<2> };
        let logit =
            head.bias.get(class.min(classes - 1)) + product(&head, first + row.min(rows - 1));
        logits.set(at(class), logit);
        if row < rows && class < classes {
            // SAFETY: each class of each row belongs to one thread.
            unsafe { head.logits.write((first + row) * classes + class, logit) };
        }
        warp::sync_warp(warp::FULL_MASK);
        let keep = |class, delta| deltas.set(at(class), delta);
        totals.add_row((CLASSES as u32, classes), label, |class| logits.get(at(class)), keep);
    }
    thread::sync_threads();

    let start = thread::block_idx_x() * ((classes + 1) * head.inputs + classes.next_multiple_of(4));
    // SAFETY: the row is this block's, and each thread has its own columns of it.
    let put = |column, sum| unsafe { gradients.write(start + column, sum) };
    for input in (thread..head.inputs).step_by(THREADS as usize) {
        no_unroll();
        let (dx_sum, dw) = head.backward(first, rows, input, deltas);
        put(input, dx_sum);
        head.each_class(|class| put((class as u32 + 1) * head.inputs + input, dw[class]));
    }
    if thread < classes.next_multiple_of(4) {
        let sum = (0..ROWS).fold(T::ZERO, |sum, row| sum + deltas.get(thread * ROWS + row));
        put((classes + 1) * head.inputs + thread, sum);
    }
    totals.close();
}

/// The block starts to bring `len` elements into its cache, so that no later load waits alone.
#[inline(always)]
fn prefetch<T: GpuFloat>(array: Input<T>, start: u32, len: u32) {
    let sector = 32 / size_of::<T>() as u32;
    for index in (thread::thread_idx_x() * sector..len).step_by((THREADS * sector) as usize) {
        no_unroll();
        array.prefetch(start + index);
    }
}

impl<T: GpuFloat> Head<T> {
    /// Unrolled, so that arrays indexed by class stay in registers.
    #[inline(always)]
    fn each_class(&self, mut visit: impl FnMut(usize)) {
        let classes = self.bias.len() as u32;
        for class in 0..CLASSES {
            if (class as u32) < classes {
                visit(class);
            }
        }
    }

    /// A team's row times the weights, read in runs of `N`. Each lane gets its own class's sum.
    #[inline(always)]
    fn product<const N: usize>(&self, row: u32) -> T {
        let member = warp::lane_id() % CLASSES as u32;
        let mut sums = [T::ZERO; CLASSES];
        for input in (N as u32 * member..self.inputs).step_by(N * CLASSES) {
            no_unroll();
            let x: [T; N] = self.x.get_vector(row * self.inputs + input);
            self.each_class(|class| {
                let w: [T; N] = self.weights.get_vector(class as u32 * self.inputs + input);
                sums[class] = (0..N).fold(sums[class], |sum, i| x[i].mul_add(w[i], sum));
            });
        }
        // At each level a lane keeps half of its classes, and gives its partner the others.
        for half in (0..CLASSES.ilog2()).map(|level| CLASSES >> (level + 1)) {
            for i in 0..CLASSES / 2 {
                if i < half {
                    let (low, high) = (sums[i], sums[i + half]);
                    let (kept, given) =
                        if member & half as u32 == 0 { (low, high) } else { (high, low) };
                    sums[i] =
                        kept + warp::warp_shuffle_xor(warp::FULL_MASK, given, half as u32, 32).0;
                }
            }
        }
        sums[0]
    }

    /// Stores one column of the block's rows of `dx`, and gives its sum and its weights' gradients.
    #[inline(always)]
    fn backward(&self, first: u32, rows: u32, input: u32, deltas: Shared<T>) -> (T, [T; CLASSES]) {
        let (mut dx_sum, mut dw) = (T::ZERO, [T::ZERO; CLASSES]);
        for chunk in (0..rows).step_by(CHUNK) {
            no_unroll();
            let indices: [_; CHUNK] = from_fn(|i| {
                let row = chunk + i as u32;
                (row < rows).then_some((first + row).wrapping_mul(self.inputs).wrapping_add(input))
            });
            let x = indices.map(|index| index.map_or(T::ZERO, |index| self.x.get(index)));
            let mut dx = [[T::ZERO]; CHUNK];
            self.each_class(|class| {
                let weight = self.weights.get(class as u32 * self.inputs + input);
                let quads: [[T; 4]; CHUNK / 4] = from_fn(|quad| {
                    deltas.get_vector(class as u32 * ROWS + chunk + 4 * quad as u32)
                });
                for (i, &delta) in quads.as_flattened().iter().enumerate() {
                    dx[i][0] = delta.mul_add(weight, dx[i][0]);
                    dw[class] = delta.mul_add(x[i], dw[class]);
                }
            });
            // SAFETY: the rows are this block's, and the column this thread's.
            let dx = unsafe { self.dx.store(indices, input, dx) };
            dx_sum = dx.iter().fold(dx_sum, |sum, &[dx]| sum + dx);
        }
        (dx_sum, dw)
    }
}
