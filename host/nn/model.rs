//! A network as files hold it: on the host, under PyTorch's keys and in PyTorch's layouts.

use super::{Dataset, Layer, Reading, Shape, parse_layers, probabilities, ranking};
use crate::error::require;
use crate::{Error, Result, memory};

/// The most layers in a model.
pub const MAX_LAYERS: usize = 4096;

/// The most weights in a model.
pub const MAX_PARAMETERS: usize = 500_000_000;

/// Names a tensor that flows through a model: [`INPUT`], or `i + 1` for what node `i` gives.
pub type Value = usize;

/// The model's input.
pub const INPUT: Value = 0;

/// A layer in its place in a model.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// PyTorch's name for the module: its tensors are `KEY.weight` and `KEY.bias`.
    pub key: String,
    pub layer: Layer,
    /// Two values for [`Layer::Add`], otherwise one.
    pub inputs: Vec<Value>,
    pub output: Shape,
    /// PyTorch's shape for the weight, if the layer has one.
    pub weight_shape: Option<Vec<usize>>,
    /// Empty until it is read or drawn.
    pub weight: Vec<f64>,
    pub bias: Option<Vec<f64>>,
    /// Whether a flatten or a dense layer has made the output a vector.
    is_vector: bool,
}

/// The layers of a network and their weights, on the host.
///
/// The layers form a graph, in an order in which they can run; the last gives the result.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub(crate) input: Shape,
    pub(crate) nodes: Vec<Node>,
    /// Subtracted from pixels after their division by 255: none, one, or one for each channel.
    pub(crate) mean: Vec<f64>,
    /// Then divides them; as many as `mean` may be.
    pub(crate) std: Vec<f64>,
    /// A name for each class, or none.
    pub(crate) classes: Vec<String>,
    /// Whether the weights are stored, and so to be computed, in `f64`.
    pub(crate) is_f64: bool,
    pub(crate) reading: Reading,
}

impl Model {
    /// A model with no layers yet.
    pub(crate) fn empty(input: Shape) -> Result<Self> {
        input.check()?;
        Ok(Self {
            input,
            nodes: vec![],
            mean: vec![],
            std: vec![],
            classes: vec![],
            is_f64: false,
            reading: Reading::new(),
        })
    }

    /// The layers of a list such as `flatten,dense:64,relu,dense:10`, one after the other and
    /// keyed by position as in a PyTorch `Sequential`. They have no weights yet: call
    /// [`Model::initialize`], or [`Model::set_tensor`] for each weight and any bias.
    ///
    /// | Layer | Options |
    /// |---|---|
    /// | `conv:OUT:kK`, `depthwise:kK` | stride `:s2`, padding `:p1`, `:psame` or PyTorch's `:psame-upper`, dilation `:d2`; for `conv`, groups `:g4` |
    /// | `maxpool:K`, `avgpool:K` | stride (by default `K`) and padding |
    /// | `dense:OUT`, `dropout:P`, `relu`, `sigmoid`, `flatten`, `globalavgpool` | |
    ///
    /// A filter's size, stride, padding and dilation may each be a pair, as in `k3x5`.
    pub fn sequential(input: Shape, layers: &str) -> Result<Self> {
        let mut model = Self::empty(input)?;
        for (index, layer) in parse_layers(layers)?.into_iter().enumerate() {
            model.push(index.to_string(), layer, &[index])?;
        }
        Ok(model)
    }

    /// Appends a layer without weights, if it suits its inputs, and returns its value.
    pub(crate) fn push(&mut self, key: String, layer: Layer, inputs: &[Value]) -> Result<Value> {
        require!(self.nodes.len() < MAX_LAYERS, "a model may have at most {MAX_LAYERS} layers");
        let node = self
            .node(key.clone(), layer, inputs)
            .map_err(|cause| Error::Invalid(format!("layer {key} (`{layer}`): {cause}")))?;
        self.nodes.push(node);
        let weights = self.parameter_count();
        require!(
            weights <= MAX_PARAMETERS,
            "layer {key} (`{layer}`) brings the model to {weights} weights, past the limit of \
             {MAX_PARAMETERS}"
        );
        Ok(self.nodes.len())
    }

