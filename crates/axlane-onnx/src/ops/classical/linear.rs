//! Linear models, and support vector machines.

use axlane_ir::{DType, Dim, Reduction, UnaryFn};
use axlane_tensor::Tensor;

use super::{TRANSFORMS, best, both_classes, either, floats, labels, matrix, rows, transformed};
use crate::{
    error::Result,
    graph::Val,
    import::{Exit, Node, Repeat, required},
};

const LABELS: [&str; 2] = ["classlabels_ints", "classlabels_strings"];
/// The table of votes grows with the cube of this.
const MOST_CLASSES: usize = 512;

/// Each row of `x` by each of `weights`.
fn dots<'a>(x: Val<'a>, weights: Val<'a>) -> Result<Val<'a>> {
    x.contract(weights, ["nf", "cf", "nc"])
}

/// The same in `f64`: the terms of support vectors are far larger than their sum.
fn exact_dots<'a>(x: Val<'a>, weights: Val<'a>) -> Result<Val<'a>> {
    dots(x.cast(DType::F64)?, weights.cast(DType::F64)?)
}

fn linear(node: Node, count: usize) -> Result<Val> {
    let weights = matrix(node.graph, required("coefficients", node.floats("coefficients")?)?, count)?;
    let scores = dots(rows(node)?.cast(DType::F32)?, weights)?;
    floats(node, "intercepts")?.map_or(Ok(scores), |intercepts| scores + intercepts)
}

pub(crate) fn regressor(node: Node) -> Result<Val> {
    transformed(linear(node, node.positive("targets", Some(1))?)?, node.choice("post_transform", &TRANSFORMS)?)
}

pub(crate) fn classifier(node: Node) -> Result<Vec<Val>> {
    let (labels, transform) = (labels(node, LABELS)?, node.choice("post_transform", &TRANSFORMS)?);
    node.ignore(&["multi_class"]);
    let count = floats(node, "intercepts")?.unwrap_or(labels).count().as_size().unwrap_or(0);
    let scores = linear(node, count)?;
    Ok(match count {
        1 => vec![either(labels, scores, 0.0)?, both_classes(scores, transform, 1.0)?],
        _ => vec![best(labels, scores)?, transformed(scores, transform)?],
    })
}

/// The kernel of each row with each of `count` support vectors.
fn kernels(node: Node, count: usize) -> Result<Val> {
    let (x, stored) = (rows(node)?.cast(DType::F32)?, required("support_vectors", node.floats("support_vectors")?)?);
    let (vectors, kernel) =
        (matrix(node.graph, stored, count)?, node.choice("kernel_type", &["LINEAR", "POLY", "RBF", "SIGMOID"])?);
    ensure!(
        !stored.is_empty() && !x.size(1)?.known_to_differ(&vectors.size(1)?),
        "expected {} features, found {}",
        vectors.size(1)?,
        x.ty()
    );
    let &[gamma, offset, degree] = node.floats("kernel_params")?.unwrap_or(&[0.0; 3]) else {
        bail!("expected three kernel_params")
    };
    let affine = || (dots(x, vectors)? * f64::from(gamma))? + f64::from(offset);
    match kernel {
        "LINEAR" => dots(x, vectors),
        "POLY" => affine()?.pow(f64::from(degree)),
        "SIGMOID" => affine()?.unary(UnaryFn::Tanh),
        _ => (squared_distances(x, vectors, stored, gamma)? * -f64::from(gamma))?.exp(),
    }
}

