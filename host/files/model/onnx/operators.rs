//! What each ONNX operator becomes, when it works on the samples.

use super::adaptive_pool::{self, ADAPTIVE_POOL};
use super::constant::{Constant, count, permutation, position, reshaped, sliced};
use super::importer::Importer;
use super::patterns::{AS_STRIDED, NORMALIZE, SILU, is_pytorch_hard_sigmoid};
use super::proto::Node;
use super::view::{Axis, IMAGE, View};
use crate::files::{Parsed, refuse};
use crate::geometry::{MAX_EXTENT, PoolKind};
use crate::nn::{
    BatchNorm, ChannelMap, ChannelSlice, Convolution, Extent, Layer, LayerNorm, Nonlinearity,
    Padding, Pooling, Role, Scale, Window,
};
use crate::operands::Function;

type Operator = fn(&mut Importer, &Node) -> Parsed<View>;

pub fn named(name: &str) -> Option<Operator> {
    Some(match name {
        ADAPTIVE_POOL => adaptive_pool::import,
        "Add" | "Sub" | "Mul" | "Div" => arithmetic,
        "AveragePool" | "MaxPool" => pool,
        "BatchNormalization" => batch_norm,
        "Cast" | "CastLike" | "Dropout" | "Identity" => identity,
        "Clip" | "Gelu" | "HardSigmoid" | "HardSwish" | "LeakyRelu" | "Relu" | "Sigmoid"
        | "Tanh" | SILU => activation,
        "Concat" => concat,
        "Conv" => conv,
        "Flatten" | "Reshape" | "Squeeze" | "Unsqueeze" | AS_STRIDED => reshape,
        "Gather" | "Slice" => slice,
        "Gemm" | "MatMul" => dense,
        "GlobalAveragePool" | "GlobalMaxPool" | "ReduceMax" | "ReduceMean" => global_pool,
        "LayerNormalization" | NORMALIZE => layer_norm,
        "Pad" => pad,
        "Transpose" => transpose,
        _ => return None,
    })
}

fn identity(importer: &mut Importer, node: &Node) -> Parsed<View> {
    if matches!(node.operator(), "Cast" | "CastLike")
        && importer.constants.casts_to_integer(node)?
    {
        refuse!("the samples cannot be cast to whole numbers");
    }
    if importer.constants.optional(node.input(2))?.is_some_and(|training| training.values != [0.0])
    {
        refuse!("it was exported in training mode; call eval() on the model first");
    }
    importer.view(node.input(0))
}

fn activation(importer: &mut Importer, node: &Node) -> Parsed<View> {
    let function = match node.operator() {
        "Clip" => {
            let bounds = importer.constants.inputs(node, 1)?;
            let bound = |index: usize| Some(&bounds.get(index)?.as_ref()?.values[..]);
            match (bound(0), bound(1)) {
                (Some([0.0]), Some([6.0])) => Function::Relu6,
                (Some([0.0]), None) => Function::Relu,
                _ => refuse!("it is supported only from 0 to 6, or from 0 up"),
            }
        }
        "Gelu" if node.text("approximate") == b"tanh" => Function::GeluTanh,
        "Gelu" => Function::Gelu,
        "HardSigmoid" if is_pytorch_hard_sigmoid(node) => Function::HardSigmoid,
        "HardSigmoid" => {
            refuse!("it is supported only with PyTorch's alpha of 1/6 and beta of 1/2")
        }
        "HardSwish" => Function::HardSwish,
        "LeakyRelu" => Function::LeakyRelu,
        "Relu" => Function::Relu,
        "Sigmoid" => Function::Sigmoid,
        "Tanh" => Function::Tanh,
        _ => Function::Silu,
    };
    let slope = if function == Function::LeakyRelu { node.float("alpha", 0.01) } else { 0.0 };
    let x = importer.view(node.input(0))?;
    importer.push(node, Layer::Activation(Nonlinearity { function, slope }), &[&x], &x.axes)
}

/// The window of a convolution or a pool, with its own padding.
fn window(node: &Node, size: [usize; 2], x: &View) -> Parsed<Window> {
    x.require(&IMAGE)?;
    let (stride, dilation) = (node.sizes("strides", 1)?, node.sizes("dilations", 1)?);
    let window = Window { size, stride, dilation, padding: Padding::SameUpper };
    let [top, left, bottom, right] = node.sizes("pads", 0)?;
    let zeros = match node.text("auto_pad") {
        b"" | b"NOTSET" => [[top, bottom], [left, right]],
        b"VALID" => [[0; 2]; 2],
        _ if x.zeros != [[0; 2]; 2] => refuse!("`auto_pad` cannot follow a Pad"),
        b"SAME_UPPER" => window.zeros(x.shape),
        b"SAME_LOWER" => window.zeros(x.shape).map(|[before, after]| [after, before]),
        _ => refuse!("`auto_pad` is unknown"),
    };
    let total =
        [0, 1].map(|axis| [0, 1].map(|side| zeros[axis][side].saturating_add(x.zeros[axis][side])));
    Ok(Window { padding: Padding::of(total), ..window })
}

