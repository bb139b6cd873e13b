//! Text to a document, with every rule of the format checked and every mistake placed.

use std::collections::{BTreeMap, HashMap, HashSet};

use axlane_ir::{
    Attribute, MAX_RANK, Real,
    json_reader::{Node, Object, decode},
};

use crate::{
    Result,
    atom::{Atom, Kind},
    document::{Binding, Document, Instruction, Provenance},
    limits::{Limit, Limits, USUAL, demands},
    references,
    types::{Element, Size, TensorType, identifier, name},
};

/// Each slot so far, with its type and the step that makes it.
type Scope = HashMap<String, (TensorType, i64)>;

pub(crate) fn document(bytes: &[u8]) -> Result<Document> {
    let text = decode(bytes)?;
    let keys = &mut Node::root(&text)?.object()?;
    versioned(keys, references::PROGRAM, 2)?;
    let limits = limits(&keys.required("limits")?)?;
    let mut list = |key, limit| {
        let node = keys.required(key)?;
        let items = node.items()?;
        node.check(limits.check(limit, items.len() as i128)).map(|()| (node, items))
    };
    let (bindings, instructions) = (list("bindings", Limit::Bindings)?.1, list("instructions", Limit::Instructions)?.1);
    let ((slot_list, slots), outputs) = (list("slots", Limit::Slots)?, keys.required("outputs")?);
    keys.finish()?;

    let mut document =
        Document { bindings: Vec::new(), slots: Vec::new(), instructions: Vec::new(), outputs: Vec::new(), limits };
    let (mut scope, mut ids, mut first_of_bundle) = (Scope::new(), HashSet::new(), HashMap::new());
    for node in bindings {
        let binding = binding(&node)?;
        node.check(define(&mut scope, &binding.name, &binding.ty, 0, &document.limits))?;
        let disagrees = |other: &&Binding| other.bank.iter().zip(&binding.bank).any(|(a, b)| !a.agrees_with(b));
        let bundle = binding.bank.as_ref().and_then(|bank| bank.bundle_id.clone());
        let first = *first_of_bundle.entry(bundle).or_insert(document.bindings.len());
        if let Some(Binding { name, .. }) = document.bindings.get(first).filter(disagrees) {
            let cause = "must agree on source_ref, asset_fingerprint and member_ids";
            return Err(node.error(format_args!("{name:?} and {:?} share a bundle, so they {cause}", binding.name)));
        }
        document.bindings.push(binding);
    }
    for node in instructions {
        let earliest = document.instructions.last().map_or(1, |last| last.step);
        let instruction @ Instruction { step, .. } = instruction(&node, earliest, &scope)?;
        if !ids.insert(instruction.id.clone()) {
            return Err(node.error(format_args!("there are two instructions named {:?}", instruction.id)));
        }
        node.check(define(&mut scope, &instruction.slot, &instruction.ty, step, &document.limits))?;
        document.instructions.push(instruction);
    }
    for node in outputs.items()? {
        let slot = node.string()?;
        if scope.remove(&slot).is_none_or(|(_, step)| step == 0) {
            return Err(node.expected("the slot of an instruction that is not yet an output"));
        }
        document.outputs.push(slot);
    }
    if document.outputs.is_empty() {
        return Err(outputs.error("expected at least one output"));
    }
    document.slots = slot_order(&slot_list, &slots, &document)?;
    Ok(document)
}

fn define(scope: &mut Scope, slot: &str, ty: &TensorType, step: i64, limits: &Limits) -> Result<()> {
    ensure!(ty.axes.len() <= MAX_RANK, "slot {slot:?} has more than the {MAX_RANK} axes that axlane supports");
    for (limit, found) in demands(ty).into_iter().chain([(Limit::Steps, step.into())]) {
        limits.check(limit, found).map_err(|error| error.at(format_args!("slot {slot:?}, of type {ty}")))?;
    }
    ensure!(scope.insert(slot.to_owned(), (ty.clone(), step)).is_none(), "{slot:?} is defined twice");
    Ok(())
}

fn schema(keys: &mut Object, short: &str) -> Result<()> {
    exactly(&keys.required("schema_ref")?, &references::full(short))
}

fn exactly(node: &Node, expected: &str) -> Result<()> {
    if node.string()? == expected { Ok(()) } else { Err(node.expected(format_args!("{expected:?}"))) }
}

fn versioned(keys: &mut Object, short: &str, known: i64) -> Result<()> {
    // A newer version also has another reference, which would be the less useful complaint.
    let node = keys.required("schema_version")?;
    let version = positive(&node)?;
    if version != known {
        let (stem, age) = (references::stem(short), if version > known { "newer" } else { "older" });
        return Err(
            node.error(format_args!("{stem} version {version} is {age} than version {known}, which axlane reads"))
        );
    }
    schema(keys, short)
}

fn positive(node: &Node) -> Result<i64> {
    node.text.parse().ok().filter(|&number| number > 0).ok_or_else(|| node.expected("a whole number of at least 1"))
}

fn non_empty(node: &Node) -> Result<String> {
    node.if_string().filter(|text| !text.is_empty()).ok_or_else(|| node.expected("a string that is not empty"))
}

fn string_or_null(node: &Node) -> Result<Option<String>> {
    node.parse("a string or null")
}

fn limits(node: &Node) -> Result<Limits> {
    let (keys, mut limits) = (&mut node.object()?, Limits([0; 9]));
    versioned(keys, references::LIMITS, 1)?;
    for (most, (key, _)) in limits.0.iter_mut().zip(USUAL) {
        *most = positive(&keys.required(key)?)?;
    }
    keys.finish().map(|()| limits)
}

