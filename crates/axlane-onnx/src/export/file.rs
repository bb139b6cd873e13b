//! Encoding a model, and replacing its files.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use axlane_tensor::{SharedBytes, atomic};
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint},
};

use super::{model::Model, writer::text};
use crate::{
    error::Result,
    file::{self, proto},
};

/// Protobuf's readers refuse a longer message.
const MAX_BYTES: usize = i32::MAX as usize;
/// Smaller weights stay in the model, where shape inference can read them.
const MIN_EXTERNAL_BYTES: usize = 1024;
/// The standard asks for offsets that can be mapped.
const PAGE: usize = 4096;

/// A file as runs of encoded bytes, each followed by bytes that are borrowed.
#[derive(Default)]
struct Pieces<'a>(Vec<(Vec<u8>, &'a [u8])>);

impl Pieces<'_> {
    fn len(&self) -> usize {
        self.0.iter().map(|(own, borrowed)| own.len() + borrowed.len()).sum()
    }

    fn write_to(&self, file: &mut dyn Write, model: &Model) -> io::Result<()> {
        // A mapped file that changed under us is reported before its pages can fault, and before the commit.
        let verify = || model.weights.iter().try_for_each(|(_, stored)| stored.verify());
        verify().map_err(io::Error::other)?;
        self.0.iter().try_for_each(|(own, borrowed)| file.write_all(own).and_then(|()| file.write_all(borrowed)))?;
        verify().map_err(io::Error::other)
    }
}

/// `bytes`, then the start of a field that holds `length` bytes.
fn opening(mut bytes: Vec<u8>, tag: u32, length: usize) -> Vec<u8> {
    encode_key(tag, WireType::LengthDelimited, &mut bytes);
    encode_varint(length as u64, &mut bytes);
    bytes
}

/// The model's file, and its data file, which is empty unless it has a `location`.
fn encode<'a>(model: &'a Model, location: Option<&str>) -> [Pieces<'a>; 2] {
    const GRAPH: u32 = 7;
    const INITIALIZER: u32 = 5;
    const RAW_DATA: u32 = 9;
    let (mut graph, mut data, mut end) = (Pieces(vec![(model.graph.encode_to_vec(), &[])]), Pieces::default(), 0usize);
    for (header, stored) in &model.weights {
        let bytes: &[u8] = stored;
        let (header, inline) = match location.filter(|_| bytes.len() >= MIN_EXTERNAL_BYTES) {
            Some(location) => {
                let offset = end.next_multiple_of(PAGE);
                data.0.push((vec![0; offset - end], bytes));
                end = offset + bytes.len();
                let place =
                    [("location", location), ("offset", &offset.to_string()), ("length", &bytes.len().to_string())]
                        .map(|(key, value)| proto::Entry { key: text(key), value: text(value) });
                let header = proto::Tensor { external_data: place.into(), data_location: 1, ..header.clone() };
                (header.encode_to_vec(), &[][..])
            }
            None => (opening(header.encode_to_vec(), RAW_DATA, bytes.len()), bytes),
        };
        graph.0.push(([opening(Vec::new(), INITIALIZER, header.len() + inline.len()), header].concat(), inline));
    }
    let header = opening(model.header.encode_to_vec(), GRAPH, graph.len());
    graph.0.insert(0, (header, &[]));
    [graph, data]
}

pub(super) fn to_bytes(model: &Model) -> Result<Vec<u8>> {
    let [whole, _] = encode(model, None);
    ensure!(whole.len() <= MAX_BYTES, "the model is past protobuf's 2 GiB, so it must be saved to a path");
    let mut bytes = Vec::with_capacity(whole.len());
    whole.write_to(&mut bytes, model).map_err(axlane_ir::Error::new)?;
    Ok(bytes)
}

/// New data takes a name that is free, so replacing the model's own file is the commit.
pub(super) fn save(model: &Model, path: &Path, external_data: bool) -> Result<()> {
    let [mut main, mut data] = encode(model, None);
    let (mut data_path, replaced) = (None, own_data_files(path));
    if external_data || main.len() > MAX_BYTES {
        ensure!(path.is_file() || !path.exists(), "a model with external data must be a regular file");
        let Some(name) = path.file_name().and_then(|name| name.to_str()) else {
            bail!("the name of a model with external data must be Unicode");
        };
        let is_free = |location: &String| fs::symlink_metadata(path.with_file_name(location)).is_err();
        let location = data_names(name).find(is_free).ok_or_else(|| failure!("no name is free for its data"))?;
        [main, data] = encode(model, Some(&location));
        ensure!(main.len() <= MAX_BYTES, "its nodes alone are past protobuf's 2 GiB");
        data_path = (!data.0.is_empty()).then(|| path.with_file_name(location));
    }
    let write = |path: &Path, pieces: &Pieces| {
        atomic::write(path, &|file| pieces.write_to(file, model)).map_err(|error| match error {
            axlane_tensor::Error::Write { cause, .. } => axlane_ir::Error::new(cause),
            other => other.into(),
        })
    };
    data_path.iter().try_for_each(|data_path| write(data_path, &data))?;
    let saved = write(path, &main);
    let unused = if saved.is_ok() { replaced } else { Vec::from_iter(data_path.clone()) };
    for file in unused.iter().filter(|&file| saved.is_err() || Some(file) != data_path.as_ref()) {
        // What is left over only takes space.
        let _ = fs::remove_file(file);
    }
    saved
}

fn data_names(model_name: &str) -> impl Iterator<Item = String> {
    [format!("{model_name}.data")].into_iter().chain((1..100).map(move |number| format!("{model_name}.{number}.data")))
}

/// The data files of the model that is now at `path`, if an export of ours wrote them.
fn own_data_files(path: &Path) -> Vec<std::path::PathBuf> {
    let find = || {
        let name = path.file_name()?.to_str().filter(|_| path.is_file())?;
        let beside: Vec<_> = data_names(name).filter(|location| path.with_file_name(location).is_file()).collect();
        beside.first()?;
        let old: proto::Model = file::decode(&SharedBytes::from_file(path).ok()?, "model").ok()?;
        let weights = old.graph.filter(|_| old.producer_name == "axlane")?.initializer;
        let is_used = |location: &String| {
            weights.iter().any(|tensor| proto::notes(&tensor.external_data).get("location") == Some(location))
        };
        Some(beside.into_iter().filter(is_used).map(|location| path.with_file_name(location)).collect())
    };
    find().unwrap_or_default()
}