fn squared_distances<'a>(x: Val<'a>, vectors: Val<'a>, stored: &[f32], gamma: f32) -> Result<Val<'a>> {
    let width = vectors.size(1)?.as_size().unwrap_or(1);
    let mean = Vec::from_iter(
        (0..width).map(|at| stored[at..].iter().step_by(width).sum::<f32>() / (stored.len() / width) as f32),
    );
    let reach = |vector: &[f32]| vector.iter().zip(&mean).map(|(value, mean)| (value - mean).powi(2)).sum::<f32>();
    let x = x.reshape([x.size(0)?, width.into()])?;
    // A product is fast, but cancels digits where the vectors lie much further apart than the kernel is wide.
    if stored.chunks(width).all(|vector| gamma * reach(vector) <= 16.0) {
        let mean = matrix(x.graph, &mean, 1)?;
        let (x, vectors) = ((x - mean)?, (vectors - mean)?);
        return dots(x, (vectors * -2.0)?)?
            + (vectors * vectors)?.reduce(Reduction::Sum, &[1], false)?
            + (x * x)?.reduce(Reduction::Sum, &[1], true)?;
    }
    let gap = |feature: usize| (x.slice(1, feature, 1)? - vectors.at(1, feature)).and_then(|gap| gap * gap);
    (1..x.graph.unroll(&width.into())?).try_fold(gap(0)?, |total, feature| total + gap(feature))
}

pub(crate) fn svm_regressor(node: Node) -> Result<Val> {
    let features = match usize::try_from(node.int("n_supports", 0)?).unwrap_or(0) {
        0 => rows(node)?.cast(DType::F32)?,
        count => kernels(node, count)?,
    };
    node.ignore(&["kernel_type", "kernel_params", "support_vectors"]);
    let weights = matrix(node.graph, required("coefficients", node.floats("coefficients")?)?, 1)?;
    let scores =
        (exact_dots(features, weights)?.cast(DType::F32)? + required("rho", floats(node, "rho")?)?.to_scalar())?;
    node.choice("post_transform", &TRANSFORMS[..1])?;
    if node.flag("one_class", false)? { (scores.greater(0.0)?.cast(DType::F32)? * 2.0)? - 1.0 } else { Ok(scores) }
}

/// Each pair of classes has a score, and votes by its sign.
pub(crate) fn svm_classifier(node: Node) -> Result<Vec<Val>> {
    let (graph, labels, transform) = (node.graph, labels(node, LABELS)?, node.choice("post_transform", &TRANSFORMS)?);
    let (counts, stored) = (
        required("vectors_per_class", node.ints("vectors_per_class")?)?,
        required("coefficients", node.floats("coefficients")?)?,
    );
    let (classes, mut starts) = (counts.len(), vec![0usize]);
    counts.iter().enumerate().for_each(|(class, &count)| starts.push(starts[class].saturating_add(count as usize)));
    let vectors = starts[classes];
    ensure!(
        classes > 1 && vectors > 0 && vectors.checked_mul(classes - 1) == Some(stored.len()),
        "the coefficients do not fit vectors_per_class"
    );
    ensure!(classes <= MOST_CLASSES, "there are more than {MOST_CLASSES} classes");
    let pairs = Vec::from_iter((0..classes).flat_map(|first| (first + 1..classes).map(move |second| [first, second])));
    // What each class's vectors say of each other class.
    let (kernels, weights) = (kernels(node, vectors)?, matrix(graph, stored, classes - 1)?);
    let own = |ends: &[usize]| {
        exact_dots(kernels.slice(1, ends[0], ends[1] - ends[0])?, weights.slice(1, ends[0], ends[1] - ends[0])?)
    };
    let halves = graph.concat(&starts.windows(2).map(own).collect::<Result<Vec<_>>>()?, 1)?;
    let (mut places, mut swings) = (Vec::new(), vec![0.0; classes * pairs.len()]);
    for (pair, &[first, second]) in pairs.iter().enumerate() {
        places.extend([first * (classes - 1) + second - 1, second * (classes - 1) + first].map(|place| place as i64));
        (swings[first * pairs.len() + pair], swings[second * pairs.len() + pair]) = (1.0, -1.0);
    }
    let halves = halves.gather(1, &[graph.literal(Tensor::from_slice(&[pairs.len(), 2], &places)?)?])?;
    let scores = ((halves.at(2, 0)? + halves.at(2, 1))?.cast(DType::F32)? + required("rho", floats(node, "rho")?))?;
    // With no positive score, a class has the votes of all those before it.
    let votes = (dots(scores.greater(0.0)?.cast(DType::F32)?, matrix(graph, &swings, classes)?)?
        + graph.iota(classes)?.cast(DType::F32))?;
    let scores = match floats(node, "prob_a")?.zip(floats(node, "prob_b")?) {
        Some((slope, offset)) => {
            let wins = (scores * slope + offset)?.negated()?.unary(UnaryFn::Sigmoid)?.clamp(1e-7, 1.0 - 1e-7)?;
            transformed(coupled(node, wins, &pairs, classes)?, transform)
        }
        None if classes == 2 => both_classes(scores, transform, 0.0),
        None => transformed(scores, transform),
    };
    Ok(vec![best(labels, votes)?, scores?])
}

