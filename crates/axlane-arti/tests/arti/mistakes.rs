use axlane_arti::Formula;
use proptest::{prelude::*, sample::Index};
use serde_json::{Value, json};

use crate::Case;

fn document(case: &str) -> Value {
    serde_json::from_str(&std::fs::read_to_string(Case::folder().join(case).with_extension("json")).unwrap()).unwrap()
}

#[test]
fn each_is_placed_and_explained() {
    let mistakes = [
        ("/schema_version", json!(3), "(schema_version): arti/formula-program version 3 is newer than version 2"),
        ("/limits/max_bindings", json!(2), "(bindings): 5 is over the limit max_bindings"),
        ("/limits/max_axis_extent", json!(63), "64 is over the limit max_axis_extent"),
        ("/limits/max_steps", json!(1), "2 is over the limit max_steps"),
        ("/limits/max_axes", json!(true), "(limits.max_axes): expected a whole number of at least 1, found true"),
        ("/bindings/0/name", json!("x"), "(bindings[1]): \"x\" is defined twice"),
        (
            "/bindings/0/value_type/sizes/2",
            json!(0),
            "(bindings[0].value_type.sizes[2]): expected a size of at least 1",
        ),
        ("/bindings/0/value_type/axes/1", json!("B"), "two axes named B"),
        ("/bindings/0/value_type/dtype", json!("int32"), "(bindings[0].value_type.dtype): expected one of"),
        ("/bindings/0/value_type/domain", json!("other"), "(add@1): expected identical types"),
        ("/bindings/2/member_ids", json!(["one"]), "(bindings[2]): member_ids: expected 2"),
        ("/bindings/2/asset_fingerprint", json!(null), "share a bundle"),
        ("/bindings/2/source_ref", json!("Bank"), "source_ref: expected a reference"),
        ("/bindings/2/route_ref", json!("a/b@1"), "(bindings[2].route_ref): expected null"),
        ("/slots/3/role", json!("output"), "(slots[3].role): expected \"temporary\""),
        ("/slots/3/value_type/dtype", json!("floating"), "(slots[3].value_type): instruction \"i0\" gives float32["),
        (
            "/instructions/1/step",
            json!(1),
            "(instructions[1].input_slots[0]): expected a binding or the result of a step",
        ),
        ("/instructions/1/instruction_id", json!("i0"), "two instructions named \"i0\""),
        ("/instructions/0/input_slots", json!(["x"]), "expected 2 operands, found 1"),
        ("/instructions/0/attributes", json!({}), "the key \"accumulation_dtype\" is missing"),
        ("/instructions/0/attributes/reduce_axes", json!([]), "reduce_axes: expected exactly one pair"),
        ("/instructions/0/atom_ref", json!("arti/formula-atom-add@9"), "has no atom \"arti/formula-atom-add@9\""),
        ("/outputs", json!(["x"]), "(outputs[0]): expected the slot of an instruction"),
        ("/outputs", json!([]), "expected at least one output"),
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("wrong.json");
    for (pointer, value, expected) in mistakes {
        let mut wrong = document("lora_members");
        *wrong.pointer_mut(pointer).unwrap() = value;
        std::fs::write(&path, format!("{wrong:#}")).unwrap();
        let message = axlane_arti::load(&path).unwrap_err().to_string();
        assert!(message.contains("wrong.json: line ") && message.contains(expected), "{pointer}: {message}");
    }
}

#[test]
fn effect_atoms_are_refused_by_name() {
    for name in ["@1", "-blend@1", "-outer@1", "-outer@2", "-transport@1", "-polynomial@1", "-proximal@1"] {
        let (mut wrong, name) = (document("add"), format!("arti/formula-atom-neural-plasticity{name}"));
        wrong["instructions"][0]["atom_ref"] = json!(name);
        let message = Formula::from_json(wrong.to_string().as_bytes()).unwrap_err().to_string();
        assert!(message.contains(&format!("{name} is an effect atom")), "{message}");
    }
}

fn leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(leaves).collect(),
        Value::Object(entries) => entries.values_mut().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

proptest! {
    #[test]
    fn a_changed_instruction_is_refused_or_kept(case: Index, place: Index, value: Index) {
        let cases = ["window", "slice", "segment_f16", "scatter1", "position_sinusoidal", "observe_affine", "lookup"];
        let values = [json!(null), json!(0), json!(1), json!(i64::MAX), json!(1e300), json!("B"), json!("D"), json!([[]])];
        let mut changed = document(cases[case.index(cases.len())]);
        let mut places = leaves(&mut changed["instructions"]);
        *places.swap_remove(place.index(places.len())) = value.get(&values).clone();
        if let Ok(formula) = Formula::from_json(changed.to_string().as_bytes()) {
            prop_assert_eq!(serde_json::from_str::<Value>(&formula.to_json()).unwrap(), changed);
            if let Ok(program) = formula.to_program() {
                prop_assert_eq!(Formula::from_program(&program).unwrap(), formula);
            }
        }
    }
}
