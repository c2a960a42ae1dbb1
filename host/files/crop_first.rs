//! How a picture is fitted to a model that states no way of its own.
//!
//! Stored models learned from these very bytes, and checkpoints hold a checksum of them. So the
//! order of the `f32` operations must stay.

use crate::nn::Shape;

/// Crops `[height][width][channel]` pixels of one channel or three at the centre to the proportions
/// of `to`, and resizes them with a Catmull-Rom filter.
pub fn fitted(pixels: Vec<u8>, from: Shape, to: Shape) -> Vec<u8> {
    if (from.height, from.width) == (to.height, to.width) {
        return pixels;
    }
    let scale =
        f64::min(from.width as f64 / to.width as f64, from.height as f64 / to.height as f64);
    let kept = |side: usize, own: usize| ((side as f64 * scale).round() as usize).clamp(1, own);
    let (height, width) = (kept(to.height, from.height), kept(to.width, from.width));
    let (top, left) = ((from.height - height) / 2, (from.width - width) / 2);
    let (across, channels) = (taps(width, to.width), from.channels);
    let (mut result, mut line) =
        (Vec::with_capacity(channels * to.pixels()), vec![0.0; width * channels]);
    for (first, weights) in taps(height, to.height) {
        line.fill(0.0);
        for (row, weight) in
            pixels.chunks_exact(from.width * channels).skip(top + first).zip(weights)
        {
            let pairs = line.iter_mut().zip(&row[left * channels..]);
            pairs.for_each(|(sum, &value)| *sum += f32::from(value) * weight);
        }
        match channels {
            1 => along_line::<1>(&line, &across, &mut result),
            _ => along_line::<3>(&line, &across, &mut result),
        }
    }
    result
}

fn along_line<const CHANNELS: usize>(
    line: &[f32],
    taps: &[(usize, Vec<f32>)],
    result: &mut Vec<u8>,
) {
    for (first, weights) in taps {
        let mut sums = [0.0; CHANNELS];
        for (pixel, weight) in line.as_chunks::<CHANNELS>().0[*first..].iter().zip(weights) {
            sums.iter_mut().zip(pixel).for_each(|(sum, value)| *sum += value * weight);
        }
        // In `f64` the half is added exactly.
        result.extend(sums.map(|sum| (f64::from(sum) + 0.5) as u8));
    }
}

/// For each output along an axis, its first input and the weights from there on.
fn taps(inputs: usize, outputs: usize) -> Vec<(usize, Vec<f32>)> {
    let scale = inputs as f32 / outputs as f32;
    let stretch = scale.max(1.0);
    let around = |output: usize| {
        let centre = (output as f32 + 0.5) * scale;
        let first = ((centre - 2.0 * stretch) as usize).min(inputs - 1);
        let end = ((centre + 2.0 * stretch).ceil() as usize).clamp(first + 1, inputs);
        let weights =
            (first..end).map(|input| catmull_rom((input as f32 - (centre - 0.5)) / stretch));
        let sum: f32 = weights.clone().sum();
        (first, weights.map(|weight| weight / sum).collect())
    };
    (0..outputs).map(around).collect()
}

fn catmull_rom(distance: f32) -> f32 {
    let (x, square) = (distance.abs(), distance * distance);
    match x {
        ..1.0 => (9.0 * (square * x) - 15.0 * square + 6.0) / 6.0,
        1.0..2.0 => (-3.0 * (square * x) + 15.0 * square - 24.0 * x + 12.0) / 6.0,
        _ => 0.0,
    }
}

#[cfg(test)]
mod tests {
    use image::RgbImage;
    use image::imageops::{self, FilterType};
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn the_bytes_are_those_that_the_image_crate_gave_to_stored_models() {
        let mut random = rand_pcg::Pcg64::seed_from_u64(1);
        for _ in 0..300 {
            let [height, width, side] = [90, 90, 40].map(|most| random.random_range(1..most));
            let picture = RgbImage::from_fn(width, height, |_, _| image::Rgb(random.random()));
            let kept = height.min(width);
            let part =
                imageops::crop_imm(&picture, (width - kept) / 2, (height - kept) / 2, kept, kept);
            let expected = imageops::resize(&*part, side, side, FilterType::CatmullRom).into_raw();
            let red = |bytes: &[u8]| Vec::from_iter(bytes.iter().copied().step_by(3));
            let [from, to] = [(height, width), (side, side)]
                .map(|(height, width)| Shape::new(3, height as usize, width as usize));
            assert_eq!(fitted(red(&picture), Shape { channels: 1, ..from }, to), red(&expected));
            assert_eq!(fitted(picture.into_raw(), from, to), expected);
        }
    }
}
