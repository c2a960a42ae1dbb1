//! The calls that write into a given tensor, and their replay.

use warpsmith::tensor::{Activation, Conv2d, Dense, Layout, Padding, Pool2d, Separable, Tensor};
use warpsmith::{Device, Error, Explainer, Init, Model, Replay, Result, Shape};

use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.everywhere(a_replay_of_each_pass_gives_what_the_plain_calls_do);
    suite.everywhere(the_single_gradients_follow_the_layout);
    suite.everywhere(an_output_of_the_wrong_shape_is_refused_and_kept);
    suite.everywhere(a_replayed_explanation_follows_its_input_and_rules);
}

/// Small whole numbers.
pub fn pattern(len: usize) -> Vec<f32> {
    (0..len).map(|index| (index * index % 7) as f32 - 2.0).collect()
}

fn tensor(device: &Device, shape: &[usize]) -> Tensor<f32> {
    Tensor::from_slice(device, shape, &pattern(shape.iter().product())).unwrap()
}

fn values<const N: usize>(tensors: [&Tensor<f32>; N]) -> [Vec<f32>; N] {
    tensors.map(|tensor| tensor.to_vec().unwrap())
}

/// A recording refuses any allocation or wait, so this also shows that the calls make none.
fn a_replay_of_each_pass_gives_what_the_plain_calls_do(device: &Device) {
    let shapes: [&[usize]; 5] = [&[2, 6, 4, 8], &[8, 3, 3, 8], &[8], &[8, 3, 3, 1], &[8, 8]];
    let [x, w, b, filters, mix] = shapes.map(|shape| tensor(device, shape));
    let conv = Conv2d::new(&w).bias(&b).padding(Padding::Same).activation(Activation::Relu);
    let (dense, pool) = (Dense::new(&mix).bias(&b), Pool2d::max([2, 2]));
    let separable = Separable::new(Conv2d::depthwise(&filters).padding(Padding::Same), dense);

    let (y, pooled) = (conv.forward(&x).unwrap(), pool.forward(&x).unwrap());
    let (of_conv, of_dense) =
        (conv.backward(&x, &y, &x).unwrap(), dense.backward(&x, &y, &x).unwrap());
    let expected = [
        &y,
        &of_conv.input,
        &of_conv.weight,
        &of_conv.bias.unwrap(),
        &dense.forward(&x).unwrap(),
        &of_dense.input,
        &of_dense.weight,
        &of_dense.bias.unwrap(),
        &separable.forward(&x).unwrap(),
        &pooled,
        &pool.backward(&x, &pooled).unwrap(),
    ];
    let mut outputs = expected.map(|like| tensor(device, like.shape()));
    let (mut dz, mut replay) = (Tensor::zeros(device, y.shape()).unwrap(), Replay::default());
    for _ in 0..2 {
        let [y, dx, dw, db, mixed, dense_dx, dense_dw, dense_db, both, pooled, pool_dx] =
            &mut outputs;
        let work = || {
            conv.forward_into(&x, y)?;
            Activation::Relu.backward_into(y, &x, &mut dz)?;
            conv.input_gradient_into(&dz, dx)?;
            conv.weight_gradient_into(&x, &dz, dw)?;
            conv.bias_gradient_into(&dz, db)?;
            dense.forward_into(&x, mixed)?;
            dense.input_gradient_into(&x, dense_dx)?;
            dense.weight_gradient_into(&x, &x, dense_dw)?;
            dense.bias_gradient_into(&x, dense_db)?;
            separable.forward_into(&x, both)?;
            pool.forward_into(&x, pooled)?;
            pool.backward_into(&x, pooled, pool_dx)
        };
        replay.run(device, work).unwrap();
        assert_eq!(values(outputs.each_ref()), values(expected));
        // Spoils an output, for the replay to mend.
        dense.forward_into(&x, &mut outputs[0]).unwrap();
    }
    let elsewhere = replay.run(&Device::cpu(), || Ok(()));
    assert_eq!(elsewhere.is_err(), device.tier().is_some());
}

fn the_single_gradients_follow_the_layout(device: &Device) {
    let shapes: [&[usize]; 4] = [&[2, 3, 6, 5], &[4, 3, 3, 2], &[4], &[2, 4, 4, 4]];
    let [x, w, b, dz] = shapes.map(|shape| tensor(device, shape));
    let conv = Conv2d::new(&w).bias(&b).layout(Layout::Nchw).flipped(true);
    let [mut dx, mut dw, mut db] = [&x, &w, &b].map(|like| tensor(device, like.shape()));
    conv.input_gradient_into(&dz, &mut dx).unwrap();
    conv.weight_gradient_into(&x, &dz, &mut dw).unwrap();
    conv.bias_gradient_into(&dz, &mut db).unwrap();
    let all = conv.backward(&x, &dz, &dz).unwrap();
    assert_eq!(values([&dx, &dw, &db]), values([&all.input, &all.weight, &all.bias.unwrap()]));
}

fn an_output_of_the_wrong_shape_is_refused_and_kept(device: &Device) {
    let shapes: [&[usize]; 4] = [&[1, 4, 4, 2], &[2, 1, 1, 2], &[2, 2], &[1, 2, 8, 2]];
    let [x, w, mix, mut wrong] = shapes.map(|shape| tensor(device, shape));
    let (conv, dense, pool) = (Conv2d::new(&w), Dense::new(&mix), Pool2d::max([1, 1]));
    let outcomes: [Result<()>; 11] = [
        conv.forward_into(&x, &mut wrong),
        conv.input_gradient_into(&x, &mut wrong),
        conv.weight_gradient_into(&x, &x, &mut wrong),
        conv.bias_gradient_into(&x, &mut wrong),
        dense.forward_into(&x, &mut wrong),
        dense.input_gradient_into(&x, &mut wrong),
        dense.weight_gradient_into(&x, &x, &mut wrong),
        dense.bias_gradient_into(&x, &mut wrong),
        pool.forward_into(&x, &mut wrong),
        pool.backward_into(&x, &x, &mut wrong),
        Activation::Relu.backward_into(&x, &x, &mut wrong),
    ];
    for outcome in outcomes {
        let names_it =
            matches!(&outcome, Err(Error::Invalid(text)) if text.contains("[1, 2, 8, 2]"));
        assert!(names_it, "{outcome:?}");
    }
    assert_eq!(wrong.to_vec().unwrap(), pattern(32));
}

fn a_replayed_explanation_follows_its_input_and_rules(device: &Device) {
    let mut model =
        Model::sequential(Shape::new(2, 4, 4), "conv:4:k3,relu,flatten,dense:3").unwrap();
    model.initialize(Init::He, 1).unwrap();
    let new =
        |rules: &str| Explainer::<f32>::new(device, &model, &rules.parse().unwrap(), 2).unwrap();
    let (mut explainer, x) = (new("lrp0"), pattern(100));
    for rules in ["lrp0", "epsilon-plus-flat"] {
        explainer.set_composite(&rules.parse().unwrap()).unwrap();
        for (round, rows) in [2, 2, 2, 1, 2, 2, 2].into_iter().enumerate() {
            let (x, targets) = (&x[round..][..32 * rows], vec![round % 3; rows]);
            let expected = new(rules).explain(x, Some(&targets)).unwrap();
            let (kernels, found) = device.trace(|| explainer.explain(x, Some(&targets)).unwrap());
            assert_eq!(found, expected);
            // A replay launches nothing but the two changes of layout.
            assert_eq!(kernels.len() > 2, device.tier().is_some() && round % 4 != 2, "{kernels:?}");
        }
    }
}
