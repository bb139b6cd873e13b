//! Ensembles of decision trees.

use std::collections::{HashMap, HashSet};

use axlane_ir::{Combine, DType};
use axlane_tensor::Tensor;

use super::{
    TRANSFORMS, best, both_classes, either, labels, rows,
    splits::{Split, Test, Trees},
    transformed,
};
use crate::{
    error::Result,
    graph::Val,
    import::{Node, required},
};

/// In the order of TreeEnsemble's numbers.
const AGGREGATES: [&str; 4] = ["AVERAGE", "SUM", "MIN", "MAX"];

/// From the attribute of floats, or from the tensor in its place.
fn numbers(node: Node, name: &str) -> Result<Vec<f64>> {
    let floats = node.floats(name)?.unwrap_or_default().iter().map(|&value| value.into());
    Ok(floats.chain(tensor(node, &format!("{name}_as_tensor"))?).collect())
}

fn tensor(node: Node, name: &str) -> Result<Vec<f64>> {
    Ok(node
        .tensor(name)?
        .map(|tensor| tensor.to_tensor())
        .transpose()?
        .map_or_else(Vec::new, |all| all.view().to_f64_vec()))
}

/// An attribute's `count` integers.
fn column<'a>(node: Node<'a>, name: &str, count: usize) -> Result<&'a [i64]> {
    let values = node.ints(name)?.unwrap_or_default();
    ensure!(values.len() == count, "attribute {name:?} has {} values, expected {count}", values.len());
    Ok(values)
}

fn index(value: i64) -> Result<i32> {
    i32::try_from(value).ok().filter(|&value| value >= 0).ok_or_else(|| failure!("the index {value} is out of range"))
}

/// Each node's feature, and whether NaN passes its test.
fn features(node: Node, count: usize) -> Result<Vec<(i32, bool)>> {
    node.ignore(&["nodes_hitrates", "nodes_hitrates_as_tensor"]);
    let passes_nan = node.ints("nodes_missing_value_tracks_true")?.unwrap_or_default();
    let own =
        |(at, &feature): (usize, &i64)| Ok((index(feature.max(0))?, passes_nan.get(at).is_some_and(|&flag| flag != 0)));
    column(node, "nodes_featureids", count)?.iter().enumerate().map(own).collect()
}

/// The trees of the older operators. `prefix` starts the names of their leaves' attributes.
fn by_numbers(node: Node, prefix: &str) -> Result<Trees> {
    let (modes, thresholds, mut trees) =
        (required("nodes_modes", node.texts("nodes_modes")?)?, numbers(node, "nodes_values")?, Trees::default());
    ensure!(thresholds.len() == modes.len(), "there are {} values for {} nodes", thresholds.len(), modes.len());
    let [tree_ids, node_ids, passed, failed] = ["treeids", "nodeids", "truenodeids", "falsenodeids"]
        .map(|name| column(node, &format!("nodes_{name}"), modes.len()));
    let (tree_ids, successors, mut links, mut seen) = (tree_ids?, [passed?, failed?], HashMap::new(), HashSet::new());
    for (at, (&tree, &own)) in tree_ids.iter().zip(node_ids?).enumerate() {
        let link = if modes[at] == "LEAF" { !(trees.leaves.len() as i32) } else { (at - trees.leaves.len()) as i32 };
        trees.leaves.extend((link < 0).then(Vec::new));
        trees.roots.extend(seen.insert(tree).then_some(link));
        ensure!(links.insert([tree, own], link).is_none(), "tree {tree} has node {own} twice");
    }
    let link =
        |tree: i64, own: i64| links.get(&[tree, own]).copied().ok_or_else(|| failure!("tree {tree} has no node {own}"));
    for (at, (feature, passes_nan)) in
        features(node, modes.len())?.into_iter().enumerate().filter(|&(at, _)| modes[at] != "LEAF")
    {
        let Some(&(test, _)) = Test::ALL[..6].iter().find(|test| test.1 == modes[at]) else {
            bail!("the mode {:?} is not known", modes[at])
        };
        let links = [link(tree_ids[at], successors[0][at])?, link(tree_ids[at], successors[1][at])?];
        trees.splits.push(Split { feature, test, threshold: thresholds[at], members: Vec::new(), links, passes_nan });
    }
    let weights = numbers(node, &format!("{prefix}_weights"))?;
    let [tree_ids, node_ids, targets] =
        ["treeids", "nodeids", "ids"].map(|name| column(node, &format!("{prefix}_{name}"), weights.len()));
    for (((&tree, &own), &target), weight) in tree_ids?.iter().zip(node_ids?).zip(targets?).zip(weights) {
        // Some converters also give weights to nodes that are no leaves.
        if let Some(leaf) = trees.leaves.get_mut(!link(tree, own)? as usize) {
            leaf.push((target as usize, weight));
        }
    }
    Ok(trees)
}

