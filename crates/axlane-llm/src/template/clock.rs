//! The date, for templates that put it in the system message.

use std::time::SystemTime;

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

/// From 1 January 1970 on.
const WEEKDAYS: [&str; 7] = ["Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday"];

/// C's `strftime`, in English and UTC.
pub(super) fn strftime(format: &str, time: SystemTime) -> Result<String, String> {
    let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    let ((year, month, day), weekday) = (date(seconds / 86_400), WEEKDAYS[(seconds / 86_400 % 7) as usize]);
    let (mut text, mut rest) = (String::new(), format.chars());
    while let Some(next) = rest.next() {
        if next != '%' {
            text.push(next);
            continue;
        }
        let is_bare = rest.as_str().starts_with('-');
        let part = match rest.nth(usize::from(is_bare)) {
            Some('Y') => year.to_string(),
            Some('y') => format!("{:02}", year % 100),
            Some('m') => format!("{:02}", month + 1),
            Some('B') => MONTHS[month].to_owned(),
            Some('b') => MONTHS[month][..3].to_owned(),
            Some('d') => format!("{:02}", day + 1),
            Some('e') => format!("{:2}", day + 1),
            Some('I') => format!("{:02}", (seconds / 3600 + 11) % 12 + 1),
            Some('p') => ["AM", "PM"][(seconds / 43_200 % 2) as usize].to_owned(),
            Some('A') => weekday.to_owned(),
            Some('a') => weekday[..3].to_owned(),
            Some('H') => format!("{:02}", seconds / 3600 % 24),
            Some('M') => format!("{:02}", seconds / 60 % 60),
            Some('S') => format!("{:02}", seconds % 60),
            Some('%') => "%".to_owned(),
            _ => return Err(format!("the date format {format:?} is not implemented")),
        };
        text += part.strip_prefix('0').filter(|_| is_bare).unwrap_or(&part);
    }
    Ok(text)
}

/// The year, and the month and day counted from 0.
fn date(mut days: u64) -> (u64, usize, u64) {
    let (mut year, mut month) = (1970u64, 0);
    loop {
        let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
        let length = [31, 28 + u64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month];
        if days < length {
            return (year, month, days);
        }
        (days, year, month) = (days - length, year + u64::from(month == 11), (month + 1) % 12);
    }
}