/// Gives the layer that makes `y` its weight, which must have the shape that the layer needs.
fn set_weight(importer: &mut Importer, y: &View, role: Role, tensor: Constant) -> Parsed<()> {
    let node = importer.maker(y);
    let needed = node.tensor_shape(role).unwrap_or_default();
    if tensor.dims != needed {
        refuse!("its {} has the shape {:?}, but needs {needed:?}", role.name(), tensor.dims);
    }
    node.set(role, tensor.values);
    Ok(())
}

fn conv(importer: &mut Importer, node: &Node) -> Parsed<View> {
    let (x, weight) =
        (importer.padded_view(node.input(0))?, importer.constants.get(node.input(1))?);
    let [outputs, _, height, width] = weight.dims[..] else {
        refuse!("only filters with two axes are supported")
    };
    // An exporter may make up zeros for a filter that has no bias.
    let is_named = importer.constants.is_named(node.input(2));
    let bias = importer.constants.optional(node.input(2))?;
    let bias = bias.filter(|bias| is_named || bias.values.iter().any(|&value| value != 0.0));
    let conv = Convolution::new(
        outputs,
        node.int("group", 1).try_into()?,
        window(node, [height, width], &x)?,
    );
    let y = importer.push(
        node,
        Layer::Conv(Convolution { has_bias: bias.is_some(), ..conv }),
        &[&x],
        &IMAGE.map(Some),
    )?;
    set_weight(importer, &y, Role::Weight, weight)?;
    bias.map_or(Ok(()), |bias| set_weight(importer, &y, Role::Bias, bias))?;
    Ok(y)
}

/// A dense layer or, on each pixel of an image that has its channels last, a 1×1 convolution.
fn dense(importer: &mut Importer, node: &Node) -> Parsed<View> {
    let (x, mut weight) = (importer.view(node.input(0))?, importer.constants.get(node.input(1))?);
    if weight.dims.len() != 2 || node.int("transA", 0) != 0 {
        refuse!("it is supported only as the samples times a matrix");
    }
    let axes = x.with_channels_at(x.rank() - 1)?;
    if node.int("transB", 0) == 0 {
        weight = weight.transposed(&[1, 0])?;
    }
    let (alpha, beta, outputs) =
        (node.float("alpha", 1.0), node.float("beta", 1.0), weight.dims[0]);
    weight.values.iter_mut().for_each(|value| *value *= alpha);
    let mut layer = Layer::dense(outputs);
    if x.rank() > 2 && !importer.model.is_vector(x.value) {
        layer = Layer::Conv(Convolution::new(outputs, 1, Window::square(1, 1, 0)));
        weight.dims.extend([1, 1]);
    }
    let y = importer.push(node, layer, &[&x], &axes)?;
    set_weight(importer, &y, Role::Weight, weight)?;
    if let Some(bias) = importer.constants.optional(node.input(2))? {
        importer.maker(&y).bias =
            Some(per_channel(bias, &y)?.iter().map(|value| beta * value).collect());
    }
    Ok(y)
}

fn pool(importer: &mut Importer, node: &Node) -> Parsed<View> {
    let is_max = node.operator() == "MaxPool";
    let x =
        if is_max { importer.view(node.input(0))? } else { importer.padded_view(node.input(0))? };
    let window = window(node, node.sizes("kernel_shape", 0)?, &x)?;
    let rounds_up =
        node.int("ceil_mode", 0) != 0 && matches!(node.text("auto_pad"), b"" | b"NOTSET");
    let (counts_own, follows_pad) = (node.int("count_include_pad", 0) != 0, x.zeros != [[0; 2]; 2]);
    if window.dilation != [1; 2] {
        refuse!("dilated pools are not supported");
    }
    if follows_pad && (rounds_up || !counts_own && window.padding != Padding::of(x.zeros)) {
        refuse!("after a Pad, it can neither round up nor leave out padding of its own");
    }
    let counts_padding =
        is_max || counts_own || follows_pad || window.padding == Padding::Each([0; 2]);
    let kind = if is_max { PoolKind::Max } else { PoolKind::Average };
    let pool = Pooling { kind, extent: Extent::Sliding { window, rounds_up, counts_padding } };
    importer.push(node, Layer::Pool(pool), &[&x], &IMAGE.map(Some))
}

