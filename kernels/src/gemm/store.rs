//! Where the result of a GEMM goes.

use core::array::from_fn;

use warpsmith_device::prelude::*;
use warpsmith_device::{DType, FloatType};

use super::NanFixup;
use crate::epilogue::{Epilogue, EpilogueOp, sigmoid};
use crate::im2col::{Coordinate, Im2col};

/// Takes the accumulator from a main loop.
pub trait GemmEpilogue<T> {
    /// What can be worked out about some rows once, for every column.
    type Rows<const R: usize>;

    /// A fast epilogue that does the same with these sums, if there is one. A whole warp asks.
    #[inline(always)]
    fn fast(&self, _sums: &[T]) -> Option<FastEpilogue<T>> {
        None
    }

    /// Whether a run of columns is stored in one access.
    #[inline(always)]
    fn takes_runs(&self) -> bool {
        true
    }

    /// A row may lie outside the matrix.
    fn rows<const R: usize>(&self, rows: [u32; R]) -> Self::Rows<R>;

    /// Takes a run of 1, 2 or 4 columns of each row. `column` is in the matrix and a multiple of
    /// `N`; the rest of the run may lie outside it.
    ///
    /// # Safety
    /// No other thread has these elements.
    unsafe fn store<const R: usize, const N: usize>(
        &self,
        rows: &Self::Rows<R>,
        column: u32,
        sums: [[T; N]; R],
    );
}

/// Applies the element-wise epilogue, and writes the results through an im2col view whose positions
/// do not overlap.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Store<T> {
    pub epilogue: Epilogue<T>,
    pub view: Im2col,
    /// Whether the view's rows are the columns of C.
    pub transposed: bool,
    /// If so, this takes the place of the epilogue's bias. It may be empty.
    pub row_bias: Input<T>,
    /// Whether four columns can be written in one access.
    pub is_vec4: bool,
    /// Whether [`FastEpilogue`] can do the work.
    pub is_fast: bool,
    pub nan_fixup: NanFixup<T>,
}

impl<T: FloatType> Store<T> {
    /// As [`Epilogue::cast`].
    pub fn cast<U: FloatType>(self) -> Store<U> {
        let Self { epilogue, view, transposed, row_bias, is_vec4, is_fast, nan_fixup } = self;
        let NanFixup { a, view: a_view, b, b_rows, gaps } = nan_fixup;
        let nan_fixup = NanFixup { a: a.cast(), view: a_view, b: b.cast(), b_rows, gaps };
        let (epilogue, row_bias) = (epilogue.cast(), row_bias.cast());
        Store { epilogue, view, transposed, row_bias, is_vec4, is_fast, nan_fixup }
    }
}

impl<T: GpuFloat> Store<T> {
    /// The columns of C.
    #[inline(always)]
    pub fn columns(&self) -> u32 {
        if self.transposed { self.view.rows } else { self.view.columns }
    }
}

impl<T: GpuFloat> GemmEpilogue<T> for Store<T> {
    type Rows<const R: usize> = ([u32; R], [Coordinate; R]);

    #[inline(always)]
    fn fast(&self, sums: &[T]) -> Option<FastEpilogue<T>> {
        let Epilogue { out, bias, op, .. } = self.epilogue;
        let floor = if op == EpilogueOp::Relu { T::ZERO } else { T::NEG_INFINITY };
        let is_sound = !warp::warp_vote_any(warp::FULL_MASK, self.nan_fixup.suspects(sums));
        let mode = match op {
            // In `f64` a sigmoid is too long to repeat for each sum, and arithmetic sets the pace.
            _ if T::DTYPE == DType::F64 => StoreMode::Plain,
            EpilogueOp::Sigmoid => StoreMode::Sigmoid,
            _ if out.len() > CACHED_LEN => StoreMode::Streaming,
            _ => StoreMode::Plain,
        };
        (self.is_fast && is_sound).then_some(FastEpilogue {
            out,
            rows: self.view.rows,
            pitch: self.view.pitch,
            first_column: self.view.group_start(),
            bias,
            floor,
            mode,
        })
    }

    #[inline(always)]
    fn takes_runs(&self) -> bool {
        self.is_vec4
    }

