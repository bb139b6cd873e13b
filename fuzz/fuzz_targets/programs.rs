//! Compares a random program, optimised and planned at some SIMD level, with the reference evaluator.

#![no_main]

use axlane::{Options, Session, simd::Isa};
use axlane_eval::testing::{Case, compare};

libfuzzer_sys::fuzz_target!(|choices: (u8, u8, Vec<u64>)| {
    let (level, threads, seeds) = choices;
    if seeds.len() < 2 {
        return;
    }
    let (case, levels) = (Case::from_seeds(&seeds[..seeds.len().min(12)]), Isa::all());
    let level = levels[usize::from(level) % levels.len()].level();
    let options = Options::default().simd(level).threads(if threads == u8::MAX { 2 } else { 1 });
    let found = Session::new(case.program.clone(), options).unwrap().run(&case.input_views());
    if let Err(error) = compare(&case.expected, &found.unwrap_or_else(|error| panic!("{error}\n{case:?}")), 1e-4) {
        panic!("at {level}: {error}\n{case:?}");
    }
});
