//! Files that earlier releases wrote must keep working, and those of later ones must say so.

use approx::assert_abs_diff_eq;
use safetensors::SafeTensors;
use warpsmith::{Model, Overrides};

use crate::workplace::{Workplace, tensor};

const MODEL: &[u8] = include_bytes!("../fixtures/version-1/model.safetensors");
const CHECKPOINT: &[u8] = include_bytes!("../fixtures/version-1/run.checkpoint");

/// Runs a model on the `x` of `expected`, and returns the logits.
fn logits(place: &Workplace, expected: &[u8], flags: &str) -> Vec<f32> {
    place.write("x", expected);
    place.run(&format!("predict model x --out logits.safetensors {flags}")).succeeds();
    tensor(&place.read("logits.safetensors"), "logits")
}

#[test]
fn a_model_of_version_1_opens_whole() {
    let place = Workplace::new();
    place.write("model", MODEL);
    let expected = include_bytes!("../fixtures/version-1/model.expected.safetensors");
    let found = logits(&place, expected, "");
    assert_abs_diff_eq!(found[..], tensor(expected, "logits")[..], epsilon = 1e-6);
    let model = Model::load(place.path("model"), &Overrides::default()).unwrap();
    assert_eq!([0, 1, 2].map(|class| model.class_name(class)), ["cat", "dog,wolf", "émeu"]);
    assert_eq!(model.normalization(), [(0.1, 0.5), (0.2, 0.5), (0.3, 0.5)]);
    assert!(model.layer_list().unwrap().contains("dropout:0.25"));
}

#[test]
fn a_resnet_of_version_1_opens_whole() {
    let place = Workplace::new();
    place.write("model", include_bytes!("../fixtures/version-1/resnet.safetensors"));
    let expected = include_bytes!("../fixtures/explain/resnet.expected.safetensors");
    let found =
        Vec::from_iter(logits(&place, expected, "--input 3x34x9").into_iter().map(f64::from));
    let expected = SafeTensors::deserialize(expected).unwrap().tensor("logits").unwrap();
    let expected: Vec<f64> = bytemuck::pod_collect_to_vec(expected.data());
    approx::assert_relative_eq!(found[..], expected[..], max_relative = 2e-5);
}

#[test]
fn a_model_of_version_2_opens_whole() {
    let place = Workplace::new();
    place.write("model", include_bytes!("../fixtures/version-2/model.safetensors"));
    let expected = include_bytes!("../fixtures/version-2/model.expected.safetensors");
    let found = logits(&place, expected, "");
    assert_abs_diff_eq!(found[..], tensor(expected, "logits")[..], epsilon = 2e-6);
    let model = Model::load(place.path("model"), &Overrides::default()).unwrap();
    assert_eq!([0, 1, 2].map(|class| model.class_name(class)), ["cat", "dog", "emu"]);
    assert_eq!(model.normalization(), [(0.1, 0.5), (0.2, 0.5), (0.3, 0.5)]);
}

/// Resumes a run that stopped in the second of three epochs. The unbroken one had one of these
/// `losses` in each, and saved the `expected` model.
fn assert_resumes(checkpoint: &[u8], losses: [(&str, f64); 3], expected: &[u8]) {
    let place = Workplace::new();
    place.write("run.checkpoint", checkpoint);
    let run = place.run("train --resume run --json");
    assert!(!run.stderr.contains("epoch 1/3") && run.stderr.contains("epoch 2/3"), "{run:#?}");
    let epochs = &run.json()["epochs"];
    for (epoch, (key, loss)) in losses.into_iter().enumerate() {
        assert_abs_diff_eq!(epochs[epoch][key].as_f64().unwrap(), loss, epsilon = 1e-5);
    }
    // Another CPU rounds differently. One step moves a weight by about 10⁻³.
    for name in SafeTensors::deserialize(expected).unwrap().names() {
        let found = tensor(&place.read("run"), name);
        assert_abs_diff_eq!(found[..], tensor(expected, name)[..], epsilon = 1e-5);
    }
}

#[test]
fn a_checkpoint_of_version_1_resumes_to_where_the_unbroken_run_ended() {
    assert_resumes(
        CHECKPOINT,
        [("test_loss", 2.298_593_6), ("loss", 2.317_486_9), ("validation_loss", 2.281_254_9)],
        include_bytes!("../fixtures/version-1/run.expected.safetensors"),
    );
}

#[test]
fn a_checkpoint_of_version_2_resumes_to_where_the_unbroken_run_ended() {
    assert_resumes(
        include_bytes!("../fixtures/version-2/run.checkpoint"),
        [("test_loss", 2.242_672_6), ("loss", 2.277_902_3), ("test_loss", 2.159_272_5)],
        include_bytes!("../fixtures/version-2/run.expected.safetensors"),
    );
}

#[test]
fn files_of_a_later_release_say_to_upgrade_and_are_left_alone() {
    let newer = |file: &[u8], key: &str| {
        let old = format!(r#"{key}":"1"#);
        let at = file.windows(old.len()).position(|part| part == old.as_bytes()).unwrap();
        let mut file = file.to_vec();
        file[at + old.len() - 1] = b'3';
        file
    };
    for (name, contents, line) in [
        ("m", newer(MODEL, "format_version"), "eval m --data digits"),
        ("m.checkpoint", newer(CHECKPOINT, "format_version"), "train --resume m"),
        ("m.checkpoint", newer(CHECKPOINT, "training/version"), "train --resume m"),
        ("m.starting", br#"{"format_version": 3}"#.to_vec(), "train --resume m"),
    ] {
        let place = Workplace::new();
        place.write(name, &contents);
        let run = place.run(line).fails(2, &format!("{name}: has format version 3"));
        assert!(run.stderr.contains("upgrade") && place.read(name) == contents, "{run:#?}");
    }
}
