//! The parts of ONNX's protobuf messages that a classifier needs. Other fields are skipped.

use prost::Message;
use prost::bytes::Bytes;

use crate::files::{Parsed, refuse};

#[derive(Message)]
pub struct File {
    /// A [`Graph`].
    #[prost(bytes = "bytes", tag = "7")]
    pub graph: Bytes,
    #[prost(message, repeated, tag = "8")]
    pub opsets: Vec<Opset>,
}

#[derive(Message)]
pub struct Opset {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<Tensor>,
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<ValueInfo>,
}

/// Counts the entries of a [`Graph`] without storing them.
#[derive(Message)]
pub struct GraphCounts {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<()>,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<()>,
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<()>,
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<()>,
}

#[derive(Message)]
pub struct Node {
    #[prost(string, repeated, tag = "1")]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub outputs: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub op: String,
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = "7")]
    pub domain: String,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, tag = "2")]
    pub float: f32,
    #[prost(int64, tag = "3")]
    pub int: i64,
    #[prost(bytes = "bytes", tag = "4")]
    pub text: Bytes,
    #[prost(message, optional, boxed, tag = "5")]
    pub tensor: Option<Box<Tensor>>,
    #[prost(float, repeated, tag = "7")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = "8")]
    pub ints: Vec<i64>,
}

#[derive(Message)]
pub struct Tensor {
    #[prost(int64, repeated, tag = "1")]
    pub dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(float, repeated, tag = "4")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = "5")]
    pub narrow_ints: Vec<i64>,
    #[prost(int64, repeated, tag = "7")]
    pub ints: Vec<i64>,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "9")]
    pub raw: Bytes,
    #[prost(double, repeated, tag = "10")]
    pub doubles: Vec<f64>,
    #[prost(message, repeated, tag = "13")]
    pub external: Vec<Entry>,
}

#[derive(Message)]
pub struct Entry {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub struct ValueInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub kind: Option<Type>,
}

#[derive(Message)]
pub struct Type {
    #[prost(message, optional, tag = "1")]
    pub tensor: Option<TensorType>,
}

#[derive(Message)]
pub struct TensorType {
    #[prost(int32, tag = "1")]
    pub data_type: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<Dimensions>,
}

#[derive(Message)]
pub struct Dimensions {
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<Dimension>,
}

#[derive(Message)]
pub struct Dimension {
    /// Zero if it has a name instead.
    #[prost(int64, tag = "1")]
    pub size: i64,
}

impl Tensor {
    /// The elements that its shape claims, or `usize::MAX` if there are more.
    pub fn len(&self) -> usize {
        self.dims.iter().fold(1, |len, &size| len.saturating_mul(size as usize))
    }
}

impl Node {
    /// The operator, unless it is from another domain than ONNX's own.
    pub fn operator(&self) -> &str {
        if matches!(&self.domain[..], "" | "ai.onnx") { &self.op } else { "" }
    }

    /// The name of an input; empty if it is left out.
    pub fn input(&self, index: usize) -> &str {
        self.inputs.get(index).map_or("", String::as_str)
    }

    /// The inputs whose values it reads, and not just their shape or their type.
    pub fn value_inputs(&self) -> &[String] {
        match self.operator() {
            "Shape" => &[],
            "CastLike" => &self.inputs[..self.inputs.len().min(1)],
            _ => &self.inputs,
        }
    }

    pub fn output(&self) -> &str {
        self.outputs.first().map_or("", String::as_str)
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.int)
    }

    /// As it was written: 1e-5, and not the `f32` nearest to that.
    pub fn float(&self, name: &str, default: f64) -> f64 {
        self.attribute(name).map_or(default, |attribute| shortest(attribute.float))
    }

    pub fn ints(&self, name: &str) -> Option<Vec<i64>> {
        self.attribute(name).map(|attribute| attribute.ints.clone())
    }

    pub fn text(&self, name: &str) -> &[u8] {
        self.attribute(name).map_or(&[], |attribute| &attribute.text)
    }

    /// `N` sizes, each `default` if the attribute is absent.
    pub fn sizes<const N: usize>(&self, name: &str, default: usize) -> Parsed<[usize; N]> {
        let Some(all) = self.ints(name) else { return Ok([default; N]) };
        match <[i64; N]>::try_from(&all[..]) {
            Ok(all) if all.iter().all(|&size| size >= 0) => Ok(all.map(|size| size as usize)),
            _ => refuse!("`{name}` is not {N} sizes, as an image needs"),
        }
    }
}

/// The number with the fewest digits that rounds to `value`.
pub fn shortest(value: f32) -> f64 {
    value.to_string().parse().unwrap_or(value.into())
}
