//! `convert`: from ONNX to safetensors, and between a model and the two text formats.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::model_flags::{ModelFlags, read_aloud};
use super::options::Options;
use super::output;
use crate::error::require;
use crate::files::has_extension;
use crate::files::model::{FOREIGN_EXTENSIONS, Overrides, conv_text, mlp_text};
use crate::files::overwrite::{self, Contents};
use crate::nn::Layer;
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  warpsmith convert weights.txt mlp.safetensors
  warpsmith convert layer.txt layer.safetensors --input 3x32x32
  warpsmith convert mlp.safetensors weights.txt";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Convert {
    /// A safetensors or ONNX model, an MLP weights file, or convolution layers as text
    #[arg(value_name = "IN")]
    source: PathBuf,
    /// A model if it ends in .safetensors; otherwise the text format that suits the layers
    #[arg(value_name = "OUT")]
    target: PathBuf,
    #[command(flatten)]
    model: ModelFlags,
}

impl Convert {
    pub fn run(self, options: &Options) -> Result<()> {
        let Self { source, target, model } = &self;
        require!(
            !has_extension(target, &FOREIGN_EXTENSIONS),
            "{}: convert writes only .safetensors and plain text",
            target.display()
        );
        overwrite::check(target, Contents::Model, &model.files(source))?;
        let is_safetensors = has_extension(target, &["safetensors"]);
        let model = read_aloud(
            source,
            &Overrides { keep_batch_norms: is_safetensors, ..model.overrides()? },
        )?;
        let format = if is_safetensors {
            model.save(target)?;
            if let Some(tensor) = model.tensor_not_finite() {
                output::note(format_args!("The model's `{tensor}` holds NaN or infinity"));
            }
            "safetensors"
        } else if conv_text::suits(&model) {
            conv_text::write(target, &model)?;
            "convolution layers"
        } else if mlp_text::suits(&model) {
            mlp_text::write(target, &model)?;
            if model.nodes.last().is_some_and(|node| node.layer != Layer::SIGMOID) {
                output::note(
                    "The file's network ends in a sigmoid, which keeps the classes' order",
                );
            }
            "MLP weights"
        } else {
            let layers = model.layer_list().unwrap_or("a network with branches".into());
            let cause = format!(
                "no text format holds {layers}. One holds {} on 784 pixels. The other holds \
                 convolutions alone, undilated and ungrouped, with no padding or psame",
                mlp_text::LAYERS
            );
            return Err(Error::file(source, cause));
        };
        let (out, weights) = (target.display().to_string(), model.parameter_count());
        let text = format!("Wrote {out}: {format}, {weights} weights");
        options.report(json!({ "out": out, "format": format, "parameters": weights }), text)
    }
}
