//! From the tests of ONNX's trees to the one test that a forest has: whether a feature is at most a bound.

use axlane_ir::{Combine, DType, Op};
use axlane_tensor::Tensor;

use crate::{error::Result, graph::Val};

/// The most values in the table of leaves.
const MOST_VALUES: usize = 1 << 28;

/// In the order of TreeEnsemble's numbers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Test {
    AtMost,
    Below,
    AtLeast,
    Above,
    Equal,
    Unequal,
    Among,
}

impl Test {
    pub(super) const ALL: [(Self, &str); 7] = [
        (Self::AtMost, "BRANCH_LEQ"),
        (Self::Below, "BRANCH_LT"),
        (Self::AtLeast, "BRANCH_GTE"),
        (Self::Above, "BRANCH_GT"),
        (Self::Equal, "BRANCH_EQ"),
        (Self::Unequal, "BRANCH_NEQ"),
        (Self::Among, "BRANCH_MEMBER"),
    ];
}

pub(super) struct Split {
    pub(super) feature: i32,
    pub(super) test: Test,
    pub(super) threshold: f64,
    /// For [`Test::Among`].
    pub(super) members: Vec<f64>,
    /// Where a row goes if it passes, and if not: to a split, or if that is negative to the leaf `!link`.
    pub(super) links: [i32; 2],
    pub(super) passes_nan: bool,
}

#[derive(Default)]
pub(super) struct Trees {
    pub(super) roots: Vec<i32>,
    pub(super) splits: Vec<Split>,
    /// Each one's targets and weights.
    pub(super) leaves: Vec<Vec<(usize, f64)>>,
}

/// A forest's nodes, the last first, so that each is made after those that it leads to.
#[derive(Default)]
struct Nodes {
    links: Vec<[i32; 4]>,
    bounds: Vec<f64>,
}

/// The largest bound that `value` exceeds. Nothing is at most NaN.
fn under(value: f64) -> f64 {
    if value == f64::NEG_INFINITY { f64::NAN } else { value.next_down() }
}

impl Nodes {
    fn push(&mut self, feature: i32, bound: f64, [low, high]: [i32; 2], nan_is_high: bool) -> i32 {
        self.links.push([feature, low, high, nan_is_high.into()]);
        self.bounds.push(bound);
        self.links.len() as i32 - 1
    }

    fn split(&mut self, split: &Split, [passed, failed]: [i32; 2]) -> i32 {
        let &Split { feature, test, threshold, passes_nan, .. } = split;
        let mut members = if test == Test::Among { split.members.clone() } else { vec![threshold] };
        members.retain(|member| !member.is_nan());
        members.sort_by(f64::total_cmp);
        match test {
            Test::Unequal => self.search(feature, &members, [failed, passed], false),
            _ if members.is_empty() => self.push(feature, f64::INFINITY, [failed, passed], passes_nan),
            Test::AtMost => self.push(feature, threshold, [passed, failed], !passes_nan),
            Test::Below => self.push(feature, under(threshold), [passed, failed], !passes_nan),
            Test::AtLeast => self.push(feature, under(threshold), [failed, passed], passes_nan),
            Test::Above => self.push(feature, threshold, [failed, passed], passes_nan),
            Test::Equal | Test::Among => self.search(feature, &members, [passed, failed], passes_nan),
        }
    }

    fn search(&mut self, feature: i32, members: &[f64], ends @ [found, missed]: [i32; 2], finds_nan: bool) -> i32 {
        let (lower, rest) = members.split_at(members.len() / 2);
        let Some((&middle, upper)) = rest.split_first() else { return missed };
        let [lower, upper] = [lower, upper].map(|part| self.search(feature, part, ends, false));
        let at_most = self.push(feature, under(middle), [lower, found], true);
        self.push(feature, middle, [at_most, upper], !finds_nan)
    }
}

