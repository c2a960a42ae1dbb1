//! Trains a double-precision network with dropout to tell three spirals apart. Gradients
//! accumulate one sample at a time, and each mini-batch ends with one update.
//!
//! `cargo run --release --example train_f64`

#![forbid(unsafe_code)]

use std::f64::consts::TAU;

use warpsmith::{Device, DeviceKind, Error, Init, Method, Model, Network, Optimizer, Shape};

const ARMS: u32 = 3;
const POINTS: u32 = 300;
const BATCH: usize = 30;

/// A point and its arm. Neighbouring indices lie far apart, so no shuffle is needed.
fn point(index: u32) -> ([f64; 2], u32) {
    let (arm, radius) = (index % ARMS, 0.1 + (f64::from(index) * 0.618_034).fract());
    let angle = 4.0 * radius + TAU * f64::from(arm) / f64::from(ARMS);
    ([radius * angle.cos(), radius * angle.sin()], arm)
}

fn main() -> warpsmith::Result<()> {
    let device = match Device::open(DeviceKind::Cuda(0), None) {
        Err(Error::Unavailable(_)) => Device::cpu(),
        opened => opened?,
    };
    let layers = "dense:64,relu,dropout:0.1,dense:64,relu,dense:3";
    let mut model = Model::sequential(Shape::flat(2), layers)?;
    model.initialize(Init::Lecun, 1)?;
    let mut network = Network::<f64>::new(&device, &model, BATCH)?.with_dropout_seed(1);
    let mut optimizer = Optimizer::new(&network, Method::Momentum)?;

    let points: Vec<_> = (0..POINTS).map(point).collect();
    for epoch in 1..=40 {
        let mut loss = 0.0;
        for batch in points.chunks(BATCH) {
            for (x, arm) in batch {
                loss += network.accumulate(x, &[*arm])?.loss / f64::from(POINTS);
            }
            optimizer.step(&mut network, 0.1)?;
        }
        if epoch % 10 == 0 {
            println!("epoch {epoch}: loss {loss:.4}");
        }
    }

    let mut right = 0;
    for (x, arm) in (POINTS..2 * POINTS).map(point) {
        let logits = network.logits(&x)?;
        right += u32::from(logits.iter().all(|&logit| logit <= logits[arm as usize]));
    }
    println!("{right} of {POINTS} new points are on the right arm");
    Ok(())
}
