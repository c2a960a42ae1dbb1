use approx::assert_relative_eq;

use super::*;
use crate::files::model::{Overrides, conv_text, lists, mlp_text};
use crate::files::tensors::{TensorFile, TensorWriter};
use crate::{Device, Init, Network};

pub const RESNET: &[u8] = include_bytes!("../../../tests/fixtures/explain/resnet.safetensors");

pub fn started(input: Shape, layers: &str) -> Model {
    let mut model = Model::sequential(input, layers).unwrap();
    model.initialize(Init::He, 1).unwrap();
    for bias in model.nodes.iter_mut().filter_map(|node| node.bias.as_mut()) {
        bias.iter_mut().zip(1..).for_each(|(bias, count)| *bias = 1.0 / f64::from(count));
    }
    model
}

pub fn with_input(input: Shape) -> Overrides {
    Overrides { input: Some(input), ..Overrides::default() }
}

fn logits(model: &Model, x: &[f64]) -> Vec<f64> {
    Network::new(&Device::cpu(), model, 1).unwrap().logits(x).unwrap()
}

/// Two models give the same for one picture, each under its own normalisation.
#[track_caller]
fn assert_same_function(a: &Model, b: &Model) {
    let [a, b] = [a, b].map(|model| {
        let channels = model.normalization();
        let pixel = |at: usize| {
            let (mean, std) = channels[at / model.input.pixels()];
            ((at * 37 % 256) as f64 / 255.0 - mean) / std
        };
        logits(model, &Vec::from_iter((0..model.input.elements()).map(pixel)))
    });
    assert_relative_eq!(a[..], b[..], epsilon = 1e-5);
}

/// Reads a copy of a file without the tensors whose names hold `dropped`, and with one more.
fn edited(
    bytes: &[u8],
    dropped: &str,
    added: Option<(&str, &[usize])>,
    flags: &Overrides,
) -> Result<Model> {
    let (folder, mut copy) = (Folder::new(), TensorWriter::default());
    let file = TensorFile::open(&folder.put("old", bytes))?;
    for name in file.names().iter().filter(|name| !name.contains(dropped)) {
        copy.reals(name, file.shape(name)?, file.reals::<f32>(name)?.values);
    }
    if let Some((name, shape)) = added {
        copy.reals(name, shape, vec![0.5_f32; shape.iter().product()]);
    }
    copy.write(&folder.path("new"))?;
    Model::load(folder.path("new"), flags)
}

#[test]
fn a_saved_model_comes_back_whole_and_flags_override_it() {
    let folder = Folder::new();
    let mut model =
        started(Shape::new(3, 5, 4), "conv:2:k3x2:psame,relu,flatten,dropout:0.5,dense:2");
    (model.mean, model.std, model.is_f64) = (vec![0.1, 0.2, 0.3], vec![0.7], true);
    for names in [["cat", "dog"], ["a, b", " c"], ["x", ""]] {
        model.classes = names.map(String::from).into();
        model.save(folder.path("model")).unwrap();
        assert_eq!(Model::load(folder.path("model"), &Overrides::default()).unwrap(), model);
    }
    let file = TensorFile::open(&folder.path("model")).unwrap();
    assert_eq!(file.names(), ["0.bias", "0.weight", "4.bias", "4.weight"]);
    assert_eq!(
        [file.metadata("input"), file.metadata("format_version")],
        [Some("3x5x4"), Some("2")]
    );
    let flags = |mean: &[f64]| Overrides { mean: Some(mean.into()), ..Overrides::default() };
    assert_eq!(Model::load(folder.path("model"), &flags(&[0.5])).unwrap().mean, [0.5]);
    assert_refused(Model::load(folder.path("model"), &flags(&[0.5; 2])), "mean has 2 values");
}

