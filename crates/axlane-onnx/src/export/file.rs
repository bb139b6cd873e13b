//! Encoding a model, and replacing its files.

use std::{
    io::{self, Write},
    path::Path,
};

use axlane_tensor::{SharedBytes, files::Output};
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

    fn write_to(&self, file: &mut dyn Write) -> io::Result<()> {
        self.0.iter().try_for_each(|(own, borrowed)| file.write_all(own).and_then(|()| file.write_all(borrowed)))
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
    whole.write_to(&mut bytes).map_err(axlane_ir::Error::new)?;
    Ok(bytes)
}

/// New data takes a name that is free, so replacing the model's own file is the commit.
pub(super) fn save(model: &Model, path: &Path, external_data: bool) -> Result<()> {
    let output = Output::model(path).map_err(axlane_ir::Error::new)?;
    let replaced = output.file().and_then(own_data_files).unwrap_or_default();
    let ([mut main, _], mut data) = (encode(model, None), None);
    if external_data || main.len() > MAX_BYTES {
        let Some(target) = output.file() else { bail!("a model with external data must be a regular file") };
        let Some(name) = target.file_name().and_then(|name| name.to_str()) else {
            bail!("the name of a model with external data must be Unicode");
        };
        // Loaded through a link, the model would first look beside that.
        let is_free = |name: &String| [target, path].iter().all(|x| x.with_file_name(name).symlink_metadata().is_err());
        let location = data_names(name).find(is_free).ok_or_else(|| failure!("no name is free for its data"))?;
        let [nodes, weights] = encode(model, Some(&location));
        ensure!(nodes.len() <= MAX_BYTES, "its nodes alone are past protobuf's 2 GiB");
        (main, data) = (nodes, (!weights.0.is_empty()).then_some((location, weights)));
    }
    replace(&output, &main, data.as_ref(), &replaced).map_err(axlane_ir::Error::new)
}

/// `old_data` is that of the model which is replaced.
fn replace(output: &Output, main: &Pieces, data: Option<&(String, Pieces)>, old_data: &[String]) -> io::Result<()> {
    // One that another loaded model needs is refused here, and so stays.
    let unused: Vec<_> = old_data.iter().filter_map(|name| output.part(name).ok()).collect();
    let staged = output.stage(&|file| main.write_to(file))?;
    let mut written = None;
    if let Some((location, pieces)) = data {
        let old = output.file().zip(old_data.first()).map(|(model, name)| model.with_file_name(name));
        let part = old.iter().fold(output.part(location)?, |part, old| part.like(old));
        part.write(&|file| pieces.write_to(file))?;
        written = Some(part);
    }
    let committed = staged.commit();
    for file in if committed.is_ok() { &unused } else { written.as_slice() } {
        // What is left over only takes space.
        let _ = file.remove();
    }
    committed
}

fn data_names(model_name: &str) -> impl Iterator<Item = String> {
    [format!("{model_name}.data")].into_iter().chain((1..100).map(move |number| format!("{model_name}.{number}.data")))
}

/// The data files of the model that is now at `path`, if an export of ours wrote them.
fn own_data_files(path: &Path) -> Option<Vec<String>> {
    let name = path.file_name()?.to_str()?;
    let beside: Vec<_> = data_names(name).filter(|location| path.with_file_name(location).is_file()).collect();
    beside.first()?;
    let old: proto::Model = file::decode(&SharedBytes::from_file(path).ok()?, "model").ok()?;
    let weights = old.graph.filter(|_| old.producer_name == "axlane")?.initializer;
    let is_used = |location: &String| {
        weights.iter().any(|tensor| proto::notes(&tensor.external_data).get("location") == Some(location))
    };
    Some(beside.into_iter().filter(is_used).collect())
}
