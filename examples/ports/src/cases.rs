//! The host's side of each port: its data, its launch and its exact result.

use std::array::from_fn;

use warpsmith_device::{Pod, bf16, f16};
use warpsmith_runtime::{Buffer, Grid, Result};

use crate::harness::{Harness, Outcome};

pub struct Case {
    pub name: &'static str,
    pub run: fn(&Harness) -> Result<Outcome>,
    /// The greatest error that passes. For 16 bits it is about a unit in the last place.
    pub tolerance: f64,
}

pub const CASES: [Case; 8] = [
    Case { name: "transpose", run: transpose, tolerance: 0.0 },
    Case { name: "scan", run: scan, tolerance: 0.0 },
    Case { name: "histogram", run: histogram, tolerance: 0.0 },
    Case { name: "n-body", run: n_body, tolerance: 5e-5 },
    Case { name: "softmax", run: softmax, tolerance: 2e-6 },
    Case { name: "layer norm", run: layer_norm, tolerance: 4e-3 },
    Case { name: "gemm", run: gemm, tolerance: 2e-5 },
    Case { name: "attention", run: attention, tolerance: 1e-3 },
];

/// Random words, by SplitMix64, as `make` turns them into elements: on the host and on the device.
fn random<T: Pod>(
    harness: &Harness,
    seed: u64,
    len: u32,
    make: impl Fn(u32) -> T,
) -> Result<(Vec<T>, Buffer<T>)> {
    let values = Vec::from_iter((0..len).map(|i| {
        let mut bits = (seed << 32 | u64::from(i)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        make(((bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 32) as u32)
    }));
    Buffer::from_slice(harness.stream, &values).map(|buffer| (values, buffer))
}

/// From −1 to 1.
fn signed(word: u32) -> f32 {
    word as i32 as f32 / i32::MAX as f32
}

fn grid([across, down]: [u32; 2], [width, height]: [u32; 2]) -> Grid {
    Grid { blocks: [across, down, 1], threads: [width, height, 1], shared_bytes: 0 }
}

fn transpose(harness: &Harness) -> Result<Outcome> {
    use ported_kernels::transpose::*;
    let [rows, columns] = harness.sizes([45, 70], [8192, 8192]);
    let (values, x) = random(harness, 0, rows * columns, signed)?;
    let grid = grid([columns.div_ceil(SIDE), rows.div_ceil(SIDE)], [SIDE, LINES]);
    // SAFETY: a block for each tile.
    let queue =
        |y: &mut _| unsafe { harness.launch(transpose::KERNEL, grid, (&x, y, rows, columns)) };
    let exact = |i: usize| values[i % rows as usize * columns as usize + i / rows as usize].into();
    harness.measure::<f32>((rows * columns, f64::from), queue, exact)
}

fn scan(harness: &Harness) -> Result<Outcome> {
    use ported_kernels::scan::*;
    // More blocks than the last one has threads.
    let [vectors] = harness.sizes([THREADS * THREADS + 300], [1 << 23]);
    let (mut sums, x) = random(harness, 0, 4 * vectors, |word| word)?;
    (1..sums.len()).for_each(|i| sums[i] = sums[i].wrapping_add(sums[i - 1]));
    let blocks = vectors.div_ceil(THREADS) as usize;
    let (x, grid) = (x.slice().cast::<[u32; 4]>(), Grid::new(blocks, THREADS));
    let (mut offsets, mut tickets) =
        (Buffer::unwritten(harness.stream, blocks)?, Buffer::zeros(harness.stream, 1)?);
    // SAFETY: a thread for each vector, and an offset for each block.
    let queue = |y: &mut Buffer<u32>| unsafe {
        harness.launch(scan_offsets::KERNEL, grid, (x, &mut offsets, &mut tickets, vectors))?;
        harness.launch(scan::KERNEL, grid, (x, &offsets, y.slice_mut().cast::<[u32; 4]>(), vectors))
    };
    harness.measure((4 * vectors, f64::from), queue, |i| sums[i].into())
}

fn histogram(harness: &Harness) -> Result<Outcome> {
    use ported_kernels::histogram::*;
    let [vectors, blocks] = harness.sizes([1000, 3], [1 << 23, 1024]);
    let (bytes, x) = random(harness, 0, 16 * vectors, |word| word as u8)?;
    let mut counts = [0_u32; BINS as usize];
    bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    let (x, grid) = (x.slice().cast::<[u32; 4]>(), Grid::new(blocks as usize, BINS));
    // SAFETY: a thread and a count for each bin.
    let queue = |y: &mut _| unsafe { harness.launch(histogram::KERNEL, grid, (x, y, vectors)) };
    harness.measure::<u32>((BINS, f64::from), queue, |bin| counts[bin].into())
}

fn n_body(harness: &Harness) -> Result<Outcome> {
    use ported_kernels::n_body::*;
    let ([count], softening) = (harness.sizes([300], [1 << 16]), 0.01_f32);
    let (values, x) = random(harness, 0, 4 * count, |word| signed(word).abs())?;
    let (x, grid) =
        (x.slice().cast::<[f32; 4]>(), Grid::new(count.div_ceil(THREADS) as usize, THREADS));
    // SAFETY: a thread for each body.
    let queue = |y: &mut Buffer<f32>| unsafe {
        harness.launch(
            n_body::KERNEL,
            grid,
            (x, y.slice_mut().cast::<[f32; 3]>(), count, softening),
        )
    };
    harness.measure((3 * count, f64::from), queue, |i| {
        let pull = |other: &[f32]| {
            let apart: [f64; 3] =
                from_fn(|axis| f64::from(other[axis]) - f64::from(values[i / 3 * 4 + axis]));
            let square = f64::from(softening) + apart.iter().map(|side| side * side).sum::<f64>();
            f64::from(other[3]) * apart[i % 3] / (square * square.sqrt())
        };
        values.chunks(4).map(pull).sum()
    })
}

/// The row of `width` elements that holds element `i`.
fn row_at<T: Copy + Into<f64>>(
    values: &[T],
    i: usize,
    width: u32,
) -> impl Iterator<Item = f64> + Clone {
    values[i - i % width as usize..][..width as usize].iter().map(|&value| value.into())
}

fn softmax(harness: &Harness) -> Result<Outcome> {
    use ported_kernels::softmax::*;
    let [rows, width] = harness.sizes([3, 1100], [8192, 4096]);
    // Without the greatest taken off, `exp` would overflow.
    let (values, x) = random(harness, 0, rows * width, |word| 100.0 + 4.0 * signed(word))?;
    let (x, grid) = (x.slice().cast::<[f32; 4]>(), Grid::new(rows as usize, THREADS));
    // SAFETY: a block for each row.
    let queue = |y: &mut Buffer<f32>| unsafe {
        harness.launch(softmax::KERNEL, grid, (x, y.slice_mut().cast::<[f32; 4]>(), width / 4))
    };
    let exact = |i: usize| {
        f64::from(values[i]).exp() / row_at(&values, i, width).map(f64::exp).sum::<f64>()
    };
    harness.measure((rows * width, f64::from), queue, exact)
}

fn layer_norm(harness: &Harness) -> Result<Outcome> {
    use ported_kernels::layer_norm::*;
    let [rows, width] = harness.sizes([5, 296], [32_768, 1024]);
    let random = |seed, len| random(harness, seed, len, |word| bf16::from_f32(0.5 + signed(word)));
    let [(values, x), (weights, weight), (biases, bias)] =
        [random(0, rows * width)?, random(1, width)?, random(2, width)?];
    let [x, weight, bias] = [&x, &weight, &bias].map(|array| array.slice().cast::<Vector>());
    let grid = Grid::new((32 * rows).div_ceil(THREADS) as usize, THREADS);
    // SAFETY: a warp for each row.
    let queue = |y: &mut Buffer<bf16>| unsafe {
        let arguments = (x, weight, bias, y.slice_mut().cast::<Vector>(), rows, width / 8);
        harness.launch(layer_norm_gelu::KERNEL, grid, arguments)
    };
    harness.measure((rows * width, f64::from), queue, |i| {
        let (row, column) = (row_at(&values, i, width), i % width as usize);
        let mean = row.clone().sum::<f64>() / f64::from(width);
        let variance = row.map(|value| (value - mean).powi(2)).sum::<f64>() / f64::from(width);
        let normal = (values[i].to_f64() - mean) / (variance + f64::from(EPSILON)).sqrt();
        let x = normal * weights[column].to_f64() + biases[column].to_f64();
        0.5 * x * (1.0 + (std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044_715 * x.powi(3))).tanh())
    })
}

fn dot(a: &[f16], b: &[f16], rows: [usize; 2], width: u32) -> f64 {
    let [a, b] = [(a, rows[0]), (b, rows[1])]
        .map(|(matrix, row)| row_at(matrix, row * width as usize, width));
    a.zip(b).map(|(a, b)| a * b).sum()
}

fn gemm(harness: &Harness) -> Result<Outcome> {
    use ported_kernels::gemm::*;
    let [m, n, k] = harness.sizes([131, 134, 72], [4096; 3]);
    let random = |seed, len| random(harness, seed, len, |word| f16::from_f32(signed(word)));
    let [(left, a), (right, b)] = [random(0, m * k)?, random(1, n * k)?];
    let grid = grid([n.div_ceil(SIDE), m.div_ceil(SIDE)], [THREADS, 1]);
    // SAFETY: a block for each square; `n` is even and `k` a multiple of eight.
    let queue = |c: &mut _| unsafe { harness.launch(gemm::KERNEL, grid, (&a, &b, c, m, n, k)) };
    harness.measure::<f32>((m * n, f64::from), queue, |i| {
        dot(&left, &right, [i / n as usize, i % n as usize], k)
    })
}

fn attention(harness: &Harness) -> Result<Outcome> {
    use ported_kernels::attention::*;
    let [heads, tokens] = harness.sizes([2, 75], [128, 1024]);
    let random = |seed| {
        random(harness, seed, heads * tokens * SIDE, |word| f16::from_f32(3.0 * signed(word)))
    };
    let [(queries, q), (keys, k), (values, v)] = [random(0)?, random(1)?, random(2)?];
    let grid = grid([tokens.div_ceil(SIDE), heads], [THREADS, 1]);
    // SAFETY: a block for each tile of each head.
    let queue =
        |y: &mut _| unsafe { harness.launch(attention::KERNEL, grid, (&q, &k, &v, y, tokens)) };
    harness.measure::<f16>((heads * tokens * SIDE, f64::from), queue, |i| {
        let (side, tokens) = (SIDE as usize, tokens as usize);
        let (first, mut sum, mut total) = (i / side / tokens * tokens, 0.0, 0.0);
        for key in first..first + tokens {
            let weight =
                (dot(&queries, &keys, [i / side, key], SIDE) / f64::from(SIDE).sqrt()).exp();
            (sum, total) = (sum + weight * values[key * side + i % side].to_f64(), total + weight);
        }
        sum / total
    })
}