/// The classes' probabilities, from those with which each pair's first wins. This is the second method of Wu, Lin and Weng,
/// with libsvm's tolerance, which decides the third digit.
fn coupled<'a>(node: Node<'a>, wins: Val<'a>, pairs: &[[usize; 2]], classes: usize) -> Result<Val<'a>> {
    let (graph, mut places) = (node.graph, vec![2 * pairs.len() as i64; classes * classes]);
    for (pair, &[first, second]) in pairs.iter().enumerate() {
        (places[first * classes + second], places[second * classes + first]) =
            (pair as i64, (pairs.len() + pair) as i64);
    }
    let places = graph.literal(Tensor::from_slice(&[classes; 2], &places)?)?;
    let wins = graph.concat(&[wins, (1.0 - wins)?], 1)?.pad_axis(1, [0.into(), 1.into()], 0.0)?.gather(1, &[places])?;
    let losses = wins.permute(&[0, 2, 1])?;
    let diagonal = (losses * losses)?.reduce(Reduction::Sum, &[2], true)?;
    let form = diagonal.where_else(wins.positions(1)?.equal(wins.positions(2))?, (wins * losses)?.negated())?;
    let even = graph.scalar(DType::F32, (classes as f64).recip())?.broadcast(&[wins.size(0)?, classes.into()])?;
    let limit = graph.size(DType::I64, &Dim::fixed(100))?;
    let repeat = Repeat { limit, proceed: None, initial: vec![even], captured: vec![("form", form)] };
    let last = node.repeat(repeat, &mut |entry| {
        let (mut shares, form) = (entry.carried[0], entry.captured[0]);
        let mut slopes = (form * shares.unsqueeze(1))?.reduce(Reduction::Sum, &[2], false)?;
        let mut level = (shares * slopes)?.reduce(Reduction::Sum, &[1], true)?;
        let is_off =
            (slopes - level)?.abs()?.reduce(Reduction::Max, &[1], true)?.greater_equal(0.005 / classes as f64)?;
        for class in 0..shares.graph.unroll(&classes.into())? {
            let row = form.at(1, class)?;
            let (slope, curve) = (slopes.slice(1, class, 1)?, row.slice(1, class, 1)?);
            let change = ((level - slope) / curve)?.where_else(is_off, 0.0)?;
            let total = (change + 1.0)?;
            level = ((level + change * (change * curve + (slope * 2.0)?))? / total / total)?;
            slopes = ((slopes + change * row) / total)?;
            shares = ((shares + change.where_else(shares.positions(1)?.equal(class as f64)?, 0.0)) / total)?;
        }
        let proceed = is_off.cast(DType::F32)?.reduce(Reduction::Sum, &[0, 1], false)?.greater(0.0)?;
        Ok(Some(Exit { proceed: Some(proceed), carried: vec![shares], further: Vec::new() }))
    })?;
    Ok(last[0])
}
