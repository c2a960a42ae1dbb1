//! Everything that a run needs before its first step, from the flags or from a checkpoint.

use std::path::{Path, PathBuf};
use std::thread;

use super::flags::Train;
use super::intent::{self, Intent};
use super::record::{Place, Record};
use crate::cli::options::Options;
use crate::cli::{answers, output};
use crate::error::require;
use crate::files::checkpoint::Checkpoint;
use crate::files::data::{self, Classes, DIGITS, Part, Wanted};
use crate::files::model::FOREIGN_EXTENSIONS;
use crate::files::{atomic, has_extension};
use crate::nn::{Dataset, Method, Model, Progress, Samples, Shape, parse_layers, preset};
use crate::{Device, Error, Precision, Result, memory};

pub struct Setup {
    pub device: Device,
    pub out: PathBuf,
    pub record: Record,
    pub material: Material,
    /// Where an earlier run stopped.
    pub progress: Option<Progress>,
}

/// What is read from disk.
pub struct Material {
    pub model: Model,
    pub data: Dataset,
    pub test: Option<Dataset>,
    fingerprint: String,
    files: Vec<PathBuf>,
}

impl Setup {
    pub fn fresh(flags: &Train, out: &Path, options: &Options) -> Result<Self> {
        let data = flags.data.as_deref().expect("the parser requires --data with --out");
        let (device, material) = while_opening(
            || options.open_device(),
            || {
                let mut files = vec![];
                let (model, data) = model_and_data(flags, data, &mut files)?;
                Material::new(model, data, flags.test.as_deref(), files)
            },
        )?;
        check_outputs(out, flags.plot.as_deref(), &material.files)?;
        let is_f64 = answers::needs_f64(&device, &material.model, &material.data);
        let device = if is_f64 { device.with_precision(Precision::F64) } else { device };
        let record = Record {
            data: anchored(data)?,
            test: flags.test.as_deref().map(anchored).transpose()?,
            plot: flags.plot.as_deref().map(anchored).transpose()?,
            fingerprint: material.fingerprint.clone(),
            recipe: flags.recipe.for_samples(material.data.sample_count()),
            place: Place::of(&device),
            epochs: vec![],
        };
        Ok(Self { device, out: out.into(), record, material, progress: None })
    }

    pub fn resumed(flags: &Train, named: &Path, options: &Options) -> Result<Self> {
        let is_model = Checkpoint::beside(named).exists();
        let out = Checkpoint::model_of(named).filter(|_| !is_model).unwrap_or(named.into());
        if let Some(intent) = intent::read(&out)? {
            return Self::restarted(intent, flags, &out, options);
        }
        let path = Checkpoint::beside(&out);
        if !path.exists() {
            let cause = "does not exist, so there is no run to resume; if one was killed as it \
                         began, start it again";
            return Err(Error::file(&path, cause));
        }
        let Checkpoint { model, progress, run, history } = Checkpoint::read(&path)?;
        let mut record =
            Record::from_parts(&run, &history).ok_or(Error::file(&path, "is damaged"))?;
        let [data, test, plot] = moved_paths(flags);
        record.data = data?.unwrap_or(record.data);
        record.test = test?.or(record.test);
        record.plot = plot?.or(record.plot);

        let (device, material) = while_opening(
            || reopen(record.place, options),
            || {
                let mut files = vec![];
                let data = read(&record.data, Part::Training, Wanted::by(&model), &mut files)?;
                Material::new(model, data, record.test.as_deref(), files)
            },
        )?;
        if material.fingerprint != record.fingerprint {
            let cause = "has changed since the run began; to train on it, start a run with --from";
            return Err(Error::file(&record.data, cause));
        }
        check_outputs(&out, record.plot.as_deref(), &material.files)?;
        record.place = Place::of(&device);
        Ok(Self { device, out, record, material, progress: Some(progress) })
    }

    /// A run that was stopped before its first checkpoint, from its own flags and in its own folder.
    fn restarted(intent: Intent, flags: &Train, out: &Path, options: &Options) -> Result<Self> {
        output::note("The run was stopped before its first step, so it starts from the beginning");
        let Intent { folder, flags: mut own, options: own_options } = intent;
        let [data, test, plot] = moved_paths(flags);
        (own.data, own.test, own.plot) =
            (data?.or(own.data), test?.or(own.test), plot?.or(own.plot));
        let out = std::path::absolute(out).map_err(|cause| Error::file(out, cause))?;
        if folder.is_dir() {
            std::env::set_current_dir(&folder).map_err(|cause| Error::file(&folder, cause))?;
        }
        Self::fresh(&own, &out, &own_options.moved_by(options))
    }
}

