//! `predict`: the likeliest classes of each input.

use std::mem;
use std::ops::ControlFlow;
use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use super::model_flags::ModelFlags;
use super::options::Options;
use super::output::{self, printable};
use super::{answers, interrupt};
use crate::error::require;
use crate::files::has_extension;
use crate::files::inputs::{Batches, Input, Inputs, none_readable};
use crate::files::overwrite::{self, Contents};
use crate::files::tensors::TensorStream;
use crate::geometry::element_count;
use crate::nn::{Model, class_probabilities, ranking};
use crate::real::widened;
use crate::{Device, Real, Result};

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
    /// Pictures, folders of them, or data sets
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
        let mut inputs = Inputs::list(&self.inputs, &model, false)?;
        inputs.notes.iter().for_each(output::note);
        if let Some(out) = &self.out {
            inputs.files.extend(self.model.files(&self.path));
            inputs.files.extend_from_slice(&self.inputs);
            overwrite::check(out, Contents::Results, &inputs.files)?;
            require!(has_extension(out, &["safetensors"]), "--out must end in .safetensors");
            element_count("the logits", &[inputs.samples.len(), model.output_shape().elements()])?;
        }
        let is_f64 = answers::inputs_need_f64(&device, &model, &inputs);
        let run = if is_f64 { Self::run_in::<f64> } else { Self::run_in::<f32> };
        run(&self, &device, &model, inputs, options.json)
    }

    fn run_in<T: Real>(
        &self,
        device: &Device,
        model: &Model,
        mut inputs: Inputs,
        as_one_value: bool,
    ) -> Result<()> {
        let mut failures = mem::take(&mut inputs.failures);
        let all = Vec::from_iter(&inputs.samples);
        let file = self.out.as_deref().map(|out| {
            // Ctrl-C must leave no draft behind.
            interrupt::defer();
            let names = (all.iter().map(|input| input.name.as_str()), all.len());
            TensorStream::create::<T>(
                out,
                &[("logits", &model.output_dimensions())],
                &[],
                &[],
                names,
            )
        });
        let (mut file, mut lines) = (file.transpose()?, vec![]);
        file.iter().filter_map(TensorStream::note).for_each(output::note);
        let mut batches = Batches::new(&inputs, &all, model, usize::MAX);
        answers::logits_of(device, model, &mut batches, |inputs: &[&Input], logits: &[T]| {
            let names = Vec::from_iter(inputs.iter().map(|input| input.name.as_str()));
            for (name, logits) in names.iter().zip(logits.chunks_exact(logits.len() / names.len()))
            {
                let best = likeliest(&widened(logits), self.top as usize, model);
                if !(best[0].probability.unwrap_or(0.0) + best[0].logit).is_finite() {
                    let result = format!("a logit of {} is not finite", printable(name));
                    return Err(answers::not_finite(result, model));
                }
                lines.push(match as_one_value {
                    true => as_json(name, &best, model).to_string(),
                    false => as_line(name, &best, model),
                });
            }
            file.as_mut().map(|file| file.add(&names, &[logits], &[])).transpose()?;
            Ok(ControlFlow::Continue(()))
        })?;
        if interrupt::requested() {
            return Ok(());
        }
        batches.note().iter().for_each(output::note);
        failures.extend(batches.failures);
        if lines.is_empty() {
            return Err(none_readable(failures));
        }
        file.map(TensorStream::finish).transpose()?;
        output::print(if as_one_value {
            format!("[{}]", lines.join(","))
        } else {
            lines.join("\n")
        })?;
        answers::require_all_read(failures)
    }
}

fn likeliest(logits: &[f64], top: usize, model: &Model) -> Vec<Guess> {
    let (logits, shares) = match *logits {
        [only] if model.is_binary() => (&[-only, only][..], Some(model.binary_probabilities(only))),
        _ => (logits, class_probabilities(logits)),
    };
    let guess = |class: usize| Guess {
        class,
        logit: logits[class],
        probability: shares.as_ref().map(|shares| shares[class]),
    };
    let scores = shares.as_deref().filter(|_| model.is_binary()).unwrap_or(logits);
    ranking(scores, top).into_iter().map(guess).collect()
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
