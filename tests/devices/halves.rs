//! Tensors of `bf16` and `f16`.

use warpsmith::tensor::{
    Activation, Conv2d, Dense, Layout, Padding, Pool2d, Separable, Tensor, bf16, cross_entropy, f16,
};
use warpsmith::{Device, DeviceKind, Precision, Replay, Tier};

use crate::case::{Case, HALVES, Number};
use crate::choice::{assert_forward_runs, assert_runs, filling};
use crate::compare::assert_exact;
use crate::not_finite::assert_infinities_stay_in_their_sums;
use crate::suite::{Suite, Target};

pub fn register(suite: &mut Suite) {
    suite.everywhere(every_operation_rounds_only_its_result);
    suite.everywhere(a_sum_goes_on_where_16_bits_would_stall_and_overflows_only_at_its_end);
    suite.everywhere(a_call_in_16_bits_can_be_replayed);
    suite.on(Target::is_hopper, every_tile_is_exact_in_either_order);
    suite.on(Target::is_hopper, input_gradients_read_the_weights_in_place);
    suite.on(Target::is_hopper, separable_layers_are_fused);
    suite.on(Target::has_tensor_cores, every_way_into_a_stage_is_exact);
    suite.on(|target| target.tier.is_some(), layers_run_on_kernels_of_their_own_type);
}

/// Small whole numbers, of which all sums are exact in `f32`, and many too long for 16 bits.
fn whole<T: Number>(device: &Device, shape: &[usize], most: usize) -> Tensor<T> {
    let value = |at: usize| ((at * at / 3 + shape[0]) % (2 * most + 1)) as f64 - most as f64;
    let values = Vec::from_iter((0..shape.iter().product()).map(|at| T::NEAREST(value(at))));
    Tensor::from_slice(device, shape, &values).unwrap()
}

fn results<T: Number>(device: &Device) -> Vec<Vec<T>> {
    let large = |shape: &[usize]| whole::<T>(device, shape, 30);
    let (x, w, bias, dense) =
        (large(&[2, 6, 5, 4]), large(&[4, 3, 3, 3]), large(&[4]), large(&[4, 4]));
    let mut all = vec![];
    let conv = Conv2d::new(&w).bias(&bias).groups(2).layout(Layout::Nchw).flipped(true);
    let conv = conv.padding(Padding::Same).stride([2, 1]).activation(Activation::Relu);
    let dense = Dense::new(&dense).bias(&bias);
    let (y, z) = (conv.forward(&x).unwrap(), dense.forward(&x).unwrap());
    for gradients in
        [conv.backward(&x, &y, &large(y.shape())), dense.backward(&x, &z, &large(z.shape()))]
    {
        let gradients = gradients.unwrap();
        all.extend([gradients.input, gradients.weight, gradients.bias.unwrap()]);
    }
    all.extend([y, z]);

    // What lies between the stages must be exact in 16 bits too.
    let filters = whole(device, &[4, 3, 3, 1], 1);
    let separable =
        Separable::new(Conv2d::depthwise(&filters).activation(Activation::Relu6), dense);
    let y = separable.forward(&x).unwrap();
    let gradients = separable.backward(&x, &y, &whole(device, y.shape(), 1)).unwrap();
    all.extend([y, gradients.input, gradients.depthwise_weight, gradients.pointwise_weight]);
    for pool in [Pool2d::max([3, 2]).stride([1, 1]), Pool2d::average([2, 2])] {
        let y = pool.forward(&x).unwrap();
        all.extend([pool.backward(&x, &large(y.shape())).unwrap(), y]);
    }
    let logits = Tensor::zeros(device, &[2, 4]).unwrap();
    all.push(cross_entropy(&logits, &[1, 3]).unwrap().gradient);
    all.iter().map(|tensor| tensor.to_vec().unwrap()).collect()
}

