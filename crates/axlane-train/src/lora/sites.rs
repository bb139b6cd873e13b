//! The contractions of a program that can take an adapter, and their names.

use std::{borrow::Cow, collections::HashSet, ops::Range};

use axlane_ir::{Assembler, Contraction, Copies, Instruction, Op, Origin, Program, Source, Value};

use crate::{copy::is_bank, error::Result};

/// A contraction of any value with a weight, seen as a matrix from some of its axes to the others.
#[derive(Clone)]
pub(super) struct Site {
    pub(super) instruction: usize,
    /// Which operand is the weight.
    pub(super) side: usize,
    /// The weight's axes that are summed over, and those that the result has.
    pub(super) summed: Range<usize>,
    pub(super) kept: Range<usize>,
    pub(super) shape: Vec<usize>,
    /// The bank or literal behind the weight.
    pub(super) root: Value,
    /// What it answers to. The first is the name of the module, as PEFT would have it.
    pub(super) names: Vec<String>,
}

impl Site {
    pub(super) fn module(&self) -> &str {
        &self.names[0]
    }

    /// The sizes of the matrix: what it gives, and what it takes.
    pub(super) fn sizes(&self) -> [usize; 2] {
        [&self.kept, &self.summed].map(|axes| self.shape[axes.clone()].iter().product())
    }

    pub(super) fn answers_to(&self, target: &str) -> bool {
        self.names.iter().any(|name| ends_in(name, target))
    }
}

/// PEFT's rule for targets: the whole name, or its end after a dot.
pub(super) fn ends_in(name: &str, target: &str) -> bool {
    name.strip_suffix(target).is_some_and(|start| start.is_empty() || start.ends_with('.'))
}

/// Whether the result is still the first operand's weight, in another type or arrangement.
fn passes_weight_on(op: &Op) -> bool {
    matches!(op, Op::Cast(_) | Op::CastLike { .. } | Op::Reshape(_) | Op::Permute(_) | Op::Dequantize)
        || matches!(op, Op::Decode { .. })
}

fn root_of(program: &Program, mut value: Value) -> Value {
    while let Some(producer) = program.producer(value).filter(|producer| passes_weight_on(&producer.op)) {
        value = producer.operands[0];
    }
    value
}

fn labels_of(labels: &Contraction, side: usize) -> [&[u8]; 2] {
    if side == 0 { [&labels.lhs, &labels.rhs] } else { [&labels.rhs, &labels.lhs] }
}

/// The labels of a site's weight, of its other operand and of its result.
pub(super) fn labels<'a>(program: &'a Program, site: &Site) -> [&'a [u8]; 3] {
    let Op::Contract(labels) = &program.instructions()[site.instruction].op else { unreachable!("a site contracts") };
    let [weight, other] = labels_of(labels, site.side);
    [weight, other, &labels.out]
}

fn unnamed_site(program: &Program, index: usize, side: usize) -> Option<Site> {
    let instruction = &program.instructions()[index];
    let Op::Contract(labels) = &instruction.op else { return None };
    let ([own, other], weight) = (labels_of(labels, side), instruction.operands[side]);
    let (root, ty) = (root_of(program, weight), program.type_of(weight));
    let is_weight = match program.source(root) {
        Source::Binding(binding) => is_bank(&program.bindings()[binding]),
        Source::Instruction(_) => program.constant(root).is_some(),
    };
    let is_kept = |label: &u8| labels.out.contains(label);
    let split = own.iter().position(|label| is_kept(label) != is_kept(&own[0]))?;
    let (kept, summed) = if is_kept(&own[0]) { (0..split, split..own.len()) } else { (split..own.len(), 0..split) };
    let is_matrix =
        own[kept.clone()].iter().all(|label| !other.contains(label)) && !own[summed.clone()].iter().any(is_kept);
    let shape = ty.shape().filter(|shape| !shape.contains(&0) && is_weight && is_matrix && ty.dtype.is_float())?;
    Some(Site { instruction: index, side, summed, kept, shape, root, names: Vec::new() })
}

