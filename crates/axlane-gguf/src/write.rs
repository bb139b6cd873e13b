//! Writing a file, whose tensors are encoded a few rows at a time.

use std::{
    io::{self, Write},
    sync::Mutex,
};

use axlane_tensor::{Constant, Encoding};
use axlane_threads::Pool;

use crate::{DEFAULT_ALIGNMENT, MAGIC, Value, encode, types::ENCODINGS, value::put_text};

const VERSION: u32 = 3;

/// About how many values are encoded between two writes, and how many of them by one task.
const BATCH: usize = 1 << 20;
const TASK: usize = 1 << 13;

/// A tensor to write.
#[derive(Clone, Debug)]
pub struct Entry {
    name: String,
    /// Another name that its errors give.
    alias: Option<String>,
    values: Constant,
    encoding: Encoding,
    /// The row of `values` that each row of the file is, unless they are in order.
    order: Option<Vec<usize>>,
}

impl Entry {
    /// `values` as `encoding` will store them.
    ///
    /// # Panics
    /// Unless they are `f32`, in any encoding, with rows of whole blocks of `encoding`, which GGUF has.
    pub fn new(name: impl Into<String>, values: Constant, encoding: Encoding) -> Self {
        let entry = Self { name: name.into(), alias: None, values, encoding, order: None };
        assert!(entry.values.encoding().is_some(), "expected f32 values");
        assert!(!encoding.is_bare(), "GGUF has no type {encoding}");
        assert!(encoding.byte_count(entry.row_len()).is_some(), "expected rows of whole blocks");
        entry
    }

    /// Its errors also give this name, such as the one that the values had where they came from.
    #[must_use]
    pub fn known_as(self, alias: impl Into<String>) -> Self {
        Self { alias: Some(alias.into()), ..self }
    }

    /// Writes row `order[r]` as row `r`. Unlike [`Constant::with_rows_in`], it never makes a copy.
    ///
    /// # Panics
    /// Unless `order` names an existing row for every row.
    #[must_use]
    pub fn with_rows_in(self, order: Vec<usize>) -> Self {
        assert!(order.len() == self.rows() && order.iter().all(|&row| row < order.len()), "expected an order of rows");
        Self { order: Some(order), ..self }
    }

    /// How the file stores it.
    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    /// The number of its values.
    pub fn element_count(&self) -> usize {
        self.values.element_count()
    }

    /// Its size in the file.
    pub fn byte_count(&self) -> usize {
        self.rows() * self.row_bytes()
    }

    fn row_len(&self) -> usize {
        self.values.shape().last().map_or(1, |&len| len)
    }

    fn rows(&self) -> usize {
        self.element_count() / self.row_len().max(1)
    }

    fn row_bytes(&self) -> usize {
        self.row_len() / self.encoding.block_len() * self.encoding.block_bytes()
    }

    fn write(&self, file: &mut dyn Write, pool: &Pool, progress: &dyn Fn(usize)) -> io::Result<()> {
        let (row_len, row_bytes) = (self.row_len().max(1), self.row_bytes());
        let (batch_rows, task_rows) = (BATCH.div_ceil(row_len), TASK.div_ceil(row_len));
        let mut bytes = Vec::new();
        for first in (0..self.rows()).step_by(batch_rows) {
            let (rows, failures) = (batch_rows.min(self.rows() - first), Mutex::new(Vec::new()));
            bytes.resize(rows * row_bytes, 0);
            pool.for_each_chunk(&mut bytes, task_rows * row_bytes, |task, bytes| {
                let mut values = vec![0.0; row_len];
                for (row, bytes) in (first + task * task_rows..).zip(bytes.chunks_exact_mut(row_bytes)) {
                    let row = self.order.as_ref().map_or(row, |order| order[row]);
                    self.values.decode_row(row, 0, &mut values);
                    if let Err(cause) = encode(self.encoding, &values, bytes) {
                        return failures.lock().expect("no holder panics").push((row, cause));
                    }
                }
            });
            let failures = failures.into_inner().expect("no holder panics");
            if let Some((row, cause)) = failures.into_iter().min_by_key(|failure| failure.0) {
                let alias = self.alias.as_ref().map_or(String::new(), |alias| format!(" ({alias:?})"));
                let problem = format!("row {row} of {:?}{alias} cannot be encoded: {cause}", self.name);
                return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
            }
            self.values.release();
            file.write_all(&bytes)?;
            progress(rows * row_len);
        }
        pad(file, self.byte_count())
    }
}

/// Writes a whole file. `progress` hears how many values each write has added.
///
/// The bytes do not depend on the pool. `metadata` must leave `general.alignment` at its default.
///
/// ```
/// use axlane_gguf::{Entry, File, Value, tensor::{Encoding, Tensor}, threads::Pool};
///
/// let weight = Entry::new("weight", Tensor::from_slice(&[2, 32], &[0.5f32; 64])?.into(), Encoding::Q8_0);
/// let mut bytes = Vec::new();
/// axlane_gguf::write(&mut bytes, &[("answer".into(), Value::U32(42))], &[weight], Pool::serial(), &|_| {})?;
///
/// let file = File::from_bytes(bytes.into(), "example.gguf".as_ref())?;
/// assert_eq!(file.tensors()[0].1.encoding(), Some(Encoding::Q8_0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn write(
    file: &mut dyn Write,
    metadata: &[(String, Value)],
    tensors: &[Entry],
    pool: &Pool,
    progress: &dyn Fn(usize),
) -> io::Result<()> {
    let long = |count: usize| (count as u64).to_le_bytes();
    let mut header = [&MAGIC[..], &VERSION.to_le_bytes(), &long(tensors.len()), &long(metadata.len())].concat();
    for (key, value) in metadata {
        if key == "general.alignment" && value.as_usize() != Some(DEFAULT_ALIGNMENT) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("`{key}` must be {DEFAULT_ALIGNMENT}")));
        }
        put_text(&mut header, key);
        value.put(&mut header);
    }
    let mut offset = 0;
    for entry in tensors {
        let (shape, known) = (entry.values.shape(), ENCODINGS.iter().find(|known| known.1 == entry.encoding));
        let no_number = || io::Error::new(io::ErrorKind::InvalidInput, format!("GGUF has no {}", entry.encoding));
        put_text(&mut header, &entry.name);
        header.extend((shape.len() as u32).to_le_bytes());
        header.extend(shape.iter().rev().flat_map(|&size| long(size)));
        header.extend(known.ok_or_else(no_number)?.0.to_le_bytes());
        header.extend(long(offset));
        offset += entry.byte_count().next_multiple_of(DEFAULT_ALIGNMENT);
    }
    file.write_all(&header)?;
    pad(file, header.len())?;
    tensors.iter().try_for_each(|entry| entry.write(file, pool, progress))
}

fn pad(file: &mut dyn Write, written: usize) -> io::Result<()> {
    file.write_all(&[0; DEFAULT_ALIGNMENT][..written.next_multiple_of(DEFAULT_ALIGNMENT) - written])
}
