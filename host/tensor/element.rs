//! The types that tensors hold, and what each is computed in.

use std::fmt::Debug;

use bytemuck::cast;
use half::{bf16, f16};
use safetensors::Dtype;

use crate::device::{Slice, SliceMut};
use crate::real::Half;
use crate::real::sealed::Storable;
use crate::{Device, Real, Result, memory};

/// `f32`, `f64`, [`bf16`] or [`f16`](struct@f16). No other type can implement it.
///
/// With 16 bits, products are exact and sums are `f32`, so an operation rounds only its result.
pub trait Element: Sealed + Debug {}

impl Element for f32 {}
impl Element for f64 {}
impl Element for bf16 {}
impl Element for f16 {}

/// An operation's inputs. One that it does not use is `None`.
pub type Inputs<'a, T, const N: usize> = [Option<Slice<'a, T>>; N];

pub trait Sealed: Storable {
    #[doc(hidden)]
    type Computed: Real;

    #[doc(hidden)]
    const STORED_AS: Dtype;

    #[doc(hidden)]
    fn nearest_to(value: f64) -> Self;

    #[doc(hidden)]
    fn exactly(self) -> f64;

    /// Has `work` fill `out` from `inputs`, all as they are computed.
    #[doc(hidden)]
    fn computed<const N: usize>(
        device: &Device,
        inputs: Inputs<Self, N>,
        out: SliceMut<Self>,
        work: impl FnOnce(&Device, Inputs<Self::Computed, N>, SliceMut<Self::Computed>) -> Result<()>,
    ) -> Result<()>;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident in $computed:ty, $nearest:expr, $run:ident($($half:expr)?);)+) => {$(
        impl Sealed for $type {
            type Computed = $computed;

            const STORED_AS: Dtype = Dtype::$dtype;

            fn nearest_to(value: f64) -> Self {
                $nearest(value)
            }

            fn exactly(self) -> f64 {
                self.into()
            }

            fn computed<const N: usize>(
                device: &Device,
                inputs: Inputs<Self, N>,
                out: SliceMut<Self>,
                work: impl FnOnce(&Device, Inputs<$computed, N>, SliceMut<$computed>) -> Result<()>,
            ) -> Result<()> {
                $run($($half,)? device, inputs, out, work)
            }
        }
    )+};
}

elements! {
    f32: F32 in f32, |value| value as f32, as_it_is();
    f64: F64 in f64, std::convert::identity, as_it_is();
    bf16: BF16 in f32, bf16::from_f64, in_f32(Half::Bf16);
    f16: F16 in f32, f16::from_f64, in_f32(Half::F16);
}

fn as_it_is<T: Real, const N: usize>(
    device: &Device,
    inputs: Inputs<T, N>,
    out: SliceMut<T>,
    work: impl FnOnce(&Device, Inputs<T, N>, SliceMut<T>) -> Result<()>,
) -> Result<()> {
    work(device, inputs, out)
}

/// Kernels widen and round as they load and store. The CPU works on copies.
fn in_f32<H: Storable, const N: usize>(
    half: Half,
    device: &Device,
    inputs: Inputs<H, N>,
    out: SliceMut<H>,
    work: impl FnOnce(&Device, Inputs<f32, N>, SliceMut<f32>) -> Result<()>,
) -> Result<()> {
    if let Some(gpu) = device.gpu() {
        let inputs = try_each(inputs, |input| Ok(Slice::Halves(half, input.on(gpu)?.cast())))?;
        return work(device, inputs, SliceMut::Halves(half, out.on(gpu)?.cast()));
    }
    let widen = |values: &[H]| memory::collect(values.iter().map(|&x| half.decode(cast(x))));
    let out = out.on_host()?;
    let (copies, mut result) = (try_each(inputs, |input| widen(input.on_host()?))?, widen(out)?);
    let copies = copies.each_ref().map(|copy| copy.as_deref().map(Slice::Host));
    work(device, copies, SliceMut::Host(&mut result))?;
    out.iter_mut().zip(result).for_each(|(out, value)| *out = cast(half.encode(value)));
    Ok(())
}

fn try_each<A, B, const N: usize>(
    all: [Option<A>; N],
    convert: impl Fn(A) -> Result<B>,
) -> Result<[Option<B>; N]> {
    let mut converted = [const { None }; N];
    for (new, old) in converted.iter_mut().zip(all) {
        *new = old.map(&convert).transpose()?;
    }
    Ok(converted)
}
