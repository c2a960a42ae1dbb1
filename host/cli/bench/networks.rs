//! Depthwise, grouped and skinny layers of the networks in torchvision and timm, for the sweep.

use crate::geometry::{Axis, Conv};

/// Batch, input channels, size, output channels, groups, the filter's height and width, stride and
/// dilation. The padding keeps the size, but for the stride.
type Layer = [usize; 9];

const CONVOLUTIONS: [(&str, Layer); 34] = [
    ("mobilenet_v2", [32, 960, 7, 960, 960, 3, 3, 1, 1]),
    ("mobilenet_v2", [1, 144, 56, 144, 144, 3, 3, 2, 1]),
    ("mobilenet_v3_large", [32, 72, 56, 72, 72, 5, 5, 2, 1]),
    ("mobilenet_v3_small", [1, 576, 7, 576, 576, 5, 5, 1, 1]),
    ("efficientnet_b0", [32, 672, 14, 672, 672, 5, 5, 1, 1]),
    ("efficientnet_b0", [32, 1152, 7, 1152, 1152, 5, 5, 1, 1]),
    ("xception", [16, 728, 19, 728, 728, 3, 3, 1, 1]),
    ("shufflenet_v2_x1_0", [32, 58, 28, 58, 58, 3, 3, 1, 1]),
    ("shufflenet_v2_x2_0", [32, 122, 56, 122, 122, 3, 3, 2, 1]),
    ("convnext_tiny", [32, 768, 7, 768, 768, 7, 7, 1, 1]),
    ("convnext_tiny", [1, 96, 56, 96, 96, 7, 7, 1, 1]),
    ("mixnet_l", [32, 156, 14, 156, 156, 9, 9, 1, 1]),
    ("deeplabv3_mobilenet_v3", [8, 960, 33, 960, 960, 5, 5, 1, 2]),
    ("inception_next_tiny", [32, 12, 56, 12, 12, 1, 11, 1, 1]),
    ("inception_next_tiny", [32, 48, 14, 48, 48, 11, 1, 1, 1]),
    ("fastvit_t8", [16, 48, 64, 96, 48, 7, 7, 2, 1]),
    ("resnext50_32x4d", [32, 256, 28, 256, 32, 3, 3, 1, 1]),
    ("resnext50_32x4d", [16, 256, 56, 256, 32, 3, 3, 2, 1]),
    ("resnext50_32x4d", [32, 1024, 7, 1024, 32, 3, 3, 1, 1]),
    ("resnext50_32x4d", [1, 128, 56, 128, 32, 3, 3, 1, 1]),
    ("resnext101_32x8d", [32, 2048, 7, 2048, 32, 3, 3, 1, 1]),
    ("regnet_y_400mf", [32, 208, 14, 208, 26, 3, 3, 1, 1]),
    ("regnet_x_800mf", [1, 288, 14, 288, 18, 3, 3, 1, 1]),
    ("regnet_x_1_6gf", [32, 408, 28, 408, 17, 3, 3, 2, 1]),
    ("regnet_x_3_2gf", [32, 432, 14, 432, 9, 3, 3, 1, 1]),
    ("regnet_y_8gf", [16, 448, 28, 448, 8, 3, 3, 1, 1]),
    ("resnest50d", [16, 128, 28, 256, 2, 3, 3, 1, 1]),
    ("mixnet_s", [32, 40, 28, 240, 2, 1, 1, 1, 1]),
    ("mixnet_s", [32, 480, 14, 80, 2, 1, 1, 1, 1]),
    // The ends of the range, which neither library's networks reach.
    ("other", [32, 128, 28, 128, 128, 1, 3, 1, 1]),
    ("other", [8, 256, 28, 256, 256, 31, 31, 1, 1]),
    ("other", [32, 64, 28, 256, 64, 3, 3, 1, 1]),
    ("other", [32, 128, 28, 128, 64, 3, 3, 1, 1]),
    ("other", [32, 240, 28, 60, 3, 1, 1, 1, 1]),
];

/// Rows, inputs and outputs.
const DENSE_LAYERS: [(&str, [usize; 3]); 6] = [
    ("resnet50", [1, 2048, 1000]),
    ("resnet50", [32, 2048, 1000]),
    ("vgg16", [4, 4096, 4096]),
    ("alexnet", [64, 4096, 4096]),
    ("mobilenet_v3_small", [1, 576, 1024]),
    ("other", [3, 1023, 1001]),
];

/// Each with a name that gives its family, its network and its shape.
pub fn layers() -> impl Iterator<Item = (String, Conv)> {
    let convolutions = CONVOLUTIONS.map(|(network, layer)| {
        let [batch, inputs, size, outputs, groups, down, across, stride, dilation] = layer;
        let [height, width] = [down, across]
            .map(|taps| Axis { dilation, ..Axis::new(size, taps, stride, taps / 2 * dilation) });
        let family = if groups == inputs { "depthwise" } else { "grouped" };
        let shape = format!(
            "{batch}x{inputs}x{size}-{outputs}g{groups}k{down}x{across}s{stride}d{dilation}"
        );
        (
            format!("{family}/{network}/{shape}"),
            Conv { batch, inputs, outputs, groups, height, width },
        )
    });
    let dense_layers = DENSE_LAYERS.map(|(network, [rows, inputs, outputs])| {
        (format!("skinny/{network}/{rows}x{outputs}x{inputs}"), Conv::dense(rows, inputs, outputs))
    });
    convolutions.into_iter().chain(dense_layers)
}
