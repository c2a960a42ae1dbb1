use approx::assert_relative_eq;

use super::*;
use crate::files::model::{self, Overrides};
use crate::files::tensors::TensorFile;
use crate::{Device, Method, Network, Optimizer};

/// From tests/fixtures/make_onnx.py.
macro_rules! fixture {
    ($name:literal) => {
        include_bytes!(concat!("../../../tests/fixtures/onnx/", $name)).as_slice()
    };
}
pub const TORCHSCRIPT: &[u8] = fixture!("torchscript-13.onnx");
pub const POOLS: &[u8] = fixture!("pools.onnx");
const DYNAMO: &[u8] = fixture!("dynamo-18.onnx");
const DYNAMO_DATA: &[u8] = fixture!("dynamo-18.onnx.data");

fn load(path: PathBuf) -> Result<Model> {
    Model::load(path, &Overrides::default())
}

/// A copy with each `old` replaced by as many other bytes, which keeps protobuf's lengths right.
fn replaced(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let mut copy = bytes.to_vec();
    for at in (0..bytes.len()).filter(|&at| bytes[at..].starts_with(old.as_bytes())) {
        copy[at..at + old.len()].copy_from_slice(new.as_bytes());
    }
    copy
}

#[test]
fn each_export_has_pytorch_s_logits_at_any_batch_and_after_saving() {
    let folder = Folder::new();
    folder.put("dynamo-18.onnx.data", DYNAMO_DATA);
    let expected =
        TensorFile::open(&folder.put("expected", fixture!("expected.safetensors"))).unwrap();
    let [x, logits] = ["x", "logits"].map(|name| expected.reals::<f32>(name).unwrap().values);
    for bytes in [TORCHSCRIPT, fixture!("torchscript-20.onnx"), DYNAMO] {
        let keeping = Overrides { keep_batch_norms: true, ..Overrides::default() };
        let model = Model::load(folder.put("net.onnx", bytes), &keeping).unwrap();
        let count = |name| model.nodes.iter().filter(|node| node.layer.op().name() == name).count();
        assert_eq!(
            ["silu", "hardswish", "gelu", "layernorm", "multiply"].map(count),
            [2, 1, 1, 2, 3]
        );
        assert!(model.nodes.iter().any(|node| node.key == "head.3" && node.bias.is_some()));
        model.save(folder.path("saved")).unwrap();
        for model in
            [model, load(folder.path("net.onnx")).unwrap(), load(folder.path("saved")).unwrap()]
        {
            let found = Network::new(&Device::cpu(), &model, 3).unwrap().logits(&x).unwrap();
            assert_relative_eq!(found[..], logits[..], epsilon = 2e-6);
        }
    }
}

#[test]
fn adaptive_pools_are_recognised_only_where_their_windows_fit() {
    let folder = Folder::new();
    let expected = folder.put("expected", fixture!("pools.expected.safetensors"));
    let expected = TensorFile::open(&expected).unwrap();
    let [x, logits] = ["x", "logits"].map(|name| expected.reals::<f32>(name).unwrap().values);
    let path = folder.put("net.onnx", POOLS);
    let model = load(path.clone()).unwrap();
    assert_eq!(
        model.layer_list().unwrap(),
        "conv:2:k1:nobias,adaptiveavgpool:5x3,tanh,adaptiveavgpool:4x2,flatten"
    );
    let found = Network::new(&Device::cpu(), &model, 3).unwrap().logits(&x).unwrap();
    assert_relative_eq!(found[..], logits[..], epsilon = 1e-6);
    let taller = Overrides { input: Some(Shape::new(3, 8, 5)), ..Overrides::default() };
    assert_refused(Model::load(path, &taller), "only as an adaptive average pool");
}

#[test]
fn the_zeros_that_an_exporter_makes_up_are_no_bias() {
    let model = load(Folder::new().put("net.onnx", fixture!("unoptimized.onnx"))).unwrap();
    assert_eq!(model.nodes[0].bias, None);
}

