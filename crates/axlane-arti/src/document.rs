//! Everything that a `program.json` says.

use std::collections::{HashMap, HashSet};

use crate::{
    Result,
    atom::Atom,
    json::Json,
    limits::Limits,
    references,
    types::{Size, TensorType, name},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Provenance {
    pub(crate) source_ref: String,
    pub(crate) partition_id: String,
    pub(crate) asset_fingerprint: Option<String>,
    pub(crate) bundle_id: Option<String>,
    pub(crate) member_ids: Vec<String>,
}

impl Provenance {
    /// Checks it for a bank of type `ty`, and expands its reference.
    pub(crate) fn checked(mut self, ty: &TensorType) -> Result<Self> {
        self.source_ref = references::expand(&self.source_ref).map_err(|error| error.at("source_ref"))?;
        name(&self.partition_id).map_err(|error| error.at("partition_id"))?;
        let is_digest = self.asset_fingerprint.as_deref().is_none_or(references::is_digest);
        ensure!(is_digest, "asset_fingerprint: expected null or 64 lowercase hexadecimal digits");
        let count = self.member_ids.len();
        let Some(bundle) = &self.bundle_id else {
            ensure!(count == 0, "member_ids: expected none, since there is no bundle_id");
            return Ok(self);
        };
        name(bundle).map_err(|error| error.at("bundle_id"))?;
        let mut seen = HashSet::new();
        for member in &self.member_ids {
            ensure!(seen.insert(name(member).map_err(|e| e.at("member_ids"))?), "member_ids: {member:?} is repeated");
        }
        let expected = ty.size("K").unwrap_or(&Size::ONE);
        let fits = expected.fixed().map_or(count > 0, |expected| expected == count as i64);
        ensure!(fits, "member_ids: expected {expected}, one for each position of axis K, found {count}");
        Ok(self)
    }

    /// Whether the two may stand in one program.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        let shared = |own: &'_ Self| (own.source_ref.clone(), own.asset_fingerprint.clone(), own.member_ids.clone());
        self.bundle_id.is_none() || self.bundle_id != other.bundle_id || shared(self) == shared(other)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Binding {
    pub(crate) name: String,
    pub(crate) ty: TensorType,
    /// `None` for an input.
    pub(crate) bank: Option<Provenance>,
}

impl Binding {
    /// Its slot's producer and role.
    pub(crate) fn producer_and_role(&self) -> [&'static str; 2] {
        if self.bank.is_some() { ["bank", "bank_operand"] } else { ["input", "input"] }
    }

    fn to_json(&self) -> Json {
        let mut entries = vec![("kind", self.producer_and_role()[0].into()), ("name", (&self.name).into())];
        match &self.bank {
            None => entries.push(("value_type", self.ty.to_json())),
            Some(bank) => entries.extend([
                ("source_ref", (&bank.source_ref).into()),
                ("partition_id", (&bank.partition_id).into()),
                ("value_type", self.ty.to_json()),
                ("asset_fingerprint", bank.asset_fingerprint.as_ref().into()),
                ("route_ref", None::<&str>.into()),
                ("bundle_id", bank.bundle_id.as_ref().into()),
                ("member_ids", Json::list(&bank.member_ids)),
            ]),
        }
        Json::Object(entries)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Instruction {
    pub(crate) id: String,
    pub(crate) step: i64,
    pub(crate) atom: Atom,
    pub(crate) operands: Vec<String>,
    pub(crate) slot: String,
    pub(crate) ty: TensorType,
}

impl Instruction {
    fn to_json(&self) -> Json {
        Json::Object(vec![
            ("instruction_id", (&self.id).into()),
            ("step", self.step.into()),
            ("atom_ref", (&references::full(self.atom.kind.reference())).into()),
            ("input_slots", Json::list(&self.operands)),
            ("output_slot", (&self.slot).into()),
            ("attributes", self.atom.attributes_to_json()),
        ])
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Document {
    pub(crate) bindings: Vec<Binding>,
    /// The ids in their order. All else about a slot follows from its producer.
    pub(crate) slots: Vec<String>,
    pub(crate) instructions: Vec<Instruction>,
    pub(crate) outputs: Vec<String>,
    pub(crate) limits: Limits,
}

/// A slot's type, then its `producer`, `producer_id` and `role`.
pub(crate) type Slot<'a> = (&'a TensorType, [&'a str; 3]);

impl Document {
    /// What each slot must say, by its id.
    pub(crate) fn implied_slots(&self) -> HashMap<&str, Slot<'_>> {
        let outputs: HashSet<_> = self.outputs.iter().collect();
        let mut slots = HashMap::new();
        for binding in &self.bindings {
            let [producer, role] = binding.producer_and_role();
            slots.insert(binding.name.as_str(), (&binding.ty, [producer, &binding.name, role]));
        }
        for Instruction { id, slot, ty, .. } in &self.instructions {
            slots.insert(slot, (ty, ["instruction", id, if outputs.contains(slot) { "output" } else { "temporary" }]));
        }
        slots
    }

    pub(crate) fn to_json(&self) -> Json {
        let implied = self.implied_slots();
        let slot = |id: &String| {
            let &(ty, [producer, producer_id, role]) = implied.get(id.as_str())?;
            Some(Json::Object(vec![
                ("slot_id", id.into()),
                ("value_type", ty.to_json()),
                ("producer", producer.into()),
                ("producer_id", producer_id.into()),
                ("role", role.into()),
            ]))
        };
        Json::Object(vec![
            ("schema_ref", (&references::full(references::PROGRAM)).into()),
            ("schema_version", 2.into()),
            ("bindings", Json::list(self.bindings.iter().map(Binding::to_json))),
            ("slots", Json::list(self.slots.iter().filter_map(slot))),
            ("instructions", Json::list(self.instructions.iter().map(Instruction::to_json))),
            ("outputs", Json::list(&self.outputs)),
            ("limits", self.limits.to_json()),
        ])
    }
}
