//! torchvision's MobileNetV2, which the preset of that name is saved as.

use super::config::Config;
use super::resnet::{SIDE, assume_imagenet};
use super::weights::Weights;
use crate::files::Parsed;
use crate::nn::{Model, Shape};

const STEM: &str = "features.0.0.weight";
const HEAD: &str = "classifier.1.weight";

/// At its usual width.
pub fn has_its_keys(weights: &Weights) -> bool {
    let last_block = weights.shape("features.17.conv.2.weight");
    last_block == Some(&[320, 960, 1, 1])
        && [STEM, HEAD].iter().all(|key| weights.shape(key).is_some())
}

pub fn read(weights: &mut Weights, input: Option<Shape>, config: &Config) -> Parsed<Model> {
    let size = |key, axis: usize| weights.shape(key).and_then(|shape| shape.get(axis).copied());
    let [height, width] = config.sides.unwrap_or([SIDE; 2]);
    let input = input.unwrap_or(Shape::new(size(STEM, 1).unwrap_or(3), height, width));
    let mut model = Model::preset("mobilenet-v2", input, size(HEAD, 0).unwrap_or(1))?;
    weights.fill_all(&mut model)?;
    assume_imagenet(&mut model);
    Ok(model)
}
