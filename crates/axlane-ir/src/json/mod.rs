//! The saved format: JSON with one step to a line, and the weights in a safetensors file beside it.

mod fields;
mod files;
#[doc(hidden)]
pub mod node;
mod ops;
mod read;
mod tensors;
mod weights;
mod write;

use std::path::Path;

use axlane_tensor::{SharedBytes, files::protect_model};

use crate::{Program, error::Result, printable};

const FORMAT: &str = "axlane";
const VERSION: u64 = 2;

/// How deeply lists, objects and bodies may nest, which bounds the stack.
const MAX_DEPTH: usize = 128;

impl Program {
    /// Writes the program to `path`, and its stored tensors, if it has any, to `NAME.weights.safetensors` beside it.
    /// If that name is another file's, they take the first free one from `NAME.1.weights.safetensors` on.
    ///
    /// If the process dies meanwhile, `path` loads as the old program or as the new one. It may be the file that
    /// this program was loaded from.
    ///
    /// ```
    /// # use axlane_ir::{Assembler, Program, UnaryFn};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("program.json");
    /// let mut asm = Assembler::new();
    /// let x = asm.input("x", "f32[N]".parse()?)?;
    /// let y = asm.unary(UnaryFn::Abs, x)?;
    /// asm.output("y", y)?;
    /// let program = asm.finish();
    ///
    /// program.save(&path)?;
    /// assert_eq!(Program::load(&path)?, program);
    /// # Ok::<(), axlane_ir::Error>(())
    /// ```
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::save(self, path.as_ref()).map_err(|error| error.at(format_args!("cannot save {}", shown(path.as_ref()))))
    }

    /// Reads and checks a saved program, and its weights against their digest. Large weights are mapped, not copied.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = SharedBytes::from_file(path)?;
        text.hold(protect_model(path));
        read::document(&text, Some(path)).map_err(|error| error.at(shown(path)))
    }

    /// The saved form as one text, with every tensor written out in it.
    pub fn to_json(&self) -> Result<String> {
        write::document(self, None).map(|(text, _)| text)
    }

    /// Reads and checks a saved program that has no weights file.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        read::document(json, None)
    }

    /// Whether a file claims to be a saved program, of any version. Reads only as far as its `format` key.
    pub fn is_json(contents: &[u8]) -> bool {
        node::format_of(contents).is_some_and(|format| format == FORMAT)
    }
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}
