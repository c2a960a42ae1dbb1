//! Sizes as people write them, in flags and in metadata.

use crate::tensor::Padding;

/// A height and a width: `3`, `3x5`, `3,5`, or a Python tuple or list.
pub fn pair(text: &str) -> Result<[usize; 2], &'static str> {
    let parts = text.trim().trim_matches(['(', ')', '[', ']']).split([',', 'x', 'X', '×']);
    let sizes: Result<Vec<usize>, _> = parts.map(|part| part.trim().parse()).collect();
    match sizes.as_deref() {
        Ok(&[both]) => Ok([both, both]),
        Ok(&[height, width]) => Ok([height, width]),
        _ => Err("expected one whole number, or a height and a width such as 3x5"),
    }
}

/// A [`pair`], `same`, `same-upper` or `valid`.
pub fn padding(text: &str) -> Result<Padding, &'static str> {
    match text.trim().to_lowercase().as_str() {
        "same" => Ok(Padding::Same),
        "same-upper" | "same_upper" => Ok(Padding::SameUpper),
        "valid" => Ok(Padding::Even([0, 0])),
        _ => pair(text).map(Padding::Even).map_err(
            |_| "expected same, same-upper, valid, one whole number, or a height and a width such as 1x2",
        ),
    }
}
