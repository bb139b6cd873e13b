//! Reads a GGUF file, uses its tokenizer and runs its model.

#![no_main]

libfuzzer_sys::fuzz_target!(init: axlane_fuzz::write_seeds("gguf"), |bytes: &[u8]| {
    axlane_fuzz::exercise("gguf", bytes);
});
