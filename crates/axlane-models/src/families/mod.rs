//! The families, one to a file.

mod bert;
mod distilbert;
mod gemma3;
mod gpt2;
mod llama;
mod mistral;
mod modernbert;
mod mpnet;
mod phi3;
mod qwen2;
mod qwen3;
mod qwen3_moe;
mod roberta;
mod vit;

/// Every family that a checkpoint may be of.
pub const FAMILIES: &[crate::Family] = &[
    bert::FAMILY,
    distilbert::FAMILY,
    gemma3::FAMILY,
    gpt2::FAMILY,
    llama::FAMILY,
    mistral::FAMILY,
    modernbert::FAMILY,
    mpnet::FAMILY,
    phi3::FAMILY,
    qwen2::FAMILY,
    qwen3::FAMILY,
    qwen3_moe::FAMILY,
    roberta::FAMILY,
    roberta::MULTILINGUAL,
    vit::FAMILY,
];