fn attribute(node: &Node) -> Result<Attribute> {
    let text = node.text;
    let number = match text.as_bytes()[0] {
        b'"' => return node.string().map(Attribute::Text),
        b'[' => return node.items()?.iter().map(attribute).collect::<Result<_>>().map(Attribute::List),
        // Integers and floats stay apart, because they hash differently.
        _ if text.contains(['.', 'e', 'E']) => text.parse().ok().map(|number| Attribute::Float(Real(number))),
        _ => text.parse().ok().map(Attribute::Int),
    };
    number.ok_or_else(|| node.expected("a string, a list or a 64-bit number"))
}

fn tensor_type(node: &Node) -> Result<TensorType> {
    let keys = &mut node.object()?;
    schema(keys, references::TYPE)?;
    let (names, sizes) = (keys.required("axes")?.items()?, keys.required("sizes")?.items()?);
    let (dtype, domain) = (keys.required("dtype")?, non_empty(&keys.required("domain")?)?);
    keys.finish()?;
    if names.len() != sizes.len() {
        return Err(node.error(format_args!("there are {} axes but {} sizes", names.len(), sizes.len())));
    }
    let axis = |(name, size): (&Node, &Node)| {
        Ok((name.check(identifier(&name.string()?))?.to_owned(), size.check(Size::from_attribute(&attribute(size)?))?))
    };
    let scalar = TensorType { axes: Vec::new(), element: dtype.check(Element::named(&dtype.string()?))?, domain };
    node.check(scalar.with_axes(names.iter().zip(&sizes).map(axis).collect::<Result<_>>()?))
}

fn binding(node: &Node) -> Result<Binding> {
    let keys = &mut node.object()?;
    let (kind, named) = (keys.required("kind")?, keys.required("name")?);
    let (name, ty) = (named.check(name(&named.string()?))?.to_owned(), tensor_type(&keys.required("value_type")?)?);
    let bank = match kind.string()?.as_str() {
        "input" => None,
        "bank" => {
            let route = keys.required("route_ref")?;
            if route.text != "null" {
                return Err(route.expected("null"));
            }
            let provenance = Provenance {
                source_ref: keys.required("source_ref")?.string()?,
                partition_id: keys.required("partition_id")?.string()?,
                asset_fingerprint: string_or_null(&keys.required("asset_fingerprint")?)?,
                bundle_id: string_or_null(&keys.required("bundle_id")?)?,
                member_ids: keys.required("member_ids")?.items()?.iter().map(Node::string).collect::<Result<_>>()?,
            };
            Some(node.check(provenance.checked(&ty))?)
        }
        _ => return Err(kind.expected("\"input\" or \"bank\"")),
    };
    keys.finish().map(|()| Binding { name, ty, bank })
}

fn instruction(node: &Node, earliest: i64, scope: &Scope) -> Result<Instruction> {
    let keys = &mut node.object()?;
    let (id, slot) = (non_empty(&keys.required("instruction_id")?)?, non_empty(&keys.required("output_slot")?)?);
    let (step_node, reference) = (keys.required("step")?, keys.required("atom_ref")?);
    let (inputs, settings) = (keys.required("input_slots")?.items()?, &mut keys.required("attributes")?.object()?);
    keys.finish()?;
    let (step, kind) = (positive(&step_node)?, reference.check(Kind::named(&reference.string()?))?);
    if step < earliest {
        return Err(step_node.expected(format_args!("at least {earliest}, the step of the instruction before")));
    }
    let mut atom = Atom { kind, attributes: BTreeMap::new() };
    for &key in kind.keys() {
        let value = settings.required(key)?;
        if value.text != "null" {
            atom.attributes.insert(key.to_owned(), attribute(&value)?);
        }
    }
    settings.finish()?;
    let operands = inputs.iter().map(Node::string).collect::<Result<Vec<_>>>()?;
    let visible = |(node, slot): (&Node, _)| match scope.get::<String>(slot) {
        Some((ty, made)) if *made < step => Ok(ty),
        _ => Err(node.expected(format_args!("a binding or the result of a step before {step}"))),
    };
    let types = inputs.iter().zip(&operands).map(visible).collect::<Result<Vec<_>>>()?;
    let ty = node.check(atom.infer(&types).map_err(|e| e.at(format_args!("instruction {id:?} ({})", kind.name()))))?;
    Ok(Instruction { id, step, atom, operands, slot, ty })
}

/// Checks the slots against what their producers imply, and gives their ids.
fn slot_order(list: &Node, slots: &[Node], document: &Document) -> Result<Vec<String>> {
    let (mut implied, mut order) = (document.implied_slots(), Vec::new());
    for node in slots {
        let keys = &mut node.object()?;
        let (id, declared) = (keys.required("slot_id")?, keys.required("value_type")?);
        let Some((ty, texts)) = implied.remove(id.string()?.as_str()) else {
            return Err(id.expected("a binding's name or an instruction's output_slot, each once"));
        };
        for (key, expected) in ["producer", "producer_id", "role"].into_iter().zip(texts) {
            exactly(&keys.required(key)?, expected)?;
        }
        keys.finish()?;
        let found = tensor_type(&declared)?;
        if found != *ty {
            return Err(
                declared.error(format_args!("{} {:?} gives {ty}, but its slot says {found}", texts[0], texts[1]))
            );
        }
        order.push(id.string()?);
    }
    implied.keys().min().map_or(Ok(order), |missing| Err(list.error(format_args!("the slot {missing:?} is missing"))))
}