#[test]
fn a_plain_export_needs_flags_that_match_its_tensors() {
    let (folder, input, layers) =
        (Folder::new(), Shape::new(1, 2, 2), "flatten,dense:3,relu,dense:2");
    let model = started(input, layers);
    model.save(folder.path("model")).unwrap();
    let bytes = fs::read(folder.path("model")).unwrap();
    let flags = |layers: &str| Overrides { layers: Some(layers.into()), ..with_input(input) };
    assert_same_function(&edited(&bytes, "?", None, &flags(layers)).unwrap(), &model);
    assert_eq!(edited(&bytes, "3.bias", None, &flags(layers)).unwrap().nodes[3].bias, None);
    for (dropped, flags, cause) in [
        ("?", Overrides::default(), "add --layers and --input"),
        ("?", Overrides { input: None, ..flags(layers) }, "--input"),
        ("3.weight", flags(layers), "layer 3 (`dense:2`): the tensor `3.weight` is missing"),
        ("?", flags("flatten,dense:4,relu,dense:2"), "`1.weight` has the shape [3, 4], but"),
        ("?", flags("flatten,dense:3"), "no layer takes the tensors 3.bias, 3.weight"),
        ("?", flags("flatten,dense:3,mish,dense:2"), "layer 2 (`mish`): not a layer"),
    ] {
        assert_refused(edited(&bytes, dropped, None, &flags), cause);
    }
    TensorWriter::default().metadata("format_version", 3).write(&folder.path("new")).unwrap();
    assert_refused(Model::load(folder.path("new"), &Overrides::default()), "has format version 3");
}

#[test]
fn a_resnet_is_saved_under_its_own_keys() {
    let folder = Folder::new();
    let model = Model::load(folder.put("old", RESNET), &with_input(Shape::new(3, 20, 20))).unwrap();
    model.save(folder.path("new")).unwrap();
    assert_same_function(&Model::load(folder.path("new"), &Overrides::default()).unwrap(), &model);
    let [mut old, new] =
        ["old", "new"].map(|name| TensorFile::open(&folder.path(name)).unwrap().names());
    old.retain(|name| !name.ends_with("num_batches_tracked"));
    assert_eq!(Vec::from_iter(old.iter().map(|name| name.replace("module.", ""))), new);
}

