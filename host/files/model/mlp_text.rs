//! The weights file of `-train` and `-test`: a 784-512-10 network with a sigmoid after each layer.
//!
//! It has the two counts, each layer's weights as `[input][output]`, then all biases. Its network
//! takes pixels from 0 to 255, so the scale is folded into the first layer in both directions.

use std::path::Path;

use super::words::{Words, write_numbers};
use crate::error::require;
use crate::files::{Parsed, atomic, refuse};
use crate::nn::{ChannelMap, Layer, Model, Shape, channels_first, channels_last};
use crate::{Error, Result};

/// The file's network, as a layer list.
pub const LAYERS: &str = "flatten,dense:512,sigmoid,dense:10,sigmoid";

const DIGIT: Shape = Shape::new(1, 28, 28);
const HIDDEN: usize = 512;
const CLASSES: usize = 10;
const WEIGHTS: usize = (DIGIT.elements() + CLASSES) * HIDDEN;
const BIASES: usize = HIDDEN + CLASSES;

/// Reads the file as a model of [`LAYERS`] that takes pixels divided by 255.
pub fn read(path: &Path) -> Result<Model> {
    Words::open(path).and_then(|words| parse(words, None)).map_err(|cause| Error::file(path, cause))
}

pub(super) fn parse(mut words: Words, input: Option<Shape>) -> Parsed<Model> {
    let input = input.unwrap_or(DIGIT);
    if input.elements() != DIGIT.elements() {
        refuse!("its network takes {} pixels, not the input {input}", DIGIT.elements());
    }
    words.expect(&WEIGHTS.to_string())?;
    words.expect(&BIASES.to_string())?;
    let (weights, biases) = (words.numbers(WEIGHTS, "weights")?, words.numbers(BIASES, "biases")?);
    if !words.at_end() {
        words.word("")?;
        return Err(words.unexpected("the end of the file").into());
    }
    let (first, second) = weights.split_at(DIGIT.elements() * HIDDEN);
    let mut model = Model::sequential(input, LAYERS)?;
    model.nodes[1].weight = channels_first(first, HIDDEN, DIGIT.elements(), |w| 255.0 * w)?;
    model.nodes[1].bias = Some(biases[..HIDDEN].to_vec());
    model.nodes[3].weight = channels_first(second, CLASSES, HIDDEN, |w| w)?;
    model.nodes[3].bias = Some(biases[HIDDEN..].to_vec());
    Ok(model)
}

/// Whether the file can hold this model. The last sigmoid, which changes no ranking, may be absent.
pub fn suits(model: &Model) -> bool {
    let is_idle = |layer: &Layer| matches!(layer, Layer::Flatten | Layer::Dropout(_));
    let layers = model.nodes.iter().map(|node| node.layer).filter(|layer| !is_idle(layer));
    let full = [Layer::dense(HIDDEN), Layer::SIGMOID, Layer::dense(CLASSES), Layer::SIGMOID];
    model.input.elements() == DIGIT.elements()
        && [&full[..3], &full].contains(&&layers.collect::<Vec<_>>()[..])
}

pub fn write(path: &Path, model: &Model) -> Result<()> {
    model.check()?;
    require!(suits(model), "the MLP weights file holds only {LAYERS}, on 784 pixels");
    let mut dense: Vec<_> =
        model.nodes.iter().filter(|n| n.weight_shape.is_some()).cloned().collect();
    ChannelMap::of_input(&model.normalization(), 1.0 / 255.0).fold_before(&mut dense[0]);
    atomic::write_with(path, |out| {
        writeln!(out, "{WEIGHTS} {BIASES}")?;
        for node in &dense {
            let outputs = node.output.channels;
            let inputs = node.weight.len() / outputs;
            let weight = channels_last(&node.weight, outputs, inputs, |w| w);
            write_numbers(out, &weight.map_err(std::io::Error::other)?, 1)?;
        }
        dense.iter().try_for_each(|node| {
            let zeros = vec![0.0; node.output.channels];
            write_numbers(out, node.bias.as_ref().unwrap_or(&zeros), 1)
        })
    })
}