/// The positions of the axes that a node lists, in an attribute or in its second input.
fn listed_axes(importer: &Importer, node: &Node, rank: usize) -> Parsed<Vec<usize>> {
    let axes = importer.constants.optional(node.input(1))?.map(|axes| axes.ints());
    axes.or(node.ints("axes"))
        .unwrap_or_default()
        .into_iter()
        .map(|axis| position(axis, rank))
        .collect()
}

/// Whether the axes at these positions are all of a view's that are `wanted`, and no others.
fn covers(x: &View, positions: &[usize], wanted: &[Axis]) -> bool {
    let agrees = |(axis, position): (&Option<Axis>, usize)| {
        axis.is_none_or(|axis| wanted.contains(&axis) == positions.contains(&position))
    };
    !positions.is_empty() && !positions.contains(&0) && x.axes.iter().zip(1..).all(agrees)
}

fn global_pool(importer: &mut Importer, node: &Node) -> Parsed<View> {
    let x = importer.view(node.input(0))?;
    let positions = match node.operator() {
        "ReduceMax" | "ReduceMean" => listed_axes(importer, node, x.rank())?,
        _ => (2..x.rank()).collect(),
    };
    let reduced =
        Vec::from_iter([Axis::Height, Axis::Width, Axis::Pixels].into_iter().filter(|&axis| {
            (1..x.rank()).any(|at| x.axes[at - 1] == Some(axis) && positions.contains(&at))
        }));
    if !covers(&x, &positions, &reduced) {
        refuse!("it is supported only over the height and the width");
    }
    let is_kept = |position: &usize| node.int("keepdims", 1) != 0 || !positions.contains(position);
    let axes = Vec::from_iter((1..x.rank()).filter(is_kept).map(|position| x.axes[position - 1]));
    let sides = [(Axis::Height, x.shape.height), (Axis::Width, x.shape.width)];
    let is_reduced = |axis| reduced.contains(&axis) || reduced == [Axis::Pixels];
    let size = sides.map(|(axis, side)| if is_reduced(axis) { side } else { 1 });
    let pool = match node.operator() {
        _ if importer.model.is_vector(x.value) => return Ok(View { axes, ..x }),
        "GlobalMaxPool" | "ReduceMax" => Pooling::max(Window { size, ..Window::square(1, 1, 0) }),
        _ => {
            let extent = Extent::Adaptive([0, 1].map(|axis| sides[axis].1 / size[axis]));
            Pooling { kind: PoolKind::Average, extent }
        }
    };
    importer.push(node, Layer::Pool(pool), &[&x], &axes)
}

fn batch_norm(importer: &mut Importer, node: &Node) -> Parsed<View> {
    if node.int("training_mode", 0) != 0 || node.outputs.len() > 1 {
        refuse!("it was exported in training mode; call eval() on the model first");
    }
    let x = importer.view(node.input(0))?;
    x.with_channels_at(1)?;
    let momentum = super::proto::shortest((1.0 - node.float("momentum", 0.9)) as f32);
    let norm = BatchNorm { epsilon: node.float("epsilon", 1e-5), momentum };
    let y = importer.push(node, Layer::BatchNorm(norm), &[&x], &x.axes)?;
    for (role, index) in Role::ALL.into_iter().zip(1..) {
        let tensor = importer.constants.get(node.input(index))?;
        set_weight(importer, &y, role, tensor)?;
    }
    Ok(y)
}

fn layer_norm(importer: &mut Importer, node: &Node) -> Parsed<View> {
    let x = importer.view(node.input(0))?;
    let positions = match node.operator() {
        NORMALIZE => listed_axes(importer, node, x.rank())?,
        _ => (position(node.int("axis", -1), x.rank())?..x.rank()).collect(),
    };
    if !covers(&x, &positions, &[Axis::Channels]) {
        refuse!("it is supported only over the channels");
    }
    let norm = LayerNorm { epsilon: node.float("epsilon", 1e-5) };
    let y = importer.push(node, Layer::LayerNorm(norm), &[&x], &x.axes)?;
    for (role, index, absent) in [(Role::Weight, 1, 1.0), (Role::Bias, 2, 0.0)] {
        let given = importer.constants.optional(node.input(index))?;
        let values = per_channel(given.unwrap_or(Constant::list(vec![absent], false)), &y)?;
        importer.maker(&y).set(role, values);
    }
    Ok(y)
}

