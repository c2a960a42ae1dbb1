//! Models: safetensors with PyTorch's keys and layouts, ONNX, and two text formats.

mod config;
pub mod conv_text;
mod graph;
pub mod lists;
mod location;
pub mod mlp_text;
mod mobilenet;
mod onnx;
mod resnet;
mod resnet_keys;
mod saving;
mod sequential;
mod weights;
mod words;

use std::path::Path;

use self::config::Config;
use self::lists::{parse_names, parse_numbers};
use self::weights::Weights;
use super::tensors::TensorFile;
use super::{Parsed, blame, check_version, excerpt, has_extension, refuse, some_of};
use crate::Result;
use crate::nn::{Convolution, Extent, Layer, Model, Pooling, Reading, Shape};

pub use self::location::{companions_of, files_of};
pub use self::resnet::resnet18;
pub use self::saving::contents;

/// Names with these endings promise formats that warpsmith does not write.
pub const FOREIGN_EXTENSIONS: [&str; 4] = ["pt", "pth", "onnx", "gz"];

/// The version of the metadata and keys that [`Model::save`] writes.
const FORMAT_VERSION: u32 = 2;

/// The metadata entry of every model that records how its data is read.
const READING_KEY: &str = "reading";

/// Starts the name of every tensor and metadata entry that a checkpoint adds to a model.
pub(super) const TRAINING_PREFIX: &str = "warpsmith-training/";

/// Supplies or replaces what a model file's metadata says.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Overrides {
    /// The shape of one sample.
    pub input: Option<Shape>,
    /// A list such as `flatten,dense:64,relu,dense:10`.
    pub layers: Option<String>,
    /// Subtracted from pixels after their division by 255: one value, or one for each channel.
    pub mean: Option<Vec<f64>>,
    /// Then divides them.
    pub std: Option<Vec<f64>>,
    /// A name for each output.
    pub classes: Option<Vec<String>>,
    /// Whether batch norms stay layers of their own, as training needs. Otherwise they are
    /// [folded](Model::fold_batch_norms).
    pub keep_batch_norms: bool,
    /// The modules that make up the network, in order; none for all.
    pub(crate) modules: Vec<String>,
    /// Entries for [`Reading::set`].
    pub(crate) reading: Vec<(&'static str, String)>,
}

/// The kinds of file that hold a model.
enum Format {
    Safetensors,
    Onnx,
    MlpText,
    ConvText,
}

impl Format {
    /// The kind of an existing file, by how it starts. ONNX has no mark, so there the name decides.
    fn of(path: &Path) -> Self {
        if has_extension(path, &["onnx"]) {
            return Self::Onnx;
        }
        let first =
            words::Words::open(path).and_then(|mut words| words.word("").map(<[u8]>::to_vec));
        match first.as_deref() {
            Ok(word) if word.eq_ignore_ascii_case(b"conv") => Self::ConvText,
            Ok(word) if word.len() > 1 && word.iter().all(u8::is_ascii_digit) => Self::MlpText,
            _ => Self::Safetensors,
        }
    }
}

/// Reads a model in any format. The notes say what was assumed or left out.
pub fn read(path: &Path, overrides: &Overrides, notes: &mut Vec<String>) -> Result<Model> {
    let path = &location::weights_file(path)?;
    let mut read = || -> Parsed<Model> {
        let as_text = |model| Model { reading: Reading::unstated(true), ..model };
        let mut model = match Format::of(path) {
            Format::Safetensors => read_safetensors(path, overrides, notes)?,
            _ if overrides.layers.is_some() => refuse!("has its own layers; leave --layers out"),
            _ if !overrides.modules.is_empty() => {
                refuse!("has its own layers; leave --modules out")
            }
            Format::Onnx => read_onnx(path, overrides, notes)?,
            Format::MlpText => {
                as_text(mlp_text::parse(words::Words::open(path)?, overrides.input)?)
            }
            Format::ConvText => {
                as_text(conv_text::parse(words::Words::open(path)?, overrides.input)?)
            }
        };
        let Overrides { mean, std, classes, .. } = overrides.clone();
        model.mean = mean.unwrap_or(model.mean);
        model.std = std.unwrap_or(model.std);
        model.classes = classes.unwrap_or(model.classes);
        model.reading.set_flags(&overrides.reading)?;
        if overrides.keep_batch_norms {
            model.check()?
        } else {
            model.fold_batch_norms()?
        }
        Ok(model)
    };
    read().map_err(|cause| blame(path, cause))
}

