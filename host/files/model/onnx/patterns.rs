//! Finds the layers that exporters spell out as several operators.

use std::collections::HashMap;
use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use super::adaptive_pool;
use super::constant::Constant;
use super::proto::{Attribute, Node};

/// Operators that only this pass makes. No file's own has a space in its name.
pub const SILU: &str = "x * Sigmoid";
/// A layer norm over the attribute `axes`, without weights.
pub const NORMALIZE: &str = "Normalize over";

/// `as_strided`: the elements of the whole batch at the indices in the second input.
pub const AS_STRIDED: &str = "Gather from flat";

/// The value of a small constant.
type ConstantOf<'a> = &'a dyn Fn(&str) -> Option<Constant>;

pub struct Matcher<'a> {
    makers: HashMap<&'a str, &'a Node>,
    constant: ConstantOf<'a>,
}

/// For the last node of each such layer, its index and a node to take its place.
pub fn find(nodes: &[Node], constant: ConstantOf) -> Vec<(usize, Node)> {
    let matcher =
        Matcher { makers: nodes.iter().map(|node| (node.output(), node)).collect(), constant };
    let replacement = |node: &Node| {
        let activation = matcher.gated(node.output()).or_else(|| matcher.gelu(node.output()));
        (activation.map(|(op, x)| made_up(node, op, &[x])))
            .or_else(|| matcher.expanded_gate(node))
            .or_else(|| matcher.as_strided(node))
            .or_else(|| matcher.layer_norm(node))
            .or_else(|| adaptive_pool::recognize(&matcher, node))
    };
    nodes.iter().enumerate().filter_map(|(index, node)| Some((index, replacement(node)?))).collect()
}

/// A node that gives what `last` did.
pub fn made_up(last: &Node, op: &str, inputs: &[&str]) -> Node {
    Node {
        inputs: inputs.iter().map(|&input| input.into()).collect(),
        outputs: vec![last.output().into()],
        name: last.name.clone(),
        op: op.into(),
        ..Node::default()
    }
}

/// Whether a `HardSigmoid` is PyTorch's.
pub fn is_pytorch_hard_sigmoid(node: &Node) -> bool {
    is_near(node.float("alpha", 0.2), 1.0 / 6.0) && node.float("beta", 0.5) == 0.5
}

/// An export in half precision rounds its constants too.
fn is_near(value: f64, wanted: f64) -> bool {
    (value - wanted).abs() < 1e-6 || value == half::f16::from_f64(wanted).to_f64()
}

