//! The back end's hard cases.

use cases::back_end::*;
use cust::memory::DeviceCopy;
use cust::prelude::*;

use crate::{ONE_THREAD, PTX, Run, is_close, named, on_both, on_emulator, on_gpu, open_gpu};

on_both!(
    a_pointer_to_either_memory,
    a_match_among_statics,
    barriers_stay_whole,
    ordered_atomics,
    fast_math
);

const TWO_WARPS: crate::Launch = ((1, 1), (64, 1));

/// Every third is negative.
fn mixed_signs() -> Vec<f32> {
    (1..=64_i8).map(|i| f32::from(if i % 3 == 0 { -i } else { i })).collect()
}

fn a_pointer_to_either_memory(run: Run) {
    let x = mixed_signs();
    let y = run(named!(either_memory), TWO_WARPS, &x, 128);
    for me in 0..64 {
        assert_eq!(
            [y[me], y[64 + me]],
            [x[me].max(0.0), x[63 - me].min(0.0) * [10.0, 100.0][me % 2]]
        );
    }
}

fn a_match_among_statics(run: Run) {
    let x = mixed_signs();
    let y = run(named!(choice_among_statics), TWO_WARPS, &x, 64);
    assert!(y.iter().eq(x.iter().rev()));
}

fn barriers_stay_whole(run: Run) {
    let x = mixed_signs();
    let y = run(named!(barrier_between_branches), TWO_WARPS, &x, 67);
    (0..64).for_each(|me| assert_eq!(y[me], if x[me] < 0.0 { x[63 - me] } else { 0.0 }));
    assert_eq!(y[64..], [21.0, 0.0, 1.0]);
}

fn ordered_atomics(run: Run) {
    assert_eq!(run(named!(atomics), TWO_WARPS, &[7.0], 3), [7.0, f32::from_bits(0xffff), 8.0]);
}

fn fast_math(run: Run) {
    let x = 0.7_f32;
    let y = run(named!(fast_functions), ONE_THREAD, &[x], 5);
    for (value, expected) in y.into_iter().zip([x.sin(), x.cos(), x.ln(), x.powi(3), 1.0 / x]) {
        assert!(is_close(value, expected, 2e-6), "{value} is not {expected}");
    }
}

/// The text of one kernel.
fn ptx_of(kernel: &str) -> &'static str {
    PTX.split(&format!(".entry {kernel}(")).nth(1).unwrap().split("\n}").next().unwrap()
}

#[test]
fn a_static_is_in_shared_memory_and_a_slice_is_read_through_the_cache() {
    let ptx = ptx_of("reverse");
    assert_eq!(
        ["st.shared", "ld.shared", "ld.global.nc"].map(|op| ptx.matches(op).count()),
        [3, 3, 1]
    );
    assert!(ptx_of("either_memory").contains("cvta.shared"));
}

#[test]
fn a_reference_is_one_parameter() {
    assert_eq!(ptx_of("first").matches(".param .u64").count(), 4);
}

#[test]
fn a_call_that_holds_a_barrier_is_not_copied() {
    assert_eq!(ptx_of("barrier_between_branches").matches("exchange").count(), 1);
}

/// On the emulator, `GpuFloat` is the standard library's.
#[test]
#[ignore = "needs a GPU"]
fn the_gpus_math_is_the_hosts() {
    let special = [0.0, 0.5, 1.0, 2.5, 1e-20, 1e10, f32::INFINITY, f32::NAN];
    let x =
        Vec::from_iter((0..120).map(|i| 1.1_f32.powi(i - 75)).chain(special).flat_map(|x| [x, -x]));
    let (launch, len) = (((8, 1), (32, 1)), 2 * FUNCTIONS.len() * x.len());
    let [gpu, host] = [on_gpu, on_emulator].map(|run| run(named!(functions), launch, &x, len));
    let wrong = (0..len).filter(|&index| !is_close(gpu[index], host[index], 1e-6)).map(|index| {
        let (name, x) = (FUNCTIONS[index % FUNCTIONS.len()], x[index / (2 * FUNCTIONS.len())]);
        format!("{name} at {x}: {} is not {}\n", gpu[index], host[index])
    });
    assert_eq!(String::from_iter(wrong), "");
}

#[test]
#[ignore = "needs a GPU"]
fn rounding_modes() {
    let y = on_gpu(("rounding", |_, _| {}), ONE_THREAD, &[1.0, 1e-10, 3.0], 4);
    assert_eq!(y, [1.0_f32.next_down(), 1.0, (1.0_f32 / 3.0).next_down(), 1.0 / 3.0]);
}

#[test]
#[ignore = "needs a GPU"]
fn parameters_lie_where_cust_puts_them() {
    #[derive(Clone, Copy)]
    #[repr(transparent)]
    struct ByValue(Size);
    // SAFETY: it holds no pointer.
    unsafe impl DeviceCopy for ByValue {}

    let gpu = open_gpu();
    let (module, stream, size) = (&gpu.0, &gpu.1, ByValue(Size { width: 200, height: 0.5 }));
    let x = DeviceBuffer::from_slice(&[1.0_f32, 2.0, 3.0]).unwrap();
    let y = DeviceBuffer::<f32>::zeroed(6).unwrap();
    // SAFETY: these are the kernel's parameters.
    unsafe {
        launch!(module.parameters<<<1, 1, 0, stream>>>(
            true, x.as_device_ptr(), x.len(), -4_i16, size, 9_u8, [6_u32, 7, 8], y.as_device_ptr()
        ))
    }
    .unwrap();
    stream.synchronize().unwrap();
    assert_eq!(y.as_host_vec().unwrap(), [1.0, 3.0, -5.0, 200.0, 0.5, 8.0]);
}
