//! A network as files hold it: on the host, under PyTorch's keys and in PyTorch's layouts.

use std::collections::HashSet;

use super::op::Layout;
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

/// One of a node's tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Weight,
    Bias,
    RunningMean,
    RunningVariance,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Weight, Self::Bias, Self::RunningMean, Self::RunningVariance];

    /// PyTorch's.
    pub fn name(self) -> &'static str {
        match self {
            Self::Weight => "weight",
            Self::Bias => "bias",
            Self::RunningMean => "running_mean",
            Self::RunningVariance => "running_var",
        }
    }
}

/// A layer in its place in a model.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// PyTorch's name for the module: its tensors are `KEY.weight` and `KEY.bias`.
    pub key: String,
    pub layer: Layer,
    pub inputs: Vec<Value>,
    pub output: Shape,
    /// PyTorch's shape for the weight, if the layer has one.
    pub weight_shape: Option<Vec<usize>>,
    /// Empty until it is read or drawn.
    pub weight: Vec<f64>,
    pub bias: Option<Vec<f64>>,
    /// A batch norm's buffers: its running means and variances.
    pub running: Option<[Vec<f64>; 2]>,
    /// Whether a flatten or a dense layer has made the output a vector.
    pub is_vector: bool,
    /// The output's shape in memory: that of the image, if it is a flattened one.
    pub stored: Shape,
}

impl Node {
    /// Whether it has weights that training changes.
    pub fn learns(&self) -> bool {
        self.weight_shape.is_some() && !self.layer.is_fixed()
    }

    pub fn tensor(&self, role: Role) -> Option<&[f64]> {
        match role {
            Role::Weight => self.weight_shape.as_ref().map(|_| &self.weight[..]),
            Role::Bias => self.bias.as_deref(),
            Role::RunningMean => Some(&self.running.as_ref()?[0]),
            Role::RunningVariance => Some(&self.running.as_ref()?[1]),
        }
    }

    /// PyTorch's shape for a tensor, if the layer can have it.
    pub fn tensor_shape(&self, role: Role) -> Option<&[usize]> {
        let shape = self.weight_shape.as_deref()?;
        match role {
            Role::Weight => Some(shape),
            Role::Bias => Some(&shape[..1]),
            Role::RunningMean | Role::RunningVariance => self.running.as_ref().map(|_| shape),
        }
    }

    pub fn set(&mut self, role: Role, values: Vec<f64>) {
        match role {
            Role::Weight => self.weight = values,
            Role::Bias => self.bias = Some(values),
            Role::RunningMean => self.running.get_or_insert_default()[0] = values,
            Role::RunningVariance => self.running.get_or_insert_default()[1] = values,
        }
    }

    /// Whether its key is this one, or that of a module under it.
    pub fn is_under(&self, key: &str) -> bool {
        self.key.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// The key of one of its tensors, such as `conv1.weight`.
    pub fn key_of(&self, role: Role) -> String {
        format!("{}.{}", self.key, role.name())
    }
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
    /// | `conv:OUT:kK`, `depthwise:kK` | stride `:s2`, padding `:p1`, `:p0+1`, `:psame` or PyTorch's `:psame-upper`, dilation `:d2`, `:nobias`; for `conv`, groups `:g4` |
    /// | `maxpool:K`, `avgpool:K` | stride (by default `K`), padding, `:ceil`; for `avgpool`, `:exclude-pad` |
    /// | `batchnorm`, `layernorm` | epsilon `:e1e-3`; for `batchnorm`, momentum `:m0.01` |
    /// | `relu`, `relu6`, `leakyrelu:SLOPE`, `sigmoid`, `tanh`, `silu`, `gelu`, `gelu-tanh`, `hardsigmoid`, `hardswish` | |
    /// | `dense:OUT`, `dropout:P`, `flatten`, `globalavgpool`, `adaptiveavgpool:K`, `scale`, `slice:FROM:TO`, `identity` | |
    ///
    /// A filter's size, stride, padding and dilation may each be a pair, as in `k3x5`.
    /// [`ModelBuilder`](crate::ModelBuilder) makes a model with branches.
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
            .map_err(|cause| Error::Invalid(format!("layer {key:.200} (`{layer}`): {cause}")))?;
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
        let (op, properties) = (layer.op(), layer.properties());
        require!(self.nodes.iter().all(|node| node.key != key), "another layer has that key");
        let (fewest, most) = properties.inputs.clone().into_inner();
        require!(
            properties.inputs.contains(&inputs.len()),
            "it takes {fewest}{} inputs, not {}",
            if most > fewest { " or more" } else { "" },
            inputs.len()
        );
        require!(
            inputs.iter().all(|&value| value <= self.nodes.len()),
            "its inputs must be earlier layers"
        );
        let shapes = Vec::from_iter(inputs.iter().map(|&value| self.shape(value)));
        let takes_vector = self.is_vector(inputs[0]);
        require!(
            !(takes_vector && properties.layout == Layout::Image),
            "it needs an image, but gets a vector"
        );
        let output = op.output_shape(&shapes)?;
        output.check()?;
        Ok(Node {
            key,
            layer,
            inputs: inputs.to_vec(),
            output,
            weight_shape: op.weight_shape(shapes[0])?,
            weight: vec![],
            bias: None,
            running: matches!(layer, Layer::BatchNorm(_)).then(Default::default),
            is_vector: takes_vector || properties.layout == Layout::ToVector,
            stored: self.stored_shape(layer, inputs, output)?,
        })
    }

