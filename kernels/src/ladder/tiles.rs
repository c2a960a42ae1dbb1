//! Rungs on which a thread has sixteen whole sums, so that each value it loads is used four times.
//!
//! Each takes a block of [`THREADS`] for each [`SIDE`]×[`SIDE`] tile of `y`. The threads stand in a
//! 16×16 square, and each has every sixteenth pixel and every sixteenth output of the tile.
//!
//! `blocks = N` caps the registers. Without it the compiler keeps every address of the unrolled
//! loops in one, and fewer blocks fit on a multiprocessor.

use core::array::from_fn;

use warpsmith_device::prelude::*;

use super::pointwise::{PointwiseShape, for_every};

pub const THREADS: u32 = 256;
pub const SIDE: u32 = 64;

/// The input channels that shared memory holds at a time.
pub const DEPTH: u32 = 32;

type Accumulator = [[f32; 4]; 4];

/// This thread's `i`-th pixel in the block's tile.
fn my_pixel(i: usize) -> u32 {
    thread::thread_idx_x() / 16 + 16 * i as u32
}

/// This thread's `j`-th output in the block's tile.
fn my_output(j: usize) -> u32 {
    thread::thread_idx_x() % 16 + 16 * j as u32
}

fn add_products(sums: &mut Accumulator, xs: [f32; 4], ws: [f32; 4]) {
    for i in 0..4 {
        for j in 0..4 {
            sums[i][j] = xs[i].mul_add(ws[j], sums[i][j]);
        }
    }
}

/// # Safety
/// No other block has this corner.
unsafe fn store_sums(
    y: Output<f32>,
    bias: Input<f32>,
    shape: PointwiseShape,
    corner: (u32, u32),
    sums: Accumulator,
) {
    for i in 0..4 {
        for j in 0..4 {
            let (pixel, output) = (corner.0 + my_pixel(i), corner.1 + my_output(j));
            // SAFETY: each thread has its own elements of the tile.
            unsafe { shape.store(y, bias, pixel, output, sums[i][j]) };
        }
    }
}

/// Rung 5: rung 1 with 4×4 sums in registers. Eight loads feed sixteen products.
#[kernel(threads = THREADS)]
pub fn ladder_register_tile(
    x: Input<f32>,
    w: Input<f32>,
    bias: Input<f32>,
    y: Output<f32>,
    shape: PointwiseShape,
) {
    let (pixel, output) = shape.corner(SIDE, thread::block_idx_x());
    let x_rows = from_fn(|i| shape.x_row(pixel + my_pixel(i)));
    let w_rows = from_fn(|j| shape.w_row(output + my_output(j)));
    let mut sums = [[0.0; 4]; 4];
    for_every(0, shape.inputs, 1, |k| {
        let xs = x_rows.map(|row| x.get(row + k));
        let ws = w_rows.map(|row| w.get(row + k));
        add_products(&mut sums, xs, ws);
    });
    // SAFETY: each block has its own corner.
    unsafe { store_sums(y, bias, shape, (pixel, output), sums) };
}

/// The elements from one row of a shared tile to the next, if they are read `width` at a time. The
/// padding puts the same column of neighbouring rows in different banks.
pub const fn pitch(width: u32) -> u32 {
    DEPTH + width
}

/// The block copies [`DEPTH`] columns of [`SIDE`] rows into `tile`, `N` elements to an access.
/// Columns past `inputs`, a multiple of `N`, are zero.
fn stage<const N: usize>(
    tile: Shared<f32>,
    pitch: u32,
    matrix: Input<f32>,
    row_start: impl Fn(u32) -> usize,
    first: u32,
    inputs: u32,
) {
    let (me, across) = (thread::thread_idx_x(), DEPTH / N as u32);
    let column = me % across * N as u32;
    for turn in 0..SIDE * across / THREADS {
        let (row, k) = (me / across + turn * (THREADS / across), first + column);
        let values = matrix.get_vector(row_start(row) + k.min(inputs - N as u32) as usize);
        tile.set_vector(row * pitch + column, if k < inputs { values } else { [0.0; N] });
    }
}

