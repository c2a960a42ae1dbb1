//! Max and average pools.

use std::fmt;

use super::{
    Backward, Compute, Forward, Fusion, Layer, Layout, Op, Operands, Properties, Relevance, Sign,
};
use crate::error::require;
use crate::geometry::{Axis, Bins, MAX_EXTENT, Pool, PoolKind, UnevenPool, adaptive_bins};
use crate::nn::layer_list::{Options, pair, write_pair, write_window};
use crate::nn::{Padding, Window};
use crate::{Real, Result, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pooling {
    pub kind: PoolKind,
    pub extent: Extent,
}

/// Where a pool's windows lie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    Sliding {
        window: Window,
        /// PyTorch's `ceil_mode`: a last window may hang over the edge.
        rounds_up: bool,
        /// Whether the padding counts towards a mean's divisor.
        counts_padding: bool,
    },
    /// They make an output of this height and width. Only for averages.
    Adaptive([usize; 2]),
}

enum Geometry {
    Even(Pool),
    Uneven(UnevenPool),
}

impl Pooling {
    pub const GLOBAL_AVERAGE: Self =
        Self { kind: PoolKind::Average, extent: Extent::Adaptive([1; 2]) };

    pub const fn max(window: Window) -> Self {
        let extent = Extent::Sliding { window, rounds_up: false, counts_padding: true };
        Self { kind: PoolKind::Max, extent }
    }

    /// Its windows over one sample, if they are all alike.
    pub fn even(&self, input: Shape) -> Result<Option<Pool>> {
        Ok(match self.geometry(input, 1)? {
            Geometry::Even(pool) => Some(pool),
            Geometry::Uneven(_) => None,
        })
    }

    fn geometry(&self, input: Shape, batch: usize) -> Result<Geometry> {
        let (channels, kind) = (input.channels, self.kind);
        let even = |[height, width]: [Axis; 2]| {
            let pool = Pool { kind, batch, channels, height, width };
            pool.check().map(|()| Geometry::Even(pool))
        };
        let bins = match self.extent {
            Extent::Adaptive(outputs) => {
                let axes = [(input.height, outputs[0]), (input.width, outputs[1])];
                require!(
                    outputs.iter().all(|size| (1..=MAX_EXTENT).contains(size)),
                    "its output's sides must be from 1 to {MAX_EXTENT}"
                );
                if axes.iter().all(|(size, outputs)| size.is_multiple_of(*outputs)) {
                    return even(axes.map(|(size, outputs)| {
                        let taps = size / outputs;
                        Axis::new(size, taps, if outputs > 1 { taps } else { 1 }, 0)
                    }));
                }
                axes.map(|(size, outputs)| adaptive_bins(size, outputs))
            }
            Extent::Sliding { window, rounds_up, counts_padding } => {
                let axes = window.axes(input, rounds_up)?;
                for Axis { before, taps, .. } in axes {
                    let is_stated = matches!(window.padding, Padding::Uneven(_));
                    require!(
                        is_stated || before <= taps / 2,
                        "a pool of size {taps} takes padding up to {}",
                        taps / 2
                    );
                }
                let (pool, padding) = (even(axes)?, window.zeros(input));
                let bins = [0, 1].map(|index| {
                    let Axis { size, taps, stride, before, .. } = axes[index];
                    let counted = if counts_padding {
                        [0, before + size + padding[index][1]]
                    } else {
                        [before, before + size]
                    };
                    let [inputs, outputs, stride, taps, before] =
                        [size, axes[index].outputs(), stride, taps, before].map(|n| n as u32);
                    Bins {
                        inputs,
                        outputs,
                        stride,
                        taps,
                        parts: 1,
                        before,
                        counted: counted.map(|n| n as u32),
                    }
                });
                let is_even = |bins: &Bins| {
                    [0, bins.outputs - 1].iter().all(|&end| bins.window(end).1 == bins.taps)
                };
                if kind == PoolKind::Max || bins.iter().all(is_even) {
                    return Ok(pool);
                }
                bins
            }
        };
        let pool = UnevenPool { batch, channels, bins };
        pool.check().map(|_| Geometry::Uneven(pool))
    }
}

