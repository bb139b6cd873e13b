//! Llama-family language models as named-axis programs, and text generation.

#![forbid(unsafe_code)]