fn sites(program: &Program) -> Vec<Site> {
    let mut names = vec![Vec::new(); program.value_count()];
    program.names().for_each(|(name, value)| names[value.index()].push(name));
    // A table that is tied to a product lends it no name: adapting the product leaves the lookups as they were.
    let lookups = program.instructions().iter().filter(|instruction| matches!(instruction.op, Op::Gather(_)));
    let tables: HashSet<_> = lookups.map(|lookup| root_of(program, lookup.operands[0])).collect();

    let named = |mut site: Site| {
        let instruction = &program.instructions()[site.instruction];
        let weights = if tables.contains(&site.root) { &[][..] } else { &names[site.root.index()] };
        let node = instruction.origin.as_ref().map(|origin| origin.name.as_str());
        let modules = weights.iter().filter_map(|name| name.strip_suffix(".weight")).map(str::to_owned);
        let plain = weights.iter().chain(&names[instruction.results[0].index()]).copied().chain(node);
        site.names = modules
            .chain(instruction.origin.as_deref().and_then(Origin::module))
            .chain(plain.map(str::to_owned))
            .collect();
        site.names.retain(|name| !name.is_empty());
        (!site.names.is_empty()).then_some(site)
    };
    let at = |index| unnamed_site(program, index, 1).or_else(|| unnamed_site(program, index, 0));
    (0..program.instructions().len()).filter_map(at).filter_map(named).collect()
}

fn body_with_product(instruction: &Instruction) -> Option<&Program> {
    let Op::Composite(composite) = &instruction.op else { return None };
    composite.body.instructions().iter().any(|step| matches!(step.op, Op::Contract(_))).then_some(&composite.body)
}

/// A copy with the chosen composites replaced by their bodies, and where each of its instructions came from.
fn opened(program: &Program, is_chosen: &dyn Fn(usize) -> bool) -> Result<(Program, Vec<usize>)> {
    let (mut asm, mut sources) = (Assembler::new(), Vec::new());
    let mut copies = Copies::of_bindings(&mut asm, program)?;
    for (index, instruction) in program.instructions().iter().enumerate() {
        match body_with_product(instruction).filter(|_| is_chosen(index)) {
            Some(body) => {
                copies.instruction_as(&mut asm, instruction, |asm, _, operands| asm.inline(body, operands))?
            }
            None => copies.instruction(&mut asm, instruction)?,
        }
        sources.resize(asm.instructions().len(), index);
    }
    copies.names(&mut asm)?;
    Ok((copies.finish(asm)?, sources))
}

/// A program and its sites. Composites that hold a `wanted` site are replaced by their bodies.
pub(super) fn find<'a>(program: &'a Program, wanted: &dyn Fn(&Site) -> bool) -> Result<(Cow<'a, Program>, Vec<Site>)> {
    let mut program = Cow::Borrowed(program);
    if program.instructions().iter().any(|instruction| body_with_product(instruction).is_some()) {
        let (all, sources) = opened(&program, &|_| true)?;
        let chosen: HashSet<_> = sites(&all).iter().filter(|x| wanted(x)).map(|x| sources[x.instruction]).collect();
        program = Cow::Owned(opened(&program, &|index| chosen.contains(&index))?.0);
    }
    let found = sites(&program);
    Ok((program, found))
}

/// The end of a message: the targets that would match something.
pub(super) fn candidates(program: &Program) -> String {
    const SHOWN: usize = 16;
    let sites = find(program, &|_| true).map(|(_, sites)| sites).unwrap_or_default();
    let Some(example) = sites.first() else { return "the program has no product with a named weight".into() };
    let mut seen = HashSet::new();
    let ends = sites.iter().filter_map(|site| site.module().rsplit('.').next()).filter(|&end| seen.insert(end));
    let ends: Vec<_> = ends.map(|end| format!("{end:?}")).collect();
    let more = if ends.len() > SHOWN { format!(" and {} more", ends.len() - SHOWN) } else { String::new() };
    let listed = ends[..ends.len().min(SHOWN)].join(", ");
    format!("the candidates are {listed}{more}, or whole names such as {:?}", example.module())
}
