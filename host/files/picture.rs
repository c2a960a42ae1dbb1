//! Pictures, as a model takes them.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read, Seek};
use std::path::Path;

use image::metadata::Orientation;
use image::{
    DynamicImage, GrayImage, ImageDecoder, ImageError, ImageFormat, ImageReader, RgbImage,
    RgbaImage,
};

use super::tiff_palette::Palette;
use super::{Parsed, crop_first, has_extension, path_text, refuse, resample};
use crate::error::Cause;
use crate::nn::{Fit, Shape};
use crate::{Error, Result};

/// The most pixels in a picture.
const MAX_PIXELS: u64 = 120_000_000;

/// The most bytes that a picture may decode to.
const MAX_BYTES: u64 = 360_000_000;

/// A 16-bit picture with no value this high seems to use fewer bits.
const DIM: u16 = 1 << 14;

pub const FORMATS: &str = "PNG, JPEG, WebP, BMP, GIF or TIFF";

const PNG_OR_JPEG: [&str; 5] = ["png", "jpg", "jpeg", "jpe", "jfif"];
const ALSO_READ: [&str; 5] = ["webp", "bmp", "gif", "tif", "tiff"];
const NOT_READ: [&str; 6] = ["heic", "heif", "avif", "jxl", "ppm", "pgm"];

/// A picture as a model takes it.
pub struct Picture {
    /// As `[height][width][channel]`.
    pub pixels: Vec<u8>,
    /// Whether it has 16 bits, and leaves the top ones unused.
    pub is_dim: bool,
}

pub fn is_named_png_or_jpeg(path: &Path) -> bool {
    has_extension(path, &PNG_OR_JPEG)
}

/// Whether the name is that of a picture, even in a format that is not read.
fn is_named_picture(path: &Path) -> bool {
    [&PNG_OR_JPEG[..], &ALSO_READ, &NOT_READ].iter().any(|names| has_extension(path, names))
}

/// Whether its name says that it may not be read, and its contents agree.
pub fn is_in_other_format(path: &Path) -> bool {
    let is_unsupported = |cause: Cause| cause.is::<RareTiff>();
    has_extension(path, &NOT_READ) && !starts_as_picture(path)
        || has_extension(path, &["tif", "tiff"]) && open(path).err().is_some_and(is_unsupported)
}

#[derive(Debug, thiserror::Error)]
#[error("this kind of TIFF is not supported; save it as PNG. {0}")]
struct RareTiff(ImageError);

/// Whether a file that the user named is meant as a picture.
pub fn is_picture(path: &Path) -> bool {
    is_named_picture(path) && !path.is_dir() || starts_as_picture(path)
}

/// Whether a file in a folder is. Backups and cameras' raw files start as pictures do, so any other
/// extension rules a file out.
pub fn is_among_pictures(path: &Path) -> bool {
    is_named_picture(path) || path.extension().is_none() && starts_as_picture(path)
}

/// The note for pictures that are [dim](Picture::is_dim), if there are any.
pub fn dim_note(files: &[&Path]) -> Option<String> {
    let (first, count) = (path_text(files.first()?), files.len());
    Some(format!(
        "{count} of the 16-bit pictures, such as {first}, use only their low bits and so are read \
         as almost black; scale them to 65535, or save them with 8 bits"
    ))
}

/// Whether a plain file starts as a picture in one of the formats that are read.
pub fn starts_as_picture(path: &Path) -> bool {
    let mut start = [0; 12];
    // Reading from a pipe would take its start away.
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && format_of(&start).is_some()
}

/// Whether these are the first bytes of a picture, even of a camera's that is not read.
pub fn starts_as_any_picture(start: &[u8]) -> bool {
    let is_heif_or_jxl = matches!(start.get(4..8), Some(b"ftyp" | b"JXL "));
    is_heif_or_jxl || format_of(start).is_some()
}

fn format_of(start: &[u8]) -> Option<ImageFormat> {
    // BigTIFF, which the decoder reads but `guess_format` does not know.
    if start.starts_with(b"II+\0") || start.starts_with(b"MM\0+") {
        return Some(ImageFormat::Tiff);
    }
    match image::guess_format(start).ok()? {
        // Text may start with `BM`, too.
        ImageFormat::Bmp if !start.contains(&0) => None,
        format => format.reading_enabled().then_some(format),
    }
}

