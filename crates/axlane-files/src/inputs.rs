//! The files that no output may replace.
//!
//! The list is the process's, because what is saved, such as a profile or a result, knows nothing of the model.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

use crate::links::is_same_file;

#[derive(Debug)]
struct Input {
    file: PathBuf,
    /// The model that the file is, or is a part of.
    model: Option<PathBuf>,
}

struct Inputs {
    protected: Vec<Weak<Input>>,
    /// `Some` once protections last until the process ends.
    kept: Option<Vec<Arc<Input>>>,
}

fn inputs() -> MutexGuard<'static, Inputs> {
    static INPUTS: Mutex<Inputs> = Mutex::new(Inputs { protected: Vec::new(), kept: None });
    INPUTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While this lives, an [`Output`](crate::Output) refuses to replace a file.
#[derive(Debug)]
pub struct Protection {
    _input: Arc<Input>,
}

/// Protects a file from every output.
pub fn protect(file: &Path) -> Protection {
    add(file, None)
}

/// Protects a model's file from every output but [another model](crate::Output::model).
pub fn protect_model(model: &Path) -> Protection {
    add(model, Some(model))
}

/// Protects a model and a file that it needs, such as its weights. Only a model saved in its place replaces either.
pub fn protect_part(file: &Path, model: &Path) -> Protection {
    add(file, Some(model))
}

/// Makes every later protection last until the process ends. For a command, whose outputs follow all its inputs.
pub fn protect_until_exit() {
    inputs().kept.get_or_insert_default();
}

fn add(file: &Path, model: Option<&Path>) -> Protection {
    let fixed = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let input = Arc::new(Input { file: fixed(file), model: model.map(fixed) });
    let mut inputs = inputs();
    inputs.protected.retain(|input| input.strong_count() > 0);
    inputs.protected.push(Arc::downgrade(&input));
    inputs.kept.iter_mut().for_each(|kept| kept.push(input.clone()));
    Protection { _input: input }
}

/// Fails if `target` is protected, other than as a file of `saved_model`.
pub(crate) fn check(target: &Path, saved_model: Option<&Path>) -> io::Result<()> {
    if !target.is_file() {
        return Ok(());
    }
    let same = |a: &Path, b: &Path| a == b || is_same_file(a.metadata(), b.metadata());
    let protected: Vec<_> = inputs().protected.iter().filter_map(Weak::upgrade).collect();
    for Input { file, model } in protected.iter().map(Arc::as_ref) {
        let problem = match model {
            Some(model) if saved_model.is_some_and(|saved| same(saved, model)) => continue,
            Some(model) if same(target, model) => format!("the model {}", model.display()),
            Some(model) if same(target, file) => format!("the weights of {}", model.display()),
            None if same(target, file) => format!("the input {}", file.display()),
            _ => continue,
        };
        return Err(io::Error::other(format!("that would destroy {problem}; choose another name")));
    }
    Ok(())
}
