//! `explain` and `convert`.

use std::fs;

use image::{GrayImage, Luma};
use safetensors::SafeTensors;
use serde_json::{Value, json};
use warpsmith::{Model, Shape};

use crate::program::finish;
use crate::workplace::{Workplace, tensor};

/// `model` takes 10×10 pictures: class `left` is the sum of their left half less that of the right,
/// and `right` the reverse. In `a.png` the first two columns are white, in `b.png` the last two.
fn prepared() -> Workplace {
    let place = Workplace::new();
    let mut model = Model::sequential(Shape::new(1, 10, 10), "flatten,dense:2").unwrap();
    let weight = |at: usize| if (at % 10 < 5) == (at < 100) { 0.25 } else { -0.25 };
    model.set_tensor("1.weight", &Vec::from_iter((0..200).map(weight))).unwrap();
    model.save(place.path("plain")).unwrap();
    place.run("convert plain model.safetensors --classes left,right").succeeds();
    fs::rename(place.path("model.safetensors"), place.path("model")).unwrap();
    for (name, columns) in [("a.png", 0..2), ("b.png", 8..10)] {
        let picture =
            GrayImage::from_fn(10, 10, |x, _| Luma([255 * u8::from(columns.contains(&x))]));
        picture.save(place.path(name)).unwrap();
    }
    place
}

#[test]
fn raw_relevance_is_shaped_as_the_input() {
    let place = prepared();
    let result = place
        .run("explain model a.png b.png --rule lrp0 --target Right --out r.safetensors --json")
        .json();
    assert_eq!([&result["maps"][0]["relevance"], &result["maps"][1]["relevance"]], [-5.0, 5.0]);
    let bytes = place.read("r.safetensors");
    let relevance = SafeTensors::deserialize(&bytes).unwrap().tensor("relevance").unwrap();
    assert_eq!(relevance.shape(), [2, 1, 10, 10]);
    let expected = |at: usize| match (at / 100, at % 10) {
        (0, 0..2) => -0.25,
        (1, 8..) => 0.25,
        _ => 0.0,
    };
    let values: Vec<f32> = bytemuck::pod_collect_to_vec(relevance.data());
    assert_eq!(values, Vec::from_iter((0..200).map(expected)));
}

#[test]
fn the_grid_has_a_row_for_each_input_and_target() {
    let place = prepared();
    place.run("explain model a.png b.png --target 0,1 --out grid.png").succeeds();
    let grid = image::open(place.path("grid.png")).unwrap().into_rgb8();
    assert_eq!(grid.dimensions(), (3 * 226 + 6, 4 * 259 + 6));
    let first_pixel = |column: u32, row: u32| grid[(226 * column + 10, 259 * row + 10)].0;
    let (white, red, blue) = ([255; 3], [160, 0, 25], [10, 50, 150]);
    assert_eq!([0, 1, 2].map(|row| first_pixel(0, row)), [white, white, [0; 3]]);
    assert_eq!([0, 1, 2].map(|row| first_pixel(1, row)), [red, blue, white]);

    // Under each row stand the input's name, the class and the rule.
    let line = |row: u32, line: u32| {
        image::imageops::crop_imm(&grid, 0, 259 * row + 226 + 11 * line, 684, 11).to_image()
    };
    assert!(line(0, 0) == line(1, 0) && line(0, 0) != line(2, 0));
    assert!(line(0, 1) != line(1, 1));
    assert!(line(0, 2) == line(3, 2) && line(0, 2).contains(&24));
}

#[test]
fn an_unreadable_photo_is_named_and_the_others_are_done() {
    let place = prepared();
    fs::create_dir_all(place.path("photos/more")).unwrap();
    place.write("photos/a.png", place.read("a.png"));
    place.write("photos/more/a.png", place.read("b.png"));
    place.write("photos/broken.jpg", "oops");
    let run = place.run("explain model photos --out maps").fails(2, "broken.jpg: cannot be read");
    assert!(run.stdout.contains("a.png: left (100.0%)") && run.stdout.contains("a.png: right"));
    assert_ne!(place.read("maps/a.relevance.png"), place.read("maps/more/a.relevance.png"));
    assert_eq!(fs::read_dir(place.path("maps")).unwrap().count(), 2);
}