/// A picture's shape when it stands upright, from its header alone.
pub fn shape_of(path: &Path) -> Result<Shape> {
    let read = || -> Parsed<Shape> {
        let (mut decoder, palette) = open(path)?;
        let (mut width, mut height) = decoder.dimensions();
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        if let Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH = decoder.orientation()? {
            (width, height) = (height, width);
        }
        let channels = if decoder.color_type().has_color() || palette.is_some() { 3 } else { 1 };
        Ok(Shape::new(channels, height as usize, width as usize))
    };
    read().map_err(|cause| unreadable(path, cause))
}

/// Reads a picture at `shape`, which has one channel or three.
pub fn read(path: &Path, shape: Shape, fit: Option<Fit>) -> Result<Picture> {
    let read = || {
        let picture = decode(path)?;
        Ok(Picture { is_dim: is_dim(&picture), pixels: fitted(picture, shape, fit) })
    };
    read().map_err(|cause| unreadable(path, cause))
}

/// Brings pixels of one shape to another, as [`read`] does. Both have one channel or three.
pub fn refit(pixels: &[u8], from: Shape, to: Shape, fit: Option<Fit>) -> Vec<u8> {
    let (width, height) = (from.width as u32, from.height as u32);
    let picture = match from.channels {
        1 => GrayImage::from_raw(width, height, pixels.to_vec()).map(DynamicImage::from),
        _ => RgbImage::from_raw(width, height, pixels.to_vec()).map(DynamicImage::from),
    };
    fitted(picture.expect("the pixels fill their shape"), to, fit)
}

fn unreadable(path: &Path, cause: Cause) -> Error {
    Error::file(path, format!("cannot be read as a picture: {}", cause.to_string().trim_end()))
}

/// A decoder, and the colours of its values if those are only indices.
fn open(path: &Path) -> Parsed<(Box<dyn ImageDecoder>, Option<Palette>)> {
    open_source(BufReader::new(File::open(path)?))
}

fn open_source(mut source: BufReader<File>) -> Parsed<(Box<dyn ImageDecoder>, Option<Palette>)> {
    if format_of(source.fill_buf()?) == Some(ImageFormat::Tiff) {
        if let Some((palette, as_grey)) = Palette::take(&mut source, MAX_BYTES) {
            return Ok((decoder(Box::new(Cursor::new(as_grey)))?, Some(palette)));
        }
        source.rewind()?;
    }
    Ok((decoder(Box::new(source))?, None))
}

/// Behind `dyn`, since each type of source would compile every decoder again.
trait Source: Read + Seek {}

impl<S: Read + Seek> Source for S {}

fn decoder(source: Box<dyn Source>) -> Parsed<Box<dyn ImageDecoder>> {
    let mut source = BufReader::new(source);
    // The contents decide, since many a `.jpg` is a PNG.
    let Some(format) = format_of(source.fill_buf()?) else { refuse!("it is not {FORMATS}") };
    let decoder = match ImageReader::with_format(source, format).into_decoder() {
        Err(cause @ ImageError::Unsupported(_)) if format == ImageFormat::Tiff => {
            return Err(RareTiff(cause).into());
        }
        decoder => decoder?,
    };
    let (width, height) = decoder.dimensions();
    if width == 0 || height == 0 {
        refuse!("it has no pixels");
    }
    if u64::from(width) * u64::from(height) > MAX_PIXELS || decoder.total_bytes() > MAX_BYTES {
        refuse!(
            "{width}×{height} is past the limit of {MAX_PIXELS} pixels or {MAX_BYTES} decoded bytes"
        );
    }
    Ok(Box::new(decoder))
}

fn decode(path: &Path) -> Parsed<DynamicImage> {
    let mut source = BufReader::new(File::open(path)?);
    if source.fill_buf()?.starts_with(&[0xff, 0xd8]) {
        check_jpeg_ends(&mut source)?;
        source.rewind()?;
    }
    let (mut decoder, palette) = open_source(source)?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(match palette {
        Some(palette) => palette.applied(picture.into_luma8()).into(),
        None => picture,
    })
}

