//! Each operation of `op`, from a file's tensors and metadata to its named results.

use std::cell::RefCell;
use std::path::Path;

use crate::cli::{output, sizes};
use crate::error::require;
use crate::files::some_of;
use crate::files::tensors::{Stored, TensorFile, TensorWriter};
use crate::geometry::same_is_lopsided;
use crate::real::sealed::Sealed;
use crate::tensor::{
    Activation, Conv2d, Dense, Element, Gradients, Layout, Padding, Pool2d, Separable, Tensor,
    WindowOptions, cross_entropy,
};
use crate::{Device, Result, memory};

pub const OPERATIONS: &str =
    "dense, conv2d, separable, maxpool2d, avgpool2d or softmax_cross_entropy";

/// Options that would change a result. An operation that lacks one takes only these values for it.
const DEFAULTS: [(&str, &[&str]); 18] = [
    ("relu", &["false", "0"]),
    ("ceil_mode", &["false", "0"]),
    ("count_include_pad", &["true", "1"]),
    ("divisor_override", &["none"]),
    ("padding_mode", &["zeros"]),
    ("reduction", &["mean"]),
    ("label_smoothing", &["0", "0.0"]),
    ("ignore_index", &["-100", "none"]),
    ("weight", &["none"]),
    ("size_average", &["none", "true"]),
    ("reduce", &["none", "true"]),
    ("activation", &["none", "identity", "linear"]),
    ("output_padding", &["0", "0,0", "(0, 0)", "[0, 0]"]),
    ("transposed", &["false", "0"]),
    ("alpha", &["1", "1.0"]),
    ("beta", &["1", "1.0"]),
    ("layout", &["nchw"]),
    ("data_format", &["nchw", "channels_first"]),
];

/// What PyTorch, ONNX and Keras call arguments that have another name here.
const SYNONYMS: [(&str, &str); 11] = [
    ("bias", "b"),
    ("B", "b"),
    ("grad_output", "dy"),
    ("strides", "stride"),
    ("pad", "padding"),
    ("pads", "padding"),
    ("auto_pad", "padding"),
    ("dilations", "dilation"),
    ("dilation_rate", "dilation"),
    ("group", "groups"),
    ("pool_size", "kernel"),
];

/// Tensors that would change the result of an operation that does not read them.
const OPERANDS: [&str; 5] = ["b", "b_dw", "b_pw", "dy", "weight"];

