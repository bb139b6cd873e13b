//! From bytes to text.

use std::{borrow::Cow, fs, io, path::Path};

/// UTF-8, or UTF-16 if a byte-order mark says so. The mark is left out.
///
/// # Errors
/// If the bytes are in another encoding. The message names the first line that shows it.
pub fn decode(bytes: &[u8]) -> io::Result<Cow<'_, str>> {
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let wrong = text.find(|character| character == '\0' || (is_damaged && character == char::REPLACEMENT_CHARACTER));
    let Some(at) = wrong else { return Ok(text) };
    let line = text[..at].split('\n').count();
    let problem = if text[at..].starts_with('\0') { "holds a zero byte, so it is not" } else { "is not" };
    Err(io::Error::other(format!("line {line} {problem} {} text; save the file as UTF-8", encoding.name())))
}

/// As [`decode`], but what is not text becomes U+FFFD. For telling formats apart by their start.
pub fn decode_lossily(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// A file's text.
///
/// # Errors
/// As [`decode`], if the file cannot be read, or if Git LFS has left only a pointer in its place.
pub fn read(path: &Path) -> io::Result<String> {
    let _protection = crate::protect(path);
    let bytes = fs::read(path)?;
    if bytes.starts_with(b"version https://git-lfs") {
        return Err(io::Error::other("this is a Git LFS pointer, not the file itself; run `git lfs pull`"));
    }
    decode(&bytes).map(Cow::into_owned)
}
