//! The built-in models, for images of any size and any number of classes.

use super::{Model, ModelBuilder, Shape, resnet};
use crate::{Error, Result};

pub const PRESETS: [&str; 7] =
    ["mlp", "cnn", "separable", "resnet9", "resnet18", "resnet50", "mobilenet-v2"];

/// Images are halved until neither side is longer than this.
const LAST_SIDE: usize = 8;

/// The one of [`PRESETS`] that `name` spells, if any.
pub fn preset_named(name: &str) -> Option<&'static str> {
    let plain = |name: &str| name.trim().to_lowercase().replace(['-', '_'], "");
    PRESETS.into_iter().find(|known| plain(known) == plain(name))
}

impl Model {
    /// `mlp`, `cnn`, `separable`, `resnet9`, `resnet18`, `resnet50` or `mobilenet-v2`, without
    /// weights. The last three have torchvision's layers and keys.
    pub fn preset(name: &str, input: Shape, classes: usize) -> Result<Self> {
        let listed = |body: &str| Self::sequential(input, &format!("{body},dense:{classes}"));
        match preset_named(name) {
            Some("mlp") => listed("flatten,dense:512,relu"),
            Some("cnn") => listed(&cnn(input)),
            Some("separable") => listed(&separable(input)),
            Some("resnet9") => resnet9(input, classes),
            Some("resnet18") => resnet::standard(input, classes, false, true),
            Some("resnet50") => resnet::standard(input, classes, true, true),
            Some("mobilenet-v2") => mobilenet_v2(input, classes),
            _ => Err(Error::Invalid(format!("`{name:.40}` is none of {}", PRESETS.join(", ")))),
        }
    }
}

fn resnet9(input: Shape, classes: usize) -> Result<Model> {
    let unit = |width| format!("conv:{width}:k3:p1:nobias,batchnorm,relu");
    let mut net = ModelBuilder::new(input)?;
    let mut x = net.layer("prep", &unit(64), &[net.input()])?;
    for (stage, width) in [(1, 128), (2, 256), (3, 512)] {
        let Shape { height, width: across, .. } = net.shape(x);
        let layers = format!("{},maxpool:{}x{}", unit(width), height.min(2), across.min(2));
        x = net.layer(&format!("layer{stage}"), &layers, &[x])?;
        if stage != 2 {
            let y = net.layer(&format!("res{stage}"), &format!("{0},{0}", unit(width)), &[x])?;
            x = net.layer(&format!("add{stage}"), "add", &[y, x])?;
        }
    }
    let Shape { height, width, .. } = net.shape(x);
    x = net.layer("head", &format!("maxpool:{height}x{width},flatten,dense:{classes}"), &[x])?;
    net.finish(x)
}

fn mobilenet_v2(input: Shape, classes: usize) -> Result<Model> {
    // Each stage's expansion, width, blocks and first stride.
    const STAGES: [[usize; 4]; 7] = [
        [1, 16, 1, 1],
        [6, 24, 2, 2],
        [6, 32, 3, 2],
        [6, 64, 4, 2],
        [6, 96, 3, 1],
        [6, 160, 3, 2],
        [6, 320, 1, 1],
    ];
    let unit = |conv: String| format!("{conv}:nobias,batchnorm,relu6");
    let mut net = ModelBuilder::new(input)?;
    let mut x = net.layer("features.0", &unit("conv:32:k3:s2:p1".into()), &[net.input()])?;
    let blocks = STAGES.into_iter().flat_map(|[expansion, width, blocks, stride]| {
        (0..blocks).map(move |block| (expansion, width, if block == 0 { stride } else { 1 }))
    });
    for ((expansion, width, stride), number) in blocks.zip(1..) {
        let modules = [
            unit(format!("conv:{}:k1", expansion * net.shape(x).channels)),
            unit(format!("depthwise:k3:s{stride}:p1")),
            format!("conv:{width}:k1:nobias"),
            "batchnorm".into(),
        ];
        let mut y = x;
        for (index, layers) in modules[usize::from(expansion == 1)..].iter().enumerate() {
            y = net.layer(&format!("features.{number}.conv.{index}"), layers, &[y])?;
        }
        let has_shortcut = stride == 1 && net.shape(x).channels == width;
        x = if has_shortcut {
            net.layer(&format!("features.{number}.add"), "add", &[y, x])?
        } else {
            y
        };
    }
    x = net.layer("features.18", &unit("conv:1280:k1".into()), &[x])?;
    x = net.layer("pool", "globalavgpool,flatten", &[x])?;
    x = net.layer("classifier", &format!("dropout:0.2,dense:{classes}"), &[x])?;
    net.finish(x)
}

fn cnn(input: Shape) -> String {
    let (mut layers, mut sides) = (String::new(), [input.height, input.width]);
    for stage in 0.. {
        if stage >= 2 && sides.iter().all(|&side| side <= LAST_SIDE) {
            break;
        }
        let conv = if stage == 0 { "conv:32:k5:p2" } else { "conv:64:k3:p1" };
        let [height, width] = sides.map(|side| side.min(2));
        layers += &format!("{conv},relu,maxpool:{height}x{width},");
        sides = [sides[0] / height, sides[1] / width];
    }
    layers + "flatten,dense:128,relu,dropout:0.25"
}

fn separable(input: Shape) -> String {
    let mut layers = String::from("conv:32:k3:s2:p1,relu,depthwise:k3:p1,conv:64:k1,relu,");
    let mut side = input.height.max(input.width).div_ceil(2);
    loop {
        layers += "depthwise:k3:s2:p1,conv:64:k1,relu,";
        side = side.div_ceil(2);
        if side <= LAST_SIDE {
            return layers + "flatten";
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn presets_suit_any_image() {
        for (height, width) in [(1, 1), (3, 2), (28, 28), (1, 500), (224, 300)] {
            for name in PRESETS {
                let model = Model::preset(name, Shape::new(3, height, width), 7).unwrap();
                assert_eq!(model.output_shape(), Shape::flat(7));
                let is_small = matches!(name, "cnn" | "separable");
                assert!(
                    !is_small || model.parameter_count() < 1_000_000,
                    "{name} on {height}x{width}"
                );
            }
        }
    }

    #[test]
    fn three_have_as_many_parameters_as_torchvision_s() {
        for (name, count) in
            [("resnet18", 11_689_512), ("ResNet-50", 25_557_032), ("mobilenet_v2", 3_504_872)]
        {
            let model = Model::preset(name, Shape::new(3, 224, 224), 1000).unwrap();
            // Biases count once they are there: the batch norms' and the last layer's.
            let norms = model.nodes.iter().filter(|node| node.running.is_some());
            let biases = norms.map(|node| node.output.channels).sum::<usize>() + 1000;
            assert_eq!(model.parameter_count() + biases, count, "{name}");
        }
    }
}