    /// How a layer's `output` lies in memory. Refuses inputs that lie in an order that it cannot
    /// take.
    fn stored_shape(&self, layer: Layer, inputs: &[Value], output: Shape) -> Result<Shape> {
        let permuted = |&value: &Value| {
            Some(self.stored(value))
                .filter(|&stored| stored != self.shape(value) && stored.depends_on_layout())
        };
        let first = permuted(&inputs[0]);
        match layer.properties().layout {
            Layout::Kept => {
                let agree = inputs.iter().all(|value| permuted(value) == first);
                require!(agree, "it can join a flattened image only with another of that shape");
                Ok(self.stored(inputs[0]))
            }
            Layout::ToVector if layer == Layer::Flatten => Ok(self.stored(inputs[0])),
            Layout::ToVector | Layout::Image => Ok(output),
            Layout::Ordered => {
                let is_ordered = inputs.iter().all(|value| permuted(value).is_none());
                require!(is_ordered, "it cannot take a flattened image; put it before the flatten");
                Ok(output)
            }
        }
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
            running: node.running.as_ref().map(|_| Default::default()),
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

    pub(super) fn stored(&self, value: Value) -> Shape {
        if value == INPUT { self.input } else { self.nodes[value - 1].stored }
    }

    pub(crate) fn is_vector(&self, value: Value) -> bool {
        value != INPUT && self.nodes[value - 1].is_vector
    }

    /// Whether each layer takes the one before it, and nothing else.
    pub(crate) fn is_chain(&self) -> bool {
        self.nodes.iter().enumerate().all(|(index, node)| node.inputs == [index])
    }

    pub(crate) fn has_batch_norms(&self) -> bool {
        self.nodes.iter().any(|node| node.running.is_some())
    }

    /// `wanted` or, if a layer has that key, the first of `wanted_2`, `wanted_3`, … that none has.
    pub(crate) fn unused_key(&self, wanted: &str) -> String {
        let taken: HashSet<&str> = self.nodes.iter().map(|node| &node.key[..]).collect();
        let mut keys = [wanted.into()].into_iter().chain((2..).map(|n| format!("{wanted}_{n}")));
        keys.find(|key: &String| !taken.contains(&key[..])).expect("some key is free")
    }

    /// Every tensor, with its node.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = (&Node, Role, &[f64])> {
        self.nodes.iter().flat_map(|node| {
            Role::ALL.into_iter().filter_map(move |role| Some((node, role, node.tensor(role)?)))
        })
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
        self.nodes.pop_if(|node| node.layer == Layer::SIGMOID);
        let last = self.nodes.pop_if(|node| matches!(node.layer, Layer::Dense(_)));
        let (key, input, weight, bias) = match last {
            Some(node) => (node.key, node.inputs[0], node.weight, node.bias),
            None => {
                (self.unused_key(&self.nodes.len().to_string()), self.nodes.len(), vec![1.0], None)
            }
        };
        let halves = |all: Vec<f64>| {
            [-0.5, 0.5]
                .map(|half| all.iter().map(move |one| half * one))
                .into_iter()
                .flatten()
                .collect()
        };
        let value = self.push(key, Layer::dense(2), &[input])?;
        (self.nodes[value - 1].weight, self.nodes[value - 1].bias) =
            (halves(weight), bias.map(halves));
        Ok(())
    }

