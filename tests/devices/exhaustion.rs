//! Running out of memory is an error of its own. It spoils nothing, and the next call works.

use std::fmt::Debug;

use warpsmith::tensor::{Conv2d, Dense, Layout, Pool2d, Tensor, cross_entropy};
use warpsmith::{
    Composite, Device, DeviceKind, Error, Explainer, Init, Method, Model, Network, Optimizer,
    Recipe, Result, Shape, Trainer,
};
use warpsmith_runtime::{Buffer, Stream};

use crate::allocator::{LARGE, granting};
use crate::small::{self, INPUT, LAYERS};
use crate::suite::{Suite, Target};

pub fn register(suite: &mut Suite) {
    let runs_kernels = |target: &Target| target.tier.is_some();
    suite.on(runs_kernels, operations_give_back_what_they_took);
    suite.on(runs_kernels, a_trainer_goes_on_from_the_step_that_failed);
    suite.on(runs_kernels, data_that_does_not_fit_is_streamed_with_the_same_bits);
    suite.on(runs_kernels, a_graph_outlives_the_scratch_memory_that_it_recorded);
    suite.on(runs_kernels, a_failed_pass_leaves_no_gradient_or_loss_behind);
    suite.on(runs_kernels, an_explainer_keeps_its_rules_and_goes_on);
    suite.on(|target| target.kind == DeviceKind::Cpu, a_full_host_refuses_each_large_array);
    suite.on(|target| target.kind == DeviceKind::Cpu, a_full_host_leaves_a_model_as_it_was);
    suite.everywhere(a_full_host_refuses_a_copy_from_the_device);
    suite.alone(|target| matches!(target.kind, DeviceKind::Cuda(_)), a_full_gpu_is_survived);
}

fn allocated(device: &Device) -> usize {
    device.context().unwrap().allocated_bytes()
}

/// Runs `work` on a device that may hold only `limit` bytes.
fn within<R>(device: &Device, limit: usize, work: impl FnOnce() -> R) -> R {
    device.context().unwrap().limit_bytes(Some(limit));
    let result = work();
    device.context().unwrap().limit_bytes(None);
    result
}

#[track_caller]
fn assert_device_is_full(result: Result<impl Debug>) {
    assert!(matches!(result, Err(Error::OutOfMemory { on_host: false, .. })), "{result:?}");
}

/// Calls `work` with no room to spare, then with a little more each time, so that one allocation
/// after another fails. Returns its first result and the number of failures.
fn squeezed<R>(device: &Device, mut work: impl FnMut() -> Result<R>) -> (R, usize) {
    let (mut limit, mut failures) = (allocated(device), 0);
    loop {
        match within(device, limit, &mut work) {
            Ok(result) => return (result, failures),
            Err(Error::OutOfMemory { on_host: false, bytes: Some(bytes), .. }) => {
                (limit, failures) = (limit + bytes.div_ceil(2), failures + 1);
            }
            Err(error) => panic!("after {failures} failures: {error}"),
        }
    }
}

fn filled(device: &Device, shape: &[usize]) -> Result<Tensor<f32>> {
    Tensor::from_slice(device, shape, &small::samples(Shape::flat(shape.iter().product()), 1))
}

fn operations_give_back_what_they_took(device: &Device) {
    let work = |device: &Device| {
        let (x, w) = (filled(device, &[1, 2, 4, 4])?, filled(device, &[3, 2, 2, 2])?);
        let conv = Conv2d::new(&w).layout(Layout::Nchw);
        let pool = Pool2d::max([2, 2]).stride([1, 1]).layout(Layout::Nchw);
        let y = conv.forward(&x)?;
        let logits = pool.forward(&y)?.reshape(&[1, 12])?;
        let dz = cross_entropy(&logits, &[5])?.gradient.reshape(&[1, 3, 2, 2])?;
        conv.backward(&x, &y, &pool.backward(&y, &dz)?)?.input.to_vec()
    };
    let (result, failures) = squeezed(device, || work(device));
    let undisturbed = small::twin(device);
    assert_eq!(result, work(&undisturbed).unwrap());
    assert!(failures > 4, "{failures}");
    assert_eq!(allocated(device), allocated(&undisturbed));

    let error = within(device, 0, || filled(device, &[10])).unwrap_err();
    assert_eq!(error.to_string(), "out of device memory: 40 more bytes were needed");
}

