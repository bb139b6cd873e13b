//! The cache, the sampler, the stream of text and the reasons to stop.

use std::{collections::BTreeSet, ops::ControlFlow};

use axlane_llm::{Generator, Model, Settings, Stop, testing::TinyModel};
use axlane_tensor::Tensor;
use serde_json::{Map, Value, json};

use crate::{assert_fails, generate, load, load_after, options, reference::Reference, set};

/// A generator whose logits, at each position, are that row of a table.
fn scripted(model: &Model, rows: &[Vec<f32>]) -> Generator {
    let table = Tensor::from_slice(&[rows.len(), 259], &rows.concat()).unwrap();
    let program = model.step_program().unwrap().insert_after("lm_head", |b, logits| {
        let table = b.literal(&["row", "vocab"], table)?;
        let (positions, time) = (b.value("positions")?, b.size(b.value("positions")?, "time")?);
        b.add(b.mul(logits, 0.0)?, b.gather(table, "row", b.slice(positions, "time", &time - 1, time, 1)?)?)
    });
    Generator::with_program(model, program.unwrap(), options()).unwrap()
}

fn logits(probabilities: &[(usize, f32)]) -> Vec<f32> {
    let mut row = vec![f32::NEG_INFINITY; 259];
    probabilities.iter().for_each(|&(token, probability)| row[token] = probability.ln());
    row
}

fn saying(model: &Model, tokens: impl IntoIterator<Item = usize>) -> Generator {
    scripted(model, &Vec::from_iter(tokens.into_iter().map(|token| logits(&[(token, 1.0)]))))
}

#[test]
fn the_cache_survives_chunks_and_growth() {
    // The prompt takes two chunks. The answer outgrows the first layer's 512 slots, and the second reuses its own.
    let windows = json!({"use_sliding_window": true, "sliding_window": 20, "max_window_layers": 1});
    let tiny = TinyModel::new().config(windows).config(json!({"model_type": "qwen2", "max_position_embeddings": 600}));
    let (generator, prompt) =
        (Generator::new(&load(&tiny), options()).unwrap(), Vec::from_iter((0..384).map(|n| n * n % 251)));
    let generation = generate(&generator, &prompt, &Settings::default().max_tokens(136).ignore_end(true)).unwrap();
    Reference::new(&tiny, &[1.0, 0.01], [usize::MAX, 20]).assert_greedy(&prompt, &generation.tokens);
    assert_eq!((generation.tokens.len(), generation.stop), (136, Stop::MaxTokens));
    assert!(generation.decoding.is_some_and(|times| times.count == 135 && times.tokens_per_second.is_some()));
}

#[test]
fn text_comes_in_whole_characters_and_ends_at_an_end_token() {
    let model =
        load_after(&TinyModel::new(), |folder| set(folder, "generation_config.json", json!({"eos_token_id": [7, 33]})));
    let generator = saying(&model.unwrap(), "é🦀".bytes().map(usize::from).chain([258, 0xff, 97, 0xe2, 33, 98]));
    let mut pieces = Vec::new();
    let generation = generator.generate(&[256], &Settings::default(), &mut |text| {
        pieces.push(text.to_owned());
        ControlFlow::Continue(())
    });
    assert_eq!(pieces, ["é", "🦀", "\u{fffd}a", "\u{fffd}"]);
    let generation = generation.unwrap();
    assert_eq!(
        (generation.text, generation.tokens.last(), generation.stop),
        (pieces.concat(), Some(&33), Stop::EndToken)
    );

    let cancelled = generator.generate(&[256], &Settings::default(), &mut |_| ControlFlow::Break(())).unwrap();
    assert_eq!((&cancelled.text[..], cancelled.stop), ("é", Stop::Cancelled));
}

#[test]
fn the_context_and_bad_requests_are_reported() {
    let model = load(&TinyModel::new().config(json!({"max_position_embeddings": 6})));
    let (generator, settings) = (Generator::new(&model, options()).unwrap(), Settings::default().ignore_end(true));
    let full = generate(&generator, &[1, 2, 3, 4], &settings).unwrap();
    assert_eq!((full.tokens.len(), full.stop), (2, Stop::ContextFull));
    assert_eq!(generate(&generator, &[1], &settings.clone().max_tokens(0)).unwrap().tokens, [0; 0]);
    assert_fails(generate(&generator, &[1; 6], &settings), &["6 tokens", "context of 6"]);
    assert_fails(generate(&generator, &[], &settings), &["empty"]);
    assert_fails(generate(&generator, &[259], &settings), &["token 259"]);
    assert_fails(generate(&generator, &[1], &settings.clone().temperature(f64::NAN)), &["temperature"]);
    assert_fails(generate(&generator, &[1], &settings.clone().top_k(0)), &["top-k"]);
    assert_fails(generate(&generator, &[1], &settings.clone().top_p(0.0)), &["top-p"]);
    assert_fails(generate(&scripted(&model, &[logits(&[(3, 1.0), (9, f32::NAN)])]), &[1], &settings), &["NaN"]);
}