    /// The shape that PyTorch gives one sample's result.
    pub(crate) fn output_dimensions(&self) -> Vec<usize> {
        let Shape { channels, height, width } = self.output_shape();
        if self.is_vector(self.nodes.len()) {
            vec![channels]
        } else {
            vec![channels, height, width]
        }
    }

    /// The key of the first tensor that holds NaN or infinity, if one does.
    pub(crate) fn tensor_not_finite(&self) -> Option<String> {
        let (node, role, _) =
            self.tensors().find(|(.., all)| !all.iter().all(|v| v.is_finite()))?;
        Some(node.key_of(role))
    }

    /// The number of weights and biases.
    pub fn parameter_count(&self) -> usize {
        let count = |node: &Node| {
            let weights = node.weight_shape.as_ref().map_or(0, |shape| shape.iter().product());
            weights + node.bias.as_ref().map_or(0, Vec::len)
        };
        self.nodes.iter().map(count).sum()
    }

    /// Replaces the tensor with a PyTorch key such as `0.weight` or `1.running_var`, in PyTorch's
    /// layout.
    ///
    /// [`Model::save`] rounds it to `f32`, unless the model came from an `f64` file or network.
    pub fn set_tensor(&mut self, key: &str, values: &[f64]) -> Result<()> {
        let unknown = || Error::Invalid(format!("the model has no tensor `{key}`"));
        let (layer, name) = key.rsplit_once('.').ok_or_else(unknown)?;
        let node = self.nodes.iter_mut().find(|node| node.key == layer).ok_or_else(unknown)?;
        let role = Role::ALL.into_iter().find(|role| role.name() == name).ok_or_else(unknown)?;
        let len = node.tensor_shape(role).ok_or_else(unknown)?.iter().product::<usize>();
        require!(values.len() == len, "`{key}` takes {len} values, not {}", values.len());
        node.set(role, memory::collect(values.iter().copied())?);
        Ok(())
    }

    /// The layers as a list, unless the graph has branches. The list implies keys by position.
    pub fn layer_list(&self) -> Option<String> {
        let entries = self.nodes.iter().map(|node| node.layer.to_string());
        self.is_chain().then(|| Vec::from_iter(entries).join(","))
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
        let is_sigmoid = self.nodes.last().is_some_and(|node| node.layer == Layer::SIGMOID);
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
        for (node, role, values) in self.tensors() {
            let (Node { key, layer, .. }, name) = (node, node.key_of(role));
            let shape = node.tensor_shape(role).unwrap_or_default();
            require!(
                !node.weight.is_empty(),
                "layer {key} has no weights yet; initialize or set them"
            );
            require!(
                values.len() == shape.iter().product::<usize>(),
                "{name} has {} values, but `{layer}` needs the shape {shape:?}",
                values.len()
            );
            require!(node.running.is_none() || node.bias.is_some(), "{key}.bias has not been set");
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
        let conv = model.nodes[0].layer.op().conv(model.input).unwrap().unwrap();
        assert_eq!((conv.height.before, conv.width.before), (2, 1));
    }

    #[test]
    fn same_upper_padding_is_that_of_pytorch_and_tensorflow() {
        for (options, height, width) in
            [("k4x3", (1, 2), (1, 1)), ("k2:d3x2", (1, 2), (1, 1)), ("k3:s2", (1, 1), (0, 1))]
        {
            let input = Shape::new(1, 7, 8);
            let model = Model::sequential(input, &format!("conv:2:{options}:psame-upper")).unwrap();
            let conv = model.nodes[0].layer.op().conv(input).unwrap().unwrap();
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
            ("relu,add", "it takes 2 inputs, not 1"),
            ("conv:2:k3,flatten,slice:0:4", "cannot take a flattened image"),
            ("maxpool:2:p2", "padding up to 1"),
            ("dense:100000,dense:10000", "past the limit"),
            ("conv:8:k18446744073709551615:d7:psame", "past the limit"),
        ] {
            let message = Model::sequential(DIGIT, list).unwrap_err().to_string();
            assert!(message.contains(cause), "{list}: {message}");
        }
    }
}
