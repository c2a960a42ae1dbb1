//! Each parser gets seeded, damaged copies of a good file. It may refuse them, but never panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::models::{RESNET, started, with_input};
use super::mutate::{header_mutations, mutations};
use super::*;
use crate::files::model::{Overrides, lists, mlp_text};
use crate::files::picture;
use crate::nn::{Reading, parse_layers};
use crate::{Composite, Device, Init, Network};

const ROUNDS: usize = 300;

/// Feeds `read` the good bytes, which it must take, and then the bad ones, of which some must fail.
fn feed(good: &[u8], bad: impl Iterator<Item = Vec<u8>>, read: impl Fn(&[u8]) -> Result<()>) {
    read(good).unwrap();
    let is_refused = |bytes: &Vec<u8>| {
        let outcome = catch_unwind(AssertUnwindSafe(|| read(bytes)));
        outcome.unwrap_or_else(|_| panic!("on {}", bytes.escape_ascii())).is_err()
    };
    assert!(bad.filter(is_refused).count() > 0);
}

fn survives(good: &[u8], read: impl Fn(&[u8]) -> Result<()>) {
    feed(good, mutations(good, ROUNDS), read);
}

fn header_survives(good: &[u8], read: impl Fn(&[u8]) -> Result<()>) {
    feed(good, header_mutations(good, ROUNDS), read);
}

fn text_survives(good: &str, read: impl Fn(&str) -> Result<()>) {
    survives(good.as_bytes(), |bytes| read(&String::from_utf8_lossy(bytes)));
}

/// Whatever a reader accepts must also run, if it is small enough to try.
fn runs(model: Model) -> Result<()> {
    let values = (0..=model.nodes.len()).map(|value| model.shape(value).elements());
    if values.sum::<usize>().saturating_mul(model.parameter_count().max(1)) < 1 << 24 {
        let x = vec![0.5_f32; model.input.elements()];
        let logits = Network::new(&Device::cpu(), &model, 1).unwrap().logits(&x).unwrap();
        assert_eq!(logits.len(), model.output_shape().elements());
    }
    Ok(())
}

/// Reads a file as a data set and as inputs.
fn read_both_ways(folder: &Folder, name: &str, bytes: &[u8]) -> Result<()> {
    let path = folder.put(name, bytes);
    let as_inputs = read_inputs(&[path], &classifier(Shape::new(1, 2, 2), &[])).map(drop);
    let data = folder.data(name, Wanted::default())?;
    assert_eq!(data.labels.as_ref().unwrap().len(), data.sample_count());
    as_inputs
}

#[test]
fn tables() {
    let folder = Folder::new();
    for good in [
        "2,0,10,200,255\n0,7,0,0,3\n",
        "Title\r\n;a;b;c;d;Label\r\n0;\"1\";2,0;3;4;cat\r\n",
        "# id p1 p0 p3 p2 y\r1 0 1.5 2 3 7\r# id p1 p0 p3 p2 y\r2 4 3 2 1 0\r",
        "emotion,pixels,Usage\n1,0 1 2 3,Training\n0,\"[4, 5, 6, 7]\",Test\n",
        "\u{feff}0\t1\t2\t3\tlabel\n9\t8\t7\t6\t1\n",
    ] {
        survives(good.as_bytes(), |bytes| read_both_ways(&folder, "data.csv", bytes));
    }
}

#[test]
fn idx_files() {
    let (folder, images, labels) = (Folder::new(), idx(&[2, 2, 2], &[7; 8]), idx(&[2], &[1, 0]));
    folder.put("labels", &labels);
    for good in [gzip(&images), idx(&[2, 2, 2, 3], &[7; 24]), images] {
        survives(&good, |bytes| read_both_ways(&folder, "images", bytes));
    }
    folder.put("images", idx(&[2, 4], &[7; 8]));
    survives(&labels, |bytes| {
        folder.put("labels", bytes);
        folder.data("images", Wanted::default()).map(drop)
    });
}

#[test]
fn safetensors_files() {
    let (folder, mut file) = (Folder::new(), crate::files::tensors::TensorWriter::default());
    file.reals("x", &[2, 1, 2, 2], vec![0.5_f32; 8]).integers("labels", &[2], vec![1, 0]);
    file.write(&folder.path("data")).unwrap();
    let data = fs::read(folder.path("data")).unwrap();
    survives(&data, |bytes| read_both_ways(&folder, "data", bytes));
    header_survives(&data, |bytes| read_both_ways(&folder, "data", bytes));

    let mut model = started(Shape::new(1, 4, 4), "conv:2:k3:p1,maxpool:2,flatten,dense:2");
    (model.mean, model.classes) = (vec![0.5], vec!["a".into(), "b".into()]);
    model.save(folder.path("model")).unwrap();
    for good in [&fs::read(folder.path("model")).unwrap(), RESNET] {
        header_survives(good, |bytes| {
            Model::load(folder.put("model", bytes), &Overrides::default()).and_then(runs)
        });
    }
}

