//! The three programs, against the reference.

use std::{collections::BTreeMap, f64::consts::TAU};

use axlane_ir::{Op, Program};
use axlane_llm::{Generator, Settings, testing::TinyModel};
use axlane_runtime::Session;
use axlane_tensor::{DType, Tensor};
use serde_json::json;

use crate::{
    generate, load, options,
    reference::{Reference, softmax},
};

const TOKENS: [[u32; 7]; 2] = [[256, 72, 105, 33, 0, 258, 72], [5, 5, 5, 200, 17, 90, 257]];
const ALL: usize = usize::MAX;

fn tokens() -> Tensor {
    Tensor::from_slice(&[2, 7], TOKENS.map(|row| row.map(i64::from)).as_flattened()).unwrap()
}

fn run(program: Program, inputs: &[(&str, &Tensor)]) -> Vec<f64> {
    let inputs: Vec<_> = inputs.iter().map(|(name, tensor)| (*name, tensor.view())).collect();
    Session::new(program, options()).unwrap().run(&inputs).unwrap()[0].view().to_f64_vec()
}

/// Checks the logits program, and the step program by what it generates.
#[track_caller]
fn check(tiny: TinyModel, frequencies: &[f64], windows: [usize; 2]) {
    let (model, reference) = (load(&tiny), Reference::new(&tiny, frequencies, windows));
    let found = run(model.logits_program().unwrap(), &[("tokens", &tokens())]);
    let expected = TOKENS.map(|row| reference.logits(&row).concat()).concat();
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() < 1e-4));

    let (generator, settings) = (Generator::new(&model, options()).unwrap(), Settings::default().max_tokens(6));
    reference.assert_greedy(&TOKENS[0], &generate(&generator, &TOKENS[0], &settings.ignore_end(true)).unwrap().tokens);
}

#[test]
fn every_storage_gives_the_reference_logits() {
    for (dtype, shards) in [(DType::BF16, 1), (DType::F16, 3), (DType::F32, 2)] {
        check(TinyModel::new().dtype(dtype).shards(shards), &[1.0, 0.01], [ALL; 2]);
    }
}

#[test]
fn heads_and_biases_follow_the_configuration() {
    let tiny = TinyModel::new().config(json!({
        "tie_word_embeddings": false, "attention_bias": true, "mlp_bias": true,
        "head_dim": 6, "num_key_value_heads": null, "rope_theta": 1000,
    }));
    let shapes: Vec<_> = tiny.weights().unwrap().iter().map(|(name, w)| format!("{name} {:?}", w.shape())).collect();
    for expected in ["lm_head.weight [259, 16]", "k_proj.bias [24]", "o_proj.bias [16]", "up_proj.bias [24]"] {
        assert!(shapes.iter().any(|shape| shape.ends_with(expected)), "{expected}");
    }
    check(tiny, &[1.0, 0.1, 0.01], [ALL; 2]);
}

#[test]
fn rope_settings_are_read_in_both_spellings() {
    let older = json!({"rope_theta": 100, "rope_scaling": {"type": "linear", "factor": 4}});
    check(TinyModel::new().config(older), &[0.25, 0.025], [ALL; 2]);

    // In 200 positions the three waves turn 32, 3.2 and 0.32 times: one stays, one is blended and one is slowed.
    let newer = json!({"head_dim": 6, "rope_parameters": {
        "rope_type": "llama3", "rope_theta": 1000, "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
        "original_max_position_embeddings": 200,
    }});
    let smooth = (20.0 / TAU - 1.0) / 3.0;
    check(TinyModel::new().config(newer), &[1.0, (1.0 - smooth) * 0.1 / 8.0 + smooth * 0.1, 0.01 / 8.0], [ALL; 2]);
}

#[test]
fn mistral_and_qwen2_slide_their_windows() {
    check(TinyModel::new().config(json!({"model_type": "mistral", "sliding_window": 3})), &[1.0, 0.01], [3, 3]);
    let qwen = TinyModel::new().config(json!({"model_type": "qwen2", "sliding_window": 2, "max_window_layers": 1}));
    assert_eq!(qwen.weights().unwrap().iter().filter(|(name, _)| name.ends_with(".bias")).count(), 6);
    check(qwen.clone(), &[1.0, 0.01], [ALL; 2]);
    check(qwen.config(json!({"use_sliding_window": true})), &[1.0, 0.01], [ALL, 2]);
}

