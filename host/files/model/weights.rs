//! A file's tensors, handed out by module so that none is missed or left over.

use std::collections::BTreeSet;

use crate::files::tensors::TensorFile;
use crate::files::{Parsed, refuse, some_of};
use crate::nn::Node;

/// PyTorch's default, which a state dictionary does not record.
const NORM_EPSILON: f64 = 1e-5;

pub struct Weights<'a> {
    file: &'a TensorFile,
    /// What wrappers put before every key, such as `module.`.
    prefix: String,
    /// The keys that no layer has taken yet, without the prefix.
    unused: BTreeSet<String>,
    pub is_f64: bool,
}

/// A batch norm in evaluation: `y = scale·x + shift` for each channel.
pub struct Norm {
    pub scale: Vec<f64>,
    pub shift: Vec<f64>,
}

impl<'a> Weights<'a> {
    pub fn of(file: &'a TensorFile) -> Self {
        let mut names = file.names();
        names.retain(|name| !name.ends_with("num_batches_tracked"));
        names.retain(|name| !name.starts_with(super::TRAINING_PREFIX));
        let first = names.first().map_or("", String::as_str);
        // The last two parts of a key are the module and the tensor.
        let ends = first.rmatch_indices('.').skip(1).map(|(dot, _)| &first[..=dot]);
        let mut shared = ends.filter(|prefix| names.iter().all(|name| name.starts_with(prefix)));
        let prefix = shared.next().unwrap_or_default().to_owned();
        let unused = names.iter().map(|name| name[prefix.len()..].to_owned()).collect();
        Self { file, prefix, unused, is_f64: names.iter().any(|name| file.is_f64(name)) }
    }

    /// The shape of a tensor that has not been taken.
    pub fn shape(&self, key: &str) -> Option<&'a [usize]> {
        self.unused.get(key).and_then(|key| self.file.shape(&(self.prefix.clone() + key)).ok())
    }

    /// The modules with an untaken tensor of this name.
    pub fn modules_with(&self, tensor: &str) -> Vec<String> {
        let module = |key: &String| Some(key.strip_suffix(tensor)?.strip_suffix('.')?.to_owned());
        self.unused.iter().filter_map(module).collect()
    }

    pub fn missing(&self, key: &str) -> String {
        format!("the tensor `{}{key}` is missing", self.prefix)
    }

    fn take(&mut self, key: &str, shape: &[usize]) -> Parsed<Option<Vec<f64>>> {
        let Some(found) = self.shape(key) else { return Ok(None) };
        let name = self.prefix.clone() + key;
        if found != shape {
            refuse!("`{name}` has the shape {found:?}, but its layer needs {shape:?}");
        }
        self.unused.remove(key);
        Ok(Some(self.file.reals(&name)?.values))
    }

    fn require(&mut self, key: &str, shape: &[usize]) -> Parsed<Vec<f64>> {
        Ok(self.take(key, shape)?.ok_or_else(|| self.missing(key))?)
    }

    /// Gives a node its weight and its bias, which may be absent.
    pub fn fill(&mut self, node: &mut Node, module: &str) -> Parsed<()> {
        if let Some(shape) = &node.weight_shape {
            node.weight = self.require(&format!("{module}.weight"), shape)?;
            node.bias = self.take(&format!("{module}.bias"), &shape[..1])?;
        }
        Ok(())
    }

    pub fn norm(&mut self, module: &str, channels: usize) -> Parsed<Norm> {
        let key = |tensor| format!("{module}.{tensor}");
        let mean = self.require(&key("running_mean"), &[channels])?;
        let variance = self.require(&key("running_var"), &[channels])?;
        // With `affine=False` it has neither a weight nor a bias.
        let (mut scale, mut shift) = match ["weight", "bias"].map(|name| self.shape(&key(name))) {
            [None, None] => (vec![1.0; channels], vec![0.0; channels]),
            _ => (
                self.require(&key("weight"), &[channels])?,
                self.require(&key("bias"), &[channels])?,
            ),
        };
        for channel in 0..channels {
            scale[channel] /= (variance[channel] + NORM_EPSILON).sqrt();
            shift[channel] -= scale[channel] * mean[channel];
        }
        Ok(Norm { scale, shift })
    }

    /// Refuses tensors that no layer took: the file is of another network than the one built.
    pub fn check_all_taken(&self) -> Parsed<()> {
        if !self.unused.is_empty() {
            refuse!("no layer takes the tensors {}", some_of(&Vec::from_iter(&self.unused)));
        }
        Ok(())
    }
}

impl Norm {
    /// Makes a layer with weights compute this norm of its result.
    pub fn fold_after(&self, node: &mut Node) {
        let row = node.weight.len() / self.scale.len();
        let bias = node.bias.get_or_insert_with(|| vec![0.0; self.scale.len()]);
        for (output, weights) in node.weight.chunks_exact_mut(row).enumerate() {
            weights.iter_mut().for_each(|weight| *weight *= self.scale[output]);
            bias[output] = self.scale[output] * bias[output] + self.shift[output];
        }
    }

    /// Makes a dense layer, or an ungrouped convolution, take this norm of its input. A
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

    /// `(unit·x − mean) / std` for each channel.
    pub fn of_input(channels: &[(f64, f64)], unit: f64) -> Self {
        let (scale, shift) = channels.iter().map(|(mean, std)| (unit / std, -mean / std)).unzip();
        Self { scale, shift }
    }
}

/// The tensors of a batch norm that only adds `bias`.
pub fn norm_that_adds(bias: Option<&[f64]>, channels: usize) -> [(&'static str, Vec<f64>); 4] {
    [
        ("weight", vec![1.0; channels]),
        ("bias", bias.map_or_else(|| vec![0.0; channels], <[f64]>::to_vec)),
        ("running_mean", vec![0.0; channels]),
        ("running_var", vec![1.0 - NORM_EPSILON; channels]),
    ]
}
