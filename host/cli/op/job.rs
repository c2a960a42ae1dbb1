//! Each operation of `op`, from a file's tensors and metadata to its named results.

use std::cell::RefCell;
use std::path::Path;

use crate::cli::{output, sizes};
use crate::error::require;
use crate::files::some_of;
use crate::files::tensors::{Stored, TensorFile, TensorWriter};
use crate::tensor::{
    Activation, Conv2d, Dense, Gradients, Layout, Padding, Pool2d, Separable, Tensor, cross_entropy,
};
use crate::{Device, Real, Result};

pub const OPERATIONS: &str =
    "dense, conv2d, separable, maxpool2d, avgpool2d or softmax_cross_entropy";

/// Options that would change a result. An operation that lacks one takes only these values for it.
const DEFAULTS: [(&str, &[&str]); 7] = [
    ("relu", &["false", "0"]),
    ("ceil_mode", &["false", "0"]),
    ("count_include_pad", &["true", "1"]),
    ("divisor_override", &["none"]),
    ("padding_mode", &["zeros"]),
    ("reduction", &["mean"]),
    ("label_smoothing", &["0", "0.0"]),
];

type Results<T> = Vec<(&'static str, Tensor<T>)>;

pub struct Job<'a> {
    file: &'a TensorFile,
    device: &'a Device,
    /// The metadata and tensors that have been asked for.
    read: RefCell<Vec<&'static str>>,
}

impl<'job> Job<'job> {
    pub fn new(file: &'job TensorFile, device: &'job Device) -> Self {
        // Hugging Face's writers add `format`.
        Self { file, device, read: vec!["op", "dtype", "format"].into() }
    }

    /// Writes the results, and returns their names and shapes.
    pub fn run<T: Real>(&self, op: &str, out: &Path) -> Result<Vec<(&'static str, Vec<usize>)>> {
        let results: Results<T> = match op {
            "dense" => self.dense()?,
            "conv2d" => self.conv()?,
            "separable" => self.separable()?,
            "maxpool2d" => self.pool(Pool2d::max)?,
            "avgpool2d" => self.pool(Pool2d::average)?,
            "softmax_cross_entropy" => self.cross_entropy()?,
            _ => {
                return Err(self
                    .file
                    .error(format!("unknown op `{op:.40}`; expected {OPERATIONS}")));
            }
        };
        // A file may hold the expected results, too.
        self.read.borrow_mut().extend(results.iter().map(|&(name, _)| name));
        self.check_unread(op)?;
        let (mut writer, mut shapes) = (TensorWriter::default(), Vec::new());
        for (name, tensor) in results {
            writer.reals(name, tensor.shape(), tensor.to_vec()?);
            shapes.push((name, tensor.shape().to_vec()));
        }
        writer.write(out)?;
        Ok(shapes)
    }

    /// Refuses an option that `op` lacks, and notes whatever else it did not read.
    fn check_unread(&self, op: &str) -> Result<()> {
        let mut unread = [self.file.keys(), self.file.names()].concat();
        unread.retain(|key| !self.read.borrow().contains(&key.as_str()));
        for (key, defaults) in DEFAULTS {
            let Some(text) = self.file.metadata(key) else { continue };
            let is_default = defaults.iter().any(|one| text.trim().eq_ignore_ascii_case(one));
            require!(
                is_default || self.read.borrow().contains(&key),
                "metadata `{key}` is \"{text:.40}\", but {op} supports only {}",
                defaults[0]
            );
            unread.retain(|other| other != key);
        }
        if !unread.is_empty() {
            output::note(format_args!("Ignoring what {op} does not read: {}", some_of(&unread)));
        }
        Ok(())
    }

    fn dense<T: Real>(&self) -> Result<Results<T>> {
        let (x, w, b) = (self.tensor("x")?, self.tensor("w")?, self.optional("b")?);
        let layer = Dense::new(&w).bias(&b).activation(self.activation()?);
        let y = layer.forward(&x)?;
        let gradients = self.optional("dy")?.map(|dy| layer.backward(&x, &y, &dy)).transpose()?;
        Ok(layer_results(y, gradients))
    }

    fn conv<T: Real>(&self) -> Result<Results<T>> {
        let (x, w, b) = (self.tensor("x")?, self.tensor("w")?, self.optional("b")?);
        let layer = self.configure(Conv2d::new(&w))?.bias(&b).activation(self.activation()?);
        let y = layer.forward(&x)?;
        let gradients = self.optional("dy")?.map(|dy| layer.backward(&x, &y, &dy)).transpose()?;
        Ok(layer_results(y, gradients))
    }

