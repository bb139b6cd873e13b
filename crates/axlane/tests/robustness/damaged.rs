//! Truncated and bit-flipped copies of valid files, and the inputs that fuzzing has found.

use std::{cell::Cell, fs, path::Path};

use proptest::{prelude::*, sample::Index};

use crate::{
    formats::{FORMATS, Format, files},
    with_caps,
};

/// Whether the file is accepted. If not, the reason must be fit to print.
fn is_accepted(format: &Format, bytes: &[u8]) -> bool {
    let Err(error) = (format.exercise)(bytes) else { return true };
    let message = error.to_string();
    assert!(message.contains(' ') && !message.contains(|c: char| c.is_control() && c != '\n'), "{message:?}");
    false
}

fn damage(name: &str) {
    let format = FORMATS.iter().find(|format| format.name == name).unwrap();
    let (samples, accepted, refused) = ((format.samples)(), Cell::new(0), Cell::new(0));
    proptest!(|(sample in 0..samples.len(), place: Index, bit in 0..8u8)| {
        let (whole, place) = (&samples[sample], place.index(samples[sample].len()));
        eprintln!("{name} sample {sample}, byte {place}, bit {bit}");
        let mut flipped = whole.clone();
        flipped[place] ^= 1 << bit;
        (if is_accepted(format, &flipped) { &accepted } else { &refused }).update(|count| count + 1);

        // A protobuf message may end after any field.
        let may_be_whole = matches!(name, "onnx" | "pb") || whole[place..].trim_ascii().is_empty();
        prop_assert!(!is_accepted(format, &whole[..place]) || may_be_whole, "a truncated file is accepted");
    });
    let (accepted, refused) = (accepted.get(), refused.get());
    // Both paths are taken, unless there are too few cases to tell.
    assert!(accepted + refused < 256 || accepted.min(refused) > 0, "{accepted} accepted, {refused} refused");
}

macro_rules! damaged_copies {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            with_caps(|| damage(stringify!($name)));
        }
    )*};
}

damaged_copies!(onnx program_json arti_json gguf npy pb safetensors tuning);

/// Each file in `found/` is named `WHAT.FORMAT`. The text in `WHAT.txt` is part of its refusal; without one, it runs.
#[test]
fn what_fuzzing_has_found() {
    with_caps(|| {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/robustness/found");
        let found = FORMATS.iter().flat_map(|format| files(&folder, format.name).into_iter().map(move |p| (format, p)));
        let found: Vec<_> = found.collect();
        assert!(!found.is_empty());
        for (format, path) in found {
            eprintln!("{}", path.display());
            match ((format.exercise)(&fs::read(&path).unwrap()), fs::read_to_string(path.with_extension("txt"))) {
                (Err(error), Ok(cause)) => assert!(error.to_string().contains(cause.trim()), "{error}"),
                (Ok(()), Ok(cause)) => panic!("expected the refusal {cause:?}"),
                (outcome, Err(_)) => outcome.unwrap(),
            }
        }
    });
}

/// Most of a GGUF file is weights, which random places would seldom miss.
#[test]
fn all_along_a_gguf_header() {
    with_caps(|| {
        let format = FORMATS.iter().find(|format| format.name == "gguf").unwrap();
        let whole = &(format.samples)()[0];
        (format.samples)().iter().for_each(|sample| (format.exercise)(sample).unwrap());
        let last_name = whole.windows(18).position(|name| name == b"output_norm.weight").unwrap();
        for place in (0..last_name + 42).step_by(3) {
            let mut changed = whole.clone();
            changed[place] ^= 1 << (place % 8);
            eprintln!("byte {place}");
            is_accepted(format, &changed);
            assert!(!is_accepted(format, &whole[..place]));
        }
    });
}
