//! `warpsmith op` on good and bad files. tests/devices checks its numbers.

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::json;
use warpsmith::tensor::{bf16, f16};

use crate::workplace::{Workplace, tensor};

const IMAGE: (&str, &[usize]) = ("x", &[1, 2, 5, 5]);
const FILTERS: (&str, &[usize]) = ("w", &[3, 2, 3, 3]);

/// A folder whose file `in` has these metadata, and tensors full of ones.
fn folder(metadata: &[(&str, &str)], shapes: &[(&str, &[usize])]) -> Workplace {
    let place = Workplace::new();
    let tensors = Vec::from_iter(shapes.iter().map(|&(name, shape)| (name, shape, &[1.0][..])));
    place.write_tensors("in", metadata, &tensors);
    place
}

#[track_caller]
fn refused(folder: Workplace, cause: &str) {
    folder.run("op in --out out").fails(2, cause);
    assert!(!folder.path("out").exists());
}

#[test]
fn without_dy_or_bias_it_runs_forward_and_says_where() {
    let folder = folder(&[("op", "conv2d")], &[IMAGE, FILTERS]);
    let done = folder.run("--json op in --out out --precision f64");
    assert!(done.stderr.contains("Using --device cpu"), "{done:?}");
    assert_eq!(done.json()["tensors"], json!({"y": [1, 3, 3, 3]}));
    let bytes = folder.read("out");
    let written = SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(written.tensor("y").unwrap().data(), 18.0_f64.to_le_bytes().repeat(27));
}

/// 1.003 is 1 in bf16, and 1 + 3/1024 in f16.
#[test]
fn in_16_bits_it_rounds_the_inputs_and_writes_16_bits() {
    let (in_bf16, in_f16) =
        (bf16::from_f32(300.0).to_le_bytes(), f16::from_f32(301.0).to_le_bytes());
    for (stated, flag, name, dtype, bytes) in [
        ("f64", "--precision BF16", "bf16", Dtype::BF16, in_bf16),
        ("torch.bfloat16", "--precision f16", "f16", Dtype::F16, in_f16),
        ("half", "", "f16", Dtype::F16, in_f16),
    ] {
        let place = Workplace::new();
        let tensors: [(_, &[_], &[_]); 2] = [("x", &[1, 300], &[1.003]), ("w", &[1, 300], &[1.0])];
        place.write_tensors("in", &[("op", "dense"), ("dtype", stated)], &tensors);
        assert_eq!(place.run(&format!("op in --out out --json {flag}")).json()["precision"], name);
        let written = place.read("out");
        let y = SafeTensors::deserialize(&written).unwrap().tensor("y").unwrap();
        assert_eq!((y.dtype(), y.data()), (dtype, &bytes[..]));
    }
}

#[test]
fn metadata_may_be_written_as_python_prints_it() {
    for (stride, relu) in [("2,2", "true"), ("(2, 2)", "True"), ("[2, 2]", "1"), ("2", "FALSE")] {
        let folder =
            folder(&[("op", "Conv2d"), ("stride", stride), ("relu", relu)], &[IMAGE, FILTERS]);
        assert_eq!(
            folder.run("op in --out out --json").json()["tensors"]["y"],
            json!([1, 3, 2, 2])
        );
    }
}

#[test]
fn the_dtype_or_any_input_may_ask_for_f64() {
    let precision =
        |folder: Workplace| folder.run("op in --out out --json").json()["precision"].take();
    for (dtype, expected) in
        [(" F64", "f64"), ("torch.float64", "f64"), ("double", "f64"), ("float32", "f32")]
    {
        let folder = folder(&[("op", "conv2d"), ("dtype", dtype)], &[IMAGE, FILTERS]);
        assert_eq!(precision(folder), expected, "{dtype}");
    }
    let inputs = [("x", vec![1, 1]), ("w", vec![1, 1]), ("b", vec![1]), ("dy", vec![1, 1])];
    for (wide, _) in &inputs {
        let views = inputs.iter().map(|(name, shape)| {
            let (dtype, len) = if name == wide { (Dtype::F64, 8) } else { (Dtype::F32, 4) };
            (name, TensorView::new(dtype, shape.clone(), &[0; 8][..len]).unwrap())
        });
        let (folder, metadata) = (Workplace::new(), [("op".into(), "dense".into())].into());
        folder.write("in", safetensors::serialize(views, Some(metadata)).unwrap());
        assert_eq!(precision(folder), "f64", "{wide}");
    }
}

#[test]
fn mismatched_shapes_are_named() {
    let conv = &[("op", "conv2d")];
    refused(folder(conv, &[IMAGE, ("w", &[3, 4, 1, 1])]), "takes 4 channels in each group");
    refused(folder(conv, &[IMAGE, FILTERS, ("b", &[2])]), "the bias has shape [2]");
    refused(folder(conv, &[IMAGE, FILTERS, ("dy", &[3, 9])]), "dy has shape [3, 9]");
    refused(folder(conv, &[("x", &[0, 2, 5, 5]), FILTERS]), "`x` of shape [0, 2, 5, 5] is empty");
    refused(folder(conv, &[IMAGE]), "has no tensor `w`");
    refused(folder(&[("op", "dense")], &[("x", &[]), ("w", &[3, 2])]), "takes 2 inputs");
    let loss = &[("op", "softmax_cross_entropy")];
    refused(folder(loss, &[("x", &[2, 1]), ("labels", &[2])]), "has the label 1");
}

