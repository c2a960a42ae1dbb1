//! Convolution layers as text: for each, a header, the weights and the biases.
//!
//! ```text
//! conv stride 1 2 zero_padding true
//! weight_dim 4 size_NCHW 8 3 5 5
//! ```
//!
//! The text means a true convolution and a model a cross-correlation, so filters are flipped.

use std::path::Path;

use super::words::{Words, write_numbers};
use crate::Result;
use crate::error::require;
use crate::files::{Parsed, atomic, refuse};
use crate::nn::{ChannelMap, Convolution, Layer, Model, Node, Padding, Shape, Window};

const UNPADDED: Padding = Padding::Each([0; 2]);

pub(super) fn parse(mut words: Words, input: Option<Shape>) -> Parsed<Model> {
    let mut model = input.map(Model::empty).transpose()?;
    while !words.at_end() {
        let (layer, channels, taps) = parse_header(&mut words)?;
        let Some(model) = &mut model else {
            refuse!(
                "does not say how large its input is; add one such as --input {channels}x28x28"
            );
        };
        let (index, given) = (model.nodes.len(), model.output_shape());
        if given.channels != channels {
            refuse!("layer {index} takes {channels} channels, but its input is {given}");
        }
        model.push(index.to_string(), layer, &[index])?;
        let node = &mut model.nodes[index];
        let outputs = node.output.channels;
        node.weight = words.numbers(outputs * channels * taps[0] * taps[1], "weights")?;
        node.bias = Some(words.numbers(outputs, "biases")?);
        flip(node, taps);
    }
    Ok(model.ok_or("is empty")?)
}

/// The layer, its input channels and its filter's size.
fn parse_header(words: &mut Words) -> Parsed<(Layer, usize, [usize; 2])> {
    words.expect("conv")?;
    words.expect("stride")?;
    let stride = [words.parse("a stride")?, words.parse("a stride")?];
    words.expect("zero_padding")?;
    let padding = match &words.word("true or false")?.to_ascii_lowercase()[..] {
        b"true" => Padding::Same,
        b"false" => UNPADDED,
        _ => return Err(words.unexpected("true or false").into()),
    };
    for keyword in ["weight_dim", "4", "size_NCHW"] {
        words.expect(keyword)?;
    }
    let mut size = || words.parse("a size");
    let (outputs, channels, size) = (size()?, size()?, [size()?, size()?]);
    let window = Window { size, stride, dilation: [1; 2], padding };
    Ok((Layer::Conv(Convolution::new(outputs, 1, window)), channels, size))
}

fn flip(node: &mut Node, [height, width]: [usize; 2]) {
    node.weight.chunks_exact_mut(height * width).for_each(<[f64]>::reverse);
}

/// A layer's window and whether it pads, if the text can say what it does.
fn expressible(layer: Layer) -> Option<(Window, bool)> {
    let Layer::Conv(Convolution {
        outputs: Some(_),
        groups: 1,
        window: window @ Window { dilation: [1, 1], .. },
        ..
    }) = layer
    else {
        return None;
    };
    let centred = window.size.iter().all(|size| size % 2 == 1)
        && window.padding == Padding::Each(window.size.map(|size| size / 2));
    let pads = window.padding != UNPADDED;
    (!pads || centred || window.padding == Padding::Same).then_some((window, pads))
}

pub fn suits(model: &Model) -> bool {
    model.is_chain() && model.nodes.iter().all(|node| expressible(node.layer).is_some())
}

pub fn write(path: &Path, model: &Model) -> Result<()> {
    model.check()?;
    let forms: Vec<_> = model.nodes.iter().filter_map(|node| expressible(node.layer)).collect();
    require!(suits(model), "the layer format holds only plain convolutions");
    require!(
        !forms[0].1 || model.mean.iter().all(|&mean| mean == 0.0),
        "the layer format has no mean, and a padded convolution cannot absorb one"
    );
    let mut nodes = model.nodes.clone();
    ChannelMap::of_input(&model.normalization(), 1.0).fold_before(&mut nodes[0]);
    atomic::write_with(path, |out| {
        for (index, (node, (window, pads))) in nodes.iter_mut().zip(forms).enumerate() {
            let ([down, across], [height, width]) = (window.stride, window.size);
            let (outputs, channels) = (node.output.channels, model.shape(index).channels);
            flip(node, window.size);
            writeln!(out, "conv stride {down} {across} zero_padding {pads}")?;
            writeln!(out, "weight_dim 4 size_NCHW {outputs} {channels} {height} {width}")?;
            write_numbers(out, &node.weight, width)?;
            write_numbers(out, node.bias.get_or_insert_with(|| vec![0.0; outputs]), 1)?;
        }
        Ok(())
    })
}
