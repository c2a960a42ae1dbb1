use std::io::Cursor;

use image::{DynamicImage, GrayImage, ImageFormat, Luma, Rgb, RgbImage, Rgba, RgbaImage};

use super::*;
use crate::files::picture;
use crate::nn::Reading;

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
    picture::read(&Folder::new().put("picture.jpg", bytes), shape, None)
        .map(|picture| picture.pixels)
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
        ["dog/._a.png", "dog/Thumbs.db", "cat/notes.txt", ".git/x.png", "empty/.keep", "cat/d.heic"]
    {
        folder.put(&format!("train/{stray}"), "not a picture");
    }
    folder.put("val/dog/e.png", dot(4));
    let own = data::read(&folder.path(""), Part::Training, Wanted::default()).unwrap();
    let names = vec!["cat".into(), "dog".into()];
    assert_eq!(own.data, pixels(DOT, &[3, 1, 2], &[0, 1, 1]).with_classes(names).unwrap());
    assert!(own.notes[0].contains("d.heic") && own.notes[1].contains("empty"), "{:?}", own.notes);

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
    let (names, values, failures) = read_inputs(&paths, &model).unwrap();
    assert_eq!(values, [0.0, 2.0, 4.0, 7.0]);
    let ends = ["a.png", "c.png", "ubyte[0]", "x.safetensors[0]"];
    assert!(names.iter().zip(ends).all(|(name, end)| name.ends_with(end)), "{names:?}");
    assert!(matches!(&failures[..], [b, gone] if b.contains("b.png") && gone.contains("gone.png")));
    assert_refused(read_inputs(&paths[1..2], &model), "gone.png");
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
    assert_eq!(read_inputs(&paths, &classifier(DOT, &[])).unwrap().0.len(), 3);
}

#[test]
fn every_format_is_read_whatever_its_name_and_every_bad_file_is_named() {
    let folder = Folder::new();
    let colours = RgbImage::from_raw(2, 1, vec![255, 0, 0, 10, 20, 30]).unwrap();
    let formats = [ImageFormat::WebP, ImageFormat::Bmp, ImageFormat::Gif, ImageFormat::Tiff];
    for format in formats {
        let own = format.extensions_str()[0];
        for name in [format!("a/{own}.jpg"), format!("b/x.{own}"), format!("b/{own}")] {
            folder.put(&name, encoded(colours.clone(), format));
        }
    }
    let found = folder.data("", Wanted::default()).unwrap();
    assert_eq!(found.samples, Samples::Pixels(colours.repeat(12)));
    folder.put("a/empty.png", "");
    folder.put("b/page.gif", "<html>");
    for bad in ["2 pictures cannot be read", "empty.png", "page.gif"] {
        assert_refused(folder.data("", Wanted::default()), bad);
    }
}

#[test]
fn sixteen_bits_of_which_the_top_ones_are_unused_get_a_note() {
    for (brightest, is_noted) in [(255, true), (4095, true), (40_000, false), (0, false)] {
        let folder = Folder::new();
        let scan = image::ImageBuffer::from_pixel(1, 1, image::LumaA([brightest, u16::MAX]));
        folder.put("a/scan.png", encoded(scan, ImageFormat::Png));
        let notes = data::read(&folder.path(""), Part::Test, Wanted::default()).unwrap().notes;
        assert_eq!(notes.concat().contains("scan.png, use only their low bits"), is_noted);
    }
}

#[test]
fn folders_that_wrap_the_classes_are_looked_through() {
    for [training, test] in [
        ["train/train", "test/test"],
        ["seg_train/seg_train", "seg_test/seg_test"],
        ["archive/data/Training Set", "archive/data/val2017"],
    ] {
        let folder = Folder::new();
        for (part, class, value) in
            [(training, "car", 1), (training, "train", 2), (test, "train", 3)]
        {
            folder.put(&format!("{part}/{class}/a.png"), dot(value));
        }
        let own = folder.data("", Wanted::default()).unwrap();
        assert_eq!(
            (own.samples, own.classes.join(" ")),
            (Samples::Pixels(vec![1, 2]), "car train".into())
        );
        let model = classifier(DOT, &["bus", "car", "train"]);
        assert_eq!(folder.data("", Wanted::by(&model)).unwrap().labels.unwrap(), [1, 2]);
        let held_back = Dataset::load(folder.path(""), Part::Test, Some(&model)).unwrap();
        assert_eq!(
            (held_back.samples, held_back.labels),
            (Samples::Pixels(vec![3]), Some(vec![2]))
        );
    }
}

#[test]
fn folders_match_classes_by_wordnet_id_and_in_either_form_of_an_accent() {
    let labels = |names: [&str; 2], model: &Model| {
        let folder = Folder::new();
        names.iter().for_each(|name| drop(folder.put(&format!("{name}/a.png"), dot(0))));
        folder.data("", Wanted::by(model)).unwrap().labels.unwrap()
    };
    let mut imagenet = Model::sequential(DOT, "dense:1000").unwrap();
    assert_eq!(labels(["n02124075", "n15075141-tissue"], &imagenet), [285, 999]);
    imagenet.classes = (0..1000).map(|class| format!("tench {class}, Tinca tinca")).collect();
    assert_eq!(labels(["n02124075", "tench_7"], &imagenet), [285, 7]);
    let drinks = classifier(DOT, &["the\u{301}", "eau", "caf\u{e9}"]);
    assert_eq!(labels(["cafe\u{301}", "th\u{e9}"], &drinks), [2, 0]);
}

