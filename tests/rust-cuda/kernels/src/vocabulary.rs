//! Each entry of the porting guide's `cuda_std` column that 0.2.2 has.

use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;

use cuda_std::atomic::{AtomicF32, mid};
use cuda_std::prelude::*;
use cuda_std::{GpuFloat, address_space, intrinsics, shared, shared_array, warp};

#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Float4(pub [f32; 4]);

#[kernel]
pub unsafe fn indices(_x: &[f32], y: *mut f32) {
    let mine = [
        thread::thread_idx_x(),
        thread::block_idx_y(),
        thread::block_dim_x(),
        thread::grid_dim_x(),
        thread::index_1d(),
        warp::lane_id(),
    ];
    // SAFETY: each thread has its own six elements.
    unsafe { *y.cast::<[f32; 6]>().add(thread::index() as usize) = mine.map(|index| index as f32) };
}

/// One warp reverses `x`, through each kind of shared memory.
#[kernel]
pub unsafe fn reverse(x: &[f32], y: *mut f32) {
    #[address_space(shared)]
    static mut TILE: [MaybeUninit<u32>; 32] = [MaybeUninit::uninit(); 32];
    let (tile, dynamic) = (shared_array![u32; 32], shared::dynamic_shared_mem::<u32>());
    let (i, mask) = (thread::thread_idx_x() as usize, u32::MAX);
    // SAFETY: each thread writes its own elements, and barriers part that from others' reads.
    unsafe {
        *tile.add(i) = x[i].to_bits();
        thread::sync_threads();
        TILE[i].write(*tile.add(31 - i));
        warp::sync_warp(mask);
        *dynamic.add(i) = TILE[31 - i].assume_init();
        thread::sync_threads();
        let v = f32::from_bits(*dynamic.add(31 - i));
        *y.add(i) = v;
    }
}

/// Counts the values, which are below 32, in `y[..32]` as `u32`, and sums them in `y[32]`.
#[kernel]
pub unsafe fn histogram(x: &[f32], y: *mut f32) {
    let (tile, i) = (shared_array![u32; 32], thread::thread_idx_x() as usize);
    let v = x[thread::index_1d() as usize];
    // SAFETY: blocks have 32 threads; barriers keep the plain accesses from the atomic ones.
    unsafe {
        let (bin, sum) = (v as usize, &*y.add(32).cast::<AtomicF32>());
        *tile.add(i) = 0;
        thread::sync_threads();
        mid::atomic_fetch_add_u32_block(tile.add(bin), Relaxed, 1);
        thread::sync_threads();
        mid::atomic_fetch_add_u32_device(y.add(i).cast(), Relaxed, *tile.add(i));
        thread::device_fence();
        sum.fetch_add(v, Relaxed);
    }
}

fn math<T: GpuFloat>(a: T, b: T, c: T) -> [T; 3] {
    [a.mul_add(b, c), a.sqrt(), a.exp()]
}

fn sum<const N: usize>(values: [f32; N]) -> f32 {
    values.iter().sum()
}

#[kernel]
pub unsafe fn arithmetic(x: &[f32], y: *mut f32) {
    // SAFETY: `x` is aligned and has four elements, `y` has eight, and intrinsics take any value.
    unsafe {
        let Float4([a, b, c, d]) = *x.as_ptr().cast();
        let [fused, root, power] = math(a, b, c);
        let high = intrinsics::umulhi(i32::MIN, d as i32) as f32;
        let results = y.cast::<Float4>();
        *results = Float4([fused, root, power, a * b + c]);
        *results.add(1) = Float4([a.max(b), intrinsics::fast_expf(a), high, sum([a, b, c, d])]);
    }
}

/// Prints each thread's number, and stops at a thread with no element.
#[kernel]
pub unsafe fn debugging(x: &[f32], y: *mut f32) {
    let (i, n) = (thread::index_1d() as usize, x.len());
    assert!(i < n);
    println!("{}", i);
    // SAFETY: each thread has its own element.
    unsafe { *y.add(i) = format!("{i:>7}|{}", x[i]).len() as f32 };
}

#[kernel]
pub unsafe fn double(y: *mut f32, len: usize) {
    let threads = thread::grid_dim().product() * thread::block_dim().product();
    for i in (thread::index() as usize..len).step_by(threads as usize) {
        // SAFETY: each thread has its own elements.
        unsafe { *y.add(i) *= 2.0 };
    }
}
