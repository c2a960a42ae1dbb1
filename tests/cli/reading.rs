//! A model reads later data as it read its own.

use crate::workplace::{Workplace, stripes, tensor};

fn logits(place: &Workplace, line: &str) -> (Vec<f32>, String) {
    let run =
        place.run(&format!("predict {line} --out logits.safetensors --device cpu")).succeeds();
    (tensor(&place.read("logits.safetensors"), "logits"), run.stderr)
}

#[test]
fn a_table_s_flags_stay_with_the_model_and_the_run() {
    let (place, planar) = (Workplace::new(), stripes(["0", "1", "2"], 30));
    let rewritten = |line: &str| {
        let cells = Vec::from_iter(line.split(','));
        let pixels = (0..36).map(|at| cells[1 + at % 3 * 12 + at / 3]);
        Vec::from_iter(pixels.chain([cells[0]])).join(",") + "\n"
    };
    place.write("planar.csv", &planar);
    place.write("other.csv", String::from_iter(planar.lines().map(rewritten)));
    let train = "train --input 3x3x4 --model dense:3 --epochs 2";
    place.run(&format!("{train} --data planar.csv --pixel-order planar --out clean")).succeeds();
    let flags = "--pixel-order interleaved --label-column last";
    place.run(&format!("{train} --data other.csv {flags} --out m")).succeeds();
    let expected = logits(&place, "clean planar.csv").0;
    assert_eq!(logits(&place, "m other.csv"), (expected.clone(), String::new()));
    assert_eq!(logits(&place, &format!("clean other.csv {flags}")).0, expected);
    place.run("train --resume m").succeeds();
    place.run("train --resume m --crop 0.5").fails(2, "cannot be used with");
}

#[test]
fn normalised_tensors_mean_what_their_pictures_mean() {
    let (place, rows) = (Workplace::new(), stripes(["0", "1", "2"], 6));
    let pixels = rows.lines().flat_map(|line| line.split(',').skip(1));
    let x = Vec::from_iter(pixels.map(|pixel| pixel.parse::<f32>().unwrap() / 255.0));
    place.write("rows.csv", &rows);
    place.write_tensors("x", &[], &[("x", &[6, 1, 6, 6], &x), ("labels", &[6], &[0.0, 1.0, 2.0])]);
    let train = "train --data x --mean 0.5 --std 0.25 --model dense:3 --epochs 1 --out m";
    assert!(place.run(train).succeeds().stderr.contains("--normalize applies them"));
    place.run(&format!("{train} --normalize")).succeeds();
    let (found, notes) = logits(&place, "m x");
    approx::assert_abs_diff_eq!(found[..], logits(&place, "m rows.csv").0[..], epsilon = 1e-5);
    assert_eq!(notes, "");
    assert_ne!(logits(&place, "m x --normalize=false").0, found);
}

#[test]
fn a_layer_list_says_when_its_same_is_not_pytorch_s() {
    let place = Workplace::new();
    place.write_tensors("net", &[], &[("0.weight", &[1, 1, 1, 2], &[1.0, 0.0])]);
    place.write_tensors("x", &[], &[("x", &[1, 1, 1, 3], &[1.0, 2.0, 3.0])]);
    let with =
        |padding| logits(&place, &format!("net x --input 1x1x3 --layers conv:1:k1x2:{padding}"));
    assert_eq!(with("psame-upper"), (vec![1.0, 2.0, 3.0], String::new()));
    let (found, notes) = with("psame");
    assert!(found == [0.0, 1.0, 2.0] && notes.contains("write psame-upper"), "{notes}");
}

#[test]
fn a_model_without_the_record_keeps_its_reading_when_it_is_saved_again() {
    let place = Workplace::new();
    let metadata = [("format_version", "1"), ("input", "1x2x2"), ("layers", "dense:1")];
    place.write_tensors("old", &metadata, &[("0.weight", &[1, 4], &[0.0, 1.0, 0.0, 0.0])]);
    place.write("emnist-test.csv", "0,0,255,0,0\n");
    place.run("convert old copy.safetensors").succeeds();
    let (found, notes) = logits(&place, "copy.safetensors emnist-test.csv");
    assert!(found == [1.0] && notes.contains("--emnist upright"), "{notes}");
    place.run("convert old copy.safetensors --emnist upright").succeeds();
    assert_eq!(logits(&place, "copy.safetensors emnist-test.csv"), (vec![0.0], String::new()));
}
