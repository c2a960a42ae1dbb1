//! A folder with a folder of pictures for each class.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::{Classes, Loaded, Part, Wanted, reserve};
use crate::files::listing::{MAX_DEPTH, list, pictures_under};
use crate::files::{Parsed, name_of, picture, refuse, some_of, words_of};
use crate::geometry::element_count;
use crate::nn::{Dataset, Fit, Samples, Shape};
use crate::{Error, Result};

/// The side that pictures of many sizes are brought to, when nothing else says.
const COMMON_SIDE: usize = 64;

/// Pictures with more pixels than this are reduced, when nothing else says, to a short side of
/// [`REDUCED_SIDE`].
const MOST_PIXELS: usize = 512 * 512;
const REDUCED_SIDE: usize = 128;

const TRAINING_WORDS: [&str; 2] = ["train", "training"];
/// In order of preference.
const TEST_WORDS: [&str; 5] = ["test", "testing", "val", "valid", "validation"];

/// Whether a name such as `Train`, `seg_train` or `val2017` has this word.
fn has_word(folder: &Path, word: &str) -> bool {
    words_of(&name_of(folder)).any(|own| own.eq_ignore_ascii_case(word))
}

pub fn is_named_as_part(folder: &Path) -> bool {
    TRAINING_WORDS.iter().chain(&TEST_WORDS).any(|word| has_word(folder, word))
}

/// The name of a class's folder.
pub fn class_name(folder: &Path, is_known: &dyn Fn(&str) -> bool) -> String {
    // Older models have this spelling of a name that is not UTF-8.
    let lossy = folder.file_name().unwrap_or_default().to_string_lossy();
    if is_known(&lossy) { lossy.into() } else { name_of(folder) }
}

/// The folders in `folder`, or in the lone one that an archive wrapped around them.
fn unwrapped(folder: &Path, is_class: &dyn Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let mut inner = list(folder)?.folders;
    for _ in 0..MAX_DEPTH {
        let [only] = &inner[..] else { break };
        let listing = list(only)?;
        let is_doubled = only.parent().is_some_and(|parent| parent.file_name() == only.file_name());
        let has_pictures = || listing.files.iter().any(|file| picture::is_among_pictures(file));
        let is_lone_class = is_class(only) && !listing.folders.iter().any(|inner| is_class(inner));
        if is_lone_class || listing.folders.is_empty() || !is_doubled && has_pictures() {
            break;
        }
        inner = listing.folders;
    }
    Ok(inner)
}

/// The class folders of one part, if there are folders such as `train` and `test`, or else all.
fn class_folders(
    folder: &Path,
    part: Part,
    is_class: &dyn Fn(&Path) -> bool,
) -> Parsed<Vec<PathBuf>> {
    let inner = unwrapped(folder, is_class)?;
    let exact = |words: &[&str]| {
        words
            .iter()
            .find_map(|word| inner.iter().find(|one| name_of(one).eq_ignore_ascii_case(word)))
    };
    let loose = |words: &[&str]| {
        let fits = |one: &Path, word| has_word(one, word) && !is_class(one);
        let holds_folders = |one: &Path| list(one).is_ok_and(|inner| !inner.folders.is_empty());
        words.iter().find_map(|word| inner.iter().find(|one| fits(one, word) && holds_folders(one)))
    };
    let test = exact(&TEST_WORDS).or_else(|| loose(&TEST_WORDS));
    // Without a test folder beside it, `bullet_train` is a class.
    let training = exact(&TRAINING_WORDS).or_else(|| test.and(loose(&TRAINING_WORDS)));
    let Some(training) = training else { return Ok(inner) };
    let classes = unwrapped(training, is_class)?;
    match (part, test) {
        // `train` is a class, beside `car` and `bus`.
        _ if classes.len() < 2 => Ok(inner),
        (Part::Training, _) => Ok(classes),
        (Part::Test, None) => refuse!("has a training folder, but no `test` or `val` folder"),
        (Part::Test, Some(test)) => Ok(unwrapped(test, is_class)?),
    }
}

pub fn read(folder: &Path, part: Part, wanted: Wanted) -> Parsed<Loaded> {
    let find = wanted.classes.finder();
    let is_known = |name: &str| find(name).is_some();
    let inner = class_folders(folder, part, &|folder| is_known(&class_name(folder, &is_known)))?;
    let is_older_run = wanted.resumes && wanted.reading.predates_record;
    let is_left_out = |file: &PathBuf| match is_older_run {
        true => !picture::is_named_png_or_jpeg(file),
        false => picture::is_in_other_format(file),
    };
    let (mut names, mut files, mut labels, mut notes) = (vec![], vec![], vec![], vec![]);
    let mut doubt = None;
    for class in &inner {
        let (others, pictures): (Vec<_>, Vec<_>) =
            pictures_under(class)?.into_iter().partition(is_left_out);
        if let Some(first) = others.first() {
            let (count, first) = (others.len(), first.display());
            let why = if is_older_run { "the run began without" } else { "are in other formats" };
            notes.push(format!("Left out {count} that {why}, such as {first}"));
        }
        if pictures.is_empty() {
            notes.push(format!("Left out {}, which has no pictures", class.display()));
            continue;
        }
        doubt = doubt.or_else(|| doubt_of_level(class, &pictures));
        labels.extend(std::iter::repeat_n(names.len(), pictures.len()));
        names.push(class_name(class, &is_known));
        files.extend(pictures);
    }
    if files.is_empty() {
        refuse!(
            "has neither IDX files nor a folder of pictures for each class; for a CSV or \
             safetensors file, name the file"
        );
    }
    notes.extend(doubt);
    let naming = wanted.classes.of_names(&names).map_err(|(_, cause)| cause)?;
    // `names` are in alphabetical order.
    if matches!(wanted.classes, Classes::Known { names: [], .. }) && !naming.classes.is_sorted() {
        notes.push(format!(
            "The model's classes have no names, so the folders are taken in numerical order. If \
             PyTorch's ImageFolder numbered them, give its order with --classes: {}",
            some_of(&names)
        ));
    }
    let shape = match wanted.shape {
        Some(shape) => picture_shape(shape)?,
        None => usual_shape(&files, &mut notes),
    };
    let Decoded { pixels, failures, dim } = decode_all(&files, shape, wanted.reading.fit)?;
    let mut failures = Vec::from_iter(failures.into_iter().map(|(_, error)| error));
    if failures.len() > 1 {
        let all = Vec::from_iter(failures.iter().map(Error::to_string)).join("\n");
        refuse!("{} pictures cannot be read; remove or repair them\n{all}", failures.len());
    }
    failures.pop().map_or(Ok(()), Err)?;
    notes.extend(picture::dim_note(&Vec::from_iter(dim.iter().map(|&at| files[at].as_path()))));
    let labels = labels.iter().map(|&name| naming.classes[name]).collect();
    let mut data = Dataset::new(shape, Samples::Pixels(pixels), Some(labels))?;
    data.classes = naming.names;
    Ok(Loaded { data, files, notes })
}