/// The JPEG decoder fills what is missing with grey, so look for the end marker first.
fn check_jpeg_ends(source: &mut BufReader<File>) -> Parsed<()> {
    let mut walk = || -> std::io::Result<()> {
        let (mut marker, mut length) = ([0], [0; 2]);
        loop {
            source.skip_until(0xff)?;
            source.read_exact(&mut marker)?;
            match marker[0] {
                0xd9 => return Ok(()),
                0xff => source.seek_relative(-1)?,
                // A stuffed byte, or a marker with no segment.
                0 | 1 | 0xd0..=0xd8 => {}
                // Skipping each segment also skips a thumbnail, with its own end marker.
                _ => {
                    source.read_exact(&mut length)?;
                    source.seek_relative(i64::from(u16::from_be_bytes(length).max(2)) - 2)?;
                }
            }
        }
    };
    Ok(walk().map_err(|_| "it is cut off")?)
}

fn is_dim(picture: &DynamicImage) -> bool {
    let Some(values) = picture.as_flat_samples_u16() else { return false };
    let channels = usize::from(picture.color().channel_count());
    let colours = channels - usize::from(picture.color().has_alpha());
    let values = values.samples.chunks_exact(channels).flat_map(|pixel| &pixel[..colours]);
    values.max().is_some_and(|highest| (1..DIM).contains(highest))
}

fn fitted(picture: DynamicImage, shape: Shape, fit: Option<Fit>) -> Vec<u8> {
    let (height, width) = (picture.height() as usize, picture.width() as usize);
    let (channels, bytes) = match picture.color() {
        colour if colour.has_alpha() => (3, opaque(picture.into_rgba8()).into_raw()),
        colour if colour.has_color() => (3, picture.into_rgb8().into_raw()),
        _ => (1, picture.into_luma8().into_raw()),
    };
    let own = Shape::new(channels, height, width);
    match fit {
        None => recoloured(crop_first::fitted(bytes, own, shape), channels, shape),
        // PyTorch's users make a picture grey before they resize it.
        Some(fit) if channels > shape.channels => {
            resample::fitted(&recoloured(bytes, 3, shape), Shape { channels: 1, ..own }, shape, fit)
        }
        Some(fit) => recoloured(resample::fitted(&bytes, own, shape, fit), channels, shape),
    }
}

fn recoloured(bytes: Vec<u8>, channels: usize, shape: Shape) -> Vec<u8> {
    match (channels, shape.channels) {
        (3, 1) => bytes.chunks_exact(3).map(grey).collect(),
        (1, 3) => bytes.iter().flat_map(|&value| [value; 3]).collect(),
        _ => bytes,
    }
}

/// ITU-R 601 luma, which is what PyTorch's users get from Pillow.
fn grey(pixel: &[u8]) -> u8 {
    let weighted = [299, 587, 114].iter().zip(pixel).map(|(weight, &v)| weight * u32::from(v));
    ((weighted.sum::<u32>() + 500) / 1000) as u8
}

/// What is transparent becomes white behind a dark subject and black behind a light one, so that
/// a drawing on an empty canvas never vanishes.
fn opaque(picture: RgbaImage) -> RgbImage {
    let ((width, height), mut bytes) = (picture.dimensions(), picture.into_raw());
    let lightness = |pixel: &[u8]| (i64::from(grey(pixel)) - 128) * i64::from(pixel[3]);
    let backdrop = if bytes.chunks_exact(4).map(lightness).sum::<i64>() < 0 { 255 } else { 0 };
    let pixels = bytes.len() / 4;
    for pixel in 0..pixels {
        let alpha = u32::from(bytes[4 * pixel + 3]);
        for channel in 0..3 {
            let blend = u32::from(bytes[4 * pixel + channel]) * alpha + backdrop * (255 - alpha);
            bytes[3 * pixel + channel] = ((blend + 127) / 255) as u8;
        }
    }
    bytes.truncate(3 * pixels);
    RgbImage::from_raw(width, height, bytes).expect("three bytes for each pixel")
}
