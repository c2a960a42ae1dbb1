//! The errors of the mathematical functions, and 16-bit floats.

use std::f32::consts::TAU;

use warpsmith_device::{GpuFloat, GpuHalf, Input, Kernel, Output, bf16, f16};
use warpsmith_kernels::specimens::numbers::*;
use warpsmith_runtime::{Buffer, Capability, Error, FaultKind, Grid, Result, Stream};

use crate::Suite;
use crate::sanitizer::fault_of;

pub fn register(suite: &mut Suite) {
    suite.everywhere(functions_keep_their_bounds);
    suite.everywhere(fast_functions_keep_theirs);
    suite.everywhere(halves_round_to_the_nearest);
    suite.everywhere(tensor_cores_multiply_halves);
    suite.on_emulator(each_group_of_copies_must_be_waited_for);
}

/// A thread for each element of `x` and of the result.
fn mapped<T: warpsmith_device::Pod, U: warpsmith_device::Pod>(
    stream: &Stream,
    kernel: Kernel<(Input<T>, Output<U>)>,
    x: &[T],
) -> Result<Vec<U>> {
    let (x, mut y) = (Buffer::from_slice(stream, x)?, Buffer::unwritten(stream, x.len())?);
    let threads = x.len().min(128);
    // SAFETY: the tests' lengths fill whole blocks.
    unsafe { stream.launch(kernel, Grid::new(x.len() / threads, threads as u32), (&x, &mut y))? };
    y.to_vec()
}

/// The distance between neighbouring `f32`s of this size.
fn ulp(exact: f64) -> f64 {
    exact.abs().max(f32::MIN_POSITIVE.into()).log2().floor().exp2() * f64::from(f32::EPSILON)
}

fn functions_keep_their_bounds(stream: &Stream) -> Result<()> {
    let special = [0.0, -0.0, 0.5, -2.5, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 1e-45];
    let (all, everyday) = ((0..2040).map(|i| f32::from_bits(i * 2_105_377)), -1024..1024);
    let x = Vec::from_iter(all.chain(special).chain(everyday.map(|i| i as f32 * 0.0123)));
    for (&x, both) in x.iter().zip(mapped(stream, specimen_functions::KERNEL, &x)?) {
        let x = f64::from(x);
        #[rustfmt::skip]
        let expected = [
            (x.floor(), 0), (x.ceil(), 0), (x.trunc(), 0), (x.round(), 0), (x.round_ties_even(), 0),
            (x.sqrt().recip(), 2), (x.exp(), 4), (x.exp2(), 4), (x.ln(), 1), (x.log2(), 2),
            (x.log10(), 3), (x.sin(), 2), (x.cos(), 2), (x.tan(), 4), (x.tanh(), 4),
            (GpuFloat::erf(x), 2), (x.exp_m1(), 4), (x.ln_1p(), 4), (x.asin(), 4), (x.acos(), 4),
            (x.atan(), 3), (x.sinh(), 4), (x.cosh(), 4), (x.cbrt(), 4), (GpuFloat::erfc(x), 4),
            (x.abs().powf(x), 6), (x.hypot(x.floor()), 4), (x.atan2(x.floor()), 3),
        ];
        for (number, (found, (exact, ulps))) in
            both.iter().flat_map(|all| all.iter().zip(expected).enumerate())
        {
            let is_same = *found == exact as f32 || found.is_nan() && exact.is_nan();
            let is_near = (f64::from(*found) - exact).abs() <= f64::from(ulps) * ulp(exact);
            assert!(
                is_same || is_near && exact.is_finite(),
                "function {number} of {x:e} is {found:e}, not {exact:e}"
            );
        }
    }
    Ok(())
}

