//! Another library's context, stream and memory. `cudarc` plays that library.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use cudarc::driver::{CudaContext, DevicePtr, result, sys};
use warpsmith::tensor::{Activation, Conv2d, Dense, Padding, Pool2d, Separable, Tensor};
use warpsmith::{Device, DeviceKind, Error, Precision, Real, Replay};

use crate::in_place::pattern;
use crate::suite::{Suite, Target};

pub fn register(suite: &mut Suite) {
    let is_gpu = |target: &Target| matches!(target.kind, DeviceKind::Cuda(_));
    suite.on(|target| target.tier.is_some(), borrowed_memory_may_start_at_any_element);
    suite.everywhere(an_impossible_address_is_refused);
    suite.on(is_gpu, a_borrowed_stream_orders_both_libraries_work);
    suite.alone(is_gpu, the_threads_context_stays_what_it_was);
    suite.alone(is_gpu, neither_a_call_nor_a_drop_waits);
    suite.on(is_gpu, a_recording_leaves_the_default_stream_usable);
}

/// The results of every kind of pass, on tensors that start `skipped` elements into an allocation.
fn results<T: Real + From<f32>>(device: &Device, skipped: usize) -> Vec<Vec<T>> {
    let mut owners = Vec::new();
    let mut borrowed = |shape: &[usize]| {
        let values = [vec![0.0; skipped], pattern(shape.iter().product())].concat();
        let values = Vec::from_iter(values.into_iter().map(<T as From<f32>>::from));
        let owner = Tensor::from_slice(device, &[values.len()], &values).unwrap();
        let address = owner.address().unwrap() + (skipped * size_of::<T>()) as u64;
        owners.push(owner);
        // SAFETY: the owner lives to the end of the function, and is not used meanwhile.
        unsafe { Tensor::<T>::from_raw_parts(device, shape, address) }.unwrap()
    };
    let mut results = Vec::new();
    for (channels, groups) in [(32, 1), (8, 8), (1, 1), (16, 2)] {
        let [x, mut y, mut dx] = [(); 3].map(|()| borrowed(&[1, 4, 6, channels]));
        let [w, mut dw] = [(); 2].map(|()| borrowed(&[channels, 3, 3, channels / groups]));
        let ([b, mut db], mix) =
            ([(); 2].map(|()| borrowed(&[channels])), borrowed(&[channels; 2]));
        let conv = Conv2d::new(&w).groups(groups).bias(&b).padding(Padding::Same);
        conv.forward_into(&x, &mut y).unwrap();
        conv.input_gradient_into(&x, &mut dx).unwrap();
        conv.weight_gradient_into(&x, &x, &mut dw).unwrap();
        conv.bias_gradient_into(&x, &mut db).unwrap();
        results.extend([&y, &dx, &dw, &db].map(|tensor| tensor.to_vec().unwrap()));

        let (dense, pool) = (Dense::new(&mix).bias(&b), Pool2d::max([2, 2]));
        let mut pooled = borrowed(&[1, 2, 3, channels]);
        pool.forward_into(&y, &mut pooled).unwrap();
        pool.backward_into(&y, &pooled, &mut dx).unwrap();
        if groups == channels {
            Separable::new(conv, dense).forward_into(&x, &mut y).unwrap();
        } else {
            Activation::Relu.backward_into(&x, &dx, &mut y).unwrap();
        }
        results.extend([&pooled, &dx, &y].map(|tensor| tensor.to_vec().unwrap()));
        dense.forward_into(&x, &mut y).unwrap();
        results.push(y.to_vec().unwrap());
    }
    results
}

fn borrowed_memory_may_start_at_any_element(device: &Device) {
    assert_eq!(results::<f32>(device, 1), results::<f32>(device, 0));
    let device = &device.with_precision(Precision::F64);
    for skipped in [1, 2] {
        assert_eq!(results::<f64>(device, skipped), results::<f64>(device, 0));
    }
}

fn an_impossible_address_is_refused(device: &Device) {
    for address in [0, 4100] {
        // SAFETY: nothing is done with a result.
        let refusal = unsafe { Tensor::<f64>::from_raw_parts(device, &[1], address) };
        assert!(matches!(refusal, Err(Error::Invalid(_))), "{refusal:?}");
    }
}

