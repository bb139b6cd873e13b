//! Many requests at once, and the cache that they share.

use std::sync::{Arc, Mutex};

use axlane_llm::{Engine, Event, Generator, Limits, Model, Settings, Token, testing::TinyModel};
use axlane_runtime::Options;
use serde_json::json;

use crate::{generate, load, options};

type Heard = Arc<Mutex<Vec<Token>>>;

fn submit(engine: &Engine, prompt: &[u32], count: usize) -> Heard {
    let settings =
        Settings::default().max_tokens(count).ignore_end(true).logprobs(3).temperature(1.0).seed(count as u64);
    let heard = Heard::default();
    let own = heard.clone();
    let listener = move |event| match event {
        Event::Token(token) => own.lock().unwrap().push(token),
        Event::End(outcome) => drop(outcome.unwrap()),
    };
    engine.submit(prompt, &settings, listener).unwrap();
    heard
}

fn bits(heard: &Heard) -> Vec<(u32, u32)> {
    heard.lock().unwrap().iter().flat_map(|token| &token.logprobs).map(|&(id, value)| (id, value.to_bits())).collect()
}

fn engine(model: &Model, options: Options, requests: usize, cache_tokens: Option<usize>) -> Engine {
    let mut limits = Limits::default();
    (limits.requests, limits.cache_tokens) = (requests, cache_tokens);
    Engine::new(model, options, limits).unwrap()
}

/// The first `shared` tokens are those of every text.
fn text(length: usize, shared: usize, seed: u32) -> Vec<u32> {
    (0..length as u32).map(|at| (at * at + if (at as usize) < shared { 0 } else { seed * 31 + 1 }) % 251).collect()
}

#[test]
fn a_request_has_the_same_bits_whatever_runs_beside_it_or_ran_before() {
    let rope = |kind, more| {
        let mut settings = json!({"rope_type": kind, "factor": 4.0, "original_max_position_embeddings": 100});
        settings.as_object_mut().unwrap().extend(serde_json::Map::from_iter(more));
        settings
    };
    let factors = vec![("short_factor".into(), json!([1.0, 1.5])), ("long_factor".into(), json!([2.0, 5.0]))];
    for keys in [
        json!({}),
        json!({"model_type": "qwen2", "use_sliding_window": true, "sliding_window": 70, "max_window_layers": 1}),
        json!({"model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8, "head_dim": 4}),
        json!({"rope_scaling": rope("longrope", factors)}),
        json!({"rope_scaling": {"rope_type": "dynamic", "factor": 4.0}, "max_position_embeddings": 100}),
    ] {
        let model = load(&TinyModel::new().config(keys.clone()));
        let requests =
            [(300, 300, 9), (1, 0, 70), (90, 70, 40), (130, 128, 5), (300, 300, 10), (64, 64, 66), (200, 3, 1)];
        let requests = Vec::from_iter(
            (0..).zip(requests).map(|(seed, (length, shared, count))| (text(length, shared, seed), count)),
        );
        let alone = Vec::from_iter(requests.iter().map(|(prompt, count)| {
            let engine = engine(&model, options(), 1, None);
            let heard = submit(&engine, prompt, *count);
            while engine.step() {}
            assert_eq!(bits(&heard).len(), 4 * count);
            bits(&heard)
        }));
        // In the smallest cache, requests lose their pages to older ones, and read their tokens again.
        for (most, cache_tokens, steps_between) in [(32, None, 0), (3, Some(4096), 3), (32, Some(320), 1)] {
            let engine = engine(&model, options().threads(2), most, cache_tokens);
            for _ in 0..2 {
                let heard = Vec::from_iter(requests.iter().map(|(prompt, count)| {
                    (0..steps_between).for_each(|_| _ = engine.step());
                    submit(&engine, prompt, *count)
                }));
                while engine.step() {}
                assert!(heard.iter().map(bits).eq(alone.iter().cloned()), "{keys} with {most} in {cache_tokens:?}");
            }
        }
    }
}

#[test]
fn a_later_turn_reads_only_what_is_new() {
    let (generator, settings) = (
        Generator::new(&load(&TinyModel::new()), options()).unwrap(),
        Settings::default().max_tokens(10).ignore_end(true),
    );
    let first = generate(&generator, &text(150, 0, 0), &settings).unwrap();
    let next = [text(150, 0, 0), first.tokens, vec![1, 2, 3]].concat();
    let second = generate(&generator, &next, &settings).unwrap();
    let afresh = generate(&generator, &next, &settings.reuse_prefix(false)).unwrap();
    assert_eq!([first.reused, second.reused, afresh.reused], [0, 159, 0]);
    assert_eq!(second.tokens, afresh.tokens);
}

#[test]
fn a_long_prompt_holds_up_neither_a_text_under_way_nor_a_short_prompt() {
    let engine = engine(&load(&TinyModel::new()), options(), 32, None);
    let writing = submit(&engine, &[1], 50);
    engine.step();
    let [long, short] = [500, 5].map(|length| submit(&engine, &text(length, 0, length as u32), 9));
    (0..3).for_each(|_| _ = engine.step());
    assert_eq!([writing, long, short].map(|heard| heard.lock().unwrap().len()), [4, 0, 3]);
}

#[test]
fn a_stream_that_is_dropped_frees_its_place() {
    let engine = engine(&load(&TinyModel::new()), options(), 1, None);
    let mut stream = Generator::from(engine.clone()).stream(&[1], &Settings::default().ignore_end(true)).unwrap();
    stream.advance();
    let waiting = submit(&engine, &[2], 3);
    engine.step();
    assert!(bits(&waiting).is_empty());
    drop(stream);
    assert_eq!(std::iter::from_fn(|| engine.step().then_some(())).count(), 3);
}

#[test]
fn threads_that_share_a_generator_get_their_own_texts() {
    let (generator, settings) = (
        Generator::new(&load(&TinyModel::new()), options()).unwrap(),
        Settings::default().max_tokens(30).ignore_end(true),
    );
    let tokens = |seed| generate(&generator, &text(20, 0, seed), &settings).unwrap().tokens;
    let together = std::thread::scope(|scope| {
        [0, 1, 2].map(|seed| scope.spawn(move || tokens(seed))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(together, [0, 1, 2].map(tokens));
}
