//! Edits of JSON text that mostly leave it valid.

use std::ops::Range;

use crate::Dice;

/// The places of the longest runs of bytes that pass `test`.
fn runs(text: &[u8], test: fn(&u8) -> bool) -> Vec<Range<usize>> {
    let chunks = text.chunk_by(|a, b| test(a) == test(b));
    let places = chunks.scan(0, |end, chunk| Some(std::mem::replace(end, *end + chunk.len())..*end));
    places.filter(|place| test(&text[place.start])).collect()
}

/// Changes a number, puts one word in place of another, or repeats or drops a line.
pub fn edit(text: &[u8], dice: &mut Dice) -> Option<Vec<u8>> {
    let mut words = runs(text, |byte| byte.is_ascii_alphanumeric() || b"_-#@.".contains(byte));
    let number = |place: &Range<usize>| str::from_utf8(&text[place.clone()]).ok()?.parse::<i64>().ok();
    let (place, replacement) = match dice.below(8) {
        0..4 => {
            words.retain(|word| number(word).is_some());
            let place = dice.pick(&words)?;
            (place.clone(), dice.integer(number(place)?).to_string().into_bytes())
        }
        4..7 => {
            // The schema fixes the keys, and the digests of ARTI's atoms.
            words.retain(|word| !text[word.end..].starts_with(b"\":") && word.len() < 60);
            (dice.pick(&words)?.clone(), text[dice.pick(&words)?.clone()].to_vec())
        }
        _ => {
            let line = dice.pick(&runs(text, |&byte| byte != b'\n'))?.clone();
            (line.clone(), text[line].repeat(2 * dice.below(2)))
        }
    };
    Some([&text[..place.start], &replacement, &text[place.end..]].concat())
}
