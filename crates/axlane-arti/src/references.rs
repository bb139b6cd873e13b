//! References to ARTI's contracts: `namespace/name@N` in short, and `namespace/name@sha256:DIGEST` in full.

use sha2::{Digest, Sha256};

use crate::Result;

pub(crate) const PROGRAM: &str = "arti/formula-program@2";
pub(crate) const TYPE: &str = "arti/formula-tensor-type@1";
pub(crate) const LIMITS: &str = "arti/formula-limits@1";
pub(crate) const BANK: &str = "arti/formula-operand-bank@1";

/// Each short reference of arti-fit 3.3.0, with its digest.
fn known() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("digests.txt").lines().filter_map(|line| line.split_once(' '))
}

pub(crate) fn sha256(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn is_digest(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// The part before the version or the digest.
pub(crate) fn stem(reference: &str) -> &str {
    reference.split_once('@').map_or(reference, |(stem, _)| stem)
}

/// The full form of a short reference.
pub(crate) fn full(short: &str) -> String {
    let digest = match known().find(|&(other, _)| other == short) {
        Some((_, digest)) => digest.to_owned(),
        None => sha256(&format!("ARTI\0external-contract-declaration\0v1\0{{\"semantic_key\":\"{short}\"}}")),
    };
    format!("{}@sha256:{digest}", stem(short))
}

/// The short form of a known reference in either form.
pub(crate) fn short(reference: &str) -> Option<&'static str> {
    let digest = reference.split_once("@sha256:").map(|(_, digest)| digest);
    let is_it =
        |&(short, own): &(&str, &str)| short == reference || (stem(short), Some(own)) == (stem(reference), digest);
    known().find(is_it).map(|(short, _)| short)
}

/// The full form of any well-formed reference.
pub(crate) fn expand(reference: &str) -> Result<String> {
    let is_word = |word: &str| {
        let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        word.starts_with(edge) && word.ends_with(edge) && word.chars().all(|c| edge(c) || "._-".contains(c))
    };
    let is_version = |text: &str| text.starts_with(|c| c != '0') && text.bytes().all(|byte| byte.is_ascii_digit());
    if let Some((stem, version)) = reference.split_once('@')
        && stem.split_once('/').is_some_and(|(namespace, name)| is_word(namespace) && is_word(name))
    {
        if version.strip_prefix("sha256:").is_some_and(is_digest) {
            return Ok(reference.to_owned());
        } else if is_version(version) {
            return Ok(full(reference));
        }
    }
    bail!("expected a reference such as \"namespace/name@1\" or \"namespace/name@sha256:DIGEST\", found {reference:?}")
}
