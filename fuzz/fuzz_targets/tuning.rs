//! Runs a convolution with a tuning file, which must not change its result.

#![no_main]

libfuzzer_sys::fuzz_target!(init: axlane_fuzz::write_seeds("tuning"), |bytes: &[u8]| {
    axlane_fuzz::exercise("tuning", bytes);
});

libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], size: usize, _most: usize, seed: u32| {
    axlane_fuzz::mutate(buffer, size, seed, axlane_fuzz::json::edit)
});
