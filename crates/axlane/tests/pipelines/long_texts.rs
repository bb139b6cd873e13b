//! Only a part of a long text is tokenized, yet the tokens are those of the whole.

use std::time::{Duration, Instant};

use axlane::text::{TextOptions, Tokenizer};
use proptest::prelude::*;
use serde_json::{Value, json};
use tokenizers::{TruncationDirection, TruncationParams};

use crate::model_with;

const LENGTH: usize = 12;
const PIECES: [&str; 12] = ["a", "b", "ab", "ba ", " ", "\n", "1", "12", "é", "中", "<x>", "\u{1}"];

fn tokenizer_files() -> [Value; 4] {
    let merges = [["a", "a"], ["a", "b"], ["aa", "ab"], ["1", "1"], ["11", "1"], ["1", "2"], [" ", " "], [" ", "a"]];
    let tokens = ["?", "a", "b", "1", "2", " ", "\n", "中", "▁", "##a", "##b"].map(String::from).into_iter();
    let tokens: Vec<_> = tokens.chain(merges.map(|pair| pair.concat())).collect();
    let vocab = Value::from_iter(tokens.iter().enumerate().map(|(id, token)| (token.clone(), id)));
    let scored =
        Value::from_iter(tokens.iter().zip(1..).map(|(token, id)| json!([token, -5.0 - f64::from(id).sqrt()])));
    let pairs = json!({"type": "BPE", "unk_token": "?", "vocab": vocab, "merges": merges});
    let pattern = json!({"Regex": r"\p{N}{1,3}| ?\p{L}+|\s*\n|\s+(?!\S)|\s+|."});
    let files = [
        json!({
            "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
                "lowercase": true},
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", "cls": ["a", 1], "sep": ["b", 2]},
            "model": {"type": "WordPiece", "unk_token": "?", "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100, "vocab": vocab},
        }),
        json!({"pre_tokenizer": {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": false},
            "model": pairs}),
        json!({"model": pairs}),
        json!({"pre_tokenizer": {"type": "Metaspace", "replacement": "▁"},
            "model": {"type": "Unigram", "unk_id": 0, "vocab": scored}}),
    ];
    files.map(|mut file| {
        file["added_tokens"] = json!([{"id": tokens.len(), "content": "<x>", "special": true, "lstrip": true,
            "rstrip": true, "single_word": false, "normalized": false}]);
        file
    })
}

fn load(file: &Value, side: TruncationDirection) -> Tokenizer {
    let settings = json!({"model_max_length": LENGTH, "truncation_side": side.as_ref()}).to_string();
    let (_folder, source) = model_with(&[("tokenizer.json", &file.to_string()), ("tokenizer_config.json", &settings)]);
    Tokenizer::load(&source, &TextOptions::default()).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(4))]
    #[test]
    fn the_tokens_are_those_of_the_whole_text(
        runs in prop::collection::vec(
            (prop::sample::select(&PIECES[..]), prop_oneof![1..5usize, 600..3000usize]),
            4..12,
        ),
    ) {
        let text: String = runs.iter().map(|(piece, count)| piece.repeat(*count)).collect();
        for file in tokenizer_files() {
            let whole = file.to_string().parse::<tokenizers::Tokenizer>().unwrap();
            for direction in [TruncationDirection::Right, TruncationDirection::Left] {
                let batch = load(&file, direction).batch(&[&text]).unwrap();
                let mut whole = whole.clone();
                let cut = TruncationParams { max_length: LENGTH, direction, ..Default::default() };
                let expected = whole.with_truncation(Some(cut)).unwrap().encode_fast(&*text, true).unwrap();
                let expected: Vec<_> = expected.get_ids().iter().map(|&id| i64::from(id)).collect();
                prop_assert_eq!(&batch.ids[..expected.len()], &expected, "{:?} of {}", direction, file);
                prop_assert_eq!(batch.mask.iter().sum::<i64>(), expected.len() as i64);
            }
        }
    }
}

#[test]
fn the_rest_of_a_long_text_is_not_tokenized() {
    for file in tokenizer_files() {
        for side in [TruncationDirection::Right, TruncationDirection::Left] {
            for text in ["ab ba 12 ", "中"].map(|unit| unit.repeat(20_000_000 / unit.len())) {
                let (tokenizer, start) = (load(&file, side), Instant::now());
                let batch = tokenizer.batch(&[&text]).unwrap();
                assert_eq!((batch.length, batch.truncated), (LENGTH, 1));
                // Tokenizing all of it takes many times as long.
                assert!(start.elapsed() < Duration::from_secs(5), "{side:?} of {file}");
            }
        }
    }
}
