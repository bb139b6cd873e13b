//! The strings that a program's `i64` codes stand for.

use std::{collections::HashMap, sync::Arc};

use crate::{Assembler, Program};

/// Followed by a code, it is the key of that string in a program's metadata.
const NOTES: &str = "axlane.string.";

#[derive(Clone, Debug, Default)]
struct Table {
    strings: Vec<String>,
    codes: HashMap<String, usize>,
}

/// Numbers the strings at a program's [ports](crate::Port::has_strings). Inside the program, a string is its code.
///
/// A clone is cheap. Take one for each run, since a string that the model does not know gets a code of its own.
#[derive(Clone, Debug, Default)]
pub struct Vocabulary {
    own: Arc<Table>,
    added: Table,
}

impl Table {
    fn code(&mut self, string: &str) -> usize {
        self.codes.get(string).copied().unwrap_or_else(|| {
            self.codes.insert(string.to_owned(), self.strings.len());
            self.strings.push(string.to_owned());
            self.strings.len() - 1
        })
    }
}

impl Vocabulary {
    /// Codes count the distinct strings from 0.
    pub fn new<'a>(strings: impl IntoIterator<Item = &'a str>) -> Self {
        let mut own = Table::default();
        strings.into_iter().for_each(|string| _ = own.code(string));
        Self { own: own.into(), added: Table::default() }
    }

    /// The code of a string, which is added if it is new.
    pub fn code(&mut self, string: &str) -> i64 {
        self.own.codes.get(string).copied().unwrap_or_else(|| self.own.strings.len() + self.added.code(string)) as i64
    }

    /// The string of a code.
    pub fn string(&self, code: i64) -> Option<&str> {
        let code = usize::try_from(code).ok()?;
        self.own.strings.get(code).or_else(|| self.added.strings.get(code - self.own.strings.len())).map(String::as_str)
    }

    /// Each code's key and string, as metadata has them.
    pub fn notes(&self) -> impl Iterator<Item = (String, String)> {
        (0..).map_while(|code| Some((format!("{NOTES}{code}"), self.string(code)?.to_owned())))
    }
}

impl Assembler {
    /// Records the program's strings.
    pub fn set_vocabulary(&mut self, vocabulary: &Vocabulary) {
        self.metadata_mut().extend(vocabulary.notes());
    }
}

impl Program {
    /// The strings that its model holds.
    pub fn vocabulary(&self) -> Vocabulary {
        Vocabulary::new((0..).map_while(|code| self.metadata.get(&format!("{NOTES}{code}")).map(String::as_str)))
    }
}
