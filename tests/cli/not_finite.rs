//! NaN, infinity and nothing at all, in data, weights and flags.

use crate::workplace::{Workplace, tensor};

/// `model` is sound, and `bad-model` has `value` for a weight. Likewise `data` and `bad-data`.
fn prepared(value: f32) -> Workplace {
    let place = Workplace::new();
    let metadata = [("input", "1x2x2"), ("layers", "dense:2")];
    for (prefix, last) in [("", 1.0), ("bad-", value)] {
        let values = [0.5, 0.25, 1.0, 0.75, 1.0, 0.5, 0.25, last];
        place.write_tensors(
            &format!("{prefix}model"),
            &metadata,
            &[("0.weight", &[2, 4], &values)],
        );
        let data = [("x", &[2, 1, 2, 2][..], &values[..]), ("labels", &[2], &[0.0, 1.0])];
        place.write_tensors(&format!("{prefix}data"), &[], &data);
    }
    place
}

#[test]
fn the_weight_or_the_sample_at_fault_is_named_and_no_file_is_lost() {
    let (weight, sample) = ("`0.weight` holds NaN or infinity", "sample 1 holds NaN or infinity");
    for value in [f32::NAN, f32::INFINITY] {
        let place = prepared(value);
        place.write("out.safetensors", "earlier");
        for (line, code, cause) in [
            ("eval bad-model --data data", 1, weight),
            ("eval model --data bad-data", 1, sample),
            ("predict bad-model data --out out.safetensors", 1, weight),
            ("predict model bad-data --out out.safetensors", 1, "of bad-data[1] is not finite"),
            ("explain bad-model data --out out.safetensors", 1, weight),
            ("explain model bad-data --out out.safetensors", 1, "of bad-data[1] is not finite"),
            ("train --from bad-model --data data --out out.safetensors", 2, weight),
            ("train --from model --data bad-data --out out.safetensors", 1, "Mend sample 1"),
        ] {
            place.run(line).fails(code, cause);
            assert_eq!(place.read("out.safetensors"), b"earlier", "{line}");
        }
        assert!(place.run("convert bad-model out.safetensors").succeeds().stderr.contains(weight));
    }
}

#[test]
fn a_test_loss_of_nan_does_not_stop_a_run_and_is_remembered() {
    let place = prepared(f32::NAN);
    let run = place.run("train --from model --data data --test bad-data --epochs 2 --out m --json");
    let (whole, resumed) = (run.json(), place.run("train --resume m --json").json());
    assert!(whole["test_loss"].is_null() && whole["test_accuracy"].is_number(), "{whole}");
    assert_eq!(whole["epochs"], resumed["epochs"]);
}

#[test]
fn op_gives_what_pytorch_gives() {
    let (place, nan, inf) = (Workplace::new(), f32::NAN, f32::INFINITY);
    let x = ("x", &[4, 2][..], &[1.0, 2.0, nan, 0.0, inf, 1.0, -inf, 1.0][..]);
    place.write_tensors("in", &[("op", "dense"), ("relu", "true")], &[x, ("w", &[1, 2], &[1.0])]);
    place.run("op in --out out").succeeds();
    assert_eq!(format!("{:?}", tensor(&place.read("out"), "y")), "[3.0, NaN, inf, 0.0]");
}

#[test]
fn flags_must_be_finite() {
    let place = prepared(0.0);
    for value in ["nan", "inf"] {
        for (line, cause) in [
            ("predict model data --mean", "must be finite"),
            ("predict model data --std", "must be finite"),
            ("explain model data --gamma", "must be from 0"),
            ("explain model data --rule first=box --high", "both finite"),
            ("train --data data --out m --weight-decay", "0 or more"),
            ("train --data data --out m --validation", "0 or more"),
        ] {
            place.run(&format!("{line} {value}")).fails(2, cause);
        }
    }
}

#[test]
fn empty_data_is_refused_by_every_command() {
    let place = prepared(0.0);
    place.write_tensors("none", &[], &[("x", &[0, 1, 2, 2], &[]), ("labels", &[0], &[])]);
    place.write_tensors("hollow", &[], &[("x", &[2, 0], &[]), ("labels", &[2], &[0.0])]);
    place.write("images", [0x803, 0, 2, 2].map(u32::to_be_bytes).concat());
    place.write("header.csv", "label,a,b,c,d\n");
    place.write("blank.csv", "");
    std::fs::create_dir(place.path("folder")).unwrap();
    for (data, cause) in [
        ("none", "has no samples"),
        ("hollow", "is empty"),
        ("images", "has no samples"),
        ("header.csv", "has no samples"),
        ("blank.csv", "is empty"),
        ("folder", "has neither IDX files nor"),
    ] {
        for line in ["train --out m --data", "eval model --data", "predict model", "explain model"]
        {
            place.run(&format!("{line} {data}")).fails(2, cause);
        }
    }
}
