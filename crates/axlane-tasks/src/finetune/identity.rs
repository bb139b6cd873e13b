//! All that decides a run's result, so that a resumed run is known to be the same one.

use axlane_ir::Program;
use axlane_train::Adapter;
use serde_json::{Value, json};

use super::{Dataset, Decay, Result, Settings};

const VERSION: u64 = 1;
/// Of each of the model's weights. Any training changes these too, and reading all of a large model is slow.
const SAMPLED_BYTES: usize = 1024;
/// The keys whose values mean nothing to a reader.
const DIGESTS: [&str; 3] = ["model", "data", "initial adapter"];

/// FNV-1a, which is the same in every build.
fn digest(bytes: &mut dyn Iterator<Item = u8>) -> String {
    let hash =
        bytes.fold(0xcbf2_9ce4_8422_2325u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    format!("{hash:016x}")
}

fn adapter_digest(adapter: &Adapter) -> Result<String> {
    let factors = adapter.variables()?.snapshot();
    let scales = adapter.modules().filter_map(|(module, ..)| adapter.scale_of(module)).flat_map(f64::to_le_bytes);
    Ok(digest(&mut factors.iter().flat_map(|(_, factor)| factor.tensor.bytes().iter().copied()).chain(scales)))
}

/// The notes of a checkpoint. `program` is the model's, and `adapter` is as it was before the first step.
pub(super) fn describe(
    program: &Program,
    data: &Dataset,
    adapter: &Adapter,
    settings: &Settings,
    steps: u64,
) -> Result<Value> {
    let mut weights: Vec<_> = program.bindings().iter().filter_map(|bank| Some((&bank.name, bank.stored()?))).collect();
    weights.sort_by_key(|&(name, _)| name);
    let mut weights = weights.iter().flat_map(|(_, weight)| weight.stored_bytes().iter().take(SAMPLED_BYTES).copied());
    let tokens = data.examples.iter().flat_map(|example| {
        let marked = example.tokens.iter().zip(&example.is_learned).map(|(&token, &is)| token << 1 | u32::from(is));
        let labelled = example.class.iter().flat_map(|&class| example.tokens.iter().copied().chain([class as u32]));
        marked.chain(labelled).chain([u32::MAX]).flat_map(u32::to_le_bytes)
    });
    let held_out = (data.held_out > 0).then(|| data.held_out.to_le_bytes()).into_iter().flatten();
    let mut tokens = tokens.chain(data.labels().iter().flat_map(|label| label.bytes())).chain(held_out);
    let (_, rank, alpha) = adapter.modules().next().unwrap_or_default();
    let mut targets: Vec<_> = adapter.modules().filter_map(|(module, ..)| module.rsplit('.').next()).collect();
    targets.sort_unstable();
    targets.dedup();
    let modules = digest(&mut adapter.modules().flat_map(|(module, ..)| module.bytes()));
    let or_none = |value: Option<String>| value.unwrap_or("none".into());
    // As text, which keeps every bit of a number.
    let settings = json!({
        "model": digest(&mut weights),
        "data": digest(&mut tokens),
        "initial adapter": or_none(settings.initial_adapter.as_ref().map(adapter_digest).transpose()?),
        "targets": if settings.all_weights { "all weights".into() } else { format!("{} ({})", targets.join(","), &modules[8..]) },
        "rank": rank.to_string(),
        "alpha": alpha.to_string(),
        "batch": settings.batch.to_string(),
        "micro-batch": settings.part(data)[0].to_string(),
        "memory budget": or_none(settings.memory_budget.map(|bytes| bytes.to_string())),
        "learning rate (lr)": settings.rate.to_string(),
        // A constant rate does not depend on the number of steps, so such a run can be made longer.
        "schedule": match settings.decay {
            Decay::Constant => "constant".into(),
            Decay::Linear => format!("linear over {steps} steps"),
            Decay::Cosine => format!("cosine over {steps} steps"),
        },
        "warm-up": settings.warm_up.to_string(),
        "optimizer": settings.optimizer.to_string(),
        "clipping": or_none(settings.clip_norm.map(|norm| norm.to_string())),
        "seed": settings.seed.to_string(),
        "order": if settings.shuffle { "shuffled" } else { "the file's" },
        "validation share": settings.validation.to_string(),
    });
    Ok(json!({"finetune": VERSION, "settings": settings}))
}

/// Why a checkpoint with these notes is not one of the run that `now` describes.
pub(super) fn mismatch(notes: &str, now: &Value) -> Option<String> {
    let then: Value = notes.parse().unwrap_or_default();
    if then["finetune"] != VERSION {
        return Some(format!("expected a fine-tuning checkpoint of version {VERSION}, found {}", then["finetune"]));
    }
    let difference = |(key, now): (&String, &Value)| {
        let [then, now] = [&then["settings"][key], now].map(|value| value.as_str().unwrap_or("unknown"));
        (then != now).then(|| match DIGESTS.contains(&key.as_str()) {
            true => format!("the {key} has changed"),
            false => format!("the {key} was {} and is now {now}", axlane_ir::printable(then)),
        })
    };
    let differences: Vec<_> = now["settings"].as_object()?.iter().filter_map(difference).collect();
    (!differences.is_empty()).then(|| differences.join("; "))
}

/// Whether a checkpoint with these notes adapts just `q_proj` and `v_proj`, which needed no flag when it was written.
pub(super) fn has_first_targets(notes: &str) -> bool {
    let notes: Value = notes.parse().unwrap_or_default();
    notes["settings"]["targets"].as_str().is_some_and(|targets| targets.starts_with("q_proj,v_proj "))
}