#[test]
fn batch_norms_anywhere() {
    let folder = Folder::new();
    let good = include_bytes!("../../../tests/fixtures/explain/batchnorm.safetensors");
    let layers = "conv:3:k3,batchnorm,relu,batchnorm,conv:3:k3:p1,sigmoid,conv:3:k3:p1,maxpool:2,\
                  batchnorm,flatten,dense:5,batchnorm";
    let read = |bytes: &[u8], layers: &str| {
        let flags = Overrides { layers: Some(layers.into()), ..with_input(Shape::new(2, 6, 7)) };
        Model::load(folder.put("model", bytes), &flags).and_then(runs)
    };
    header_survives(good, |bytes| read(bytes, layers));
    text_survives(layers, |layers| read(good, layers));
}

#[test]
fn graphs() {
    let folder = Folder::new();
    let read = |name, bytes: &[u8]| {
        Model::load(folder.put(name, bytes), &Overrides::default()).and_then(runs)
    };
    for good in [super::onnx::TORCHSCRIPT, super::onnx::POOLS] {
        survives(good, |bytes| read("net.onnx", bytes));
    }
    let good = include_bytes!("../../../tests/fixtures/graphs/layers.safetensors");
    header_survives(good, |bytes| read("model", bytes));
}

#[test]
fn text_models() {
    let (folder, flags) = (Folder::new(), with_input(Shape::new(1, 4, 4)));
    let layer = "conv stride 1 2 zero_padding true\nweight_dim 4 size_NCHW 1 1 2 2\n1 2 3 4\n0.5\n";
    survives(layer.repeat(2).as_bytes(), |bytes| {
        Model::load(folder.put("text", bytes), &flags).and_then(runs)
    });
    // A whole file is slow to read; its start holds all that is particular to it.
    survives(b"406528 522\n0.25\n-1e-3\n", |bytes| {
        match mlp_text::read(&folder.put("text", bytes)) {
            Err(error) if error.to_string().contains("it has 2 of 406528") => Ok(()),
            other => other.map(drop),
        }
    });
}

#[test]
fn pictures() {
    let (folder, picture) =
        (Folder::new(), image::RgbImage::from_pixel(9, 5, image::Rgb([9, 99, 199])));
    use image::ImageFormat::{Bmp, Gif, Jpeg, Png, Tiff, WebP};
    for format in [Png, Jpeg, WebP, Bmp, Gif, Tiff] {
        let good = super::pictures::encoded(picture.clone(), format);
        survives(&good, |bytes| {
            picture::read(&folder.put("a", bytes), Shape::new(1, 2, 2), Reading::new().fit)
                .map(drop)
        });
    }
}

#[test]
fn rules() {
    let model = started(Shape::new(1, 4, 4), "conv:2:k3,dense:2");
    for good in ["epsilon-plus,1=gamma:0.5,first=box", "alpha-beta:2,conv=z+,dense=epsilon:0.1"] {
        text_survives(good, |text| text.parse::<Composite>()?.assign(&model).map(drop));
    }
}

#[test]
fn layer_lists_print_as_they_parse_and_run() {
    for good in [
        "conv:4:k3x2:s1x2:p1:d2:g2,relu,depthwise:k2:psame,globalavgpool,dense:3",
        "maxpool:3:s2:p1,avgpool:2x1:s1:p0,sigmoid,flatten,dropout:0.25,dense:2",
        "avgpool:3:s2:p1+2x1:ceil:exclude-pad,batchnorm:e0.1,adaptiveavgpool:3x2,slice:1:2,leakyrelu:2",
    ] {
        text_survives(good, |text| {
            let mut model = Model::sequential(Shape::new(2, 7, 6), text)?;
            assert_eq!(parse_layers(&model.layer_list().unwrap())?, parse_layers(text)?);
            if model.parameter_count() > 1 << 16 {
                return Ok(());
            }
            model.initialize(Init::He, 1)?;
            runs(model)
        });
    }
}

#[test]
fn shapes_and_numbers() {
    text_survives("(3, 28x28)", |text| {
        let shape: Shape = text.parse()?;
        assert_eq!(shape.to_string().parse::<Shape>().unwrap(), shape);
        Ok(())
    });
    text_survives("[0.485, 0.456,4e-1]", |text| lists::parse_numbers(text).map(drop));
}

#[test]
fn any_class_names_are_saved_as_they_were_read() {
    let folder = Folder::new();
    for good in ["a1\r\nb, 2\n'c3'\n", r#"["a1", "b, 2", "c\u0033"]"#, "a1;'b2';c3"] {
        survives(good.as_bytes(), |bytes| {
            let mut model = started(Shape::flat(1), "dense:3");
            model.classes = lists::read_names(&folder.put("names", bytes))?;
            model.save(folder.path("model"))?;
            let read = Model::load(folder.path("model"), &Overrides::default()).unwrap();
            assert_eq!(read.classes, model.classes);
            Ok(())
        });
    }
}