pub(super) fn parse(fields: &[&str]) -> Result<Option<Layer>> {
    let (kind, size, options) = match fields {
        ["globalavgpool"] => return Ok(Some(Layer::Pool(Pooling::GLOBAL_AVERAGE))),
        ["adaptiveavgpool", size] => {
            let extent = Extent::Adaptive(pair(size)?);
            return Ok(Some(Layer::Pool(Pooling { kind: PoolKind::Average, extent })));
        }
        ["maxpool", size, rest @ ..] => {
            (PoolKind::Max, size, Options::parse(rest, "sp", &["ceil"])?)
        }
        ["avgpool", size, rest @ ..] => {
            (PoolKind::Average, size, Options::parse(rest, "sp", &["ceil", "exclude-pad"])?)
        }
        _ => return Ok(None),
    };
    let (rounds_up, counts_padding) = (options.has("ceil"), !options.has("exclude-pad"));
    let extent = Extent::Sliding { window: options.pool(size)?, rounds_up, counts_padding };
    Ok(Some(Layer::Pool(Pooling { kind, extent })))
}

impl Op for Pooling {
    fn name(&self) -> &'static str {
        match (self.kind, self.extent) {
            (PoolKind::Max, _) => "maxpool",
            (_, Extent::Sliding { .. }) => "avgpool",
            (_, Extent::Adaptive([1, 1])) => "globalavgpool",
            (_, Extent::Adaptive(_)) => "adaptiveavgpool",
        }
    }

    fn write_options(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.extent {
            Extent::Adaptive([1, 1]) => Ok(()),
            Extent::Adaptive(size) => write_pair(f, "", size),
            Extent::Sliding { window, rounds_up, counts_padding } => {
                write_window(f, &window, true)?;
                f.write_str(if rounds_up { ":ceil" } else { "" })?;
                f.write_str(if counts_padding { "" } else { ":exclude-pad" })
            }
        }
    }

    fn properties(&self) -> Properties {
        Properties {
            inputs: 1..=1,
            layout: Layout::Image,
            fusion: Fusion::Closed,
            sign: Sign::Kept,
            keeps_zero: true,
            relevance: match self.kind {
                PoolKind::Max => Relevance::AsGradient,
                PoolKind::Average => Relevance::Proportional,
            },
        }
    }

    fn output_shape(&self, inputs: &[Shape]) -> Result<Shape> {
        let [height, width] = match self.geometry(inputs[0], 1)? {
            Geometry::Even(pool) => [pool.height.outputs(), pool.width.outputs()],
            Geometry::Uneven(pool) => pool.bins.map(|bins| bins.outputs as usize),
        };
        Ok(Shape::new(inputs[0].channels, height, width))
    }
}

impl<T: Real> Compute<T> for Pooling {
    fn forward(&self, on: &Operands<T>, Forward { epilogue, y, .. }: Forward<T>) -> Result<()> {
        match self.geometry(on.shapes[0], on.rows)? {
            Geometry::Even(pool) => on.device.pool_forward(&pool, on.inputs[0], y),
            Geometry::Uneven(pool) => {
                on.device.uneven_pool(&pool, false, on.inputs[0], epilogue, y)
            }
        }
    }

    fn input_gradient(
        &self,
        on: &Operands<T>,
        Backward { dy, epilogue, dx, .. }: Backward<T>,
    ) -> Result<()> {
        match self.geometry(on.shapes[0], on.rows)? {
            Geometry::Even(pool) => on.device.pool_backward(&pool, on.inputs[0], dy, epilogue, dx),
            Geometry::Uneven(pool) => on.device.uneven_pool(&pool, true, dy, epilogue, dx),
        }
    }
}
