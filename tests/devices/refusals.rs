//! A shape that cannot work is refused with a message that names the cause.

use std::fmt::Debug;
use std::io::ErrorKind;

use warpsmith::tensor::{
    Activation, Conv2d, Dense, Layout, Padding, Pool2d, Separable, Tensor, cross_entropy,
};
use warpsmith::{
    Composite, Dataset, Device, DeviceKind, Error, Explainer, Method, Model, Network, Optimizer,
    Overrides, Part, Result, Samples, Shape,
};

use crate::small;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.everywhere(impossible_geometry);
    suite.everywhere(sizes_past_a_limit);
    suite.everywhere(tensors_that_do_not_fit_together);
    suite.everywhere(nothing_may_be_empty);
    suite.on(|target| target.kind == DeviceKind::Cpu, a_files_error_tells_its_kind);
    suite.on(|target| target.kind != DeviceKind::Cpu, a_tensor_on_another_device);
}

fn ones(device: &Device, shape: &[usize]) -> Tensor<f32> {
    Tensor::from_slice(device, shape, &vec![1.0; shape.iter().product()]).unwrap()
}

#[track_caller]
fn refused(result: Result<impl Debug>, cause: &str) {
    let named = matches!(&result, Err(Error::Invalid(message)) if message.contains(cause));
    assert!(named, "expected a refusal with {cause:?}, got {result:?}");
}

fn impossible_geometry(device: &Device) {
    let (x, w) = (ones(device, &[1, 4, 4, 6]), ones(device, &[4, 3, 3, 6]));
    let (conv, pool) = (Conv2d::new(&w), Pool2d::max([2, 2]));
    refused(conv.dilation([1, 2]).forward(&x), "no output: the filter covers 5 in width");
    refused(conv.stride([0, 1]).forward(&x), "the stride is zero in height");
    refused(conv.dilation([1, 0]).forward(&x), "the dilation is zero in width");
    refused(conv.groups(0).forward(&x), "the number of groups is zero");
    refused(conv.groups(3).forward(&x), "3 groups do not divide 6 input and 4 output channels");
    refused(Pool2d::max([5, 1]).forward(&x), "no output");
    refused(Pool2d::average([0, 1]).forward(&x), "is zero in height");
    refused(pool.stride([1, 0]).forward(&x), "the stride is zero in width");
    refused(pool.padding(Padding::Even([2, 0])).forward(&x), "less than its window");
}

fn sizes_past_a_limit(device: &Device) {
    let (x, w) = (ones(device, &[1, 4, 4, 1]), ones(device, &[1, 3, 3, 1]));
    let conv = Conv2d::new(&w);
    for side in [100_000, 1 << 29, usize::MAX] {
        refused(conv.padding(Padding::Even([side; 2])).forward(&x), "past the limit");
    }
    refused(conv.stride([1 << 32, 1]).forward(&x), "past the limit");
    refused(conv.dilation([usize::MAX; 2]).padding(Padding::Same).forward(&x), "past the limit");
    refused(Model::sequential(Shape::new(usize::MAX, 2, 2), "dense:1"), "past the limit");
    let column = ones(device, &[50_000, 1]);
    refused(Dense::new(&column).forward(&column), "past the limit");
    refused(Tensor::<f32>::from_slice(device, &[1 << 32, 1 << 32], &[]), "past the limit");
}

fn tensors_that_do_not_fit_together(device: &Device) {
    refused(Tensor::from_slice(device, &[2, 2], &[1.0_f32]), "needs 4 values, not 1");
    refused(ones(device, &[2, 3]).reshape(&[5]), "cannot become [5]");

    let (x, w, matrix) =
        (ones(device, &[1, 4, 4, 2]), ones(device, &[2, 3, 3, 2]), ones(device, &[3, 5]));
    let (conv, dense) = (Conv2d::new(&w), Dense::new(&matrix));
    let y = conv.forward(&x).unwrap();
    refused(conv.forward(&matrix), "must have four axes");
    refused(conv.groups(2).forward(&x), "takes 2 channels in each group");
    refused(conv.layout(Layout::Nchw).forward(&x), "takes 3 channels in each group");
    refused(conv.bias(&matrix).forward(&x), "the bias has shape [3, 5], but must have [2]");
    refused(conv.backward(&x, &y, &x), "dy has shape [1, 4, 4, 2], but must have [1, 2, 2, 2]");
    refused(Pool2d::max([2, 2]).backward(&x, &x), "dy has shape");
    refused(dense.forward(&x), "takes 5 inputs");
    refused(Dense::new(&w).forward(&x), "must be [outputs, inputs]");
    refused(cross_entropy(&matrix, &[0, 1]), "2 labels for 3 rows");
    refused(cross_entropy(&matrix, &[0, 5, 1]), "row 1 has the label 5");

    let (filters, mixer) = (ones(device, &[2, 3, 3, 1]), ones(device, &[3, 2]));
    let (depthwise, pointwise) = (Conv2d::depthwise(&filters), Dense::new(&mixer));
    refused(Separable::new(depthwise, dense).forward(&x), "takes 5 inputs");
    refused(Separable::new(conv, pointwise).forward(&x), "needs 2 groups, not 1");
    let sigmoid = depthwise.activation(Activation::Sigmoid);
    refused(Separable::new(sigmoid, pointwise).forward(&x), "only a ReLU");
}

