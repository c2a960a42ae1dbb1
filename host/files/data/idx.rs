//! IDX, the format of MNIST: a big-endian header with the sizes, then the values.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Classes, Part, Wanted, reserve};
use crate::Error;
use crate::files::listing::{MAX_DEPTH, list};
use crate::files::{Parsed, refuse, some_of, unpack};
use crate::nn::{Dataset, Samples, Shape};

const UNSIGNED_BYTES: u8 = 8;
const SHORTS: u8 = 11;
const INTEGERS: u8 = 12;

/// Reads the images in `source`, and the labels beside `path`, which it adds to `files`.
pub fn read(
    source: impl Read,
    path: &Path,
    wanted: Wanted,
    files: &mut Vec<PathBuf>,
) -> Parsed<Dataset> {
    let mut data = read_images(source)?;
    let labels = find_labels(path).and_then(|path| {
        files.push(path.clone());
        let read = || read_labels(unpack::open(&path)?, data.sample_count(), wanted.classes);
        Ok(read().map_err(|cause| Error::file(&path, cause))?)
    });
    data.labels = wanted.settle(labels)?;
    Ok(data)
}

pub fn read_images(mut source: impl Read) -> Parsed<Dataset> {
    let (kind, sizes) = read_header(&mut source)?;
    if kind != UNSIGNED_BYTES {
        refuse!("has the IDX type {kind:#04x}, but images must be bytes");
    }
    let (shape, planes) = match sizes[..] {
        [_] => refuse!("holds labels; name the file of images, and these are found beside it"),
        [_, len] => (Shape::square_image(len).unwrap_or(Shape::flat(len)), true),
        [_, height, width] => (Shape::new(1, height, width), false),
        [_, height, width, channels @ (1 | 3)] => (Shape::new(channels, height, width), false),
        [_, channels, height, width] => (Shape::new(channels, height, width), true),
        _ => refuse!("has {} dimensions, but images have 2 to 4", sizes.len()),
    };
    shape.check()?;
    let stored = if planes { Shape::flat(shape.elements()) } else { shape };
    let data = Dataset::new(stored, Samples::Pixels(read_values(source, &sizes)?), None)?;
    Ok(data.reshaped(shape)?)
}

/// Reads a list of labels, or a table whose first column they are, as QMNIST's.
pub fn read_labels(mut source: impl Read, images: usize, classes: Classes) -> Parsed<Vec<u32>> {
    let (kind, sizes) = read_header(&mut source)?;
    let (count, columns) = match sizes[..] {
        [count] | [count, 1] => (count, 1),
        // A table of bytes may as well be one-hot.
        [count, columns @ (1..)] if kind != UNSIGNED_BYTES => (count, columns),
        _ => refuse!("has the shape {sizes:?}, which is not a list of labels"),
    };
    if count != images {
        refuse!("has {count} labels for {images} images");
    }
    let (width, label): (usize, fn(&[u8]) -> f64) = match kind {
        UNSIGNED_BYTES => (1, |row| row[0].into()),
        SHORTS => (2, |row| i16::from_be_bytes([row[0], row[1]]).into()),
        INTEGERS => (4, |row| i32::from_be_bytes([row[0], row[1], row[2], row[3]]).into()),
        _ => refuse!("has the IDX type {kind:#04x}, but labels must be whole numbers"),
    };
    let rows = read_values(source, &[count, columns, width])?;
    classes.of_numbers(rows.chunks_exact(columns * width).map(label))
}

/// The type of the values, and the sizes.
fn read_header(source: &mut impl Read) -> Parsed<(u8, Vec<usize>)> {
    let mut word = || {
        let mut bytes = [0; 4];
        source.read_exact(&mut bytes).map(|()| bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => "is cut off inside its header".into(),
            _ => error.to_string(),
        })
    };
    let [0, 0, kind @ 8..=14, dimensions] = word()? else { refuse!("is not an IDX file") };
    let sizes = (0..dimensions).map(|_| Ok(u32::from_be_bytes(word()?) as usize));
    Ok((kind, sizes.collect::<Parsed<_>>()?))
}

