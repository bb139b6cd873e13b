//! Why a model could not be imported or exported.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use axlane_ir::{Origin, printable};

/// A message stops after this many. [`Error::problems`] has them all.
const SHOWN_PROBLEMS: usize = 1000;

/// A failed import or export, with everything that stood in its way.
#[derive(Clone, Debug)]
pub struct Error {
    /// What was being done, and to which file.
    path: Option<(&'static str, PathBuf)>,
    problems: Vec<Problem>,
}

/// One reason for a failure.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Problem {
    /// The node at fault, if one is. Nodes that only depend on it have no entry of their own.
    pub node: Option<Origin>,
    /// What is wrong or unsupported.
    pub cause: String,
}

impl Error {
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self::listing(vec![Problem { node: None, cause: cause.to_string() }])
    }

    pub(crate) fn listing(problems: Vec<Problem>) -> Self {
        Self { path: None, problems }
    }

    pub(crate) fn in_file(self, path: &Path) -> Self {
        Self { path: Some(("load", path.to_owned())), ..self }
    }

    pub(crate) fn while_saving(self, path: &Path) -> Self {
        Self { path: Some(("save", path.to_owned())), ..self }
    }

    /// The reasons, in the order of the file. There is at least one.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(node) = &self.node {
            write!(f, "{node}: ")?;
        }
        write!(f, "{}", printable(&self.cause))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((action, path)) = &self.path {
            write!(f, "cannot {action} {}: ", path.display())?;
        }
        match &self.problems[..] {
            [only] => only.fmt(f),
            all => {
                write!(f, "the model has {} problems:", all.len())?;
                all.iter().take(SHOWN_PROBLEMS).try_for_each(|problem| write!(f, "\n  {problem}"))?;
                if all.len() > SHOWN_PROBLEMS {
                    write!(f, "\n  and {} more", all.len() - SHOWN_PROBLEMS)?;
                }
                Ok(())
            }
        }
    }
}

impl std::error::Error for Error {}

/// Inside the crate, a failure is one sentence.
pub(crate) type Result<T> = std::result::Result<T, axlane_ir::Error>;

macro_rules! failure {
    ($($message:tt)*) => { axlane_ir::Error::new(format_args!($($message)*)) };
}

macro_rules! bail {
    ($($message:tt)*) => { return Err(failure!($($message)*)) };
}

macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => { if !$condition { bail!($($message)*); } };
}
