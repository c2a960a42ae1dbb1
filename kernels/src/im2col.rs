//! The im2col view: a batch of images seen as a matrix, with a row for each position of a sliding
//! filter, a column for each tap and channel under it. This is what makes a convolution an implicit
//! GEMM.

use core::array::from_fn;

use warpsmith_device::warp::{FULL_MASK, warp_shuffle_idx};

use crate::divisor::Divisor;

/// How the filter slides along one axis.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Im2colAxis {
    /// The image's size.
    pub size: u32,
    /// The positions that the filter takes.
    pub positions: Divisor,
    pub taps: Divisor,
    pub stride: u32,
    pub dilation: u32,
    /// Where the first tap of the first position lies: minus the padding.
    pub origin: i32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Im2col {
    pub rows: u32,
    pub columns: u32,
    pub x: Im2colAxis,
    pub y: Im2colAxis,
    pub channels: Divisor,
    /// Elements from one pixel to the next.
    pub pitch: u32,
    /// Whether this is an ordinary matrix: one-pixel images under a one-tap filter.
    pub is_plain: bool,
    /// A grouped layer has one such matrix for each group, this many elements after the one before.
    pub groups: u32,
    pub group_stride: u32,
}

/// The group on whose matrices this block works. A launch has a row of blocks for each.
#[inline(always)]
pub fn group() -> u32 {
    warpsmith_device::thread::block_idx_y()
}

/// What a row, or a column, adds to the position of an element. The arithmetic wraps, since a row
/// that starts in the padding has a negative part.
#[derive(Clone, Copy)]
pub struct Coordinate {
    offset: u32,
    x: u32,
    y: u32,
}

/// A coordinate that stays outside any image, whatever is added to it.
const FAR_OUTSIDE: u32 = 1 << 31;

/// A row or column past the end of any matrix.
pub const NOWHERE: u32 = i32::MAX as u32;

impl Coordinate {
    /// In an ordinary matrix, the index at which this row or column starts, if it exists.
    #[inline(always)]
    pub fn in_plain_matrix(self) -> Option<u32> {
        (self.x | self.y == 0).then_some(self.offset)
    }

    /// As a vector, to keep in shared memory.
    #[inline(always)]
    pub fn to_words(self) -> [u32; 4] {
        [self.offset, self.x, self.y, 0]
    }

    #[inline(always)]
    pub fn from_words([offset, x, y, _]: [u32; 4]) -> Self {
        Self { offset, x, y }
    }

    /// The place that another lane holds. The whole warp calls this.
    #[inline(always)]
    pub fn of_lane(self, lane: u32) -> Self {
        let [offset, x, y] =
            [self.offset, self.x, self.y].map(|own| warp_shuffle_idx(FULL_MASK, own, lane, 32).0);
        Self { offset, x, y }
    }
}

impl Im2colAxis {
    /// The coordinate of the first tap at a position.
    #[inline(always)]
    pub fn start(&self, position: u32) -> i32 {
        (position.wrapping_mul(self.stride) as i32).wrapping_add(self.origin)
    }
}

impl Im2col {
    /// An ordinary matrix whose rows are `pitch` elements apart.
    pub fn plain(rows: usize, columns: usize, pitch: usize) -> Self {
        let one = Divisor::new(1);
        let point =
            Im2colAxis { size: 1, positions: one, taps: one, stride: 1, dilation: 1, origin: 0 };
        Self { is_plain: true, ..Self::new(rows, point, point, columns, pitch) }
    }

    /// A filter on `channels` of the `pitch` channels of `images` images.
    pub fn new(images: usize, x: Im2colAxis, y: Im2colAxis, channels: usize, pitch: usize) -> Self {
        Self {
            rows: images as u32 * y.positions.get() * x.positions.get(),
            columns: y.taps.get() * x.taps.get() * channels as u32,
            x,
            y,
            channels: Divisor::new(channels),
            pitch: pitch as u32,
            is_plain: false,
            groups: 1,
            group_stride: 0,
        }
    }

    pub fn grouped(self, groups: usize, group_stride: usize) -> Self {
        let group_stride = if groups == 1 { 0 } else { group_stride as u32 };
        Self { groups: groups as u32, group_stride, ..self }
    }

