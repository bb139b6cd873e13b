//! The bounds that a file sets for itself.

use crate::{Result, json::Json, references, types::TensorType};

/// The keys in ARTI's order, with their usual values.
pub(crate) const USUAL: [(&str, i64); 9] = [
    ("max_bindings", 32),
    ("max_slots", 128),
    ("max_instructions", 96),
    ("max_steps", 64),
    ("max_axes", 8),
    ("max_axis_extent", 1 << 20),
    ("max_tensor_elements", 1 << 28),
    ("max_tensor_bytes", 1 << 30),
    ("max_working_bytes", 1 << 31),
];

/// A position in [`USUAL`].
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    Bindings,
    Slots,
    Instructions,
    Steps,
    Axes,
    Extent,
    Elements,
    TensorBytes,
    WorkingBytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Limits(pub(crate) [i64; 9]);

impl Limits {
    pub(crate) fn check(&self, limit: Limit, found: i128) -> Result<()> {
        let (key, most) = (USUAL[limit as usize].0, self.0[limit as usize]);
        ensure!(found <= most.into(), "{found} is over the limit {key}, which is {most}");
        Ok(())
    }

    pub(crate) fn raise(&mut self, limit: Limit, needed: i128) {
        let most = &mut self.0[limit as usize];
        *most = i64::try_from(needed).unwrap_or(i64::MAX).max(*most);
    }

    pub(crate) fn to_json(&self) -> Json {
        let head = [("schema_ref", (&references::full(references::LIMITS)).into()), ("schema_version", 1.into())];
        Json::Object(
            head.into_iter().chain(USUAL.iter().zip(self.0).map(|(&(key, _), most)| (key, most.into()))).collect(),
        )
    }
}

/// What a slot of this type takes of the limits that are checked on load.
pub(crate) fn demands(ty: &TensorType) -> [(Limit, i128); 3] {
    let longest = ty.axes.iter().filter_map(|(_, size)| size.fixed()).max().unwrap_or(1);
    [(Limit::Axes, ty.axes.len() as i128), (Limit::Extent, longest.into()), (Limit::Elements, ty.fixed_count())]
}
