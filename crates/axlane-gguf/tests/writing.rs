//! The encoders and the writer, against the decoders and the reader.

use std::{cell::Cell, io};

use axlane_gguf::{
    Array, EncodeError, Entry, File, Value, encode,
    tensor::{Constant, Encoding, Tensor},
    threads::Pool,
};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

/// Each encoding, the number of its levels, and the values that share a scale.
const QUANTIZED: [(Encoding, f32, usize); 7] = [
    (Encoding::Q4_0, 16.0, 32),
    (Encoding::Q5_0, 32.0, 32),
    (Encoding::Q5_1, 32.0, 32),
    (Encoding::Q8_0, 255.0, 32),
    (Encoding::Q4K, 16.0, 32),
    (Encoding::Q5K, 32.0, 32),
    (Encoding::Q6K, 64.0, 16),
];

fn round_trip(encoding: Encoding, values: &[f32]) -> Result<Vec<f32>, EncodeError> {
    // Whatever the bytes held must not show.
    let (mut bytes, mut decoded) = (vec![0xff; encoding.byte_count(values.len()).unwrap()], values.to_vec());
    encode(encoding, values, &mut bytes)?;
    encoding.decode(&bytes, 0, &mut decoded);
    Ok(decoded)
}

fn peak(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |peak, value| value.abs().max(peak))
}

fn squared_error(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum()
}

fn bell(len: usize) -> impl Strategy<Value = Vec<f32>> {
    vec([-1f32..1.0, -1f32..1.0, -1f32..1.0].prop_map(|parts| parts.iter().sum()), len)
}

