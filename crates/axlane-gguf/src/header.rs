//! One file's header, and the tensors that it describes. Every claim is checked before anything is allocated for it.

use std::collections::HashSet;

use axlane_tensor::{Constant, Encoding, SharedBytes};

use crate::{DEFAULT_ALIGNMENT, MAGIC, Value, types};

/// Eight times the header of the largest vocabularies.
const MAX_HEADER_BYTES: usize = 128 << 20;
/// Of keys, and of tensors.
const MAX_ENTRIES: u64 = 1 << 16;
const MAX_NAME_BYTES: usize = 1024;
const MAX_AXES: u32 = 4;

/// What remains of the bytes that a header may take. Its errors continue a sentence about what was being read.
pub(crate) struct Cursor<'a> {
    rest: &'a [u8],
    /// What ends them.
    limit: &'static str,
}

impl<'a> Cursor<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8], String> {
        self.rest.split_off(..len).ok_or_else(|| format!("goes past {}", self.limit))
    }

    pub(crate) fn bytes<const N: usize>(&mut self) -> Result<[u8; N], String> {
        Ok(self.take(N)?.as_chunks().0[0])
    }

    pub(crate) fn u32(&mut self) -> Result<u32, String> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64, String> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn size(&mut self) -> Result<usize, String> {
        self.u64().map(|size| size.try_into().unwrap_or(usize::MAX))
    }

    /// A count of `things` that take at least `bytes_each`.
    pub(crate) fn count(&mut self, bytes_each: usize, things: &str) -> Result<usize, String> {
        match self.size()? {
            count if count <= self.rest.len() / bytes_each => Ok(count),
            count => Err(format!("claims {count} {things}, which would go past {}", self.limit)),
        }
    }

    pub(crate) fn list<const N: usize>(&mut self) -> Result<&'a [[u8; N]], String> {
        let count = self.count(N, "elements")?;
        Ok(self.take(count * N)?.as_chunks().0)
    }

    pub(crate) fn text(&mut self) -> Result<&'a str, String> {
        let len = self.count(1, "bytes")?;
        str::from_utf8(self.take(len)?).map_err(|_| "has a string that is not UTF-8".to_owned())
    }

    fn name(&mut self) -> Result<&'a str, String> {
        match self.text()? {
            name if name.len() <= MAX_NAME_BYTES => Ok(name),
            name => Err(format!("has {} bytes, but at most {MAX_NAME_BYTES} are allowed", name.len())),
        }
    }
}

/// A tensor's entry in the header.
struct Entry {
    shape: Vec<usize>,
    encoding: Encoding,
    offset: usize,
    len: usize,
}

impl Entry {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self, String> {
        let axes = cursor.u32()?;
        if axes > MAX_AXES {
            return Err(format!("claims {axes} axes, but there can be at most {MAX_AXES}"));
        }
        // The file has the innermost first.
        let mut shape = (0..axes).map(|_| cursor.size()).collect::<Result<Vec<_>, _>>()?;
        shape.reverse();
        let (encoding, offset) = (types::encoding(cursor.u32()?)?, cursor.size()?);
        let (row_len, block_len) = (shape.last().map_or(1, |&len| len), encoding.block_len());
        if !row_len.is_multiple_of(block_len) {
            return Err(format!("has rows of {row_len} values, but {encoding} stores blocks of {block_len}"));
        }
        let len = shape.iter().try_fold(1, |count, &size| size.checked_mul(count));
        let len = len.and_then(|count| encoding.byte_count(count));
        Ok(Self { len: len.ok_or_else(|| format!("claims the impossible shape {shape:?}"))?, shape, encoding, offset })
    }
}

pub(crate) type Named<T> = Vec<(String, T)>;

