//! Where a network's activations lie, and what flows back to them.
//!
//! In training, each gradient takes the place of activations that the way back has finished with. So a
//! step needs little more memory than its forward pass.

use std::ops::Range;

use super::allocator::Allocator;
use super::plan::{Plan, TensorId};
use super::{Arrival, Flowing, Visit};
use crate::device::{Array, Slice, SliceMut};
use crate::epilogue::Activation;
use crate::{Device, Real, Result};

/// Each tensor's first address, and its length for one sample.
pub struct Places(Vec<(usize, usize)>);

impl Places {
    fn unset(plan: &Plan) -> Self {
        Self(plan.shapes.iter().map(|shape| (0, shape.elements())).collect())
    }

    fn allocate(&mut self, tensor: TensorId, rows: usize, allocator: &mut Allocator) {
        self.0[tensor].0 = allocator.allocate(self.of(tensor, rows).len());
    }

    /// The addresses of a tensor's first `rows` samples.
    pub fn of(&self, tensor: TensorId, rows: usize) -> Range<usize> {
        let (start, len) = self.0[tensor];
        start..start + rows * len
    }
}

/// Every tensor of a plan, in NHWC. The addresses are the array's indices.
pub struct Activations<T: Real> {
    array: Array<T>,
    pub places: Places,
    /// Those that gradients may overwrite once they have passed them.
    is_lent: Vec<bool>,
}

/// For each tensor, what has come back to it.
pub struct Deltas<T: Real> {
    /// For those that do not fit among the activations. Its addresses follow theirs, from `first` on.
    array: Array<T>,
    first: usize,
    pub places: Places,
}

/// The first samples of all the tensors that a launch does not write.
pub struct Unwritten<'a, T: Real> {
    pieces: Vec<(usize, SliceMut<'a, T>)>,
    activations: &'a Places,
    deltas: Option<&'a Places>,
    rows: usize,
}

impl<T: Real> Activations<T> {
    /// Room for `capacity` samples. Relevance needs every tensor, and may go back more than once.
    pub fn new(device: &Device, plan: &Plan, capacity: usize, flowing: Flowing) -> Result<Self> {
        // A plain addend is read only on the way forward.
        let mut last_readers = vec![None; plan.shapes.len()];
        for (index, step) in plan.steps.iter().enumerate().filter(|_| flowing == Flowing::Gradient)
        {
            let is_plain = |&tensor: &TensorId| {
                tensor > 0 && plan.steps[tensor - 1].activation == Activation::Identity
            };
            if let Some(tensor) = step.addend.filter(is_plain) {
                last_readers[tensor] = Some(index);
            }
        }
        plan.steps
            .iter()
            .flat_map(|step| &step.inputs)
            .for_each(|&input| last_readers[input] = None);

        let (mut places, mut allocator) = (Places::unset(plan), Allocator::after(0));
        (0..2).for_each(|tensor| places.allocate(tensor, capacity, &mut allocator));
        for (index, step) in plan.steps.iter().enumerate() {
            // A step's launch may write the next step's tensor too.
            if index + 2 <= plan.output() {
                places.allocate(index + 2, capacity, &mut allocator);
            }
            if let Some(addend) = step.addend.filter(|&addend| last_readers[addend] == Some(index))
            {
                allocator.release(places.of(addend, capacity));
            }
        }
        let is_lent = (0..=plan.output()).map(|tensor| {
            flowing == Flowing::Gradient && last_readers[tensor].is_none() && tensor < plan.output()
        });
        Ok(Self {
            array: device.zeros_in_precision(allocator.end)?,
            is_lent: is_lent.collect(),
            places,
        })
    }

    pub fn get(&self, tensor: TensorId, rows: usize) -> Slice<'_, T> {
        self.array.all().part(self.places.of(tensor, rows))
    }

    pub fn get_mut(&mut self, tensor: TensorId, rows: usize) -> SliceMut<'_, T> {
        self.array.all_mut().part(self.places.of(tensor, rows))
    }

    /// Lends the addresses in `targets` for writing, and all others for reading.
    pub fn split<'a, const N: usize>(
        &'a mut self,
        deltas: Option<&'a mut Deltas<T>>,
        rows: usize,
        targets: [Range<usize>; N],
    ) -> (Unwritten<'a, T>, [SliceMut<'a, T>; N]) {
        let mut pieces = vec![(0, self.array.all_mut())];
        let deltas = deltas.map(|Deltas { array, first, places }| {
            pieces.push((*first, array.all_mut()));
            &*places
        });
        let mut rest = Unwritten { pieces, activations: &self.places, deltas, rows };
        let targets = targets.map(|target| rest.take(target));
        (rest, targets)
    }
}

impl<'a, T: Real> Unwritten<'a, T> {
    fn piece_with(&self, range: &Range<usize>) -> usize {
        let holds = |(start, piece): &(usize, SliceMut<T>)| {
            *start <= range.start && range.end <= start + piece.len()
        };
        self.pieces.iter().position(holds).expect("the tensors of one launch lie apart")
    }

