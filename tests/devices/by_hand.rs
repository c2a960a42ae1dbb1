//! Cases small enough to work out on paper.

use warpsmith::tensor::{
    Activation, Conv2d, Dense, Layout, Padding, Pool2d, Tensor, cross_entropy,
};
use warpsmith::{Device, Network, Shape};

use crate::compare::{assert_exact, assert_max_relative};
use crate::small;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.everywhere(dense_with_a_relu_at_zero);
    suite.everywhere(same_padding_puts_more_before_an_even_filter);
    suite.everywhere(layouts_order_the_channels);
    suite.everywhere(a_tie_goes_to_the_first);
    suite.everywhere(nan_passes_through_relu_and_max_pool);
    suite.everywhere(an_average_counts_the_padding);
    suite.everywhere(an_average_keeps_small_terms_and_infinities);
    suite.everywhere(a_layer_norm_makes_zeros_of_equal_values);
    suite.everywhere(cross_entropy_of_large_logits);
}

fn tensor(device: &Device, shape: &[usize], values: &[f32]) -> Tensor<f32> {
    Tensor::from_slice(device, shape, values).unwrap()
}

#[track_caller]
fn assert_holds(tensor: &Tensor<f32>, expected: &[f32]) {
    assert_exact("the tensor", &tensor.to_vec().unwrap(), expected);
}

fn dense_with_a_relu_at_zero(device: &Device) {
    let x = tensor(device, &[1, 2], &[1.0, 2.0]);
    let w = tensor(device, &[3, 2], &[3.0, 4.0, 2.0, -1.0, -5.0, 1.0]);
    let b = tensor(device, &[3], &[1.0, 0.0, 1.0]);
    let layer = Dense::new(&w).bias(&b).activation(Activation::Relu);
    let y = layer.forward(&x).unwrap();
    assert_holds(&y, &[12.0, 0.0, 0.0]);
    let gradients = layer.backward(&x, &y, &tensor(device, &[1, 3], &[2.0, 7.0, 9.0])).unwrap();
    assert_holds(&gradients.input, &[6.0, 8.0]);
    assert_holds(&gradients.weight, &[2.0, 4.0, 0.0, 0.0, 0.0, 0.0]);
    assert_holds(&gradients.bias.unwrap(), &[2.0, 0.0, 0.0]);
}

fn same_padding_puts_more_before_an_even_filter(device: &Device) {
    let x = tensor(device, &[1, 1, 3, 1], &[1.0, 2.0, 3.0]);
    let w = tensor(device, &[1, 1, 2, 1], &[10.0, 1.0]);
    let layer = Conv2d::new(&w).padding(Padding::Same);
    assert_holds(&layer.forward(&x).unwrap(), &[1.0, 12.0, 23.0]);
    assert_holds(&layer.flipped(true).forward(&x).unwrap(), &[10.0, 21.0, 32.0]);
    assert_holds(&layer.stride([1, 2]).forward(&x).unwrap(), &[1.0, 23.0]);
}

fn layouts_order_the_channels(device: &Device) {
    let x = tensor(device, &[1, 2, 1, 2], &[1.0, 2.0, 3.0, 4.0]);
    let w = tensor(device, &[4, 1, 1, 1], &[1.0, 10.0, 100.0, -1.0]);
    let layer = Conv2d::depthwise(&w);
    assert_holds(&layer.forward(&x).unwrap(), &[1.0, 10.0, 200.0, -2.0, 3.0, 30.0, 400.0, -4.0]);
    let y = layer.layout(Layout::Nchw).forward(&x).unwrap();
    assert_eq!(y.shape(), [1, 4, 1, 2]);
    assert_holds(&y, &[1.0, 2.0, 10.0, 20.0, 300.0, 400.0, -3.0, -4.0]);
}

fn a_tie_goes_to_the_first(device: &Device) {
    let x = tensor(device, &[1, 2, 3, 1], &[-5.0, -1.0, -1.0, -1.0, -1.0, -7.0]);
    let pool = Pool2d::max([2, 2]).stride([1, 1]).padding(Padding::Even([0, 1]));
    assert_holds(&pool.forward(&x).unwrap(), &[-1.0; 4]);
    let dx = pool.backward(&x, &tensor(device, &[1, 1, 4, 1], &[1.0, 2.0, 4.0, 8.0])).unwrap();
    assert_holds(&dx, &[0.0, 6.0, 8.0, 1.0, 0.0, 0.0]);
}

fn nan_passes_through_relu_and_max_pool(device: &Device) {
    let (nan, lowest) = (f32::NAN, f32::NEG_INFINITY);
    let x = tensor(device, &[1, 1, 6, 1], &[nan, nan, 9.0, lowest, lowest, lowest]);
    let pool = Pool2d::max([1, 3]);
    let y = pool.forward(&x).unwrap().to_vec().unwrap();
    assert!(y[0].is_nan() && y[1] == lowest, "{y:?}");
    let dx = pool.backward(&x, &tensor(device, &[1, 1, 2, 1], &[1.0, 2.0])).unwrap();
    assert_holds(&dx, &[0.0, 1.0, 0.0, 2.0, 0.0, 0.0]);

    let (x, w) = (tensor(device, &[2, 1], &[nan, 3.0]), tensor(device, &[1, 1], &[2.0]));
    let y = Dense::new(&w).activation(Activation::Relu).forward(&x).unwrap().to_vec().unwrap();
    assert!(y[0].is_nan() && y[1] == 6.0, "{y:?}");
}

fn an_average_counts_the_padding(device: &Device) {
    let x = tensor(device, &[1, 1, 3, 1], &[4.0, 8.0, 16.0]);
    let pool = Pool2d::average([1, 2]).padding(Padding::Even([0, 1]));
    assert_holds(&pool.forward(&x).unwrap(), &[2.0, 12.0]);
    let dx = pool.backward(&x, &tensor(device, &[1, 1, 2, 1], &[2.0, 6.0])).unwrap();
    assert_holds(&dx, &[1.0, 3.0, 3.0]);
}

fn an_average_keeps_small_terms_and_infinities(device: &Device) {
    // Added alone to the first value, each 1 would be rounded away.
    let mut values = [1.0; 128];
    values[..2].copy_from_slice(&[2.0_f32.powi(24) + 2.0, f32::NEG_INFINITY]);
    values[2] = 2.0;
    let means = Pool2d::average([8, 8]).forward(&tensor(device, &[1, 8, 8, 2], &values)).unwrap();
    assert_eq!(means.to_vec().unwrap(), [(2.0_f32.powi(24) + 66.0) / 64.0, f32::NEG_INFINITY]);
}

fn a_layer_norm_makes_zeros_of_equal_values(device: &Device) {
    let model = small::model(Shape::new(77, 1, 1), "layernorm");
    let logits = Network::<f32>::new(device, &model, 1).unwrap().logits(&[1000.1; 77]).unwrap();
    assert_exact("the logits", &logits, &[0.0; 77]);
}

fn cross_entropy_of_large_logits(device: &Device) {
    let logits = tensor(device, &[2, 2], &[1e4, 1e4, -1e4, -9900.0]);
    let result = cross_entropy(&logits, &[1, 0]).unwrap();
    assert_max_relative("loss", &[result.loss], &[(2.0_f64.ln() + 100.0) / 2.0], 1e-6);
    assert_max_relative("dx", &result.gradient.to_vec().unwrap(), &[0.25, -0.25, -0.5, 0.5], 1e-6);
}
