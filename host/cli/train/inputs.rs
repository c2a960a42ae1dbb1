//! The model that a run starts from, and the data that it learns from and is scored on.

use std::path::{Path, PathBuf};

use super::flags::Train;
use super::record::Record;
use crate::cli::model_flags::read_aloud;
use crate::cli::output;
use crate::error::require;
use crate::files::data::{self, Classes, Loaded, Part, Wanted};
use crate::files::model::{Overrides, padding_note};
use crate::nn::{Dataset, Method, Model, PRESETS, Reading, Samples, parse_layers, preset_named};
use crate::{Error, Result, memory};

pub struct TrainingInputs {
    pub model: Model,
    pub data: Dataset,
    pub test: Option<Dataset>,
    pub fingerprint: String,
    /// Those that the data and the classes' names came from.
    pub files: Vec<PathBuf>,
}

impl TrainingInputs {
    pub fn fresh(flags: &Train, data: &Path) -> Result<Self> {
        let mut files = Vec::from_iter(flags.description.file());
        let (model, data) = model_and_data(flags, data, &mut files)?;
        Self::new(model, data, flags.test.as_deref(), files)
    }

    pub fn resumed(model: Model, record: &Record) -> Result<Self> {
        let mut files = vec![];
        let wanted = Wanted { resumes: true, ..Wanted::by(&model) };
        let data = read(&record.data, Part::Training, wanted, &mut files)?;
        Self::new(model, data, record.test.as_deref(), files)
    }

    fn new(
        model: Model,
        data: Dataset,
        test: Option<&Path>,
        mut files: Vec<PathBuf>,
    ) -> Result<Self> {
        let test = test.map(|path| read(path, Part::Test, Wanted::by(&model), &mut files));
        let test = test.transpose()?;
        if test.as_ref().is_some_and(|test| test.samples == data.samples) {
            output::note(
                "--test has the same samples as --data, so its accuracy says nothing of new ones; \
                 --validation 0.1 holds some back",
            );
        }
        Ok(Self { test, fingerprint: fingerprint(&data), model, data, files })
    }
}

fn read(path: &Path, part: Part, wanted: Wanted, files: &mut Vec<PathBuf>) -> Result<Dataset> {
    Ok(announced(data::read(path, part, wanted)?, files))
}

fn announced(loaded: Loaded, files: &mut Vec<PathBuf>) -> Dataset {
    loaded.notes.iter().for_each(output::note);
    files.extend(loaded.files);
    loaded.data
}

fn model_and_data(
    flags: &Train,
    path: &Path,
    files: &mut Vec<PathBuf>,
) -> Result<(Model, Dataset)> {
    if let Some(from) = &flags.from {
        return pretrained_and_data(flags, from, path, files);
    }
    // Not the parser's `requires`, which `--model` and `--init` would waive.
    require!(
        flags.recipe.freeze.is_none(),
        "--freeze needs --from: a new model's weights are random"
    );
    let described = flags.description.overrides()?;
    let name = flags.model.as_ref().or(described.layers.as_ref());
    if let Some(name) = name.filter(|name| preset_named(name).is_none()) {
        let hint = format!("--model takes {} or a layer list", PRESETS.join(", "));
        parse_layers(name).map_err(|cause| {
            let is_file = Path::new(name).exists();
            let cause =
                if is_file { "give a model's file to --from".into() } else { cause.to_string() };
            Error::Invalid(format!("{hint}; {cause}"))
        })?;
    }
    let classes = match &described.classes {
        Some(names) if !names.is_empty() => Classes::Known { count: names.len(), names },
        _ => Classes::Any,
    };
    let mut reading = Reading::new();
    reading.set_flags(&described.reading)?;
    let [mean, std] =
        [&described.mean, &described.std].map(|all| all.as_deref().unwrap_or_default());
    let wanted = Wanted {
        shape: described.input,
        classes,
        reading: &reading,
        mean,
        std,
        ..Wanted::default()
    };
    let data = read(path, Part::Training, wanted, files)?;
    let names = described.classes.unwrap_or_else(|| data.classes.clone());
    let classes = data.class_count().max(names.len());

    let name = name.map_or(if data.shape.pixels() > 1 { "cnn" } else { "mlp" }, String::as_str);
    let mut model = match preset_named(name) {
        Some(name) => Model::preset(name, data.shape, classes)?,
        None => Model::sequential(data.shape, name)?,
    };
    model.reading = reading;
    padding_note(&model).iter().for_each(output::note);
    if classes == 2 {
        split_logit(&mut model)?;
    }
    let outputs = model.output_shape().elements();
    if classes == 1 && (outputs == 1 || !names.is_empty()) {
        let only = names.first().map_or("0", String::as_str);
        let cause = format!("has only the class `{only:.40}`; training needs two or more");
        return Err(Error::file(path, cause));
    }
    if outputs < classes && names.is_empty() {
        // Now that it knows the classes, the reader can name the line at fault.
        data::read(path, Part::Training, Wanted::by(&model))?;
    }
    require!(
        outputs == classes || outputs > classes && names.is_empty(),
        "the last layer gives {outputs} values, but there are {classes} classes; end with dense:{classes}"
    );
    note_empty_classes(&data, outputs);
    require_room(&model, flags.recipe.optimizer)?;
    model.set_classes(names)?;
    model.set_normalization(mean, std)?;
    model.initialize(flags.recipe.init_for(&model), flags.recipe.seed)?;
    Ok((model, data))
}

