//! Giving nodes their ids, steps and order.

use std::collections::{HashMap, HashSet};

use axlane_ir::Program;

use super::graph::{Graph, Id, Node};
use crate::{
    Formula, Result,
    document::{Document, Instruction},
    limits::{Limit, demands},
    notes::{self, Place},
    read,
    types::Size,
};

pub(super) fn formula(graph: &Graph, outputs: &[Id], source: &Program) -> Result<Formula> {
    let finish = |order: &[Id], places: &[Option<Place>], slots| {
        let mut formula = listed(graph, order, places, outputs, source)?;
        formula.document.slots = slots;
        // The reader has the last word on what is valid.
        formula.document = read::document(formula.document.to_json().compact().as_bytes())?;
        Ok(formula)
    };
    let recorded =
        graph.nodes.iter().map(|node| if let Node::Atom { place, .. } = node { place.clone() } else { None });
    let (recorded, all): (Vec<_>, Vec<_>) = recorded.zip(0..).unzip();
    if let Some(slots) = notes::slots(source)
        && all.iter().all(|&node| graph.is_atom(node) == recorded[node].is_some())
        && let Ok(unedited) = finish(&all, &recorded, slots)
    {
        return Ok(unedited);
    }
    let prerequisites = prerequisites(graph);
    let mut order = depth_first(&prerequisites, outputs);
    add_unread_bindings(graph, &mut order, crate::is_imported(source));
    let mut places = vec![None::<Place>; graph.nodes.len()];
    for (number, &node) in order.iter().filter(|&&node| graph.is_atom(node)).enumerate() {
        let steps = prerequisites[node].iter().filter_map(|&operand| Some(places[operand].as_ref()?.step));
        let step = 1 + steps.max().unwrap_or(0);
        places[node] = Some(Place { id: format!("i{number}"), step, slot: format!("%{number}") });
    }
    finish(&order, &places, order.iter().map(|&node| slot(graph, &places, node)).collect())
}

fn symbols(graph: &Graph, node: Id) -> impl Iterator<Item = &String> {
    graph.ty(node).axes.iter().filter_map(|(_, size)| if let Size::Symbol(name) = size { Some(name) } else { None })
}

/// What must run before each node: its operands, and then the windows that define the symbols of its type.
fn prerequisites(graph: &Graph) -> Vec<Vec<Id>> {
    let mut definers = HashMap::new();
    let of_node = |(node, content): (Id, &Node)| {
        let defined_by: Vec<_> = symbols(graph, node).map(|symbol| *definers.entry(symbol).or_insert(node)).collect();
        let Node::Atom { operands, .. } = content else { return Vec::new() };
        let windows = defined_by.into_iter().filter(|&other| other != node && graph.is_atom(other));
        operands.iter().copied().chain(windows).collect()
    };
    graph.nodes.iter().enumerate().map(of_node).collect()
}

fn slot(graph: &Graph, places: &[Option<Place>], node: Id) -> String {
    match &graph.nodes[node] {
        Node::Binding(binding, _) => binding.name.clone(),
        Node::Atom { .. } => places[node].as_ref().map(|place| place.slot.clone()).unwrap_or_default(),
    }
}

/// The nodes that the outputs need, each after its prerequisites from left to right.
fn depth_first(prerequisites: &[Vec<Id>], outputs: &[Id]) -> Vec<Id> {
    let (mut order, mut seen) = (Vec::new(), HashSet::new());
    let mut stack: Vec<_> = outputs.iter().rev().map(|&node| (node, false)).collect();
    while let Some((node, is_finished)) = stack.pop() {
        if is_finished {
            order.push(node);
        } else if seen.insert(node) {
            stack.push((node, true));
            stack.extend(prerequisites[node].iter().rev().map(|&operand| (operand, false)));
        }
    }
    order
}

/// Adds the bindings that only give a symbol its value; or, so that an edit keeps a program's interface, all inputs
/// and all banks without a tensor.
fn add_unread_bindings(graph: &Graph, order: &mut Vec<Id>, keep_interface: bool) {
    let symbols = |node| symbols(graph, node);
    let mut unknown: HashSet<_> = order.iter().flat_map(|&node| symbols(node)).collect();
    for &node in order.iter().filter(|&&node| !graph.is_atom(node)) {
        symbols(node).for_each(|symbol| _ = unknown.remove(symbol));
    }
    let reached: HashSet<_> = order.iter().copied().collect();
    for (node, content) in graph.nodes.iter().enumerate().filter(|(node, _)| !reached.contains(node)) {
        if let Node::Binding(_, stored) = content
            && (symbols(node).filter(|symbol| unknown.remove(symbol)).count() > 0
                || (keep_interface && stored.is_none()))
        {
            order.push(node);
        }
    }
}

/// All but the order of the slots, with the source's limits raised where they are too low.
fn listed(graph: &Graph, order: &[Id], places: &[Option<Place>], outputs: &[Id], source: &Program) -> Result<Formula> {
    let slots = |nodes: &[Id]| nodes.iter().map(|&node| slot(graph, places, node)).collect();
    let (mut bindings, mut instructions, mut banks) = (Vec::new(), Vec::new(), Vec::new());
    for &node in order {
        match (&graph.nodes[node], places[node].clone()) {
            (Node::Binding(binding, stored), _) => {
                banks.extend(stored.clone().map(|tensor| (binding.name.clone(), tensor)));
                bindings.push(binding.clone());
            }
            (Node::Atom { atom, operands, ty, .. }, Some(Place { id, step, slot })) => {
                instructions.push(Instruction {
                    id,
                    step,
                    atom: atom.clone(),
                    operands: slots(operands),
                    slot,
                    ty: ty.clone(),
                });
            }
            (Node::Atom { .. }, None) => {}
        }
    }
    instructions.sort_by_key(|instruction| instruction.step);

    let mut limits = notes::limits(source)?;
    limits.raise(Limit::Bindings, bindings.len() as i128);
    limits.raise(Limit::Slots, order.len() as i128);
    limits.raise(Limit::Instructions, instructions.len() as i128);
    limits.raise(Limit::Steps, instructions.last().map_or(1, |last| last.step).into());
    order.iter().flat_map(|&node| demands(graph.ty(node))).for_each(|(limit, needed)| limits.raise(limit, needed));
    // A file's own bounds on memory are its author's choice. Ours leave room for an atom's operands and scratch.
    if !crate::is_imported(source) {
        let bytes = order.iter().map(|&node| {
            let ty = graph.ty(node);
            ty.fixed_count().min(i64::MAX.into()) * ty.element.0.map_or(8, |dtype| dtype.size().max(4)) as i128
        });
        let largest = bytes.clone().max().unwrap_or(0);
        limits.raise(Limit::TensorBytes, largest);
        limits.raise(Limit::WorkingBytes, bytes.sum::<i128>() + 8 * largest);
    }
    let document = Document { bindings, slots: Vec::new(), instructions, outputs: slots(outputs), limits };
    Ok(Formula { document, banks, renamed: Vec::new() })
}