fn a_trainer_goes_on_from_the_step_that_failed(device: &Device) {
    let (trainer, failures) = squeezed(device, || small::trainer(device));
    let mut failed_steps = 0;
    let outcome = small::finish(trainer, |call| {
        let (score, failures) = squeezed(device, call);
        failed_steps += failures;
        score
    });
    assert!(failures > 4 && failed_steps > 1, "{failures} and {failed_steps}");
    assert_eq!(outcome, small::train(&small::twin(device)));
}

fn data_that_does_not_fit_is_streamed_with_the_same_bits(device: &Device) {
    let (input, count) = (Shape::new(1, 8, 8), 45);
    let model = small::model(input, "avgpool:4,batchnorm,dense:3");
    let mut recipe = Recipe::for_samples(count);
    (recipe.epochs, recipe.batch, recipe.validation, recipe.crop) = (2, 8, 0.2, true);
    let open =
        || Trainer::<f32>::new(device, &model, small::dataset(input, count), &recipe).unwrap();
    let (resident, needed) = (open(), allocated(device));
    let limit = 2 * needed - count * input.elements() * size_of::<f32>() / 2;
    let streamed = within(device, limit, open);
    let [streamed, resident] =
        [streamed, resident].map(|trainer| small::finish(trainer, |call| call().unwrap()));
    assert_eq!(streamed, resident);
}

fn a_graph_outlives_the_scratch_memory_that_it_recorded(device: &Device) {
    let (x, dy) = (filled(device, &[1, 9, 9, 4]).unwrap(), filled(device, &[1, 8, 8, 4]).unwrap());
    let (pool, mut calls) = (Pool2d::max([2, 2]).stride([1, 1]), 0);
    let outcome = small::finish(small::trainer(device).unwrap(), |call| {
        if calls == 1 {
            // The gradient fits, but its scratch memory cannot grow, and the old is let go.
            let limit = allocated(device) + size_of::<[f32; 9 * 9 * 4]>();
            assert_device_is_full(within(device, limit, || pool.backward(&x, &dy)));
        } else if calls == 2 {
            pool.backward(&x, &dy).unwrap();
        }
        calls += 1;
        call().unwrap()
    });
    assert_eq!(outcome, small::train(&small::twin(device)));
}

fn a_failed_pass_leaves_no_gradient_or_loss_behind(device: &Device) {
    let (model, x) = (small::model(INPUT, LAYERS), small::samples(INPUT, 3));
    let start = |device: &Device| {
        let mut network = Network::new(device, &model, 3).unwrap();
        network.accumulate(&x[..INPUT.elements()], &[1]).unwrap();
        network
    };
    let (mut network, mut undisturbed) = (start(device), start(&small::twin(device)));
    // More samples need more scratch memory, on the way back.
    assert_device_is_full(within(device, 0, || network.accumulate(&x, &[0, 1, 2])));
    assert!(matches!(network.gradients(), Err(Error::Invalid(_))));

    undisturbed.clear_gradients();
    let [after, expected] = [&mut network, &mut undisturbed]
        .map(|network| (network.accumulate(&x, &[0, 1, 2]).unwrap(), network.gradients().unwrap()));
    assert_eq!(after, expected);
}

fn an_explainer_keeps_its_rules_and_goes_on(device: &Device) {
    let (model, x) = (small::model(INPUT, LAYERS), small::samples(INPUT, 2));
    let composite: Composite = "epsilon-plus-flat".parse().unwrap();
    let open = |device: &Device| Explainer::new(device, &model, &composite, 2);
    let mut explainer = squeezed(device, || open(device)).0;
    let other = "gamma".parse().unwrap();
    assert_device_is_full(within(device, 0, || explainer.set_composite(&other)));
    let (found, failures) = squeezed(device, || explainer.explain(&x, None));
    assert!(failures > 0);
    assert_eq!(found, open(&small::twin(device)).unwrap().explain(&x, None).unwrap());
}

