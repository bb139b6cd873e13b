//! Einsum, as a chain of contractions from left to right.

use axlane_ir::{Contraction, Op, Reduction};

use crate::{
    error::Result,
    graph::Val,
    import::{Node, required},
};

/// A tensor with a label for each axis: a letter or, under an ellipsis, its distance from the ellipsis' end.
struct Term<'a> {
    tensor: Val<'a>,
    labels: Vec<u8>,
}

/// The labels of one term, whose ellipsis stands for `hidden(letters)` axes.
fn labels(term: &str, hidden: impl Fn(usize) -> usize) -> Result<Vec<u8>> {
    let (before, after) = term.split_once("...").map_or((term, None), |(before, after)| (before, Some(after)));
    let letters = [before, after.unwrap_or("")].concat();
    ensure!(letters.bytes().all(|letter| letter.is_ascii_alphabetic()), "{term:?} must be letters and one ellipsis");
    let count = after.map_or(0, |_| hidden(letters.len()));
    Ok(before.bytes().chain((0..count as u8).rev()).chain(after.unwrap_or("").bytes()).collect())
}

impl Term<'_> {
    /// Keeps the diagonal wherever a label repeats.
    fn diagonal(mut self) -> Result<Self> {
        let repeat = |labels: &[u8]| {
            (0..labels.len()).find_map(|j| Some((labels[..j].iter().position(|&l| l == labels[j])?, j)))
        };
        while let Some((first, second)) = repeat(&self.labels) {
            let size = self.tensor.size(first)?;
            ensure!(
                !size.known_to_differ(&self.tensor.size(second)?),
                "a repeated label has two sizes in {}",
                self.tensor.ty()
            );
            let along = self.tensor.graph.iota(size)?;
            self.tensor = self.tensor.move_axis(second, first + 1)?.gather(first, &[along, along])?;
            self.labels.remove(second);
        }
        Ok(self)
    }

    /// Sums over the labels that are not `needed`.
    fn keeping(mut self, needed: impl Fn(&u8) -> bool) -> Result<Self> {
        let summed: Vec<_> = (0..self.labels.len()).filter(|&axis| !needed(&self.labels[axis])).collect();
        self.labels.retain(needed);
        Ok(Self { tensor: self.tensor.reduce(Reduction::Sum, &summed, false)?, ..self })
    }
}

pub(super) fn einsum(node: Node) -> Result<Val> {
    let (equation, inputs) = (required("equation", node.text("equation")?)?.replace(' ', ""), node.all_inputs()?);
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    ensure!(left.split(',').count() == inputs.len(), "the equation {equation:?} does not have {} terms", inputs.len());
    let (mut terms, mut uses) = (Vec::new(), [0usize; 128]);
    for (text, tensor) in left.split(',').zip(inputs) {
        let labels = labels(text, |letters| tensor.rank().saturating_sub(letters))?;
        ensure!(labels.len() == tensor.rank(), "{text:?} does not label the axes of {}", tensor.ty());
        labels.iter().for_each(|&label| uses[usize::from(label)] += 1);
        terms.push(Term { tensor, labels }.diagonal()?);
    }
    let hidden = uses.iter().take_while(|&&count| count > 0).count();
    let once: String = (b'A'..=b'z').filter(|&letter| uses[usize::from(letter)] == 1).map(char::from).collect();
    let out = labels(right.unwrap_or(&format!("...{once}")), |_| hidden)?;
    let mut last_use = [0; 128];
    for (position, labels) in terms.iter().map(|term| &term.labels).chain([&out]).enumerate() {
        labels.iter().for_each(|&label| last_use[usize::from(label)] = position);
    }
    let (count, mut terms) = (terms.len(), terms.into_iter().enumerate());
    let Some((_, mut product)) = terms.next() else { bail!("expected at least one input") };
    for (position, next) in terms {
        let is_needed_later = |label: &u8| last_use[usize::from(*label)] > position;
        let lhs = product.keeping(|label| is_needed_later(label) || next.labels.contains(label))?;
        let rhs = next.keeping(|label| is_needed_later(label) || lhs.labels.contains(label))?;
        let new = rhs.labels.iter().filter(|label| !lhs.labels.contains(label));
        let kept = lhs.labels.iter().chain(new).copied().filter(is_needed_later).collect();
        let labels = if position + 1 == count { out.clone() } else { kept };
        let contraction = Contraction { lhs: lhs.labels, rhs: rhs.labels, out: labels.clone() };
        product = Term { tensor: node.graph.apply(Op::Contract(contraction), &[lhs.tensor, rhs.tensor])?, labels };
    }
    let Term { tensor, labels } = product.keeping(|label| out.contains(label))?;
    let order = out.iter().map(|wanted| labels.iter().position(|label| label == wanted)).collect::<Option<Vec<_>>>();
    tensor.permute(&order.ok_or_else(|| failure!("the result of {equation:?} has a label that no input has"))?)
}