impl Trees {
    /// The splits, each before those that it leads to.
    fn order(&self) -> Result<Vec<usize>> {
        let mut parents = vec![0usize; self.splits.len()];
        for &link in self.splits.iter().flat_map(|split| &split.links).chain(&self.roots) {
            let (index, count) = if link < 0 { (!link, self.leaves.len()) } else { (link, self.splits.len()) };
            ensure!((index as usize) < count, "a link names entry {index} of {count}");
        }
        let children =
            |split: usize| self.splits[split].links.into_iter().filter_map(|link| usize::try_from(link).ok());
        (0..parents.len()).flat_map(children).for_each(|child| parents[child] += 1);
        let mut order = Vec::from_iter((0..parents.len()).filter(|&split| parents[split] == 0));
        for next in 0..parents.len() {
            for child in children(*order.get(next).ok_or_else(|| failure!("a tree leads back into itself"))?) {
                parents[child] -= 1;
                order.extend((parents[child] == 0).then_some(child));
            }
        }
        Ok(order)
    }

    /// `[rows, targets]`, in the type of `x`. A target that no leaf gives is 0.
    pub(super) fn apply<'a>(&self, x: Val<'a>, combine: Combine, targets: usize) -> Result<Val<'a>> {
        let (mut nodes, mut firsts, dtype) = (Nodes::default(), vec![0; self.splits.len()], x.dtype());
        let made = |firsts: &[i32], link: i32| usize::try_from(link).map_or(link, |split| firsts[split]);
        for split in self.order()?.into_iter().rev() {
            firsts[split] = nodes.split(&self.splits[split], self.splits[split].links.map(|link| made(&firsts, link)));
        }
        let count = nodes.links.len();
        let turned = |link: i32| if link < 0 { link } else { count as i32 - 1 - link };
        let roots = Vec::from_iter(self.roots.iter().map(|&root| turned(made(&firsts, root))));
        let links = Vec::from_iter(
            nodes.links.iter().rev().flat_map(|&[feature, low, high, nan]| [feature, turned(low), turned(high), nan]),
        );
        // Rounded down, a bound parts the same floats.
        let narrowed = |&bound: &f64| match bound as f32 {
            _ if dtype == DType::F64 => bound,
            near => (if f64::from(near) > bound { near.next_down() } else { near }).into(),
        };
        let bounds = Vec::from_iter(nodes.bounds.iter().rev().map(narrowed));

        let spans = Vec::from_iter(self.leaves.iter().map(|leaf| {
            let own = || leaf.iter().map(|entry| entry.0);
            [own().min().unwrap_or(0), own().max().unwrap_or(0)]
        }));
        ensure!(spans.iter().all(|span| span[1] < targets), "a leaf gives a target past the {targets} that there are");
        let width = spans.iter().map(|[first, last]| last - first + 1).max().unwrap_or(1);
        ensure!(width.saturating_mul(spans.len()) <= MOST_VALUES, "the leaves have more than {MOST_VALUES} values");
        let (nothing, meet): (_, fn(f64, f64) -> f64) = match combine {
            Combine::Max => (f64::NEG_INFINITY, f64::max),
            Combine::Min => (f64::INFINITY, f64::min),
            _ => (0.0, |a, b| a + b),
        };
        let (columns, mut values) = (
            Vec::from_iter(spans.iter().map(|span| span[0].min(targets - width) as i32)),
            vec![nothing; spans.len() * width],
        );
        for ((leaf, &column), values) in self.leaves.iter().zip(&columns).zip(values.chunks_mut(width)) {
            for &(target, weight) in leaf {
                values[target - column as usize] = meet(values[target - column as usize], weight);
            }
        }
        let tables = [
            Tensor::from_slice(&[roots.len()], &roots)?,
            Tensor::from_slice(&[count, 4], &links)?,
            Tensor::from_f64(dtype, &[count], &bounds)?,
            Tensor::from_slice(&[columns.len()], &columns)?,
            Tensor::from_f64(dtype, &[columns.len(), width], &values)?,
        ];
        let operands =
            [Ok(x)].into_iter().chain(tables.map(|table| x.graph.literal(table))).collect::<Result<Vec<_>>>()?;
        let totals = x.graph.apply(Op::Forest { combine, targets }, &operands)?;
        if combine == Combine::Add { Ok(totals) } else { totals.replace(totals.equal(nothing)?, 0.0) }
    }
}