#[test]
fn the_page_stands_alone_and_names_stay_text() {
    let place = prepared();
    let name = "a&b'.png";
    place.write(name, place.read("a.png"));
    let mut command = place.command("explain model --out page.html --evaluate");
    finish(command.args([name, "--classes", "<script>,\"x"])).succeeds();
    let page = String::from_utf8(place.read("page.html")).unwrap();
    assert!(page.contains("<h2>a&#38;b&#39;.png</h2>") && page.contains("&#60;script&#62;"));
    assert!(!page.contains("<script") && !page.contains("href") && !page.contains("http"));
    assert_eq!(page.matches("src=").count(), page.matches("src=\"data:image/png").count());
    for part in [
        "<figcaption>gradient",
        "<td>dense:2</td><td>epsilon</td><td class=\"number\">5.000",
        "<td>random",
    ] {
        assert!(page.contains(part), "no {part}");
    }
}

#[test]
fn a_true_map_beats_the_gradient_and_a_random_order() {
    let result = prepared().run("explain model a.png b.png --evaluate --json").json();
    let curves = result["evaluation"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(curves.iter().map(|curve| &curve["order"])),
        ["epsilon", "gradient", "random"]
    );
    assert_eq!(curves[0]["logit"], serde_json::json!([5.0, 4.75, 4.5, 3.75, 2.5, 0.0, 0.0, 0.0]));
    let area = |curve: usize| curves[curve]["area"].as_f64().unwrap();
    assert!(area(0) < area(1) && area(1) < area(2), "{curves:?}");
}

#[test]
fn mistakes_are_refused_by_name_and_cost_no_file() {
    let place = prepared();
    let picture = place.read("a.png");
    place.write("net.pth", b"PK\x03\x04 and so on");
    for (line, cause) in [
        ("explain model a.png --target 2", "the target 2 is out of range: classes are 0 to 1"),
        ("explain model a.png --target -1", "the target -1 is out of range"),
        (
            "explain model a.png --target up",
            "`up` is not a class of this model: it has left, right",
        ),
        ("explain model a.png --rule shap", "unknown rule `shap`. The rules are lrp0"),
        ("explain model a.png --gamma -1", "gamma must be from 0"),
        ("explain model a.png --low 2", "low bound must be below"),
        ("explain model a.png --layers flatten,dense:2,mish", "layer 2 (`mish`)"),
        ("explain model a.png --out a.png", "is one of the input files"),
        ("explain model a.png --out a.gif", "--out takes .png"),
        ("explain model a.png --target 0,1 --out r.safetensors", "one --rule and one --target"),
        ("explain net.pth a.png", "from safetensors.torch import save_file"),
        ("convert model weights.txt", "no text format holds flatten,dense:2"),
        ("convert model model", "is one of the input files"),
    ] {
        place.run(line).fails(2, cause);
    }
    assert_eq!(place.read("a.png"), picture);
}

#[test]
fn no_output_replaces_a_file_that_was_read() {
    let place = prepared();
    place.write("a.relevance.png", place.read("b.png"));
    place.write("names.safetensors", "left\nright\n");
    place.write("data.csv", format!("0{0}\n1{0}\n", ",9".repeat(100)));
    let before = place.files();
    place.run("explain model a.png a.relevance.png --out .").fails(2, "is one of the input files");
    for command in [
        "convert model",
        "predict model a.png --out",
        "explain model a.png --out",
        "train --data data.csv --out",
        "train --from model --data data.csv --out",
    ] {
        let line = format!("{command} names.safetensors --classes names.safetensors");
        place.run(&line).fails(2, "is one of the input files");
    }
    assert!(place.files() == before);
}

#[test]
fn labels_that_may_be_names_or_indices_get_a_note() {
    let place = prepared();
    for (classes, labels, is_noted) in [
        ("1,0", [0, 1], true),
        ("0,1", [0, 1], false),
        ("1,2", [1, 2], false),
        ("one,zero", [0, 1], false),
    ] {
        let rows = labels.map(|label| format!("{label}{}\n", ",9".repeat(100)));
        place.write("data.csv", rows.concat());
        let run = place.run(&format!("eval model --data data.csv --classes {classes}")).succeeds();
        assert_eq!(run.stderr.contains("is taken as the name of class"), is_noted, "{classes}");
    }
}

#[test]
fn a_text_layer_survives_the_round_trip() {
    let place = Workplace::new();
    let text =
        "conv stride 1 2 zero_padding true\nweight_dim 4 size_NCHW 1 1 2 2\n1 2\n3 0.1\n-0.5\n";
    place.write("layer.txt", text);
    place.run("convert layer.txt layer.safetensors").fails(2, "--input");
    place.run("convert layer.txt layer.safetensors --input 1x5x5").succeeds();
    place.run("convert layer.safetensors again.txt").succeeds();
    assert_eq!(place.read("again.txt"), text.as_bytes());
}