#[test]
fn sampling_follows_the_probabilities_and_the_seed() {
    const DRAWS: usize = 300;
    let model = load(&TinyModel::new().config(json!({"num_hidden_layers": 1})));
    let generator = scripted(&model, &vec![logits(&[(0, 0.1), (1, 0.4), (2, 0.2), (3, 0.3)]); DRAWS]);
    let draw =
        |settings: &Settings, count| generate(&generator, &[256], &settings.clone().max_tokens(count)).unwrap().tokens;
    let warm = Settings::default().temperature(1.0);
    for (settings, weights) in [
        (warm.clone(), [1.0, 4.0, 2.0, 3.0]),
        (warm.clone().temperature(0.25).top_k(3), [0.0, 256.0, 16.0, 81.0]),
        (warm.clone().top_p(0.65), [0.0, 4.0, 0.0, 3.0]),
        // Of the two likeliest, the first alone has more than half.
        (warm.clone().top_k(2).top_p(0.5), [0.0, 1.0, 0.0, 0.0]),
    ] {
        let tokens = draw(&settings, DRAWS);
        for (token, weight) in (0..).zip(weights) {
            let (count, share) = (tokens.iter().filter(|&&t| t == token).count(), weight / weights.iter().sum::<f64>());
            let spread = (DRAWS as f64 * share * (1.0 - share)).sqrt();
            assert!(
                (count as f64 - DRAWS as f64 * share).abs() <= 3.5 * spread,
                "{count} of {token} with {settings:?}"
            );
        }
    }
    assert_eq!(draw(&warm.clone().seed(5), 20), draw(&warm.clone().seed(5), 20));
    assert_ne!(draw(&warm.clone().seed(5), 20), draw(&warm.seed(6), 20));
}

/// As Llama 2's: a character that has no token of its own is written as its bytes, here the tokens 0 to 255.
fn with_byte_fallback() -> Model {
    let bytes = (0..256).map(|byte| (format!("<0x{byte:02X}>"), json!(byte)));
    let words = [("▁a", 256), ("▁", 257)].map(|(word, id)| (word.to_owned(), json!(id)));
    let keys = json!({
        "model": {"type": "BPE", "byte_fallback": true, "merges": [], "vocab": Map::from_iter(bytes.chain(words))},
        "added_tokens": [], "pre_tokenizer": null, "post_processor": null,
    });
    let model = load_after(&TinyModel::new(), |folder| {
        set(folder, "tokenizer.json", keys);
        set(folder, "tokenizer_config.json", json!({"tokenizer_class": "LlamaTokenizer", "bos_token": null}));
    });
    model.unwrap()
}

#[test]
fn bytes_after_a_prompt_of_bytes_are_whole_characters() {
    let model = with_byte_fallback();
    let bytes = |text: &str| Vec::from_iter(text.bytes().map(usize::from));
    for (prompt, answer, expected) in [
        ("你好", [bytes("世界🦀"), vec![256, 257, 256]].concat(), "世界🦀 a  a"),
        ("é\u{fffd}", [bytes("中"), vec![256]].concat(), "中 a"),
        // A wrong byte spoils neither what was shown before it nor the words after it.
        ("你好", [bytes("世"), vec![0xe4, 256], bytes("界"), vec![0xe4]].concat(), "世\u{fffd} a界\u{fffd}"),
    ] {
        let prompt = Vec::from_iter(prompt.bytes().map(u32::from));
        let script = vec![0; prompt.len() - 1].into_iter().chain(answer).chain([258]);
        assert_eq!(generate(&saying(&model, script), &prompt, &Settings::default()).unwrap().text, expected);
    }
}

/// A model that likes the tokens 1, 2, 3 and the end, in that order, whatever has come.
fn with_defaults(file: &str, keys: Value) -> Generator {
    let model = load_after(&TinyModel::new().config(json!({"num_hidden_layers": 1})), |folder| set(folder, file, keys));
    scripted(&model.unwrap(), &vec![logits(&[(1, 0.4), (2, 0.3), (3, 0.2), (258, 0.1)]); 64])
}

#[test]
fn the_models_penalties_and_bans_apply() {
    let four = Settings::default().max_tokens(4);
    for (keys, expected) in [
        (json!({"do_sample": true, "temperature": 9, "num_beams": 1, "typical_p": 0.5}), &[1, 1, 1, 1][..]),
        (json!({"repetition_penalty": 1.5}), &[2, 1, 1, 1]),
        (json!({"no_repeat_ngram_size": 2}), &[1, 2, 1, 3]),
        (json!({"bad_words_ids": [[1, 1], [2]]}), &[3, 1, 3, 1]),
        (json!({"suppress_tokens": [1], "begin_suppress_tokens": [2]}), &[3, 2, 2, 2]),
        (json!({"sequence_bias": [[[258], 9.0]], "min_new_tokens": 2}), &[1, 1, 258]),
        (json!({"sequence_bias": [[[258], 9.0]], "min_length": 2}), &[1, 258]),
    ] {
        let generator = with_defaults("generation_config.json", keys.clone());
        assert_eq!(generate(&generator, &[1], &four).unwrap().tokens, expected, "{keys}");
    }
    let older = with_defaults("config.json", json!({"repetition_penalty": 1.5}));
    let first = |settings: Settings| generate(&older, &[1], &settings).unwrap().tokens[0];
    assert_eq!([four.clone(), four.clone().repetition_penalty(1.0), four.model_defaults(false)].map(first), [2, 1, 1]);
}