impl<'a> Matcher<'a> {
    pub fn made_by(&self, name: &str, operator: &str) -> Option<&'a Node> {
        self.makers.get(name).copied().filter(|node| node.operator() == operator)
    }

    /// The inputs of a commutative operator, in both orders.
    fn either(
        &self,
        name: &str,
        operator: &str,
    ) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let pair = self.made_by(name, operator).map(|node| (node.input(0), node.input(1)));
        pair.into_iter().flat_map(|(a, b)| [(a, b), (b, a)])
    }

    pub fn scalar(&self, name: &str) -> Option<f64> {
        <[f64; 1]>::try_from((self.constant)(name)?.values).ok().map(|[only]| only)
    }

    fn is(&self, name: &str, wanted: f64) -> bool {
        self.scalar(name).is_some_and(|value| is_near(value, wanted))
    }

    /// The `x` in `x + constant` or `x · constant`.
    fn beside(&self, name: &str, operator: &str, constant: f64) -> Option<&'a str> {
        self.either(name, operator).find(|(_, other)| self.is(other, constant)).map(|(x, _)| x)
    }

    /// `x · sigmoid(x)` and `x · hardsigmoid(x)`.
    fn gated(&self, name: &str) -> Option<(&'static str, &'a str)> {
        self.either(name, "Mul").find_map(|(x, gate)| {
            let gate = self.makers.get(gate).filter(|gate| gate.input(0) == x)?;
            match gate.operator() {
                "Sigmoid" => Some((SILU, x)),
                "HardSigmoid" if is_pytorch_hard_sigmoid(gate) => Some(("HardSwish", x)),
                _ => None,
            }
        })
    }

    /// `x · gate.expand_as(x)`, as a `Mul` whose third input is the shape.
    fn expanded_gate(&self, node: &Node) -> Option<Node> {
        self.either(node.output(), "Mul").find_map(|(x, gate)| {
            let expand = self
                .made_by(gate, "Expand")
                .filter(|expand| self.makers.contains_key(expand.input(0)))?;
            Some(made_up(node, "Mul", &[x, expand.input(0), expand.input(1)]))
        })
    }

    /// `x · (1 + erf(x / √2)) · ½`, with its factors in any order.
    fn gelu(&self, name: &str) -> Option<(&'static str, &'a str)> {
        let argument = |term: &str| {
            let scaled = self.made_by(self.beside(term, "Add", 1.0)?, "Erf")?.input(0);
            let divided = self.made_by(scaled, "Div").filter(|node| self.is(node.input(1), SQRT_2));
            divided.map(|node| node.input(0)).or_else(|| self.beside(scaled, "Mul", FRAC_1_SQRT_2))
        };
        let products = self.either(name, "Mul");
        let mut triples = products.flat_map(|(a, rest)| {
            self.either(rest, "Mul").flat_map(move |(b, c)| [[a, b, c], [b, a, c], [b, c, a]])
        });
        let [x, ..] =
            triples.find(|&[x, term, half]| argument(term) == Some(x) && self.is(half, 0.5))?;
        Some(("Gelu", x))
    }

    /// PyTorch restores the strides of a global pool's result so, if its input had the channels
    /// last.
    fn as_strided(&self, node: &Node) -> Option<Node> {
        let flat =
            self.made_by(node.input(0), "Reshape").filter(|flat| self.is(flat.input(1), -1.0))?;
        self.made_by(flat.input(0), "ReduceMean")
            .filter(|_| node.operator() == "Gather")
            .map(|mean| made_up(node, AS_STRIDED, &[mean.output(), node.input(1)]))
    }

    /// Those of a `ReduceMean`: an attribute up to opset 17, and then an input.
    pub fn axes(&self, node: &Node) -> Option<Vec<i64>> {
        node.ints("axes").or_else(|| Some((self.constant)(node.input(1))?.ints()))
    }

    /// What a mean is taken of, and over which axes, if it keeps them.
    fn mean(&self, name: &str) -> Option<(&'a str, Vec<i64>)> {
        let node = self.made_by(name, "ReduceMean").filter(|node| node.int("keepdims", 1) == 1)?;
        Some((node.input(0), self.axes(node)?))
    }

    /// `d / √(mean(d²) + ε)`, where `d = x − mean(x)`.
    fn layer_norm(&self, last: &Node) -> Option<Node> {
        let centred = |name: &str| {
            let difference = self.made_by(name, "Sub")?;
            self.mean(difference.input(1)).filter(|(x, _)| *x == difference.input(0))
        };
        let quotient = self.made_by(last.output(), "Div")?;
        let (x, axes) = centred(quotient.input(0))?;
        let mut sum = self.either(self.made_by(quotient.input(1), "Sqrt")?.input(0), "Add");
        let ((square, over), epsilon) =
            sum.find_map(|(mean, epsilon)| self.mean(mean).zip(self.scalar(epsilon)))?;
        let power = self.made_by(square, "Pow").filter(|node| self.is(node.input(1), 2.0));
        let base = power.or_else(|| {
            self.made_by(square, "Mul").filter(|node| node.input(0) == node.input(1))
        })?;
        (centred(base.input(0))? == (x, axes.clone()) && over == axes).then(|| {
            let axes = Attribute { name: "axes".into(), ints: axes, ..Attribute::default() };
            let epsilon =
                Attribute { name: "epsilon".into(), float: epsilon as f32, ..Attribute::default() };
            Node { attributes: vec![axes, epsilon], ..made_up(last, NORMALIZE, &[x]) }
        })
    }
}
