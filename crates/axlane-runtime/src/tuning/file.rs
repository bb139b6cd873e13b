//! The tuning file: the winner for each processor, SIMD level, thread count and shape.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use axlane_conv::{Algorithm, Geometry, Winograd};
use axlane_ir::printable;
use axlane_simd::Isa;
use axlane_tensor::files::Output;
use serde::{Deserialize, Serialize};

use super::{Choice, Work, host};
use crate::{Error, context::Context};

const FORMAT: &str = "axlane-tuning";
/// Version 2 adds records for convolutions of bytes.
const VERSION: u64 = 2;
/// Far beyond any tuning file, so that naming a model by mistake does not read it whole.
const MOST_BYTES: u64 = 64 << 20;

/// All that a measurement depends on but the layer's sizes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Machine {
    cpu: String,
    simd: String,
    threads: usize,
    winograd: Winograd,
}

impl Machine {
    pub(super) fn of(context: &Context, winograd: Winograd) -> Self {
        static CPU: once_cell::sync::Lazy<String> = once_cell::sync::Lazy::new(host::cpu_name);
        Self { cpu: CPU.clone(), simd: context.isa.level().name().into(), threads: context.pool.threads(), winograd }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    machine: Machine,
    geometry: Geometry,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    bytes: bool,
    /// Empty where nothing beat the default.
    choice: Choice,
}

impl Record {
    fn work(&self) -> Work {
        Work { geometry: self.geometry, bytes: self.bytes }
    }

