//! The model that a run starts from, and the data that it learns from and is scored on.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::flags::Train;
use super::record::Record;
use crate::cli::output;
use crate::error::require;
use crate::files::data::{self, Classes, Part, Wanted};
use crate::files::model::padding_note;
use crate::nn::{Dataset, Method, Model, Reading, Samples, Shape, parse_layers, preset};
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
    let loaded = data::read(path, part, wanted)?;
    loaded.notes.iter().for_each(output::note);
    files.extend(loaded.files);
    Ok(loaded.data)
}

fn model_and_data(
    flags: &Train,
    path: &Path,
    files: &mut Vec<PathBuf>,
) -> Result<(Model, Dataset)> {
    if let Some(from) = &flags.from {
        let mut model = flags.description.read(from)?;
        if let Some(tensor) = model.tensor_not_finite() {
            return Err(Error::file(from, format!("`{tensor}` holds NaN or infinity")));
        }
        split_logit(&mut model)?;
        let data = read(path, Part::Training, Wanted::by(&model), files)?;
        require_room(&model, flags.recipe.optimizer)?;
        model.adopt_classes(&data);
        return Ok((model, data));
    }
    let described = flags.description.overrides()?;
    let name = flags.model.as_ref().or(described.layers.as_ref());
    if let Some(name) = name.filter(|name| preset(name, Shape::flat(1), 1).is_none()) {
        let hint = "--model takes mlp, cnn, separable or a layer list";
        parse_layers(name).map_err(|cause| Error::Invalid(format!("{hint}; {cause}")))?;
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
    let layers = preset(name, data.shape, classes);
    let mut model = Model::sequential(data.shape, layers.as_deref().unwrap_or(name))?;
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
    model.initialize(flags.recipe.init, flags.recipe.seed)?;
    Ok((model, data))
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
    let arrays = 2 + method.moments();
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
    let present: HashSet<_> = data.labels.iter().flatten().collect();
    if let empty @ 1.. = classes - present.len() {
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
