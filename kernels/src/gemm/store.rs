//! Where the result of a GEMM goes.

use core::array::from_fn;
use core::ops::Range;

use warpsmith_device::prelude::*;
use warpsmith_device::{DType, Element};

use super::NanFixup;
use crate::epilogue::{Clamp, Epilogue, EpilogueOp, sigmoid};
use crate::im2col::{Coordinate, Im2col};
use crate::storage::{Load, Wide};

/// Takes the accumulator from a main loop.
pub trait GemmEpilogue<T> {
    /// What can be worked out about some rows once, for every column.
    type Rows<const R: usize>;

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
pub struct Store<T: Element> {
    pub epilogue: Epilogue<T>,
    pub view: Im2col,
    /// Whether the view's rows are the columns of C.
    pub transposed: bool,
    /// If so, this takes the place of the epilogue's bias. It may be empty.
    pub row_bias: Input<T>,
    /// Whether four columns can be written in one access.
    pub is_vec4: bool,
    /// Whether [`FastEpilogue`] can do the work, or in the `wgmma` loop, TMA.
    pub is_fast: bool,
    /// Whether the tensor-core loops' residual epilogue can. It serves where no tensor map suits a fast store, too.
    pub is_residual: bool,
    pub nan_fixup: NanFixup<T>,
    /// For a batch norm: the means and then the variances of each [few rows](super::MOMENT_ROWS), as two matrices as wide as C. Empty except on
    /// the tensor cores, with an epilogue that is at most a bias.
    pub moments: Output<Wide<T>>,
}

impl<T: Element> Store<T> {
    /// As [`Epilogue::cast`].
    pub fn cast<U: Element>(self) -> Store<U> {
        let Self {
            epilogue,
            view,
            transposed,
            row_bias,
            is_vec4,
            is_fast,
            is_residual,
            nan_fixup,
            moments,
        } = self;
        let nan_fixup = nan_fixup.cast();
        let (epilogue, row_bias, moments) = (epilogue.cast(), row_bias.cast(), moments.cast());
        Store {
            epilogue,
            view,
            transposed,
            row_bias,
            is_vec4,
            is_fast,
            is_residual,
            nan_fixup,
            moments,
        }
    }

    /// The columns of C.
    #[inline(always)]
    pub fn columns(&self) -> u32 {
        if self.transposed { self.view.rows } else { self.view.columns }
    }

    /// Whether none of a warp's sums needs the NaN fix-up. The whole warp asks.
    #[inline(always)]
    pub fn is_sound(&self, sums: &[Wide<T>]) -> bool {
        !warp::warp_vote_any(warp::FULL_MASK, self.nan_fixup.suspects(sums))
    }

    /// Whether the epilogue reads a tensor as large as C.
    #[inline(always)]
    pub fn reads(&self) -> bool {
        let Epilogue { addend, other, accumulate, .. } = self.epilogue;
        self.is_vec4 & (!addend.is_empty() | !other.is_empty() | accumulate)
    }

    /// Starts to bring into L2 what the epilogue reads in a row, at every `gap`-th of these columns.
    #[inline(always)]
    pub fn prefetch(&self, row: u32, columns: Range<u32>, gap: u32) {
        let (row, mut column) = (self.view.row(row), columns.start);
        while column < columns.end {
            no_unroll();
            if let Some(index) = self.view.locate(row, self.view.column(column)) {
                self.epilogue.prefetch(index);
            }
            column += gap;
        }
    }

    /// A fast epilogue that does the same with these sums, if there is one. A whole warp asks.
    #[inline(always)]
    pub fn fast(&self, sums: &[Wide<T>]) -> Option<FastEpilogue<T>> {
        let Epilogue { out, bias, op, clamp, is_wide, .. } = self.epilogue;
        let mode = match op {
            // In `f64` a sigmoid is too long to repeat for each sum, and arithmetic sets the pace.
            _ if T::DTYPE == DType::F64 => StoreMode::Plain,
            _ if T::IS_HALF && is_wide => StoreMode::Wide,
            EpilogueOp::Sigmoid => StoreMode::Sigmoid,
            _ => StoreMode::Plain,
        };
        (self.is_fast && self.is_sound(sums)).then_some(FastEpilogue {
            out,
            rows: self.view.rows,
            pitch: self.view.pitch,
            first_column: self.view.group_start(),
            bias,
            clamp,
            mode,
        })
    }

