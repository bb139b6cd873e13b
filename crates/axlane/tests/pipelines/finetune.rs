//! What fine-tuning learns from, on a model whose tokens are bytes. The command's tests cover files and resuming.

use axlane::{
    Options, Session, Tensor,
    finetune::{Dataset, Run, Settings},
    llm::{Model, testing::TinyModel},
};
use tempfile::TempDir;

fn tiny() -> (TempDir, Model) {
    let folder = tempfile::tempdir().unwrap();
    TinyModel::new().write(folder.path()).unwrap();
    let model = Model::open(folder.path()).unwrap();
    (folder, model)
}

/// The loss of each step of a run that changes nothing, and the first on any held-out examples.
fn losses(model: &Model, lines: &str, length: usize, change: fn(&mut Settings)) -> (Vec<f64>, Option<f64>) {
    let (data, mut settings) = (Dataset::parse("data", lines, model, length).unwrap(), Settings::default());
    (settings.rate, settings.batch, settings.shuffle, settings.checkpoint_every) = (0.0, 1, false, 100);
    change(&mut settings);
    settings.epochs = settings.steps.is_none().then_some(1.0);
    let out = tempfile::tempdir().unwrap();
    let mut run = Run::start(model, &data, &settings, out.path(), Options::default().threads(1)).unwrap();
    while run.step().unwrap().is_some() {}
    (run.history().losses.clone(), run.history().validation_at(0))
}

/// From the logits: the sum of the losses of the tokens in brackets, and their number.
fn expected(logits: &Session, marked: &str) -> (f64, f64) {
    let (mut tokens, mut learned, mut is_inside) = (Vec::new(), Vec::new(), false);
    for byte in marked.bytes() {
        if b"[]".contains(&byte) {
            is_inside = byte == b'[';
        } else {
            learned.extend(is_inside.then_some(tokens.len()));
            tokens.push(b"^@$".iter().position(|&x| x == byte).map_or(byte.into(), |special| 256 + special as i64));
        }
    }
    let input = Tensor::from_slice(&[1, tokens.len()], &tokens).unwrap();
    let logits = logits.run(&[("tokens", input.view())]).unwrap()[0].view().to_f64_vec();
    let loss = |&position: &usize| {
        let row = &logits[(position - 1) * 259..][..259];
        row.iter().map(|x| x.exp()).sum::<f64>().ln() - row[tokens[position] as usize]
    };
    (learned.iter().map(loss).sum(), learned.len() as f64)
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64]) {
    let is_close = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4);
    assert!(is_close, "found {found:?}\nexpected {expected:?}");
}

