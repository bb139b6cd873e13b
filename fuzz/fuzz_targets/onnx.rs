//! Imports, optimises and runs an ONNX model.

#![no_main]

libfuzzer_sys::fuzz_target!(init: axlane_fuzz::write_seeds("onnx"), |bytes: &[u8]| {
    axlane_fuzz::exercise("onnx", bytes);
});

libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], size: usize, _most: usize, seed: u32| {
    axlane_fuzz::mutate(buffer, size, seed, axlane_fuzz::protobuf::edit)
});