    fn separable<T: Real>(&self) -> Result<Results<T>> {
        let (x, w_dw, b_dw) = (self.tensor("x")?, self.tensor("w_dw")?, self.optional("b_dw")?);
        let (shape, b_pw) = (self.file.shape("w_pw")?, self.optional("b_pw")?);
        require!(
            matches!(shape, [_, _] | [_, _, 1, 1]),
            "`w_pw` has shape {shape:?}, but must be [outputs, channels, 1, 1]"
        );
        let w_pw = self.tensor("w_pw")?.reshape(&shape[..2])?;
        let layer = Separable::new(
            self.configure(Conv2d::depthwise(&w_dw))?.bias(&b_dw),
            Dense::new(&w_pw).bias(&b_pw).activation(self.activation()?),
        );
        let y = layer.forward(&x)?;
        let Some(dy) = self.optional("dy")? else { return Ok(vec![("y", y)]) };
        let gradients = layer.backward(&x, &y, &dy)?;
        let mut results = vec![("y", y), ("dx", gradients.input)];
        results.push(("dw_dw", gradients.depthwise_weight));
        results.extend(gradients.depthwise_bias.map(|db| ("db_dw", db)));
        results.push(("dw_pw", gradients.pointwise_weight.reshape(shape)?));
        results.extend(gradients.pointwise_bias.map(|db| ("db_pw", db)));
        Ok(results)
    }

    fn pool<T: Real>(&self, new: fn([usize; 2]) -> Pool2d) -> Result<Results<T>> {
        let Some(size) = self.setting("kernel", sizes::pair)? else {
            return Err(self.file.error("has no metadata `kernel`, the size of the pool's window"));
        };
        let pool = new(size)
            .layout(Layout::Nchw)
            .stride(self.setting("stride", sizes::pair)?.unwrap_or(size))
            .padding(self.padding()?)
            .dilation(self.setting("dilation", sizes::pair)?.unwrap_or([1, 1]));
        let x = self.tensor("x")?;
        let mut results = vec![("y", pool.forward(&x)?)];
        if let Some(dy) = self.optional("dy")? {
            results.push(("dx", pool.backward(&x, &dy)?));
        }
        Ok(results)
    }

    fn cross_entropy<T: Real>(&self) -> Result<Results<T>> {
        self.read.borrow_mut().push("labels");
        let Stored { shape, values } = self.file.integers("labels")?;
        require!(shape.len() <= 1, "`labels` has shape {shape:?}, but must be [batch]");
        let class = |label: i64| {
            let refusal = |_| self.file.error(format!("`labels` holds {label}, which is no class"));
            u32::try_from(label).map_err(refusal)
        };
        let labels = values.into_iter().map(class).collect::<Result<Vec<_>>>()?;
        let result = cross_entropy(&self.tensor("x")?, &labels)?;
        let loss = Tensor::from_slice(self.device, &[1], &[T::of(result.loss)])?;
        Ok(vec![("loss", loss), ("dx", result.gradient)])
    }

    fn configure<'a, T: Real>(&self, layer: Conv2d<'a, T>) -> Result<Conv2d<'a, T>> {
        let layer = layer
            .layout(Layout::Nchw)
            .stride(self.setting("stride", sizes::pair)?.unwrap_or([1, 1]))
            .padding(self.padding()?)
            .dilation(self.setting("dilation", sizes::pair)?.unwrap_or([1, 1]))
            .flipped(self.switch("flip")?);
        let count = |text: &str| text.trim().parse().map_err(|_| "expected a whole number");
        Ok(self.setting("groups", count)?.map_or(layer, |groups| layer.groups(groups)))
    }

    fn padding(&self) -> Result<Padding> {
        Ok(self.setting("padding", sizes::padding)?.unwrap_or(Padding::Even([0, 0])))
    }

    fn activation(&self) -> Result<Activation> {
        Ok(if self.switch("relu")? { Activation::Relu } else { Activation::Identity })
    }

    fn switch(&self, key: &'static str) -> Result<bool> {
        let parse = |text: &str| match text.trim().to_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err("expected true or false"),
        };
        Ok(self.setting(key, parse)?.unwrap_or(false))
    }

    fn setting<V>(
        &self,
        key: &'static str,
        parse: fn(&str) -> Result<V, &'static str>,
    ) -> Result<Option<V>> {
        self.read.borrow_mut().push(key);
        let Some(text) = self.file.metadata(key) else { return Ok(None) };
        let refusal =
            |cause| self.file.error(format!("metadata `{key}` is \"{text:.40}\": {cause}"));
        parse(text).map(Some).map_err(refusal)
    }

    fn tensor<T: Real>(&self, name: &'static str) -> Result<Tensor<T>> {
        self.read.borrow_mut().push(name);
        let Stored { shape, values } = self.file.reals(name)?;
        require!(!values.is_empty(), "`{name}` of shape {shape:?} is empty");
        Tensor::from_slice(self.device, &shape, &values)
    }

    fn optional<T: Real>(&self, name: &'static str) -> Result<Option<Tensor<T>>> {
        self.file.contains(name).then(|| self.tensor(name)).transpose()
    }
}

fn layer_results<T: Real>(y: Tensor<T>, gradients: Option<Gradients<T>>) -> Results<T> {
    let mut results = vec![("y", y)];
    if let Some(Gradients { input, weight, bias }) = gradients {
        results.extend([("dx", input), ("dw", weight)]);
        results.extend(bias.map(|db| ("db", db)));
    }
    results
}
