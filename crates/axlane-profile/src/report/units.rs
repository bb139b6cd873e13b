//! Quantities to three significant digits.

use std::time::Duration;

pub(super) const ABSENT: &str = "-";

pub(super) fn number(value: f64) -> String {
    let decimals = if value >= 99.95 { 0 } else { 1 + usize::from(value < 9.995) };
    format!("{value:.decimals$}")
}

/// `units` rise by factors of 1000, and the first is not divisible.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let digits = if unit == 0 { format!("{value:.0}") } else { number(value) };
    format!("{digits} {}", units[unit]).trim_end().to_owned()
}

pub(super) fn time(time: Duration) -> String {
    scaled(time.as_nanos() as f64, &["ns", "µs", "ms", "s"])
}

pub(super) fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, &["B", "kB", "MB", "GB", "TB"])
}

pub(super) fn count(count: u64) -> String {
    scaled(count as f64, &["", "k", "M", "G", "T"])
}

pub(super) fn percent(fraction: f64) -> String {
    format!("{:.*}%", usize::from(fraction < 0.0995), fraction * 100.0)
}

/// A part of no time is nothing.
pub(super) fn fraction(part: Duration, whole: Duration) -> f64 {
    if whole.is_zero() { 0.0 } else { part.div_duration_f64(whole) }
}

pub(super) fn or_absent<T>(value: Option<T>, format: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| ABSENT.to_owned(), format)
}

pub(super) fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        let times = [0, 999, 1000, 9996, 99_960, 999_600, 5_000_000_000_000].map(|ns| time(Duration::from_nanos(ns)));
        assert_eq!(times, ["0 ns", "999 ns", "1.00 µs", "10.0 µs", "100 µs", "1.00 ms", "5000 s"]);
        assert_eq!([count(12), count(3_630_000_000), bytes(1500)], ["12", "3.63 G", "1.50 kB"]);
        assert_eq!([0.004, 0.0999, 1.5].map(percent), ["0.4%", "10%", "150%"]);
    }
}