fn every_operation_rounds_only_its_result(device: &Device) {
    fn check<H: Number>(device: &Device) {
        let exact = results::<f64>(&Device::cpu());
        assert!(exact.iter().flatten().any(|&value| H::NEAREST(value).into() != value));
        for (index, (found, exact)) in results::<H>(device).iter().zip(exact).enumerate() {
            let rounded: Vec<H> = exact.into_iter().map(H::NEAREST).collect();
            assert_exact(&format!("result {index}"), found, &rounded);
        }
    }
    check::<bf16>(device);
    check::<f16>(device);
}

fn a_sum_goes_on_where_16_bits_would_stall_and_overflows_only_at_its_end(device: &Device) {
    let tensor = |shape: &[usize], values: &[f32]| {
        let values = Vec::from_iter(values.iter().copied().map(f16::from_f32));
        Tensor::from_slice(device, shape, &values).unwrap()
    };
    let (mut cancelling, mut large) = ([0.0; 4096], [0.0; 4096]);
    cancelling[..3].copy_from_slice(&[60000.0, 60000.0, -60000.0]);
    large[..2].fill(60000.0);
    let w = tensor(&[3, 4096], [[1.0; 4096], cancelling, large].as_flattened());
    let y = Dense::new(&w).forward(&tensor(&[1, 4096], &[1.0; 4096])).unwrap();
    assert_eq!(y.to_vec().unwrap(), [4096.0, 60000.0, f32::INFINITY].map(f16::from_f32));
}

fn a_call_in_16_bits_can_be_replayed(device: &Device) {
    let (x, w) = (whole::<bf16>(device, &[3, 5], 9), whole(device, &[2, 5], 9));
    let (mut y, mut replay) = (Tensor::zeros(device, &[3, 2]).unwrap(), Replay::default());
    for _ in 0..2 {
        replay.run(device, || Dense::new(&w).forward_into(&x, &mut y)).unwrap();
    }
    assert_eq!(y.to_vec().unwrap(), Dense::new(&w).forward(&x).unwrap().to_vec().unwrap());
}

/// Forward, both operands have k along their rows. Backward, one or both have it down their columns.
fn every_tile_is_exact_in_either_order(device: &Device) {
    let layer = |rows, inputs, outputs| Case::dense(rows, inputs, outputs).without_activation();
    // A work tile for each multiprocessor, with sums long enough for the widest to pay.
    for (index, (tile, [height, width], depth)) in [
        ("short_64", [64, 64], 200),
        ("64", [128, 64], 200),
        ("128", [128, 128], 200),
        ("256", [128, 256], 904),
    ]
    .into_iter()
    .enumerate()
    {
        let (rows, width) = (filling(device, 4) * height - 3, width - 8);
        for (pass, case) in
            [layer(rows, depth, width), layer(rows, width, depth), layer(depth, width, rows + 3)]
                .into_iter()
                .enumerate()
        {
            let precision = HALVES[(index + pass) % 2];
            let device = &device.with_precision(precision);
            let (mut kernels, ()) = device.trace(|| case.check_exact(device));
            kernels.retain(|name| name.starts_with("wgmma"));
            assert_eq!(kernels[pass], format!("wgmma_{tile}_{precision}"), "{case:?}");
        }
    }
    for precision in [Precision::Tf32, Precision::Bf16, Precision::F16] {
        let name = if precision == Precision::Tf32 { "f32".into() } else { precision.to_string() };
        assert_forward_runs(
            device,
            precision,
            layer(61, 200, 28),
            &format!("wgmma_short_32_{name}"),
        );
    }
    // With few rows the gradient is taken as its transpose, which leaves only A transposed. Its sums are too long for sliced-K.
    let device = &device.with_precision(Precision::Bf16);
    let (kernels, ()) = device.trace(|| Case::dense(20, 136, 2120).check_exact(device));
    let gemms =
        kernels.iter().filter(|name| name.starts_with("wgmma") || name.starts_with("sliced"));
    assert!(Vec::from_iter(gemms)[1].starts_with("wgmma_"), "{kernels:?}");
}

