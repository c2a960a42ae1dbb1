//! What the benchmark runs.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use super::networks;
use crate::Precision::{self, Bf16, F16, F32, F64, Ieee, Tf32};
use crate::cli::verify::{Pass, Work};
use crate::epilogue::Activation;
use crate::geometry::{Axis, Conv, Separable};
use crate::nn::Shape;

pub struct Workload {
    pub name: String,
    pub precisions: &'static [Precision],
    pub task: Task,
}

impl Workload {
    /// What runs in `f32` runs in 16 bits too, but for relevance. If one of those types is `asked` for,
    /// only that is left.
    pub fn precisions_for(&self, asked: Precision) -> Vec<Precision> {
        let mut all = self.precisions.to_vec();
        if all.contains(&F32) && !matches!(self.task, Task::Explanation { .. }) {
            all.extend([Bf16, F16]);
        }
        all.retain(|&precision| asked.half().is_none() || precision == asked);
        all
    }
}

pub enum Task {
    Operation(Work),
    /// Forward pass, loss, backward pass and SGD update.
    Step {
        input: Shape,
        layers: &'static str,
        batch: usize,
    },
    /// One of torchvision's networks on pictures of [`PICTURE`]: a step with momentum and the batch's
    /// statistics, or a forward pass with the batch norms folded.
    Network {
        preset: &'static str,
        batch: usize,
        is_training: bool,
    },
    /// Forward pass and epsilon-plus-flat relevance of a ResNet-18.
    Explanation {
        batch: usize,
    },
}

pub const PICTURE: Shape = Shape::new(3, 224, 224);
pub const CLASSES: usize = 1000;

const SINGLE: &[Precision] = &[F32, Ieee, Tf32];

/// Batch, input channels, size, output channels, filter and stride. Padding is half the filter.
type Layer = [usize; 6];

const CONVOLUTIONS: [(&str, Layer); 8] = [
    ("digit1", [256, 1, 28, 32, 5, 1]),
    ("digit2", [256, 32, 14, 64, 3, 1]),
    ("stem", [32, 3, 224, 64, 7, 2]),
    ("res56", [32, 64, 56, 64, 3, 1]),
    ("res28", [32, 128, 28, 128, 3, 1]),
    ("down28", [32, 128, 28, 256, 3, 2]),
    ("res14", [32, 256, 14, 256, 3, 1]),
    ("res7", [32, 512, 7, 512, 3, 1]),
];

const SEPARABLES: [(&str, Layer); 5] = [
    ("mob14x1", [1, 512, 14, 512, 3, 1]),
    ("mob14", [32, 512, 14, 512, 3, 1]),
    ("mob56", [32, 128, 56, 128, 3, 1]),
    ("mob56s2", [32, 128, 56, 256, 3, 2]),
    ("mob112", [32, 32, 112, 64, 3, 1]),
];

/// EfficientNet-B0's, with 5×5 filters.
const SEPARABLES_5X5: [(&str, Layer); 3] = [
    ("k5at28", [32, 240, 28, 40, 5, 1]),
    ("k5at14", [32, 672, 14, 112, 5, 1]),
    ("k5at56s2", [32, 144, 56, 40, 5, 2]),
];

/// Each with its number of groups.
const GROUPED: [(&str, Layer, usize); 9] = [
    ("depthwise/k3", [32, 144, 56, 144, 3, 1], 144),
    ("depthwise/k3small", [32, 576, 14, 576, 3, 1], 576),
    ("depthwise/k3s2", [32, 96, 112, 96, 3, 2], 96),
    ("depthwise/k5", [32, 240, 28, 240, 5, 1], 240),
    ("depthwise/k5s2", [32, 144, 56, 144, 5, 2], 144),
    ("depthwise/k7", [32, 96, 56, 96, 7, 1], 96),
    ("grouped/by4", [32, 128, 56, 128, 3, 1], 32),
    ("grouped/by16", [32, 512, 14, 512, 3, 1], 32),
    ("grouped/by24", [32, 192, 28, 192, 3, 1], 8),
];

pub fn conv([batch, inputs, size, outputs, filter, stride]: Layer) -> Conv {
    let axis = Axis::new(size, filter, stride, filter / 2);
    Conv { batch, inputs, outputs, groups: 1, height: axis, width: axis }
}

pub fn separable(layer: Layer) -> Separable {
    let Conv { inputs, outputs, .. } = conv(layer);
    let depthwise = Conv { outputs: inputs, groups: inputs, ..conv(layer) };
    Separable { depthwise, between: Activation::Identity, outputs }
}

fn operation(name: String, work: Work) -> Workload {
    Workload { name, precisions: SINGLE, task: Task::Operation(work) }
}

fn gemm(family: &str, [m, n, k]: [usize; 3]) -> Workload {
    operation(format!("{family}/{m}x{n}x{k}"), Work::Bare(Pass::Forward, Conv::dense(m, k, n)))
}

const PASSES: [(&str, Pass); 3] =
    [("fwd", Pass::Forward), ("dgrad", Pass::InputGradient), ("wgrad", Pass::WeightGradient)];

