//! The shape of each demo: its defaults, changed by flags.

use clap::Args;

use super::Name;
use crate::Result;
use crate::cli::options::word_for;
use crate::cli::sizes;
use crate::cli::verify::Work;
use crate::epilogue::Activation;
use crate::error::require;
use crate::geometry::{Conv, Separable};
use crate::tensor::{Padding, WindowOptions};

#[derive(Args, Clone, Copy, Default)]
#[command(next_help_heading = "Shape")]
pub struct ShapeFlags {
    /// Rows or images [default: 64 for dense and backprop, 2 for conv, else 1]
    #[arg(long)]
    batch: Option<usize>,
    /// Input features or channels [default: 784 for dense and backprop, 32 for conv, 200 for lrp,
    /// else 512]
    #[arg(long, visible_alias = "channels")]
    inputs: Option<usize>,
    /// Output features or channels [default: 128 for dense and backprop, 64 for conv, 10 for lrp,
    /// else 512]
    #[arg(long)]
    outputs: Option<usize>,
    /// The image's height and width, as N or HxW [default: 14]
    #[arg(long, value_parser = sizes::pair)]
    size: Option<[usize; 2]>,
    /// The filter's height and width [default: 3]
    #[arg(long, value_parser = sizes::pair, visible_alias = "kernel")]
    filter: Option<[usize; 2]>,
    /// How far the filter moves between outputs [default: 1]
    #[arg(long, value_parser = sizes::pair)]
    stride: Option<[usize; 2]>,
    /// The border of zeros: N, HxW, same or valid [default: same]
    #[arg(long, value_parser = sizes::padding)]
    padding: Option<Padding>,
    /// The distance between the filter's taps [default: 1]
    #[arg(long, value_parser = sizes::pair)]
    dilation: Option<[usize; 2]>,
    /// Independent groups of channels, for conv [default: 1]
    #[arg(long)]
    groups: Option<usize>,
    /// Filters per channel, for depthwise and separable [default: 1]
    #[arg(long)]
    multiplier: Option<usize>,
}

impl ShapeFlags {
    /// Refuses a flag that the demo would ignore.
    pub fn check_all_apply(&self, name: Name, ladder: bool) -> Result<()> {
        let per_channel = matches!(name, Name::Depthwise | Name::Separable);
        let has_filter = per_channel || name == Name::Conv;
        let has_image = has_filter || name == Name::Conv1x1;
        for (flag, given, applies) in [
            // The depthwise ladder ends in a fused 1×1 convolution.
            ("outputs", self.outputs.is_some(), name != Name::Depthwise || ladder),
            ("size", self.size.is_some(), has_image),
            ("stride", self.stride.is_some(), has_image),
            ("filter", self.filter.is_some(), has_filter),
            ("padding", self.padding.is_some(), has_filter),
            ("dilation", self.dilation.is_some(), has_filter),
            ("groups", self.groups.is_some(), name == Name::Conv),
            ("multiplier", self.multiplier.is_some(), per_channel),
        ] {
            require!(applies || !given, "--{flag} does not apply to demo {}", word_for(name));
        }
        Ok(())
    }

    pub fn is_strided(&self) -> bool {
        self.stride.is_some_and(|stride| stride != [1, 1])
    }

    /// With defaults at which the emulator climbs a ladder in seconds.
    pub fn with_few_channels(self) -> Self {
        Self { inputs: self.inputs.or(Some(64)), outputs: self.outputs.or(Some(64)), ..self }
    }

    pub fn work(&self, name: Name) -> Result<Work> {
        let (batch, inputs, outputs) = match name {
            Name::Dense | Name::Backprop => (64, 784, 128),
            Name::Conv => (2, 32, 64),
            Name::Lrp => (1, 200, 10),
            Name::Conv1x1 | Name::Depthwise | Name::Separable => (1, 512, 512),
        };
        let (inputs, outputs) = (self.inputs.unwrap_or(inputs), self.outputs.unwrap_or(outputs));
        let dense = Conv::dense(self.batch.unwrap_or(batch), inputs, outputs);
        let (size, stride) = (self.size.unwrap_or([14, 14]), self.stride.unwrap_or([1, 1]));

        let [height, width] =
            WindowOptions { stride, ..WindowOptions::default() }.axes(size, [1, 1]);
        let pointwise = Conv { height, width, ..dense };

        let padding = self.padding.unwrap_or(Padding::Same);
        let window = WindowOptions { stride, padding, dilation: self.dilation.unwrap_or([1, 1]) };
        let [height, width] = window.axes(size, self.filter.unwrap_or([3, 3]));
        let general = Conv { groups: self.groups.unwrap_or(1), height, width, ..dense };
        let filters = inputs.saturating_mul(self.multiplier.unwrap_or(1));
        let depthwise = Conv { groups: inputs, outputs: filters, ..general };

        let work = match name {
            Name::Dense => Work::Forward(dense),
            Name::Backprop => Work::Backprop(dense),
            Name::Lrp => Work::Relevance(dense),
            Name::Conv => Work::Both(general),
            Name::Conv1x1 => Work::Forward(pointwise),
            Name::Depthwise => Work::Forward(depthwise),
            Name::Separable => {
                Work::Separable(Separable { depthwise, between: Activation::Relu, outputs })
            }
        };
        work.check()?;
        Ok(work)
    }
}