fn read_safetensors(path: &Path, overrides: &Overrides, notes: &mut Vec<String>) -> Parsed<Model> {
    let file = TensorFile::open(path)?;
    let version = file.metadata("format_version");
    version.map(|version| check_version(path, version, FORMAT_VERSION)).transpose()?;
    // Metadata that is overridden may be wrong, so it is not even parsed.
    let stated = |key, overridden: bool| file.metadata(key).filter(|_| !overridden);
    let is_flag = |key: &str| overrides.reading.iter().any(|&(flag, _)| flag == key);
    let input = stated("input", overrides.input.is_some()).map(str::parse).transpose()?;
    let input = overrides.input.or(input);
    let layers = overrides.layers.as_deref().or(file.metadata("layers"));
    // A file that warpsmith saved is complete, whatever lies beside it.
    let is_own = version.is_some();
    let config = if is_own || layers.is_some() {
        Config::default()
    } else {
        Config::beside(path, false, notes)?
    };
    let mut build = |with_bystanders| -> Parsed<Model> {
        if let (Some(graph), None, Some(input)) = (file.metadata("graph"), layers, input) {
            return graph::read(&mut Weights::as_named(&file), input, graph);
        }
        let mut weights = Weights::of(&file, &overrides.modules, with_bystanders)?;
        let model = match (layers, input) {
            (Some(layers), Some(input)) => sequential::read(&mut weights, input, layers)?,
            (Some(_), None) => {
                refuse!("does not say what its input is; add one such as --input 1x28x28")
            }
            (None, _) if mobilenet::has_its_keys(&weights) => {
                let mut model = mobilenet::read(&mut weights, input, &config)?;
                notes.push("Assuming torchvision's MobileNetV2, whose keys these are".into());
                adopt(&mut model, &config, overrides, notes);
                model
            }
            (None, _) => {
                let head = resnet_keys::standardize(&mut weights)?;
                let head = head.ok_or_else(|| why_unknown(&file, &weights, &config))?;
                if !is_own {
                    resnet::check_not_antialiased(path, &config)?;
                }
                config.check_plain()?;
                let mut model = resnet::read(&mut weights, &head, input, &config)?;
                if !is_own && config.architecture.is_none() {
                    notes.push(resnet::assumption(&model));
                }
                adopt(&mut model, &config, overrides, notes);
                model
            }
        };
        if !weights.left_over.is_empty() {
            notes.push(format!(
                "Left out what is no part of the network: {}",
                some_of(&weights.left_over)
            ));
        }
        Ok(model)
    };
    // A module with a name such as `metric_fc` may be part of the network after all.
    let has_bystanders = file.names().iter().any(|name| weights::is_bystander(name));
    let mut model = match build(false) {
        Err(cause) if has_bystanders => build(true).map_err(|_| cause)?,
        built => built?,
    };
    if !is_own || overrides.layers.is_some() {
        notes.extend(padding_note(&model));
    }
    model.reading = Reading::unstated(is_own && file.metadata(READING_KEY).is_none());
    config.apply(&mut model.reading, is_flag)?;
    for key in Reading::KEYS {
        stated(key, is_flag(key)).map(|text| model.reading.set(key, text)).transpose()?;
    }
    if let Some(mean) = stated("mean", overrides.mean.is_some()) {
        model.mean = parse_numbers(mean)?;
    }
    if let Some(std) = stated("std", overrides.std.is_some()) {
        model.std = parse_numbers(std)?;
    }
    if let Some(classes) = stated("classes", overrides.classes.is_some()) {
        model.classes = parse_names(classes);
    }
    Ok(model)
}