/// Parts of the names that libraries give to arguments of the loss, such as `class_weights`.
const LOSS_WORDS: [&str; 4] = ["weight", "ignore", "smooth", "mask"];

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
    pub fn run<T: Element>(&self, op: &str, out: &Path) -> Result<Vec<(&'static str, Vec<usize>)>> {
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
        for (synonym, name) in SYNONYMS {
            // PyTorch's modules have `bias=True`, which is no tensor.
            let is_given = self.file.contains(synonym)
                || synonym != "bias" && self.file.metadata(synonym).is_some();
            let is_missed = self.read.borrow().contains(&name)
                && !self.file.contains(name)
                && self.file.metadata(name).is_none();
            require!(
                !(is_given && is_missed),
                "{op} does not read `{synonym}`; give it as `{name}`"
            );
        }
        let is_loss = op == "softmax_cross_entropy";
        for name in [self.file.names(), unread.clone()].concat() {
            let is_tensor = self.file.contains(&name);
            let is_of_loss = name == "w" || LOSS_WORDS.iter().any(|word| name.contains(word));
            let matters = is_tensor && OPERANDS.contains(&&name[..]) || is_loss && is_of_loss;
            let is_unset =
                self.file.metadata(&name).is_some_and(|text| text.eq_ignore_ascii_case("none"));
            let matters = matters && (is_tensor || !is_unset);
            let kind = if is_tensor { "tensor" } else { "metadata" };
            require!(
                !matters || self.read.borrow().contains(&&name[..]),
                "{op} cannot apply the {kind} `{name:.40}`; leave it out for the result without it"
            );
        }
        if !unread.is_empty() {
            output::note(format_args!("Ignoring what {op} does not read: {}", some_of(&unread)));
        }
        Ok(())
    }

    fn dense<T: Element>(&self) -> Result<Results<T>> {
        let (x, w, b) = (self.tensor("x")?, self.tensor("w")?, self.optional("b")?);
        let layer = Dense::new(&w).bias(&b).activation(self.activation()?);
        let y = layer.forward(&x)?;
        let gradients = self.optional("dy")?.map(|dy| layer.backward(&x, &y, &dy)).transpose()?;
        Ok(layer_results(y, gradients))
    }

    fn conv<T: Element>(&self) -> Result<Results<T>> {
        let (x, w, b) = (self.tensor("x")?, self.tensor("w")?, self.optional("b")?);
        let layer = self.configure(Conv2d::new(&w), &w)?.bias(&b).activation(self.activation()?);
        let y = layer.forward(&x)?;
        let gradients = self.optional("dy")?.map(|dy| layer.backward(&x, &y, &dy)).transpose()?;
        Ok(layer_results(y, gradients))
    }

    fn separable<T: Element>(&self) -> Result<Results<T>> {
        let (x, w_dw, b_dw) = (self.tensor("x")?, self.tensor("w_dw")?, self.optional("b_dw")?);
        let (shape, b_pw) = (self.file.shape("w_pw")?, self.optional("b_pw")?);
        require!(
            matches!(shape, [_, _] | [_, _, 1, 1]),
            "`w_pw` has shape {shape:?}, but must be [outputs, channels, 1, 1]"
        );
        let w_pw = self.tensor("w_pw")?.reshape(&shape[..2])?;
        let layer = Separable::new(
            self.configure(Conv2d::depthwise(&w_dw), &w_dw)?.bias(&b_dw),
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

    fn pool<T: Element>(&self, new: fn([usize; 2]) -> Pool2d) -> Result<Results<T>> {
        let Some(size) = self.setting("kernel", sizes::pair)? else {
            return Err(self.file.error("has no metadata `kernel`, the size of the pool's window"));
        };
        let x = self.tensor("x")?;
        let WindowOptions { stride, padding, dilation } = self.window(size, size)?;
        let pool =
            new(size).layout(Layout::Nchw).stride(stride).padding(padding).dilation(dilation);
        let mut results = vec![("y", pool.forward(&x)?)];
        if let Some(dy) = self.optional("dy")? {
            results.push(("dx", pool.backward(&x, &dy)?));
        }
        Ok(results)
    }

    fn cross_entropy<T: Element>(&self) -> Result<Results<T>> {
        self.read.borrow_mut().push("labels");
        let Stored { shape, values } = self.file.integers("labels")?;
        require!(shape.len() <= 1, "`labels` has shape {shape:?}, but must be [batch]");
        let class = |label: i64| {
            let refusal = |_| {
                self.file.error(format!(
                    "`labels` holds {label}, which is no class; `ignore_index` is not supported"
                ))
            };
            u32::try_from(label).map_err(refusal)
        };
        let labels = values.into_iter().map(class).collect::<Result<Vec<_>>>()?;
        // A class that no sample has can be ignored at no cost.
        let index = |text: &str| text.trim().parse::<u32>().ok();
        if let Some(ignored) = self.file.metadata("ignore_index").and_then(index) {
            require!(
                !labels.contains(&ignored),
                "`ignore_index` is not supported; leave out the rows with the label {ignored}"
            );
            self.read.borrow_mut().push("ignore_index");
        }
        // The gradient is that for a `dy` of one.
        if self.file.reals::<f64>("dy").is_ok_and(|dy| dy.values == [1.0]) {
            self.read.borrow_mut().push("dy");
        }
        let result = cross_entropy(&self.tensor("x")?, &labels)?;
        let loss = Tensor::from_slice(self.device, &[1], &[T::nearest_to(result.loss)])?;
        Ok(vec![("loss", loss), ("dx", result.gradient)])
    }

    fn configure<'a, T: Element>(
        &self,
        layer: Conv2d<'a, T>,
        w: &Tensor<T>,
    ) -> Result<Conv2d<'a, T>> {
        let WindowOptions { stride, padding, dilation } = self.window(sides(w), [1, 1])?;
        let layer = layer
            .layout(Layout::Nchw)
            .stride(stride)
            .padding(padding)
            .dilation(dilation)
            .flipped(self.switch("flip")?);
        let count = |text: &str| text.trim().parse().map_err(|_| "expected a whole number");
        Ok(self.setting("groups", count)?.map_or(layer, |groups| layer.groups(groups)))
    }

    fn window(&self, taps: [usize; 2], default_stride: [usize; 2]) -> Result<WindowOptions> {
        let stride = self.setting("stride", sizes::pair)?.unwrap_or(default_stride);
        let dilation = self.setting("dilation", sizes::pair)?.unwrap_or([1, 1]);
        let padding = self.setting("padding", sizes::padding)?.unwrap_or(Padding::Even([0, 0]));
        if padding == Padding::Same && same_is_lopsided(taps, dilation) {
            output::note(
                "With this even filter, `same` puts the odd zero before the image. PyTorch puts it \
                 after; for that, set `padding` to same-upper",
            );
        }
        Ok(WindowOptions { stride, padding, dilation })
    }

    fn activation(&self) -> Result<Activation> {
        let has_relu = self.switch("relu")?;
        if self.file.metadata("activation").is_some_and(|name| name.eq_ignore_ascii_case("relu")) {
            require!(has_relu, "`activation` is not read; set `relu` to true");
            self.read.borrow_mut().push("activation");
        }
        Ok(if has_relu { Activation::Relu } else { Activation::Identity })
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

    fn tensor<T: Element>(&self, name: &'static str) -> Result<Tensor<T>> {
        self.read.borrow_mut().push(name);
        let Stored { shape, values } = self.file.reals::<T::Computed>(name)?;
        let values =
            memory::collect(values.into_iter().map(|value| T::nearest_to(value.widened())))?;
        require!(!values.is_empty(), "`{name}` of shape {shape:?} is empty");
        Tensor::from_slice(self.device, &shape, &values)
    }

    fn optional<T: Element>(&self, name: &'static str) -> Result<Option<Tensor<T>>> {
        self.read.borrow_mut().push(name);
        self.file.contains(name).then(|| self.tensor(name)).transpose()
    }
}

/// The height and width of filters. A tensor that has none is refused later.
fn sides<T: Element>(tensor: &Tensor<T>) -> [usize; 2] {
    tensor.shape().last_chunk().copied().unwrap_or([1, 1])
}

fn layer_results<T: Element>(y: Tensor<T>, gradients: Option<Gradients<T>>) -> Results<T> {
    let mut results = vec![("y", y)];
    if let Some(Gradients { input, weight, bias }) = gradients {
        results.extend([("dx", input), ("dw", weight)]);
        results.extend(bias.map(|db| ("db", db)));
    }
    results
}
