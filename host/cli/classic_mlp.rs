//! `-train`, `-train-increment` and `-test`: one fixed MLP, with fixed file names and printed lines.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;

use super::options::Options;
use super::{answers, interrupt, output};
use crate::error::require;
use crate::files::data::{self, Part, Wanted};
use crate::files::model::mlp_text;
use crate::files::overwrite::{self, Contents};
use crate::nn::{Dataset, Init, Method, Model, Recipe, Schedule, Shape, Trainer};
use crate::{Device, Precision, Real, Result};

const TRAINING_FILE: &str = "mnist_train.csv";
const TEST_FILE: &str = "mnist_test.csv";
const ROWS: usize = 10_000;
const BATCH: usize = 3000;
const RATE: f64 = 0.09;

#[derive(Args)]
#[command(after_help = "Example:\n  warpsmith -train 100 weights.txt")]
pub struct Start {
    /// How many epochs to train
    epochs: u32,
    /// The weights file to write
    weights: PathBuf,
}

#[derive(Args)]
#[command(after_help = "Example:\n  warpsmith -train-increment 101 200 weights.txt better.txt")]
pub struct Increment {
    /// The number of the first epoch to train
    first: u32,
    /// The number of the last
    last: u32,
    /// The weights file to start from
    #[arg(value_name = "IN")]
    source: PathBuf,
    /// The weights file to write
    #[arg(value_name = "OUT")]
    target: PathBuf,
}

#[derive(Args)]
#[command(after_help = "Example:\n  warpsmith -test weights.txt")]
pub struct Test {
    /// The weights file to score
    weights: PathBuf,
}

impl Start {
    pub fn run(self, options: &Options) -> Result<()> {
        let mut model = Model::sequential(Shape::new(1, 28, 28), mlp_text::LAYERS)?;
        model.initialize(Init::Lecun, 1)?;
        train(model, [1, self.epochs], &self.weights, options)
    }
}

impl Increment {
    pub fn run(self, options: &Options) -> Result<()> {
        let Self { first, last, source, target } = self;
        require!(first <= last, "the first epoch, {first}, comes after the last, {last}");
        train(mlp_text::read(&source)?, [first, last], &target, options)
    }
}

impl Test {
    pub fn run(self, options: &Options) -> Result<()> {
        let device = options.open_device()?;
        let model = mlp_text::read(&self.weights)?;
        let score = answers::score(&device, &model, read_rows(TEST_FILE, &model)?, &mut |_| {})?;
        let accuracy = score.accuracy();
        let json = json!({ "accuracy": accuracy, "samples": score.samples });
        options.report(json, format_args!("Test Accuracy: {accuracy:.6}"))
    }
}

fn read_rows(name: &str, model: &Model) -> Result<Dataset> {
    let mut loaded = data::read(Path::new(name), Part::Training, Wanted::by(model))?;
    loaded.notes.iter().for_each(output::note);
    if loaded.data.sample_count() > ROWS {
        output::note(format_args!("Using the first {ROWS} rows of {name}"));
        loaded.data.truncate(ROWS);
    }
    Ok(loaded.data)
}

fn train(mut model: Model, epochs: [u32; 2], out: &Path, options: &Options) -> Result<()> {
    let device = options.open_device()?;
    overwrite::check(out, Contents::Model, &[TRAINING_FILE.into(), TEST_FILE.into()])?;
    // A softmax of sigmoids never passes 0.23, so the loss is taken before the last sigmoid.
    model.remove(model.nodes.len() - 1);
    let data = read_rows(TRAINING_FILE, &model)?;
    let mut lines = vec![];
    let mut after_epoch = |epoch: u32, loss: f64| {
        let loss = loss / model.output_shape().elements() as f64;
        lines.push(json!({ "epoch": epoch, "loss": loss }));
        if options.json {
            Ok(())
        } else {
            output::print(format_args!("Epoch {epoch:3}, loss={loss:.6}"))
        }
    };
    let run = if device.precision() == Precision::F64 { run::<f64> } else { run::<f32> };
    mlp_text::write(out, &run(&device, &model, data, epochs, &mut after_epoch)?)?;
    if options.json { output::print(json!({ "epochs": lines })) } else { Ok(()) }
}

fn run<T: Real>(
    device: &Device,
    model: &Model,
    data: Dataset,
    [first, last]: [u32; 2],
    after_epoch: &mut dyn FnMut(u32, f64) -> Result<()>,
) -> Result<Model> {
    let recipe = Recipe {
        epochs: last as usize + 1,
        batch: BATCH,
        method: Method::Sgd,
        rate: RATE,
        schedule: Schedule::Constant,
        ..Recipe::for_samples(ROWS)
    };
    let mut trainer = Trainer::<T>::new(device, model, data, &recipe)?;
    // An epoch's number decides its shuffle, so an increment continues a run.
    trainer.skip_to(first as usize * trainer.steps_per_epoch())?;
    interrupt::defer();
    for epoch in (first..=last).take_while(|_| !interrupt::requested()) {
        after_epoch(epoch, trainer.run_epoch()?.loss)?;
    }
    trainer.network().to_model()
}