#[test]
fn bad_metadata_is_named() {
    refused(folder(&[("dtype", "f32")], &[IMAGE]), "has no metadata `op`");
    refused(folder(&[("op", "lstm")], &[IMAGE]), "unknown op `lstm`");
    refused(folder(&[("op", "maxpool2d")], &[IMAGE]), "has no metadata `kernel`");
    for (key, value, cause) in [
        ("stride", "0,1", "the stride is zero in height"),
        ("stride", "-1,1", "metadata `stride`"),
        ("dilation", "3,3", "no output"),
        ("groups", "2", "2 groups do not divide"),
        ("padding", "99999,99999", "past the limit"),
        ("dtype", "int8", "metadata `dtype` is \"int8\": expected f32, f64, bf16 or f16"),
        ("relu", "maybe", "expected true or false"),
    ] {
        refused(folder(&[("op", "conv2d"), (key, value)], &[IMAGE, FILTERS]), cause);
    }
}

#[test]
fn what_an_operation_does_not_read_is_refused_or_noted() {
    let pool = |key, value| folder(&[("op", "avgpool2d"), ("kernel", "2"), (key, value)], &[IMAGE]);
    for (key, default, other) in
        [("relu", "0", "true"), ("ceil_mode", "False", "True"), ("count_include_pad", "True", "0")]
    {
        refused(pool(key, other), &format!("`{key}` is \"{other}\", but avgpool2d supports only"));
        assert_eq!(pool(key, default).run("op in --out out --device cpu").succeeds().stderr, "");
    }
    let tensors = [IMAGE, FILTERS, ("mask", &[3]), ("y", &[1])];
    let run = folder(&[("op", "conv2d"), ("author", "me")], &tensors).run("op in --out out");
    assert!(run.succeeds().stderr.contains("conv2d does not read: author, mask\n"));
}

#[test]
fn an_argument_that_would_change_the_result_is_never_ignored() {
    let (conv, loss) = (("op", "conv2d"), ("op", "softmax_cross_entropy"));
    refused(folder(&[conv], &[IMAGE, FILTERS, ("bias", &[3])]), "`bias`; give it as `b`");
    refused(folder(&[conv, ("strides", "2")], &[IMAGE, FILTERS]), "give it as `stride`");
    let (x, labels) = (("x", &[2, 2][..]), ("labels", &[2][..]));
    refused(folder(&[loss], &[x, labels, ("weight", &[2])]), "cannot apply the tensor `weight`");
    for name in ["dy", "w", "class_weights", "pos_weight", "mask"] {
        let cause = format!("cannot apply the tensor `{name}`");
        refused(folder(&[loss], &[x, labels, (name, &[2])]), &cause);
    }
    refused(folder(&[loss, ("class_weight", "9,1")], &[x, labels]), "metadata `class_weight`");
    let relu = ("activation", "ReLU");
    refused(folder(&[conv, relu], &[IMAGE, FILTERS]), "set `relu` to true");
    folder(&[conv, relu, ("relu", "true")], &[IMAGE, FILTERS]).run("op in --out out").succeeds();
    folder(&[loss], &[x, labels, ("dy", &[1])]).run("op in --out out").succeeds();
    refused(folder(&[loss, ("weight", "9,1")], &[x, labels]), "supports only none");
    refused(folder(&[loss, ("ignore_index", "1")], &[x, labels]), "the rows with the label 1");
    for idle in ["0", "-100"] {
        let folder = folder(&[loss, ("ignore_index", idle)], &[x, labels]);
        assert_eq!(folder.run("op in --out out --device cpu").succeeds().stderr, "");
    }
}

#[test]
fn same_padding_says_when_it_is_not_pytorch_s() {
    let place = Workplace::new();
    for (padding, filter, expected, is_noted) in [
        ("same", &[1.0, 0.0][..], [0.0, 1.0, 2.0, 3.0], true),
        ("SAME_UPPER", &[1.0, 0.0], [1.0, 2.0, 3.0, 4.0], false),
        ("same", &[1.0, 0.0, 0.0], [0.0, 1.0, 2.0, 3.0], false),
    ] {
        let x = ("x", &[1, 1, 1, 4][..], &[1.0, 2.0, 3.0, 4.0][..]);
        let w = ("w", &[1, 1, 1, filter.len()][..], filter);
        place.write_tensors("in", &[("op", "conv2d"), ("padding", padding)], &[x, w]);
        let run = place.run("op in --out out").succeeds();
        assert_eq!(tensor(&place.read("out"), "y"), expected);
        assert_eq!(run.stderr.contains("same-upper"), is_noted, "{run:?}");
    }
}

#[test]
fn missing_and_cut_off_files_are_named() {
    let folder = folder(&[("op", "conv2d")], &[IMAGE, FILTERS]);
    folder.run("op absent --out out").fails(2, "absent: ");
    let bytes = folder.read("in");
    for kept in [0, 20, bytes.len() - 1] {
        folder.write("short", &bytes[..kept]);
        folder.run("op short --out out").fails(2, "short: is cut off");
    }
}

#[test]
fn the_input_is_never_overwritten() {
    let folder = folder(&[("op", "conv2d")], &[IMAGE, FILTERS]);
    let before = folder.read("in");
    folder.run("op in --out ./in").fails(2, "is one of the input files");
    assert_eq!(folder.read("in"), before);
}
