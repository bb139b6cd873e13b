//! The public face: a checked `program.json`, and the files that hold one.

use std::{
    io,
    path::{Path, PathBuf},
};

use axlane_files::text::decode_lossily;
use axlane_ir::{Constant, Error, Program, printable};
use axlane_tensor::{
    SharedBytes,
    files::{self, Output},
    safetensors,
};

use crate::{Result, document::Document, export, import, notes, read, references};

/// Marks a banks file as ours, so that no other file of that name is read, replaced or removed.
const MARK: (&str, &str) = ("axlane.arti_banks", "1");

/// A valid ARTI program, with the tensors of those of its banks that have one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Formula {
    pub(crate) document: Document,
    pub(crate) banks: Vec<(String, Constant)>,
    pub(crate) renamed: Vec<(String, String)>,
}

impl Formula {
    /// Reads and checks the text of a `program.json`.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        Ok(Self { document: read::document(json)?, banks: Vec::new(), renamed: Vec::new() })
    }

    /// Reads and checks a file, with the [banks file](Self::banks_path) beside it if there is one.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let (text, banks_path) = (SharedBytes::from_file(path)?, Self::banks_path(path));
        text.hold(files::protect_model(path));
        let mut formula = Self::from_json(&text).map_err(|error| error.at(shown(path)))?;
        if let Some(file) = open_banks(&banks_path, safetensors::File::open)? {
            file.hold(files::protect_part(&banks_path, path));
            let names = file.names();
            for bank in formula.document.bindings.iter().filter(|binding| binding.bank.is_some()) {
                if names.binary_search(&bank.name).is_ok() {
                    formula.banks.push((bank.name.clone(), file.tensor(&bank.name)?));
                }
            }
        }
        Ok(formula)
    }

    /// `program` in ARTI's terms: as it was read if it is an unedited import, and otherwise in canonical form.
    ///
    /// Literals become banks. Fails, naming the instruction, if the format cannot express one.
    pub fn from_program(program: &Program) -> Result<Self> {
        export::formula(program).map_err(|error| error.at("the program cannot be written for ARTI"))
    }

    /// The program, whose outputs are `output_0`, `output_1` and so on.
    pub fn to_program(&self) -> Result<Program> {
        import::program(&self.document, &self.banks)
    }

    /// The text of the `program.json`, which holds no tensors.
    pub fn to_json(&self) -> String {
        self.document.to_json().indented()
    }

    /// ARTI's fingerprint of the program: 64 hexadecimal digits.
    pub fn fingerprint(&self) -> String {
        references::sha256(&self.document.to_json().compact())
    }

    /// The tensors to bind to banks, by name: the stored weights, and what were literals.
    pub fn banks(&self) -> &[(String, Constant)] {
        &self.banks
    }

    /// The old and the new name of each binding whose name ARTI would refuse.
    pub fn renamed(&self) -> &[(String, String)] {
        &self.renamed
    }

    /// Where the banks' tensors lie for a program at `path`: `NAME.banks.safetensors`, for `NAME.json`.
    pub fn banks_path(path: impl AsRef<Path>) -> PathBuf {
        let path = files::target_of(path.as_ref()).unwrap_or_else(|_| path.as_ref().to_owned());
        let is_json = path.extension().is_some_and(|extension| extension == "json");
        if is_json { path.with_extension("banks.safetensors") } else { path.with_added_extension("banks.safetensors") }
    }

    /// Writes the program to `path`, and its [`banks`](Self::banks), if it has any, to [their file](Self::banks_path).
    ///
    /// Both are complete before either replaces an old file. Without banks, an old banks file is removed.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.write(path).map_err(|error| Error::new(error).at(format_args!("cannot save {}", shown(path))))
    }

    fn write(&self, path: &Path) -> io::Result<()> {
        let output = Output::model(path)?;
        let stage_text = || output.stage(&|file| file.write_all(self.to_json().as_bytes()));
        let banks_path = Self::banks_path(path);
        let opened = open_banks(&banks_path, safetensors::File::open_ignoring_digest);
        if self.banks.is_empty() && !matches!(opened, Ok(Some(_))) {
            return stage_text()?.commit();
        }
        let banks = output.part(banks_path.file_name().unwrap_or_default())?;
        if matches!(opened, Ok(None)) && banks_path.exists() {
            return Err(io::Error::other(format!("{} is in the way of its banks", shown(&banks_path))));
        } else if let Some(twin) = output.file().and_then(twin_of) {
            let (twin, banks) = (shown(&twin), shown(&banks_path));
            return Err(io::Error::other(format!("it would share {banks} with {twin}; choose another name")));
        }
        let text = stage_text()?;
        if self.banks.is_empty() {
            banks.remove()?;
        } else {
            let tensors: Vec<_> = self.banks.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
            banks.write(&|file| safetensors::write_sealed(file, &tensors, &[MARK]))?;
        }
        text.commit()
    }
}

/// Another ARTI program with the same banks file: `p.json` for `p`, or the reverse.
fn twin_of(path: &Path) -> Option<PathBuf> {
    let twins = [path.with_extension(""), path.with_added_extension("json")];
    twins.into_iter().filter(|twin| files::target_of(twin).is_ok_and(|target| target != path)).find(|twin| {
        Formula::banks_path(twin) == Formula::banks_path(path)
            && SharedBytes::from_file(twin).is_ok_and(|contents| is_json(&contents))
    })
}

type Open = fn(&Path) -> std::result::Result<safetensors::File, axlane_tensor::Error>;

fn open_banks(path: &Path, open: Open) -> Result<Option<safetensors::File>> {
    let file = path.exists().then(|| open(path)).transpose()?;
    Ok(file.filter(|file| file.metadata(MARK.0) == Some(MARK.1)))
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

/// Reads a `program.json` as a program: [`Formula::load`], then [`Formula::to_program`].
pub fn load(path: impl AsRef<Path>) -> Result<Program> {
    Formula::load(&path)?.to_program().map_err(|error| error.at(shown(path.as_ref())))
}

/// Whether a file looks like an ARTI program of any version, even a broken one.
///
/// A program that was imported and then saved in axlane's own format does not.
pub fn is_json(contents: &[u8]) -> bool {
    let start = decode_lossily(&contents[..contents.len().min(4096)]);
    let mentions_arti = |text: &str| text.contains("\"schema_ref\"") && text.contains("formula-");
    start.trim_start().starts_with('{') && !Program::is_json(contents) && mentions_arti(&decode_lossily(contents))
}

/// Whether a program was read from ARTI, or is an edited copy of one that was.
pub fn is_imported(program: &Program) -> bool {
    notes::slots(program).is_some()
}