/// No empty tensor can be made, so no operation meets one.
fn nothing_may_be_empty(device: &Device) {
    for shape in [&[0][..], &[2, 0], &[0, 4, 4, 1], &[usize::MAX, usize::MAX, 0]] {
        refused(Tensor::<f32>::from_slice(device, shape, &[]), "is empty");
        refused(ones(device, &[1]).reshape(shape), "cannot become");
    }
    refused(cross_entropy(&ones(device, &[1, 2]), &[]), "0 labels for 1 rows");
    refused(Model::sequential(Shape::new(1, 0, 4), "dense:3"), "is empty");
    refused(Dataset::new(Shape::flat(2), Samples::F32(vec![]), Some(vec![])), "no samples");

    let model = small::model(Shape::flat(2), "dense:3");
    let mut network = Network::<f32>::new(device, &model, 1).unwrap();
    let mut explainer = Explainer::<f32>::new(device, &model, &Composite::gradient(), 1).unwrap();
    refused(network.logits(&[]), "0 values do not make whole samples");
    refused(network.accumulate(&[], &[]), "0 values do not make whole samples");
    refused(explainer.explain(&[], None), "0 values do not make whole samples");
    refused(explainer.explain(&[1.0, 2.0], Some(&[])), "0 targets for 1 samples");
    let logits = network.logits(&[1.0, 2.0]).unwrap();
    assert_eq!(explainer.explain(&[1.0, 2.0], None).unwrap().logits, logits);
}

fn a_files_error_tells_its_kind(_: &Device) {
    let folder = tempfile::tempdir().unwrap();
    let [absent, damaged] = ["absent/model", "damaged"].map(|name| folder.path().join(name));
    std::fs::write(&damaged, "neither a model nor data").unwrap();
    let model = small::model(Shape::flat(2), "dense:3");
    for (error, file, kind) in [
        (Model::load(&absent, &Overrides::default()).err(), &absent, ErrorKind::NotFound),
        (Dataset::load(&absent, Part::Training, None).err(), &absent, ErrorKind::NotFound),
        (model.save(&absent).err(), &absent, ErrorKind::NotFound),
        (Model::load(&damaged, &Overrides::default()).err(), &damaged, ErrorKind::InvalidData),
        (Dataset::load(&damaged, Part::Training, None).err(), &damaged, ErrorKind::InvalidData),
    ] {
        let Some(Error::File { path, cause, .. }) = &error else { panic!("{error:?}") };
        assert_eq!((path, cause.kind()), (file, kind), "{cause}");
    }
}

fn a_tensor_on_another_device(device: &Device) {
    let (x, w) = (ones(device, &[1, 2]), ones(&Device::cpu(), &[3, 2]));
    refused(Dense::new(&w).forward(&x), "the weight is on the device cpu");
    let twin = ones(&small::twin(device), &[3, 2]);
    refused(Dense::new(&twin).forward(&x), "opened apart");

    // Optimisers and networks meet no check of tensors, only that of each operation.
    let model = small::model(Shape::flat(2), "dense:3");
    let mut network = Network::new(device, &model, 1).unwrap();
    network.accumulate(&[1.0_f32, 2.0], &[0]).unwrap();
    for other in [twin.device(), w.device()] {
        let stranger = Network::new(other, &model, 1).unwrap();
        let mut optimizer = Optimizer::new(&stranger, Method::Adam).unwrap();
        refused(optimizer.step(&mut network, 0.1), "belongs to another device");
    }
}
