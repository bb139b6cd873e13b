//! The differences between two programs, for people.

use std::{collections::HashMap, fmt};

use crate::{Binding, BindingKind, Instruction, Program, Source, Value, labels::label_of, print::Listed, printable};

/// Unchanged lines shown on each side of a change.
const CONTEXT: usize = 2;

/// What [`Program::diff`] found. It prints one step to a line: `-` removed, `+` added, and `~` changed in a way that
/// the line does not show, such as in a weight's values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diff {
    lines: Vec<(char, String)>,
}

enum Detail<'a> {
    Binding(&'a Binding),
    Instruction(&'a Instruction),
    None,
}

impl Detail<'_> {
    fn difference(&self, other: &Self) -> Option<&'static str> {
        match (self, other) {
            (Self::Binding(a), Self::Binding(b)) if a.kind != b.kind => Some("stored tensor"),
            (Self::Binding(a), Self::Binding(b)) if a.metadata != b.metadata => Some("provenance"),
            (Self::Instruction(a), Self::Instruction(b)) if a.op != b.op => Some("values, settings or body"),
            (Self::Instruction(a), Self::Instruction(b)) if a.origin != b.origin => Some("origin"),
            _ => None,
        }
    }
}

impl Program {
    /// What changes from this program to `other`.
    pub fn diff(&self, other: &Self) -> Diff {
        let (old, new) = (self.listing(), other.listing());
        // Each line defines its own label, so lines are all but unique, and no search for a best match is needed.
        let [in_old, in_new] = [&old, &new].map(|lines| {
            lines.iter().enumerate().map(|(index, (text, _))| (&**text, index)).collect::<HashMap<_, _>>()
        });
        let (mut i, mut j, mut lines) = (0, 0, Vec::new());
        while i < old.len() || j < new.len() {
            let wait_in_new = old.get(i).map(|(text, _)| in_new.get(&**text).and_then(|at| at.checked_sub(j)));
            let wait_in_old = new.get(j).map(|(text, _)| in_old.get(&**text).and_then(|at| at.checked_sub(i)));
            let removed = match (wait_in_new, wait_in_old) {
                (Some(_), Some(_)) if old[i].0 == new[j].0 => {
                    lines.push(match old[i].1.difference(&new[j].1) {
                        Some(what) => ('~', format!("{}  (other {what})", old[i].0)),
                        None => (' ', old[i].0.clone()),
                    });
                    (i, j) = (i + 1, j + 1);
                    continue;
                }
                // Of two lines that both come back, the one that moved further is the one that moved.
                (Some(Some(ours)), Some(Some(theirs))) => ours > theirs,
                (Some(None), _) | (_, None) => true,
                _ => false,
            };
            lines.push(if removed { ('-', old[i].0.clone()) } else { ('+', new[j].0.clone()) });
            *if removed { &mut i } else { &mut j } += 1;
        }
        Diff { lines }
    }

    fn listing(&self) -> Vec<(String, Detail<'_>)> {
        let labels = self.labels();
        let label = |value: &Value| printable(&labels[value.index()]);
        let declared = |value: &Value| format!("{}: {}", label(value), self.type_of(*value));
        let step = |step| match step {
            Source::Binding(index) => {
                let binding = &self.bindings[index];
                let kind = if binding.kind == BindingKind::Input { "input" } else { "bank" };
                (format!("{kind} {}", declared(&binding.value)), Detail::Binding(binding))
            }
            Source::Instruction(index) => {
                let instruction @ Instruction { op, operands, results, .. } = &self.instructions[index];
                let results: Vec<_> = results.iter().map(declared).collect();
                let operands: Vec<_> = operands.iter().map(label).collect();
                (format!("{} = {op}({})", Listed(&results), Listed(&operands)), Detail::Instruction(instruction))
            }
        };
        let notes = self.metadata.iter().map(|(key, note)| format!("metadata {key:?} = {note:?}"));
        let aliases = self.names().filter(|(name, value)| labels[value.index()] != label_of(name));
        let aliases = aliases.map(|(name, value)| format!("alias {} = {}", printable(name), label(&value)));
        let outputs = self.outputs.iter().map(|out| format!("output {} = {}", printable(&out.name), label(&out.value)));
        let others = aliases.chain(outputs).chain(notes).map(|text| (text, Detail::None));
        self.steps().into_iter().map(step).chain(others).collect()
    }
}

impl Diff {
    /// Whether the programs are the same.
    pub fn is_empty(&self) -> bool {
        self.lines.iter().all(|&(sign, _)| sign == ' ')
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut last_shown = None;
        for (index, (sign, text)) in self.lines.iter().enumerate() {
            let nearby = &self.lines[index.saturating_sub(CONTEXT)..self.lines.len().min(index + CONTEXT + 1)];
            if nearby.iter().any(|&(sign, _)| sign != ' ') {
                if last_shown.replace(index).is_some_and(|last| last + 1 < index) {
                    writeln!(f, "  ...")?;
                }
                writeln!(f, "{sign} {text}")?;
            }
        }
        Ok(())
    }
}
