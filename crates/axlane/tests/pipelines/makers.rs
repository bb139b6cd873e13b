//! Repositories that convert a sentence-transformers model, and leave its settings behind.

use axlane::hub::Hub;
use axlane::text::{Pooler, TextError, TextOptions, Tokenizer};

use crate::assert_says;
use crate::mock::{Mock, absent, open, response};
use crate::text::TOKENIZER;

fn repositories(path: &str) -> String {
    let [_, owner, name, _, _, file] = path.splitn(6, '/').collect::<Vec<_>>()[..] else { return absent() };
    let body = match (owner, name, file) {
        ("gated", ..) => return response(401, &[("x-error-code", "GatedRepo")], ""),
        (_, _, "model.onnx") => "graph",
        (_, _, "tokenizer.json") => TOKENIZER,
        ("export", "small" | "tuned", "config.json") => r#"{"_name_or_path": "maker/small"}"#,
        ("export", "closed", "config.json") => r#"{"_name_or_path": "gated/closed"}"#,
        ("export", "small-ONNX" | "tuned", "README.md") => "---\nlicense: mit\nbase_model:\n- maker/small\n---\n",
        ("maker", _, "modules.json") => r#"[{"type": "Pooling", "path": "pooling"}]"#,
        ("maker", _, "pooling/config.json") => r#"{"pooling_mode": "cls"}"#,
        ("maker", _, "sentence_bert_config.json") => r#"{"max_seq_length": 7}"#,
        _ => return absent(),
    };
    response(200, &[("x-repo-commit", "c"), ("etag", &file.replace('/', "-"))], body)
}

fn describe(name: &str, hub: &Hub) -> Result<String, TextError> {
    let (source, options) = (open(name, hub).unwrap(), TextOptions::default());
    Ok(format!("{}, {}", Pooler::load(&source, &options)?, Tokenizer::load(&source, &options)?))
}

#[test]
fn a_conversion_follows_its_makers_and_a_fine_tuned_model_does_not() {
    let mock = Mock::start(repositories);
    let makers = ["cls pooling (from hf:maker/small/pooling/config.json), not normalised", "at most 7 tokens"];
    let own = ["mean pooling (default)", "at most 20 tokens"];
    for (name, expected) in [("small", makers), ("small-ONNX", makers), ("tuned", own), ("closed", own)] {
        let (_cache, mut hub) = mock.hub();
        for offline in [false, true] {
            hub.offline = offline;
            assert_says(describe(&format!("hf:export/{name}"), &hub).unwrap(), &expected);
        }
    }
}

#[test]
fn offline_the_makers_files_must_have_been_fetched() {
    let (cache, mut hub) = Mock::start(repositories).hub();
    describe("hf:export/small", &hub).unwrap();
    std::fs::remove_dir_all(cache.path().join("models--maker--small")).unwrap();
    hub.offline = true;
    assert_says(describe("hf:export/small", &hub).unwrap_err(), &["modules.json of maker/small is not in the cache"]);
}