#[test]
fn a_number_that_no_rule_uses_is_pointed_out() {
    let place = prepared();
    let notes = |flags| place.run(&format!("explain model a.png {flags}")).succeeds().stderr;
    assert!(notes("--gamma 1").contains("--gamma changes nothing: no layer has the rule gamma:1"));
    assert!(notes("--rule gamma --low 0").contains("--low changes nothing"));
    assert!(!notes("--rule gamma --rule box --gamma 1 --low 0").contains("changes nothing"));
}

#[test]
fn the_architecture_assumed_for_a_resnet_is_stated() {
    let place = prepared();
    place.write("resnet", include_bytes!("../fixtures/explain/resnet.safetensors"));
    for command in ["predict", "explain"] {
        let run = place.run(&format!("{command} resnet a.png --input 3x32x32")).succeeds();
        assert!(run.stderr.contains("Assuming a plain ResNet-17"), "{run:#?}");
    }
    assert!(!place.run("predict model a.png").succeeds().stderr.contains("Assuming"));
}

#[test]
fn a_lone_output_is_shown_as_it_is() {
    let place = prepared();
    let metadata = [("input", "1x10x10"), ("layers", "dense:1")];
    place.write_tensors("one", &metadata, &[("0.weight", &[1, 100], &[-0.125])]);
    assert_eq!(place.run("predict one a.png").succeeds().stdout, "a.png: output -2.5000\n");
    let top = &place.run("predict one a.png --json").json()[0]["top"][0];
    assert!(top["logit"] == -2.5 && top["probability"].is_null(), "{top}");
    let run = place.run("explain one a.png --out page.html").succeeds();
    assert!(run.stdout.starts_with("a.png: output -2.500; relevance"), "{run:?}");
    let page = String::from_utf8(place.read("page.html")).unwrap();
    assert!(page.contains("<small>output -2.500</small>"));
    place.run("explain one a.png --evaluate").fails(2, "one output");
}

/// `val/left` has a picture of each kind, and `val/right` one that is right.
fn labelled() -> Workplace {
    let place = prepared();
    for (file, picture) in
        [("left/1.png", "a.png"), ("left/2.png", "b.png"), ("right/1.png", "b.png")]
    {
        fs::create_dir_all(place.path(&format!("val/{file}")).parent().unwrap()).unwrap();
        place.write(&format!("val/{file}"), place.read(picture));
    }
    place
}

fn column(result: &Value, key: &str) -> Value {
    result["maps"].as_array().unwrap().iter().map(|map| map[key].clone()).collect()
}

fn metadata(file: &[u8], key: &str) -> String {
    SafeTensors::read_metadata(file).unwrap().1.metadata().as_ref().unwrap()[key].clone()
}

#[test]
fn a_folder_of_maps_mirrors_the_inputs_however_they_are_named() {
    let place = labelled();
    let mirrored = ["left/1", "left/2", "right/1"];
    for (inputs, expected) in [
        ("val", &mirrored[..]),
        ("val/left/../left ./val/right/", &mirrored),
        ("val/left/1.png val/left/2.png val/right/1.png", &mirrored),
        ("val/left/2.png a.png", &["2", "a"]),
    ] {
        let result = place.run(&format!("explain model {inputs} --out maps --json")).json();
        let expected =
            Vec::from_iter(expected.iter().map(|name| format!("maps/{name}.relevance.png")));
        assert_eq!(column(&result, "file"), json!(expected), "{inputs}");
        assert!(expected.iter().all(|file| place.path(file).is_file()));
        fs::remove_dir_all(place.path("maps")).unwrap();
    }
}

#[test]
fn labels_are_shown_and_can_be_the_target() {
    let place = labelled();
    let run = place.run("explain model val").succeeds();
    assert!(run.stdout.contains("by epsilon; label left; predicted right\n"), "{run:#?}");
    for inputs in ["val", "val/left val/right", "val/left/1.png val/left/2.png val/right/1.png"] {
        let result = place.run(&format!("explain model {inputs} --target label --json")).json();
        for (key, expected) in
            [("target", [0, 0, 1]), ("label", [0, 0, 1]), ("predicted", [0, 1, 1])]
        {
            assert_eq!(column(&result, key), json!(expected), "{inputs}");
        }
    }
    let result = place.run("explain plain val --json").json();
    assert_eq!(column(&result, "label"), json!([0, 0, 1]));
    assert_eq!(column(&place.run("explain model a.png --json").json(), "label"), json!([null]));
    place.run("explain model a.png --target label").fails(2, "--target label needs labels");
    place.write("bare.csv", format!("9{}\n", ",9".repeat(99)));
    place.run("explain model bare.csv --only-mistakes").fails(2, "has no label column");
}

