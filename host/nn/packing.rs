//! Between a model's tensors, in PyTorch's layouts, and the flat arrays that a device holds.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::plan::{Packing, Place, Plan};
use super::{Model, channels_first, channels_last};
use crate::error::require;
use crate::real::DType;
use crate::{Real, Result, memory};

/// Weights are reordered about this many at a time, which stay in a core's cache.
const WEIGHTS_PER_TASK: usize = 1 << 13;

/// Tensors under their PyTorch keys, such as `0.weight`.
pub type Tensors<T = f64> = BTreeMap<String, Vec<T>>;

impl Place {
    fn key(&self, model: &Model) -> String {
        model.nodes[self.node].key_of(self.role)
    }
}

impl Packing {
    /// One array of `tensors`, or without any, of the model's own. Reordering a dense layer's
    /// weights here, once, is what lets a flatten do nothing.
    pub fn pack<T: Real>(&self, model: &Model, tensors: Option<&Tensors>) -> Result<Vec<T>> {
        let mut flat = memory::zeros(self.len)?;
        for place @ &Place { node, role, ref range, order: (channels, pixels) } in &self.places {
            let values = match tensors {
                Some(tensors) => tensors.get(&place.key(model)).map(Vec::as_slice),
                None => model.nodes[node].tensor(role),
            };
            let values = values.unwrap_or_default();
            require!(
                values.len() == range.len(),
                "`{}` is missing or of another size",
                place.key(model)
            );
            let part = WEIGHTS_PER_TASK.next_multiple_of(channels * pixels);
            let parts = flat[range.clone()].par_chunks_mut(part).zip(values.par_chunks(part));
            parts.try_for_each(|(to, from)| {
                channels_last(from, channels, pixels, T::of).map(|part| to.copy_from_slice(&part))
            })?;
        }
        Ok(flat)
    }

    /// The tensors in such an array, each value converted.
    pub fn unpack<T: Copy, U>(
        &self,
        model: &Model,
        flat: &[T],
        convert: impl Fn(T) -> U,
    ) -> Result<Tensors<U>> {
        require!(flat.len() == self.len, "{} values are not this model's {}", flat.len(), self.len);
        let mut tensors = Tensors::new();
        for place @ Place { range, order: (channels, pixels), .. } in &self.places {
            let values = channels_first(&flat[range.clone()], *channels, *pixels, &convert)?;
            tensors.insert(place.key(model), values);
        }
        Ok(tensors)
    }

    /// Gives `model` the tensors in such an array.
    fn fill<T: Real>(&self, model: &mut Model, flat: &[T]) -> Result<()> {
        for Place { node, role, range, order: (channels, pixels) } in &self.places {
            let values = channels_first(&flat[range.clone()], *channels, *pixels, T::widened)?;
            model.nodes[*node].set(*role, values);
        }
        Ok(())
    }
}

impl Plan {
    /// `outline` with these parameters and buffers.
    pub fn filled<T: Real>(
        &self,
        outline: &Model,
        [parameters, buffers]: [&[T]; 2],
    ) -> Result<Model> {
        let mut model = outline.clone();
        self.parameters.fill(&mut model, parameters)?;
        self.buffers.fill(&mut model, buffers)?;
        model.is_f64 = T::DTYPE == DType::F64;
        Ok(model)
    }
}