/// A note if all the pictures of `class` are in several subfolders, which may be the real classes.
fn doubt_of_level(class: &Path, pictures: &[PathBuf]) -> Option<String> {
    if pictures.iter().any(|picture| picture.parent() == Some(class)) {
        return None;
    }
    let inner = Vec::from_iter(list(class).ok()?.folders.iter().map(|inner| name_of(inner)));
    (inner.len() > 1).then(|| {
        let (class, inner) = (class.display(), some_of(&inner));
        format!("Taking {class} as one class; if its folders ({inner}) are the classes, give it as the data")
    })
}

/// The pictures that a model with this input takes.
pub fn picture_shape(input: Shape) -> Parsed<Shape> {
    let no_picture = || format!("the model's input, {input}, is not a grey or colour picture");
    Ok(input.as_picture().ok_or_else(no_picture)?)
}

/// The size that most of the pictures have, within reason, and in colour if any of them is.
fn usual_shape(files: &[PathBuf], notes: &mut Vec<String>) -> Shape {
    // Decoding names those that cannot be read.
    let shapes: Vec<Shape> = files.par_iter().flat_map(|file| picture::shape_of(file)).collect();
    let (mut counts, mut channels) = (BTreeMap::new(), 1);
    for shape in &shapes {
        channels = shape.channels.max(channels);
        *counts.entry((shape.height, shape.width)).or_insert(0) += 1;
    }
    let usual = counts.iter().find(|&(_, &count)| 2 * count > shapes.len());
    let (height, width) = usual.map_or((COMMON_SIDE, COMMON_SIDE), |(&size, _)| size);
    let own = Shape::new(channels, height, width);
    let fits = |shape: &Shape| {
        shape.pixels() <= MOST_PIXELS && element_count("", &[files.len(), shape.elements()]).is_ok()
    };
    let reduced = [REDUCED_SIDE, COMMON_SIDE, COMMON_SIDE / 2].map(|side| {
        let [height, width] = [height, width].map(|own| own * side / height.min(width));
        Shape::new(channels, height, width)
    });
    let shape = [own].into_iter().chain(reduced).find(fits).unwrap_or(own);
    if shape != own {
        notes.push(format!("Reducing pictures of {own} to {shape} (--input chooses another size)"));
    } else if counts.len() > 1 {
        notes.push(format!("The pictures differ in size; using {shape} (--input chooses another)"));
    }
    shape
}

pub struct Decoded {
    /// Those of the pictures that can be read, one after the other.
    pub pixels: Vec<u8>,
    /// The index of each of the others, and why.
    pub failures: Vec<(usize, Error)>,
    /// The indices of those that are [dim](picture::Picture::is_dim).
    pub dim: Vec<usize>,
}

/// Decodes pictures on all cores.
pub fn decode_all(
    files: &[impl AsRef<Path> + Sync],
    shape: Shape,
    fit: Option<Fit>,
) -> Parsed<Decoded> {
    let (mut pixels, len) = (vec![], shape.elements());
    reserve(&mut pixels, &[files.len(), len])
        .map_err(|cause| format!("{cause}; --input chooses a smaller size"))?;
    pixels.resize(files.len() * len, 0);
    let decode = |(sample, file): (&mut [u8], &_)| {
        let picture = picture::read(AsRef::as_ref(file), shape, fit)?;
        sample.copy_from_slice(&picture.pixels);
        Ok(picture.is_dim)
    };
    let outcomes: Vec<Result<bool>> =
        pixels.par_chunks_mut(len).zip(files).with_max_len(1).map(decode).collect();
    let (mut failures, mut dim) = (vec![], vec![]);
    for (index, outcome) in outcomes.into_iter().enumerate() {
        match outcome {
            Ok(is_dim) => dim.extend(is_dim.then_some(index)),
            Err(error) => {
                failures.push((index, error));
                continue;
            }
        }
        if !failures.is_empty() {
            pixels.copy_within(index * len..(index + 1) * len, (index - failures.len()) * len);
        }
    }
    pixels.truncate((files.len() - failures.len()) * len);
    Ok(Decoded { pixels, failures, dim })
}