/// A file's metadata and tensors. An error continues a sentence that starts with the file's name.
pub(crate) fn parse(bytes: &SharedBytes) -> Result<(Named<Value>, Named<Constant>), String> {
    let header = &bytes[..bytes.len().min(MAX_HEADER_BYTES)];
    let limit = if header.len() < bytes.len() { "the 128 MiB that a header may take" } else { "the end of the file" };
    let mut cursor = Cursor { rest: header, limit };
    let [tensor_count, key_count] = counts(&mut cursor)?;
    let metadata = named(&mut cursor, key_count, "key", Value::read)?;
    let entries = named(&mut cursor, tensor_count, "tensor", Entry::read)?;
    let alignment = match metadata.iter().find(|(key, _)| key == "general.alignment") {
        None => DEFAULT_ALIGNMENT,
        Some(&(_, Value::U32(alignment))) if alignment.is_power_of_two() => alignment as usize,
        Some((key, value)) => return Err(format!("has {value} as `{key}`; expected a u32 that is a power of two")),
    };
    let start = (header.len() - cursor.rest.len()).next_multiple_of(alignment);
    bytes.slice(0..start).inspect(SharedBytes::release);
    check_places(&entries, alignment)?;
    let tensor = |(name, Entry { shape, encoding, offset, len }): (String, Entry)| {
        let end = start.saturating_add(offset).saturating_add(len);
        let stored = bytes.slice(start.saturating_add(offset)..end).ok_or_else(|| {
            format!("is cut short or damaged: it has {} bytes, but the tensor {name:?} ends at {end}", bytes.len())
        })?;
        match Constant::encoded(encoding, &shape, stored) {
            Ok(constant) => Ok((name, constant)),
            Err(cause) => Err(format!("is damaged: the tensor {name:?}: {cause}")),
        }
    };
    Ok((metadata, entries.into_iter().map(tensor).collect::<Result<_, _>>()?))
}

/// Checks what kind of file this is, and gives its counts of tensors and of keys.
fn counts(cursor: &mut Cursor<'_>) -> Result<[u64; 2], String> {
    if cursor.rest.starts_with(b"version https://git-lfs") {
        return Err("is a Git LFS pointer; run `git lfs pull`".to_owned());
    }
    if cursor.bytes() != Ok(MAGIC) {
        return Err("is not a GGUF file: it does not start with \"GGUF\"".to_owned());
    }
    let cut = |problem| format!("is cut short: its header {problem}");
    match cursor.u32().map_err(cut)? {
        2 | 3 => {}
        swapped if matches!(swapped.swap_bytes(), 1..=3) => {
            return Err("is big-endian, but only little-endian GGUF files are implemented".to_owned());
        }
        other => return Err(format!("has version {other} of GGUF, but only 2 and 3 are implemented")),
    }
    let counts = [cursor.u64().map_err(cut)?, cursor.u64().map_err(cut)?];
    match counts.into_iter().zip(["tensors", "keys"]).find(|(count, _)| *count > MAX_ENTRIES) {
        Some((count, things)) => Err(format!("claims {count} {things}, but at most {MAX_ENTRIES} are allowed")),
        None => Ok(counts),
    }
}

/// Reads `count` entries, each with a name of its own.
fn named<T>(
    cursor: &mut Cursor<'_>,
    count: u64,
    kind: &str,
    read: fn(&mut Cursor<'_>) -> Result<T, String>,
) -> Result<Named<T>, String> {
    let (mut entries, mut names) = (Vec::new(), HashSet::new());
    for index in 0..count {
        let name = cursor.name().map_err(|problem| format!("cannot be read: the name of {kind} {index} {problem}"))?;
        let refuse = |problem: String| format!("cannot be read: the {kind} {name:?} {problem}");
        if !names.insert(name) {
            return Err(refuse("appears twice".to_owned()));
        }
        entries.push((name.to_owned(), read(cursor).map_err(refuse)?));
    }
    Ok(entries)
}

/// Tensors that overlap would let a small file stand for a huge model.
fn check_places(entries: &Named<Entry>, alignment: usize) -> Result<(), String> {
    let mut in_order = Vec::from_iter(entries);
    in_order.sort_by_key(|(_, entry)| (entry.offset, entry.len));
    let mut end = 0;
    for (name, Entry { offset, len, .. }) in in_order {
        if !offset.is_multiple_of(alignment) {
            return Err(format!("is damaged: the tensor {name:?} is at {offset}, not a multiple of {alignment}"));
        }
        if *offset < end {
            return Err(format!("is damaged: the tensor {name:?} overlaps the one before it"));
        }
        end = offset.saturating_add(*len);
    }
    Ok(())
}
