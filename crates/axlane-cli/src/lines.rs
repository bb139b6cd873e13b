//! Text files of one item a line.

use std::{
    fs,
    io::{self, Read},
    path::Path,
};

use crate::Result;

/// Every line of a file, or of standard input for `-`, blank ones included.
pub(crate) fn read(path: &Path) -> Result<Vec<String>> {
    axlane::tensor::files::protect(if path == "-" { "/dev/stdin".as_ref() } else { path });
    let (name, bytes) = if path == Path::new("-") {
        let mut bytes = Vec::new();
        ("standard input".into(), io::stdin().read_to_end(&mut bytes).map(|_| bytes))
    } else {
        (path.display().to_string(), fs::read(path))
    };
    let text = bytes.map_err(|cause| cause.to_string()).and_then(decode);
    let text = text.map_err(|cause| format!("cannot read {name}: {cause}"))?;
    // A stray CR within a line must not shift the lines after it.
    let ending = if text.contains('\n') { '\n' } else { '\r' };
    let line = |line: &str| line.trim_start_matches('\u{feff}').trim_end_matches('\r').to_owned();
    let lines: Vec<_> = text.trim_start_matches('\u{feff}').split_terminator(ending).map(line).collect();
    if let Some(index) = lines.iter().position(|line| line.contains('\0')) {
        bail!("cannot read {name}: line {} holds a zero byte; expected UTF-8 text", index + 1);
    }
    if lines.is_empty() {
        bail!("{name} is empty: expected at least one line");
    }
    Ok(lines)
}

/// UTF-8, or UTF-16 with a byte-order mark, as Windows tools write.
fn decode(bytes: Vec<u8>) -> std::result::Result<String, String> {
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                format!("line {} is not UTF-8; save it in that encoding", valid.split(|&byte| byte == b'\n').count())
            });
        }
    };
    let (pairs, rest) = bytes.as_chunks();
    let text = String::from_utf16(&pairs.iter().map(|&pair| unit(pair)).collect::<Vec<_>>());
    text.ok().filter(|_| rest.is_empty()).ok_or_else(|| "it starts as UTF-16, but is damaged".into())
}
