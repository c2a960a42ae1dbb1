//! The commands under `--precision bf16` and `f16`.

use crate::train::{LONG, start_until};
use crate::workplace::{Workplace, tensor};

const HALVES: [&str; 2] = ["bf16", "f16"];

#[test]
fn every_demo_passes_and_relevance_stays_in_f32() {
    for precision in HALVES {
        let line = format!("demo --inputs 24 --outputs 16 --size 5 --precision {precision} --json");
        let run = Workplace::new().run(&line);
        assert!(run.stderr.contains("Relevance stays in f32"), "{run:#?}");
        for row in run.json().as_array().unwrap() {
            let expected = if row["name"] == "lrp" { "f32" } else { precision };
            assert!(row["passed"] == true && row["precision"] == expected, "{row}");
            assert_eq!(row["error"].as_f64().unwrap() > 1e-5, expected != "f32", "{row}");
        }
    }
}

#[test]
fn a_model_trained_in_16_bits_is_saved_in_f32_and_runs_in_any_precision() {
    let place = Workplace::new();
    let train = "train --data digits --test digits --model mlp --epochs 1 --out m --json";
    let wide = place.run(train).json()["test_accuracy"].as_f64().unwrap();
    for precision in HALVES {
        let trained = place.run(&format!("{train} --precision {precision}")).json();
        let accuracy = trained["test_accuracy"].as_f64().unwrap();
        assert!((accuracy - wide).abs() < 0.01, "{accuracy} in {precision}, {wide} in f32");
        let weights = tensor(&place.read("m"), "1.weight");
        assert!(weights.iter().any(|weight| weight.to_bits() & 0xff != 0));
        let scored = place.run(&format!("eval m --data digits --precision {precision} --json"));
        assert_eq!(scored.json()["accuracy"], accuracy);

        let [narrow, wide] = [precision, "f32"].map(|precision| {
            place
                .run(&format!("predict m digits --out l.safetensors --precision {precision}"))
                .succeeds();
            tensor(&place.read("l.safetensors"), "logits")
        });
        let gap = narrow.iter().zip(&wide).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        assert!(gap > 0.0 && gap < 0.2, "{gap} in {precision}");

        let [narrow, wide] = [precision, "f32"].map(|precision| {
            let line =
                format!("explain m digits --limit 2 --out r.safetensors --precision {precision}");
            let has_note = place.run(&line).succeeds().stderr.contains("Relevance stays in f32");
            (has_note, tensor(&place.read("r.safetensors"), "relevance"))
        });
        assert!(narrow.0 && !wide.0 && narrow.1 == wide.1);
    }
}

#[test]
fn a_killed_run_resumes_in_its_precision_to_the_same_bits() {
    for precision in HALVES {
        let (place, line) = (Workplace::new(), format!("{LONG} --precision {precision}"));
        place.run(&format!("{line} --out whole")).succeeds();
        let mut child = start_until(&place, &format!("{line} --out m"), "epoch  2/");
        child.kill().unwrap();
        assert!(!child.wait().unwrap().success(), "it ended before it was killed");
        let run = place.run("train --resume m").succeeds();
        assert!(run.stderr.contains(&format!("cpu in {precision}")), "{run:#?}");
        assert!(place.read("m") == place.read("whole"));
        if precision == "f16" {
            let [resumed, whole] = ["m", "whole"].map(|name| {
                tensor(&place.read(&format!("{name}.checkpoint")), "warpsmith-training/loss_scale")
            });
            assert!(resumed == whole && whole[1] > 0.0, "{resumed:?} and {whole:?}");
        }
    }
}