/// A constant's value for each channel, if it does not vary along a view's other axes.
fn per_channel(constant: Constant, x: &View) -> Parsed<Vec<f64>> {
    let sizes =
        x.axes.iter().map(|&axis| if axis == Some(Axis::Channels) { x.shape.channels } else { 1 });
    match constant.broadcast(&Vec::from_iter([1].into_iter().chain(sizes))) {
        Ok(constant) => Ok(constant.values),
        Err(_) => {
            refuse!("its constant of shape {:?} is not one value for each channel", constant.dims)
        }
    }
}

/// Whether an `Expand` to `shape` makes nothing larger than `x`.
fn expands_to(shape: &Constant, x: &View, batch: usize) -> bool {
    let mut sizes = shape.values.iter().rev().zip(x.dims(batch).into_iter().rev());
    shape.values.len() <= x.rank() && sizes.all(|(&size, own)| size == 1.0 || size == own as f64)
}

fn arithmetic(importer: &mut Importer, node: &Node) -> Parsed<View> {
    let (operator, [first, second]) = (node.operator(), [0, 1].map(|index| node.input(index)));
    if importer.constants.contains(second) {
        return with_constant(importer, node, first, second);
    }
    if importer.constants.contains(first) && matches!(operator, "Add" | "Mul") {
        return with_constant(importer, node, second, first);
    }
    let mut pair = [importer.view(first)?, importer.view(second)?];
    let is_gate = |view: &View| {
        let maker = importer.model.nodes[..view.value].last();
        maker.is_some_and(|node| {
            [Layer::SIGMOID, Layer::activation(Function::HardSigmoid)].contains(&node.layer)
        })
    };
    if operator == "Mul" {
        pair.sort_by_key(|view| (std::cmp::Reverse(view.shape.elements()), is_gate(view)));
    }
    let [a, b] = &pair;
    if importer
        .constants
        .optional(node.input(2))?
        .is_some_and(|shape| !expands_to(&shape, a, importer.batch))
    {
        refuse!("its gate is expanded to another shape than its signal's");
    }
    let channels =
        Vec::from_iter(a.axes.iter().map(|axis| axis.filter(|&axis| axis == Axis::Channels)));
    let layer = match operator {
        "Add" if a.axes == b.axes => Layer::Add,
        "Mul" if a.axes == b.axes || channels == b.axes => Layer::Multiply,
        "Add" | "Mul" => {
            refuse!("it cannot broadcast {:?} and {:?}", &a.dims(1)[1..], &b.dims(1)[1..])
        }
        _ => refuse!("its second input must be a constant"),
    };
    importer.push(node, layer, &[a, b], &a.axes)
}

/// A factor or a term for each channel. It joins the layer before if it is that layer's own weight
/// or bias, spelled out. ONNX does not tell parameters from constants, so one number for many channels, and
/// whatever comes before the first weights, is taken not to learn.
fn with_constant(importer: &mut Importer, node: &Node, x: &str, constant: &str) -> Parsed<View> {
    let mut y = importer.view(x)?;
    let constant = importer.constants.get(constant)?;
    let follows_weights = importer.model.nodes.iter().any(|node| node.learns());
    let is_fixed = constant.values.len() < y.shape.channels || !follows_weights;
    let values = per_channel(constant, &y)?;
    let (scale, shift) = (values.iter())
        .map(|&value| match node.operator() {
            "Add" => (1.0, value),
            "Sub" => (1.0, -value),
            "Mul" => (value, 0.0),
            _ => (value.recip(), 0.0),
        })
        .unzip();
    let is_term = matches!(node.operator(), "Add" | "Sub");
    let joins = y.is_private && {
        let maker = importer.maker(&y);
        let takes = matches!(maker.layer, Layer::LayerNorm(_) | Layer::Scale(_))
            || is_term && maker.layer.is_linear();
        takes && maker.layer.is_fixed() == is_fixed
    };
    if !joins {
        y = importer.push(node, Layer::Scale(Scale { is_fixed }), &[&y], &y.axes)?;
        importer.maker(&y).weight = vec![1.0; values.len()];
    }
    let maker = importer.maker(&y);
    let has_bias = is_term || maker.bias.is_some();
    ChannelMap { scale, shift }.fold_after(maker);
    maker.bias.take_if(|_| !has_bias);
    Ok(y)
}