    #[inline(always)]
    fn rows<const R: usize>(&self, rows: [u32; R]) -> Self::Rows<R> {
        (rows, self.view.lines(rows, self.transposed))
    }

    #[inline(always)]
    unsafe fn store<const R: usize, const N: usize>(
        &self,
        (numbers, rows): &Self::Rows<R>,
        mut column: u32,
        mut sums: [[T; N]; R],
    ) {
        if self.nan_fixup.suspects(sums.as_flattened()) {
            sums = self.nan_fixup.recompute(*numbers, column, sums);
        }
        let indices = |column| rows.map(|row| self.view.locate(row, column));
        let channel = |column| self.view.group_start() + column;
        if self.is_vec4 {
            // SAFETY: the caller's promise, and the view maps no two elements to one index.
            unsafe {
                self.epilogue.store(indices(self.view.column(column)), channel(column), sums)
            };
            return;
        }
        if !self.row_bias.is_empty() {
            let bias = numbers.map(|row| self.row_bias.get(row.min(self.view.columns - 1)));
            sums = from_fn(|row| sums[row].map(|sum| sum + bias[row]));
        }
        // Shifting the sums along, in place of indexing them, lets this stay a loop.
        let columns = self.columns();
        loop {
            let [place] = self.view.lines([column], !self.transposed);
            // SAFETY: as above.
            unsafe {
                self.epilogue.store(indices(place), channel(column), sums.map(|run| [run[0]]))
            };
            sums = sums.map(|run| from_fn(|i| run[(i + 1) % N]));
            column += 1;
            if column.is_multiple_of(N as u32) || column >= columns {
                break;
            }
        }
    }
}

/// The commonest epilogue: into an aligned ordinary matrix, with at most a bias, and a ReLU or in
/// `f32` a sigmoid.
pub struct FastEpilogue<T> {
    out: Output<T>,
    rows: u32,
    pitch: u32,
    first_column: u32,
    bias: Input<T>,
    floor: T,
    mode: StoreMode,
}

#[derive(Clone, Copy)]
enum StoreMode {
    Plain,
    /// For a result of more than [`CACHED_LEN`] elements.
    Streaming,
    Sigmoid,
}

/// Most of the card's cache, in `f32`. A larger result is stored a twentieth faster if it streams,
/// and a smaller one a little slower.
const CACHED_LEN: usize = 8 << 20;

impl FastEpilogue<f32> {
    /// Calls a copy of `work` in which all stores are free of branches.
    #[inline(always)]
    pub fn specialised(self, work: impl Fn(Self)) {
        match self.mode {
            StoreMode::Plain => work(Self { mode: StoreMode::Plain, ..self }),
            StoreMode::Streaming => work(Self { mode: StoreMode::Streaming, ..self }),
            StoreMode::Sigmoid => work(Self { mode: StoreMode::Sigmoid, ..self }),
        }
    }
}

impl<T: GpuFloat> GemmEpilogue<T> for FastEpilogue<T> {
    type Rows<const R: usize> = [Option<u32>; R];

    #[inline(always)]
    fn rows<const R: usize>(&self, rows: [u32; R]) -> [Option<u32>; R] {
        rows.map(|row| (row < self.rows).then_some(row.wrapping_mul(self.pitch)))
    }

    #[inline(always)]
    unsafe fn store<const R: usize, const N: usize>(
        &self,
        rows: &[Option<u32>; R],
        column: u32,
        sums: [[T; N]; R],
    ) {
        let column = self.first_column + column;
        let bias = if self.bias.is_empty() { [T::ZERO; N] } else { self.bias.get_vector(column) };
        let sums = sums.map(|run| from_fn::<_, N, _>(|i| run[i] + bias[i]));
        let floored = |value| if value < self.floor { self.floor } else { value };
        let values = match self.mode {
            StoreMode::Sigmoid => sums.map(|run| run.map(sigmoid)),
            _ => sums.map(|run| run.map(floored)),
        };
        for row in 0..R {
            if let Some(start) = rows[row] {
                let index = start as usize + column as usize;
                // SAFETY: the caller's promise.
                unsafe {
                    match self.mode {
                        StoreMode::Streaming => self.out.stream_vector(index, values[row]),
                        _ => self.out.write_vector(index, values[row]),
                    }
                }
            }
        }
    }
}