#[cfg(target_os = "linux")]
#[test]
fn names_that_are_not_utf8_stay_distinct() {
    use std::os::unix::ffi::OsStrExt;
    let folder = Folder::new();
    for name in [b"caf\xe8", b"caf\xe9"] {
        let class = folder.path("").join(std::ffi::OsStr::from_bytes(name));
        fs::create_dir(&class).unwrap();
        fs::write(class.join("a.png"), dot(0)).unwrap();
    }
    assert_eq!(folder.data("", Wanted::default()).unwrap().classes, [r"caf\xe8", r"caf\xe9"]);
}

#[test]
fn a_camera_s_photos_are_reduced_unless_a_size_is_given() {
    let folder = Folder::new();
    folder.put("a/photo.png", encoded(GrayImage::new(800, 600), ImageFormat::Png));
    let loaded = data::read(&folder.path(""), Part::Training, Wanted::default()).unwrap();
    assert_eq!(loaded.data.shape, Shape::new(1, 128, 170));
    assert!(loaded.notes[0].contains("--input"));
}

#[test]
fn an_older_run_resumes_without_the_formats_that_it_left_out() {
    let folder = Folder::new();
    folder.put("a/1.png", dot(1));
    folder.put("a/2.bmp", encoded(GrayImage::new(1, 1), ImageFormat::Bmp));
    let count = |predates_record| {
        let reading = &Reading::unstated(predates_record);
        folder
            .data("", Wanted { reading, resumes: true, ..Wanted::default() })
            .unwrap()
            .sample_count()
    };
    assert_eq!([count(true), count(false)], [1, 2]);
}

/// `tests/fixtures/make_resized.py` wrote what timm's and transformers' transforms give.
#[test]
fn resizing_and_cropping_give_the_bytes_of_timm_and_transformers() {
    let folder = Folder::new();
    let bytes = include_bytes!("../../../tests/fixtures/resized.safetensors");
    let file = crate::files::tensors::TensorFile::open(&folder.put("cases", bytes)).unwrap();
    let tensor = |name: &str| {
        let stored = file.integers(name).unwrap();
        let shape = Shape::new(stored.shape[2], stored.shape[0], stored.shape[1]);
        (Vec::from_iter(stored.values.iter().map(|&value| value as u8)), shape)
    };
    let cases = Vec::from_iter(file.names().into_iter().filter(|name| name.contains(' ')));
    assert!(cases.len() > 10);
    for case in cases {
        let (mut words, mut reading) = (case.split(' '), Reading::new());
        let ((source, from), (expected, to)) = (tensor(words.next().unwrap()), tensor(&case));
        Reading::KEYS
            .iter()
            .zip(words.take(3))
            .for_each(|(key, word)| reading.set(key, word).unwrap());
        assert_eq!(picture::refit(&source, from, to, reading.fit), expected, "{case}");
    }
}

/// A TIFF of two pixels, with the values 1 and 255 and a palette, whose use `kind` decides.
fn raw_tiff(is_little: bool, kind: u16) -> Vec<u8> {
    let short = |value: u16| if is_little { value.to_le_bytes() } else { value.to_be_bytes() };
    let long = |value: u32| if is_little { value.to_le_bytes() } else { value.to_be_bytes() };
    let mut tiff = [if is_little { b"II" } else { b"MM" }, &short(42)[..], &long(1546)].concat();
    tiff.extend([1, 255]);
    tiff.extend((0..768).flat_map(|at| short(((at % 256) >> (at / 256)) * 257)));
    tiff.extend(short(8));
    for (tag, value) in [(256, 2), (257, 1), (258, 8), (262, kind), (273, 8), (278, 1), (279, 2)] {
        tiff.extend([&short(tag)[..], &short(3), &long(1), &short(value), &[0; 2]].concat());
    }
    [&tiff[..], &short(320), &short(3), &long(768), &long(10), &long(0)].concat()
}

#[test]
fn a_tiff_s_palette_is_applied_and_a_rarer_kind_is_left_out_of_a_data_set() {
    let shape = Shape::new(3, 1, 2);
    for is_little in [true, false] {
        assert_eq!(read(&raw_tiff(is_little, 3), shape).unwrap(), [1, 0, 0, 255, 127, 63]);
        assert_eq!(read(&raw_tiff(is_little, 1), shape).unwrap(), [1, 1, 1, 255, 255, 255]);
    }
    let (folder, lab) = (Folder::new(), raw_tiff(true, 8));
    assert_refused(read(&lab, shape), "save it as PNG");
    folder.put("a/1.tif", raw_tiff(true, 3));
    folder.put("a/2.tif", lab);
    let data = folder.data("", Wanted::default()).unwrap();
    assert_eq!((data.shape, data.sample_count()), (shape, 1));
}

#[cfg(unix)]
#[test]
fn a_png_is_read_from_a_pipe() {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    let pixels = vec![1, 2, 3, 4, 5, 6];
    let png = crate::explain::sheet::png(&image::RgbImage::from_raw(2, 1, pixels.clone()).unwrap());
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&png).unwrap();
    drop(writer);
    let path = format!("/dev/fd/{}", reader.as_raw_fd());
    assert_eq!(picture::read(path.as_ref(), Shape::new(3, 1, 2), None).unwrap().pixels, pixels);
}