    fn node(&self, key: String, layer: Layer, inputs: &[Value]) -> Result<Node> {
        let arity = if layer == Layer::Add { 2 } else { 1 };
        require!(
            inputs.len() == arity && inputs.iter().all(|&value| value <= self.nodes.len()),
            "it needs {arity} inputs from earlier layers"
        );
        let (input, other) = (self.shape(inputs[0]), self.shape(inputs[arity - 1]));
        require!(input == other, "it cannot add the shapes {input} and {other}");
        let takes_vector = inputs.iter().any(|&v| v != INPUT && self.nodes[v - 1].is_vector);
        require!(!(takes_vector && layer.needs_image()), "it needs an image, but gets a vector");
        Ok(Node {
            key,
            layer,
            inputs: inputs.to_vec(),
            output: layer.output_shape(input)?,
            weight_shape: layer.weight_shape(input)?,
            weight: vec![],
            bias: None,
            is_vector: takes_vector || matches!(layer, Layer::Flatten | Layer::Dense { .. }),
        })
    }

    /// Takes out a node that keeps its input's shape, such as a folded batch norm. Keys stay.
    pub(crate) fn remove(&mut self, index: usize) {
        let source = self.nodes.remove(index).inputs[0];
        for value in self.nodes.iter_mut().flat_map(|node| &mut node.inputs) {
            if *value > index {
                *value = if *value == index + 1 { source } else { *value - 1 };
            }
        }
    }

    /// A copy for which no weights are copied.
    pub(crate) fn without_weights(&self) -> Self {
        let outline = |node: &Node| Node {
            key: node.key.clone(),
            inputs: node.inputs.clone(),
            weight_shape: node.weight_shape.clone(),
            weight: vec![],
            bias: None,
            ..*node
        };
        Self {
            nodes: self.nodes.iter().map(outline).collect(),
            mean: self.mean.clone(),
            std: self.std.clone(),
            classes: self.classes.clone(),
            reading: self.reading.clone(),
            ..*self
        }
    }

    pub(crate) fn shape(&self, value: Value) -> Shape {
        if value == INPUT { self.input } else { self.nodes[value - 1].output }
    }

    /// The shape of one input sample.
    pub fn input_shape(&self) -> Shape {
        self.input
    }

    /// The shape of one sample's result. A classifier's is flat, with a logit for each class.
    pub fn output_shape(&self) -> Shape {
        self.shape(self.nodes.len())
    }

    /// Whether the result is a single logit, whose sign chooses between two classes.
    pub(crate) fn has_one_logit(&self) -> bool {
        self.output_shape().elements() == 1
    }

    pub(crate) fn class_count(&self) -> usize {
        self.output_shape().elements().max(2)
    }

    /// Turns a single logit z into −z/2 and z/2, whose softmax is the sigmoid of z.
    pub(crate) fn split_logit(&mut self) -> Result<()> {
        if !self.has_one_logit() {
            return Ok(());
        }
        self.nodes.pop_if(|node| node.layer == Layer::Sigmoid);
        let last = self.nodes.pop_if(|node| matches!(node.layer, Layer::Dense { .. }));
        let (key, input, weight, bias) = match last {
            Some(node) => (node.key, node.inputs[0], node.weight, node.bias),
            None => ("logits".into(), self.nodes.len(), vec![1.0], None),
        };
        let halves = |all: Vec<f64>| {
            [-0.5, 0.5]
                .map(|half| all.iter().map(move |one| half * one))
                .into_iter()
                .flatten()
                .collect()
        };
        let value = self.push(key, Layer::Dense { outputs: 2 }, &[input])?;
        (self.nodes[value - 1].weight, self.nodes[value - 1].bias) =
            (halves(weight), bias.map(halves));
        Ok(())
    }

    /// The shape that PyTorch gives one sample's result.
    pub(crate) fn output_dimensions(&self) -> Vec<usize> {
        let Shape { channels, height, width } = self.output_shape();
        let is_vector = self.nodes.last().is_some_and(|node| node.is_vector);
        if is_vector { vec![channels] } else { vec![channels, height, width] }
    }

    /// The key of the first tensor that holds NaN or infinity, if one does.
    pub(crate) fn tensor_not_finite(&self) -> Option<String> {
        self.nodes.iter().find_map(|Node { key, weight, bias, .. }| {
            let tensors = [("weight", &weight[..]), ("bias", bias.as_deref().unwrap_or_default())];
            let (name, _) = tensors.iter().find(|(_, all)| !all.iter().all(|v| v.is_finite()))?;
            Some(format!("{key}.{name}"))
        })
    }

    /// The number of weights and biases.
    pub fn parameter_count(&self) -> usize {
        let count = |node: &Node| {
            let weights = node.weight_shape.as_ref().map_or(0, |shape| shape.iter().product());
            weights + node.bias.as_ref().map_or(0, Vec::len)
        };
        self.nodes.iter().map(count).sum()
    }

