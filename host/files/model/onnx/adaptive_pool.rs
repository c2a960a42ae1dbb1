//! An adaptive average pool whose windows are uneven. ONNX has no such operator, so PyTorch gathers
//! the windows, masks their spare taps, adds the taps up and divides.

use super::constant::Constant;
use super::importer::Importer;
use super::patterns::{Matcher, made_up};
use super::proto::{Attribute, Node};
use super::view::{IMAGE, View};
use crate::files::{Parsed, refuse};
use crate::geometry::{PoolKind, adaptive_bins};
use crate::nn::{Extent, Layer, Pooling};

/// Its inputs are the image, the pixels of each window, and optionally the divisors and two masks.
/// The attribute `taps` has the row and the column of each term, unless all are taken.
pub const ADAPTIVE_POOL: &str = "Mean of windows";

/// Bounds the walk along a sum, which in a damaged file may go round in circles.
const MAX_TAPS: usize = 256;

/// The node that stands for the whole pool, if `last` ends one.
pub fn recognize(matcher: &Matcher, last: &Node) -> Option<Node> {
    let (mut windows, mut rest, mut attributes) = (last.input(0), vec![], vec![]);
    match last.operator() {
        "ReduceMean" if last.int("keepdims", 1) == 0 => {
            matcher.axes(last).filter(|axes| *axes == [-3, -1] || *axes == [3, 5])?;
        }
        "Div" => {
            let ints;
            (windows, ints) = taps(matcher, last.input(0))?;
            attributes.push(Attribute { name: "taps".into(), ints, ..Attribute::default() });
            rest.push(last.input(1));
            while let Some(mask) = matcher.made_by(windows, "Where").filter(|_| rest.len() < 3) {
                matcher.scalar(mask.input(1)).filter(|&fill| fill == 0.0)?;
                rest.push(mask.input(0));
                windows = mask.input(2);
            }
        }
        _ => return None,
    }
    let transposed = |name, order: &[i64]| {
        let node = matcher.made_by(name, "Transpose")?;
        (node.ints("perm")? == order).then(|| node.input(0))
    };
    let gather = matcher.made_by(transposed(windows, &[4, 5, 0, 1, 2, 3])?, "GatherND")?;
    let inputs = [&[transposed(gather.input(0), &[2, 3, 0, 1])?, gather.input(1)], &rest[..]];
    (gather.int("batch_dims", 0) == 0)
        .then(|| Node { attributes, ..made_up(last, ADAPTIVE_POOL, &inputs.concat()) })
}

/// For a sum of terms `windows[…, row, :, column]`, the windows and each term's row and column.
fn taps<'a>(matcher: &Matcher<'a>, mut sum: &'a str) -> Option<(&'a str, Vec<i64>)> {
    let selected = |name, axis| {
        let node = matcher.made_by(name, "Gather").filter(|node| node.int("axis", 0) == axis)?;
        Some((node.input(0), matcher.scalar(node.input(1))? as i64))
    };
    let (mut source, mut taps) = (None, vec![]);
    for _ in 0..MAX_TAPS {
        let addition = matcher.made_by(sum, "Add");
        let (rows, column) = selected(addition.map_or(sum, |node| node.input(1)), 4)?;
        let (windows, row) = selected(rows, 3)?;
        if *source.get_or_insert(windows) != windows {
            return None;
        }
        taps.extend([row, column]);
        let Some(addition) = addition else { return Some((windows, taps)) };
        sum = addition.input(0);
    }
    None
}

/// Takes the node as an adaptive pool only if each output is the mean of just that pool's window.
pub fn import(importer: &mut Importer, node: &Node) -> Parsed<View> {
    const OTHER: &str = "it is supported only as an adaptive average pool, at the exported size";
    let (x, pixels) = (importer.view(node.input(0))?, importer.constants.get(node.input(1))?);
    x.require(&IMAGE)?;
    let [height, rows, width, columns, 2] = pixels.dims[..] else { refuse!("{OTHER}") };
    let extent = Extent::Adaptive([height, width]);
    let pool = Layer::Pool(Pooling { kind: PoolKind::Average, extent });
    let y = importer.push(node, pool, &[&x], &IMAGE.map(Some))?;

    let mut rest = importer.constants.inputs(node, 2)?.into_iter().flatten();
    let divisors = rest.next().unwrap_or(Constant::list(vec![(rows * columns) as f64], false));
    let divisors = divisors.broadcast(&[height, width])?.values;
    let masks: Vec<_> =
        rest.map(|mask| mask.broadcast(&pixels.dims[..4])).collect::<Parsed<_>>()?;
    let taps = Vec::from_iter((0..rows * columns).map(|at| [at / columns, at % columns]));
    if let Some(listed) = node.ints("taps") {
        let mut listed = listed.as_chunks().0.to_vec();
        listed.sort();
        if !listed.iter().map(|tap| tap.map(|at| at as usize)).eq(taps.iter().copied()) {
            refuse!("{OTHER}");
        }
    }

    let [down, across] = [(x.shape.height, height), (x.shape.width, width)]
        .map(|(inputs, outputs)| adaptive_bins(inputs, outputs));
    for (output, divisor) in divisors.into_iter().enumerate() {
        let (i, j) = (output / width, output % width);
        let found = (taps.iter())
            .map(|[row, column]| ((i * rows + row) * width + j) * columns + column)
            .filter(|&at| masks.iter().all(|mask| mask.values[at] == 0.0))
            .map(|at| [pixels.values[2 * at], pixels.values[2 * at + 1]]);
        let ((ys, tall), (xs, wide)) = (down.window(i as u32), across.window(j as u32));
        let window = ys.flat_map(|y| xs.clone().map(move |x| [y, x].map(f64::from)));
        if !found.eq(window) || divisor != f64::from(tall) * f64::from(wide) {
            refuse!("{OTHER}");
        }
    }
    Ok(y)
}
