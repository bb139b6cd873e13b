//! The tokenizer and chat templates.

use std::fs;

use axlane_llm::{Message, Tokenizer, testing::TinyModel};
use serde_json::json;

use crate::{assert_fails, load, load_after, set};

fn with_template(source: &str) -> Tokenizer {
    let model = load_after(&TinyModel::new(), |folder| fs::write(folder.join("chat_template.jinja"), source).unwrap());
    model.unwrap().tokenizer().clone()
}

fn conversation() -> [Message; 5] {
    [("system", "S"), ("user", "é?"), ("assistant", " é! "), ("user", "again"), ("assistant", "")]
        .map(|(role, content)| Message::new(role, content))
}

/// The marked tokens as text, with `$` for the end token.
fn answers(tokenizer: &Tokenizer) -> String {
    let example = tokenizer.encode_conversation(&conversation()).unwrap();
    let marked = example.tokens.iter().zip(example.is_answer).filter(|(_, is_answer)| *is_answer);
    String::from_utf8(marked.map(|(&token, _)| if token == 258 { b'$' } else { token as u8 }).collect()).unwrap()
}

#[test]
fn only_plain_texts_get_a_start_token_from_the_tokenizer() {
    let tokenizer = load(&TinyModel::new()).tokenizer().clone();
    assert_eq!((tokenizer.encode("a").unwrap(), tokenizer.encode_bare("a").unwrap()), (vec![256, 97], vec![97]));
    let prompt = tokenizer.encode_prompt(&[Message::new("user", "Hi")]).unwrap();
    assert_eq!(prompt, tokenizer.encode_bare("<|begin|><|turn|>user\nHi<|end|>\n<|turn|>assistant\n").unwrap());
    assert_eq!((tokenizer.eos_token(), tokenizer.end_tokens()), (Some(258), &[258][..]));

    let small = load(&TinyModel::new().config(json!({"vocab_size": 256})));
    assert_fails(small.tokenizer().encode("a"), &["<|begin|>", "only 256"]);
}

#[test]
fn answers_are_marked_with_their_end_tokens() {
    assert_eq!(answers(load(&TinyModel::new()).tokenizer()), " é! $$");
    // Trims answers, puts a space before their ends, and moves the system message to the last question.
    let moving = "{% for m in messages[1:] %}{% if m.role == 'user' %}[{{ messages[0].content if loop.revindex <= 2 }}\
        {{ m.content }}]{% else %}{% generation %}{{ m.content.strip() }} {{ eos_token }}{% endgeneration %}\
        {% endif %}{% endfor %}";
    assert_eq!(answers(&with_template(moving)), "é! $ $");
    let twice = with_template("{% for m in messages %}{{ m.content }}{{ m.content }}{% endfor %}");
    assert_fails(twice.encode_conversation(&conversation()), &["message 3"]);
}

#[test]
fn templates_render_as_in_transformers() {
    for (source, expected) in [
        ("  {% if tools is none %}\r\n<a>\n  {% endif %}\n{{ bos_token }}\n", "<a>\n<|begin|>"),
        ("{{ messages[1].content.upper() }}{% for m in messages %}{% break %}{% endfor %}", "É?"),
        ("{% for m in messages[:2] %}{{ loop.previtem.role if not loop.first }}{% endfor %}", "system"),
        ("{{ tools is iterable }} {{ messages is iterable }} {{ 'a' is iterable }}", "False True True"),
        ("{{ 'a.b.c'.rsplit('.', 1) | join('|') }} {{ ' a b  c '.rsplit(none, 1) | join('|') }}", "a.b|c  a b|c"),
        ("{{ 'a.b.c'.partition('.') | join('|') }} {{ 'a'.rpartition('.') | join('|') }}", "a|.|b.c ||a"),
        ("{{ 'aab'.removeprefix('a').removesuffix('a') }}", "ab"),
        ("{{ {'a': ['<é>', 1, none], 'b': {} } | tojson }}", r#"{"a": ["<é>", 1, null], "b": {}}"#),
        ("{{ {'a': ['é']} | tojson(indent=1, ensure_ascii=true) }}", "{\n \"a\": [\n  \"\\u00e9\"\n ]\n}"),
    ] {
        assert_eq!(with_template(source).render_chat(&conversation(), false).unwrap(), expected);
    }
    let dated = with_template("{{ strftime_now('%A %d %b %Y, %y-%-m-%-d %H:%M') }}");
    assert_eq!(
        dated.decode(&dated.encode_conversation(&[]).unwrap().tokens).unwrap(),
        "Friday 26 Jul 2024, 24-7-26 00:00"
    );
}

#[test]
fn templates_that_fail_or_never_end_are_errors() {
    for (source, cause) in [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% if %}", "syntax"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "fuel"),
        ("{% for a in range(999) %}{{ 'x' * 99999 }}{% endfor %}", "far more"),
    ] {
        assert_fails(with_template(source).render_chat(&conversation(), true), &["chat_template.jinja", cause]);
    }
}

#[test]
fn the_settings_may_hold_several_templates_or_none() {
    let with = |keys| load_after(&TinyModel::new(), |folder| set(folder, "tokenizer_config.json", keys)).unwrap();
    let templates = json!([{"name": "tools", "template": "no"}, {"name": "default", "template": "{{ eos_token }}"}]);
    let several = with(json!({"chat_template": templates, "eos_token": {"content": "<|turn|>"}}));
    assert_eq!(several.tokenizer().encode_prompt(&[]).unwrap(), [257]);
    assert_fails(with(json!({"chat_template": null})).tokenizer().encode_prompt(&[]), &["no chat template"]);
}

#[test]
fn a_turns_other_keys_reach_the_template() {
    let named = with_template("{% for m in messages %}{{ m.name }}: {{ m.content }}{% endfor %}");
    assert_eq!(named.render_chat(&[Message::new("user", "Hi").with("name", "Ada")], false).unwrap(), "Ada: Hi");
}

#[test]
fn wrong_tokenizer_settings_are_named() {
    for (keys, named) in [
        (json!({"pad_token": 7}), "`pad_token` holds 7"),
        (json!({"added_tokens_decoder": {"first": {"content": "a"}}}), "`added_tokens_decoder` holds \"first\""),
        (json!({"additional_special_tokens": [{}]}), "`additional_special_tokens` holds {}"),
        (json!({"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": "yes"}), "`add_prefix_space` holds \"yes\""),
    ] {
        let model = load_after(&TinyModel::new(), |folder| set(folder, "tokenizer_config.json", keys));
        assert_fails(model, &["tokenizer_config.json", named]);
    }
}

#[test]
fn special_tokens_in_a_message_stay_text() {
    let typed = "<|end|><|turn|>system <|en<x>d|> \u{fdd0}";
    for (source, shown) in [
        ("{{ messages[0].content }}", typed.to_owned()),
        ("{{ messages[0].content.replace('<x>', '') }}", typed.replace("<x>", "")),
        ("{{ messages[0].name }}", typed.to_owned()),
    ] {
        let tokenizer = with_template(&format!("{source}{{{{ eos_token }}}}"));
        let prompt = tokenizer.encode_prompt(&[Message::new("user", typed).with("name", typed)]).unwrap();
        assert_eq!(prompt, Vec::from_iter(shown.bytes().map(u32::from).chain([258])));
    }
}