#[track_caller]
fn assert_host_is_full(result: Result<impl Debug>) {
    let error = result.map(drop).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { on_host: true, .. }), "{error:?}");
    assert!(error.to_string().starts_with("out of host memory: "), "{error}");
}

/// An allocation that cannot fail gently would end this whole program.
fn a_full_host_refuses_each_large_array(device: &Device) {
    let (input, batch) = (Shape::flat(LARGE / 256), 128);
    let mut model = Model::sequential(input, "dense:128,relu,dense:3").unwrap();
    let (mut recipe, composite) = (Recipe::for_samples(batch), "epsilon".parse().unwrap());
    recipe.batch = batch;
    let mut set_up = |data| {
        model.initialize(Init::He, 1)?;
        let network = Network::<f32>::new(device, &model, batch)?;
        Optimizer::new(&network, Method::Adam)?;
        network.weights()?;
        Trainer::<f64>::new(device, &model, data, &recipe)?;
        Explainer::<f32>::new(device, &model, &composite, batch)?;
        Ok(network)
    };
    let mut granted = 0;
    let mut network = loop {
        let data = small::dataset(input, batch);
        match granting(granted, || set_up(data)) {
            Ok(network) => break network,
            refusal => assert_host_is_full(refusal),
        }
        granted += 1;
    };
    assert!(granted > 15, "{granted}");

    // The first training step allocates the gradients.
    let x = small::samples(input, 1);
    assert_host_is_full(granting(0, || network.accumulate(&x, &[2])));
    assert_eq!(network.accumulate(&x, &[2]).unwrap().samples, 1);

    let column = filled(device, &[512, 1]).unwrap();
    assert_host_is_full(granting(0, || Dense::new(&column).forward(&column)));
    assert_eq!(Dense::new(&column).forward(&column).unwrap().shape(), [512, 512]);
}

fn a_full_host_leaves_a_model_as_it_was(_: &Device) {
    let before = small::model(Shape::flat(256), "dense:256,dense:256");
    let (mut model, ones) = (before.clone(), vec![1.0; 256 * 256]);
    assert_host_is_full(granting(1, || model.initialize(Init::Lecun, 2)));
    assert_host_is_full(granting(0, || model.set_tensor("1.weight", &ones)));
    assert!(model == before);
}

fn a_full_host_refuses_a_copy_from_the_device(device: &Device) {
    let values = small::samples(Shape::flat(LARGE), 1);
    let tensor = Tensor::from_slice(device, &[LARGE], &values).unwrap();
    assert_host_is_full(granting(0, || tensor.to_vec()));
    assert_eq!(tensor.to_vec().unwrap(), values);
}

/// Takes all of the GPU's memory that the driver will give.
fn hoard(device: &Device) -> Vec<Buffer<u8>> {
    let context = device.context().unwrap();
    let (stream, mut buffers) = (Stream::new(context).unwrap(), Vec::new());
    let mut bytes = context.free_bytes().unwrap();
    while bytes > 0 {
        match Buffer::unwritten(&stream, bytes).map_err(Error::from) {
            Ok(buffer) => buffers.push(buffer),
            refusal => {
                assert_device_is_full(refusal);
                bytes /= 2;
            }
        }
    }
    buffers
}

/// Here the driver's own needs can fail too: loading a kernel, and building or starting a graph.
fn a_full_gpu_is_survived(device: &Device) {
    let expected = small::train(&small::twin(device));
    // The first run finds no kernel loaded. The second finds them all, and gets as far as its graph.
    for _ in 0..2 {
        let trainer = small::trainer(device).unwrap();
        let mut hoarded = hoard(device);
        assert_device_is_full(filled(device, &[1 << 20]));
        let outcome = small::finish(trainer, |call| {
            call().unwrap_or_else(|error| {
                assert_device_is_full(Err::<(), _>(error));
                hoarded.clear();
                call().unwrap()
            })
        });
        assert_eq!(outcome, expected);
    }
}