fn input_gradients_read_the_weights_in_place(device: &Device) {
    let layer = |channels, filter| Case { filter, ..Case::conv(2, channels, [6, 7], 1) };
    for (index, case) in [
        layer([40, 64], [3, 3]),
        Case { dilation: [2, 1], padding: Padding::Even([1, 3]), ..layer([136, 128], [3, 2]) },
        layer([96, 128], [2, 3]).grouped(2).unpadded(),
    ]
    .into_iter()
    .enumerate()
    {
        let device = &device.with_precision(HALVES[index % 2]);
        let (kernels, ()) = device.trace(|| case.check_exact(device));
        assert!(
            !kernels.iter().any(|name| name.starts_with("reverse")),
            "{case:?} ran {kernels:?}"
        );
    }
    let device = &device.with_precision(Precision::Bf16);
    assert_infinities_stay_in_their_sums(device, layer([40, 64], [3, 3]).unpadded(), &[]);
}

/// The last step of each has more than 32 channels, or fewer.
fn separable_layers_are_fused(device: &Device) {
    let layer = |channels, size| Case::conv(filling(device, 3), channels, size, 3).separable(1);
    for (family, case) in [
        ("", layer([72, 120], [7, 15])),
        ("", layer([24, 16], [7, 23])),
        ("", Case { bias: false, ..layer([176, 20], [9, 10]).unpadded() }),
        ("strided_", layer([96, 136], [13, 16]).strided(2)),
        ("strided_", layer([40, 24], [16, 15]).strided(2)),
    ] {
        for precision in HALVES {
            assert_forward_runs(
                device,
                precision,
                case,
                &format!("wgmma_separable_{family}128_{precision}"),
            );
        }
    }
}

/// By TMA, in runs of eight or four, one at a time, and from copies that are padded or widened.
fn every_way_into_a_stage_is_exact(device: &Device) {
    let layer = |channels| Case::conv(2, [channels; 2], [7, 5], 3);
    let many = filling(device, 5);
    let gemm = if device.tier() == Some(Tier::Hopper) { "wgmma_" } else { "mma_" };
    for (index, (case, kernel)) in [
        (layer(64), gemm),
        (layer(64).strided(2), gemm),
        (layer(128).grouped(2), gemm),
        (Case { filter: [1, 1], ..layer(144).grouped(2) }, gemm),
        (layer(24), gemm),
        (layer(12), gemm),
        (layer(7), gemm),
        (Case::dense(filling(device, 130), 101, 131), "pad_rows"),
        (Case::conv(many, [9, 10], [15, 16], 5), "pad_rows"),
        (Case::conv(1, [3, 8], [9, 16], 7).strided(2), "widen_weights"),
        (Case::conv(2, [1, 5], [6, 12], 5), "narrow_weight_gradient"),
        (Case::dense(35, 3000, 5), "sum_partials"),
    ]
    .into_iter()
    .enumerate()
    {
        assert_runs(&device.with_precision(HALVES[index % 2]), case, &[kernel]);
    }
}

/// Nothing is widened into a copy first.
fn layers_run_on_kernels_of_their_own_type(device: &Device) {
    let layer = |channels| Case::conv(1, channels, [6, 5], 3);
    let wide = if device.kind() == DeviceKind::Emulator { 128 } else { 4096 };
    for (precision, case) in HALVES.into_iter().flat_map(|half| {
        [
            Case::dense(1, wide, 128),
            layer([16, 24]),
            layer([8, 8]).grouped(8),
            layer([32, 32]).grouped(2),
            layer([8, 8]).separable(1),
            Case { layout: Layout::Nchw, ..layer([20, 3]) },
        ]
        .map(|case| (half, case))
    }) {
        let device = &device.with_precision(precision);
        let (kernels, ()) = device.trace(|| case.check_exact(device));
        let is_own = |name: &&str| name.ends_with(&format!("_{precision}"));
        assert!(!kernels.is_empty() && kernels.iter().all(is_own), "{case:?} ran {kernels:?}");
    }
}
