//! A batch norm's passes over its tensors, with the activation function that follows it.
//!
//! Memory sets the pace of all four. What the function was given is never stored: the way back works it
//! out again from the norm's input, which it reads anyway.

use core::array::from_fn;

use warpsmith_device::prelude::*;
use warpsmith_device::{DType, Element};

use super::batch::{MEAN, SCALE, SHIFT, SLOPE};
use crate::activation::Function;
use crate::channels::{Access, ROWS_IN_FLIGHT, RowTiling, SHARED_SUMS, THREADS};
use crate::epilogue::{Clamp, Epilogue};
use crate::storage::{Load, Wide};

/// `function(SCALE · (x − MEAN) + bias)`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Norm<T: Element> {
    pub x: Input<T>,
    /// The [rows](super::batch::ROWS) of coefficients.
    pub saved: Input<Wide<T>>,
    pub bias: Input<Wide<T>>,
    /// Whether `clamp` stands for the function.
    pub is_clamp: bool,
    pub clamp: Clamp<Wide<T>>,
    pub function: Function,
    pub slope: Wide<T>,
}

/// A norm, at `N` of its channels. With `IS_CLAMP`, its function is known to be one.
pub(super) struct Channels<'a, T: Element, const N: usize, const IS_CLAMP: bool> {
    norm: &'a Norm<T>,
    first: u32,
    mean: [Wide<T>; N],
    pub scale: [Wide<T>; N],
    bias: [Wide<T>; N],
}

impl<'a, T: Element, const N: usize, const IS_CLAMP: bool> Channels<'a, T, N, IS_CLAMP> {
    #[inline(always)]
    pub fn new(norm: &'a Norm<T>, first: u32) -> Self {
        let [mean, scale] = [MEAN, SCALE].map(|row| norm.row(row, first));
        Self { norm, first, mean, scale, bias: norm.bias.get_vector(first) }
    }

    #[inline(always)]
    fn normalized(&self, x: [Wide<T>; N]) -> [Wide<T>; N] {
        from_fn(|i| (x[i] - self.mean[i]).mul_add(self.scale[i], self.bias[i]))
    }

    #[inline(always)]
    pub fn forward(&self, x: [Wide<T>; N]) -> [Wide<T>; N] {
        let Norm { is_clamp, clamp, function, slope, .. } = *self.norm;
        match IS_CLAMP || is_clamp {
            true => self.normalized(x).map(|value| clamp.apply(value)),
            false => self.normalized(x).map(|value| function.at(value, slope).0),
        }
    }

    /// Takes `dy` back through the function.
    #[inline(always)]
    fn before_function(&self, x: [Wide<T>; N], dy: [Wide<T>; N]) -> [Wide<T>; N] {
        let (Norm { is_clamp, clamp, function, slope, .. }, value) =
            (*self.norm, self.normalized(x));
        match IS_CLAMP || is_clamp {
            true => from_fn(|i| clamp.gradient(dy[i], value[i])),
            false => from_fn(|i| dy[i] * function.at(value[i], slope).1),
        }
    }

    /// Gives `dx` for an `x` and a `dy`.
    #[inline(always)]
    pub fn backward(&self) -> impl Fn([Wide<T>; N], [Wide<T>; N]) -> [Wide<T>; N] {
        let [slope, shift] = [SLOPE, SHIFT].map(|row| self.norm.row::<N>(row, self.first));
        #[inline(always)]
        move |x, dy| {
            let dy = self.before_function(x, dy);
            from_fn(|i| {
                (x[i] - self.mean[i]).mul_add(slope[i], dy[i].mul_add(self.scale[i], shift[i]))
            })
        }
    }
}

impl<T: Element> Norm<T> {
    /// In `f64` the other functions are too long to repeat four times.
    pub fn allows_vec4(&self) -> bool {
        (self.is_clamp || T::DTYPE != DType::F64)
            && self.x.is_aligned()
            && [self.saved, self.bias].iter().all(|array| array.is_aligned())
    }

    #[inline(always)]
    fn row<const N: usize>(&self, row: u32, channel: u32) -> [Wide<T>; N] {
        self.saved.get_vector(row * self.bias.len() as u32 + channel)
    }
}

#[inline(always)]
fn load<T: Element, const N: usize, const R: usize>(
    from: Input<T>,
    rows: [Access; R],
) -> [[Wide<T>; N]; R] {
    rows.map(|row| from.load_or_zeros(row))
}

/// Calls `$function::<_, N, R, IS_CLAMP>`. Only a clamp is short enough to repeat for several rows.
macro_rules! specialised {
    ($tiling:ident, $norm:ident, $function:ident($($argument:expr),+)) => {
        match ($tiling.is_vec4, $norm.is_clamp) {
            (true, true) => $function::<_, 4, ROWS_IN_FLIGHT, true>(&$tiling, &$norm, $($argument),+),
            (true, false) if T::DTYPE != DType::F64 => $function::<_, 4, 1, false>(&$tiling, &$norm, $($argument),+),
            _ => $function::<_, 1, 1, false>(&$tiling, &$norm, $($argument),+),
        }
    };
}