fn read_values(source: impl Read, sizes: &[usize]) -> Parsed<Vec<u8>> {
    let mut values = Vec::new();
    reserve(&mut values, sizes)?;
    let expected: usize = sizes.iter().product();
    let mut source = source.take(expected as u64);
    let found = source.read_to_end(&mut values)?;
    if found < expected {
        refuse!("is cut off: it has {found} of the {expected} values that its header promises");
    }
    // Reading on to the end also checks a gzip stream's checksum.
    if source.into_inner().read(&mut [0])? > 0 {
        refuse!("has more than the {expected} values that its header promises");
    }
    Ok(values)
}

/// A file's name without what differs between downloads of it: `train-images-idx3-ubyte`.
fn plain_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.trim_end_matches(".gz").replace(['.', '_'], "-")
}

fn is_idx(name: &str) -> bool {
    let name = name.strip_suffix("-int").unwrap_or(name);
    name.ends_with("ubyte") || name.trim_end_matches(char::is_numeric).ends_with("idx")
}

/// The IDX files in a folder, the unpacked one first where there are both. Some archives put each
/// file in a folder of the same name, and torchvision puts them all in `raw`.
fn idx_files(folder: &Path) -> Parsed<Vec<PathBuf>> {
    let listing = list(folder)?;
    let mut files = listing.files;
    for inner in listing.folders {
        let name = plain_name(&inner);
        if name == "raw" || is_idx(&name) {
            files.extend(list(&inner)?.files);
        }
    }
    files.retain(|file| is_idx(&plain_name(file)));
    files.sort_by_cached_key(|file| (plain_name(file), file.as_os_str().len()));
    files.dedup_by_key(|file| plain_name(file));
    Ok(files)
}

/// The file of images for one part, if this is a folder of IDX files.
pub fn find_images(folder: &Path, part: Part) -> Parsed<Option<PathBuf>> {
    let (mut files, mut folder) = (idx_files(folder)?, folder.to_owned());
    // An archive may have wrapped them in a lone folder, or in several.
    for _ in 0..MAX_DEPTH {
        let (true, [only]) = (files.is_empty(), &list(&folder)?.folders[..]) else { break };
        (files, folder) = (idx_files(only)?, only.clone());
    }
    files.retain(|file| plain_name(file).contains("images"));
    let (words, what): (&[&str], _) = match part {
        Part::Training => (&["train"], "training"),
        Part::Test => (&["t10k", "test"], "test"),
    };
    let in_part = |file: &&PathBuf| words.iter().any(|word| plain_name(file).contains(word));
    let names = || some_of(&files.iter().map(|file| plain_name(file)).collect::<Vec<_>>());
    match files.iter().filter(in_part).collect::<Vec<_>>()[..] {
        [file] => Ok(Some(file.clone())),
        [] if files.is_empty() => Ok(None),
        [] => refuse!("has no {what} images, only {}; name the file to use", names()),
        _ => refuse!("has several files of {what} images, among {}; name the one to use", names()),
    }
}

fn find_labels(images: &Path) -> Parsed<PathBuf> {
    let own = plain_name(images);
    let name = own.replace("images", "labels");
    let name = ["idx2", "idx3", "idx4"].iter().fold(name, |name, idx| name.replace(idx, "idx1"));
    let images = std::path::absolute(images)?;
    let mut folder = images.parent().unwrap_or(&images);
    if plain_name(folder) == own {
        folder = folder.parent().unwrap_or(folder);
    }
    let mut beside = idx_files(folder)?.into_iter().chain(list(folder)?.files);
    let as_table = name.replace("idx1-ubyte", "idx2-int");
    match beside.find(|file| name != own && [&name, &as_table].contains(&&plain_name(file))) {
        Some(file) => Ok(file),
        None if name == own => refuse!("has no `images` in its name, to find the `labels` by"),
        None => refuse!("has no labels beside it: there is no {name}, plain or gzipped"),
    }
}
