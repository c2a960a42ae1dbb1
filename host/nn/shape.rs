//! The shape of one sample, and how it is written.

use std::fmt;
use std::str::FromStr;

use crate::error::require;
use crate::geometry::element_count;
use crate::{Error, Result};

/// The shape of one sample. A vector is a single pixel with many channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Values in each pixel.
    pub channels: usize,
    /// Rows of pixels.
    pub height: usize,
    /// Pixels in each row.
    pub width: usize,
}

impl Shape {
    /// An image, in PyTorch's order of sizes.
    pub const fn new(channels: usize, height: usize, width: usize) -> Self {
        Self { channels, height, width }
    }

    /// A vector of `len` values.
    pub const fn flat(len: usize) -> Self {
        Self::new(len, 1, 1)
    }

    /// The number of values in one sample, or `usize::MAX` if there are more.
    pub const fn elements(&self) -> usize {
        self.channels.saturating_mul(self.pixels())
    }

    pub(crate) const fn pixels(&self) -> usize {
        self.height.saturating_mul(self.width)
    }

    /// Whether NCHW and NHWC put the values in different orders.
    pub(crate) const fn depends_on_layout(&self) -> bool {
        self.channels > 1 && self.pixels() > 1
    }

    pub(crate) fn check(&self) -> Result<()> {
        let count = element_count("a sample", &[self.channels, self.height, self.width])?;
        require!(count > 0, "the shape {self} is empty; every size must be at least 1");
        Ok(())
    }

    /// The square grey or colour image that has `len` values, if there is one.
    pub(crate) fn square_image(len: usize) -> Option<Self> {
        let square = |channels: usize| {
            let side = (len / channels).isqrt();
            Some(Self::new(channels, side, side)).filter(|shape| shape.elements() == len)
        };
        square(1).or(square(3))
    }

    /// The grey or colour picture that a sample is. A vector counts as a flattened square one.
    pub(crate) fn as_picture(self) -> Option<Self> {
        match self.channels {
            1 | 3 => Some(self),
            len if self.pixels() == 1 => Self::square_image(len),
            _ => None,
        }
    }
}

/// `C,H,W`, as in a model's `input`.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{},{},{}", self.channels, self.height, self.width)
    }
}

/// `C,H,W`, `H,W` for a grey image or `N` for a vector; `x` may stand for the comma.
impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let sizes = text.trim_matches([' ', '[', ']', '(', ')']).split([',', 'x', 'X', '×']);
        let sizes: Option<Vec<usize>> = sizes.map(|size| size.trim().parse().ok()).collect();
        let shape = match sizes.as_deref() {
            Some(&[len]) => Self::flat(len),
            Some(&[height, width]) => Self::new(1, height, width),
            Some(&[channels, height, width]) => Self::new(channels, height, width),
            _ => {
                return Err(Error::Invalid(format!(
                    "`{text:.40}` is not a shape; write CHANNELS,HEIGHT,WIDTH, such as 1,28,28"
                )));
            }
        };
        shape.check()?;
        Ok(shape)
    }
}
