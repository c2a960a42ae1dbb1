//! The settings that timm and transformers save beside a model's weights.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::files::{Parsed, excerpt, refuse, unpack};
use crate::nn::{CropMode, Interpolation, Reading};
use crate::{Error, Result};

const CONFIG: &str = "config.json";
const PREPROCESSOR: &str = "preprocessor_config.json";

/// The model types whose preprocessor [`transformers`] can follow.
const PREPROCESSED: [&str; 5] = ["resnet", "convnext", "regnet", "mobilenet_v1", "mobilenet_v2"];

/// From this side on, transformers stretches a picture and crops nothing.
const SQUASHED_SIDE: usize = 384;

#[derive(Default)]
pub struct Config {
    /// Such as `resnet18`. Without one, there is no config.
    pub architecture: Option<String>,
    /// The input's height and width.
    pub sides: Option<[usize; 2]>,
    pub mean: Option<Vec<f64>>,
    pub std: Option<Vec<f64>>,
    pub classes: Option<Vec<String>>,
    /// Entries for [`Reading::set`].
    reading: Vec<(&'static str, String)>,
    json: Value,
}

pub fn files_beside(model: &Path) -> [PathBuf; 2] {
    [CONFIG, PREPROCESSOR].map(|name| model.with_file_name(name))
}

impl Config {
    /// A config that names no architecture counts only for a model that `knows_its_layers`.
    pub fn beside(model: &Path, knows_its_layers: bool, notes: &mut Vec<String>) -> Result<Self> {
        let [config, preprocessor] = files_beside(model);
        let json = read_json(&config, notes)?;
        let name = |key| json[key].as_str().map(String::from);
        let (architecture, found) = match (name("architecture"), name("model_type")) {
            (Some(name), _) => (name, timm(&json).map_err(|cause| Error::file(&config, cause))),
            (None, Some(name)) if PREPROCESSED.contains(&&name[..]) => {
                let found = transformers(&read_json(&preprocessor, notes)?);
                (name, found.map_err(|cause| Error::file(&preprocessor, cause)))
            }
            (None, Some(name)) => (name, Ok(Self::default())),
            (None, None) if knows_its_layers => {
                let found = timm(&json).map_err(|cause| Error::file(&config, cause))?;
                return Ok(Self { classes: class_names(&json), ..found });
            }
            (None, None) => return Ok(Self::default()),
        };
        Ok(Self { architecture: Some(architecture), classes: class_names(&json), json, ..found? })
    }

    /// Sets all of its entries but those that `is_overridden`, which may be unsupported.
    pub fn apply(&self, reading: &mut Reading, is_overridden: impl Fn(&str) -> bool) -> Parsed<()> {
        for (key, text) in self.reading.iter().filter(|(key, _)| !is_overridden(key)) {
            if let Err(cause) = reading.set(key, text) {
                refuse!(
                    "in the config beside it, {cause}; --{} replaces it",
                    key.replace('_', "-")
                );
            }
        }
        Ok(())
    }