impl Material {
    fn new(
        model: Model,
        data: Dataset,
        test: Option<&Path>,
        mut files: Vec<PathBuf>,
    ) -> Result<Self> {
        let test = test.map(|path| read(path, Part::Test, Wanted::by(&model), &mut files));
        Ok(Self { test: test.transpose()?, fingerprint: fingerprint(&data), model, data, files })
    }
}

/// What `--data`, `--test` and `--plot` say beside `--resume`.
fn moved_paths(flags: &Train) -> [Result<Option<PathBuf>>; 3] {
    [&flags.data, &flags.test, &flags.plot].map(|path| path.as_deref().map(anchored).transpose())
}

/// A driver takes about as long to start as a data set takes to unpack, so both happen at once.
fn while_opening(
    open: impl FnOnce() -> Result<Device>,
    read: impl FnOnce() -> Result<Material> + Send,
) -> Result<(Device, Material)> {
    thread::scope(|scope| {
        let reader = scope.spawn(read);
        Ok((open()?, reader.join().expect("reading does not panic")?))
    })
}

/// The device that the run began on, unless it is gone or the flags name another.
fn reopen(place: Place, options: &Options) -> Result<Device> {
    let same = options.leaves_device_open().then(|| Device::open(place.kind, place.tier).ok());
    let device = same.flatten().map_or_else(|| options.open_device(), Ok)?;
    let device = device.with_precision(place.precision);
    if Place::of(&device) != place {
        output::note(format_args!("The run began on {place}; here it will round differently"));
    }
    Ok(device)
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
        let data = read(path, Part::Training, Wanted::by(&model), files)?;
        if model.classes.is_empty() {
            model.classes = data.classes.clone();
        }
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
    let data = read(path, Part::Training, Wanted { shape: described.input, classes }, files)?;
    let names = described.classes.unwrap_or_else(|| data.classes.clone());
    let classes = data.class_count().max(names.len());

    let name = name.map_or(if data.shape.pixels() > 1 { "cnn" } else { "mlp" }, String::as_str);
    let layers = preset(name, data.shape, classes);
    let mut model = Model::sequential(data.shape, layers.as_deref().unwrap_or(name))?;
    let outputs = model.output_shape().elements();
    if outputs < classes && names.is_empty() {
        // Now that it knows the classes, the reader can name the line at fault.
        data::read(path, Part::Training, Wanted::by(&model))?;
    }
    require!(
        outputs == classes || outputs > classes && names.is_empty(),
        "the last layer gives {outputs} values, but there are {classes} classes; end with dense:{classes}"
    );
    note_empty_classes(&data, classes);
    require_room(&model, flags.recipe.optimizer)?;
    model.classes = names;
    model.mean = described.mean.unwrap_or_default();
    model.std = described.std.unwrap_or_default();
    model.initialize(flags.recipe.init, flags.recipe.seed)?;
    Ok((model, data))
}

/// Drawing the weights takes seconds, so a model that cannot fit is refused before that.
fn require_room(model: &Model, method: Method) -> Result<()> {
    // A checkpoint alone holds the model, and the parameters and moments as the device has them.
    let (weights, copies) = (model.parameter_count(), 2 + method.moments());
    require!(
        memory::with_capacity::<f64>(weights * copies).map(std::hint::black_box).is_ok(),
        "a model of {weights} weights does not fit in memory: training it takes more than {} MB",
        weights * copies * size_of::<f64>() / 1_000_000
    );
    Ok(())
}

/// A mistyped label would otherwise add classes unnoticed.
fn note_empty_classes(data: &Dataset, classes: usize) {
    let mut is_empty = vec![true; classes];
    data.labels.iter().flatten().for_each(|&label| is_empty[label as usize] = false);
    if let empty @ 1.. = is_empty.iter().filter(|&&is_empty| is_empty).count() {
        let last = classes - 1;
        output::note(format_args!("No sample belongs to {empty} of the classes 0 to {last}"));
    }
}

pub fn check_outputs(out: &Path, plot: Option<&Path>, inputs: &[PathBuf]) -> Result<()> {
    if has_extension(out, &FOREIGN_EXTENSIONS) {
        return Err(Error::file(out, "train writes safetensors; end the name in .safetensors"));
    }
    atomic::check_writable(out, inputs)?;
    atomic::check_writable(&Checkpoint::beside(out), inputs)?;
    let Some(plot) = plot else { return Ok(()) };
    require!(has_extension(plot, &["svg"]), "--plot draws SVG; give it a name that ends in .svg");
    require!(!has_extension(out, &["svg"]), "--out is the model; its name cannot end in .svg");
    atomic::check_writable(plot, inputs)
}

/// A path that means the same to a run resumed from another folder.
fn anchored(path: &Path) -> Result<PathBuf> {
    if path.as_os_str() == DIGITS {
        return Ok(path.into());
    }
    std::path::absolute(path).map_err(|cause| Error::file(path, cause))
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