    fn check(&self) -> Result<(), String> {
        let candidates = if self.bytes { Algorithm::integer_candidates } else { Algorithm::candidates };
        let legal = candidates(&self.geometry, Isa::SCALAR, self.machine.winograd).map_err(|e| e.to_string())?;
        match self.choice {
            Choice { algorithm: Some(algorithm), .. } if !legal.contains(&algorithm) => {
                Err(format!("{algorithm} cannot compute its layer"))
            }
            Choice { tiling: Some(tiling), .. } if tiling.pixels == 0 || tiling.channels == 0 => {
                Err("its blocks are empty".into())
            }
            _ => Ok(()),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Document<Records> {
    format: String,
    version: u64,
    records: Option<Records>,
}

enum Unusable {
    Unreadable(io::Error),
    Content(String),
}

/// Measured choices, for any number of machines and shapes. A session uses those that match it exactly.
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    records: Vec<Record>,
    path: Option<PathBuf>,
    problem: Option<String>,
}

impl Tuning {
    /// Reads a tuning file. One that is missing, damaged or of another version gives no records, and a
    /// [warning](crate::Session::tuning_warning).
    pub fn open(path: impl AsRef<Path>) -> Self {
        let (records, problem) = match read(path.as_ref()) {
            Ok(records) => (records, None),
            Err(Unusable::Unreadable(cause)) => (Vec::new(), Some(format!("cannot be read: {cause}"))),
            Err(Unusable::Content(problem)) => (Vec::new(), Some(problem)),
        };
        Self { records, path: Some(path.as_ref().to_owned()), problem }
    }

    /// Adds these records to a file, atomically, keeping those that it has for other keys.
    ///
    /// A file that is damaged or of another version is first copied to `PATH.bak`, and the result is a warning that says so.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<Option<String>, Error> {
        let path = path.as_ref();
        let failed = |cause: io::Error| Error::Tuning(format!("cannot update the tuning file {path:?}: {cause}"));
        let output = Output::new(path).map_err(failed)?;
        let (records, warning) = match output.file().map_or(Ok(Vec::new()), read) {
            Ok(records) => (records, None),
            Err(Unusable::Unreadable(cause)) if cause.kind() == io::ErrorKind::NotFound => (Vec::new(), None),
            Err(Unusable::Unreadable(cause)) => return Err(failed(cause)),
            Err(Unusable::Content(problem)) => {
                let copy = back_up(path).map_err(failed)?;
                (Vec::new(), Some(format!("the tuning file {path:?} {problem}; its old content is now in {copy:?}")))
            }
        };
        let mut merged = Self { records, ..Self::default() };
        self.records.iter().for_each(|record| merged.insert(record.machine.clone(), record.work(), record.choice));
        let version = if merged.records.iter().any(|record| record.bytes) { VERSION } else { 1 };
        let document = Document { format: FORMAT.into(), version, records: Some(merged.records) };
        let fill =
            |file: &mut dyn io::Write| serde_json::to_writer_pretty(&mut *file, &document).map(|()| writeln!(file))?;
        output.write(&fill).map_err(failed)?;
        Ok(warning)
    }

    pub(super) fn insert(&mut self, machine: Machine, work: Work, choice: Choice) {
        match self.records.iter_mut().find(|record| record.machine == machine && record.work() == work) {
            Some(record) => record.choice = choice,
            None => self.records.push(Record { machine, geometry: work.geometry, bytes: work.bytes, choice }),
        }
    }

    pub(super) fn find(&self, machine: &Machine, work: Work) -> Option<Choice> {
        let record = self.records.iter().find(|record| record.work() == work && record.machine == *machine)?;
        (record.choice != Choice::default()).then_some(record.choice)
    }

    pub(super) fn warning(&self, machine: &Machine) -> Option<String> {
        let Machine { cpu, simd, threads, winograd } = machine;
        let problem = self.problem.clone().or_else(|| {
            let winograd = if *winograd == Winograd::On { "on" } else { "off" };
            let stale = self.records.iter().all(|record| record.machine != *machine);
            stale.then(|| {
                format!("has no records for {cpu:?} with simd {simd}, threads {threads} and Winograd {winograd}")
            })
        })?;
        let name = self.path.as_ref().map_or("the tuning".into(), |path| format!("the tuning file {path:?}"));
        Some(format!("{name} {problem}; using the defaults"))
    }
}

fn read(path: &Path) -> Result<Vec<Record>, Unusable> {
    let metadata = fs::metadata(path).map_err(Unusable::Unreadable)?;
    if !metadata.is_file() || metadata.len() > MOST_BYTES {
        return Err(Unusable::Unreadable(io::Error::other("it is not a regular file of at most 64 MB")));
    }
    let bytes = fs::read(path).map_err(Unusable::Unreadable)?;
    let damaged = |cause: String| Unusable::Content(format!("is damaged: {}", printable(&cause)));
    let text = axlane_files::text::decode(&bytes).map_err(|cause| damaged(cause.to_string()))?;
    let bytes = text.as_bytes();
    // The records of another version may have any form.
    let header: Document<serde::de::IgnoredAny> = serde_json::from_slice(bytes).map_err(|e| damaged(e.to_string()))?;
    if header.format != FORMAT {
        return Err(Unusable::Content(format!("has the format {:?}, not {FORMAT:?}", header.format)));
    } else if !(1..=VERSION).contains(&header.version) {
        return Err(Unusable::Content(format!("has version {}, and this build reads 1 to {VERSION}", header.version)));
    }
    let document: Document<Vec<Record>> = serde_json::from_slice(bytes).map_err(|e| damaged(e.to_string()))?;
    let records = document.records.ok_or_else(|| damaged("it has no list of records".into()))?;
    for (index, record) in records.iter().enumerate() {
        record.check().map_err(|cause| damaged(format!("record {index}: {cause}")))?;
    }
    Ok(records)
}

/// Copies a file to the first free name of `PATH.bak`, `PATH.bak.bak` and so on.
fn back_up(path: &Path) -> io::Result<PathBuf> {
    let mut copy = path.to_owned();
    while copy.symlink_metadata().is_ok() {
        copy.as_mut_os_string().push(".bak");
    }
    Output::new(&copy)?.like(path).write(&|file| io::copy(&mut fs::File::open(path)?, file).map(drop))?;
    Ok(copy)
}
