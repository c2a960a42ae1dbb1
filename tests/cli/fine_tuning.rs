//! `train` with batch norms, and `--from` a model of other classes.

use std::collections::BTreeSet;

use safetensors::SafeTensors;

use crate::workplace::{Workplace, stripes, tensor};

const NORMED: &str = "conv:4:k3:nobias,batchnorm,relu,flatten,dense:3";

/// The keys of the tensors that two saved models do not have alike.
fn changed(place: &Workplace, old: &str, new: &str) -> BTreeSet<String> {
    let (old, new) = (place.read(old), place.read(new));
    let file = SafeTensors::deserialize(&new).unwrap();
    file.names()
        .into_iter()
        .filter(|key| tensor(&old, key) != tensor(&new, key))
        .map(String::from)
        .collect()
}

#[test]
fn flags_choose_what_stays_as_it_is() {
    let place = Workplace::new();
    place.write("data.csv", stripes(["0", "1", "2"], 30));
    place.run(&format!("train --data data.csv --model {NORMED} --epochs 1 --out old")).succeeds();
    for (flags, expected) in [
        ("", "0.weight 1.bias 1.running_mean 1.running_var 1.weight 4.bias 4.weight"),
        ("--batchnorm frozen", "0.weight 1.bias 1.weight 4.bias 4.weight"),
        ("--freeze 0", "1.bias 1.running_mean 1.running_var 1.weight 4.bias 4.weight"),
        ("--freeze --optimizer adamw", "4.bias 4.weight"),
    ] {
        place
            .run(&format!("train --data data.csv --from old --epochs 1 --out new {flags}"))
            .succeeds();
        assert_eq!(Vec::from_iter(changed(&place, "old", "new")).join(" "), expected, "{flags}");
    }
    for (flags, cause) in [
        ("--from old --freeze body", "no layer to freeze has the key `body`"),
        ("--from old --freeze 4", "leaves no weights to train"),
        ("--freeze", "--freeze needs --from"),
        ("--model mlp --freeze", "--freeze needs --from"),
        ("--init he --freeze 0", "--freeze needs --from"),
        ("--model old", "give a model's file to --from"),
        ("--from ResNet18", "with --model resnet18"),
        ("--label-smoothing 2", "not from 0 to 1"),
        ("--input 36 --augment flip", "only images can be flipped"),
    ] {
        place.run(&format!("train --data data.csv --out new {flags}")).fails(2, cause);
    }
}

#[test]
fn other_classes_get_a_new_head_and_the_model_s_own_do_not() {
    let place = Workplace::new();
    place.write("own.csv", stripes(["top", "middle", "low"], 30));
    place.write("other.csv", stripes(["edge", "centre", "edge"], 30));
    place.write("numbers.csv", stripes(["0", "1", "0"], 30));
    place.run(&format!("train --data own.csv --model {NORMED} --epochs 2 --out old")).succeeds();
    for (data, flags, is_new) in
        [("own", "", false), ("other", "", true), ("numbers", "--classes edge,centre", true)]
    {
        let line = format!(
            "train --data {data}.csv --test {data}.csv --from old --out new --json {flags}"
        );
        let run = place.run(&line);
        assert_eq!(run.stderr.contains("a new head for 2"), is_new, "{run:#?}");
        assert_eq!(run.json()["test_accuracy"], 1.0);
        let guesses = place.run("predict new own.csv --top 1 --json").json();
        assert_eq!(guesses[0]["top"][0]["name"], if is_new { "edge" } else { "top" });
    }
}

#[test]
fn a_head_that_is_kept_for_a_few_of_its_classes_gets_a_note() {
    let place = Workplace::new();
    place.write("data.csv", stripes(["2", "5", "2"], 30));
    place.run("train --data data.csv --model dense:8 --epochs 1 --out old").succeeds();
    for (flags, note) in [("", "2 of the model's 8 classes"), ("--classes 2,5", "a new head for 2")]
    {
        let line = format!("train --data data.csv --from old --epochs 1 --out new {flags}");
        let run = place.run(&line).succeeds();
        assert!(run.stderr.contains(note), "{run:#?}");
    }
}

#[test]
fn an_onnx_model_s_weights_are_not_written_over() {
    let place = Workplace::new();
    for name in ["net.onnx.data", "net.onnx_data"] {
        place.write(name, "weights");
        place
            .run(&format!("train --data digits --out {name}"))
            .fails(2, "ONNX model or its weights");
    }

    // Under any other name, the graph tells which file it is.
    let (usual, other) = ("dynamo-18.onnx.data", "weights-of-this.bin");
    let mut graph = include_bytes!("../fixtures/onnx/dynamo-18.onnx").to_vec();
    while let Some(at) = graph.windows(usual.len()).position(|name| name == usual.as_bytes()) {
        graph[at..at + usual.len()].copy_from_slice(other.as_bytes());
    }
    place.write("net.onnx", graph);
    place.write(other, include_bytes!("../fixtures/onnx/dynamo-18.onnx.data"));
    for command in ["train --data digits --from net.onnx --out", "convert net.onnx"] {
        place.run(&format!("{command} {other}")).fails(2, "one of the input files");
    }
}

#[test]
fn a_resnet_is_fine_tuned_with_its_batch_norms_and_keeps_its_keys() {
    let place = Workplace::new();
    place.write("old", include_bytes!("../fixtures/explain/resnet.safetensors"));
    place.write("folded", include_bytes!("../fixtures/version-1/resnet.safetensors"));
    let x = Vec::from_iter((0..1000).map(|at| (at as f32).sin()));
    place.write_tensors("data", &[], &[("x", &[8, 3, 9, 9], &x), ("labels", &[8], &[0.0, 1.0])]);
    for (from, rate) in [("old", "at 0.0005 "), ("folded", "at 0.00005 ")] {
        let line =
            format!("train --data data --from {from} --input 3x9x9 --epochs 1 --out {from}.new");
        let run = place.run(&line).succeeds();
        assert!(run.stderr.contains(rate), "{run:#?}");
    }
    let keys = |name| {
        BTreeSet::from_iter(
            SafeTensors::deserialize(&place.read(name))
                .unwrap()
                .names()
                .into_iter()
                .map(String::from),
        )
    };
    assert_eq!([keys("old.new"), keys("folded.new")], [keys("folded"), keys("folded")]);
    let means = |name, key| tensor(&place.read(name), key);
    assert_ne!(means("old.new", "bn1.running_mean"), means("old", "module.bn1.running_mean"));
    assert_eq!(means("folded.new", "bn1.running_mean"), [0.0; 4]);
}

#[test]
fn a_run_that_only_learns_how_common_each_class_is_gets_a_note() {
    let place = Workplace::new();
    let labels = [0.0, 0.0, 0.0, 1.0];
    place.write_tensors("data", &[], &[("x", &[32, 4], &[0.0]), ("labels", &[32], &labels)]);
    let run =
        place.run("train --data data --model dense:50 --lr 0.5 --epochs 10 --out m").succeeds();
    assert!(run.stderr.contains("that of guessing 0.562"), "{run:#?}");
}
