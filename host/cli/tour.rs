//! `warpsmith` alone: every demo, then a network that learns the built-in digits and explains one.

use std::time::Instant;

use serde_json::{Value, json};

use super::options::Options;
use super::{demo, explain};
use crate::files::data::{DIGITS, Part};
use crate::files::inputs::Inputs;
use crate::nn::{Dataset, Exam, Init, Model, Recipe, Resident, Trainer};
use crate::{Device, DeviceKind, Error, Precision, Real, Result};

/// Small enough to train in a few seconds on two CPU cores.
const LAYERS: &str = "conv:16:k5:s2:p2,relu,conv:32:k3:s2:p1,relu,flatten,dense:64,relu,dense:10";
const EPOCHS: usize = 5;

pub fn run(options: &Options) -> Result<()> {
    let device = options.open_device_or(DeviceKind::Emulator)?;
    let demos = demo::run_all(&device, options)?;
    demo::all_passed(&demos)?;

    // The emulator would train for many minutes.
    let device = match device.kind() {
        DeviceKind::Emulator => Device::cpu().with_precision(device.precision()),
        _ => device,
    };
    let (training, model) = match device.precision() {
        Precision::F64 => train::<f64>(&device, options)?,
        _ => train::<f32>(&device, options)?,
    };
    let explanation = explain_a_digit(&device, &model, options)?;
    let next = "\nNext: warpsmith train --data digits --test digits --model cnn --out cnn.safetensors\n  \
                or: warpsmith --help";
    options
        .report(json!({ "demos": demos, "training": training, "explanation": explanation }), next)
}

fn train<T: Real>(device: &Device, options: &Options) -> Result<(Value, Model)> {
    let data = Dataset::load(DIGITS, Part::Training, None)?;
    let (samples, place) = (data.sample_count(), device.kind());
    let recipe = Recipe { epochs: EPOCHS, ..Recipe::for_samples(samples) };
    let mut model = Model::sequential(data.shape(), LAYERS)?;
    model.initialize(Init::default(), recipe.seed)?;
    options.say(format_args!(
        "\nTraining on {place}, with {samples} built-in MNIST digits: {LAYERS}"
    ))?;

    let mut trainer = Trainer::<T>::new(device, &model, data, &recipe)?;
    let (start, mut loss) = (Instant::now(), f64::NAN);
    for epoch in 1..=EPOCHS {
        loss = trainer.run_epoch()?.loss;
        options.say(format_args!("epoch {epoch}/{EPOCHS}: loss {loss:.4}"))?;
    }
    let seconds = start.elapsed().as_secs_f64();

    let mut test =
        Resident::new(trainer.network(), Dataset::load(DIGITS, Part::Test, Some(&model))?)?;
    let score = trainer.score(&mut Exam::whole(trainer.network(), &test)?, &mut test)?;
    let (accuracy, unseen) = (score.accuracy(), score.samples);
    options.say(format_args!(
        "After {seconds:.1} s it reads {:.1}% of {unseen} unseen digits",
        100.0 * accuracy
    ))?;
    let summary = json!({
        "device": place.to_string(),
        "layers": LAYERS,
        "loss": loss,
        "seconds": seconds,
        "test_accuracy": accuracy,
    });
    Ok((summary, trainer.network().to_model()?))
}

fn explain_a_digit(device: &Device, model: &Model, options: &Options) -> Result<Value> {
    let mut digits = Inputs::list(&[DIGITS.into()], model, false)?;
    digits.samples.truncate(1);
    // A fixed name could be another user's, in a shared temporary folder.
    let file = tempfile::Builder::new().prefix("warpsmith-").suffix(".png").tempfile();
    let path = file.map_err(|error| Error::file(&std::env::temp_dir(), error))?.into_temp_path();
    let (summary, text) = explain::to_picture(device, model, &digits, &path)?;
    path.keep().map_err(|refusal| Error::file(&refusal.path, refusal.error))?;
    options.say("\nWhy? The pixels that spoke for its answer are red, those against it blue")?;
    options.say(text)?;
    Ok(summary)
}
