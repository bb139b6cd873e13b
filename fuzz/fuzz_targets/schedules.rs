//! Compares a random legal schedule, at every SIMD level, with the plain loops of its declaration.

#![no_main]

#[path = "../../crates/axlane-schedule/tests/schedules/random.rs"]
mod random;

libfuzzer_sys::fuzz_target!(|choices: ([u8; 6], [u16; 64])| {
    let [kind, y, x, r, s, channels] = choices.0.map(usize::from);
    // Threads are left to the properties: one that waits for a core would stall the fuzzer.
    let pool = axlane_threads::Pool::serial();
    random::check(kind % random::KINDS, [1 + y % 4, x % 9, r % 4, 1 + s % 5], 1 + channels % 67, &choices.1, pool);
});
