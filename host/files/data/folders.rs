//! A folder with a folder of pictures for each class.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::{Classes, Loaded, Part, Wanted, reserve};
use crate::files::listing::{list, pictures_under};
use crate::files::{Parsed, picture, refuse, some_of};
use crate::nn::{Dataset, Samples, Shape};
use crate::{Error, Result};

/// The side that pictures of many sizes are brought to, when nothing else says.
const COMMON_SIDE: usize = 64;

fn name_of(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The folder of one part, if `inner` are folders such as `train` and `test` with classes inside.
fn part_folder(inner: &[PathBuf], part: Part) -> Parsed<Option<&PathBuf>> {
    let find = |names: &[&str]| {
        let named = |name: &&str| inner.iter().find(|f| name_of(f).eq_ignore_ascii_case(name));
        names.iter().find_map(named)
    };
    let Some(training) = find(&["train", "training"]) else { return Ok(None) };
    // Otherwise `train` is a class, beside `car` and `bus`.
    if list(training)?.folders.len() < 2 {
        return Ok(None);
    }
    match (part, find(&["test", "testing", "val", "valid", "validation"])) {
        (Part::Training, _) => Ok(Some(training)),
        (Part::Test, None) => refuse!("has a training folder, but no `test` or `val` folder"),
        (Part::Test, test) => Ok(test),
    }
}

pub fn read(folder: &Path, part: Part, wanted: Wanted) -> Parsed<Loaded> {
    let mut inner = list(folder)?.folders;
    if let Some(folder) = part_folder(&inner, part)? {
        inner = list(folder)?.folders;
    }
    let (mut names, mut files, mut labels, mut notes) = (vec![], vec![], vec![], vec![]);
    let mut doubt = None;
    for class in &inner {
        let (pictures, others): (Vec<_>, Vec<_>) =
            pictures_under(class)?.into_iter().partition(|file| picture::is_picture(file));
        if let Some(first) = others.first() {
            let (count, first) = (others.len(), first.display());
            notes.push(format!("Left out {count} that are neither PNG nor JPEG, such as {first}"));
        }
        if pictures.is_empty() {
            notes.push(format!("Left out {}, which has no pictures", class.display()));
            continue;
        }
        doubt = doubt.or_else(|| doubt_of_level(class, &pictures));
        labels.extend(std::iter::repeat_n(names.len(), pictures.len()));
        names.push(name_of(class));
        files.extend(pictures);
    }
    if files.is_empty() {
        refuse!(
            "has neither IDX files nor a folder of PNG or JPEG pictures for each class; for a CSV \
             or safetensors file, name the file"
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
        None => usual_shape(&files, &mut notes)?,
    };
    let (pixels, failures) = decode_all(&files, shape)?;
    if let Some((_, error)) = failures.into_iter().next() {
        return Err(error.into());
    }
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

/// The size that most of the pictures have, in colour if any of them is.
fn usual_shape(files: &[PathBuf], notes: &mut Vec<String>) -> Parsed<Shape> {
    let shapes: Vec<Result<Shape>> = files.par_iter().map(|file| picture::shape_of(file)).collect();
    let (mut counts, mut channels) = (BTreeMap::new(), 1);
    for shape in shapes {
        let shape = shape?;
        channels = shape.channels.max(channels);
        *counts.entry((shape.height, shape.width)).or_insert(0) += 1;
    }
    let usual = counts.iter().find(|&(_, &count)| 2 * count > files.len());
    let (height, width) = usual.map_or((COMMON_SIDE, COMMON_SIDE), |(&size, _)| size);
    let shape = Shape::new(channels, height, width);
    if counts.len() > 1 {
        notes.push(format!("The pictures differ in size; using {shape} (--input chooses another)"));
    }
    Ok(shape)
}

/// The index of each picture that could not be read, and why.
type Failures = Vec<(usize, Error)>;

/// The pixels of the pictures that can be read, one after the other.
pub fn decode_all(files: &[PathBuf], shape: Shape) -> Parsed<(Vec<u8>, Failures)> {
    let (mut pixels, len) = (vec![], shape.elements());
    reserve(&mut pixels, &[files.len(), len])
        .map_err(|cause| format!("{cause}; --input chooses a smaller size"))?;
    pixels.resize(files.len() * len, 0);
    let decode = |(index, sample): (usize, &mut [u8])| {
        let read = picture::read(&files[index], shape);
        read.map(|pixels| sample.copy_from_slice(&pixels)).err().map(|error| (index, error))
    };
    let failures: Failures = pixels.par_chunks_mut(len).enumerate().filter_map(decode).collect();
    let mut failed = failures.iter().map(|&(index, _)| index).peekable();
    let mut end = 0;
    for index in (0..files.len()).filter(|index| failed.next_if_eq(index).is_none()) {
        pixels.copy_within(index * len..(index + 1) * len, end);
        end += len;
    }
    pixels.truncate(end);
    Ok((pixels, failures))
}
