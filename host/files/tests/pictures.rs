use std::io::Cursor;

use image::{DynamicImage, GrayImage, ImageFormat, Luma, Rgb, RgbImage, Rgba, RgbaImage};

use super::*;
use crate::files::{inputs, picture};

const DOT: Shape = Shape::new(1, 1, 1);

pub fn encoded(picture: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(vec![]);
    picture.into().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

fn dot(value: u8) -> Vec<u8> {
    encoded(GrayImage::from_pixel(1, 1, Luma([value])), ImageFormat::Png)
}

fn read(bytes: &[u8], shape: Shape) -> Result<Vec<u8>> {
    picture::read(&Folder::new().put("picture.jpg", bytes), shape)
}

/// A PNG from its header's fields and its other chunks.
fn raw_png([width, height]: [u32; 2], depth: u8, colour: u8, chunks: &[(&str, &[u8])]) -> Vec<u8> {
    let header =
        [&width.to_be_bytes()[..], &height.to_be_bytes(), &[depth, colour, 0, 0, 0]].concat();
    let mut png = b"\x89PNG\r\n\x1a\n".to_vec();
    for (name, data) in [&[("IHDR", &header[..])], chunks, &[("IEND", &[])]].concat() {
        let (body, mut crc) = ([name.as_bytes(), data].concat(), flate2::Crc::new());
        crc.update(&body);
        png.extend(
            [&(data.len() as u32).to_be_bytes()[..], &body, &crc.sum().to_be_bytes()].concat(),
        );
    }
    png
}

fn deflated(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(vec![], Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_kind_of_png_gives_the_same_pixels() {
    let grey = DynamicImage::from(GrayImage::from_raw(2, 1, vec![30, 200]).unwrap());
    let kinds: [DynamicImage; 7] = [
        grey.to_luma_alpha8().into(),
        grey.to_rgb8().into(),
        grey.to_rgba8().into(),
        grey.to_luma16().into(),
        grey.to_rgb16().into(),
        grey.to_rgba16().into(),
        grey,
    ];
    let chunks =
        [("PLTE", &[200, 200, 200, 30, 30, 30][..]), ("IDAT", &deflated(&[0, 0b1000_0000]))];
    let palette = raw_png([2, 1], 1, 3, &chunks);
    for bytes in kinds.map(|kind| encoded(kind, ImageFormat::Png)).into_iter().chain([palette]) {
        assert_eq!(read(&bytes, Shape::new(1, 1, 2)).unwrap(), [30, 200]);
        assert_eq!(read(&bytes, Shape::new(3, 1, 2)).unwrap(), [30, 30, 30, 200, 200, 200]);
    }
    let red = encoded(RgbImage::from_pixel(1, 1, Rgb([255, 0, 0])), ImageFormat::Png);
    assert_eq!(read(&red, DOT).unwrap(), [76]);
}

#[test]
fn a_drawing_on_a_transparent_canvas_stays_visible() {
    for (ink, expected) in [(0, [0, 255]), (255, [255, 0])] {
        let drawing = RgbaImage::from_fn(2, 1, |x, _| Rgba([ink, ink, ink, [255, 0][x as usize]]));
        assert_eq!(
            read(&encoded(drawing, ImageFormat::Png), Shape::new(1, 1, 2)).unwrap(),
            expected
        );
    }
}

#[test]
fn another_size_is_cropped_at_the_centre_and_resized() {
    let band = |at: u32| Luma([if (10..20).contains(&at) { 90 } else { 255 }]);
    for picture in
        [GrayImage::from_fn(30, 10, |x, _| band(x)), GrayImage::from_fn(10, 30, |_, y| band(y))]
    {
        assert_eq!(
            read(&encoded(picture, ImageFormat::Png), Shape::new(1, 3, 3)).unwrap(),
            [90; 9]
        );
    }
}

#[test]
fn a_jpeg_stands_as_its_exif_says_and_must_be_whole() {
    let left_is_dark = GrayImage::from_fn(16, 8, |x, _| Luma([if x < 8 { 0 } else { 255 }]));
    let jpeg = encoded(left_is_dark, ImageFormat::Jpeg);
    let turn_right =
        b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let turned = [&jpeg[..2], turn_right, &jpeg[2..], b"a phone's trailer"].concat();
    let upright = Shape::new(1, 16, 8);
    assert_eq!(picture::shape_of(&Folder::new().put("a.jpg", &turned)).unwrap(), upright);
    let is_dark = Vec::from_iter(read(&turned, upright).unwrap().iter().map(|&value| value < 128));
    assert_eq!(is_dark, [[true; 64], [false; 64]].concat());
    assert_refused(read(&jpeg[..jpeg.len() - 4], upright), "it is cut off");
}

#[test]
fn a_png_that_would_unpack_to_gigabytes_is_refused_from_its_header() {
    let bomb = raw_png([50_000, 50_000], 8, 0, &[("IDAT", &deflated(&[0; 50_001]))]);
    assert_refused(read(&bomb, DOT), "50000×50000 is past the limit");
}

#[test]
fn class_folders_ignore_strays_and_are_matched_by_name() {
    let folder = Folder::new();
    for (name, value) in
        [("dog/b.PNG", 2), ("dog/a.png", 1), ("cat/more/c.jpeg", 3), ("loose.png", 9)]
    {
        folder.put(&format!("train/{name}"), dot(value));
    }
    for stray in
        ["dog/._a.png", "dog/Thumbs.db", "cat/notes.txt", ".git/x.png", "empty/.keep", "cat/d.webp"]
    {
        folder.put(&format!("train/{stray}"), "not a picture");
    }
    folder.put("val/dog/e.png", dot(4));
    let own = data::read(&folder.path(""), Part::Training, Wanted::default()).unwrap();
    let names = vec!["cat".into(), "dog".into()];
    assert_eq!(own.data, pixels(DOT, &[3, 1, 2], &[0, 1, 1]).with_classes(names).unwrap());
    assert!(own.notes[0].contains("d.webp") && own.notes[1].contains("empty"), "{:?}", own.notes);

    let model = classifier(DOT, &["cat", "emu", "Dog"]);
    assert_eq!(
        Dataset::load(folder.path(""), Part::Test, Some(&model)).unwrap().labels.unwrap(),
        [2]
    );
    folder.put("train/dog/broken.png", &dot(1)[..40]);
    assert_refused(
        folder.data("train", Wanted::by(&model)),
        "broken.png: cannot be read as a picture",
    );
}

#[test]
fn numbered_class_folders_go_in_numerical_order() {
    let folder = Folder::new();
    for class in [10, 9, 2] {
        folder.put(&format!("{class}/a.png"), dot(class));
    }
    let data = folder.data("", Wanted::default()).unwrap();
    assert_eq!((data.labels.unwrap(), data.classes.join(" ")), (vec![2, 0, 1], "2 9 10".into()));
}

#[test]
fn inputs_keep_their_order_and_name_what_is_unreadable() {
    let folder = Folder::new();
    for (name, bytes) in [("in/a.png", dot(51)), ("in/b.png", vec![1]), ("in/c.png", dot(102))] {
        folder.put(name, bytes);
    }
    folder.put("t10k-images-idx3-ubyte", idx(&[1, 2, 2], &[153; 4]));
    let mut file = crate::files::tensors::TensorWriter::default();
    file.reals("x", &[1, 1], vec![7.0_f32]).write(&folder.path("x.safetensors")).unwrap();
    let mut model = classifier(DOT, &[]);
    (model.mean, model.std) = (vec![0.2], vec![0.1]);

    let paths =
        ["in", "gone.png", "t10k-images-idx3-ubyte", "x.safetensors"].map(|name| folder.path(name));
    let found = inputs::read(&paths, &model).unwrap();
    assert_eq!(found.data.samples, Samples::F32(vec![0.0, 2.0, 4.0, 7.0]));
    let ends = ["a.png", "c.png", "ubyte[0]", "x.safetensors[0]"];
    assert!(found.names.iter().zip(ends).all(|(name, end)| name.ends_with(end)), "{found:?}");
    let failures = Vec::from_iter(found.failures.iter().map(ToString::to_string));
    assert!(matches!(&failures[..], [b, gone] if b.contains("b.png") && gone.contains("gone.png")));
    assert_refused(inputs::read(&paths[1..2], &model), "gone.png");
}

#[test]
fn numbered_folders_that_pytorch_orders_otherwise_are_pointed_out() {
    let read = |classes: [u8; 3], names: &[&str]| {
        let folder = Folder::new();
        for class in classes {
            folder.put(&format!("{class}/a.png"), dot(class));
        }
        let model = classifier(DOT, names);
        let loaded = data::read(&folder.path(""), Part::Test, Wanted::by(&model)).unwrap();
        (loaded.data.labels.unwrap(), loaded.notes)
    };
    let (labels, notes) = read([1, 2, 10], &[]);
    assert_eq!(labels, [0, 2, 1]);
    assert!(notes[0].ends_with("--classes: 1, 10, 2"), "{notes:?}");
    assert_eq!(read([1, 2, 10], &["1", "10", "2"]), (vec![0, 1, 2], vec![]));
    assert_eq!(read([1, 2, 3], &[]), (vec![0, 1, 2], vec![]));
}

#[test]
fn classes_that_hold_only_folders_are_pointed_out() {
    let notes = |files: [&str; 4]| {
        let folder = Folder::new();
        for file in files {
            folder.put(&format!("{file}.png"), dot(0));
        }
        data::read(&folder.path(""), Part::Training, Wanted::default()).unwrap().notes
    };
    let sets = notes(["set_a/cat/1", "set_a/dog/1", "set_b/cat/1", "set_b/dog/1"]);
    assert!(matches!(&sets[..], [note] if note.contains("its folders (cat, dog)")), "{sets:?}");
    assert_eq!(notes(["cat/1", "cat/old/1", "cat/new/1", "dog/images/1"]), [""; 0]);
}

#[test]
fn heatmaps_in_a_folder_are_not_inputs() {
    let folder = Folder::new();
    for name in ["a", "a.relevance", "a.relevance-12", "relevance"] {
        folder.put(&format!("cat/{name}.png"), dot(0));
    }
    assert_eq!(folder.data("", Wanted::default()).unwrap().sample_count(), 2);
    let paths = ["cat", "cat/a.relevance.png"].map(|name| folder.path(name));
    assert_eq!(inputs::read(&paths, &classifier(DOT, &[])).unwrap().names.len(), 3);
}
