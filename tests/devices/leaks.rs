//! Long runs hold no more memory at their end than near their start.

use warpsmith::tensor::{Dense, Tensor};
use warpsmith::{Device, DeviceKind, Method, Network, Optimizer, Recipe, Shape, Trainer};

use crate::suite::Suite;
use crate::{allocator, small};

const INPUT: Shape = Shape::new(1, 3, 3);
const LAYERS: &str = "conv:2:k2,relu,maxpool:2:s1,dropout:0.1,dense:3";

/// The driver and the system hand out memory in large pieces.
const DRIVER_SLACK: isize = 2 << 20;
const RESIDENT_SLACK: isize = 4 << 20;

pub fn register(suite: &mut Suite) {
    suite.alone(|_| true, a_trainer_holds_no_more_after_many_steps);
    suite.alone(|_| true, nor_does_a_loop_of_single_calls);
    suite.alone(|_| true, a_forgotten_tensor_is_noticed);
}

/// Bytes in use, or their change. What a device or a system does not tell counts as zero.
#[derive(Debug)]
struct Usage {
    heap: isize,
    /// In the runtime's buffers.
    buffers: isize,
    /// On the GPU, as the driver sees it: with graphs, events and kernels.
    driver: isize,
    /// In the process, with the driver's own host memory.
    resident: isize,
}

impl Usage {
    fn now(device: &Device) -> Self {
        let gpu = device.context().filter(|context| context.card().is_some());
        Self {
            resident: resident_bytes().unwrap_or(0),
            driver: gpu.map_or(0, |gpu| -(gpu.free_bytes().unwrap() as isize)),
            buffers: device.context().map_or(0, |context| context.allocated_bytes() as isize),
            heap: allocator::live_bytes() as isize,
        }
    }

    fn growth(device: &Device, work: impl FnOnce()) -> Self {
        let before = Self::now(device);
        work();
        let after = Self::now(device);
        Self {
            heap: after.heap - before.heap,
            buffers: after.buffers - before.buffers,
            driver: after.driver - before.driver,
            resident: after.resident - before.resident,
        }
    }

    /// Whether it is less than a byte for each of so many steps.
    fn is_steady(&self, steps: usize) -> bool {
        self.heap < steps as isize
            && self.buffers == 0
            && self.driver <= DRIVER_SLACK
            && self.resident <= RESIDENT_SLACK
    }
}

fn resident_bytes() -> Option<isize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<isize>().ok()? << 10)
}

/// `round` makes `steps` steps. Two rounds fill caches and scratch memory before the count begins.
fn assert_steady(device: &Device, rounds: usize, steps: usize, mut round: impl FnMut()) {
    (0..2).for_each(|_| round());
    let growth = Usage::growth(device, || (0..rounds).for_each(|_| round()));
    assert!(growth.is_steady(rounds * steps), "{growth:?} in {} steps", rounds * steps);
}

/// 100,000 steps; on the emulator, 40.
fn a_trainer_holds_no_more_after_many_steps(device: &Device) {
    let (epochs, steps) = if device.kind() == DeviceKind::Emulator { (10, 4) } else { (1000, 100) };
    // Each epoch ends with a short batch, and then scores the one sample held back.
    let samples = 2 * steps;
    let mut recipe = Recipe::for_samples(samples);
    (recipe.epochs, recipe.batch, recipe.validation) = (epochs + 2, 2, 1e-9);
    let (model, data) = (small::model(INPUT, LAYERS), small::dataset(INPUT, samples));
    let mut trainer = Trainer::<f32>::new(device, &model, data, &recipe).unwrap();
    assert_steady(device, epochs, steps, || {
        assert_eq!(trainer.run_epoch().unwrap().samples, samples - 1);
        trainer.validate().unwrap().unwrap();
    });
}

fn nor_does_a_loop_of_single_calls(device: &Device) {
    let rounds = if device.kind() == DeviceKind::Emulator { 10 } else { 2000 };
    let (x, model) = (small::samples(INPUT, 1), small::model(INPUT, LAYERS));
    let mut network = Network::new(device, &model, 1).unwrap();
    let mut optimizer = Optimizer::new(&network, Method::Adam).unwrap();
    assert_steady(device, rounds, 1, || {
        network.accumulate(&x, &[1]).unwrap();
        optimizer.step(&mut network, 1e-3).unwrap();
        let square = Tensor::from_slice(device, &[3, 3], &x).unwrap();
        Dense::new(&square).backward(&square, &square, &square).unwrap();
    });
}

/// The measure itself can fail, and no tensor that is forgotten harms the next.
fn a_forgotten_tensor_is_noticed(device: &Device) {
    let make = || Tensor::from_slice(device, &[1024], &[1.0_f32; 1024]).unwrap();
    let growth = Usage::growth(device, || (0..64).for_each(|_| std::mem::forget(make())));
    assert!(!growth.is_steady(64), "{growth:?}");
    assert_eq!(growth.buffers, if device.context().is_some() { 64 * 4096 } else { 0 });
    assert_eq!(make().to_vec().unwrap(), [1.0; 1024]);
}
