//! Tensors that are known before any sample is: weights, and the arithmetic on shapes.

use super::proto::Node;
use crate::files::{Parsed, refuse};
use crate::memory;

/// The operators that are worked out on constants.
const OPERATORS: &str = "Add Cast CastLike Ceil Clip Concat Constant ConstantOfShape Div Expand \
                         Floor Gather Identity Max Min Mul Neg Range Reshape Slice Sqrt Squeeze \
                         Sub Transpose Unsqueeze";

pub fn is_known(operator: &str) -> bool {
    OPERATORS.split(' ').any(|known| known == operator)
}

/// The most elements in a constant that is larger than those it is made from.
const MAX_GROWN: usize = 1 << 21;

pub const MAX_RANK: usize = 8;

#[derive(Clone)]
pub struct Constant {
    pub dims: Vec<usize>,
    pub values: Vec<f64>,
    pub is_integer: bool,
}

impl Constant {
    pub fn list(values: Vec<f64>, is_integer: bool) -> Self {
        Self { dims: vec![values.len()], values, is_integer }
    }

    pub fn ints(&self) -> Vec<i64> {
        self.values.iter().map(|&value| value as i64).collect()
    }

    /// A constant of shape `dims`, whose values are this one's at `start + Σ index · step`.
    fn strided(&self, dims: Vec<usize>, start: isize, steps: &[isize]) -> Parsed<Self> {
        let len = checked_len(&dims, self.values.len())?;
        let value = |mut index: usize| {
            let mut at = start;
            for (&size, &step) in dims.iter().zip(steps).rev() {
                (at, index) = (at + (index % size) as isize * step, index / size);
            }
            self.values[at as usize]
        };
        Ok(Self { values: memory::collect((0..len).map(value))?, dims, ..*self })
    }

    fn mapped(mut self, function: &dyn Fn(f64) -> f64) -> Self {
        self.values.iter_mut().for_each(|value| *value = function(*value));
        self
    }

    pub fn cast(self, is_integer: bool) -> Self {
        let cast = Self { is_integer, ..self };
        if is_integer { cast.mapped(&f64::trunc) } else { cast }
    }

    fn steps(&self) -> Vec<isize> {
        (1..=self.dims.len()).map(|next| count(&self.dims[next..]) as isize).collect()
    }

    pub fn transposed(&self, order: &[usize]) -> Parsed<Self> {
        let steps = self.steps();
        let steps = Vec::from_iter(order.iter().map(|&axis| steps[axis]));
        self.strided(order.iter().map(|&axis| self.dims[axis]).collect(), 0, &steps)
    }

    /// Repeated along the axes that it lacks, or on which it has one element.
    pub fn broadcast(&self, dims: &[usize]) -> Parsed<Self> {
        let unfit = || format!("the shape {:?} does not broadcast to {dims:?}", self.dims);
        let mut steps = vec![0; dims.len().checked_sub(self.dims.len()).ok_or_else(unfit)?];
        for (&size, step) in self.dims.iter().zip(self.steps()) {
            if size != 1 && size != dims[steps.len()] {
                return Err(unfit().into());
            }
            steps.push(if size == 1 { 0 } else { step });
        }
        self.strided(dims.to_vec(), 0, &steps)
    }
}

/// The elements of a shape, or `usize::MAX` if there are more.
pub fn count(dims: &[usize]) -> usize {
    dims.iter().fold(1, |count, &size| count.saturating_mul(size))
}

/// As [`count`], as if no axis were empty.
pub fn span(dims: &[usize]) -> usize {
    dims.iter().fold(1, |span, &size| span.saturating_mul(size.max(1)))
}

/// The shape that two broadcast to, if they do.
fn joined(a: &[usize], b: &[usize]) -> Vec<usize> {
    let size = |dims: &[usize], from_end| {
        dims.iter().rev().nth(from_end).copied().filter(|&size| size != 1)
    };
    (0..a.len().max(b.len())).rev().map(|at| size(a, at).or(size(b, at)).unwrap_or(1)).collect()
}

fn checked_len(dims: &[usize], source_len: usize) -> Parsed<usize> {
    let most = source_len.max(MAX_GROWN);
    if dims.len() > MAX_RANK || span(dims) > most {
        refuse!("a constant of shape {:?} is past the limit", &dims[..dims.len().min(MAX_RANK)]);
    }
    Ok(count(dims))
}