#[test]
fn the_loss_is_the_mean_over_the_answers_tokens() {
    let turn = |role: &str, content: &str| format!(r#"{{"role": "{role}", "content": "{content}"}}"#);
    let [a, b, c, d] = [turn("user", "a"), turn("assistant", "b"), turn("user", "c"), turn("assistant", "d")];
    let cases = [
        (r#"{"text": "one", "id": 1, "prompt": null}"#.to_owned(), "^[one$]"),
        (r#"{"prompt": "two ", "completion": "three"}"#.to_owned(), "^two [three$]"),
        (
            format!(r#"{{"messages": [{a}, {b}, {c}, {d}]}}"#),
            "^@user\na$\n@assistant\n[b$]\n@user\nc$\n@assistant\n[d$]",
        ),
        (
            format!(r#"{{"prompt": [{a}, {b}, {c}], "completion": [{d}]}}"#),
            "^@user\na$\n@assistant\nb$\n@user\nc$\n@assistant\n[d$]",
        ),
    ];
    let ((_folder, model), lines) = (tiny(), cases.each_ref().map(|case| &case.0[..]).join("\r\n\r\n"));
    let logits = Session::new(model.logits_program().unwrap(), Options::default().threads(1)).unwrap();
    let parts = cases.each_ref().map(|case| expected(&logits, case.1));
    assert_close(&losses(&model, &format!("\u{feff}{lines}"), 99, |_| {}).0, &parts.map(|(sum, count)| sum / count));

    let mean = parts.iter().map(|part| part.0).sum::<f64>() / parts.iter().map(|part| part.1).sum::<f64>();
    assert_close(&losses(&model, &lines, 99, |x| (x.batch, x.micro_batch) = (4, Some(3))).0, &[mean]);

    let cut = Dataset::parse("data", &lines, &model, 7).unwrap();
    assert_eq!((cut.cut_lines(), cut.left_out_lines(), cut.example_count()), (&[3][..], &[5, 7][..], 2));
    assert_close(&losses(&model, &lines, 7, |_| {}).0[1..], &[expected(&logits, "^two [th]").0 / 2.0]);
}

#[test]
fn system_messages_and_weights_are_honoured() {
    let chat = |beside: &str, on_first_answer: &str| {
        format!(
            r#"{{{beside}"messages": [{{"role": "user", "content": "a"}}, {{"role": "assistant", "content": "b"{on_first_answer}}},
            {{"role": "user", "content": "c", "weight": 0}}, {{"role": "assistant", "content": "d", "weight": 1}}]}}"#
        )
        .replace('\n', "")
    };
    let last_only = "^@user\na$\n@assistant\nb$\n@user\nc$\n@assistant\n[d$]";
    let cases = [
        (chat("", r#", "weight": 0"#), last_only),
        (chat(r#""system": "", "tools": [], "label": true, "weight": 1.0, "#, r#", "train": false"#), last_only),
        (
            chat(r#""system": "S", "prompt": "a", "#, r#", "weight": null"#),
            "^@system\nS$\n@user\na$\n@assistant\n[b$]\n@user\nc$\n@assistant\n[d$]",
        ),
        (r#"{"system": "S", "text": "S: one"}"#.to_owned(), "^[S: one$]"),
    ];
    let ((_folder, model), lines) = (tiny(), cases.each_ref().map(|case| &case.0[..]).join("\n"));
    let logits = Session::new(model.logits_program().unwrap(), Options::default().threads(1)).unwrap();
    let means = cases.each_ref().map(|case| expected(&logits, case.1)).map(|(sum, count)| sum / count);
    assert_close(&losses(&model, &lines, 99, |_| {}).0, &means);
}

/// The expected order is what the Python in docs/guides/finetuning.md gives.
#[test]
fn the_order_is_the_documented_one() {
    let ((_folder, model), lines) =
        (tiny(), ["a", "b", "c", "d", "e"].map(|x| format!("{{\"text\": \"{x}\"}}\n")).concat());
    let (each, _) = losses(&model, &lines, 9, |_| {});
    let (shuffled, held_out) =
        losses(&model, &lines, 9, |x| (x.shuffle, x.seed, x.validation, x.steps) = (true, 7, 0.3, Some(8)));
    assert_close(&shuffled, &[2, 0, 1, 3, 1, 0, 2, 3].map(|index| each[index]));
    assert_close(&[held_out.unwrap()], &[each[4]]);
}

#[test]
fn bad_lines_are_named() {
    let (_folder, model) = tiny();
    let message = |text: &str| Dataset::parse("data", text, &model, 9).unwrap_err().to_string();
    for (line, problem) in [
        (r#"{"text": "a"#, "not valid JSON"),
        (r#"["a"]"#, "expected an object"),
        (r#"{"text": 1}"#, "\"text\" to be a string, found a number"),
        (r#"{"text": ""}"#, "\"text\" is empty"),
        (r#"{"prompt": "a", "answer": "b"}"#, "found \"prompt\" (a string), \"answer\""),
        (r#"{"text": "a", "messages": []}"#, "more than one"),
        (r#"{"messages": [{"role": "user", "content": "a"}]}"#, "no turn of the assistant"),
        (r#"{"messages": [{"role": "gpt", "content": "a"}]}"#, "turn 1 of \"messages\": the role is \"gpt\""),
        (r#"{"messages": [{"role": "assistant"}]}"#, "no \"content\""),
        (r#"{"messages": [{"role": "assistant", "content": "", "tool_calls": [1]}]}"#, "a tool call has no"),
        (r#"{"messages": [{"role": "assistant", "content": "a", "weight": 0}]}"#, "no turn of the assistant"),
        (r#"{"messages": [{"role": "assistant", "content": "a", "weight": 0.5}]}"#, "\"weight\" is 0.5"),
        (r#"{"messages": [{"role": "user", "content": "a", "train": true}]}"#, "only the assistant's turns"),
        (r#"{"messages": [{"role": "assistant", "content": "a", "reasoning_content": "b"}]}"#, "reasoning_content"),
        (r#"{"messages": [{"role": "assistant", "content": "a"}], "tools": [{}]}"#, "\"tools\""),
        (r#"{"messages": [{"role": "assistant", "content": "a"}], "completion": "b"}"#, "would be dropped"),
        (
            r#"{"system": "s", "messages": [{"role": "system", "content": "t"}, {"role": "assistant", "content": "a"}]}"#,
            "differs from the system turn",
        ),
        (r#"{"prompt": "a", "completion": "b", "System": "s"}"#, "\"system\" needs the chat template"),
        (r#"{"prompt": "a", "completion": "b", "label": false}"#, "\"label\" is false"),
        (r#"{"text": "a", "label": 1}"#, "\"label\" is 1"),
        (r#"{"text": "a", "weight": 0}"#, "\"weight\" is 0"),
    ] {
        let message = message(&format!("{{\"text\": \"fine\"}}\n\n{line}"));
        assert!(message.starts_with("data, line 3: ") && message.contains(problem), "{message}");
    }
    let many = message(&"x\n".repeat(12));
    assert!(many.contains("12 bad lines") && many.contains("line 10:") && many.contains("and 2 more"), "{many}");
    assert!(message("[\n{\"text\": \"a\"},\n]").contains("line 3: not valid JSON"));
    assert!(message(" \n").contains("no examples"));
    assert!(message(r#"{"prompt": "a long question", "completion": "b"}"#).contains("raise the length"));
}