    /// Replaces the tensor with a PyTorch key such as `0.weight` or `0.bias`, in PyTorch's layout.
    ///
    /// [`Model::save`] rounds it to `f32`, unless the model came from an `f64` file or network.
    pub fn set_tensor(&mut self, key: &str, values: &[f64]) -> Result<()> {
        let unknown = || Error::Invalid(format!("the model has no tensor `{key}`"));
        let (layer, name) = key.rsplit_once('.').ok_or_else(unknown)?;
        let node = self.nodes.iter_mut().find(|node| node.key == layer).ok_or_else(unknown)?;
        let len = match (name, &node.weight_shape) {
            ("weight", Some(shape)) => shape.iter().product(),
            ("bias", Some(shape)) => shape[0],
            _ => return Err(unknown()),
        };
        require!(values.len() == len, "`{key}` takes {len} values, not {}", values.len());
        let values = memory::collect(values.iter().copied())?;
        if name == "bias" {
            node.bias = Some(values);
        } else {
            node.weight = values;
        }
        Ok(())
    }

    /// The layers as a list, unless the graph has branches. The list implies keys by position.
    pub fn layer_list(&self) -> Option<String> {
        let entry = |(index, node): (usize, &Node)| {
            (node.inputs == [index]).then(|| node.layer.to_string())
        };
        let entries: Option<Vec<String>> = self.nodes.iter().enumerate().map(entry).collect();
        entries.map(|entries| entries.join(","))
    }

    /// The name of a class, or its index if the model has no names.
    pub fn class_name(&self, class: usize) -> String {
        self.classes.get(class).cloned().unwrap_or_else(|| class.to_string())
    }

    /// Whether a single logit has two names: it speaks for the second and against the first.
    pub(crate) fn is_binary(&self) -> bool {
        self.has_one_logit() && self.classes.len() == 2
    }

    /// What a lone output, a logit or its sigmoid, makes the probability of each of two classes.
    pub(crate) fn binary_probabilities(&self, output: f64) -> Vec<f64> {
        let is_sigmoid = self.nodes.last().is_some_and(|node| node.layer == Layer::Sigmoid);
        if is_sigmoid { vec![1.0 - output, output] } else { probabilities(&[0.0, output]) }
    }

    /// The class that one sample's outputs choose.
    pub(crate) fn predicted_class(&self, outputs: &[f64]) -> usize {
        match *outputs {
            [only] => ranking(&self.binary_probabilities(only), 1)[0],
            _ => ranking(outputs, 1)[0],
        }
    }

    /// The name of the class that an output speaks for.
    pub(crate) fn output_name(&self, output: usize) -> String {
        self.class_name(output + usize::from(self.is_binary()))
    }

    /// Names the classes, one for each output, or two for a single logit. An empty list takes the
    /// names away.
    pub fn set_classes(&mut self, classes: Vec<String>) -> Result<()> {
        self.check_classes(&classes)?;
        self.classes = classes;
        Ok(())
    }

    /// Takes the names of `data`'s classes, if the model has none and there is one for each output.
    pub(crate) fn adopt_classes(&mut self, data: &Dataset) {
        if self.classes.is_empty() && self.check_classes(&data.classes).is_ok() {
            self.classes = data.classes.clone();
        }
    }

    /// Sets the [normalisation](Model::normalization). Each list has one value for all channels,
    /// one for each, or none for a mean of 0 or a `std` of 1.
    pub fn set_normalization(&mut self, mean: &[f64], std: &[f64]) -> Result<()> {
        self.check_normalization(mean, std)?;
        (self.mean, self.std) = (mean.into(), std.into());
        Ok(())
    }

    /// The `(mean, std)` of each input channel: the model takes `(pixel / 255 − mean) / std`.
    pub fn normalization(&self) -> Vec<(f64, f64)> {
        let of = |values: &[f64], channel: usize| values.get(channel).or(values.first()).copied();
        (0..self.input.channels)
            .map(|c| (of(&self.mean, c).unwrap_or(0.0), of(&self.std, c).unwrap_or(1.0)))
            .collect()
    }

    /// Refuses a model that cannot run: one with missing weights or inconsistent metadata.
    pub(crate) fn check(&self) -> Result<()> {
        require!(!self.nodes.is_empty(), "the model has no layers");
        for Node { key, layer, weight_shape, weight, bias, .. } in &self.nodes {
            require!(
                *layer != Layer::BatchNorm,
                "layer {key}: a batchnorm can only be loaded with its statistics, not trained"
            );
            let Some(shape) = weight_shape else { continue };
            require!(!weight.is_empty(), "layer {key} has no weights yet; initialize or set them");
            require!(
                weight.len() == shape.iter().product::<usize>(),
                "{key}.weight has {} values, but `{layer}` needs the shape {shape:?}",
                weight.len()
            );
            let biases = bias.as_ref().map_or(shape[0], Vec::len);
            require!(biases == shape[0], "{key}.bias has {biases} values, not {}", shape[0]);
        }
        self.check_normalization(&self.mean, &self.std)?;
        self.check_classes(&self.classes)
    }