fn a_borrowed_stream_orders_both_libraries_work(like: &Device) {
    let context = CudaContext::new(0).unwrap();
    for stream in [context.new_stream().unwrap(), context.default_stream()] {
        let (raw_context, raw_stream) = (context.cu_ctx().cast(), stream.cu_stream().cast());
        let mut theirs = [[2.0_f32; 4], [3.0; 4], [0.0; 4]].map(|v| stream.clone_htod(&v).unwrap());
        {
            // SAFETY: the context, the stream and the memory outlive this block.
            let device = unsafe { Device::from_raw(raw_context, raw_stream, like.tier()) }.unwrap();
            assert_eq!(
                (device.raw_context(), device.raw_stream()),
                (Some(raw_context), Some(raw_stream))
            );
            assert_eq!((device.kind(), device.tier()), (like.kind(), like.tier()));
            let [x, w, mut y] = theirs.each_ref().map(|slice| {
                // SAFETY: as above; both libraries use one stream.
                unsafe {
                    Tensor::<f32>::from_raw_parts(&device, &[2, 2], slice.device_ptr(&stream).0)
                }
                .unwrap()
            });
            let mut replay = Replay::default();
            for value in [1.0, 5.0] {
                stream.memcpy_htod(&[value; 4], &mut theirs[0]).unwrap();
                replay.run(&device, || Dense::new(&w).forward_into(&x, &mut y)).unwrap();
                assert_eq!(stream.clone_dtoh(&theirs[2]).unwrap(), [6.0 * value; 4]);
            }
        }
        // Nothing was freed or destroyed with the device.
        assert_eq!(stream.clone_dtoh(&theirs[1]).unwrap(), [3.0; 4]);
    }
}

fn square(device: &Device) -> Vec<f32> {
    let x = Tensor::from_slice(device, &[1, 1], &[3.0]).unwrap();
    Dense::new(&x).forward(&x).unwrap().to_vec().unwrap()
}

fn the_threads_context_stays_what_it_was(like: &Device) {
    let current = || result::ctx::get_current().unwrap();
    let test = || {
        assert_eq!(square(&Device::open(like.kind(), like.tier()).unwrap()), [9.0]);
        assert_eq!(current(), None);

        let mut theirs = null_mut();
        // SAFETY: the new context is destroyed once, after the device that borrows it.
        unsafe {
            sys::cuCtxCreate_v2(&mut theirs, 0, 0).result().unwrap();
            assert_eq!((square(like), current()), (vec![9.0], Some(theirs)));
            sys::cuCtxPopCurrent_v2(&mut null_mut()).result().unwrap();
            let device = Device::from_raw(theirs.cast(), null_mut(), like.tier()).unwrap();
            assert_eq!(square(&device), [9.0]);
            drop(device);
            assert_eq!(current(), None);
            sys::cuCtxDestroy_v2(theirs).result().unwrap();
        }
    };
    std::thread::scope(|scope| scope.spawn(test).join().unwrap());
}

/// Holds up a stream until it is told to go on, and reports whether it was.
unsafe extern "C" fn hold_up(channels: *mut c_void) {
    // SAFETY: the test passes such a box, once.
    let (go_on, report) =
        *unsafe { Box::<(Receiver<()>, Sender<bool>)>::from_raw(channels.cast()) };
    let _ = report.send(go_on.recv_timeout(Duration::from_secs(20)).is_ok());
}

fn neither_a_call_nor_a_drop_waits(device: &Device) {
    let x = Tensor::from_slice(device, &[1, 1], &[3.0_f32]).unwrap();
    let mut y = Dense::new(&x).forward(&x).unwrap();
    let ((go_on, told), (reporter, report)) = (channel::<()>(), channel::<bool>());
    let (stream, channels) = (device.raw_stream().unwrap(), Box::new((told, reporter)));
    CudaContext::new(0).unwrap().bind_to_thread().unwrap();
    // SAFETY: the stream is live, and the function calls no CUDA.
    unsafe { sys::cuLaunchHostFunc(stream.cast(), Some(hold_up), Box::into_raw(channels).cast()) }
        .result()
        .unwrap();

    let zero = Tensor::zeros(device, &[1, 1]).unwrap();
    Dense::new(&x).forward_into(&zero, &mut y).unwrap();
    drop((x, zero));
    let _ = go_on.send(());
    assert!(report.recv().unwrap(), "a call waited for the stream");
    assert_eq!(y.to_vec().unwrap(), [0.0]);
}

fn a_recording_leaves_the_default_stream_usable(device: &Device) {
    let stream = CudaContext::new(0).unwrap().default_stream();
    let mut theirs = stream.clone_htod(&[1.0_f32]).unwrap();
    let x = Tensor::from_slice(device, &[1, 1], &[3.0_f32]).unwrap();
    let (mut y, mut replay) = (Tensor::zeros(device, &[1, 1]).unwrap(), Replay::default());
    let work = || {
        stream.memset_zeros(&mut theirs).unwrap();
        Dense::new(&x).forward_into(&x, &mut y)
    };
    replay.run(device, work).unwrap();
    assert_eq!((y.to_vec().unwrap(), stream.clone_dtoh(&theirs).unwrap()), (vec![9.0], vec![0.0]));
}
