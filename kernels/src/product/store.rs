//! Where the result of a product goes.

use core::array::from_fn;

use warpsmith_device::prelude::*;

use super::Mender;
use crate::finish::{Finish, Then, sigmoid};
use crate::window::{Place, Window};

/// Takes finished sums from a main loop.
pub trait Epilogue<T> {
    /// What can be worked out about some rows once, for every column.
    type Rows<const R: usize>;

    /// A short epilogue that does the same with these sums, if there is one. A whole warp asks.
    #[inline(always)]
    fn simple(&self, _sums: &[T]) -> Option<Simple<T>> {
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

/// Finishes the sums and writes them through a window whose positions do not overlap.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Store<T> {
    pub finish: Finish<T>,
    pub window: Window,
    /// Whether the window's rows are the columns of C. Then there is no bias.
    pub transposed: bool,
    /// Whether four columns can be written in one access.
    pub in_quads: bool,
    /// Whether [`Simple`] can do the work.
    pub is_simple: bool,
    pub mender: Mender<T>,
}

impl<T: GpuFloat> Store<T> {
    /// The columns of C.
    #[inline(always)]
    pub fn columns(&self) -> u32 {
        if self.transposed { self.window.rows } else { self.window.columns }
    }

    /// [`Epilogue::store`] for one row.
    ///
    /// # Safety
    /// No other thread has these elements.
    #[inline(always)]
    pub unsafe fn store_quad(&self, row: u32, column: u32, sums: [T; 4]) {
        // SAFETY: the caller's promise.
        unsafe { self.store(&self.rows([row]), column, [sums]) }
    }
}

impl<T: GpuFloat> Epilogue<T> for Store<T> {
    type Rows<const R: usize> = ([u32; R], [Place; R]);

    #[inline(always)]
    fn simple(&self, sums: &[T]) -> Option<Simple<T>> {
        let Finish { out, bias, then, .. } = self.finish;
        let floor = if then == Then::Relu { T::ZERO } else { T::NEG_INFINITY };
        let is_sound = !warp::warp_vote_any(warp::FULL_MASK, self.mender.suspects(sums));
        let way = match then {
            // In `f64` a sigmoid is too long to repeat for each sum, and arithmetic sets the pace.
            _ if size_of::<T>() == 8 => Way::Plain,
            Then::Sigmoid => Way::Sigmoid,
            _ if out.len() > CACHED_LEN => Way::Streaming,
            _ => Way::Plain,
        };
        (self.is_simple && is_sound).then_some(Simple {
            out,
            rows: self.window.rows,
            pitch: self.window.pitch,
            bias,
            floor,
            way,
        })
    }

    #[inline(always)]
    fn takes_runs(&self) -> bool {
        self.in_quads
    }

    #[inline(always)]
    fn rows<const R: usize>(&self, rows: [u32; R]) -> Self::Rows<R> {
        (rows, self.window.lines(rows, self.transposed))
    }

    #[inline(always)]
    unsafe fn store<const R: usize, const N: usize>(
        &self,
        (numbers, rows): &Self::Rows<R>,
        mut column: u32,
        mut sums: [[T; N]; R],
    ) {
        if self.mender.suspects(sums.as_flattened()) {
            sums = self.mender.mend(*numbers, column, sums);
        }
        let indices = |column| rows.map(|row| self.window.locate(row, column));
        if self.in_quads {
            // SAFETY: the caller's promise, and the window maps no two elements to one index.
            unsafe { self.finish.store(indices(self.window.column(column)), column, sums) };
            return;
        }
        // Shifting the sums along, in place of indexing them, lets this stay a loop.
        let columns = self.columns();
        loop {
            let [place] = self.window.lines([column], !self.transposed);
            // SAFETY: as above.
            unsafe { self.finish.store(indices(place), column, sums.map(|run| [run[0]])) };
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
pub struct Simple<T> {
    out: Output<T>,
    rows: u32,
    pitch: u32,
    bias: Input<T>,
    floor: T,
    way: Way,
}

#[derive(Clone, Copy)]
enum Way {
    Plain,
    /// For a result of more than [`CACHED_LEN`] elements.
    Streaming,
    Sigmoid,
}

/// Most of the card's cache, in `f32`. A larger result is stored a twentieth faster if it streams,
/// and a smaller one a little slower.
const CACHED_LEN: usize = 8 << 20;

impl Simple<f32> {
    /// Calls a copy of `work` in which all stores are free of branches.
    #[inline(always)]
    pub fn specialised(self, work: impl Fn(Self)) {
        match self.way {
            Way::Plain => work(Self { way: Way::Plain, ..self }),
            Way::Streaming => work(Self { way: Way::Streaming, ..self }),
            Way::Sigmoid => work(Self { way: Way::Sigmoid, ..self }),
        }
    }
}

impl<T: GpuFloat> Epilogue<T> for Simple<T> {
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
        let bias = if self.bias.is_empty() { [T::ZERO; N] } else { self.bias.get_vector(column) };
        let sums = sums.map(|run| from_fn::<_, N, _>(|i| run[i] + bias[i]));
        let floored = |value| if value < self.floor { self.floor } else { value };
        let values = match self.way {
            Way::Sigmoid => sums.map(|run| run.map(sigmoid)),
            _ => sums.map(|run| run.map(floored)),
        };
        for row in 0..R {
            if let Some(start) = rows[row] {
                let index = start as usize + column as usize;
                // SAFETY: the caller's promise.
                unsafe {
                    match self.way {
                        Way::Streaming => self.out.stream_vector(index, values[row]),
                        _ => self.out.write_vector(index, values[row]),
                    }
                }
            }
        }
    }
}