#[test]
fn the_loss_sums_the_targets_that_are_not_negative() {
    let (tiny, targets) = (TinyModel::new(), [[72i64, -1, 33, 0, 258, -100, 9], [-1, -1, 200, 17, 90, 257, -1]]);
    let logits = TOKENS.map(|row| Reference::usual(&tiny).logits(&row)).concat();
    let counted = logits.iter().zip(targets.as_flattened()).filter(|(_, target)| **target >= 0);
    let expected: f64 = counted.map(|(logits, &target)| -softmax(logits)[target as usize].ln()).sum();
    let targets = Tensor::from_slice(&[2, 7], targets.as_flattened()).unwrap();
    let found = run(load(&tiny).loss_program().unwrap(), &[("tokens", &tokens()), ("targets", &targets)]);
    assert!(found.len() == 1 && (found[0] - expected).abs() < 1e-3, "{found:?} against {expected}");
}

#[test]
fn banks_and_projections_keep_their_checkpoint_names() {
    let (tiny, model) = (TinyModel::new(), load(&TinyModel::new()));
    for program in [model.logits_program(), model.loss_program(), model.step_program()].map(Result::unwrap) {
        for (name, tensor) in tiny.weights().unwrap() {
            assert_eq!(program.constant(program.find(&name).unwrap()), Some(&tensor));
            if let Some(module) = name.strip_suffix(".weight").filter(|module| module.ends_with("_proj")) {
                let [only] = program.node(module).unwrap().instructions[..] else { panic!("{module}") };
                assert!(matches!(program.instructions()[only].op, Op::Contract(_)));
            }
        }
        assert!(program.find("model.layers.1").is_some());
    }
}

#[test]
fn optimising_leaves_the_matrices_in_16_bits() {
    // Smaller matrices than these are widened ahead.
    let tiny = TinyModel::new().config(json!({"hidden_size": 160, "intermediate_size": 64, "num_hidden_layers": 1}));
    let session = Session::new(load(&tiny).step_program().unwrap(), options()).unwrap();
    let matrices = session.optimized_program().unwrap().instructions().iter().filter_map(|step| match &step.op {
        Op::Constant(constant) if constant.element_count() > 160 => {
            Some((constant.stored_bytes().as_ptr(), constant.stored_bytes().len() / constant.element_count()))
        }
        _ => None,
    });
    // The head shares the embeddings' bytes.
    assert_eq!(Vec::from_iter(BTreeMap::from_iter(matrices).into_values()), [2; 8]);
}

#[test]
fn a_window_needs_only_its_own_slots_and_refuses_fewer() {
    let tiny = TinyModel::new().config(json!({"model_type": "mistral", "sliding_window": 3}));
    let (model, expected) = (load(&tiny), Reference::new(&tiny, &[1.0, 0.01], [3, 3]).logits(&TOKENS[0]));
    let session = Session::new(model.step_program().unwrap(), options()).unwrap();
    let last_logits = |slots: usize| {
        let shape = [1, model.config().key_value_heads, slots, model.config().head_dim];
        let names = ["0.keys", "0.values", "1.keys", "1.values"].map(|part| format!("past.{part}"));
        let mut outputs = Vec::from_iter(names.iter().map(|_| Tensor::zeros(DType::F32, &shape).unwrap()));
        for positions in [&[0i64, 1][..], &[2], &[3, 4], &[5, 6]] {
            let tokens = Vec::from_iter(positions.iter().map(|&position| i64::from(TOKENS[0][position as usize])));
            let (tokens, positions) =
                (Tensor::from_slice(&[1, tokens.len()], &tokens)?, Tensor::from_slice(&[tokens.len()], positions)?);
            let cache = names.iter().map(String::as_str).zip(outputs.iter().map(Tensor::view));
            outputs = session
                .run(&Vec::from_iter(cache.chain([("tokens", tokens.view()), ("positions", positions.view())])))?;
        }
        Ok::<_, Box<dyn std::error::Error>>(outputs[4].view().to_f64_vec())
    };
    for slots in [4, 5, 9] {
        assert!(
            last_logits(slots)
                .unwrap()
                .iter()
                .zip(&expected[6])
                .all(|(found, expected)| (found - expected).abs() < 1e-4)
        );
    }
    crate::assert_fails(
        last_logits(3).map_err(|error| axlane_llm::Error::Request(error.to_string())),
        &["too few slots"],
    );
}