#[test]
fn sampling_starts_from_the_models_settings() {
    let sample = Settings::default().max_tokens(60).ignore_end(true).sample(true);
    for (keys, settings, expected) in [
        (json!({"top_k": 2}), sample.clone(), &[1, 2][..]),
        (json!({"top_k": 2}), sample.clone().top_k(3), &[1, 2, 3]),
        (json!({"top_k": 0, "top_p": 0.8}), sample.clone(), &[1, 2, 3]),
        (json!({"min_p": 0.6}), sample.clone(), &[1, 2]),
        (json!({"temperature": 0.001}), sample.clone(), &[1]),
    ] {
        let tokens = generate(&with_defaults("generation_config.json", keys.clone()), &[1], &settings).unwrap().tokens;
        assert_eq!(Vec::from_iter(BTreeSet::from_iter(tokens)), expected, "{keys}");
    }
}

#[test]
fn other_ways_to_choose_tokens_are_refused_by_name() {
    let settings = Settings::default().max_tokens(1).sample(true);
    for (keys, named) in [
        (json!({"num_beams": 4}), "`num_beams` is 4"),
        (json!({"stop_strings": ["."]}), "`stop_strings`"),
        (json!({"typical_p": 0.5}), "`typical_p` is 0.5"),
        (json!({"repetition_penalty": 0}), "`repetition_penalty` is 0"),
        (json!({"bad_words_ids": [[259]]}), "token 259"),
    ] {
        let generator = with_defaults("generation_config.json", keys);
        assert_fails(generate(&generator, &[1], &settings), &["generation_config.json", named]);
        assert!(generate(&generator, &[1], &settings.clone().model_defaults(false)).is_ok());
    }
}

#[test]
fn a_stop_string_ends_the_text_and_no_part_of_it_is_shown() {
    let generator = saying(&load(&TinyModel::new()), "aab é! aé".bytes().map(usize::from).chain([258]));
    for (stops, text, stop) in [
        (&["ab"][..], "a", Stop::StopString),
        (&["! ", " é!"], "aab", Stop::StopString),
        (&["aé.", "b!"], "aab é! aé", Stop::EndToken),
    ] {
        let stream = generator.stream(&[256], &Settings::default().stop_strings(stops.iter().copied()));
        let mut stream = stream.unwrap();
        assert_eq!((&stream.by_ref().map(Result::unwrap).collect::<String>()[..], stream.finish().stop), (text, stop));
    }
    assert_fails(generate(&generator, &[1], &Settings::default().stop_strings([""])), &["stop string"]);
}

#[test]
fn penalties_count_only_what_was_generated_and_samples_differ_without_a_seed() {
    let (generator, six) = (with_defaults("generation_config.json", json!({})), Settings::default().max_tokens(6));
    let tokens = |settings: Settings| generate(&generator, &[1, 1], &settings).unwrap().tokens;
    assert_eq!(tokens(six.clone().presence_penalty(0.5)), [1, 2, 1, 1, 1, 1]);
    assert_eq!(tokens(six.clone().frequency_penalty(0.5)), [1, 2, 1, 3, 2, 1]);
    assert_eq!(tokens(six.clone().biases(vec![(3, 1.0)])), [3; 6]);
    let sample = six.max_tokens(60).temperature(1.0).min_p(0.6);
    assert_eq!(BTreeSet::from_iter(tokens(sample.clone())), [1, 2].into());
    assert_ne!(tokens(sample.clone()), tokens(sample));
}

#[test]
fn any_sample_follows_a_schema() {
    let generator = Generator::new(&load(&TinyModel::new()), options()).unwrap();
    let properties =
        json!({"name": {"type": "string", "maxLength": 4}, "age": {"type": "integer", "minimum": 7, "maximum": 120}});
    let schema =
        json!({"type": "object", "properties": properties, "required": ["name", "age"], "additionalProperties": false});
    for seed in 0..20 {
        let settings = Settings::default().temperature(2.0).seed(seed).schema(schema.clone());
        let generation = generate(&generator, &[256], &settings).unwrap();
        let person: Value = generation.text.parse().unwrap();
        assert!(
            person["name"].as_str().unwrap().chars().count() <= 4
                && (7..=120).contains(&person["age"].as_u64().unwrap())
        );
        assert_eq!(generation.stop, Stop::EndToken);
    }
    for schema in [json!(7), json!({"type": "tide"}), json!({"enum": []})] {
        assert_fails(generate(&generator, &[256], &Settings::default().schema(schema)), &["schema"]);
    }
}
