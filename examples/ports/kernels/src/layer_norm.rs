//! Layer normalisation and then GELU, stored in bf16 and worked out in `f32`.

use core::array::from_fn;

use warpsmith_device::bf16;
use warpsmith_device::prelude::*;
use warpsmith_device::warp::warp_reduce;

pub const THREADS: u32 = 128;

pub const EPSILON: f32 = 1e-5;

/// Eight elements, as pairs: one access of 16 bytes.
pub type Vector = [[bf16; 2]; 4];

fn widened(vector: Vector) -> [f32; 8] {
    from_fn(|i| vector[i / 2][i % 2].widen())
}

/// The form with tanh, as in GPT-2.
fn gelu(x: f32) -> f32 {
    let inner = 0.797_884_6 * (0.044_715 * x * x).mul_add(x, x);
    (0.5 * x).mul_add(inner.tanh(), 0.5 * x)
}

/// A warp for each row of `vectors` vectors. It reads the row three times, twice from the cache.
#[kernel(threads = THREADS)]
pub fn layer_norm_gelu(
    x: Input<Vector>,
    weight: Input<Vector>,
    bias: Input<Vector>,
    y: Output<Vector>,
    rows: u32,
    vectors: u32,
) {
    let row = thread::index_1d() / 32;
    if row >= rows {
        return;
    }
    let (x, y) = (x.part(row * vectors, vectors), y.part(row * vectors, vectors));
    let (own, share) = ((warp::lane_id()..vectors).step_by(32), 1.0 / (8 * vectors) as f32);
    let mean_of = |add: &dyn Fn(f32, f32) -> f32| {
        let vectors = own.clone().map(|i| widened(x.get(i)));
        let sum = vectors.fold(0.0, |sum, values| (0..8).fold(sum, |sum, i| add(sum, values[i])));
        warp_reduce(sum, |a, b| a + b) * share
    };
    let mean = mean_of(&|sum, value| sum + value);
    let scale =
        (mean_of(&|sum, value| (value - mean).mul_add(value - mean, sum)) + EPSILON).rsqrt();
    for i in own {
        let [x, weight, bias] = [x, weight, bias].map(|array| widened(array.get(i)));
        let result = |i: usize| gelu(((x[i] - mean) * scale).mul_add(weight[i], bias[i]));
        // SAFETY: each lane has its own elements.
        unsafe {
            y.write(i, from_fn(|pair| bf16::narrow_pair([result(2 * pair), result(2 * pair + 1)])))
        };
    }
}