pub fn all() -> Vec<Workload> {
    let products = [[196, 512, 512], [256, 1024, 1024], [3000, 512, 784], [4096, 4096, 4096]];
    let mut all = Vec::from(
        products.map(|size| Workload { precisions: &[F32, Ieee, Tf32, F64], ..gemm("gemm", size) }),
    );
    all.extend(
        [[1, 4096, 4096], [16, 11008, 4096], [8, 1000, 2048]].map(|size| gemm("skinny", size)),
    );
    for (name, layer) in CONVOLUTIONS {
        all.extend(PASSES.map(|(part, pass)| {
            operation(format!("conv/{name}/{part}"), Work::Bare(pass, conv(layer)))
        }));
    }
    for (name, layer, groups) in GROUPED {
        let conv = Conv { groups, ..conv(layer) };
        all.extend(PASSES.map(|(part, pass)| Workload {
            precisions: if groups == conv.inputs { &[F32] } else { SINGLE },
            ..operation(format!("{name}/{part}"), Work::Bare(pass, conv))
        }));
    }
    let separables = SEPARABLES.map(|(name, layer)| (name, separable(layer)));
    all.extend(separables.map(|(name, both)| Workload {
        precisions: &[F32],
        ..operation(format!("depthwise/{name}"), Work::Bare(Pass::Forward, both.depthwise))
    }));
    all.extend(separables.map(|(name, both)| {
        let [batch, size, _, inputs] = both.depthwise.output_shape();
        operation(
            format!("conv1x1/{name}"),
            Work::Bare(Pass::Forward, conv([batch, inputs, size, both.outputs, 1, 1])),
        )
    }));
    all.extend(
        separables
            .map(|(name, both)| operation(format!("separable/{name}"), Work::BareSeparable(both))),
    );
    all.extend(SEPARABLES_5X5.map(|(name, layer)| {
        operation(format!("separable/{name}"), Work::BareSeparable(separable(layer)))
    }));
    all.extend(separables.map(|(name, both)| {
        operation(format!("separable/{name}/backward"), Work::SeparableBackward(both))
    }));
    let step = |name: &str, precisions, input, layers, batch| Workload {
        name: format!("step/{name}"),
        precisions,
        task: Task::Step { input, layers, batch },
    };
    let cnn =
        "conv:32:k5:p2,relu,maxpool:2,conv:64:k3:p1,relu,maxpool:2,flatten,dense:128,relu,dense:10";
    all.extend([
        step("mlp", SINGLE, Shape::flat(784), "dense:512,sigmoid,dense:10", 3000),
        step("dropout-mlp", &[F64], Shape::flat(784), "dense:512,relu,dropout:0.2,dense:10", 256),
        step("cnn", SINGLE, Shape::new(1, 28, 28), cnn, 256),
    ]);
    for (family, is_training) in [("step", true), ("infer", false)] {
        all.extend(["resnet18", "resnet50", "mobilenet-v2"].map(|preset| Workload {
            name: format!("{family}/{preset}"),
            precisions: &[F32, Tf32],
            task: Task::Network { preset, batch: 64, is_training },
        }));
    }
    all.extend([1, 64].map(|batch| Workload {
        name: format!("lrp/resnet18/{batch}"),
        precisions: SINGLE,
        task: Task::Explanation { batch },
    }));
    all.extend(sweep());
    for (name, conv) in networks::layers() {
        all.extend(PASSES.map(|(part, pass)| Workload {
            precisions: if conv.groups == conv.inputs { &[F32] } else { &[F32, Tf32] },
            ..operation(format!("sweep/{name}/{part}"), Work::Bare(pass, conv))
        }));
    }
    all
}

/// Shapes that no kernel was tuned on, drawn from a fixed seed: odd sizes, and the layers of
/// ResNet-50 and MobileNet at batch 1 and 100.
fn sweep() -> Vec<Workload> {
    let mut random = Pcg64::seed_from_u64(6);
    let mut sweep = Vec::new();
    let label = |[batch, inputs, size, outputs, filter, stride]: Layer| {
        format!("{batch}x{inputs}x{size}-{outputs}k{filter}s{stride}")
    };
    for _ in 0..8 {
        sweep.push(gemm("sweep/gemm", [(); 3].map(|()| random.random_range(50..3000))));
    }
    for index in 0..24 {
        let batch = *[1, 100].choose(&mut random).expect("not empty");
        let stage = random.random_range(0..4);
        let (size, narrow, wide) = (56 >> stage, 64 << stage, 256 << stage);
        let layer = match index % 4 {
            0 => [batch, wide, size, narrow, 1, 1],
            1 => [batch, narrow, size, narrow, 3, random.random_range(1..=2)],
            2 => [batch, narrow, size, wide, 1, 1],
            _ => [3..40, 5..100, 9..60, 5..200, 2..6, 1..3].map(|range| random.random_range(range)),
        };
        let (part, pass) = PASSES[index % 3];
        sweep.push(operation(
            format!("sweep/conv/{}/{part}", label(layer)),
            Work::Bare(pass, conv(layer)),
        ));
    }
    for index in 0..8 {
        let (stage, stride) = (index / 2 + 1, random.random_range(1..=2));
        let layer =
            [[1, 100][index % 2], 64 << stage, 112 >> stage, (64 << stage) * stride, 3, stride];
        sweep.push(operation(
            format!("sweep/separable/{}", label(layer)),
            Work::BareSeparable(separable(layer)),
        ));
    }
    sweep
}
