//! The checks of lengths that operations share. The kernels' safety rests on them.

use super::Epilogue;
use crate::error::require;
use crate::geometry::{Conv, element_count};
use crate::{Real, Result};

pub fn check_len(name: &str, len: usize, expected: usize) -> Result<()> {
    require!(len == expected, "{name} has {len} elements, but this shape needs {expected}");
    Ok(())
}

/// The number of rows that `len` elements make, which must be whole and at least one.
pub fn check_rows(len: usize, channels: usize) -> Result<usize> {
    element_count("a tensor", &[len])?;
    require!(
        len > 0 && len.is_multiple_of(channels),
        "{len} elements do not make rows of {channels} channels"
    );
    Ok(len / channels)
}

/// Checks that `epilogue` suits an output of `len` elements with `channels` channels.
pub fn check_epilogue<T: Real>(epilogue: Epilogue<T>, len: usize, channels: usize) -> Result<()> {
    if let Some(bias) = epilogue.bias {
        check_len("the bias", bias.len(), channels)?;
    }
    for tensor in [epilogue.addend, epilogue.op.tensor()].into_iter().flatten() {
        check_len("a tensor fused with the output", tensor.len(), len)?;
    }
    Ok(())
}

pub fn check_conv(conv: &Conv, input: usize, weight: usize, output: usize) -> Result<()> {
    conv.check()?;
    check_len("the input", input, conv.input_len())?;
    check_len("the weight", weight, conv.weight_len())?;
    check_len("the output", output, conv.output_len())
}
