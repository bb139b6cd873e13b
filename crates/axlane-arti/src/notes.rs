//! The metadata that carries what only ARTI cares about through the IR. Its keys are part of saved programs.

use axlane_ir::{BindingKind, Metadata, Origin, Program};

use crate::{
    Result,
    document::{Binding, Document, Instruction, Provenance},
    limits::{Limits, USUAL},
    references,
    types::{ANONYMOUS, Element, TensorType},
};

const SLOTS: &str = "arti.slots";
const STEP: &str = "arti.step";
const SLOT: &str = "arti.slot";
const DOMAIN: &str = "arti.domain";
const SOURCE: &str = "arti.source_ref";
const PARTITION: &str = "arti.partition_id";
const ASSET: &str = "arti.asset_fingerprint";
const BUNDLE: &str = "arti.bundle_id";
const MEMBERS: &str = "arti.member_ids";

fn collect<const N: usize>(notes: [(&str, Option<String>); N]) -> Metadata {
    notes.into_iter().filter_map(|(key, note)| Some((key.to_owned(), note?))).collect()
}

pub(crate) fn of_document(document: &Document) -> Metadata {
    let limits = USUAL.iter().zip(document.limits.0).filter(|&(&(_, usual), most)| usual != most);
    let mut notes = collect([(SLOTS, Some(serde_json::Value::from(&document.slots[..]).to_string()))]);
    notes.extend(limits.map(|((key, _), most)| (format!("arti.{key}"), most.to_string())));
    notes
}

pub(crate) fn slots(program: &Program) -> Option<Vec<String>> {
    serde_json::from_str(program.metadata().get(SLOTS)?).ok()
}

pub(crate) fn limits(program: &Program) -> Result<Limits> {
    let mut limits = Limits(USUAL.map(|(_, usual)| usual));
    for (most, (key, _)) in limits.0.iter_mut().zip(USUAL) {
        let Some(note) = program.metadata().get(&format!("arti.{key}")) else { continue };
        let Ok(number @ 1..) = note.parse() else { bail!("arti.{key}: expected a positive number, found {note:?}") };
        *most = number;
    }
    Ok(limits)
}

pub(crate) fn of_instruction(Instruction { id, step, atom, slot, .. }: &Instruction) -> Origin {
    let metadata = collect([(STEP, Some(step.to_string())), (SLOT, Some(slot.clone()))]);
    Origin { name: id.clone(), operator: atom.kind.name().to_owned(), metadata }
}

/// Where an instruction stood in its file.
#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) id: String,
    pub(crate) step: i64,
    pub(crate) slot: String,
}

pub(crate) fn place(Origin { name, metadata, .. }: &Origin) -> Option<Place> {
    Some(Place { id: name.clone(), step: metadata.get(STEP)?.parse().ok()?, slot: metadata.get(SLOT)?.clone() })
}

pub(crate) fn of_binding(Binding { ty, bank, .. }: &Binding) -> Metadata {
    let bank = bank.as_ref();
    collect([
        (axlane_ir::Binding::FLOATING, (ty.element == Element::FLOATING).then(|| "true".into())),
        (DOMAIN, (ty.domain != ANONYMOUS).then(|| ty.domain.clone())),
        (SOURCE, bank.map(|bank| bank.source_ref.clone())),
        (PARTITION, bank.map(|bank| bank.partition_id.clone())),
        (ASSET, bank.and_then(|bank| bank.asset_fingerprint.clone())),
        (BUNDLE, bank.and_then(|bank| bank.bundle_id.clone())),
        (MEMBERS, bank.filter(|bank| !bank.member_ids.is_empty()).map(|bank| bank.member_ids.join(","))),
    ])
}

pub(crate) fn domain(binding: &axlane_ir::Binding) -> String {
    binding.metadata.get(DOMAIN).map_or(ANONYMOUS, String::as_str).to_owned()
}

/// A binding of this name, with the usual provenance where a bank's notes give none.
pub(crate) fn binding(name: String, ty: TensorType, kind: &BindingKind, notes: &Metadata) -> Result<Binding> {
    let provenance = Provenance {
        source_ref: notes.get(SOURCE).map_or(references::BANK, String::as_str).to_owned(),
        partition_id: notes.get(PARTITION).unwrap_or(&name).clone(),
        asset_fingerprint: notes.get(ASSET).cloned(),
        bundle_id: notes.get(BUNDLE).cloned(),
        member_ids: notes.get(MEMBERS).iter().flat_map(|all| all.split(',')).map(str::to_owned).collect(),
    };
    let bank = (*kind != BindingKind::Input).then(|| provenance.checked(&ty)).transpose()?;
    Ok(Binding { name, ty, bank })
}
