//! A whole model's file, which may be split into shards.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use axlane_tensor::{Constant, Error, SharedBytes, files};

use crate::{
    Value,
    header::{self, Named},
};

/// The metadata and tensors of a file, or of all the shards of a split one. Versions 2 and 3 are read.
#[derive(Debug)]
pub struct File {
    path: PathBuf,
    metadata: Named<Value>,
    tensors: Named<Constant>,
}

impl File {
    /// Opens a file, or the first shard of a split one, whose other shards must lie beside it.
    ///
    /// No output may replace these files while their tensors are in use.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::from_bytes(SharedBytes::from_file(path)?, path)
    }

    /// As [`open`](Self::open), with the contents of `path` in hand.
    pub fn from_bytes(bytes: SharedBytes, path: &Path) -> Result<Self, Error> {
        let mut file = Self::shard(&bytes, path)?;
        let count = file.split("count")?.unwrap_or(1);
        if count <= 1 {
            return Ok(file);
        }
        if let Some(index @ 1..) = file.split("no")? {
            let number = index.saturating_add(1);
            return Err(file.refuse(format!("is shard {number} of {count}; name the first one")));
        }
        let names = shard_names(&path.file_name().unwrap_or_default().to_string_lossy());
        if names.len() != count {
            return Err(
                file.refuse(format!("is the first of {count} shards, so its name must end in {}", end(1, count)))
            );
        }
        let mut taken: HashSet<_> = file.tensors.iter().map(|(name, _)| name.clone()).collect();
        for (index, name) in names.iter().enumerate().skip(1) {
            let path = path.with_file_name(name);
            let shard = Self::shard(&SharedBytes::from_file(&path)?, &path)?;
            if (shard.split("no")?, shard.split("count")?) != (Some(index), Some(count)) {
                return Err(shard.refuse(format!("is not shard {} of {count}, as its name says", index + 1)));
            }
            if let Some((name, _)) = shard.tensors.iter().find(|(name, _)| !taken.insert(name.clone())) {
                return Err(shard.refuse(format!("holds {name:?}, and so does another shard")));
            }
            file.tensors.extend(shard.tensors);
        }
        match file.split("tensors.count")? {
            Some(expected) if expected != taken.len() => {
                Err(file.refuse(format!("claims {expected} tensors, but its shards hold {}", taken.len())))
            }
            _ => Ok(file),
        }
    }

    fn shard(bytes: &SharedBytes, path: &Path) -> Result<Self, Error> {
        bytes.hold(files::protect(path));
        let path = path.to_owned();
        match header::parse(bytes) {
            Ok((metadata, tensors)) => Ok(Self { path, metadata, tensors }),
            Err(problem) => Err(Error::Format { path, problem }),
        }
    }

    fn split(&self, key: &str) -> Result<Option<usize>, Error> {
        let key = format!("split.{key}");
        let count = |value: &Value| {
            value.as_usize().ok_or_else(|| self.refuse(format!("has {value} as `{key}`; expected a whole number")))
        };
        self.get(&key).map(count).transpose()
    }

    fn refuse(&self, problem: String) -> Error {
        Error::Format { path: self.path.clone(), problem }
    }

    /// Where the file, or its first shard, lies.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The keys and their values, in the file's order. Of a split file, they are the first shard's.
    pub fn metadata(&self) -> &[(String, Value)] {
        &self.metadata
    }

    /// The value of one key.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.metadata.iter().find(|entry| entry.0 == key).map(|entry| &entry.1)
    }

    /// The tensors and their names, in the file's order. Shapes have the outermost axis first.
    pub fn tensors(&self) -> &[(String, Constant)] {
        &self.tensors
    }
}

/// Whether a file is meant to be GGUF, going by its name or else by its first bytes.
pub fn is_gguf(path: &Path, start: &[u8]) -> bool {
    start.starts_with(&crate::MAGIC) || path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
}

/// The names of all the shards, given a first one's such as `a-00001-of-00003.gguf`. Any other name stands alone.
pub fn shard_names(first: &str) -> Vec<String> {
    let split = || {
        let count =
            first.strip_suffix(".gguf")?.rsplit_once("-of-")?.1.parse::<u16>().ok().filter(|&count| count > 0)?;
        let stem = first.strip_suffix(&end(1, count.into()))?;
        Some((1..=count).map(|number| format!("{stem}{}", end(number.into(), count.into()))).collect())
    };
    split().unwrap_or_else(|| vec![first.to_owned()])
}

fn end(number: usize, count: usize) -> String {
    format!("-{number:05}-of-{count:05}.gguf")
}
