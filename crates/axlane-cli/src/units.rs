//! Sizes and times in flags.

use std::time::Duration;

/// A number of bytes, perhaps with a unit: `kB`, `MB`, `GB` and `TB` count in thousands, and `KiB` and so on in 1024s.
pub(crate) fn bytes(text: &str) -> Result<usize, String> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let unit = unit.to_ascii_lowercase();
    let unit = unit.strip_suffix('b').unwrap_or(&unit);
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000f64), |prefix| (prefix, 1024.0));
    match (number.trim().parse::<f64>(), ["", "k", "m", "g", "t"].iter().position(|&known| known == prefix)) {
        (Ok(number), Some(power)) if number >= 0.0 => Ok((number * base.powi(power as i32)) as usize),
        _ => Err("expected a size such as 500MB or 2GiB".into()),
    }
}

pub(crate) fn seconds(text: &str) -> Result<Duration, String> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or_else(|| "expected a number of seconds that is not negative".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        let sizes = ["12", "12B", "1.5kB", "500 MB", "2GiB", "1g"].map(|text| bytes(text).unwrap());
        assert_eq!(sizes, [12, 12, 1500, 500_000_000, 2 << 30, 1_000_000_000]);
        assert!(["", "MB", "-1", "3XB", "nan", "1e9"].iter().all(|text| bytes(text).is_err()));
    }
}
