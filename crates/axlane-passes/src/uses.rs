//! Who reads each value.

use axlane_ir::{Program, Value};

/// The readers of every value, among the instructions that a program's outputs need.
#[derive(Debug)]
pub struct Uses {
    readers: Vec<Vec<usize>>,
    returned: Vec<bool>,
    needed: Vec<bool>,
}

impl Uses {
    /// Analyses `program`.
    pub fn new(program: &Program) -> Self {
        let outputs: Vec<_> = program.outputs().iter().map(|output| output.value).collect();
        let needed = program.needed_for(&outputs);
        let mut readers = vec![Vec::new(); program.value_count()];
        for (index, instruction) in program.instructions().iter().enumerate().filter(|&(index, _)| needed[index]) {
            instruction.operands.iter().for_each(|operand| readers[operand.index()].push(index));
        }
        let mut returned = vec![false; program.value_count()];
        outputs.iter().for_each(|output| returned[output.index()] = true);
        Self { readers, returned, needed }
    }

    /// The positions of the instructions that read `value`, in order, once for each time they do.
    pub fn readers(&self, value: Value) -> &[usize] {
        &self.readers[value.index()]
    }

    /// The one instruction that reads `value`, if it is read once and is not an output.
    pub fn only_reader(&self, value: Value) -> Option<usize> {
        match *self.readers(value) {
            [reader] if !self.is_returned(value) => Some(reader),
            _ => None,
        }
    }

    /// Whether `value` is an output.
    pub fn is_returned(&self, value: Value) -> bool {
        self.returned[value.index()]
    }

    /// Whether the outputs need the instruction at this position.
    pub fn is_needed(&self, instruction: usize) -> bool {
        self.needed[instruction]
    }
}