    fn check_normalization(&self, mean: &[f64], std: &[f64]) -> Result<()> {
        let channels = self.input.channels;
        for (name, values) in [("mean", mean), ("std", std)] {
            let count = values.len();
            require!(
                count <= 1 || count == channels,
                "{name} has {count} values for an input with {channels} channels"
            );
            require!(values.iter().all(|value| value.is_finite()), "{name} must be finite");
        }
        require!(std.iter().all(|&std| std > 0.0), "std must be above zero");
        Ok(())
    }

    fn check_classes(&self, classes: &[String]) -> Result<()> {
        let (names, outputs) = (classes.len(), self.output_shape().elements());
        require!(
            [0, outputs, self.class_count()].contains(&names),
            "{names} class names for {outputs} outputs; they go from `{:.40}` to `{:.40}`",
            classes[0],
            classes[names - 1]
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DIGIT: Shape = Shape::new(1, 28, 28);

    #[test]
    fn shapes_follow_pytorch() {
        let model = Model::sequential(DIGIT, "conv:8:k3:s2:p1,maxpool:3,flatten,dense:10").unwrap();
        let shapes: Vec<String> = model.nodes.iter().map(|node| node.output.to_string()).collect();
        assert_eq!(shapes, ["8,14,14", "8,4,4", "128,1,1", "10,1,1"]);
        assert_eq!(model.nodes[0].weight_shape, Some(vec![8, 1, 3, 3]));
        assert_eq!(model.nodes[3].weight_shape, Some(vec![10, 128]));
    }

    #[test]
    fn same_padding_rounds_up_for_even_filters_too() {
        let model = Model::sequential(Shape::new(1, 7, 8), "conv:2:k4x3:s2x3:psame").unwrap();
        assert_eq!(model.output_shape(), Shape::new(2, 4, 3));
        let conv = model.nodes[0].layer.product(1, model.input).unwrap().unwrap();
        assert_eq!((conv.height.before, conv.width.before), (2, 1));
    }

    #[test]
    fn same_upper_padding_is_that_of_pytorch_and_tensorflow() {
        for (options, height, width) in
            [("k4x3", (1, 2), (1, 1)), ("k2:d3x2", (1, 2), (1, 1)), ("k3:s2", (1, 1), (0, 1))]
        {
            let input = Shape::new(1, 7, 8);
            let model = Model::sequential(input, &format!("conv:2:{options}:psame-upper")).unwrap();
            let conv = model.nodes[0].layer.product(1, input).unwrap().unwrap();
            assert_eq!(
                [conv.height, conv.width].map(|axis| (axis.before, axis.after)),
                [height, width]
            );
        }
    }

    #[test]
    fn removing_a_node_joins_its_neighbours() {
        let mut model = Model::sequential(DIGIT, "conv:2:k3,batchnorm,relu,dense:3").unwrap();
        model.remove(1);
        assert_eq!(model.layer_list().unwrap(), "conv:2:k3,relu,dense:3");
    }

    #[test]
    fn names_and_a_normalisation_that_do_not_fit_change_nothing() {
        let mut model = Model::sequential(DIGIT, "dense:2").unwrap();
        model.set_classes(vec!["cat".into(), "dog".into()]).unwrap();
        model.set_normalization(&[0.5], &[]).unwrap();
        assert!(model.set_classes(vec!["emu".into()]).is_err());
        assert!(model.set_normalization(&[0.1], &[0.0]).is_err());
        assert_eq!((model.class_name(1), model.normalization()), ("dog".into(), vec![(0.5, 1.0)]));
    }

    #[test]
    fn impossible_models_are_refused_by_layer() {
        for (list, cause) in [
            ("conv:8:k29", "layer 0 (`conv:8:k29`): no output"),
            ("conv:8:k3:s0", "stride is zero"),
            ("conv:8:k3,conv:8:k3:g3", "3 groups do not divide"),
            ("flatten,maxpool:1", "needs an image"),
            ("maxpool:2:p2", "padding up to 1"),
            ("dense:100000,dense:10000", "past the limit"),
            ("conv:8:k18446744073709551615:d7:psame", "past the limit"),
        ] {
            let message = Model::sequential(DIGIT, list).unwrap_err().to_string();
            assert!(message.contains(cause), "{list}: {message}");
        }
    }
}
