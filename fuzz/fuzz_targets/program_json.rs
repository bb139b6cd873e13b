//! Reads, saves again and runs a program in axlane's own format.

#![no_main]

libfuzzer_sys::fuzz_target!(init: axlane_fuzz::write_seeds("program_json"), |bytes: &[u8]| {
    axlane_fuzz::exercise("program_json", bytes);
});

libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], size: usize, _most: usize, seed: u32| {
    axlane_fuzz::mutate(buffer, size, seed, axlane_fuzz::json::edit)
});