    /// As [`Epilogue::store`], in either type.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    unsafe fn write<const R: usize, const N: usize>(
        &self,
        indices: [Option<u32>; R],
        channel: u32,
        sums: [[Wide<T>; N]; R],
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.epilogue.wide() {
                Some(wide) => wide.store(indices, channel, sums),
                None => self.epilogue.store(indices, channel, sums),
            }
        };
    }
}

impl<T: Element> GemmEpilogue<Wide<T>> for Store<T> {
    type Rows<const R: usize> = ([u32; R], [Coordinate; R]);

    #[inline(always)]
    fn rows<const R: usize>(&self, rows: [u32; R]) -> Self::Rows<R> {
        (rows, self.view.lines(rows, self.transposed))
    }

    #[inline(always)]
    unsafe fn store<const R: usize, const N: usize>(
        &self,
        (numbers, rows): &Self::Rows<R>,
        mut column: u32,
        mut sums: [[Wide<T>; N]; R],
    ) {
        if self.nan_fixup.suspects(sums.as_flattened()) {
            sums = self.nan_fixup.recompute(*numbers, column, sums);
        }
        let indices = |column| rows.map(|row| self.view.locate(row, column));
        let channel = |column| self.view.group_start() + column;
        if self.is_vec4 {
            // SAFETY: the caller's promise, and the view maps no two elements to one index.
            unsafe { self.write(indices(self.view.column(column)), channel(column), sums) };
            return;
        }
        if !self.row_bias.is_empty() {
            let bias = numbers.map(|row| self.row_bias.load(row.min(self.view.columns - 1)));
            sums = from_fn(|row| sums[row].map(|sum| sum + bias[row]));
        }
        // Shifting the sums along, in place of indexing them, lets this stay a loop.
        let columns = self.columns();
        loop {
            let [place] = self.view.lines([column], !self.transposed);
            // SAFETY: as above.
            unsafe { self.write(indices(place), channel(column), sums.map(|run| [run[0]])) };
            sums = sums.map(|run| from_fn(|i| run[(i + 1) % N]));
            column += 1;
            if column.is_multiple_of(N as u32) || column >= columns {
                break;
            }
        }
    }
}

/// The commonest epilogue: into an aligned ordinary matrix, with at most a bias, and a clamp or,
/// except in `f64`, a sigmoid.
pub struct FastEpilogue<T: Element> {
    out: Output<T>,
    rows: u32,
    pitch: u32,
    first_column: u32,
    bias: Input<T>,
    clamp: Clamp<Wide<T>>,
    mode: StoreMode,
}

#[derive(Clone, Copy)]
enum StoreMode {
    Plain,
    Sigmoid,
    /// For 16-bit operands whose sums are [stored as they are](Epilogue::is_wide).
    Wide,
}

impl<T: Element> FastEpilogue<T> {
    /// Calls a copy of `work` in which all stores are free of branches.
    #[inline(always)]
    pub fn specialised(self, work: impl Fn(Self)) {
        match self.mode {
            StoreMode::Plain => work(Self { mode: StoreMode::Plain, ..self }),
            StoreMode::Sigmoid => work(Self { mode: StoreMode::Sigmoid, ..self }),
            StoreMode::Wide => work(Self { mode: StoreMode::Wide, ..self }),
        }
    }
}

impl<T: Element> GemmEpilogue<Wide<T>> for FastEpilogue<T> {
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
        sums: [[Wide<T>; N]; R],
    ) {
        let column = self.first_column + column;
        let bias =
            if self.bias.is_empty() { [Wide::<T>::ZERO; N] } else { self.bias.load_vector(column) };
        let sums = sums.map(|run| from_fn::<_, N, _>(|i| run[i] + bias[i]));
        let clamped = |sum: Wide<T>| match T::DTYPE {
            DType::F32 | DType::Bf16 | DType::F16 => {
                self.clamp.cast().apply_bounded(sum.same()).same()
            }
            DType::F64 => self.clamp.apply(sum),
        };
        let values = match self.mode {
            StoreMode::Sigmoid => sums.map(|run| run.map(sigmoid)),
            StoreMode::Wide => sums,
            _ => sums.map(|run| run.map(clamped)),
        };
        for row in 0..R {
            if let Some(start) = rows[row] {
                let index = start as usize + column as usize;
                // SAFETY: the caller's promise.
                unsafe {
                    match self.mode {
                        StoreMode::Wide => self.out.cast().write_vector(index, values[row]),
                        _ => self.out.write_vector(index, T::narrow_all(values[row])),
                    }
                }
            }
        }
    }
}
