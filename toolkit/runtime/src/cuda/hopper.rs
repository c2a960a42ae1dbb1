//! The CUDA 12 calls that the Hopper tier needs, which are newer than `cust`.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use cust::sys::{self, CUfunction, CUresult, CUstream};
use warpsmith_emulator::tma::BOX_CHANNELS;

use super::{Attempt, Gpu};
use crate::{Cut, Error, Grid, Result, TensorMapLayout};

const FLOAT32: u32 = 7;
const TFLOAT32: u32 = 11;
const NOT_INTERLEAVED: u32 = 0;
const NOT_SWIZZLED: u32 = 0;
const SWIZZLE_128_BYTES: u32 = 3;
const PROMOTE_128_BYTES_TO_L2: u32 = 2;
const FILL_WITH_ZEROS: u32 = 0;
const PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;

/// `CUtensorMap`.
#[repr(C, align(64))]
struct EncodedMap([u64; 16]);

/// `CUlaunchAttribute`.
#[repr(C)]
struct Attribute {
    id: u32,
    value: [u64; 8],
}

/// `CUlaunchConfig`.
#[repr(C)]
struct Config {
    blocks: [u32; 3],
    threads: [u32; 3],
    shared_bytes: u32,
    stream: CUstream,
    attributes: *const Attribute,
    attribute_count: u32,
}

#[rustfmt::skip]
type EncodeTiled = unsafe extern "C" fn(
    map: &mut EncodedMap, element: u32, rank: u32, address: usize, sizes: &[u64; 4],
    strides: &[u64; 3], box_sizes: &[u32; 4], steps: &[u32; 4],
    interleave: u32, swizzle: u32, promotion: u32, fill: u32,
) -> CUresult;

#[rustfmt::skip]
type EncodeIm2col = unsafe extern "C" fn(
    map: &mut EncodedMap, element: u32, rank: u32, address: usize, sizes: &[u64; 4],
    strides: &[u64; 3], lower: &[i32; 2], upper: &[i32; 2], channels: u32, pixels: u32,
    steps: &[u32; 4], interleave: u32, swizzle: u32, promotion: u32, fill: u32,
) -> CUresult;

type Launch =
    unsafe extern "C" fn(&Config, CUfunction, *mut *mut c_void, *mut *mut c_void) -> CUresult;

pub struct Calls {
    encode_tiled: EncodeTiled,
    encode_im2col: EncodeIm2col,
    launch: Launch,
}

/// # Safety
/// `F` is the function's type in CUDA 12.0.
unsafe fn find<F>(name: &CStr) -> Result<F> {
    let mut address = null_mut();
    // SAFETY: on success the address is of that function, whose type the caller vouches for.
    unsafe {
        sys::cuGetProcAddress(name.as_ptr(), &mut address, 12_000, 0)
            .to(format_args!("find {name:?}"))?;
        Ok(std::mem::transmute_copy(&address))
    }
}

impl Calls {
    pub fn find() -> Result<Self> {
        // SAFETY: the types above follow cuda.h.
        unsafe {
            Ok(Self {
                encode_tiled: find(c"cuTensorMapEncodeTiled")?,
                encode_im2col: find(c"cuTensorMapEncodeIm2col")?,
                launch: find(c"cuLaunchKernelEx")?,
            })
        }
    }

    /// Launches a kernel that may start before the previous one ends. Each `#[kernel]` of this
    /// tier waits for its predecessor's results before it does anything else.
    ///
    /// # Safety
    /// As for [`Stream::launch`](crate::Stream::launch).
    pub unsafe fn launch_overlapping(
        &self,
        function: CUfunction,
        Grid { blocks, threads, shared_bytes }: Grid,
        stream: CUstream,
        parameters: &mut [*mut c_void],
    ) -> CUresult {
        let overlap =
            Attribute { id: PROGRAMMATIC_STREAM_SERIALIZATION, value: [1, 0, 0, 0, 0, 0, 0, 0] };
        let config = Config {
            blocks,
            threads,
            shared_bytes,
            stream,
            attributes: &overlap,
            attribute_count: 1,
        };
        // SAFETY: the caller's promise.
        unsafe { (self.launch)(&config, function, parameters.as_mut_ptr(), null_mut()) }
    }
}

impl Gpu {
    pub fn encode_tensor_map(&self, address: usize, layout: &TensorMapLayout) -> Result<[u64; 16]> {
        let Some(calls) = &self.hopper else {
            return Err(Error::Invalid("tensor maps exist only in the hopper tier".into()));
        };
        let _entered = self.enter()?;
        let element = if layout.round_to_tf32 { TFLOAT32 } else { FLOAT32 };
        let swizzle = if layout.swizzled { SWIZZLE_128_BYTES } else { NOT_SWIZZLED };
        let sizes = layout.sizes.map(u64::from);
        let pixel_bytes = 4 * u64::from(layout.pitch);
        let strides = [pixel_bytes, pixel_bytes * sizes[1], pixel_bytes * sizes[1] * sizes[2]];
        let mut map = EncodedMap([0; 16]);
        // SAFETY: these calls only fill `map`, from arrays as long as a rank of 4 needs.
        #[rustfmt::skip]
        let status = unsafe {
            match layout.cut {
                Cut::Rectangle { width, height } => (calls.encode_tiled)(
                    &mut map, element, 4, address, &sizes, &strides,
                    &[BOX_CHANNELS, width, height, 1], &[1; 4],
                    NOT_INTERLEAVED, swizzle, PROMOTE_128_BYTES_TO_L2, FILL_WITH_ZEROS,
                ),
                Cut::Windows { pixels, lower, upper, stride: [x, y] } => (calls.encode_im2col)(
                    &mut map, element, 4, address, &sizes, &strides,
                    &lower, &upper, BOX_CHANNELS, pixels, &[1, x, y, 1],
                    NOT_INTERLEAVED, swizzle, PROMOTE_128_BYTES_TO_L2, FILL_WITH_ZEROS,
                ),
            }
        };
        status.to(format_args!("encode a tensor map for {layout:?}"))?;
        Ok(map.0)
    }
}
