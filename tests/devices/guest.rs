//! What a framework's binding needs: its own scratch memory and streams, and explanations in place.

use std::cell::RefCell;
use std::ptr::null_mut;
use std::rc::Rc;

use warpsmith::tensor::{Conv2d, Padding, Tensor};
use warpsmith::{Device, DeviceKind, Error, Explainer, Illustrator, Init, Model, Shape};

use crate::in_place::pattern;
use crate::suite::{Suite, Target};

pub fn register(suite: &mut Suite) {
    let has_kernels = |target: &Target| target.tier.is_some();
    suite.on(has_kernels, a_workspace_takes_the_place_of_scratch_memory);
    suite.everywhere(only_a_gpu_takes_another_stream);
    suite.everywhere(tensors_are_explained_as_slices_are);
    suite.on(|target| target.kind == DeviceKind::Cpu, a_picture_has_a_row_for_each_sample);
}

fn patterned(device: &Device, shape: &[usize]) -> Tensor<f32> {
    Tensor::from_slice(device, shape, &pattern(shape.iter().product())).unwrap()
}

fn a_workspace_takes_the_place_of_scratch_memory(like: &Device) {
    let device = Device::open(like.kind(), like.tier()).unwrap();
    let (w, dz) = (patterned(&device, &[8, 3, 3, 8]), patterned(&device, &[1, 4, 4, 8]));
    let (layer, mut dx) = (Conv2d::new(&w).padding(Padding::Same), patterned(&device, dz.shape()));
    // SAFETY: it gives no address.
    let refusal =
        unsafe { device.with_workspace(|_| None, || layer.input_gradient_into(&dz, &mut dx)) };
    assert!(matches!(refusal, Err(Error::OutOfMemory { on_host: false, .. })), "{refusal:?}");

    let allocated = || device.context().unwrap().allocated_bytes();
    let (before, lent) = (allocated(), Rc::new(RefCell::new(Vec::new())));
    let (owner, kept) = (device.clone(), lent.clone());
    let allocate = move |bytes: usize| {
        kept.borrow_mut().push(Tensor::<f32>::zeros(&owner, &[bytes / 4 + 2]).ok()?);
        // Off every boundary.
        Some(kept.borrow().last()?.address()? + 1)
    };
    // SAFETY: the memory is on the same stream, and outlives the work.
    unsafe { device.with_workspace(allocate, || layer.input_gradient_into(&dz, &mut dx)) }.unwrap();
    let found = dx.to_vec().unwrap();
    assert!(!lent.take().is_empty());
    assert_eq!(allocated(), before);

    layer.input_gradient_into(&dz, &mut dx).unwrap();
    assert!(allocated() > before && lent.take().is_empty());
    assert_eq!(found, dx.to_vec().unwrap());
}

fn only_a_gpu_takes_another_stream(device: &Device) {
    // SAFETY: the default stream lives as long as its context.
    let other = unsafe { device.on_raw_stream(null_mut()) };
    if !matches!(device.kind(), DeviceKind::Cuda(_)) {
        return assert!(matches!(other, Err(Error::Invalid(_))), "{other:?}");
    }
    let other = other.unwrap();
    assert_eq!((other.raw_context(), other.raw_stream()), (device.raw_context(), Some(null_mut())));
    let x = Tensor::from_slice(&other, &[1; 4], &[3.0_f32]).unwrap();
    assert_eq!(Conv2d::new(&x).forward(&x).unwrap().to_vec().unwrap(), [9.0]);
}

fn model(layers: &str) -> Model {
    let mut model = Model::sequential(Shape::new(2, 3, 4), layers).unwrap();
    model.initialize(Init::He, 1).unwrap();
    model
}

fn tensors_are_explained_as_slices_are(device: &Device) {
    for layers in ["conv:3:k2,relu,flatten,dense:18", "conv:3:k2", "conv:3:k2,flatten"] {
        let new = || Explainer::new(device, &model(layers), &"zplus".parse().unwrap(), 2).unwrap();
        let (mut explainer, x) = (new(), patterned(device, &[5, 2, 3, 4]));
        let (mut logits, mut maps) = (patterned(device, &[5, 18]), patterned(device, x.shape()));
        for targets in [None, Some(&[7, 1, 7, 1, 17][..]), None] {
            let expected = new().explain(&x.to_vec().unwrap(), targets).unwrap();
            explainer.explain_into(&x, targets, &mut logits, &mut maps).unwrap();
            assert_eq!(logits.to_vec().unwrap(), expected.logits, "{layers}");
            assert_eq!(maps.to_vec().unwrap(), expected.relevance, "{layers}");
        }
        let refusal = explainer.explain_into(&x, None, &mut maps, &mut logits).unwrap_err();
        assert!(refusal.to_string().starts_with("logits has shape [5, 2, 3, 4]"), "{refusal}");
    }
}

fn a_picture_has_a_row_for_each_sample(device: &Device) {
    let model = model("flatten,dense:3");
    let mut explainer = Explainer::new(device, &model, &"lrp0".parse().unwrap(), 2).unwrap();
    let illustrator = Illustrator::new(&model);
    let [one, two, three] = [1, 2, 3].map(|samples| {
        let x = pattern(24 * samples);
        let found = explainer.explain(&x, None).unwrap();
        assert!(matches!(illustrator.png(&x[1..], &found, ""), Err(Error::Invalid(_))));
        image::load_from_memory(&illustrator.png(&x, &found, "lrp0").unwrap()).unwrap().height()
    });
    assert!(two > one && three - two == two - one, "{one}, {two}, {three}");
}