/// Rung 6: the block loads each row once, a cache line to a warp, and its threads take their
/// operands from shared memory.
#[kernel(threads = THREADS, blocks = 4)]
pub fn ladder_shared_tile(
    x: Input<f32>,
    w: Input<f32>,
    bias: Input<f32>,
    y: Output<f32>,
    shape: PointwiseShape,
) {
    const PITCH: u32 = pitch(1);
    let x_tile = shared_array![f32; (SIDE * PITCH) as usize];
    let w_tile = shared_array![f32; (SIDE * PITCH) as usize];
    let (pixel, output) = shape.corner(SIDE, thread::block_idx_x());
    let mut sums = [[0.0; 4]; 4];
    for first in (0..shape.inputs).step_by(DEPTH as usize) {
        stage::<1>(x_tile, PITCH, x, |row| shape.x_row(pixel + row), first, shape.inputs);
        stage::<1>(w_tile, PITCH, w, |row| shape.w_row(output + row), first, shape.inputs);
        thread::sync_threads();
        for k in 0..DEPTH {
            let xs = from_fn(|i| x_tile.get(my_pixel(i) * PITCH + k));
            let ws = from_fn(|j| w_tile.get(my_output(j) * PITCH + k));
            add_products(&mut sums, xs, ws);
        }
        // Nobody may refill the tiles while others still read them.
        thread::sync_threads();
    }
    // SAFETY: each block has its own corner.
    unsafe { store_sums(y, bias, shape, (pixel, output), sums) };
}

/// The pitch of tiles that are read four elements at a time.
pub const WIDE_PITCH: u32 = pitch(4);

/// Fills both tiles from column `first` on, 16 bytes to an access if the rows are aligned for it.
pub fn stage_wide(
    [x_tile, w_tile]: [Shared<f32>; 2],
    [x, w]: [Input<f32>; 2],
    shape: PointwiseShape,
    (pixel, output): (u32, u32),
    first: u32,
) {
    let inputs = shape.inputs;
    if inputs.is_multiple_of(4) {
        stage::<4>(x_tile, WIDE_PITCH, x, |row| shape.x_row(pixel + row), first, inputs);
        stage::<4>(w_tile, WIDE_PITCH, w, |row| shape.w_row(output + row), first, inputs);
    } else {
        // Or this rare path would keep sixteen addresses in registers throughout the kernel.
        let (pixel, output) = (opaque(pixel), opaque(output));
        stage::<1>(x_tile, WIDE_PITCH, x, |row| shape.x_row(pixel + row), first, inputs);
        stage::<1>(w_tile, WIDE_PITCH, w, |row| shape.w_row(output + row), first, inputs);
    }
}

/// Rung 7: rung 6 with four elements to each load and store. `x` and `w` are aligned to 16 bytes.
#[kernel(threads = THREADS, blocks = 3)]
pub fn ladder_vector_loads(
    x: Input<f32>,
    w: Input<f32>,
    bias: Input<f32>,
    y: Output<f32>,
    shape: PointwiseShape,
) {
    let x_tile = shared_array![f32; (SIDE * WIDE_PITCH) as usize];
    let w_tile = shared_array![f32; (SIDE * WIDE_PITCH) as usize];
    let corner = shape.corner(SIDE, thread::block_idx_x());
    let mut sums = [[0.0; 4]; 4];
    for first in (0..shape.inputs).step_by(DEPTH as usize) {
        stage_wide([x_tile, w_tile], [x, w], shape, corner, first);
        thread::sync_threads();
        for vec4 in 0..DEPTH / 4 {
            let xs = from_fn(|i| x_tile.get_vector::<4>(my_pixel(i) * WIDE_PITCH + 4 * vec4));
            let ws = from_fn(|j| w_tile.get_vector::<4>(my_output(j) * WIDE_PITCH + 4 * vec4));
            for k in 0..4 {
                add_products(&mut sums, xs.map(|x| x[k]), ws.map(|w| w[k]));
            }
        }
        thread::sync_threads();
    }
    // SAFETY: each block has its own corner.
    unsafe { store_sums(y, bias, shape, corner, sums) };
}
