//! Pictures of an input and of its relevance.

use image::RgbImage;

use crate::nn::{Model, Shape};

/// The share of a map's pixels that may be off the scale. A few outliers would wash out the rest.
const CLIPPED: f64 = 0.005;

/// The colours of −1, −½, 0, ½ and 1: blue speaks against the class, red for it.
pub const SCALE: [[u8; 3]; 5] =
    [[10, 50, 150], [80, 150, 235], [255, 255, 255], [245, 110, 70], [160, 0, 25]];

/// Turns one model's samples and maps, both in PyTorch's layout, into pictures.
pub struct Painter {
    shape: Shape,
    /// `(mean, std)` for each channel of `shape`.
    normalisation: Vec<(f64, f64)>,
}

/// Relevance summed over channels.
pub struct Heat {
    values: Vec<f64>,
    /// The relevance that has the strongest colour.
    pub limit: f64,
}

impl Painter {
    pub fn new(model: &Model) -> Self {
        let shape = picture_shape(model.input);
        let own = model.normalization();
        let per_channel = own.len().div_ceil(shape.channels);
        Self { shape, normalisation: own.into_iter().step_by(per_channel).collect() }
    }

    /// The sample as it was before normalising. Values that were never pixels are stretched to fit.
    pub fn input(&self, x: &[f64]) -> RgbImage {
        let Shape { channels, .. } = self.shape;
        let planes = x.chunks_exact(self.shape.pixels()).zip(self.normalisation.iter().cycle());
        let mut values: Vec<f64> = planes
            .flat_map(|(plane, (mean, std))| plane.iter().map(move |v| v * std + mean))
            .collect();
        if channels != 3 {
            values = summed(&values, self.shape).iter().map(|sum| sum / channels as f64).collect();
        }
        let finite = values.iter().filter(|value| value.is_finite());
        let (low, high) = finite.fold((0.0, 1.0), |(low, high), v| (v.min(low), v.max(high)));
        let plane = if channels == 3 { self.shape.pixels() } else { 0 };
        self.paint(|pixel| {
            [0, 1, 2].map(|channel| 255.0 * (values[channel * plane + pixel] - low) / (high - low))
        })
    }

    pub fn heat(&self, relevance: &[f64]) -> Heat {
        let values = summed(relevance, self.shape);
        let mut sizes: Vec<f64> =
            values.iter().map(|v| v.abs()).filter(|v| v.is_normal()).collect();
        let clipped = (CLIPPED * sizes.len() as f64) as usize;
        let limit = match sizes.len().checked_sub(clipped + 1) {
            Some(rank) => *sizes.select_nth_unstable_by(rank, f64::total_cmp).1,
            None => 0.0,
        };
        Heat { values, limit }
    }

    pub fn heatmap(&self, heat: &Heat) -> RgbImage {
        self.paint(|pixel| colour(heat.at(pixel)))
    }

    /// The heatmap as ink on a pale, grey copy of the input.
    pub fn overlay(&self, input: &RgbImage, heat: &Heat) -> RgbImage {
        self.paint(|pixel| {
            let rgb = &input.as_raw()[3 * pixel..][..3];
            let grey = rgb.iter().map(|&value| f64::from(value)).sum::<f64>() / (3.0 * 255.0);
            colour(heat.at(pixel)).map(|ink| ink * (0.5 + 0.5 * grey))
        })
    }

    fn paint(&self, colour_of: impl Fn(usize) -> [f64; 3]) -> RgbImage {
        let Shape { height, width, .. } = self.shape;
        // Adding a half rounds without a call into the maths library.
        let pixels =
            (0..height * width).map(|pixel| colour_of(pixel).map(|value| (value + 0.5) as u8));
        RgbImage::from_raw(width as u32, height as u32, Vec::from_iter(pixels).into_flattened())
            .expect("three bytes for each pixel")
    }
}

impl Heat {
    /// From −1 to 1; zero for an empty map and for what is not a number.
    pub fn at(&self, pixel: usize) -> f64 {
        let value = (self.values[pixel] / self.limit).clamp(-1.0, 1.0);
        if value.is_nan() { 0.0 } else { value }
    }
}

/// How samples of this shape are drawn: a vector as a square if it is one, or else as one row.
pub fn picture_shape(input: Shape) -> Shape {
    let strip = || Shape::new(1, 1, input.channels);
    input.as_picture().unwrap_or_else(|| if input.pixels() == 1 { strip() } else { input })
}

/// The sum over channels at each pixel.
pub fn summed(values: &[f64], shape: Shape) -> Vec<f64> {
    let mut sums = vec![0.0; shape.pixels()];
    for plane in values.chunks_exact(shape.pixels()) {
        sums.iter_mut().zip(plane).for_each(|(sum, value)| *sum += value);
    }
    sums
}

fn colour(value: f64) -> [f64; 3] {
    let position = 2.0 * (value + 1.0);
    let stop = (position as usize).min(SCALE.len() - 2);
    let (from, to) = (SCALE[stop].map(f64::from), SCALE[stop + 1].map(f64::from));
    [0, 1, 2]
        .map(|channel| from[channel] + (to[channel] - from[channel]) * (position - stop as f64))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn painter(input: Shape) -> Painter {
        Painter::new(&Model::sequential(input, "dense:2").unwrap())
    }

    #[test]
    fn the_scale_is_centred_on_zero_and_sums_channels() {
        let painter = painter(Shape::new(2, 1, 4));
        let heat = painter.heat(&[1.0, 3.0, -1.0, f64::NAN, 3.0, -3.0, -1.0, 0.0]);
        let colours: Vec<_> = painter.heatmap(&heat).pixels().map(|pixel| pixel.0).collect();
        assert_eq!(colours, [SCALE[4], SCALE[2], SCALE[1], SCALE[2]]);
        assert!(painter.heatmap(&painter.heat(&[0.0; 8])).iter().all(|&value| value == 255));
    }

    #[test]
    fn the_input_is_drawn_as_it_was_before_normalising() {
        let mut model = Model::sequential(Shape::new(3, 1, 2), "dense:2").unwrap();
        (model.mean, model.std) = (vec![0.2, 0.4, 0.6], vec![0.2]);
        let picture = Painter::new(&model).input(&[0.0, 4.0, 0.0, -2.0, 0.0, 1.0]);
        assert_eq!(picture.into_raw(), [51, 102, 153, 255, 0, 204]);
    }

    #[test]
    fn vectors_are_drawn_as_squares_or_rows() {
        assert_eq!(painter(Shape::flat(16)).input(&[0.0; 16]).dimensions(), (4, 4));
        assert_eq!(painter(Shape::flat(10)).input(&[0.0; 10]).dimensions(), (10, 1));
    }
}
