//! `explain`: maps of what spoke for and against a class.

mod bounds;
mod choice;
mod destination;
mod job;
mod preview;
mod report;
mod rule_flags;

use std::mem;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::Value;

use self::destination::Kind;
use self::job::Job;
use self::report::Report;
use self::rule_flags::RuleFlags;
use super::model_flags::ModelFlags;
use super::options::{Options, for_relevance};
use super::{answers, interrupt, output};
use crate::error::require;
use crate::explain::{Aim, Composite, Questions};
use crate::files::inputs::Inputs;
use crate::files::overwrite::{self, Contents};
use crate::nn::Model;
use crate::{Device, Result};

const EXAMPLES: &str = "\
Examples:
  warpsmith explain cnn.safetensors digits --limit 8 --out why.png
  warpsmith explain resnet18.safetensors cat.jpg --out why.html
  warpsmith explain resnet18.safetensors photos/ --rule epsilon-gamma-box --out maps/
  warpsmith explain pets.safetensors val/ --only-mistakes --target label,predicted --out wrong.png
  warpsmith explain cnn.safetensors 7.png --target 7 --target 1 --rule conv=gamma:0.5,first=box
  warpsmith explain cnn.safetensors digits --limit 200 --evaluate";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Explain {
    /// A safetensors or ONNX model, a ResNet of timm, torchvision or transformers, or its folder
    #[arg(value_name = "MODEL")]
    model_file: PathBuf,
    /// Pictures, folders of them, or data sets
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// A .png, a .html page, raw values as .safetensors, or a folder for one picture per input
    #[arg(long, value_name = "F")]
    out: Option<PathBuf>,
    /// Explain only the first N inputs [default: 64 for a .png, 16 for a page, else all]
    #[arg(long, value_name = "N")]
    limit: Option<std::num::NonZeroUsize>,
    /// Explain only the inputs whose predicted class is not their label
    #[arg(long)]
    only_mistakes: bool,
    /// Remove pixels in order of relevance, and report how fast the score falls
    #[arg(long)]
    evaluate: bool,
    /// Draw the first maps as text even if the output is not a terminal
    #[arg(long)]
    preview: bool,
    #[command(flatten)]
    rule_flags: RuleFlags,
    #[command(flatten)]
    model: ModelFlags,
}

impl Explain {
    pub fn run(&self, options: &Options) -> Result<()> {
        let kind = Kind::of(self.out.as_deref())?;
        let model = self.model.read(&self.model_file)?;
        require!(
            !self.evaluate || model.output_shape().elements() > 1,
            "--evaluate follows a class's probability, which a model with one output does not give"
        );
        let questions = Questions {
            rules: self.rule_flags.rules(&model, kind == Kind::Page)?,
            targets: self.rule_flags.targets(&model)?,
            accounts: kind == Kind::Page,
            evaluate: self.evaluate,
        };
        let needs_labels = match self.only_mistakes {
            true => Some("--only-mistakes"),
            false => questions.targets.contains(&Aim::Label).then_some("--target label"),
        };
        let mut inputs = Inputs::list(&self.inputs, &model, needs_labels.is_some())?;
        inputs.notes.iter().for_each(output::note);
        if self.out.is_some() {
            inputs.files.extend(self.model.files(&self.model_file));
        }
        let out = self.out.as_deref().unwrap_or(Path::new(""));
        if kind.is_one_file() {
            overwrite::check(out, Contents::Results, &inputs.files)?;
        }
        let mut failures = mem::take(&mut inputs.failures);
        let all = match needs_labels {
            Some(flag) => choice::labelled(&inputs, &model, flag)?,
            None => inputs.samples.iter().collect(),
        };

        let device = for_relevance(&options.open_device()?);
        let asked = self.limit.map(usize::from);
        let chosen = if self.only_mistakes {
            let is_f64 = answers::inputs_need_f64(&device, &model, &inputs);
            let find = if is_f64 { choice::mistakes::<f64> } else { choice::mistakes::<f32> };
            &find(&device, &model, (&inputs, &all), asked.unwrap_or(usize::MAX), &mut failures)?
        } else {
            &all
        };
        let limit = asked.unwrap_or(kind.usual_limit());
        if asked.is_none() && limit < chosen.len() {
            output::note(format_args!(
                "Explaining the first {limit} of {} inputs; --limit changes that, and a folder as \
                 --out takes them all",
                chosen.len()
            ));
        }
        let report = Report::new(&model, &questions, self.preview, options.json);
        let title = &self.model_file.display().to_string();
        let job =
            Job { model: &model, questions, inputs: &inputs, chosen, limit, kind, out, title };
        let (json, text) = job.run(&device, report, &mut failures)?;
        if !interrupt::requested() {
            options.report(json, text)?;
        }
        answers::require_all_read(failures)
    }
}

/// Explains a model's answer for `inputs` by its default rule, and writes the picture to `out`.
/// Returns the result as JSON and as text.
pub fn to_picture(
    device: &Device,
    model: &Model,
    inputs: &Inputs,
    out: &Path,
) -> Result<(Value, String)> {
    let rule = Composite::suited_to(model);
    let rules = vec![(rule.to_owned(), rule.parse()?)];
    let questions =
        Questions { rules, targets: vec![Aim::Predicted], accounts: false, evaluate: false };
    let (report, chosen) =
        (Report::new(model, &questions, false, false), &Vec::from_iter(&inputs.samples));
    let job = Job {
        model,
        questions,
        inputs,
        chosen,
        limit: usize::MAX,
        kind: Kind::Picture,
        out,
        title: "",
    };
    job.run(device, report, &mut vec![])
}