    /// Refuses settings that change what a ResNet computes, though not its tensors.
    pub fn check_plain(&self) -> Parsed<()> {
        let plain: [(&str, Value); 7] = [
            ("global_pool", "avg".into()),
            ("act_layer", "relu".into()),
            ("aa_layer", Value::Null),
            ("output_stride", 32.into()),
            ("hidden_act", "relu".into()),
            ("downsample_in_first_stage", false.into()),
            ("downsample_in_bottleneck", false.into()),
        ];
        for (key, usual) in plain {
            let found = [&self.json[key], &self.json["model_args"][key]];
            if let Some(other) = found.iter().find(|found| !found.is_null() && ***found != usual) {
                let other = excerpt(other.to_string().as_bytes());
                refuse!("the {CONFIG} beside it sets `{key}` to {other}, which is not supported");
            }
        }
        Ok(())
    }
}

/// A file of that name may be any program's, so a damaged one is refused only if it shows the keys
/// of a model's config.
fn read_json(path: &Path, notes: &mut Vec<String>) -> Result<Value> {
    const TELLING_KEYS: [&str; 3] = ["\"architecture\"", "\"model_type\"", "\"image_mean\""];
    if !path.is_file() {
        return Ok(Value::Null);
    }
    let text = File::open(path).and_then(|file| io::read_to_string(unpack::text(file)));
    let cause = match text.as_deref().map(|text| (serde_json::from_str(text), text)) {
        Ok((Ok(json), _)) => return Ok(json),
        Ok((Err(cause), text)) if TELLING_KEYS.iter().any(|key| text.contains(key)) => {
            return Err(Error::file(path, format!("is not JSON: {cause}")));
        }
        Ok((Err(cause), _)) => cause.to_string(),
        Err(cause) => cause.to_string(),
    };
    notes.push(format!("Ignoring {}: {cause}", path.display()));
    Ok(Value::Null)
}

fn timm(json: &Value) -> Parsed<Config> {
    // Early versions wrote the settings at the top level.
    let settings = json.get("pretrained_cfg").unwrap_or(json);
    let sides = match numbers(settings, "input_size")?.as_deref() {
        None => None,
        Some(&[_, height, width]) => Some([height as usize, width as usize]),
        Some(_) => refuse!("`input_size` is not [channels, height, width]"),
    };
    let entry = |key, own: &str, default: &str| match &settings[own] {
        Value::Null => (key, default.to_owned()),
        value => (key, value.as_str().map_or_else(|| value.to_string(), String::from)),
    };
    let (mode, mut filter) = (
        entry("crop_mode", "crop_mode", "center"),
        entry("interpolation", "interpolation", "bicubic"),
    );
    // timm does not pass the filter on when it crops to a shape that is not square.
    if mode.1 == CropMode::Center.word() && sides.is_some_and(|[height, width]| height != width) {
        filter.1 = Interpolation::Bilinear.word().into();
    }
    let reading = vec![entry("crop", "crop_pct", "0.875"), mode, filter];
    // A training script's own config may name an architecture and nothing else.
    let reading =
        if sides.is_some() || settings.get("crop_pct").is_some() { reading } else { vec![] };
    let (mean, std) = (numbers(settings, "mean")?, numbers(settings, "std")?);
    Ok(Config { sides, mean, std, reading, ..Config::default() })
}

/// The settings of `ConvNextImageProcessor`, which transformers' ResNets and RegNets use too.
fn transformers(json: &Value) -> Parsed<Config> {
    if json.is_null() {
        return Ok(Config::default());
    }
    let size = &json["size"];
    let (sides, crop) = match [size, &size["shortest_edge"], &size["height"], &size["width"]]
        .map(|side| side.as_u64().map(|side| side as usize))
    {
        [Some(side), ..] | [_, Some(side), ..] => {
            let crop = json["crop_pct"].as_f64().unwrap_or(0.875);
            ([side; 2], (side < SQUASHED_SIDE).then_some(crop))
        }
        [.., Some(height), Some(width)] => ([height, width], None),
        _ => refuse!("has no `size`"),
    };
    // MobileNets state what is cut out of the resized picture.
    let cut = json["crop_size"]["height"].as_u64().or(json["crop_size"].as_u64());
    let (sides, crop) = match cut.filter(|_| json["do_center_crop"] == true) {
        Some(side) => ([side as usize; 2], Some(side as f64 / sides[0] as f64)),
        None => (sides, crop),
    };
    let mode = if crop.is_some() { CropMode::CenterFloor } else { CropMode::Squash };
    let interpolation = match json["resample"].as_u64() {
        Some(0) => Interpolation::Nearest.word().into(),
        Some(1) => Interpolation::Lanczos.word().into(),
        Some(2) | None => Interpolation::Bilinear.word().into(),
        Some(3) => Interpolation::Bicubic.word().into(),
        Some(other) => other.to_string(),
    };
    let (mean, std) = match json["do_normalize"].as_bool() {
        Some(false) => (vec![0.0], vec![1.0]),
        _ => (
            numbers(json, "image_mean")?.unwrap_or(vec![0.5]),
            numbers(json, "image_std")?.unwrap_or(vec![0.5]),
        ),
    };
    // It multiplies pixels by a factor of its own, where a model here divides them by 255.
    let factor = match json["do_rescale"].as_bool() {
        Some(false) => 255.0,
        _ => json["rescale_factor"].as_f64().map_or(1.0, |factor| 255.0 * factor),
    };
    let [mean, std] = [mean, std].map(|all| Some(all.iter().map(|one| one / factor).collect()));
    let reading = vec![
        ("crop", crop.unwrap_or(1.0).to_string()),
        ("crop_mode", mode.word().into()),
        ("interpolation", interpolation),
    ];
    Ok(Config { sides: Some(sides), mean, std, reading, ..Config::default() })
}

fn numbers(json: &Value, key: &str) -> Parsed<Option<Vec<f64>>> {
    let all = match &json[key] {
        Value::Null => return Ok(None),
        Value::Array(all) => all.iter().map(Value::as_f64).collect(),
        one => one.as_f64().map(|one| vec![one]),
    };
    Ok(Some(all.ok_or_else(|| format!("`{key}` is not a list of numbers"))?))
}

/// From a list, or from an object whose keys are the indices.
fn class_names(json: &Value) -> Option<Vec<String>> {
    let places = [&json["label_names"], &json["pretrained_cfg"]["label_names"], &json["labels"]];
    let text = |name: &Value| name.as_str().map_or_else(|| name.to_string(), String::from);
    let names: Vec<String> =
        places.into_iter().chain([&json["id2label"]]).find_map(|names| match names {
            Value::Array(names) => Some(names.iter().map(text).collect()),
            Value::Object(names) => {
                (0..names.len()).map(|class| names.get(&class.to_string()).map(text)).collect()
            }
            _ => None,
        })?;
    // transformers makes these up when it is given none.
    let is_placeholder = |(class, name): (usize, &String)| *name == format!("LABEL_{class}");
    (!names.iter().enumerate().all(is_placeholder)).then_some(names)
}
