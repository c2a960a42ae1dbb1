//! Resizing and cropping with the very bytes that Pillow gives, since models were trained on those.

use std::f64::consts::PI;
use std::ops::Range;

use crate::nn::{CropMode, Fit, Interpolation, Shape};

/// Weights are fixed-point numbers with this many bits after the point.
const FRACTION_BITS: u32 = 22;
const HALF: i32 = 1 << (FRACTION_BITS - 1);

/// The inputs of one output along an axis.
struct Taps {
    first: usize,
    weights: Vec<i32>,
}

/// Brings `[height][width][channel]` pixels of one channel or three to the sides of `to`.
pub fn fitted(pixels: &[u8], from: Shape, to: Shape, fit: Fit) -> Vec<u8> {
    let [height, width] = resized_sides(from, to, fit);
    let taps = |own: usize, resized: usize, kept: usize| {
        let margin = (resized - kept) as f64 / 2.0;
        let first = match fit.mode {
            CropMode::CenterFloor => margin as usize,
            CropMode::Center | CropMode::Squash => margin.round_ties_even() as usize,
        };
        taps(own, resized, first..first + kept, fit.interpolation)
    };
    let (mut down, across) =
        (taps(from.height, height, to.height), taps(from.width, width, to.width));
    let across = |pixels: &[u8]| match from.channels {
        1 => along_rows::<1>(pixels, from.width, &across),
        _ => along_rows::<3>(pixels, from.width, &across),
    };
    let (top, row) = (down[0].first, from.width * from.channels);
    let bottom = down.iter().map(|taps| taps.first + taps.weights.len()).max().unwrap_or(top);
    // Widening a very tall picture first would take far more memory than the picture.
    if bottom - top > 100 * from.width {
        return across(&along_columns(pixels, row, &down));
    }
    down.iter_mut().for_each(|taps| taps.first -= top);
    along_columns(&across(&pixels[top * row..bottom * row]), to.width * from.channels, &down)
}

/// The height and width before the crop, rounded as timm and torchvision round them.
fn resized_sides(from: Shape, to: Shape, fit: Fit) -> [usize; 2] {
    let (own, kept) = ([from.height, from.width].map(|side| side as f64), [to.height, to.width]);
    let least = kept.map(|side| (side as f64 / fit.crop).floor());
    let sides = if fit.mode == CropMode::Squash {
        least
    } else if least[0] == least[1] {
        own.map(|side| least[0] * side / own[0].min(own[1]))
    } else {
        let ratio = f64::min(own[0] / least[0], own[1] / least[1]);
        own.map(|side| (side / ratio).round_ties_even())
    };
    [0, 1].map(|axis| (sides[axis] as usize).max(kept[axis]))
}

/// The taps of the `kept` outputs, when `inputs` are resized to `outputs`.
fn taps(inputs: usize, outputs: usize, kept: Range<usize>, filter: Interpolation) -> Vec<Taps> {
    let scale = inputs as f64 / outputs as f64;
    let centres = kept.map(|output| (output as f64 + 0.5) * scale);
    let (radius, kernel): (f64, fn(f64) -> f64) = match filter {
        Interpolation::Bilinear => (1.0, |x| 1.0 - x),
        Interpolation::Bicubic => (2.0, catmull_rom),
        Interpolation::Lanczos => (3.0, |x| sinc(x) * sinc(x / 3.0)),
        Interpolation::Nearest => {
            let first = |centre: f64| (centre as usize).min(inputs - 1);
            return centres.map(|at| Taps { first: first(at), weights: vec![2 * HALF] }).collect();
        }
    };
    // Shrinking widens the filter, against aliasing.
    let stretch = scale.max(1.0);
    let around = |centre: f64| {
        let first = (centre - radius * stretch + 0.5) as usize;
        let end = ((centre + radius * stretch + 0.5) as usize).min(inputs);
        let distances = (first..end).map(|input| ((input as f64 - centre + 0.5) / stretch).abs());
        let weights = distances.map(|x| if x < radius { kernel(x) } else { 0.0 });
        let sum: f64 = weights.clone().sum();
        let fixed = |weight: f64| (weight / sum * f64::from(2 * HALF)).round() as i32;
        Taps { first, weights: weights.map(fixed).collect() }
    };
    centres.map(around).collect()
}

fn catmull_rom(x: f64) -> f64 {
    if x < 1.0 { (1.5 * x - 2.5) * x * x + 1.0 } else { -0.5 * (((x - 5.0) * x + 8.0) * x - 4.0) }
}

fn sinc(x: f64) -> f64 {
    if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) }
}

fn byte(sum: i32) -> u8 {
    (sum >> FRACTION_BITS).clamp(0, 255) as u8
}

fn along_rows<const CHANNELS: usize>(pixels: &[u8], width: usize, taps: &[Taps]) -> Vec<u8> {
    let rows = pixels.as_chunks::<CHANNELS>().0.chunks_exact(width);
    let mut result = Vec::with_capacity(rows.len() * taps.len());
    for row in rows {
        result.extend(taps.iter().map(|Taps { first, weights }| {
            let mut sums = [HALF; CHANNELS];
            for (pixel, &weight) in row[*first..].iter().zip(weights) {
                for channel in 0..CHANNELS {
                    sums[channel] += i32::from(pixel[channel]) * weight;
                }
            }
            sums.map(byte)
        }));
    }
    result.into_flattened()
}

fn along_columns(pixels: &[u8], row: usize, taps: &[Taps]) -> Vec<u8> {
    let (mut result, mut sums) = (Vec::with_capacity(taps.len() * row), vec![0; row]);
    for Taps { first, weights } in taps {
        sums.fill(HALF);
        for (values, &weight) in pixels[first * row..].chunks_exact(row).zip(weights) {
            sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += i32::from(value) * weight);
        }
        result.extend(sums.iter().copied().map(byte));
    }
    result
}
