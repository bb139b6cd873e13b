//! Reads a NumPy array.

#![no_main]

libfuzzer_sys::fuzz_target!(init: axlane_fuzz::write_seeds("npy"), |bytes: &[u8]| {
    axlane_fuzz::exercise("npy", bytes);
});
