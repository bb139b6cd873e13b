//! The smallest GGUF files of whole models.

use axlane::{
    DType, Tensor,
    gguf::{self, Array, Entry, Value},
    tensor::Encoding,
    threads::Pool,
};

const TOKENS: [&str; 8] = ["<unk>", "<s>", "</s>", "a", "b", "ab", "▁", "<0x21>"];

/// A Llama with a SentencePiece tokenizer, and a Qwen2 with a byte-level one.
pub(crate) fn samples() -> Vec<Vec<u8>> {
    [("llama", "llama"), ("qwen2", "gpt2")].map(|(architecture, tokenizer)| model(architecture, tokenizer)).into()
}

fn model(architecture: &str, tokenizer: &str) -> Vec<u8> {
    let text = |text: &str| Value::Text(text.to_owned());
    let texts = |texts: &[&str]| Value::Array(Array::Text(texts.iter().collect()));
    let mut metadata = Vec::from(
        [
            ("general.architecture", text(architecture)),
            ("tokenizer.chat_template", text("{{ bos_token }}{{ messages[0].content }}")),
            ("tokenizer.ggml.model", text(tokenizer)),
            ("tokenizer.ggml.pre", text("gpt-2")),
            ("tokenizer.ggml.tokens", texts(&TOKENS)),
            ("tokenizer.ggml.merges", texts(&["a b"])),
            ("tokenizer.ggml.scores", Value::Array(Array::F32(vec![-1.0; TOKENS.len()]))),
            ("tokenizer.ggml.token_type", Value::Array(Array::I32(vec![2, 3, 3, 1, 1, 1, 1, 6]))),
            ("tokenizer.ggml.bos_token_id", Value::U32(1)),
        ]
        .map(|(key, value)| (key.to_owned(), value)),
    );
    let sizes = [
        ("context_length", Value::U32(64)),
        ("embedding_length", Value::U32(32)),
        ("feed_forward_length", Value::U32(32)),
        ("block_count", Value::U32(1)),
        ("attention.head_count", Value::U32(2)),
        ("attention.key_length", Value::U32(16)),
        ("attention.layer_norm_rms_epsilon", Value::F32(1e-5)),
    ];
    metadata.extend(sizes.map(|(key, value)| (format!("{architecture}.{key}"), value)));

    let entry = |module: &str, shape: &[usize], encoding| {
        let values = Vec::from_iter((0..shape.iter().product::<usize>()).map(|index| (index as f64).sin()));
        Entry::new(format!("{module}.weight"), Tensor::from_f64(DType::F32, shape, &values).unwrap().into(), encoding)
    };
    let mut tensors = vec![entry("token_embd", &[TOKENS.len(), 32], Encoding::Q8_0)];
    let matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"];
    tensors.extend(matrices.map(|module| entry(&format!("blk.0.{module}"), &[32, 32], Encoding::Q4_0)));
    // The last needs no padding, so no shorter file is whole.
    tensors
        .extend(["blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"].map(|module| entry(module, &[32], Encoding::F32)));
    let mut bytes = Vec::new();
    gguf::write(&mut bytes, &metadata, &tensors, Pool::serial(), &|_| {}).unwrap();
    bytes
}