    /// Whether its groups lie side by side in each row, and not one below another.
    #[inline(always)]
    pub fn has_groups_side_by_side(&self) -> bool {
        (1..self.pitch).contains(&self.group_stride)
    }

    /// Where this block's matrix starts.
    #[inline(always)]
    pub fn group_start(&self) -> u32 {
        group() * self.group_stride
    }

    /// Whether each aligned four columns are neighbours in memory, and aligned there too.
    pub fn is_vec4_aligned(&self) -> bool {
        self.channels.get().is_multiple_of(4) && self.pitch.is_multiple_of(4)
    }

    /// The x, y and image of a row's first tap.
    #[inline(always)]
    pub fn corner(&self, row: u32) -> [i32; 3] {
        let (rest, x) = self.x.positions.div_rem(row);
        let (image, y) = self.y.positions.div_rem(rest);
        [self.x.start(x), self.y.start(y), image as i32]
    }

    /// A column's channel, and its distance in x and y from the first tap.
    #[inline(always)]
    pub fn tap(&self, column: u32) -> [u32; 3] {
        let (tap, channel) = self.channels.div_rem(column);
        let (y, x) = self.x.taps.div_rem(tap);
        [channel, x.wrapping_mul(self.x.dilation), y.wrapping_mul(self.y.dilation)]
    }

    #[inline(always)]
    pub fn row(&self, row: u32) -> Coordinate {
        self.rows_at([row])[0]
    }

    #[inline(always)]
    pub fn column(&self, column: u32) -> Coordinate {
        self.columns_at([column])[0]
    }

    /// Several rows behind one branch, so that their arithmetic overlaps.
    #[inline(always)]
    pub fn rows_at<const N: usize>(&self, rows: [u32; N]) -> [Coordinate; N] {
        let places = if self.is_plain {
            rows.map(|row| Coordinate { offset: row.wrapping_mul(self.pitch), x: 0, y: 0 })
        } else {
            rows.map(|row| {
                let [x, y, image] = self.corner(row).map(i32::cast_unsigned);
                self.place(image, x, y, 0)
            })
        };
        from_fn(|i| Coordinate {
            offset: places[i].offset.wrapping_add(self.group_start()),
            x: if rows[i] < self.rows { places[i].x } else { FAR_OUTSIDE },
            ..places[i]
        })
    }

    #[inline(always)]
    pub fn columns_at<const N: usize>(&self, columns: [u32; N]) -> [Coordinate; N] {
        let places = if self.is_plain {
            columns.map(|column| Coordinate { offset: column, x: 0, y: 0 })
        } else {
            columns.map(|column| {
                let [channel, x, y] = self.tap(column);
                self.place(0, x, y, channel)
            })
        };
        from_fn(|i| Coordinate {
            y: if columns[i] < self.columns { places[i].y } else { FAR_OUTSIDE },
            ..places[i]
        })
    }

    /// Rows, or with `as_columns` columns.
    #[inline(always)]
    pub fn lines<const N: usize>(&self, lines: [u32; N], as_columns: bool) -> [Coordinate; N] {
        if as_columns { self.columns_at(lines) } else { self.rows_at(lines) }
    }

    #[inline(always)]
    pub fn place(&self, image: u32, x: u32, y: u32, channel: u32) -> Coordinate {
        let line = image.wrapping_mul(self.y.size).wrapping_add(y);
        let pixel = line.wrapping_mul(self.x.size).wrapping_add(x);
        Coordinate { offset: pixel.wrapping_mul(self.pitch).wrapping_add(channel), x, y }
    }

    /// The index of the element in a row and a column, given in either order, unless it is padding
    /// or lies outside the matrix.
    #[inline(always)]
    pub fn locate(&self, row: Coordinate, column: Coordinate) -> Option<u32> {
        let (index, inside) = self.probe(row, column);
        inside.then_some(index)
    }

    /// As [`Im2col::locate`], with an index that means nothing unless the flag is set.
    #[inline(always)]
    pub fn probe(&self, row: Coordinate, column: Coordinate) -> (u32, bool) {
        let inside = (row.x.wrapping_add(column.x) < self.x.size)
            & (row.y.wrapping_add(column.y) < self.y.size);
        (row.offset.wrapping_add(column.offset), inside)
    }
}
