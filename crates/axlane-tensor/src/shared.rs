//! Read-only bytes with many owners, in memory or in a mapped file.

use std::{
    fmt,
    fs::File,
    io, ops,
    path::Path,
    sync::{Arc, OnceLock},
};

use axlane_files::Protection;

use crate::{
    Error, Tensor,
    mapping::{self, Mapping},
};

/// Smaller files are read whole, which is quick.
const SMALLEST_MAPPED_FILE: u64 = 16 << 20;

enum Source {
    Memory(Vec<u8>),
    Tensor(Tensor),
    File(Mapping),
}

struct Shared {
    source: Source,
    protection: OnceLock<Protection>,
}

/// A range of immutable bytes that is cheap to clone and slice. It has no particular alignment.
#[derive(Clone)]
pub struct SharedBytes {
    shared: Arc<Shared>,
    range: ops::Range<usize>,
}

impl SharedBytes {
    fn whole(source: Source) -> Self {
        let range = 0..source.bytes().len();
        Self { shared: Arc::new(Shared { source, protection: OnceLock::new() }), range }
    }

    /// The contents of a file, which stay the same whatever happens to it later.
    ///
    /// A large file is mapped. On Linux a lease holds writers back until a private copy has been made in its place;
    /// where there is no lease to be had, the copy is made at once.
    pub fn from_file(path: &Path) -> Result<Self, Error> {
        Self::open(path).map_err(|cause| match cause.kind() {
            io::ErrorKind::OutOfMemory => Error::Read { path: path.to_owned(), cause: cause.kind().into() },
            _ => Error::Read { path: path.to_owned(), cause },
        })
    }

    fn open(path: &Path) -> io::Result<Self> {
        // Opening a pipe with no writer, or reading a device, may never end.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other(if metadata.is_dir() {
                "it is a folder"
            } else {
                "it is not a regular file"
            }));
        }
        let file = File::open(path)?;
        Ok(Self::whole(match metadata.len() {
            ..SMALLEST_MAPPED_FILE => Source::Memory(mapping::read(&file)?),
            _ => Source::File(Mapping::new(&file, path)?),
        }))
    }

    /// Keeps the file of these bytes protected for as long as any part of them is in use. Only the first call counts.
    pub fn hold(&self, protection: Protection) {
        let _ = self.shared.protection.set(protection);
    }

    /// A part of these bytes, or `None` if `range` does not lie within them.
    pub fn slice(&self, range: ops::Range<usize>) -> Option<Self> {
        self.get(range.clone())?;
        Some(Self { shared: self.shared.clone(), range: self.range.start + range.start..self.range.start + range.end })
    }

    /// Shares `part` if it is a slice of these very bytes.
    pub fn share(&self, part: &[u8]) -> Option<Self> {
        let start = part.as_ptr().addr().checked_sub(self.as_ptr().addr())?;
        self.slice(start..start.checked_add(part.len())?)
    }

    /// Whether the bytes lie in a mapped file.
    pub fn is_mapped(&self) -> bool {
        matches!(self.shared.source, Source::File(_))
    }

    /// Takes mapped bytes out of this process's resident memory. They stay readable.
    pub fn release(&self) {
        if let Source::File(mapping) = &self.shared.source {
            mapping.release(&self.range);
        }
    }

    /// The bytes in order, for reading once. Each piece is [released](Self::release) when the next is asked for.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        const PIECE: usize = 16 << 20;
        let (mut pieces, mut last) = (self.chunks(PIECE), None::<&[u8]>);
        std::iter::from_fn(move || {
            last.and_then(|piece| self.share(piece)).inspect(Self::release);
            last = pieces.next();
            last
        })
    }
}

impl Source {
    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Memory(bytes) => bytes,
            Self::Tensor(tensor) => tensor.bytes(),
            Self::File(mapping) => mapping,
        }
    }
}

impl From<Vec<u8>> for SharedBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self::whole(Source::Memory(bytes))
    }
}

impl From<Tensor> for SharedBytes {
    fn from(tensor: Tensor) -> Self {
        Self::whole(Source::Tensor(tensor))
    }
}

impl ops::Deref for SharedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.shared.source.bytes()[self.range.clone()]
    }
}

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedBytes({} bytes)", self.len())
    }
}
