use std::{fs, path::Path};

use axlane_ir::DType;
use axlane_tensor::safetensors;
use axlane_train::{Adapter, Error};
use serde_json::{Value, json};

use crate::{
    assert_fails,
    lora::{layers, trained},
    wavy,
};

fn config(folder: &Path) -> Value {
    serde_json::from_slice(&fs::read(folder.join(Adapter::CONFIG_FILE)).unwrap()).unwrap()
}

/// Loads `bf16` factors of rank 4 for `layers.0.q_proj` and of rank `second` for `layers.1.q_proj`.
fn load(settings: &str, second: usize, extra: &[&str]) -> Result<Adapter, Error> {
    let folder = tempfile::tempdir().unwrap();
    let text = format!(r#"{{"peft_type": "LORA", "r": 4, "lora_alpha": 6{settings}}}"#);
    fs::write(folder.path().join(Adapter::CONFIG_FILE), text).unwrap();
    let mut named: Vec<_> = extra.iter().map(|&name| (name.to_owned(), wavy(DType::F32, &[4, 4], 0))).collect();
    for (layer, rank) in [4, second].into_iter().enumerate() {
        for (factor, shape) in [("A", [rank, 4]), ("B", [4, rank])] {
            let name = format!("base_model.model.layers.{layer}.q_proj.lora_{factor}.weight");
            named.push((name, wavy(DType::BF16, &shape, layer)));
        }
    }
    let tensors: Vec<_> = named.iter().map(|(name, tensor)| (&name[..], tensor)).collect();
    safetensors::save(&folder.path().join(Adapter::WEIGHTS_FILE), &tensors, &[]).unwrap();
    Adapter::load(folder.path())
}

#[test]
fn a_saved_adapter_has_pefts_names_and_loads_again() {
    let (folder, adapter) = (tempfile::tempdir().unwrap(), trained(&layers(), &["q_proj"]));
    let (folder, adapter) = (folder.path().join("new/adapter"), adapter.for_model("me/base", Some("CAUSAL_LM")));
    adapter.save(&folder).unwrap();
    assert_eq!(Adapter::load(&folder).unwrap(), adapter);
    let file = safetensors::File::open(&folder.join("adapter_model.safetensors")).unwrap();
    assert_eq!(file.tensor("base_model.model.layers.1.q_proj.lora_B.weight").unwrap().shape(), [4, 2]);
    let config = config(&folder);
    let found = ["r", "lora_alpha", "target_modules", "task_type"].map(|key| config[key].clone());
    assert_eq!(found, [json!(2), json!(4), json!(["q_proj"]), json!("CAUSAL_LM")]);
}

#[test]
fn scales_follow_rslora_and_the_patterns() {
    let scales = |settings: &str, second| {
        let (adapter, folder) = (load(settings, second, &[]).unwrap(), tempfile::tempdir().unwrap());
        adapter.save(folder.path()).unwrap();
        assert_eq!(Adapter::load(folder.path()).unwrap(), adapter);
        ["layers.0.q_proj", "layers.1.q_proj"].map(|module| adapter.scale_of(module).unwrap())
    };
    assert_eq!(scales(r#", "use_dora": false, "lora_dropout": 0.1, "rank_pattern": {}"#, 4), [1.5, 1.5]);
    assert_eq!(scales(r#", "use_rslora": true"#, 4), [3.0, 3.0]);
    assert_eq!(scales(r#", "rank_pattern": {"1.q_proj": 2}"#, 2), [1.5, 3.0]);
    assert_eq!(scales(r#", "alpha_pattern": {"proj": 1, "^q_proj": 2, "^layers\\.1.q_proj": 8}"#, 4), [1.5, 2.0]);
    assert_eq!(scales(r#", "alpha_pattern": {"q_proj": 4, "1.q_proj": 8}"#, 4), [1.0, 1.0]);
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    for (setting, value) in [
        ("use_dora", "true"),
        ("bias", "\"all\""),
        ("init_lora_weights", "\"pissa\""),
        ("alora_invocation_tokens", "[1]"),
        ("some_later_variant", "{\"on\": 1}"),
        ("peft_type", "\"IA3\""),
        ("alpha_pattern", "{\"layers.[01].*\": 2}"),
    ] {
        assert_fails(load(&format!(r#", "{setting}": {value}"#), 4, &[]), &[setting, "implemented", "adapter_"]);
    }
    assert_fails(load("", 2, &[]), &["\"layers.1.q_proj\" the rank 4", "[2, 4]"]);
    assert_fails(load("", 4, &["base_model.model.embed.lora_embedding_A"]), &["lora_embedding_A", "linear layers"]);
    assert_fails(load("", 4, &["base_model.model.k.lora_A.weight"]), &["no tensor", "k.lora_B.weight"]);
    assert_fails(load(",", 4, &[]), &["adapter_config.json", "line 1"]);
    assert_fails(Adapter::load("no such folder"), &["cannot read", "adapter_config.json"]);
}