    fn take(&mut self, range: Range<usize>) -> SliceMut<'a, T> {
        let (start, piece) = self.pieces.swap_remove(self.piece_with(&range));
        let (before, rest) = piece.split_at(range.start - start);
        let (taken, after) = rest.split_at(range.len());
        self.pieces.extend([(start, before), (range.end, after)]);
        taken
    }

    fn get(&self, range: Range<usize>) -> Slice<'_, T> {
        let (start, piece) = &self.pieces[self.piece_with(&range)];
        piece.as_slice().part(range.start - start..range.end - start)
    }

    pub fn activation(&self, tensor: TensorId) -> Slice<'_, T> {
        self.get(self.activations.of(tensor, self.rows))
    }

    pub fn delta(&self, tensor: TensorId) -> Slice<'_, T> {
        self.get(self.deltas.expect("they were lent too").of(tensor, self.rows))
    }
}

impl<T: Real> Deltas<T> {
    /// Room for a walk over `capacity` samples.
    pub fn new(
        device: &Device,
        plan: &Plan,
        activations: &Activations<T>,
        walk: &[&Visit],
        capacity: usize,
    ) -> Result<Self> {
        // A tensor whose gradient is another's has no place of its own.
        let mut owners = Vec::from_iter(0..plan.shapes.len());
        let mut last_readers = vec![None; plan.shapes.len()];
        for visit in walk {
            if let Some(tensor) = visit.shared_with {
                owners[tensor] = owners[visit.step + 1];
            }
            visit.sources().for_each(|tensor| last_readers[owners[tensor]] = Some(visit.step));
        }

        let mut allocator = Allocator::after(activations.array.len());
        let (first, mut places) = (allocator.end, Places::unset(plan));
        places.allocate(plan.output(), capacity, &mut allocator);
        for visit in walk {
            if activations.is_lent[visit.step + 1] {
                allocator.release(activations.places.of(visit.step + 1, capacity));
            }
            for arrival in visit.arrivals().filter(|arrival| !arrival.accumulate) {
                places.allocate(arrival.tensor, capacity, &mut allocator);
            }
            if let Some(tensor) = visit.shared_with {
                places.0[tensor] = places.0[visit.step + 1];
            }
            for owner in visit.sources().map(|tensor| owners[tensor]) {
                if last_readers[owner].take_if(|step| *step == visit.step).is_some() {
                    allocator.release(places.of(owner, capacity));
                }
            }
        }
        Ok(Self { array: device.zeros_in_precision(allocator.end - first)?, first, places })
    }

    /// In a network made for relevance, every delta lies in this array.
    fn indices(&self, tensor: TensorId, rows: usize) -> Range<usize> {
        let Range { start, end } = self.places.of(tensor, rows);
        start - self.first..end - self.first
    }

    pub fn get(&self, tensor: TensorId, rows: usize) -> Slice<'_, T> {
        self.array.all().part(self.indices(tensor, rows))
    }

    pub fn get_mut(&mut self, tensor: TensorId, rows: usize) -> SliceMut<'_, T> {
        let indices = self.indices(tensor, rows);
        self.array.all_mut().part(indices)
    }

    /// What a visit passes on, and one of the tensors that it goes to.
    pub fn pair(&mut self, visit: &Visit, to: Arrival, rows: usize) -> [SliceMut<'_, T>; 2] {
        let ranges = [visit.step + 1, to.tensor].map(|tensor| self.places.of(tensor, rows));
        let pieces = vec![(self.first, self.array.all_mut())];
        let mut all = Unwritten { pieces, activations: &self.places, deltas: None, rows };
        ranges.map(|range| all.take(range))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nn::{Model, Shape};

    /// The limits are the bytes of PyTorch's tensors at the peak of a step with momentum.
    #[test]
    fn a_step_at_batch_64_needs_less_than_pytorch_s() {
        for (name, limit) in [("resnet18", 1.75e9), ("resnet50", 5.99e9), ("mobilenet-v2", 3.91e9)]
        {
            let model = Model::preset(name, Shape::new(3, 224, 224), 1000).unwrap();
            let (cpu, plan) = (&Device::cpu(), &Plan::new(&model, Flowing::Gradient).unwrap());
            let (activations, walk) = (
                Activations::<f32>::new(cpu, plan, 1, Flowing::Gradient).unwrap(),
                plan.fused_walk_back(1),
            );
            let deltas = Deltas::new(cpu, plan, &activations, &Vec::from_iter(&walk), 1).unwrap();
            let saved: usize = plan.steps.iter().map(|step| step.saved_len(64)).sum();
            let tensors = 64 * (activations.array.len() + deltas.array.len()) + saved;
            let bytes = 4.0 * (tensors + 3 * plan.parameters.len) as f64;
            println!("{name}: {bytes:e}");
            assert!(bytes < limit, "{name} needs {bytes:e} bytes");
        }
    }
}
