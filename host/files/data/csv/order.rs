//! Whether a row of colour pixels goes channel after channel, or pixel after pixel.

use crate::files::{Parsed, refuse, words_of};
use crate::nn::{PixelOrder, Reading, Shape};

/// Fewer values than this say nothing by their smoothness, and more than [`MOST`] say no more.
const FEWEST: usize = 192;
const MOST: usize = 1 << 20;

/// An order shows if pictures are less than this share as rough in it as in the other.
const CLEARLY: f64 = 0.8;

/// The channel that a name such as `r0` or `pixel_3_green` gives.
pub fn channel_of(name: &str) -> Option<usize> {
    let channel = |word| {
        [["r", "red"], ["g", "green"], ["b", "blue"]].iter().position(|names| names.contains(&word))
    };
    words_of(name).find_map(channel)
}

/// The order of rows that no header explains. It is never guessed, only doubted.
pub fn of_rows(
    rows: &[u8],
    shape: Shape,
    reading: &Reading,
    notes: &mut Vec<String>,
) -> Parsed<PixelOrder> {
    let order = reading.pixel_order.unwrap_or(PixelOrder::Planar);
    if reading.is_flagged("pixel_order") {
        return Ok(order);
    }
    let (other, looks) = match order {
        PixelOrder::Planar => (PixelOrder::Interleaved, "pixel after pixel (r, g, b, r, …)"),
        PixelOrder::Interleaved => (PixelOrder::Planar, "channel after channel"),
    };
    let [own_roughness, other_roughness] =
        [order, other].map(|order| roughness(rows, shape, order));
    let (own, other) = (order.word(), other.word());
    if rows.len() >= FEWEST && other_roughness < CLEARLY * own_roughness {
        if !reading.predates_record {
            refuse!(
                "its colours seem to go {looks}; say so with --pixel-order {other}, or else give \
                 --pixel-order {own}"
            );
        }
        notes.push(older_model_note());
    } else if own_roughness > CLEARLY * other_roughness && reading.pixel_order.is_none() {
        notes.push(format!(
            "Taking each row's colours channel after channel; if they go {looks}, add --pixel-order {other}"
        ));
    }
    Ok(order)
}

pub fn older_model_note() -> String {
    "The table's colours seem to go pixel after pixel, but are taken channel after channel, as \
     when this model was stored. Unless it learned from such a table, add --pixel-order interleaved"
        .into()
}

/// The sum of the differences between neighbouring pixels, if the rows are in this order.
fn roughness(rows: &[u8], shape: Shape, order: PixelOrder) -> f64 {
    let across = if order == PixelOrder::Planar { 1 } else { shape.channels };
    let samples = rows.chunks_exact(shape.elements()).take(MOST.div_ceil(shape.elements()));
    let differences = |sample: &[u8], step: usize| -> u64 {
        let pairs = sample.iter().zip(sample.iter().skip(step));
        pairs.map(|(one, next)| u64::from(one.abs_diff(*next))).sum()
    };
    let sum = |sample| differences(sample, across) + differences(sample, across * shape.width);
    samples.map(sum).sum::<u64>() as f64
}
