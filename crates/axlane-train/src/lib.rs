//! Named variables, optimisers, LoRA and checkpoints.

#![forbid(unsafe_code)]
