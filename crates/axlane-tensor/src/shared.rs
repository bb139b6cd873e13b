//! Read-only bytes with many owners, in memory or in a mapped file.

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    ops,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use memmap2::Mmap;

use crate::{Error, Tensor};

/// Smaller files are read whole: that is quick, and whatever happens to them later does not matter.
const SMALLEST_MAPPED_FILE: u64 = 16 << 20;

enum Source {
    Memory(Vec<u8>),
    Tensor(Tensor),
    File { map: Mmap, file: File, path: PathBuf, stamp: (u64, Option<SystemTime>) },
}

/// A range of immutable bytes that is cheap to clone and slice. It has no particular alignment.
#[derive(Clone)]
pub struct SharedBytes {
    source: Arc<Source>,
    range: ops::Range<usize>,
}

fn stamp(file: &File) -> io::Result<(u64, Option<SystemTime>)> {
    file.metadata().map(|metadata| (metadata.len(), metadata.modified().ok()))
}

impl SharedBytes {
    fn whole(source: Source) -> Self {
        let range = 0..source.bytes().len();
        Self { source: Arc::new(source), range }
    }

    /// The contents of a file. A large file is mapped, and must not be rewritten in place while it is read;
    /// deleting it or renaming another over it is fine. See [`verify`](Self::verify).
    pub fn from_file(path: &Path) -> Result<Self, Error> {
        Self::open(path).map_err(|cause| Error::Read { path: path.to_owned(), cause })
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
        let mut file = File::open(path)?;
        let stamp = stamp(&file)?;
        if stamp.0 < SMALLEST_MAPPED_FILE {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            return Ok(bytes.into());
        }
        // SAFETY: the mapping is read-only, and any bytes are valid. Another process can still rewrite the file, as
        // with every mapping; readers call `verify` first, and copy what they keep using.
        let map = unsafe { Mmap::map(&file) }?;
        Ok(Self::whole(Source::File { map, file, path: path.to_owned(), stamp }))
    }

    /// A part of these bytes, or `None` if `range` does not lie within them.
    pub fn slice(&self, range: ops::Range<usize>) -> Option<Self> {
        self.get(range.clone())?;
        Some(Self { source: self.source.clone(), range: self.range.start + range.start..self.range.start + range.end })
    }

    /// Shares `part` if it is a slice of these very bytes.
    pub fn share(&self, part: &[u8]) -> Option<Self> {
        let start = part.as_ptr().addr().checked_sub(self.as_ptr().addr())?;
        self.slice(start..start.checked_add(part.len())?)
    }

    /// Whether the bytes lie in a mapped file.
    pub fn is_mapped(&self) -> bool {
        matches!(*self.source, Source::File { .. })
    }

    /// Fails if the bytes lie in a file that has been changed since it was mapped.
    pub fn verify(&self) -> Result<(), Error> {
        match &*self.source {
            Source::File { file, path, stamp: mapped, .. } if stamp(file).is_ok_and(|now| now != *mapped) => {
                Err(Error::FileChanged(path.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Takes mapped bytes out of this process's resident memory. They stay readable.
    pub fn release(&self) {
        #[cfg(unix)]
        if let Source::File { map, .. } = &*self.source {
            // A fault maps its neighbours too, up to a huge page of them.
            const NEIGHBOURS: usize = 2 << 20;
            let start = self.range.start.saturating_sub(NEIGHBOURS);
            let end = (self.range.end + NEIGHBOURS).min(map.len());
            // SAFETY: pages of a read-only file mapping come back from the file with the same contents.
            let _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start) };
        }
    }
}

impl Source {
    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Memory(bytes) => bytes,
            Self::Tensor(tensor) => tensor.bytes(),
            Self::File { map, .. } => map,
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
        &self.source.bytes()[self.range.clone()]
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