fn concat(importer: &mut Importer, node: &Node) -> Parsed<View> {
    let views: Vec<View> =
        node.inputs.iter().map(|name| importer.view(name)).collect::<Parsed<_>>()?;
    let first = views.first().ok_or("it lacks an input")?;
    let position = position(node.int("axis", 1), first.rank())?;
    let axes = first.with_channels_at(position)?;
    for view in &views {
        if view.with_channels_at(position)? != axes {
            refuse!("its inputs have other axes than one another");
        }
    }
    importer.push(node, Layer::Concat, &Vec::from_iter(&views), &axes)
}

fn slice(importer: &mut Importer, node: &Node) -> Parsed<View> {
    let (x, given) = (importer.view(node.input(0))?, importer.constants.inputs(node, 1)?);
    let dims = x.dims(importer.batch);
    let (axis, start, len, is_kept) = match (node.operator(), &given[..]) {
        ("Gather", [Some(index)]) if index.values.len() == 1 && index.dims.len() <= 1 => {
            let axis = position(node.int("axis", 0), x.rank())?;
            (axis, position(index.ints()[0], dims[axis])?, 1, index.dims.len() == 1)
        }
        ("Gather", _) => refuse!("it is supported only for one channel"),
        _ => {
            let ranges = sliced(&dims, &given)?.into_iter().enumerate();
            match Vec::from_iter(ranges.filter(|&(axis, range)| range != (0, dims[axis], 1)))[..] {
                [] => return Ok(x),
                [(axis, (start, len, 1))] => (axis, start, len, true),
                _ => refuse!("it is supported only for neighbouring channels"),
            }
        }
    };
    let mut axes = x.with_channels_at(axis)?;
    if !is_kept {
        axes.remove(axis - 1);
    }
    importer.push(node, Layer::Slice(ChannelSlice { start, end: start + len }), &[&x], &axes)
}

fn reshape(importer: &mut Importer, node: &Node) -> Parsed<View> {
    let (x, given) = (importer.view(node.input(0))?, importer.constants.optional(node.input(1))?);
    let old = x.dims(importer.batch);
    let dims = match given {
        Some(indices) if node.operator() == AS_STRIDED => {
            if !indices.ints().into_iter().eq(0..count(&old) as i64) {
                refuse!("it is supported only if it leaves every value in its place");
            }
            indices.dims
        }
        given => reshaped(node, &old, given.as_ref())?,
    };
    let Some(sizes) = dims.strip_prefix(&[importer.batch]) else {
        if importer.batch == 1 {
            refuse!("it must leave the batch as the first axis; export with a batch of 2 or more");
        }
        refuse!("it must leave the batch as the first axis");
    };
    match (sizes, x.resized(sizes)) {
        ([_], _) if x.is_ordered() && !importer.model.is_vector(x.value) => {
            importer.push(node, Layer::Flatten, &[&x], &[Some(Axis::Channels)])
        }
        (_, Some(axes)) => Ok(View { axes, is_private: false, ..x }),
        ([_, _], _)
            if x.require(&IMAGE).is_ok() && sizes == [x.shape.channels, x.shape.pixels()] =>
        {
            Ok(View::new(x.value, x.shape, [Axis::Channels, Axis::Pixels].map(Some)))
        }
        _ => refuse!(
            "it is supported only to flatten, or for axes of one element, and not to make {sizes:?}"
        ),
    }
}

fn transpose(importer: &mut Importer, node: &Node) -> Parsed<View> {
    let x = importer.view(node.input(0))?;
    let order = permutation(node, x.rank())?;
    let Some(order) = order.strip_prefix(&[0]) else {
        refuse!("it must leave the batch as the first axis")
    };
    Ok(View { axes: order.iter().map(|axis| x.axes[axis - 1]).collect(), is_private: false, ..x })
}

fn pad(importer: &mut Importer, node: &Node) -> Parsed<View> {
    let (x, pads) = (importer.view(node.input(0))?, importer.constants.get(node.input(1))?.ints());
    x.require(&IMAGE)?;
    let value = importer.constants.optional(node.input(2))?;
    let is_plain = matches!(node.text("mode"), b"" | b"constant")
        && value.is_none_or(|value| value.values.iter().all(|&value| value == 0.0))
        && node.input(3).is_empty()
        && pads.iter().all(|zeros| (0..=MAX_EXTENT as i64).contains(zeros));
    match pads[..] {
        [0, 0, top, left, 0, 0, bottom, right] if is_plain => {
            let zeros =
                [[top, bottom], [left, right]].map(|sides| sides.map(|zeros| zeros as usize));
            Ok(View { zeros, is_private: false, ..x })
        }
        _ => refuse!("it is supported only for zeros around the height and the width"),
    }
}