#[test]
fn the_normalisation_comes_from_flags_or_a_config_or_is_said_to_be_assumed() {
    let folder = Folder::new();
    folder.put("net.onnx", TORCHSCRIPT);
    let read = |flags: &Overrides| {
        let mut notes = vec![];
        let model = model::read(&folder.path(""), flags, &mut notes).unwrap();
        (model.normalization()[0], model.class_name(2), notes.concat().contains("Assuming"))
    };
    assert_eq!(read(&Overrides::default()), ((0.485, 0.229), "2".into(), true));
    let flags = Overrides { mean: Some(vec![0.0]), std: Some(vec![1.0]), ..Overrides::default() };
    assert_eq!(read(&flags), ((0.0, 1.0), "2".into(), false));
    folder.put("config.json", r#"{"mean": 0.5, "std": [0.25], "labels": ["a", "b", "c"]}"#);
    assert_eq!(read(&Overrides::default()), ((0.5, 0.25), "c".into(), false));
}

#[test]
fn a_model_that_normalises_its_input_is_not_given_imagenet_s_too() {
    let model = load(Folder::new().put("net.onnx", fixture!("normalizing.onnx"))).unwrap();
    assert_eq!(model.normalization(), [(0.0, 1.0); 3]);
}

#[test]
fn three_axes_are_grey_pictures_and_their_maximum_is_a_pool() {
    let model = load(Folder::new().put("net.onnx", fixture!("grey.onnx"))).unwrap();
    assert_eq!(model.input, Shape::new(1, 2, 3));
    let mut network = Network::new(&Device::cpu(), &model, 1).unwrap();
    assert_eq!(network.logits(&[1.0_f32, 2.0, 3.0, 4.0, 9.0, 5.0]).unwrap(), [9.0]);
}

#[test]
fn hand_written_arithmetic_runs_and_only_its_parameters_learn() {
    let (folder, mut notes) = (Folder::new(), vec![]);
    let expected = folder.put("expected", fixture!("hand-written.expected.safetensors"));
    let expected = TensorFile::open(&expected).unwrap();
    let [x, logits] = ["x", "logits"].map(|name| expected.reals::<f32>(name).unwrap().values);
    let keeping = Overrides { keep_batch_norms: true, ..Overrides::default() };
    let path = folder.put("net.onnx", fixture!("hand-written.onnx"));
    model::read(&path, &keeping, &mut notes).unwrap().save(folder.path("saved")).unwrap();
    assert!(notes.iter().any(|note| note.contains("share `conv.weight`")), "{notes:?}");

    let model = Model::load(folder.path("saved"), &keeping).unwrap();
    let mut network = Network::new(&Device::cpu(), &model, 2).unwrap();
    assert_relative_eq!(network.logits(&x).unwrap()[..], logits[..], epsilon = 1e-6);
    let before = network.weights().unwrap();
    let optimizer = Optimizer::new(&network, Method::Sgd).unwrap().with_weight_decay(0.1);
    network.accumulate(&x, &[0, 2]).unwrap();
    optimizer.unwrap().step(&mut network, 0.1).unwrap();
    let mut moved = network.weights().unwrap();
    moved.retain(|key, values| before[key] != *values);
    assert_eq!(
        Vec::from_iter(moved.keys()),
        ["conv.weight", "conv_2.weight", "gate.bias", "gate.weight"]
    );
}

#[test]
fn an_image_may_be_reduced_one_axis_at_a_time() {
    let folder = Folder::new();
    let model = load(folder.put("net.onnx", fixture!("axes.onnx"))).unwrap();
    let x = [1.0, 5.0, 2.0, 3.0, 0.0, -1.0, -4.0, -2.0, -3.0, 0.0, 8.0, 1.0];
    assert_eq!(Network::new(&Device::cpu(), &model, 1).unwrap().logits(&x).unwrap(), [4.0, 3.0]);
}

#[test]
fn a_folder_s_model_is_found_among_other_tensors_with_its_external_data() {
    let folder = Folder::new();
    let graph =
        folder.put("model.onnx", replaced(DYNAMO, "dynamo-18.onnx.data", "weights.safetensors"));
    let weights = folder.put("weights.safetensors", DYNAMO_DATA);
    assert_eq!(
        load(folder.path("")).unwrap().nodes.len(),
        load(graph.clone()).unwrap().nodes.len()
    );
    assert!(model::files_of(&graph).contains(&weights));
}

#[test]
fn all_unsupported_operators_are_named_at_once() {
    let folder = Folder::new();
    let bytes = replaced(&replaced(TORCHSCRIPT, "Tanh", "Mish"), "MaxPool", "Softmax");
    assert_refused(load(folder.put("net.onnx", bytes)), "not supported: Mish, Softmax");
    for len in [0, 1, 100, TORCHSCRIPT.len() / 2] {
        assert_refused(load(folder.put("net.onnx", &TORCHSCRIPT[..len])), "cut off");
    }
}

#[test]
fn a_pointer_of_git_lfs_is_named_as_one() {
    let pointer = "version https://git-lfs.github.com/spec/v1\n";
    assert_refused(load(Folder::new().put("net.onnx", pointer)), "git lfs pull");
}

#[test]
fn too_many_weights_are_refused_before_any_is_read() {
    // A second `graph`, which replaces the first, with two tensors that each claim 2²⁸ values.
    let tensor = [0x2a, 6, 0x08, 0x80, 0x80, 0x80, 0x80, 0x01];
    let bytes = [TORCHSCRIPT, &[0x3a, 16], &tensor, &tensor].concat();
    assert_refused(load(Folder::new().put("net.onnx", bytes)), "536870912 values, past the limit");
}

#[test]
fn external_data_must_be_whole_and_in_the_model_s_folder() {
    let folder = Folder::new();
    let path = folder.put("in/net.onnx", DYNAMO);
    assert_refused(load(path.clone()), "must lie beside the model");
    folder.put("in/dynamo-18.onnx.data", &DYNAMO_DATA[..100]);
    assert_refused(load(path.clone()), "it is cut off");

    folder.put("amo-18.onnx.data", DYNAMO_DATA);
    let climbing = replaced(DYNAMO, "dynamo-18", "../amo-18");
    assert_refused(load(folder.put("in/up.onnx", climbing)), "outside the model's folder");
    #[cfg(unix)]
    {
        let link = folder.path("in/dynamo-18.onnx.data");
        fs::remove_file(&link).unwrap();
        std::os::unix::fs::symlink(folder.path("amo-18.onnx.data"), link).unwrap();
        assert_refused(load(path), "outside the model's folder");
    }
}
