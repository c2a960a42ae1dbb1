//! PNG and JPEG pictures, as a model takes them.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::Path;

use image::imageops::{self, FilterType};
use image::metadata::Orientation;
use image::{
    DynamicImage, GrayImage, ImageBuffer, ImageDecoder, ImageFormat, ImageReader, Pixel, RgbImage,
    RgbaImage,
};

use super::{Parsed, has_extension, refuse};
use crate::error::Cause;
use crate::nn::Shape;
use crate::{Error, Result};

/// The most pixels in a picture.
const MAX_PIXELS: u64 = 120_000_000;

/// The most bytes that a picture may decode to.
const MAX_BYTES: u64 = 360_000_000;

pub fn is_picture(path: &Path) -> bool {
    has_extension(path, &["png", "jpg", "jpeg", "jpe", "jfif"])
}

/// Whether the name is that of a picture, even in a format that is not read.
pub fn is_any_picture(path: &Path) -> bool {
    is_picture(path)
        || has_extension(path, &["webp", "bmp", "gif", "tif", "tiff", "heic", "avif", "ppm", "pgm"])
}

/// Whether a plain file starts as a picture in one of the formats that are read.
pub fn starts_as_picture(path: &Path) -> bool {
    let mut start = [0; 12];
    // Reading from a pipe would take its start away.
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && format_of(&start).is_some()
}

fn format_of(start: &[u8]) -> Option<ImageFormat> {
    match image::guess_format(start).ok()? {
        // Text may start with `BM`, too.
        ImageFormat::Bmp if !start.contains(&0) => None,
        format => format.reading_enabled().then_some(format),
    }
}

/// A picture's shape when it stands upright, from its header alone.
pub fn shape_of(path: &Path) -> Result<Shape> {
    let read = || -> Parsed<Shape> {
        let mut decoder = decoder(BufReader::new(File::open(path)?))?;
        let (mut width, mut height) = decoder.dimensions();
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        if let Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH = decoder.orientation()? {
            (width, height) = (height, width);
        }
        let channels = if decoder.color_type().has_color() { 3 } else { 1 };
        Ok(Shape::new(channels, height as usize, width as usize))
    };
    read().map_err(|cause| unreadable(path, cause))
}

/// Reads a picture as `[height][width][channel]` of `shape`, which has one channel or three.
pub fn read(path: &Path, shape: Shape) -> Result<Vec<u8>> {
    let read = || Ok(fit(decode(BufReader::new(File::open(path)?))?, shape));
    read().map_err(|cause| unreadable(path, cause))
}

/// Brings pixels of one shape to another, as [`read`] does. Both have one channel or three.
pub fn refit(pixels: &[u8], from: Shape, to: Shape) -> Vec<u8> {
    let (width, height) = (from.width as u32, from.height as u32);
    let picture = match from.channels {
        1 => GrayImage::from_raw(width, height, pixels.to_vec()).map(DynamicImage::from),
        _ => RgbImage::from_raw(width, height, pixels.to_vec()).map(DynamicImage::from),
    };
    fit(picture.expect("the pixels fill their shape"), to)
}

fn unreadable(path: &Path, cause: Cause) -> Error {
    Error::file(path, format!("cannot be read as a picture: {}", cause.to_string().trim_end()))
}

fn decoder(mut source: BufReader<File>) -> Parsed<impl ImageDecoder> {
    // The contents decide, since many a `.jpg` is a PNG.
    let Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg)) =
        image::guess_format(source.fill_buf()?)
    else {
        refuse!("it is neither PNG nor JPEG");
    };
    let decoder = ImageReader::with_format(source, format).into_decoder()?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MAX_PIXELS || decoder.total_bytes() > MAX_BYTES {
        refuse!(
            "{width}×{height} is past the limit of {MAX_PIXELS} pixels or {MAX_BYTES} decoded bytes"
        );
    }
    Ok(decoder)
}

fn decode(mut source: BufReader<File>) -> Parsed<DynamicImage> {
    if source.fill_buf()?.starts_with(&[0xff, 0xd8]) {
        check_jpeg_ends(&mut source)?;
        source.rewind()?;
    }
    let mut decoder = decoder(source)?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture)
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

/// Crops at the centre to the shape's proportions, then resizes with a bicubic filter.
fn fit(picture: DynamicImage, shape: Shape) -> Vec<u8> {
    let (width, height) = (shape.width as u32, shape.height as u32);
    let (own_width, own_height) = (picture.width(), picture.height());
    let scale = f64::min(own_width as f64 / width as f64, own_height as f64 / height as f64);
    let kept = |size: u32, own: u32| ((size as f64 * scale).round() as u32).clamp(1, own);
    let (kept_width, kept_height) = (kept(width, own_width), kept(height, own_height));
    let (left, top) = ((own_width - kept_width) / 2, (own_height - kept_height) / 2);
    let part = [left, top, kept_width, kept_height];
    let has_colour = picture.color().has_color() || picture.color().has_alpha();
    let bytes = match picture {
        _ if picture.color().has_alpha() => resized(opaque(picture.into_rgba8()), part, shape),
        _ if has_colour => resized(picture.into_rgb8(), part, shape),
        _ => resized(picture.into_luma8(), part, shape),
    };
    match (has_colour, shape.channels) {
        (true, 1) => bytes.chunks_exact(3).map(grey).collect(),
        (false, 3) => bytes.iter().flat_map(|&value| [value; 3]).collect(),
        _ => bytes,
    }
}

/// The bytes of one part of a picture, at the size of `shape`. Through a view, the part is not
/// copied, and the filter is compiled here: `image`'s own code is built with little optimisation.
fn resized<P: Pixel<Subpixel = u8> + 'static>(
    picture: ImageBuffer<P, Vec<u8>>,
    [left, top, width, height]: [u32; 4],
    shape: Shape,
) -> Vec<u8> {
    let size = (shape.width as u32, shape.height as u32);
    if picture.dimensions() == size {
        return picture.into_raw();
    }
    let part = imageops::crop_imm(&picture, left, top, width, height);
    imageops::resize(&*part, size.0, size.1, FilterType::CatmullRom).into_raw()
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