fn fast_functions_keep_theirs(stream: &Stream) -> Result<()> {
    let x = Vec::from_iter((-512..512).map(|i| (i as f32 + 0.5) * TAU / 512.0));
    for (&x, found) in x.iter().zip(mapped(stream, specimen_fast_functions::KERNEL, &x)?) {
        let (x, size) = (f64::from(x), f64::from(x.abs()));
        let (ln, power) = (size.ln(), size.powf(x));
        let expected = [
            (x.exp(), 2e-7 * (2.0 + size) * x.exp()),
            (ln, if (0.5..=2.0).contains(&size) { 4e-7 } else { 6.0 * ulp(ln) }),
            (power, 4e-7 * (1.0 + size + power.log2().abs()) * power),
            (x.sin(), 1e-6),
            (x.cos(), 1e-6),
            (x.tanh(), 5e-4 * size.tanh()),
        ];
        for (found, (exact, bound)) in found.into_iter().zip(expected) {
            assert!((f64::from(found) - exact).abs() <= bound, "at {x}, {found} is not {exact}");
        }
    }
    Ok(())
}

fn halves_round_to_the_nearest(stream: &Stream) -> Result<()> {
    type Halves = Kernel<(Input<[f32; 2]>, Output<[[f32; 2]; 5]>)>;
    type Round = fn(f32) -> f32;
    let formats: [(Halves, Round); 2] = [
        (specimen_halves::kernel::<f16>(), |x| f16::from_f32(x).to_f32()),
        (specimen_halves::kernel::<bf16>(), |x| bf16::from_f32(x).to_f32()),
    ];
    let mut x = Vec::from_iter((0..32).map(|i| [1.0 + i as f32 * 0.037, -3.0 - i as f32 * 0.41]));
    // Ties of each format, a number too large for f16, and one that is subnormal there.
    x[..2].copy_from_slice(&[[1.0 + 3.0 / 2048.0, 1.0 + 1.0 / 256.0], [1e5, 3e-7]]);
    for (kernel, round) in formats {
        for (t, found) in mapped(stream, kernel, &x)?.into_iter().enumerate() {
            let (a, b) = (x[t].map(round), x[t ^ 1].map(round));
            let each = |of: fn(f32, f32) -> f32| [0, 1].map(|i| round(of(a[i], b[i])));
            assert_eq!(
                found,
                [a, a, each(|a, b| a + b), each(|a, b| a * b), each(|a, b| a.mul_add(b, a))],
                "{t}"
            );
        }
    }
    Ok(())
}

fn product<H: GpuHalf>(
    stream: &Stream,
    kernel: Kernel<(Input<H>, Input<H>, Output<f32>)>,
) -> Result<()> {
    let [a, b] = [7, 11].map(|step| Vec::from_iter((0..256).map(|i| (i * step % 23 - 11) as f32)));
    let halves = |values: &[f32]| {
        Buffer::from_slice(stream, &Vec::from_iter(values.iter().map(|&value| H::narrow(value))))
    };
    let mut c = Buffer::unwritten(stream, 256)?;
    // SAFETY: one warp, and three matrices of 16×16.
    unsafe { stream.launch(kernel, Grid::new(1, 32), (&halves(&a)?, &halves(&b)?, &mut c))? };
    let sum = |i: usize| (0..16).map(|k| a[i / 16 * 16 + k] * b[16 * k + i % 16]).sum::<f32>();
    assert_eq!(c.to_vec()?, Vec::from_iter((0..256).map(sum)));
    Ok(())
}

fn tensor_cores_multiply_halves(stream: &Stream) -> Result<()> {
    let result = product(stream, specimen_mma::kernel::<f16, 0>());
    if !stream.context().tier().has(Capability::HalfMmaSync) {
        assert!(
            matches!(result, Err(Error::Invalid(cause)) if cause.contains("only in the ampere"))
        );
        return Ok(());
    }
    result.and(product(stream, specimen_mma::kernel::<bf16, 0>()))
}

fn each_group_of_copies_must_be_waited_for(stream: &Stream) -> Result<()> {
    if !stream.context().tier().has(Capability::AsyncCopy) {
        return tensor_cores_multiply_halves(stream);
    }
    let fault = fault_of(product(stream, specimen_mma::kernel::<f16, 1>()));
    let source = include_str!("../../kernels/src/specimens/numbers.rs");
    let line = fault.location.and_then(|place| source.lines().nth(place.line() as usize - 1));
    assert_eq!(fault.kind, FaultKind::Unawaited);
    assert!(line.is_some_and(|line| line.contains("tiles[1]")), "{fault}");
    Ok(())
}