/// In `f64` if the input is, and otherwise in `f32`.
fn totals<'a>(node: Node<'a>, trees: &Trees, aggregate: &str, targets: usize, base: &[f64]) -> Result<Val<'a>> {
    let x = rows(node)?;
    let x = x.cast(if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 })?;
    let totals = match aggregate {
        "AVERAGE" => trees.apply(x, Combine::Add, targets)? / trees.roots.len() as f64,
        "SUM" => trees.apply(x, Combine::Add, targets),
        "MIN" => trees.apply(x, Combine::Min, targets),
        _ => trees.apply(x, Combine::Max, targets),
    }?;
    ensure!([0, targets].contains(&base.len()), "there are {} base values for {targets} scores", base.len());
    if base.is_empty() {
        Ok(totals)
    } else {
        totals + node.graph.literal(Tensor::from_f64(x.dtype(), &[targets], base)?)
    }
}

pub(crate) fn regressor(node: Node) -> Result<Val> {
    let (trees, aggregate) =
        (by_numbers(node, "target")?, node.choice("aggregate_function", &["SUM", "AVERAGE", "MIN", "MAX"])?);
    let totals = totals(node, &trees, aggregate, node.positive("n_targets", Some(1))?, &numbers(node, "base_values")?)?;
    transformed(totals, node.choice("post_transform", &TRANSFORMS)?)?.cast(DType::F32)
}

pub(crate) fn classifier(node: Node) -> Result<Vec<Val>> {
    let (trees, labels) = (by_numbers(node, "class")?, labels(node, ["classlabels_int64s", "classlabels_strings"])?);
    let (classes, transform) = (labels.count().as_size().unwrap_or(0), node.choice("post_transform", &TRANSFORMS)?);
    let (entries, base) = (|| trees.leaves.iter().flatten(), numbers(node, "base_values")?);
    if classes != 2 || entries().any(|entry| entry.0 != 0) {
        ensure!(
            classes != 2 || entries().any(|entry| entry.0 == 0),
            "runtimes disagree on trees that score only the second of two classes"
        );
        let scores = totals(node, &trees, "SUM", classes, &base)?;
        return Ok(vec![best(labels, scores)?, transformed(scores, transform)?.cast(DType::F32)?]);
    }
    // The one score is the second class's: a probability if no weight is negative, and otherwise a margin.
    let total = f64::from(transform == "NONE" && entries().all(|entry| entry.1 >= 0.0));
    let scores = totals(node, &trees, "SUM", 1, &base)?;
    Ok(vec![either(labels, scores, total / 2.0)?, both_classes(scores.cast(DType::F32)?, transform, total)?])
}

pub(crate) fn ensemble(node: Node) -> Result<Val> {
    let (modes, thresholds, weights) =
        (tensor(node, "nodes_modes")?, tensor(node, "nodes_splits")?, tensor(node, "leaf_weights")?);
    ensure!(thresholds.len() == modes.len(), "there are {} splits for {} nodes", thresholds.len(), modes.len());
    let side = |name: &str| {
        let (targets, leaves) = (
            column(node, &format!("nodes_{name}nodeids"), modes.len())?,
            column(node, &format!("nodes_{name}leafs"), modes.len())?,
        );
        targets
            .iter()
            .zip(leaves)
            .map(|(&target, &is_leaf)| Ok(if is_leaf == 0 { index(target)? } else { !index(target)? }))
            .collect::<Result<Vec<_>>>()
    };
    let (passed, failed, members, mut splits) =
        (side("true")?, side("false")?, tensor(node, "membership_values")?, Vec::new());
    let mut sets = members.split(|member| member.is_nan());
    for (at, (feature, passes_nan)) in features(node, modes.len())?.into_iter().enumerate() {
        let Some(&(test, _)) = Test::ALL.get(modes[at] as usize) else { bail!("the mode {} is not known", modes[at]) };
        let members =
            if test == Test::Among { sets.next().ok_or_else(|| failure!("node {at} has no members"))? } else { &[] };
        splits.push(Split {
            feature,
            test,
            threshold: thresholds[at],
            members: members.to_vec(),
            links: [passed[at], failed[at]],
            passes_nan,
        });
    }
    let roots = required("tree_roots", node.ints("tree_roots")?)?.iter().copied().map(index).collect::<Result<_>>()?;
    let leaves = column(node, "leaf_targetids", weights.len())?
        .iter()
        .zip(weights)
        .map(|(&target, weight)| vec![(target as usize, weight)]);
    let trees = Trees { roots, splits, leaves: leaves.collect() };
    let choice = |name, usual, choices: &[&'static str]| {
        let number = node.int(name, usual)?;
        choices
            .get(number as usize)
            .copied()
            .ok_or_else(|| failure!("attribute {name:?} is {number}, expected less than {}", choices.len()))
    };
    let totals =
        totals(node, &trees, choice("aggregate_function", 1, &AGGREGATES)?, node.positive("n_targets", None)?, &[])?;
    transformed(totals, choice("post_transform", 0, &TRANSFORMS)?)?.cast(node.input(0)?.dtype())
}