fn read_onnx(path: &Path, overrides: &Overrides, notes: &mut Vec<String>) -> Parsed<Model> {
    let config = Config::beside(path, true, notes)?;
    let mut model = onnx::read(path, overrides, config.sides, notes)?;
    let is_colour = model.input.channels == 3 && model.input.pixels() > 1;
    if is_colour {
        resnet::assume_imagenet(&mut model);
    }
    // As `(x − mean) / std` does in `forward`, after which ImageNet's would be applied twice.
    let scales_its_input =
        model.nodes.first().is_some_and(|node| matches!(node.layer, Layer::Scale(_)));
    if scales_its_input {
        (model.mean, model.std) = (vec![], vec![]);
    }
    let has_imagenet_s = is_colour && !scales_its_input;
    let lacks = |given: [&Option<Vec<f64>>; 2]| given.iter().all(|given| given.is_none());
    let assumed = [
        (
            lacks([&overrides.mean, &config.mean]),
            if has_imagenet_s { "ImageNet's mean" } else { "a mean of 0" },
        ),
        (
            lacks([&overrides.std, &config.std]),
            if has_imagenet_s { "ImageNet's std" } else { "a std of 1" },
        ),
        (
            !model.classes.is_empty() && overrides.classes.is_none() && config.classes.is_none(),
            "ImageNet's classes",
        ),
    ];
    let assumed = Vec::from_iter(assumed.iter().filter(|(is, _)| *is).map(|(_, what)| *what));
    if !assumed.is_empty() {
        notes.push(format!(
            "Assuming what ONNX does not record: {}. --mean, --std and --classes, or a config.json \
             beside the model, say otherwise",
            assumed.join(", ")
        ));
    }
    if scales_its_input && lacks([&overrides.std, &config.std]) {
        notes.push(
            "The model scales its input itself, and gets pixels from 0 to 1; for 0 to 255, give \
             --std 0.00392157"
                .into(),
        );
    }
    adopt(&mut model, &config, overrides, notes);
    model.reading = Reading::unstated(false);
    config
        .apply(&mut model.reading, |key| overrides.reading.iter().any(|&(flag, _)| flag == key))?;
    Ok(model)
}

/// Gives a model the normalisation and the class names of its config.
fn adopt(model: &mut Model, config: &Config, overrides: &Overrides, notes: &mut Vec<String>) {
    for (own, stated) in [(&mut model.mean, &config.mean), (&mut model.std, &config.std)] {
        if let Some(stated) = stated {
            *own = resnet::suited(stated.clone(), model.input.channels);
        }
    }
    let names = config.classes.clone().filter(|_| overrides.classes.is_none());
    if let Some(Err(cause)) = names.map(|names| model.set_classes(names)) {
        notes.push(format!("Ignoring the names in the config.json beside the model: {cause}"));
    }
}

/// Why tensors that are not a ResNet's cannot be run as they are, and what would help.
fn why_unknown(file: &TensorFile, weights: &Weights, config: &Config) -> String {
    const SUPPORTED: &str = "From safetensors, warpsmith runs plain ResNets, MobileNetV2 and chains of \
                             layers; export any other network with torch.onnx.export";
    if file.contains("x") {
        return "holds samples, not a model; the model comes first on the command line".into();
    }
    let named = config
        .architecture
        .as_ref()
        .map(|name| format!("the config.json beside it says {}", excerpt(name.as_bytes())));
    match (sequential::obstacle(weights), named) {
        (Some(cause), _) => format!("cannot be run: {cause}. {SUPPORTED}"),
        (None, named) => format!(
            "does not list its layers, and is not a ResNet{}. {SUPPORTED}. If it is such a chain, \
             without branches, add --layers and --input, such as --layers \
             flatten,dense:64,relu,dense:10 --input 1x28x28",
            named.map(|named| format!(": {named}")).unwrap_or_default()
        ),
    }
}

/// A note if a layer's `psame` is not what PyTorch means by `same`.
pub fn padding_note(model: &Model) -> Option<String> {
    let node = model.nodes.iter().find(|node| match node.layer {
        Layer::Conv(Convolution { window, .. })
        | Layer::Pool(Pooling { extent: Extent::Sliding { window, .. }, .. }) => {
            window.pads_unlike_pytorch()
        }
        _ => false,
    })?;
    Some(format!(
        "`{}` puts the odd zero before the image. PyTorch's `same` puts it after; for that, write \
         psame-upper",
        node.layer
    ))
}

impl Model {
    /// Reads a model file, safetensors, ONNX or one of the two text formats, or the folder that
    /// timm or transformers saved. A ResNet or an ONNX file takes its settings from the
    /// `config.json` beside it.
    pub fn load(path: impl AsRef<Path>, overrides: &Overrides) -> Result<Self> {
        read(path.as_ref(), overrides, &mut vec![])
    }

    /// Writes the model as safetensors. The file is replaced whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        contents(self)?.write(path.as_ref())
    }
}
