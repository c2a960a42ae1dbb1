//! `eval`: accuracy, loss and the confusion matrix.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::answers;
use super::model_flags::ModelFlags;
use super::options::Options;
use super::output::{self, printable};
use crate::Result;
use crate::files::data::{self, Part, Wanted};
use crate::nn::{Model, ranking};

/// With more classes than this, the commonest mistakes are printed in place of the matrix.
const MOST_PRINTED: usize = 32;

/// With more classes than this, `--json` leaves the matrix out.
const MOST_IN_JSON: usize = 1000;

const EXAMPLES: &str = "\
Examples:
  warpsmith eval cnn.safetensors --data digits
  warpsmith eval export.safetensors --layers flatten,dense:10 --input 1x28x28 --data test.csv";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Eval {
    /// The model to score
    #[arg(value_name = "MODEL")]
    path: PathBuf,
    /// The data set; of one with two parts, the test part
    #[arg(long, value_name = "D")]
    data: PathBuf,
    #[command(flatten)]
    model: ModelFlags,
}

/// How many samples had each `(label, prediction)`.
type Confusion = BTreeMap<(usize, usize), usize>;

impl Eval {
    pub fn run(self, options: &Options) -> Result<()> {
        let device = options.open_device()?;
        let mut model = self.model.read(&self.path)?;
        model.split_logit()?;
        let loaded = data::read(&self.data, Part::Test, Wanted::by(&model))?;
        loaded.notes.iter().for_each(output::note);
        let mut labels = loaded.data.labels.clone().into_iter().flatten();
        let mut confusion = Confusion::new();
        let score = answers::score(&device, &model, loaded.data, &mut |logits| {
            let label = labels.next().expect("the reader gives each sample a label") as usize;
            *confusion.entry((label, ranking(logits, 1)[0])).or_default() += 1;
        })?;
        if !score.loss.is_finite() {
            return Err(answers::not_finite(format!("the loss is {}", score.loss), &model));
        }

        let classes = model.output_shape().elements();
        let matrix = (classes <= MOST_IN_JSON).then(|| matrix(&confusion, classes));
        let names = || (0..classes).map(|class| model.class_name(class)).collect::<Vec<_>>();
        let details = match matrix.as_ref().filter(|_| classes <= MOST_PRINTED) {
            Some(matrix) => table(matrix, &names()),
            None => mistakes(&confusion, &model),
        };
        let (accuracy, right, samples) = (score.accuracy(), score.right, score.samples);
        let text = format!(
            "Accuracy {:.2}% ({right} of {samples}), loss {:.4}{details}",
            100.0 * accuracy,
            score.loss
        );
        let json = json!({
            "accuracy": accuracy,
            "loss": score.loss,
            "samples": samples,
            "classes": matrix.is_some().then(names),
            "confusion": matrix,
        });
        options.report(json, text)
    }
}

fn matrix(confusion: &Confusion, classes: usize) -> Vec<Vec<usize>> {
    let mut matrix = vec![vec![0; classes]; classes];
    confusion.iter().for_each(|(&(label, predicted), &count)| matrix[label][predicted] = count);
    matrix
}

fn table(matrix: &[Vec<usize>], names: &[String]) -> String {
    // Names would make columns too wide, so columns are numbered and rows have both.
    let titles: Vec<String> = (names.iter().enumerate())
        .map(|(class, name)| match name == &class.to_string() {
            true => name.clone(),
            false => format!("{class:>2} {}", printable(name)),
        })
        .collect();
    let margin = titles.iter().map(|title| title.chars().count()).max().unwrap_or(0).min(60);
    let width = matrix.iter().flatten().max().unwrap_or(&0).to_string().len().max(2) + 2;
    let cells = |row: &[usize]| row.iter().map(|n| format!("{n:>width$}")).collect::<String>();

    let mut text = String::from("\n\nConfusion matrix (rows: label, columns: prediction)\n");
    text += &format!("{:margin$}{}    right", "", cells(&Vec::from_iter(0..matrix.len())));
    for (class, (title, row)) in titles.iter().zip(matrix).enumerate() {
        text += &format!("\n{title:margin$.margin$}{}", cells(row));
        if let samples @ 1.. = row.iter().sum::<usize>() {
            text += &format!("{:>8.1}%", 100.0 * row[class] as f64 / samples as f64);
        }
    }
    text
}

fn mistakes(confusion: &Confusion, model: &Model) -> String {
    let mut mistakes: Vec<_> =
        confusion.iter().filter(|((label, given), _)| label != given).collect();
    mistakes.sort_by_key(|&(_, count)| Reverse(count));
    let name = |class| printable(&model.class_name(class));
    let lines: String = (mistakes.into_iter().take(20))
        .map(|(&(label, given), count)| format!("\n{count:>7}  {} as {}", name(label), name(given)))
        .collect();
    if lines.is_empty() { lines } else { format!("\n\nCommonest confusions{lines}") }
}
