//! `predict`: the likeliest classes of each input.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use super::answers;
use super::model_flags::ModelFlags;
use super::options::Options;
use super::output::{self, printable};
use crate::Result;
use crate::error::require;
use crate::files::has_extension;
use crate::files::inputs::{self, Inputs};
use crate::files::overwrite::{self, Contents};
use crate::files::tensors::TensorWriter;
use crate::geometry::element_count;
use crate::nn::{Model, class_probabilities, ranking};

const EXAMPLES: &str = "\
Examples:
  warpsmith predict resnet18.safetensors cat.jpg photos/
  warpsmith predict cnn.safetensors unlabelled.csv --top 1 --out logits.safetensors";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Predict {
    /// The model to ask
    #[arg(value_name = "MODEL")]
    path: PathBuf,
    /// PNG or JPEG pictures, folders of them, or data sets
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// How many classes to list for each input
    #[arg(long, value_name = "K", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    /// Also write every logit, as the tensor `logits`
    #[arg(long, value_name = "F.safetensors")]
    out: Option<PathBuf>,
    #[command(flatten)]
    model: ModelFlags,
}

/// One of the likeliest classes of a sample.
struct Guess {
    class: usize,
    logit: f64,
    probability: Option<f64>,
}

impl Predict {
    pub fn run(self, options: &Options) -> Result<()> {
        let device = options.open_device()?;
        let model = self.model.read(&self.path)?;
        let Inputs { data, names, mut files, notes, failures } =
            inputs::read(&self.inputs, &model)?;
        notes.iter().for_each(output::note);
        let shape = [vec![names.len()], model.output_dimensions()].concat();
        if let Some(out) = &self.out {
            files.extend(self.model.files(&self.path));
            files.extend_from_slice(&self.inputs);
            overwrite::check(out, Contents::Results, &files)?;
            require!(has_extension(out, &["safetensors"]), "--out must end in .safetensors");
            element_count("the logits", &shape)?;
        }

        let is_f64 = answers::needs_f64(&device, &model, &data);
        let (mut guesses, mut all_logits) = (vec![], vec![]);
        answers::score(&device, &model, data, &mut |logits| {
            let shares = class_probabilities(logits);
            let best = ranking(logits, self.top as usize).into_iter();
            guesses.push(Vec::from_iter(best.map(|class| Guess {
                class,
                logit: logits[class],
                probability: shares.as_ref().map(|shares| shares[class]),
            })));
            if self.out.is_some() {
                all_logits.extend_from_slice(logits);
            }
        })?;
        let is_finite = |guess: &Guess| guess.probability.unwrap_or(guess.logit).is_finite();
        if let Some(sample) = guesses.iter().position(|best| !is_finite(&best[0])) {
            let name = printable(&names[sample]);
            return Err(answers::not_finite(format!("a logit of {name} is not finite"), &model));
        }
        if let Some(out) = &self.out {
            TensorWriter::default()
                .in_precision(is_f64, "logits", &shape, all_logits)
                .write(out)?;
        }

        let samples = names.iter().zip(&guesses);
        if options.json {
            output::print(Value::from_iter(
                samples.map(|(name, best)| as_json(name, best, &model)),
            ))?;
        } else {
            let lines: Vec<String> =
                samples.map(|(name, best)| as_line(name, best, &model)).collect();
            output::print(lines.join("\n"))?;
        }
        answers::require_all_read(&failures)
    }
}

fn as_json(name: &str, best: &[Guess], model: &Model) -> Value {
    let entry = |&Guess { class, logit, probability }: &Guess| {
        let name = model.class_name(class);
        json!({ "class": class, "name": name, "logit": logit, "probability": probability })
    };
    json!({ "input": name, "top": Value::from_iter(best.iter().map(entry)) })
}

fn as_line(name: &str, best: &[Guess], model: &Model) -> String {
    let entry = |guess: &Guess| match guess.probability {
        Some(share) => format!("{} ({:.1}%)", model.class_name(guess.class), 100.0 * share),
        None => format!("output {:.4}", guess.logit),
    };
    printable(&format!("{name}: {}", best.iter().map(entry).collect::<Vec<_>>().join(", ")))
}
