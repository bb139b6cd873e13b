//! The start of a `.npy` file: magic, version, length and a Python dictionary. Errors are what follows a file's name.

use crate::{ALIGNMENT, DType};

const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's own limit.
const MAX_RANK: usize = 64;

pub(super) struct Header {
    pub(super) dtype: DType,
    pub(super) big_endian: bool,
    pub(super) fortran_order: bool,
    pub(super) shape: Vec<usize>,
}

/// NumPy's kind and size of a type, such as `f4`.
fn code(dtype: DType) -> Option<String> {
    let kind = match dtype {
        _ if dtype == DType::BF16 || dtype.is_narrow() => return None,
        DType::Bool => 'b',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    Some(format!("{kind}{}", dtype.size()))
}

pub(super) fn encode(dtype: DType, shape: &[usize]) -> Result<Vec<u8>, String> {
    let code = code(dtype).ok_or_else(|| format!("NumPy has no {dtype}; use safetensors"))?;
    if shape.len() > MAX_RANK {
        return Err(format!("NumPy has no arrays of more than {MAX_RANK} axes"));
    }
    let order = if dtype.size() == 1 { '|' } else { '<' };
    let sizes = shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    let comma = if shape.len() == 1 { "," } else { "" };
    let text = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes}{comma}), }}");
    let prefix = MAGIC.len() + 4;
    let length = (prefix + text.len() + 1).next_multiple_of(ALIGNMENT) - prefix;
    let padded = format!("{text:0$}\n", length - 1);
    Ok([MAGIC, &[1, 0], &(length as u16).to_le_bytes(), padded.as_bytes()].concat())
}

/// Gives the header and the bytes after it.
pub(super) fn decode(bytes: &[u8]) -> Result<(Header, &[u8]), String> {
    let truncated = || "is truncated within its header".to_owned();
    let Some(rest) = bytes.strip_prefix(MAGIC) else {
        return Err(match bytes {
            [] => "is empty".into(),
            [b'P', b'K', ..] => "is a zip archive, such as .npz; save one array with numpy.save".into(),
            [0x80, 2..=5, ..] => "is pickled; save one array with numpy.save".into(),
            _ if MAGIC.starts_with(bytes) => truncated(),
            _ => "is not a .npy file".into(),
        });
    };
    let (length, rest) = match *rest {
        [1, 0, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]), rest),
        [2 | 3, 0, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
        [] | [_] | [1..=3, 0, ..] => return Err(truncated()),
        [major, minor, ..] => return Err(format!("has .npy version {major}.{minor}; expected 1.0, 2.0 or 3.0")),
    };
    let (text, data) = rest.split_at_checked(length as usize).ok_or_else(truncated)?;
    let text = String::from_utf8_lossy(text);
    let (description, fortran_order, shape) = Cursor(&text).dictionary().ok_or("has a damaged .npy header")?;
    let name = description.strip_prefix(['<', '>', '|', '=']).unwrap_or(description);
    let Some(&dtype) = DType::ALL.iter().find(|&&dtype| code(dtype).as_deref() == Some(name)) else {
        let content = match name.chars().next() {
            Some('O') => "pickled Python objects".into(),
            Some('c') => "complex numbers".into(),
            Some('U' | 'S') => "strings".into(),
            Some('[') => "records".into(),
            _ => format!("elements of type {description:?}"),
        };
        return Err(format!("holds {content}; expected booleans, integers, or floats of 16 to 64 bits"));
    };
    Ok((Header { dtype, big_endian: description.starts_with('>'), fortran_order, shape }, data))
}

/// The text that is still to be read.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn take(&mut self, token: &str) -> Option<()> {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest)
    }

    fn until(&mut self, end: &str) -> Option<&'a str> {
        let before;
        (before, self.0) = self.0.split_once(end)?;
        Some(before)
    }

    fn string(&mut self) -> Option<&'a str> {
        let quote = ["'", "\""].into_iter().find(|quote| self.take(quote).is_some())?;
        self.until(quote)
    }

    fn shape(&mut self) -> Option<Vec<usize>> {
        self.take("(")?;
        let sizes = self.until(")")?.trim().split_terminator(',').take(MAX_RANK + 1);
        // Python 2 wrote long integers as `3L`.
        let shape: Vec<_> = sizes.map(|size| size.trim().trim_end_matches('L').parse().ok()).collect::<Option<_>>()?;
        (shape.len() <= MAX_RANK).then_some(shape)
    }

    fn dictionary(&mut self) -> Option<(&'a str, bool, Vec<usize>)> {
        let (mut description, mut fortran_order, mut shape) = (None, None, None);
        self.take("{")?;
        while self.take("}").is_none() {
            let key = self.string()?;
            self.take(":")?;
            match key {
                // A list of fields, which is refused whatever follows it.
                "descr" if self.take("[").is_some() => return Some(("[", false, Vec::new())),
                "descr" => description = Some(self.string()?),
                "fortran_order" if self.take("True").is_some() => fortran_order = Some(true),
                "fortran_order" if self.take("False").is_some() => fortran_order = Some(false),
                "shape" => shape = Some(self.shape()?),
                _ => return None,
            }
            self.take(",");
        }
        Some((description?, fortran_order?, shape?)).filter(|_| self.0.trim().is_empty())
    }
}