/// An index that may count from the end.
pub fn position(index: i64, len: usize) -> Parsed<usize> {
    let position =
        usize::try_from(if index < 0 { index.saturating_add(len as i64) } else { index });
    Ok(position
        .ok()
        .filter(|&at| at < len)
        .ok_or_else(|| format!("the index {index} is not among {len}"))?)
}

/// The order of axes that a `Transpose` gives.
pub fn permutation(node: &Node, rank: usize) -> Parsed<Vec<usize>> {
    let order = node.ints("perm").unwrap_or_else(|| (0..rank as i64).rev().collect());
    if order.len() != rank || !(0..rank as i64).all(|axis| order.contains(&axis)) {
        refuse!("`perm` is no order of {rank} axes");
    }
    Ok(order.into_iter().map(|axis| axis as usize).collect())
}

/// The shape that a `Reshape`, `Flatten`, `Squeeze` or `Unsqueeze` makes of `dims`. `given` is its
/// second input.
pub fn reshaped(node: &Node, dims: &[usize], given: Option<&Constant>) -> Parsed<Vec<usize>> {
    let given = given.map(Constant::ints).or_else(|| node.ints("axes"));
    if given.as_ref().is_some_and(|given| given.len() > MAX_RANK) {
        refuse!("it is past the limit of {MAX_RANK} axes");
    }
    let positions = |axes: &[i64], rank| {
        axes.iter().map(|&axis| position(axis, rank)).collect::<Parsed<Vec<_>>>()
    };
    let new = match (node.operator(), given) {
        ("Flatten", _) => {
            let axis = node.int("axis", 1);
            let axis =
                if axis == dims.len() as i64 { dims.len() } else { position(axis, dims.len())? };
            vec![count(&dims[..axis]), count(&dims[axis..])]
        }
        ("Squeeze", None) => dims.iter().copied().filter(|&size| size != 1).collect(),
        ("Squeeze", Some(axes)) => {
            let axes = positions(&axes, dims.len())?;
            (0..dims.len()).filter(|axis| !axes.contains(axis)).map(|axis| dims[axis]).collect()
        }
        ("Unsqueeze", Some(axes)) => {
            let (rank, mut old) = (dims.len() + axes.len(), dims.iter().copied());
            let axes = positions(&axes, rank)?;
            (0..rank)
                .map(|axis| if axes.contains(&axis) { 1 } else { old.next().unwrap_or(0) })
                .collect()
        }
        (_, Some(sizes)) => {
            let size = |(axis, &size): (usize, &i64)| match size {
                0 if node.int("allowzero", 0) == 0 => dims.get(axis).copied().unwrap_or(0),
                _ => size.unsigned_abs() as usize,
            };
            let mut new = Vec::from_iter(sizes.iter().enumerate().map(size));
            if let Some(open) = sizes.iter().position(|&size| size == -1) {
                new[open] = count(dims) / count(&new).max(1);
            }
            new
        }
        (_, None) => refuse!("it lacks its second input"),
    };
    if count(&new) != count(dims) || span(&new) > span(dims) || new.len() > MAX_RANK {
        refuse!("it cannot turn the shape {dims:?} into {new:?}");
    }
    Ok(new)
}

/// For each axis of `dims`, the first index, the count and the step that a `Slice` takes. `given`
/// are its starts, ends, axes and steps.
pub fn sliced(dims: &[usize], given: &[Option<Constant>]) -> Parsed<Vec<(usize, usize, isize)>> {
    let list = |index: usize| given.get(index).and_then(Option::as_ref).map(Constant::ints);
    let (starts, ends) = list(0).zip(list(1)).ok_or("it lacks its starts or its ends")?;
    let axes = list(2).unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = list(3).unwrap_or_else(|| vec![1; starts.len()]);
    let mut ranges = Vec::from_iter(dims.iter().map(|&size| (0, size, 1)));
    for (((start, end), axis), step) in starts.into_iter().zip(ends).zip(axes).zip(steps) {
        let axis = position(axis, dims.len())?;
        let (size, back) = (dims[axis] as i64, i64::from(step < 0));
        let step = Some(step.clamp(-size - 1, size + 1))
            .filter(|&step| step != 0)
            .ok_or("a step is zero")?;
        let [start, end] =
            [start, end].map(|at| if at < 0 { at + size } else { at }.clamp(-back, size - back));
        let len =
            ((end - start) * step.signum()).max(0).unsigned_abs().div_ceil(step.unsigned_abs());
        ranges[axis] = (start.max(0) as usize, len as usize, step as isize);
    }
    Ok(ranges)
}

