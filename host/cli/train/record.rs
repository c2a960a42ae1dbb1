//! What a run remembers in its checkpoint: its settings, and how each epoch went.

use std::fmt;
use std::path::PathBuf;

use clap::ValueEnum;
use serde_json::{Value, json};

use crate::cli::options::word_for;
use crate::files::{path_from_json, path_to_json};
use crate::nn::{BatchNormMode, Freeze, Init, Recipe};
use crate::{Device, DeviceKind, Precision, Score, Tier};

/// The parts of the data that an epoch is scored on, as they begin the keys of `--json`.
const PREFIXES: [&str; 3] = ["", "validation_", "test_"];

/// The same parts, for people.
pub const PARTS: [&str; 3] = ["training", "validation", "test"];

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub data: PathBuf,
    pub test: Option<PathBuf>,
    pub plot: Option<PathBuf>,
    /// Of the training samples and their labels.
    pub fingerprint: String,
    /// Tells one choice of first weights from another. The first release did not record it.
    pub origin: Option<String>,
    /// The loss before the first step, once it is known.
    pub first_loss: Option<f64>,
    pub recipe: Recipe,
    pub place: Place,
    pub epochs: Vec<Epoch>,
}

/// All about a device that decides the bits of a result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub kind: DeviceKind,
    pub tier: Option<Tier>,
    pub precision: Precision,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epoch {
    /// For each of [`PARTS`] that the run has.
    pub marks: [Option<Mark>; 3],
    pub samples_per_second: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark {
    pub loss: f64,
    pub accuracy: f64,
}

impl From<Score> for Mark {
    fn from(score: Score) -> Self {
        Self { loss: score.loss, accuracy: score.accuracy() }
    }
}

impl Place {
    pub fn of(device: &Device) -> Self {
        Self { kind: device.kind(), tier: device.tier(), precision: device.precision() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let tier = self.tier.map(|tier| format!(" ({tier})")).unwrap_or_default();
        write!(f, "{}{tier} in {}", self.kind, self.precision)
    }
}

impl Epoch {
    pub fn to_json(self) -> Value {
        let mut json = json!({ "samples_per_second": self.samples_per_second });
        for (prefix, mark) in PREFIXES.iter().zip(self.marks) {
            if let Some(Mark { loss, accuracy }) = mark {
                json[format!("{prefix}loss")] = loss.into();
                json[format!("{prefix}accuracy")] = accuracy.into();
            }
        }
        json
    }

    /// The speed, then each part's loss and accuracy; NaN for a part that the run lacks.
    fn to_row(self) -> impl Iterator<Item = f64> {
        let pair = |mark: Option<Mark>| mark.map_or([f64::NAN; 2], |m| [m.loss, m.accuracy]);
        [self.samples_per_second].into_iter().chain(self.marks.into_iter().flat_map(pair))
    }

    fn from_row(row: &[f64; 1 + 2 * PARTS.len()]) -> Self {
        let mark = |part: usize| Mark { loss: row[2 * part + 1], accuracy: row[2 * part + 2] };
        let marks =
            [0, 1, 2].map(|part| Some(mark(part)).filter(|m| (0.0..=1.0).contains(&m.accuracy)));
        Self { marks, samples_per_second: row[0] }
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (prefix, mark) in PREFIXES.iter().zip(self.marks) {
            if let Some(Mark { loss, accuracy }) = mark {
                let part = prefix.replace('_', " ");
                write!(f, "{part}loss {loss:.4}, accuracy {:.2}%; ", 100.0 * accuracy)?;
            }
        }
        write!(f, "{:.0} samples/s", self.samples_per_second)
    }
}

impl Record {
    /// Whether `new` asks for this very run, but for the device and for where files lie.
    pub fn has_settings_of(&self, new: &Self) -> bool {
        let origin = self.origin.clone().unwrap_or_else(|| word_for(Init::default()));
        (&self.fingerprint, &self.recipe, Some(origin))
            == (&new.fingerprint, &new.recipe, new.origin.clone())
            && (&self.test, self.place.precision) == (&new.test, new.place.precision)
    }

    pub fn history(&self) -> Vec<f64> {
        self.epochs.iter().flat_map(|epoch| epoch.to_row()).collect()
    }

    /// All but the history, as JSON.
    pub fn to_text(&self) -> String {
        let Self { recipe, place, .. } = self;
        let text = |path: &PathBuf| path_to_json(path);
        let gpu = if let DeviceKind::Cuda(index) = place.kind { index } else { 0 };
        json!({
            "data": text(&self.data),
            "test": self.test.as_ref().map(text),
            "plot": self.plot.as_ref().map(text),
            "fingerprint": self.fingerprint,
            "origin": self.origin,
            "first_loss": self.first_loss,
            "epochs": recipe.epochs,
            "batch": recipe.batch,
            "seed": recipe.seed,
            "optimizer": word_for(recipe.method),
            "lr": recipe.rate,
            "schedule": word_for(recipe.schedule),
            "weight_decay": recipe.weight_decay,
            "clip": recipe.clip,
            "validation": recipe.validation,
            "label_smoothing": recipe.label_smoothing,
            "batchnorm": word_for(recipe.batch_norm),
            "freeze": match &recipe.freeze {
                Freeze::Through(key) => json!(key),
                other => json!(*other == Freeze::Backbone),
            },
            "flip": recipe.flip,
            "crop": recipe.crop,
            "device": place.kind.to_string(),
            "gpu": gpu,
            "tier": place.tier.map(|tier| tier.to_string()),
            "precision": place.precision.to_string(),
        })
        .to_string()
    }

    pub fn from_parts(text: &str, history: &[f64]) -> Option<Self> {
        let (rows, []) = history.as_chunks() else { return None };
        let json: Value = serde_json::from_str(text).ok()?;
        let path = |key: &str| path_from_json(&json[key]);
        let count = |key: &str| usize::try_from(json[key].as_u64()?).ok();
        let gpu = DeviceKind::Cuda(json["gpu"].as_u64()?.try_into().ok()?);
        let mut kinds = [gpu, DeviceKind::Emulator, DeviceKind::Cpu].into_iter();
        let mut tiers = [Tier::Hopper, Tier::Ampere, Tier::Portable].into_iter();
        let mut precisions = [
            Precision::F32,
            Precision::Ieee,
            Precision::Tf32,
            Precision::F64,
            Precision::Bf16,
            Precision::F16,
        ]
        .into_iter();
        Some(Self {
            data: path("data")?,
            test: path("test"),
            plot: path("plot"),
            fingerprint: json["fingerprint"].as_str()?.into(),
            origin: json["origin"].as_str().map(String::from),
            first_loss: json["first_loss"].as_f64(),
            recipe: Recipe {
                epochs: count("epochs")?,
                batch: count("batch")?,
                seed: json["seed"].as_u64()?,
                method: ValueEnum::from_str(json["optimizer"].as_str()?, false).ok()?,
                rate: json["lr"].as_f64()?,
                schedule: ValueEnum::from_str(json["schedule"].as_str()?, false).ok()?,
                weight_decay: json["weight_decay"].as_f64()?,
                clip: json["clip"].as_f64(),
                validation: json["validation"].as_f64()?,
                // Version 1 has none of these.
                label_smoothing: json["label_smoothing"].as_f64().unwrap_or(0.0),
                batch_norm: BatchNormMode::from_str(
                    json["batchnorm"].as_str().unwrap_or("train"),
                    false,
                )
                .ok()?,
                freeze: match &json["freeze"] {
                    Value::String(key) => Freeze::Through(key.clone()),
                    Value::Bool(true) => Freeze::Backbone,
                    _ => Freeze::Nothing,
                },
                flip: json["flip"] == true,
                crop: json["crop"] == true,
            },
            place: Place {
                kind: kinds.find(|&kind| json["device"] == kind.to_string())?,
                tier: tiers.find(|&tier| json["tier"] == tier.to_string()),
                precision: precisions.find(|&one| json["precision"] == one.to_string())?,
            },
            epochs: rows.iter().map(Epoch::from_row).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn a_record_comes_back_to_the_last_bit() {
        let mut random = rand_pcg::Pcg64::seed_from_u64(1);
        for _ in 0..100 {
            let mark = Some(Mark { loss: random.random(), accuracy: random.random() });
            let (seed, rate, clip) = (random.random(), random.random(), Some(random.random()));
            let record = Record {
                data: "a \"b\".csv".into(),
                test: None,
                plot: Some("run.svg".into()),
                fingerprint: "7:00ff".into(),
                origin: Some("xavier".into()),
                first_loss: Some(random.random()),
                recipe: Recipe {
                    seed,
                    rate,
                    clip,
                    label_smoothing: rate,
                    batch_norm: BatchNormMode::Frozen,
                    freeze: Freeze::Through("layer2".into()),
                    flip: true,
                    ..Recipe::for_samples(100)
                },
                place: Place {
                    kind: DeviceKind::Cuda(2),
                    tier: Some(Tier::Portable),
                    precision: Precision::Tf32,
                },
                epochs: vec![Epoch { marks: [mark, None, mark], samples_per_second: 12.5 }],
            };
            assert_eq!(Record::from_parts(&record.to_text(), &record.history()), Some(record));
        }
    }
}
