//! Convolutions: products of unrolled windows and weights, or plain loops if depthwise.

use super::depthwise::Depthwise;
use super::epilogue::{self, ELEMENTS_PER_TASK, HostEpilogue};
use super::im2col::Unrolled;
use super::matrix::{
    LONGEST_RUN, Matrix, ROWS_PER_PRODUCT, Target, add, equal_part, multiply, pairwise,
};
use crate::Real;
use crate::epilogue::GenericEpilogue;
use crate::geometry::{Conv, Separable, SeparableWeights};

/// `y = epilogue(x ⋆ w)`.
pub fn forward<T: Real>(conv: &Conv, x: &[T], w: &[T], epilogue: HostEpilogue<T>, y: &mut [T]) {
    if is_depthwise(conv) {
        let (depthwise, filters) = (Depthwise::new(conv), transpose(w, conv.outputs));
        let part_len = ELEMENTS_PER_TASK.next_multiple_of(conv.outputs);
        return epilogue::in_parts(y, part_len, epilogue, &|start, sums| {
            depthwise.forward(x, &filters, start / conv.outputs, sums);
        });
    }
    let unrolled = Unrolled::new(conv);
    let rows = equal_part(conv.output_pixels(), unrolled.most_rows());
    epilogue::in_parts(y, rows * conv.outputs, epilogue, &|start, sums| {
        let pixels = start / conv.outputs..(start + sums.len()) / conv.outputs;
        let mut scratch = Vec::new();
        for group in 0..conv.groups {
            let outputs = unrolled.outputs_of(group);
            let windows = unrolled.gather(x, group, pixels.clone(), &mut scratch);
            let values = &mut sums[outputs.start..];
            let weights = Matrix::new(w, unrolled.columns).rows(outputs).transposed();
            let sums = Target { values, row_step: conv.outputs, add: false };
            multiply(windows, weights, sums);
        }
    });
}

/// `dx = epilogue(∂loss/∂x)`. A task takes whole images, so that no two add to the same pixel.
pub fn input_gradient<T: Real>(
    conv: &Conv,
    dy: &[T],
    w: &[T],
    epilogue: HostEpilogue<T>,
    dx: &mut [T],
) {
    // The pixels of a pointwise convolution are as independent as images.
    let rows = Conv::dense(conv.output_pixels(), conv.inputs, conv.outputs);
    let conv = &if conv.is_pointwise() { Conv { groups: conv.groups, ..rows } } else { *conv };
    let unrolled = Unrolled::new(conv);
    let (dx_image, dy_image) = (dx.len() / conv.batch, dy.len() / conv.batch);
    let most_images = (unrolled.most_rows() / unrolled.windows.outputs_per_image()).max(1);
    let images = equal_part(conv.batch, most_images);
    let filters = is_depthwise(conv).then(|| transpose(w, conv.outputs));

    epilogue::in_parts(dx, images * dx_image, epilogue, &|start, sums| {
        let dy = &dy[start / dx_image * dy_image..][..sums.len() / dx_image * dy_image];
        match &filters {
            Some(filters) => Depthwise::new(conv).input_gradient(dy, filters, sums),
            None => unrolled.input_gradient(dy, w, sums),
        }
    });
}

/// `dw = epilogue(∂loss/∂w)`.
pub fn weight_gradient<T: Real>(
    conv: &Conv,
    x: &[T],
    dy: &[T],
    epilogue: HostEpilogue<T>,
    dw: &mut [T],
) {
    let pixels = conv.output_pixels();
    if is_depthwise(conv) {
        let depthwise = Depthwise::new(conv);
        let sums = pairwise(0..pixels, LONGEST_RUN, &|part| depthwise.weight_gradient(x, dy, part));
        return epilogue::apply(&transpose(&sums, sums.len() / conv.outputs), epilogue, dw);
    }
    // Each part has sums as large as the weights; long parts keep those below `dy` in total.
    let unrolled = Unrolled::new(conv);
    let longest = (2 * unrolled.columns).max(2 * ROWS_PER_PRODUCT);
    let sum = |part, sums: &mut [T]| unrolled.weight_gradient(x, dy, part, sums);
    if pixels <= longest {
        return epilogue::in_parts(dw, dw.len(), epilogue, &|_, sums| sum(0..pixels, sums));
    }
    let sums = pairwise(0..pixels, longest, &|part| {
        let mut sums = vec![T::zero(); dw.len()];
        sum(part, &mut sums);
        sums
    });
    epilogue::apply(&sums, epilogue, dw);
}

/// `db[c] = epilogue(Σ dy[..][c])`.
pub fn bias_gradient<T: Real>(dy: &[T], epilogue: HostEpilogue<T>, db: &mut [T]) {
    let channels = db.len();
    let sums = pairwise(0..dy.len() / channels, LONGEST_RUN / 4, &|rows| {
        let mut sums = vec![T::zero(); channels];
        rows.for_each(|row| add(&mut sums, &dy[row * channels..]));
        sums
    });
    epilogue::apply(&sums, epilogue, db);
}

/// Both stages for a few hundred pixels at a time.
pub fn separable<T: Real>(
    separable: &Separable,
    x: &[T],
    weights: SeparableWeights<&[T]>,
    epilogue: HostEpilogue<T>,
    y: &mut [T],
) {
    let (conv, outputs) = (&separable.depthwise, separable.outputs);
    let (depthwise, filters) = (Depthwise::new(conv), transpose(weights.depthwise, conv.outputs));
    let op = separable.between.forward();
    let between = GenericEpilogue { bias: weights.depthwise_bias, op, ..GenericEpilogue::plain() };
    let pointwise = Matrix::new(weights.pointwise, conv.outputs).transposed();
    let most_rows = Unrolled::new(&separable.pointwise()).most_rows();
    let rows = equal_part(conv.output_pixels(), most_rows);

    epilogue::in_parts(y, rows * outputs, epilogue, &|start, values| {
        let mut middle = vec![T::zero(); values.len() / outputs * conv.outputs];
        depthwise.forward(x, &filters, start / outputs, &mut middle);
        epilogue::in_place(&mut middle, 0, between);
        let sums = Target { values, row_step: outputs, add: false };
        multiply(Matrix::new(&middle, conv.outputs), pointwise, sums);
    });
}

/// Whether plain loops suit: each group has one input channel, and no sum is long.
fn is_depthwise(conv: &Conv) -> bool {
    let terms = conv.weight_len() / conv.groups;
    conv.groups > 1 && conv.groups == conv.inputs && terms <= LONGEST_RUN
}

fn transpose<T: Real>(values: &[T], rows: usize) -> Vec<T> {
    let columns = values.len() / rows;
    (0..values.len()).map(|index| values[index % rows * columns + index / rows]).collect()
}