/// What an operator makes of constant inputs. `fill` is a `ConstantOfShape`'s value.
pub fn evaluate(
    node: &Node,
    inputs: Vec<Option<Constant>>,
    fill: Option<Constant>,
) -> Parsed<Constant> {
    let mut inputs = inputs.into_iter();
    let mut first = inputs.next().flatten().ok_or("it lacks its input")?;
    let rest = Vec::from_iter(inputs);
    let second = rest.first().and_then(Option::as_ref);
    let scalar = |index: usize| rest.get(index)?.as_ref()?.values.first().copied();
    let rank = first.dims.len();
    Ok(match (node.operator(), second) {
        ("Identity", _) => first,
        ("ConstantOfShape", _) => {
            let dims = Vec::from_iter(first.values.iter().map(|&size| size as usize));
            let fill = fill
                .filter(|fill| fill.values.len() == 1)
                .unwrap_or(Constant::list(vec![0.0], false));
            Constant { dims: vec![], ..fill }.broadcast(&dims)?
        }
        ("Reshape" | "Squeeze" | "Unsqueeze", _) => {
            Constant { dims: reshaped(node, &first.dims, second)?, ..first }
        }
        ("Transpose", _) => first.transposed(&permutation(node, rank)?)?,
        ("Slice", _) => {
            let (ranges, steps) = (sliced(&first.dims, &rest)?, first.steps());
            let start =
                ranges.iter().zip(&steps).map(|(range, step)| range.0 as isize * step).sum();
            let steps =
                Vec::from_iter(ranges.iter().zip(&steps).map(|(range, step)| range.2 * step));
            first.strided(ranges.iter().map(|range| range.1).collect(), start, &steps)?
        }
        ("Gather", Some(indices)) if rank == 1 => {
            let value = |index| position(index, first.values.len()).map(|at| first.values[at]);
            let values = indices.ints().into_iter().map(value).collect::<Parsed<_>>()?;
            Constant { dims: indices.dims.clone(), values, ..first }
        }
        ("Concat", _) if rank == 1 && rest.iter().flatten().all(|other| other.dims.len() == 1) => {
            first.values.extend(rest.iter().flatten().flat_map(|other| &other.values));
            checked_len(&[first.values.len()], 0)?;
            Constant::list(first.values, first.is_integer)
        }
        ("Ceil", _) => first.mapped(&f64::ceil),
        ("Floor", _) => first.mapped(&f64::floor),
        ("Neg", _) => first.mapped(&|value| -value),
        ("Sqrt", _) => first.mapped(&f64::sqrt),
        ("Clip", _) => {
            let [low, high] = [(0, f64::NEG_INFINITY), (1, f64::INFINITY)]
                .map(|(at, open)| scalar(at).unwrap_or(open));
            first.mapped(&|value| value.max(low).min(high))
        }
        ("Range", _) if first.values.len() == 1 => {
            let (start, (end, step)) =
                (first.values[0], scalar(0).zip(scalar(1)).ok_or("it lacks an input")?);
            let len = checked_len(&[((end - start) / step).ceil() as usize], 0)?;
            Constant::list((0..len).map(|at| start + at as f64 * step).collect(), first.is_integer)
        }
        ("Expand", Some(sizes)) => {
            let sizes = Vec::from_iter(sizes.values.iter().map(|&size| size as usize));
            first.broadcast(&joined(&first.dims, &sizes))?
        }
        (operator @ ("Add" | "Sub" | "Mul" | "Div" | "Max" | "Min"), Some(second))
            if rest.len() == 1 =>
        {
            let dims = joined(&first.dims, &second.dims);
            let (mut result, second) = (first.broadcast(&dims)?, second.broadcast(&dims)?);
            for (a, b) in result.values.iter_mut().zip(second.values) {
                *a = match operator {
                    "Add" => *a + b,
                    "Sub" => *a - b,
                    "Mul" => *a * b,
                    "Max" => a.max(b),
                    "Min" => a.min(b),
                    _ if first.is_integer => (*a / b).trunc(),
                    _ => *a / b,
                };
            }
            result
        }
        _ => refuse!("it is not supported on such constants"),
    })
}
