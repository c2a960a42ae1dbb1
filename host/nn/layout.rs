//! Between PyTorch's order of axes and the order inside a network, on the host.

use crate::{Result, memory};

/// Transposes each of the `rows × columns` matrices in `values`, converting on the way.
fn transposed<A: Copy, B>(
    values: &[A],
    rows: usize,
    columns: usize,
    convert: impl Fn(A) -> B,
) -> Result<Vec<B>> {
    let mut result = memory::with_capacity(values.len())?;
    for matrix in values.chunks_exact(rows * columns) {
        if rows == 1 || columns == 1 {
            result.extend(matrix.iter().map(|&value| convert(value)));
            continue;
        }
        for column in 0..columns {
            result.extend(matrix[column..].iter().step_by(columns).map(|&value| convert(value)));
        }
    }
    Ok(result)
}

/// NCHW to NHWC, and OIHW to OHWI.
pub fn channels_last<A: Copy, B>(
    values: &[A],
    channels: usize,
    pixels: usize,
    convert: impl Fn(A) -> B,
) -> Result<Vec<B>> {
    transposed(values, channels, pixels, convert)
}

/// NHWC to NCHW, and OHWI to OIHW.
pub fn channels_first<A: Copy, B>(
    values: &[A],
    channels: usize,
    pixels: usize,
    convert: impl Fn(A) -> B,
) -> Result<Vec<B>> {
    transposed(values, pixels, channels, convert)
}
