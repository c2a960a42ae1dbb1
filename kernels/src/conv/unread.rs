//! The input gradient of the pixels that a strided 1×1 filter steps over.

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use crate::divisor::Divisor;
use crate::epilogue::Epilogue;

/// One axis of the input.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Strides {
    pub size: Divisor,
    pub stride: Divisor,
}

/// `epilogue(0)` at each pixel whose coordinates are not both multiples of their strides. A thread for
/// each element, or with `is_vec4` for each four.
#[kernel]
pub fn unread_pixels<T: Element>(
    channels: Divisor,
    across: Strides,
    down: Strides,
    is_vec4: bool,
    epilogue: Epilogue<T>,
) {
    let index = thread::index_1d() * if is_vec4 { 4 } else { 1 };
    let (row, x) = across.size.div_rem(channels.div_rem(index).0);
    let y = down.size.div_rem(row).1;
    let is_read = across.stride.div_rem(x).1 == 0 && down.stride.div_rem(y).1 == 0;
    if index < epilogue.out.len() as u32 && !is_read {
        // SAFETY: each thread has its own elements.
        unsafe {
            if is_vec4 {
                epilogue.store([Some(index)], 0, [[GpuFloat::ZERO; 4]]);
            } else {
                epilogue.store([Some(index)], 0, [[GpuFloat::ZERO]]);
            }
        }
    }
}