/// The model of `--from`, with a new head unless the data's classes are among its own.
fn pretrained_and_data(
    flags: &Train,
    from: &Path,
    path: &Path,
    files: &mut Vec<PathBuf>,
) -> Result<(Model, Dataset)> {
    if let Some(preset) = from.to_str().and_then(preset_named).filter(|_| !from.exists()) {
        let cause = format!(
            "does not exist. No weights are built in: download some, or start from random ones \
             with --model {preset}"
        );
        return Err(Error::file(from, cause));
    }
    let mut overrides = Overrides { keep_batch_norms: true, ..flags.description.overrides()? };
    let names = overrides.classes.as_mut().map(std::mem::take).unwrap_or_default();
    let mut model = read_aloud(from, &overrides)?;
    if let Some(tensor) = model.tensor_not_finite() {
        return Err(Error::file(from, format!("`{tensor}` holds NaN or infinity")));
    }
    split_logit(&mut model)?;
    let new_head = |model: &mut Model, classes: usize, names: Vec<String>| {
        require!(classes > 1, "there is only one class; training needs two or more");
        output::note(format_args!(
            "The model's {} classes give way to a new head for {classes}",
            model.class_count()
        ));
        model.replace_head(classes, flags.recipe.seed)?;
        model.set_classes(names)
    };
    if !names.is_empty() && model.set_classes(names.clone()).is_err() {
        new_head(&mut model, names.len(), names.clone())?;
    }
    let data = match data::read(path, Part::Training, Wanted::by(&model)) {
        Ok(loaded) if !names.is_empty() || !numbers_other_classes(&loaded.data, &model) => {
            let data = announced(loaded, files);
            note_kept_head(&data, &model);
            data
        }
        Err(cause) if !names.is_empty() => return Err(cause),
        as_known => {
            drop(as_known);
            let data = read(
                path,
                Part::Training,
                Wanted { classes: Classes::Any, ..Wanted::by(&model) },
                files,
            )?;
            new_head(&mut model, data.class_count(), data.classes.clone())?;
            note_empty_classes(&data, data.class_count());
            data
        }
    };
    require_room(&model, flags.recipe.optimizer)?;
    model.adopt_classes(&data);
    Ok((model, data))
}

/// Folders such as `lion` and `tiger`, or `10` and `20`, are among ImageNet's classes by chance.
fn note_kept_head(data: &Dataset, model: &Model) {
    let (present, all) = (data.classes_present().len(), model.class_count());
    if 2 * present <= all {
        output::note(format_args!(
            "The data has {present} of the model's {all} classes, so the head keeps them all; \
             --classes with just the data's gives a new one"
        ));
    }
}

/// Whether labels count up from zero, and stop short of the classes of a model for ImageNet.
fn numbers_other_classes(data: &Dataset, model: &Model) -> bool {
    let present = data.classes_present();
    model.class_count() == 1000
        && (2..1000).contains(&present.len())
        && present.iter().all(|&label| label as usize <= present.len())
}

/// The loss is a softmax's, which needs a logit for each class.
fn split_logit(model: &mut Model) -> Result<()> {
    if model.has_one_logit() {
        output::note("The one logit becomes two, one for each class, whose difference it is");
    }
    model.split_logit()
}

/// Drawing the weights takes seconds, so a model that cannot fit is refused before that.
fn require_room(model: &Model, method: Method) -> Result<()> {
    // The device has the parameters, gradients and moments, and one more array is on its way out.
    // The host has as many in `f64` for the checkpoint being written, and again for the next.
    let arrays = 2 + method.moments().len();
    let each = (arrays + 1) * size_of::<f32>() + 2 * arrays * size_of::<f64>();
    let weights = model.parameter_count();
    require!(
        memory::with_capacity::<u8>(weights * each).map(std::hint::black_box).is_ok(),
        "a model of {weights} weights does not fit in memory: training it takes about {} MB",
        weights * each / 1_000_000
    );
    Ok(())
}

/// A mistyped label would otherwise add classes unnoticed.
fn note_empty_classes(data: &Dataset, classes: usize) {
    if let empty @ 1.. = classes - data.classes_present().len() {
        let last = classes - 1;
        output::note(format_args!("No sample belongs to {empty} of the classes 0 to {last}"));
    }
}

/// The count and a checksum of the samples as they were read, so that unzipping is no change.
fn fingerprint(data: &Dataset) -> String {
    let mut checksum = flate2::Crc::new();
    checksum.update(match &data.samples {
        Samples::Pixels(pixels) => pixels,
        Samples::F32(values) => bytemuck::cast_slice(values),
        Samples::F64(values) => bytemuck::cast_slice(values),
    });
    checksum.update(bytemuck::cast_slice(data.labels.as_deref().unwrap_or_default()));
    format!("{}:{:08x}", data.sample_count(), checksum.sum())
}
