//! Several threads at once, on one device and on one each.

use std::fmt::Debug;
use std::sync::Barrier;
use std::thread;

use warpsmith::tensor::{Conv2d, CrossEntropy, Gradients, Pool2d, Separable, Tensor};
use warpsmith::{
    Composite, Dataset, Device, DeviceKind, Error, Explainer, Explanation, Model, Network,
    Optimizer, Recipe, Trainer,
};

use crate::case::Case;
use crate::small::{self, INPUT, LAYERS};
use crate::suite::Suite;

const THREADS: usize = 4;

const _: () = {
    const fn shareable<T: Send + Sync + Debug>() {}
    shareable::<(Device, Error, Model, Dataset, Recipe, Composite, Explanation<f32>)>();
    shareable::<(Network<f32>, Optimizer<f32>, Trainer<f64>, Explainer<f64>)>();
    shareable::<(Tensor<f32>, Gradients<f32>, CrossEntropy<f32>, Separable<f32>, Pool2d)>();
};

pub fn register(suite: &mut Suite) {
    suite.everywhere(threads_that_share_a_device_get_the_bits_of_one);
    suite.everywhere(threads_with_a_device_each_get_the_bits_of_one);
    suite.everywhere(threads_read_one_tensor);
    suite.everywhere(things_outlive_their_device_and_their_thread);
}

/// What each of several threads returns. They start together, and each knows its number.
fn at_once<R: Send>(work: impl Fn(usize) -> R + Sync) -> [R; THREADS] {
    let (start, work) = (&Barrier::new(THREADS), &work);
    thread::scope(|scope| {
        let spawn = |number| {
            scope.spawn(move || {
                start.wait();
                work(number)
            })
        };
        std::array::from_fn(spawn).map(|thread| thread.join().unwrap())
    })
}

fn explain(device: &Device) -> Explanation<f32> {
    let (model, composite) = (small::model(INPUT, LAYERS), "epsilon-plus".parse().unwrap());
    let mut explainer = Explainer::new(device, &model, &composite, 2).unwrap();
    explainer.explain(&small::samples(INPUT, 2), None).unwrap()
}

/// Half the threads record and replay graphs, while the others allocate, free, wait, and make the
/// scratch memory grow.
fn assert_threads_agree(device: &Device, rounds: usize, open: impl Fn() -> Device + Sync) {
    let alone = small::twin(device);
    let (trained, explained) = (small::train(&alone), explain(&alone));
    let rounds = if device.kind() == DeviceKind::Emulator { 1 } else { rounds };
    at_once(|number| {
        for round in 0..rounds {
            let device = open();
            if number % 2 == 0 {
                assert_eq!(small::train(&device), trained);
            } else {
                Case::conv(1, [4, 4 * (number + round)], [4, 4], 3).check_exact(&device);
                assert_eq!(explain(&device), explained);
            }
        }
    });
}

fn threads_that_share_a_device_get_the_bits_of_one(device: &Device) {
    assert_threads_agree(device, 10, || device.clone());
}

fn threads_with_a_device_each_get_the_bits_of_one(device: &Device) {
    assert_threads_agree(device, 2, || small::twin(device));
}

fn threads_read_one_tensor(device: &Device) {
    let weight = Tensor::from_slice(device, &[1, 2, 2, 1], &[1.0_f32, 2.0, 3.0, 4.0]).unwrap();
    let layer = Conv2d::new(&weight);
    let sums = at_once(|number| {
        let x = Tensor::from_slice(device, &[1, 2, 2, 1], &[number as f32; 4]).unwrap();
        layer.forward(&x).unwrap().to_vec().unwrap()
    });
    assert_eq!(sums, [[0.0], [10.0], [20.0], [30.0]]);
}

fn things_outlive_their_device_and_their_thread(device: &Device) {
    let make = || {
        let device = small::twin(device);
        (Tensor::from_slice(&device, &[2], &[1.0_f32, 2.0]), small::trainer(&device))
    };
    let (tensor, trainer) = thread::scope(|scope| scope.spawn(make).join().unwrap());
    assert_eq!(small::finish(trainer.unwrap(), |call| call().unwrap()), small::train(device));
    assert_eq!(tensor.unwrap().to_vec().unwrap(), [1.0, 2.0]);
}
