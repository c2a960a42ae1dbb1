//! The folding pass: takes batch norms and scales into the weights of their neighbours.

use super::op::Fusion;
use super::{Convolution, INPUT, Layer, Model, Node, Value, Window};
use crate::Result;

/// `y = scale·x + shift` for each channel.
pub struct ChannelMap {
    pub scale: Vec<f64>,
    pub shift: Vec<f64>,
}

impl Model {
    /// Folds each batch norm, with its running statistics, and each `scale` into the layer before
    /// it or the dense layer after it. The model computes the same logits, faster, but trains
    /// badly.
    pub fn fold_batch_norms(&mut self) -> Result<()> {
        self.check()?;
        let (is_chain, mut index) = (self.is_chain(), 0);
        while index < self.nodes.len() {
            match ChannelMap::of(&self.nodes[index]) {
                Some(map) if self.fold(index, &map) => self.remove(index),
                Some(map) if is_chain && !self.nodes[index].is_vector => {
                    self.make_depthwise(index, map)
                }
                _ => index += 1,
            }
        }
        Ok(())
    }

    pub(crate) fn can_fold(&self) -> bool {
        self.nodes.iter().any(|node| node.layer.is_foldable())
    }

    /// Whether a neighbour has taken over the work of the node at `index`.
    fn fold(&mut self, index: usize, map: &ChannelMap) -> bool {
        let source = self.nodes[index].inputs[0];
        if source != INPUT
            && self.nodes[source - 1].layer.is_linear()
            && self.sole_reader(source).is_some()
        {
            map.fold_after(&mut self.nodes[source - 1]);
            return true;
        }
        let mut value = index + 1;
        while let Some(next) = self.sole_reader(value) {
            let node = &mut self.nodes[next];
            match (node.layer, node.layer.properties().fusion) {
                (Layer::Dense(_), _) => {
                    map.fold_before(node);
                    return true;
                }
                (_, Fusion::Free | Fusion::Dropout(_)) => value = next + 1,
                _ => break,
            }
        }
        false
    }

    /// Padding would spoil a fold into the next convolution; a 1×1 filter per channel is exact.
    fn make_depthwise(&mut self, index: usize, map: ChannelMap) {
        let node = &mut self.nodes[index];
        node.layer = Layer::Conv(Convolution::depthwise(Window::square(1, 1, 0)));
        node.weight_shape = Some(vec![map.scale.len(), 1, 1, 1]);
        (node.weight, node.bias, node.running) = (map.scale, Some(map.shift), None);
    }

    /// The index of the node that reads a value, if no other does.
    fn sole_reader(&self, value: Value) -> Option<usize> {
        let mut readers =
            (value..self.nodes.len()).filter(|&at| self.nodes[at].inputs.contains(&value));
        readers.next().filter(|_| readers.next().is_none())
    }
}

impl ChannelMap {
    /// What a scale computes, or a batch norm outside training.
    fn of(node: &Node) -> Option<Self> {
        let own = || {
            let shift = node.bias.clone().unwrap_or_else(|| vec![0.0; node.weight.len()]);
            Self { scale: node.weight.clone(), shift }
        };
        match (node.layer, &node.running) {
            (Layer::Scale(_), _) => Some(own()),
            (Layer::BatchNorm(norm), Some([mean, variance])) => {
                let mut map = own();
                for channel in 0..mean.len() {
                    map.scale[channel] /= (variance[channel] + norm.epsilon).sqrt();
                    map.shift[channel] -= map.scale[channel] * mean[channel];
                }
                Some(map)
            }
            _ => None,
        }
    }

    /// `(unit·x − mean) / std` for each channel.
    pub fn of_input(channels: &[(f64, f64)], unit: f64) -> Self {
        let (scale, shift) = channels.iter().map(|(mean, std)| (unit / std, -mean / std)).unzip();
        Self { scale, shift }
    }

    /// Makes a layer with weights compute this map of its result.
    pub fn fold_after(&self, node: &mut Node) {
        let row = node.weight.len() / self.scale.len();
        let bias = node.bias.get_or_insert_with(|| vec![0.0; self.scale.len()]);
        for (output, weights) in node.weight.chunks_exact_mut(row).enumerate() {
            weights.iter_mut().for_each(|weight| *weight *= self.scale[output]);
            bias[output] = self.scale[output] * bias[output] + self.shift[output];
        }
        if let Layer::Conv(conv) = &mut node.layer {
            conv.has_bias = true;
        }
    }

    /// Makes a dense layer, or an ungrouped convolution, take this map of its input. A
    /// convolution's padding must be zero if any shift is not.
    pub fn fold_before(&self, node: &mut Node) {
        let outputs = node.output.channels;
        let row = node.weight.len() / outputs;
        let per_channel = row / self.scale.len();
        let bias = node.bias.get_or_insert_with(|| vec![0.0; outputs]);
        for (weights, bias) in node.weight.chunks_exact_mut(row).zip(bias) {
            for (index, weight) in weights.iter_mut().enumerate() {
                *bias += *weight * self.shift[index / per_channel];
                *weight *= self.scale[index / per_channel];
            }
        }
    }
}