#[test]
fn only_mistakes_are_explained_on_request() {
    let place = labelled();
    let row = |label| format!("{label}{}\n", ",255,0,0,0,0,0,0,0,0,0".repeat(10));
    place.write("rows.csv", ["left", "right", "right"].map(row).concat());
    let line = "explain model val rows.csv --only-mistakes --target label --rule lrp0 --limit 2";
    let result = place.run(&format!("{line} --out r.safetensors --json")).json();
    assert_eq!(column(&result, "input"), json!(["val/left/2.png", "rows.csv[1]"]));
    let file = place.read("r.safetensors");
    assert_eq!(metadata(&file, "inputs"), r#"["val/left/2.png","rows.csv[1]"]"#);
    assert_eq!(tensor(&file, "logits"), [-5.0, 5.0, 2.5, -2.5]);
    let labels = SafeTensors::deserialize(&file).unwrap().tensor("label").unwrap();
    assert_eq!(bytemuck::pod_collect_to_vec::<u8, i64>(labels.data()), [0, 1]);

    let run = place.run("explain model val/right --only-mistakes --out none.png").succeeds();
    assert!(run.stderr.contains("gets 0 of 1 inputs wrong") && !place.path("none.png").exists());
}

#[test]
fn results_keep_their_order_over_many_batches_with_unreadable_pictures_between() {
    let place = prepared();
    fs::create_dir(place.path("many")).unwrap();
    let is_broken = |index: &usize| index % 97 == 5 || (256..512).contains(index);
    for index in 0..1300 {
        let picture = if is_broken(&index) {
            vec![]
        } else {
            place.read(["a.png", "b.png", "b.png"][index % 3])
        };
        place.write(&format!("many/{index:04}.png"), picture);
    }
    let read = Vec::from_iter((0..1300).filter(|index| !is_broken(index)));
    let names = json!(Vec::from_iter(read.iter().map(|index| format!("many/{index:04}.png"))));
    let left = Vec::from_iter(read.iter().map(|index| if index % 3 == 0 { 5.0 } else { -5.0 }));
    for command in ["predict model many", "explain model many --rule lrp0 --target left"] {
        place
            .run(&format!("{command} --out r.safetensors"))
            .fails(2, "many/1266.png: cannot be read");
        let file = place.read("r.safetensors");
        assert_eq!(metadata(&file, "inputs"), names.to_string());
        assert_eq!(Vec::from_iter(tensor(&file, "logits").into_iter().step_by(2)), left);
    }
    let maps = tensor(&place.read("r.safetensors"), "relevance");
    assert_eq!(Vec::from_iter(maps.chunks(100).map(|map| map.iter().sum::<f32>())), left);
    assert_eq!(
        column(
            &serde_json::from_str(&place.run("explain model many --limit 6 --json").stdout)
                .unwrap(),
            "input"
        )[5],
        "many/0006.png"
    );
}

#[test]
fn tensors_outside_the_box_are_pointed_out() {
    let place = prepared();
    place.write_tensors("x", &[], &[("x", &[1, 1, 10, 10], &[0.5, -1.0])]);
    let notes = |flags| place.run(&format!("explain model x {flags}")).succeeds().stderr;
    assert!(notes("--rule first=box").contains("x[0] holds -1.000, outside the box rule's bounds"));
    assert!(!(notes("--rule first=box --low -1") + &notes("")).contains("outside"));
}

#[test]
fn one_logit_chooses_between_two_classes() {
    let place = labelled();
    let halves = [[-0.125; 5], [0.125; 5]].concat();
    place.write_tensors(
        "one",
        &[("input", "1x10x10"), ("layers", "dense:1")],
        &[("0.weight", &[1, 100], &halves)],
    );
    for flags in ["", "--classes left,right", "--layers dense:1,sigmoid"] {
        let score = place.run(&format!("eval one --data val --json {flags}")).json();
        assert_eq!(score["confusion"], json!([[1, 1], [0, 1]]));
        let loss = (2.0 * (-2.5_f64).exp().ln_1p() + 2.5_f64.exp().ln_1p()) / 3.0;
        approx::assert_relative_eq!(score["loss"].as_f64().unwrap(), loss, max_relative = 1e-5);
        let wrong = place.run(&format!("explain one val --only-mistakes --json {flags}")).json();
        assert_eq!(column(&wrong, "input"), json!(["val/left/2.png"]));
    }
    for layers in ["dense:1", "dense:1,sigmoid"] {
        let run = place.run(&format!("predict one a.png --classes left,right --layers {layers}"));
        assert_eq!(run.succeeds().stdout, "a.png: left (92.4%), right (7.6%)\n");
    }
    place.run("explain one a.png --classes left,right --target left").fails(2, "has one output");
    place.run("train --data val --model dense:1 --epochs 1 --out m").succeeds();
}