#[test]
fn look_alikes_of_a_resnet_are_refused() {
    let flags = Overrides::default();
    for (dropped, added, cause) in [
        ("layer2.0.bn2.running_var", None, "`layer2.0.bn2.running_var` is missing"),
        ("layer1.1.conv1", None, "no layer takes the tensors layer1.1.bn1"),
        ("layer3.0.conv3", None, "`layer3.0.conv1.weight` has the shape [6, 6, 1, 1]"),
        ("fc.", None, "`fc.weight` is missing"),
        ("?", Some(("module.layer1.0.se.fc1.weight", &[1, 4, 1, 1][..])), "layer1.0.se.fc1.weight"),
        (
            "?",
            Some(("module.conv2.weight", &[4, 4, 3, 3])),
            "several convolutions outside its stages",
        ),
        ("?", Some(("head.weight", &[2, 5])), "its head has several layers"),
        ("?", Some(("module.relu.weight", &[1])), "relu.weight; to leave a module out"),
        ("module.conv1", Some(("module.conv1.weight", &[4, 3, 3, 3])), "not that of a 7×7 filter"),
    ] {
        assert_refused(edited(RESNET, dropped, added, &flags), cause);
    }
    let folder = Folder::new();
    let download = folder.put("models--timm--resnetaa50.a1h_in1k/snapshots/0f/model", RESNET);
    assert_refused(Model::load(download, &flags), "its path says models--timm--resnetaa50");
    folder.put("config.json", r#"{"architecture": "resnetblur50"}"#);
    assert_refused(Model::load(folder.put("model", RESNET), &flags), "says resnetblur50");
}

#[test]
fn only_a_head_of_a_thousand_gets_imagenet_names() {
    let head = |name, size| edited(RESNET, "fc.", Some((name, &[size, 12])), &Overrides::default());
    let model = head("module.fc.weight", 1000).unwrap();
    assert_eq!(
        [0, 285, 999].map(|class| model.class_name(class)),
        ["tench", "Egyptian cat", "toilet tissue"]
    );
    assert_eq!((model.input, model.std[0]), (Shape::new(3, 224, 224), 0.229));
    assert_eq!(head("module.fc.1.weight", 7).unwrap().class_name(6), "6");
}

#[test]
fn a_text_layer_is_a_true_convolution_padded_before() {
    let folder = Folder::new();
    let read = |header: &str| {
        let text = format!(
            "\r\nconv stride {header} \r\nweight_dim 4 size_NCHW 1 1 1 2\r\n1e+00\t10 \n.5"
        );
        Model::load(folder.put("layer", text), &with_input(Shape::new(1, 1, 3))).unwrap()
    };
    let x = [1.0, 2.0, 3.0];
    assert_eq!(logits(&read("1 1 zero_padding false"), &x), [12.5, 23.5]);
    assert_eq!(logits(&read("1 1 zero_padding true"), &x), [1.5, 12.5, 23.5]);
    assert_eq!(logits(&read("1 2 zero_padding true"), &x), [1.5, 23.5]);
    assert_refused(Model::load(folder.path("layer"), &Overrides::default()), "--input 1x28x28");
}

#[test]
fn both_text_formats_keep_the_function_on_pictures() {
    let folder = Folder::new();
    let mut convs = started(Shape::new(2, 6, 7), "conv:3:k2x3:s1x2,conv:2:k3:p1,conv:2:k4:psame");
    (convs.mean, convs.std) = (vec![0.3, 0.6], vec![0.5]);
    conv_text::write(&folder.path("conv"), &convs).unwrap();
    assert_same_function(
        &Model::load(folder.path("conv"), &with_input(convs.input)).unwrap(),
        &convs,
    );

    let mut mlp = started(Shape::new(1, 28, 28), mlp_text::LAYERS);
    (mlp.mean, mlp.std) = (vec![0.13], vec![0.3]);
    mlp_text::write(&folder.path("mlp"), &mlp).unwrap();
    assert_same_function(&mlp_text::read(&folder.path("mlp")).unwrap(), &mlp);
    let text = fs::read_to_string(folder.path("mlp")).unwrap();
    // The third line is the weight from the first raw pixel to the second hidden unit.
    let third: f64 = text.lines().nth(2).unwrap().parse().unwrap();
    assert_relative_eq!(third, mlp.nodes[1].weight[784] / 0.3 / 255.0, max_relative = 1e-6);
    assert!(text.starts_with("406528 522\n") && text.lines().count() == 1 + 406_528 + 522);
}

#[test]
fn damaged_text_is_refused_by_line() {
    let conv = "conv stride 1 1 zero_padding true weight_dim 4 size_NCHW";
    for (text, cause) in [
        ("406528 522\n0.5\n".into(), "is cut off: it has 1 of 406528 weights"),
        ("406528 522\n0.5\n0,5\n".into(), "line 3: expected a number, but found `0,5`"),
        ("406528 522\nnan\n".into(), "line 2: expected a finite number"),
        ("79400 110\n".into(), "expected `406528`"),
        (conv.replace("true", "yes"), "expected true or false, but found `yes`"),
        (format!("{conv} 1 1 1 1 2 3 4"), "expected `conv`, but found `4`"),
        (format!("{conv} 1 3 1 1"), "layer 0 takes 3 channels"),
        (format!("{conv} 1099511627776 1 1 1"), "past the limit"),
    ] {
        let path = Folder::new();
        assert_refused(
            Model::load(path.put("text", text), &with_input(Shape::new(1, 28, 28))),
            cause,
        );
    }
}

#[test]
fn named_modules_of_one_shape_go_in_the_order_of_their_numbers() {
    let load = |modules: &[&str], layers: &str| {
        let (folder, mut file) = (Folder::new(), TensorWriter::default());
        for (module, weight) in modules.iter().zip(1..) {
            file.reals(&format!("{module}.weight"), &[1, 1], vec![f64::from(weight)]);
        }
        file.metadata("input", 1).metadata("layers", layers).write(&folder.path("model"))?;
        Model::load(folder.path("model"), &Overrides::default())
    };
    let model = load(&["fc10", "fc1", "fc2"], "dense:1,dense:1,dense:1").unwrap();
    assert_eq!(Vec::from_iter(model.nodes.iter().map(|node| node.weight[0])), [2.0, 3.0, 1.0]);
    assert_refused(load(&["up", "down"], "dense:1,dense:1"), "any of down, up; list the network's");
    let model = load(&["head", "body.2", "stem", "body.0"], &["dense:1"; 4].join(",")).unwrap();
    assert_eq!(Vec::from_iter(model.nodes.iter().map(|node| node.weight[0])), [3.0, 4.0, 2.0, 1.0]);
    assert_refused(load(&["fc"], "dense:1,dense:1"), "a `weight` of the shape [1, 1] is missing");
}

#[test]
fn class_names_are_read_however_they_were_saved() {
    let folder = Folder::new();
    let read = |text: &str| lists::read_names(&folder.put("names", text));
    for text in [
        "cat\nsea lion\n",
        "\u{feff}\"cat\" \r\n\r\n\"sea lion\"",
        "cat, sea lion,\n,,\n",
        "cat;sea lion",
        "cat\tsea lion\n",
        "\"cat\",\"sea lion\"\n",
        "['cat', 'sea lion']",
        " [\n  \"cat\",\n  \"sea lion\",\n]\n",
    ] {
        assert_eq!(read(text).unwrap(), ["cat", "sea lion"], "{text:?}");
    }
    for text in ["tench, Tinca\n[UNK]\n", r#"["tench, Tinca", "[UNK]"]"#] {
        assert_eq!(read(text).unwrap(), ["tench, Tinca", "[UNK]"], "{text:?}");
    }
    assert_refused(read(" \n"), "has no class names");
}

/// Writes the ResNet with each tensor under the keys that `rename` gives it.
fn renamed(folder: &Folder, rename: impl Fn(&str) -> Vec<String>) -> PathBuf {
    let (file, mut copy) =
        (TensorFile::open(&folder.put("old", RESNET)).unwrap(), TensorWriter::default());
    for name in file.names() {
        for key in rename(&name.replace("module.", "")) {
            copy.reals(&key, file.shape(&name).unwrap(), file.reals::<f32>(&name).unwrap().values);
        }
    }
    copy.write(&folder.path("model.safetensors")).unwrap();
    folder.path("model.safetensors")
}

fn noted(path: &std::path::Path, flags: &Overrides) -> Result<(Model, String)> {
    let mut notes = vec![];
    Ok((crate::files::model::read(path, flags, &mut notes)?, notes.join("\n")))
}

fn as_transformers(key: &str) -> String {
    let kind =
        |module: &str| if module.starts_with("conv") { "convolution" } else { "normalization" };
    let block = |stage: &str, block| {
        format!("resnet.encoder.stages.{}.layers.{block}", stage.as_bytes()[5] - b'1')
    };
    match Vec::from_iter(key.split('.'))[..] {
        ["fc", tensor] => format!("classifier.1.{tensor}"),
        [module, tensor] => format!("resnet.embedder.embedder.{}.{tensor}", kind(module)),
        [stage, index, module, tensor] => {
            let number = module.as_bytes()[module.len() - 1] - b'1';
            format!("{}.layer.{number}.{}.{tensor}", block(stage, index), kind(module))
        }
        [stage, index, _, module, tensor] => {
            format!(
                "{}.shortcut.{}.{tensor}",
                block(stage, index),
                kind(&module.replace('0', "conv"))
            )
        }
        _ => panic!("{key}"),
    }
}

#[test]
fn a_resnet_loads_under_the_keys_that_tools_give_it() {
    let folder = Folder::new();
    let plain = Model::load(folder.put("plain", RESNET), &Overrides::default()).unwrap();
    let parts = |key: &str| match key.split_once('.').unwrap() {
        ("conv1", rest) => format!("stem.0.{rest}"),
        ("bn1", rest) => format!("stem.1.{rest}"),
        ("fc", rest) => format!("head.2.{rest}"),
        (stage, rest) => format!("body.{}.{rest}", &stage[5..]),
    };
    type Spelling = fn(&str) -> String;
    let spellings: [(Spelling, &str); 10] = [
        (|key| key.into(), "ce.weight"),
        (|key| key.into(), "normalize.mean"),
        (|key| format!("metric_model.{key}"), "criterion.weight"),
        (|key| key.replace("fc.", "metric_fc."), ""),
        (|key| format!("model.{key}"), "criterion.weight"),
        (|key| format!("net.{key}"), "ce.weight"),
        (|key| format!("module.{key}"), "n_averaged"),
        (|key| key.replace("layer1.", "layer1._orig_mod."), "loss_fn.pos_weight"),
        (as_transformers, ""),
        (parts, ""),
    ];
    for (spell, stray) in spellings {
        let path = renamed(&folder, |key| {
            let stray = (key == "fc.bias" && !stray.is_empty()).then(|| stray.into());
            stray.into_iter().chain([spell(key)]).collect()
        });
        let (model, notes) = noted(&path, &Overrides::default()).unwrap();
        assert!(model == plain, "{}", spell("conv1.weight"));
        assert!(
            notes.ends_with(stray) && notes.contains("Left out") != stray.is_empty(),
            "{notes}"
        );
    }
    let both = renamed(&folder, |key| vec![format!("model.{key}"), format!("ema.module.{key}")]);
    assert_refused(noted(&both, &Overrides::default()), "--modules: ema, model");
    let chosen = Overrides { modules: vec!["ema".into()], ..Overrides::default() };
    assert!(Model::load(both, &chosen).unwrap() == plain);
    let both = renamed(&folder, |key| vec![format!("model.{key}"), format!("ema.model.{key}")]);
    let chosen = Overrides { modules: vec!["model".into()], ..Overrides::default() };
    assert!(Model::load(&both, &chosen).unwrap() == plain);
    let grey = Overrides { input: Some(Shape::new(1, 32, 32)), ..chosen };
    assert_refused(Model::load(both, &grey), "give --input 3x32x32");
}

#[test]
fn a_resnet_with_one_channel_gets_one_mean() {
    let first = TensorFile::open(&Folder::new().put("a", RESNET))
        .unwrap()
        .shape("module.conv1.weight")
        .unwrap()[0];
    let added = Some(("module.conv1.weight", &[first, 1, 7, 7][..]));
    let model = edited(RESNET, "module.conv1", added, &Overrides::default()).unwrap();
    assert_eq!(model.input, Shape::new(1, 224, 224));
    assert_relative_eq!([model.mean, model.std].concat()[..], [0.449, 0.226][..], epsilon = 1e-9);
}

#[test]
fn the_config_beside_a_resnet_gives_its_settings_and_a_saved_one_keeps_them() {
    let folder = Folder::new();
    renamed(&folder, |key| vec![key.into()]);
    let (bare, notes) = noted(&folder.path(""), &Overrides::default()).unwrap();
    assert!(bare.reading.fit.is_none() && notes.starts_with("Assuming"));
    let names = Vec::from_iter((0..bare.class_count()).map(|class| format!("c{class}")));
    let settings = |model: &Model| {
        let fit = Vec::from_iter(model.reading.entries().map(|(_, text)| text)).join(" ");
        (model.input.to_string(), model.normalization()[2], fit, model.classes == names)
    };
    let timm = serde_json::json!({"architecture": "resnet18", "label_names": names, "pretrained_cfg": {
        "input_size": [3, 48, 48], "crop_pct": 0.95, "interpolation": "bilinear", "mean": [0.1, 0.2, 0.3], "std": [0.5]
    }});
    folder.put("config.json", format!("\u{feff}{timm}"));
    let (model, notes) = noted(&folder.path(""), &Overrides::default()).unwrap();
    let expected = ("3,48,48".into(), (0.3, 0.5), "0.95 center bilinear".into(), true);
    assert_eq!((settings(&model), notes), (expected.clone(), String::new()));
    let flags = Overrides { reading: vec![("crop", "0.5".into())], ..Overrides::default() };
    assert_eq!(settings(&Model::load(folder.path(""), &flags).unwrap()).2, "0.5 center bilinear");
    model.save(folder.path("saved")).unwrap();

    let labels = serde_json::Map::from_iter(
        names.iter().enumerate().map(|(at, name)| (at.to_string(), name.clone().into())),
    );
    folder.put(
        "config.json",
        serde_json::json!({"model_type": "resnet", "id2label": labels}).to_string(),
    );
    folder.put(
        "preprocessor_config.json",
        r#"{"size": {"shortest_edge": 64}, "resample": 3, "image_mean": [0.25]}"#,
    );
    let model = Model::load(folder.path(""), &Overrides::default()).unwrap();
    assert_eq!(
        settings(&model),
        ("3,64,64".into(), (0.25, 0.5), "0.875 center-floor bicubic".into(), true)
    );
    folder.put(
        "preprocessor_config.json",
        r#"{"size": {"shortest_edge": 64}, "do_center_crop": true, "crop_size": {"height": 48, "width": 48}}"#,
    );
    let model = Model::load(folder.path(""), &Overrides::default()).unwrap();
    assert_eq!(
        settings(&model),
        ("3,48,48".into(), (0.5, 0.5), "0.75 center-floor bilinear".into(), true)
    );
    let (saved, notes) = noted(&folder.path("saved"), &Overrides::default()).unwrap();
    assert_eq!((settings(&saved), notes), (expected, String::new()));

    folder.put("config.json", "// Another program's");
    assert!(noted(&folder.path(""), &Overrides::default()).unwrap().1.starts_with("Ignoring"));
    folder.put("config.json", r#"{"architecture": "resnet18",}"#);
    assert_refused(noted(&folder.path(""), &Overrides::default()), "config.json: is not JSON");
    folder.put("config.json", r#"{"model_type": "resnet", "downsample_in_bottleneck": true}"#);
    assert_refused(
        noted(&folder.path(""), &Overrides::default()),
        "`downsample_in_bottleneck` to true",
    );
}

#[test]
fn a_network_that_no_list_fits_is_not_told_to_give_one() {
    let folder = Folder::new();
    for (key, shape) in [
        ("shortcut.weight", &[1, 2][..]),
        ("norm.weight", &[2]),
        ("features.1.conv.2.weight", &[1, 2, 1, 1]),
    ] {
        let mut file = TensorWriter::default();
        file.reals("features.1.conv.0.weight", &[2, 1, 1, 1], vec![1.0_f32; 2]);
        file.reals("features.0.weight", &[1, 1, 1, 1], vec![1.0_f32]);
        file.reals("classifier.weight", &[1, 1], vec![1.0_f32]);
        file.reals(key, shape, vec![1.0_f32; 2]).write(&folder.path("model")).unwrap();
        let message =
            Model::load(folder.path("model"), &Overrides::default()).unwrap_err().to_string();
        assert!(message.contains("cannot be run") && !message.contains("--layers"), "{message}");
    }
}

#[test]
fn a_split_logit_keeps_its_probability() {
    for layers in ["dense:1", "dense:1,sigmoid", "conv:1:k2,flatten"] {
        let one = started(Shape::new(1, 2, 2), layers);
        let mut two = one.clone();
        two.split_logit().unwrap();
        let x = [0.5, -1.0, 2.0, 0.25];
        let own = logits(&one, &x)[0];
        let expected = if layers.ends_with("sigmoid") { own } else { 1.0 / (1.0 + (-own).exp()) };
        assert_relative_eq!(
            crate::nn::probabilities(&logits(&two, &x))[1],
            expected,
            epsilon = 1e-12
        );
    }
}

#[test]
fn torchvision_s_mobilenet_needs_no_metadata() {
    let (folder, input) = (Folder::new(), Shape::new(3, 8, 8));
    let mut model = Model::preset("mobilenet-v2", input, 4).unwrap();
    model.initialize(Init::He, 1).unwrap();
    let mut file = TensorWriter::default();
    for (node, role, values) in model.tensors() {
        file.reals(&node.key_of(role), node.tensor_shape(role).unwrap(), values);
    }
    file.write(&folder.path("net")).unwrap();
    let overrides =
        Overrides { input: Some(input), keep_batch_norms: true, ..Overrides::default() };
    assert!(Model::load(folder.path("net"), &overrides).unwrap().nodes == model.nodes);
}