/// A block of any size, whose runs may be zeros, constant, of one sign, much smaller, or hold an outlier.
fn awkward() -> impl Strategy<Value = Vec<f32>> {
    let run = (bell(32), 0..7, 0..32usize).prop_map(|(mut run, kind, place)| {
        let first = run[0];
        match kind {
            0 => run.fill(0.0),
            1 => run.fill(first),
            2 => run.iter_mut().for_each(|value| *value = *value * 0.01 + first),
            3 => run.iter_mut().for_each(|value| *value *= 1e-3),
            4 => run[place] *= 100.0,
            _ => {}
        }
        run
    });
    let size = prop_oneof![4 => -7f32..2.0, 1 => -45f32..-7.0].prop_map(|power| 10f32.powf(power));
    (vec(run, 8), size).prop_map(|(runs, size)| runs.concat().iter().map(|value| value * size).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn no_value_is_more_than_two_steps_off((encoding, levels, _) in select(&QUANTIZED), values in awkward()) {
        let (decoded, len) = (round_trip(encoding, &values).unwrap(), encoding.block_len());
        for (values, decoded) in values.chunks(len).zip(decoded.chunks(len)) {
            // The least `f16` is 6e-8, and no step is finer.
            let step = 2.0 * peak(values) / levels + 6e-8;
            for (value, decoded) in values.iter().zip(decoded) {
                prop_assert!((value - decoded).abs() <= 2.0 * step, "{value} became {decoded}, with a step of {step}");
            }
        }
    }

    #[test]
    fn the_search_beats_plain_rounding(
        (encoding, levels, run) in select(&QUANTIZED),
        values in bell(1024),
        size in 0.01f32..100.0,
    ) {
        let values = Vec::from_iter(values.iter().map(|value| value * size));
        let rounded = Vec::from_iter(values.chunks(run).flat_map(|run| {
            let step = peak(run) / ((levels - 1.0) / 2.0).floor();
            run.iter().map(move |value| (value / step).round() * step)
        }));
        let ratio = squared_error(&values, &round_trip(encoding, &values).unwrap()) / squared_error(&values, &rounded);
        prop_assert!(ratio < 0.9, "{ratio}");
    }

    #[test]
    fn values_on_the_levels_are_kept(
        (encoding, lowest) in select(&[(Encoding::Q4_0, -8), (Encoding::Q5_0, -16), (Encoding::Q8_0, -127)]),
        draws in vec(0..1000, 32),
        place in 0..32usize,
        scale in select(&[0.25f32, -0.75, 3.0 / 4096.0, 512.0]),
    ) {
        let mut levels = Vec::from_iter(draws.iter().map(|draw| lowest + draw % (-2 * lowest)));
        levels[place] = lowest;
        let values = Vec::from_iter(levels.iter().map(|&level| level as f32 * scale));
        prop_assert_eq!(round_trip(encoding, &values).unwrap(), values);
    }
}

#[test]
fn zeros_stay_zeros_beside_other_values() {
    let values = Vec::from_iter((0..512).map(|at| if (32..64).contains(&at) { (at as f32).sin() } else { 0.0 }));
    for (encoding, ..) in QUANTIZED {
        let decoded = round_trip(encoding, &values).unwrap();
        assert!(decoded[..32].iter().chain(&decoded[64..]).all(|&value| value == 0.0), "{encoding}");
    }
}

#[test]
fn values_are_stored_up_to_the_stated_limit_and_refused_beyond() {
    for (encoding, levels, _) in QUANTIZED.into_iter().chain([(Encoding::F16, 2048.0, 1)]) {
        let Err(EncodeError::TooLarge { largest, .. }) = round_trip(encoding, &[1e30; 256]) else {
            panic!("{encoding}")
        };
        let values = Vec::from_iter((0..256).map(|at| largest * (at as f32 * 0.2).cos()));
        let misses = round_trip(encoding, &values).unwrap().into_iter().zip(&values).map(|(a, b)| (a - b).abs());
        assert!(misses.into_iter().all(|miss| miss <= 4.0 * largest / levels), "{encoding}");
        assert!(round_trip(encoding, &[largest * -1.001; 256]).is_err(), "{encoding}");
        for bad in [f32::NAN, f32::NEG_INFINITY] {
            assert!(matches!(round_trip(encoding, &[bad; 256]), Err(EncodeError::NotFinite(_))), "{encoding}");
        }
    }
    assert_eq!(round_trip(Encoding::Q2K, &[0.0; 256]), Err(EncodeError::NoEncoder(Encoding::Q2K)));
}

fn waves(shape: &[usize]) -> Vec<f32> {
    (0..shape.iter().product()).map(|at: usize| (at as f32 * 0.37).sin()).collect()
}

fn constant(shape: &[usize], values: &[f32]) -> Constant {
    Tensor::from_slice(shape, values).unwrap().into()
}

fn written(metadata: &[(String, Value)], tensors: &[Entry], threads: usize) -> io::Result<Vec<u8>> {
    let (mut bytes, done) = (Vec::new(), Cell::new(0));
    axlane_gguf::write(&mut bytes, metadata, tensors, &Pool::new(threads).unwrap(), &|more| {
        done.set(done.get() + more)
    })?;
    assert_eq!(done.get(), tensors.iter().map(Entry::element_count).sum::<usize>());
    Ok(bytes)
}

#[test]
fn a_written_file_reads_back_and_is_the_same_on_any_threads() {
    let metadata = [
        ("count", Value::I16(-7)),
        ("name", Value::Text("déjà".into())),
        ("flag", Value::Bool(true)),
        ("scores", Value::Array(Array::F32(vec![0.5, -2.0]))),
        ("flags", Value::Array(Array::Bool(vec![true, false]))),
        ("tokens", Value::Array(Array::Text(["a", "", "bc"].into_iter().collect()))),
    ];
    let metadata = metadata.map(|(key, value)| (key.to_owned(), value));
    // The second takes more than one batch.
    let (bias, rows, shape) = (waves(&[3]), 11_000, [11_000, 96]);
    let matrix = waves(&shape);
    let tensors = [
        Entry::new("bias", constant(&[3], &bias), Encoding::F32),
        Entry::new("matrix", constant(&shape, &matrix), Encoding::Q5_0).with_rows_in((0..rows).rev().collect()),
    ];
    let bytes = written(&metadata, &tensors, 1).unwrap();
    assert!(bytes == written(&metadata, &tensors, 3).unwrap());

    let file = File::from_bytes(bytes.into(), "written.gguf".as_ref()).unwrap();
    assert_eq!(file.metadata(), metadata);
    let [first, (name, second)] = file.tensors() else { panic!("{file:?}") };
    assert_eq!(*first, ("bias".to_owned(), constant(&[3], &bias)));
    assert_eq!((&name[..], second.shape(), second.encoding()), ("matrix", &shape[..], Some(Encoding::Q5_0)));
    let reversed = Vec::from_iter(matrix.rchunks(96).flatten().copied());
    assert!(second.to_tensor().unwrap().as_slice::<f32>().unwrap() == round_trip(Encoding::Q5_0, &reversed).unwrap());
}

#[test]
fn a_bad_weight_is_named_by_tensor_and_row() {
    let mut values = waves(&[600, 32]);
    (values[300 * 32], values[599 * 32]) = (f32::INFINITY, f32::NAN);
    let error = written(&[], &[Entry::new("up", constant(&[600, 32], &values), Encoding::Q8_0)], 2).unwrap_err();
    assert_eq!(error.to_string(), r#"row 300 of "up" cannot be encoded: it holds inf, but weights must be finite"#);
}
