use axlane::text::{Pooler, Pooling, TextError, TextOptions, Tokenizer, cosine_similarity};

use crate::{assert_says, model_with};

pub(crate) const TOKENIZER: &str = r###"{
    "padding": {"strategy": {"Fixed": 9}, "direction": "Left", "pad_id": 4, "pad_type_id": 0, "pad_token": "[PAD]"},
    "truncation": {"max_length": 20, "strategy": "LongestFirst", "stride": 0},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
    "model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "<pad>": 3, "[PAD]": 4, "a": 5, "b": 6, "##b": 7}}
}"###;

fn tokenizer(files: &[(&str, &str)], max_length: Option<usize>) -> Result<Tokenizer, TextError> {
    let (_folder, source) = model_with(&[&[("tokenizer.json", TOKENIZER)], files].concat());
    let mut options = TextOptions::default();
    options.max_length = max_length;
    Tokenizer::load(&source, &options)
}

fn pooler(files: &[(&str, &str)], pooling: Option<Pooling>) -> Result<Pooler, TextError> {
    let mut options = TextOptions::default();
    (options.pooling, options.normalize) = (pooling, pooling.map(|_| false));
    Pooler::load(&model_with(files).1, &options)
}

#[test]
fn batches_pad_on_the_right_to_the_longest_text() {
    let batch = tokenizer(&[], Some(4)).unwrap().batch(&["a", "ab b a", ""]).unwrap();
    assert_eq!(batch.ids, [1, 5, 2, 4, 1, 5, 7, 2, 1, 2, 4, 4]);
    assert_eq!(batch.mask, [1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 0, 0]);
    assert_eq!((batch.type_ids, batch.length, batch.truncated), (vec![0; 12], 4, 1));

    let settings = r#"{"pad_token": {"content": "<pad>"}, "truncation_side": "left"}"#;
    let files = [("tokenizer_config.json", settings), ("sentence_bert_config.json", r#"{"do_lower_case": true}"#)];
    assert_eq!(tokenizer(&files, Some(4)).unwrap().batch(&["A", "a b b"]).unwrap().ids, [1, 5, 2, 3, 1, 6, 6, 2]);
}

#[test]
fn batches_group_similar_lengths_within_the_budget() {
    let texts = [1, 16, 2, 1, 2, 2].map(|words| "a ".repeat(words));
    let group = |budget| -> Vec<_> {
        let batches = tokenizer(&[], None).unwrap().batches(&texts.each_ref().map(|text| &text[..]), budget).unwrap();
        batches.into_iter().map(|batch| batch.indices).collect()
    };
    assert_eq!(group(1000), [vec![1], vec![2, 4, 5, 0, 3]]);
    assert_eq!(group(8), [vec![1], vec![2, 4], vec![5, 0], vec![3]]);
    assert_eq!(group(0).len(), 6);
}

#[test]
fn the_maximum_length_comes_from_the_most_specific_file() {
    let sentence = ("sentence_bert_config.json", "\u{feff}{\r\n\"max_seq_length\": 6}");
    let settings = ("tokenizer_config.json", r#"{"model_max_length": 8}"#);
    let unlimited = ("tokenizer_config.json", r#"{"model_max_length": 1000000000000000019884624838656}"#);
    let model = ("config.json", r#"{"model_type": "roberta", "max_position_embeddings": 12}"#);
    let described = |files: &[(&str, &str)]| tokenizer(files, None).unwrap();
    assert_says(described(&[sentence, settings, model]), &["at most 6 ", "sentence_bert_config.json"]);
    let early = ("modules.json", r#"[{"type": "Transformer", "path": "0"}]"#);
    assert_says(described(&[early, ("0/sentence_roberta_config.json", sentence.1), settings]), &["at most 6 "]);
    let default = r#"{"_name_or_path": "sentence-transformers/all-MiniLM-L6-v2", "transformers_version": "4.29.2"}"#;
    assert_says(described(&[settings, ("config.json", default)]), &["at most 256 ", "makers"]);
    assert_says(described(&[settings, model]), &["at most 8 ", "tokenizer_config.json"]);
    assert_says(described(&[unlimited, model]), &["at most 10 ", "config.json"]);
    assert_says(described(&[unlimited]), &["at most 20 ", "tokenizer.json"]);
    assert_says(tokenizer(&[model], Some(11)).unwrap_err(), &["10 positions"]);
    assert_says(tokenizer(&[], Some(2)).unwrap_err(), &["2 special tokens"]);
}

#[test]
fn bad_files_are_named() {
    let damaged = TOKENIZER.replacen('{', r#"{"normalizer": {"type": "Precompiled", "precompiled_charsmap": 1},"#, 1);
    let cases = [
        ("tokenizer.json", "<html>", "not a valid tokenizer"),
        ("tokenizer.json", &damaged, "not a valid tokenizer"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ("config.json", "{", "not valid JSON"),
        ("tokenizer_config.json", r#"{"model_max_length": "8"}"#, "`model_max_length` is \"8\""),
    ];
    for (name, content, message) in cases {
        assert_says(tokenizer(&[(name, content)], None).unwrap_err(), &[name, message]);
    }
}

#[test]
fn pooling_leaves_padding_out() {
    let batch = tokenizer(&[], None).unwrap().batch(&["", "a"]).unwrap();
    let states = [1.0, -8.0, 5.0, 0.0, f32::NAN, 99.0, 0.0, 0.0, 9.0, 3.0, 3.0, 6.0];
    let cases = [
        ("mean", [[3.0, -4.0], [4.0, 3.0]]),
        ("cls", [[1.0, -8.0], [0.0, 0.0]]),
        ("max", [[5.0, 0.0], [9.0, 6.0]]),
        ("last", [[5.0, 0.0], [3.0, 6.0]]),
    ];
    for (name, expected) in cases {
        assert_eq!(pooler(&[], Some(name.parse().unwrap())).unwrap().pool(&batch, &states).unwrap(), expected);
    }
    let default = pooler(&[], None).unwrap();
    assert_eq!(default.to_string(), "mean pooling (default), normalised (default)");
    assert_eq!(default.pool(&batch, &states).unwrap(), [[0.6, -0.8], [0.8, 0.6]]);
    assert_says(default.pool(&batch, &states[1..]).unwrap_err(), &["11 values", "6 tokens"]);
}

#[test]
fn pooling_follows_the_models_files() {
    let modules = ("modules.json", r#"[{"type": "sentence_transformers.models.Pooling", "path": "p"}]"#);
    let cls = ("p/config.json", r#"{"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}"#);
    assert_says(pooler(&[modules, cls], None).unwrap(), &["cls pooling", "p/config.json", "not normalised"]);
    let named = ("1_Pooling/config.json", r#"{"pooling_mode": "lasttoken"}"#);
    assert_eq!(pooler(&[named], None).unwrap().pooling(), Pooling::LastToken);
    assert_says(pooler(&[modules], None).unwrap_err(), &["no p/config.json"]);

    let two = ("1_Pooling/config.json", r#"{"pooling_mode": ["cls", "max"]}"#);
    let recurrent = ("modules.json", r#"[{"type": "sentence_transformers.models.LSTM", "path": "2_LSTM"}]"#);
    for file in [two, recurrent] {
        assert_says(pooler(&[file], None).unwrap_err(), &[file.0, "not supported"]);
        assert_says(pooler(&[file], Some(Pooling::Max)).unwrap(), &["max pooling (as requested)"]);
    }
}

#[test]
fn settings_that_are_not_followed_are_refused_by_name() {
    let transformer = "sentence_bert_config.json";
    for (content, key) in [
        (r#"{"tokenizer_args": {"add_eos_token": true}}"#, "add_eos_token"),
        (r#"{"processing_kwargs": {"text": {"max_length": 4}}}"#, "text/max_length"),
        (r#"{"modality_config": {"message": {}}}"#, "message"),
    ] {
        assert_says(tokenizer(&[(transformer, content)], None).unwrap_err(), &[transformer, key]);
    }
    let reversed = r#"[{"type": "Normalize", "path": ""}, {"type": "Pooling", "path": ""}]"#;
    for (file, key) in [
        ((transformer, r#"{"transformer_task": "fill-mask"}"#), "fill-mask"),
        ((transformer, r#"{"modality_config": {"text": {"method_output_name": "pooler_output"}}}"#), "pooler_output"),
        (("config_sentence_transformers.json", r#"{"model_type": "SparseEncoder"}"#), "SparseEncoder"),
        (("config_sentence_transformers.json", r#"{"truncate_dim": 0}"#), "truncate_dim"),
        (("modules.json", reversed), "Pooling"),
    ] {
        assert_says(pooler(&[file], None).unwrap_err(), &[file.0, key]);
    }
    let usage = |content| [("config_sentence_transformers.json", content)];
    assert_says(tokenizer(&usage(r#"{"default_prompt_name": "x"}"#), None).unwrap_err(), &["no prompt named \"x\""]);
    let long = usage(r#"{"default_prompt_name": "x", "prompts": {"x": "a a a "}}"#);
    assert_says(tokenizer(&long, Some(4)).unwrap_err(), &["no room for a text"]);
}

#[test]
fn cosines() {
    assert_eq!(cosine_similarity(&[3.0, 4.0], &[-8.0, -6.0]).unwrap(), -0.96);
    assert_eq!(cosine_similarity(&[0.0], &[1.0]).unwrap(), 0.0);
    assert!(cosine_similarity(&[1.0], &[1.0, 2.0]).is_err());
}