/// Partials of the differences from the first row, and of their squares. If each row is the mean of
/// several, `variances` has theirs; otherwise it is empty.
#[kernel(threads = THREADS)]
pub fn batch_norm_sums<T: Element>(
    x: Input<T>,
    variances: Input<T>,
    tiling: RowTiling,
    partials: Output<f64>,
) {
    #[inline(always)]
    fn sums<T: Element, const N: usize>(
        [x, variances]: [Input<T>; 2],
        tiling: &RowTiling,
        channel: u32,
    ) -> [[f64; 2]; N] {
        // Sums about one of the values do not cancel, however far from zero those lie.
        let first: [Wide<T>; N] = x.load_vector(channel);
        tiling.sums::<Wide<T>, N, ROWS_IN_FLIGHT>(channel, |rows| {
            let x = load::<T, N, _>(x, rows);
            let variances = load::<T, N, _>(
                variances,
                rows.map(|(at, exists)| (at, exists & !variances.is_empty())),
            );
            from_fn(|row| {
                from_fn(|i| {
                    let offset = x[row][i] - first[i];
                    [offset, offset.mul_add(offset, variances[row][i])]
                })
            })
        })
    }
    let (memory, tensors) = (shared_array![f64; SHARED_SUMS], [x, variances]);
    if tiling.is_vec4 {
        tiling.store_partials::<4>(memory, partials, |channel| sums(tensors, &tiling, channel));
    } else {
        tiling.store_partials::<1>(memory, partials, |channel| sums(tensors, &tiling, channel));
    }
}

/// `epilogue(norm)`.
#[kernel(threads = THREADS)]
pub fn batch_norm<T: Element>(norm: Norm<T>, tiling: RowTiling, epilogue: Epilogue<T>) {
    specialised!(tiling, norm, forward(&epilogue));
}

#[inline(always)]
fn forward<T: Element, const N: usize, const R: usize, const IS_CLAMP: bool>(
    tiling: &RowTiling,
    norm: &Norm<T>,
    epilogue: &Epilogue<T>,
) {
    let Some(channel) = tiling.channel::<N>() else { return };
    let channels = Channels::<T, N, IS_CLAMP>::new(norm, channel);
    tiling.for_each::<R>(channel, |rows| {
        let y = load(norm.x, rows).map(|x| channels.forward(x));
        // SAFETY: each thread has its own elements.
        unsafe { epilogue.store(rows.map(|(at, exists)| exists.then_some(at)), channel, y) };
    });
}

/// Partials of the gradient before the function, and of that times `x − MEAN`.
#[kernel(threads = THREADS)]
pub fn batch_norm_gradient_sums<T: Element>(
    norm: Norm<T>,
    dy: Input<T>,
    tiling: RowTiling,
    partials: Output<f64>,
) {
    let memory = shared_array![f64; SHARED_SUMS];
    specialised!(tiling, norm, gradient_sums(dy, memory, partials));
}

#[inline(always)]
fn gradient_sums<T: Element, const N: usize, const R: usize, const IS_CLAMP: bool>(
    tiling: &RowTiling,
    norm: &Norm<T>,
    dy: Input<T>,
    memory: Shared<f64>,
    partials: Output<f64>,
) {
    tiling.store_partials(memory, partials, |channel| {
        let channels = Channels::<T, N, IS_CLAMP>::new(norm, channel);
        tiling.sums::<Wide<T>, N, R>(channel, |rows| {
            let [x, dy] = [norm.x, dy].map(|tensor| load(tensor, rows));
            from_fn(|row| {
                let dy = channels.before_function(x[row], dy[row]);
                from_fn(|i| [dy[i], dy[i] * (x[row][i] - channels.mean[i])])
            })
        })
    });
}

/// `epilogue(∂loss/∂x)`.
#[kernel(threads = THREADS)]
pub fn batch_norm_input_gradient<T: Element>(
    norm: Norm<T>,
    dy: Input<T>,
    tiling: RowTiling,
    epilogue: Epilogue<T>,
) {
    specialised!(tiling, norm, backward(dy, &epilogue));
}

#[inline(always)]
fn backward<T: Element, const N: usize, const R: usize, const IS_CLAMP: bool>(
    tiling: &RowTiling,
    norm: &Norm<T>,
    dy: Input<T>,
    epilogue: &Epilogue<T>,
) {
    let Some(channel) = tiling.channel::<N>() else { return };
    let channels = Channels::<T, N, IS_CLAMP>::new(norm, channel);
    let backward = channels.backward();
    tiling.for_each::<R>(channel, |rows| {
        let [x, dy] = [norm.x, dy].map(|tensor| load(tensor, rows));
        let dx = from_fn(|row| backward(x[row], dy[row]));
        // SAFETY: each thread has its own elements.
        unsafe { epilogue.store(rows.map(|(at, exists)| exists.then_some(at)), channel, dx) };
    });
}
