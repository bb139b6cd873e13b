//! A label for every value that does not depend on its position, so that an edit leaves the other labels alone.

use std::collections::{HashMap, HashSet};

use crate::{Instruction, Program, Value};

/// Starts the label of a value without a name. A name that starts with it has it doubled.
const MARK: char = '#';

/// The name that a label stands for, unless it was made up.
#[cfg(feature = "json")]
pub(crate) fn name_in(label: &str) -> Option<&str> {
    match label.strip_prefix(MARK) {
        Some(rest) => rest.starts_with(MARK).then_some(rest),
        None => Some(label),
    }
}

pub(crate) fn label_of(name: &str) -> String {
    if name.starts_with(MARK) { format!("{MARK}{name}") } else { name.to_owned() }
}

impl Program {
    /// Each value's label, by [`Value::index`].
    pub(crate) fn labels(&self) -> Vec<String> {
        let mut names = vec![None; self.value_count()];
        for (name, value) in self.bindings.iter().map(|binding| (&*binding.name, binding.value)).chain(self.names()) {
            names[value.index()].get_or_insert(name);
        }
        let mut labels: Vec<_> = names.iter().map(|name| name.map(label_of).unwrap_or_default()).collect();
        let (mut repeats, mut taken) = (HashMap::<String, usize>::new(), HashSet::new());
        for instruction in &self.instructions {
            for result in instruction.results.iter().filter(|result| names[result.index()].is_none()) {
                let op = instruction.op.name().trim_start_matches(MARK);
                let stem = match instruction.origin.as_ref().filter(|origin| !origin.name.is_empty()) {
                    Some(origin) => format!("{MARK}{op}@{}", origin.name),
                    None => format!("{MARK}{op}.{:06x}", self.surroundings(instruction, &names) >> 8),
                };
                let count = repeats.entry(stem.clone()).or_default();
                labels[result.index()] = loop {
                    *count += 1;
                    let label = if *count == 1 { stem.clone() } else { format!("{stem}.{count}") };
                    if taken.insert(label.clone()) {
                        break label;
                    }
                };
            }
        }
        labels
    }

    /// The FNV-1a hash of an instruction and its immediate neighbours. One of all its ancestors would spread an edit.
    fn surroundings(&self, instruction: &Instruction, names: &[Option<&str>]) -> u32 {
        let describe = |&operand: &Value| match (names[operand.index()], self.producer(operand)) {
            (None, Some(producer)) => format!("{} {}", producer.op, self.type_of(operand)),
            (name, _) => name.unwrap_or_default().to_owned(),
        };
        let text = instruction.operands.iter().map(describe).fold(instruction.op.to_string(), |all, next| all + &next);
        text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
    }
}
