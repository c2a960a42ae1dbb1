//! Max and average pooling.

use super::{Element, Layout, Padding, Tensor, WindowOptions, of_one, of_two};
use crate::Result;
use crate::device::Epilogue;
use crate::geometry::{Pool, PoolKind};

/// The maximum or the mean of each window of each channel. Pairs are `[height, width]`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Pool2d {
    kind: PoolKind,
    size: [usize; 2],
    window: WindowOptions,
    layout: Layout,
}

impl Pool2d {
    /// The largest value in each window, ignoring the padding. A NaN wins; the gradient of a tie
    /// goes to the first in row-major order. The stride starts as the window's size.
    pub fn max(size: [usize; 2]) -> Self {
        let window = WindowOptions { stride: size, ..WindowOptions::default() };
        Self { kind: PoolKind::Max, size, window, layout: Layout::default() }
    }

    /// The mean of each window, counting the padding as zeros. The stride starts as the window's
    /// size.
    pub fn average(size: [usize; 2]) -> Self {
        Self { kind: PoolKind::Average, ..Self::max(size) }
    }

    /// Sets how far the window moves between outputs.
    pub fn stride(mut self, stride: [usize; 2]) -> Self {
        self.window.stride = stride;
        self
    }

    /// Sets the border, which must be narrower than the window.
    pub fn padding(mut self, padding: Padding) -> Self {
        self.window.padding = padding;
        self
    }

    /// Sets the distance between the window's taps.
    pub fn dilation(mut self, dilation: [usize; 2]) -> Self {
        self.window.dilation = dilation;
        self
    }

    /// Sets the layout of the input, the output and their gradients.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// Pools a batch of images.
    pub fn forward<T: Element>(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        let shape = self.layout.outer_shape(self.geometry(x.shape())?.output_shape());
        x.output(&shape, |y| self.forward_into(x, y))
    }

    /// As [`forward`](Self::forward), into `y`.
    pub fn forward_into<T: Element>(&self, x: &Tensor<T>, y: &mut Tensor<T>) -> Result<()> {
        let (pool, layout) = (self.geometry(x.shape())?, self.layout);
        y.check("y", &layout.outer_shape(pool.output_shape()), x)?;
        layout.export(y, false, |y| {
            of_one(&*layout.import(x, false)?, y, |device, x, y| device.pool_forward(&pool, x, y))
        })
    }

    /// The input's gradient, given the output's gradient `dy`.
    pub fn backward<T: Element>(&self, x: &Tensor<T>, dy: &Tensor<T>) -> Result<Tensor<T>> {
        x.output(&x.shape, |dx| self.backward_into(x, dy, dx))
    }

    /// As [`backward`](Self::backward), into `dx`.
    pub fn backward_into<T: Element>(
        &self,
        x: &Tensor<T>,
        dy: &Tensor<T>,
        dx: &mut Tensor<T>,
    ) -> Result<()> {
        let (pool, layout) = (self.geometry(x.shape())?, self.layout);
        dy.check("dy", &layout.outer_shape(pool.output_shape()), x)?;
        dx.check("dx", &x.shape, x)?;
        layout.export(dx, false, |dx| {
            let (x, dy) = (layout.import(x, false)?, layout.import(dy, false)?);
            of_two([&x, &dy], dx, |device, [x, dy], dx| {
                device.pool_backward(&pool, x, dy, Epilogue::plain(), dx)
            })
        })
    }

    fn geometry(&self, input: &[usize]) -> Result<Pool> {
        let [batch, height, width, channels] = self.layout.inner_shape("the input", input)?;
        let [height, width] = self.window.axes([height, width], self.size);
        let pool = Pool { kind: self.kind, batch, channels, height, width };
        pool.check()?;
        Ok(pool)
    }
}
