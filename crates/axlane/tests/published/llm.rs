//! SmolLM2 against the tokens that transformers 5.27.1 generates in f32.

use std::ops::ControlFlow;

use axlane::{
    Options,
    llm::{self, Generator, Message, Settings},
};

#[test]
#[ignore = "downloads a model"]
fn smollm2_generates_the_greedy_tokens_of_transformers() {
    let model = llm::load("hf:HuggingFaceTB/SmolLM2-135M-Instruct").unwrap();
    let (generator, tokenizer) = (Generator::new(&model, Options::default()).unwrap(), model.tokenizer());
    let cases: [(bool, &str, &[u32]); 5] = [
        (
            false,
            "Once upon a time",
            &[
                28, 339, 436, 253, 1805, 555, 28, 253, 1805, 4166, 28, 284, 253, 1805, 555, 1163, 30, 339, 436, 253,
                1805, 555, 28, 253, 1805, 4166, 28, 284, 253, 1805, 555, 1163,
            ],
        ),
        (
            false,
            "def fibonacci(n):\n    ",
            &[
                3987, 46477, 24, 94, 25, 446, 3987, 46477, 24, 94, 29, 33, 25, 1232, 3987, 46477, 24, 94, 29, 34, 25,
                2367, 1003, 3987, 46477, 24, 94, 25, 198, 198, 19, 12066,
            ],
        ),
        (
            true,
            "What is 127 + 35? Show  the steps.",
            &[
                2068, 803, 216, 33, 34, 39, 284, 216, 35, 37, 28, 1066, 623, 3301, 42, 1116, 33, 30, 3508, 28, 803,
                260, 2966, 42, 216, 33, 34, 39, 1232, 216, 35, 37,
            ],
        ),
        (
            true,
            "Écris un poème sur l'été 🌞",
            &[
                57, 5248, 31623, 288, 2419, 253, 3953, 3800, 282, 7900, 351, 346, 17, 669, 8216, 314, 563, 260, 6122,
                282, 260, 21822, 28, 284, 339, 3826, 357, 6633, 346, 253, 3847, 282,
            ],
        ),
        (true, "What is the capital of France?", &[504, 3575, 282, 4649, 314, 7042, 30, 2]),
    ];
    for (is_chat, text, expected) in cases {
        let prompt =
            if is_chat { tokenizer.encode_prompt(&[Message::new("user", text)]) } else { tokenizer.encode(text) };
        let settings = Settings::default().max_tokens(32);
        let generation = generator.generate(&prompt.unwrap(), &settings, &mut |_| ControlFlow::Continue(()));
        assert_eq!(generation.unwrap().tokens, expected, "{text}");
    }
}
