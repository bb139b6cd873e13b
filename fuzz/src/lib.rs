//! What the fuzz targets share: the checks of the ordinary tests, seeds, and mutators that keep a file well formed.

#[path = "../../crates/axlane/tests/robustness/formats.rs"]
mod formats;
pub mod json;
pub mod protobuf;
#[path = "../../crates/axlane/tests/robustness/tiny_gguf.rs"]
mod tiny_gguf;

use std::{fs, path::Path};

use formats::{FORMATS, Format};

fn format(name: &str) -> &'static Format {
    FORMATS.iter().find(|format| format.name == name).expect("each target is named after a format")
}

/// Puts the repository's small files of a format into its target's corpus.
pub fn write_seeds(name: &str) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name);
    fs::create_dir_all(&corpus).unwrap();
    for (number, sample) in (format(name).samples)().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), sample).unwrap();
    }
}

/// Reads and uses a file. A refusal is fine, if it says something.
pub fn exercise(name: &str, bytes: &[u8]) {
    if let Err(error) = (format(name).exercise)(bytes) {
        assert!(!error.to_string().is_empty());
    }
}

/// Random choices, from the seed that libFuzzer gives a mutator.
pub struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    fn pick<'a, T>(&mut self, choices: &'a [T]) -> Option<&'a T> {
        choices.get(self.below(choices.len().max(1)))
    }

    /// Mostly a small number or one near `old`, and otherwise one near a power of two, where arithmetic overflows.
    fn integer(&mut self, old: i64) -> i64 {
        let nudge = self.below(3) as i64 - 1;
        match self.below(6) {
            0 | 1 => self.below(12) as i64 - 3,
            2 => old.wrapping_add(nudge),
            3 => (1i64 << self.below(64)).wrapping_add(nudge),
            4 => (-1i64 << self.below(64)).wrapping_add(nudge),
            _ => [0, i32::MAX.into(), 1 << 32, i64::MAX, i64::MIN][self.below(5)],
        }
    }
}

/// Mutates `buffer[..size]` by `edit`, or now and then byte by byte, and gives the new size.
///
/// Nearly every change of a byte breaks a length or a bracket, so alone those seldom get past the outermost parser.
pub fn mutate(buffer: &mut [u8], size: usize, seed: u32, edit: fn(&[u8], &mut Dice) -> Option<Vec<u8>>) -> usize {
    let mut dice = Dice(seed.into());
    let edited = (dice.below(4) > 0).then(|| edit(&buffer[..size], &mut dice)).flatten();
    match edited.filter(|edited| edited.len() <= buffer.len()) {
        Some(edited) => {
            buffer[..edited.len()].copy_from_slice(&edited);
            edited.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(buffer, size, buffer.len()),
    }
}
