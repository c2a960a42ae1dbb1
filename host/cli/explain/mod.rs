//! `explain`: maps of what spoke for and against a class.

mod destination;
mod preview;
mod report;
mod rule_flags;

use std::path::{Path, PathBuf};

use clap::Args;

use self::destination::{Destination, Kind};
use self::report::Report;
use self::rule_flags::RuleFlags;
use super::answers::{self, needs_f64};
use super::model_flags::ModelFlags;
use super::options::Options;
use super::output::{self, printable};
use crate::error::require;
use crate::explain::{BatchExplainer, Composite, Questions};
use crate::files::inputs::{self, Inputs};
use crate::nn::Model;
use crate::{Device, Result};

const EXAMPLES: &str = "\
Examples:
  warpsmith explain cnn.safetensors digits --limit 8 --out why.png
  warpsmith explain resnet18.safetensors cat.jpg --out why.html
  warpsmith explain resnet18.safetensors photos/ --rule epsilon-gamma-box --out maps/
  warpsmith explain cnn.safetensors 7.png --target 7 --target 1 --rule conv=gamma:0.5,first=box
  warpsmith explain cnn.safetensors digits --limit 200 --evaluate";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Explain {
    /// A model file, or a timm or torchvision ResNet as safetensors
    #[arg(value_name = "MODEL")]
    model_file: PathBuf,
    /// PNG or JPEG pictures, folders of them, or data sets
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// A .png, a .html page, raw values as .safetensors, or a folder for one picture per input
    #[arg(long, value_name = "F")]
    out: Option<PathBuf>,
    /// Explain only the first N inputs [default: 64 for a .png, 16 for a page, else all]
    #[arg(long, value_name = "N")]
    limit: Option<std::num::NonZeroUsize>,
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
        let mut model = self.model.read(&self.model_file)?;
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
        let mut inputs = inputs::read(&self.inputs, &model)?;
        inputs.notes.iter().for_each(output::note);

        inputs.files.extend(self.model.files(&self.model_file));
        let device = options.open_device()?;
        model.is_f64 = needs_f64(&device, &model, &inputs.data);

        let readable = inputs.names.len();
        inputs.names.truncate(self.limit.map_or(kind.usual_limit(), usize::from));
        if self.limit.is_none() && inputs.names.len() < readable {
            let shown = inputs.names.len();
            output::note(format_args!(
                "Explaining the first {shown} of {readable} inputs; --limit changes that, and a \
                 folder as --out takes them all"
            ));
        }
        let title = self.model_file.display().to_string();
        let out = self.out.as_deref().unwrap_or(Path::new(""));
        let destination = Destination::open(kind, out, &title, &model, &inputs, &questions)?;
        let report = Report::new(&model, &questions, self.preview, options.json);
        let (json, text) = explain_all(&device, &model, questions, &inputs, destination, report)?;
        options.report(json, text)?;
        answers::require_all_read(&inputs.failures)
    }
}

/// Explains a model's answer for `inputs` by its default rule, and writes the picture to `out`.
/// Returns the result as JSON and as text.
pub fn to_picture(
    device: &Device,
    model: &Model,
    inputs: &Inputs,
    out: &Path,
) -> Result<(serde_json::Value, String)> {
    let rule = Composite::suited_to(model);
    let rules = vec![(rule.to_owned(), rule.parse()?)];
    let questions = Questions { rules, targets: vec![None], accounts: false, evaluate: false };
    let destination = Destination::open(Kind::Picture, out, "", model, inputs, &questions)?;
    let report = Report::new(model, &questions, false, false);
    explain_all(device, model, questions, inputs, destination, report)
}

/// Explains the inputs that have names, a batch at a time.
fn explain_all(
    device: &Device,
    model: &Model,
    questions: Questions,
    inputs: &Inputs,
    mut destination: Destination,
    mut report: Report,
) -> Result<(serde_json::Value, String)> {
    let mut explainer = BatchExplainer::new(device, model, questions, inputs.names.len())?;
    for (number, names) in inputs.names.chunks(explainer.batch).enumerate() {
        let first = number * explainer.batch;
        let x = inputs.data.normalized(first..first + names.len(), model)?;
        for case in explainer.cases(names, &x)? {
            let maps = case.targets.iter().flat_map(|target| &target.maps);
            if !maps.chain([&case.logits]).flatten().all(|value| value.is_finite()) {
                let result = format!("a logit or a relevance of {} is not finite", case.name);
                return Err(answers::not_finite(printable(&result), model));
            }
            report.add(&case);
            destination.add(case)?;
        }
    }
    let written = destination.close(&explainer.curves)?;
    Ok(report.finish(&explainer.curves, written))
}
