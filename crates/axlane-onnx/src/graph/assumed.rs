//! What an import takes for granted: the stored tensors that it read, and conditions on the inputs' sizes.

use std::{cell::RefCell, collections::HashSet, rc::Rc};

use axlane_ir::{Dim, Program, Value};

use super::{Graph, Val};
use crate::error::Result;

type Values = Rc<RefCell<HashSet<Value>>>;

/// The values of one graph whose elements shaped the program.
#[derive(Default)]
pub(super) struct Reads {
    own: Values,
    /// Each input of a body, with the value that it captures and the reads of that value's graph.
    captures: RefCell<Vec<(Value, Value, Values)>>,
}

impl Val<'_> {
    pub(super) fn note_read(self) {
        self.graph.reads.own.borrow_mut().insert(self.value);
    }

    /// Makes a read of `input`, in a body, one of this value too.
    pub(super) fn note_captured(self, input: Val) {
        input.graph.reads.captures.borrow_mut().push((input.value, self.value, self.graph.reads.own.clone()));
    }
}

impl Graph {
    /// The values that were read, and those that they come from. The graph around a body learns of its own.
    pub(super) fn trace_reads(&self, draft: &Program) -> HashSet<Value> {
        let (mut read, knowledge) = (self.reads.own.take(), self.knowledge.borrow());
        // What is known of these are symbols, which a run gives their values.
        read.retain(|&value| !knowledge.is_learnt(value));
        for instruction in draft.instructions().iter().rev() {
            if instruction.results.iter().any(|result| read.contains(result)) {
                read.extend(instruction.operands.iter().filter(|&&operand| !knowledge.is_learnt(operand)));
            }
        }
        for (_, captured, outer) in self.reads.captures.take().iter().filter(|capture| read.contains(&capture.0)) {
            outer.borrow_mut().insert(*captured);
        }
        read
    }

    /// Records that the shapes of the model's inputs give the symbols in `size` their values.
    pub(crate) fn note_as_input_size(&self, size: &Dim) {
        size.for_each_symbol(&mut |symbol| self.shared.borrow_mut().input_symbols.extend([symbol.clone()]));
    }

    /// Whether the shapes of the inputs determine `size`, so that it is known before a run.
    pub(crate) fn is_known_ahead(&self, size: &Dim) -> bool {
        let (shared, mut is_known) = (self.shared.borrow(), size.is_valid());
        size.for_each_symbol(&mut |symbol| is_known &= shared.input_symbols.contains(symbol));
        is_known
    }

    /// Takes a size that is known ahead not to be negative. Inputs for which it is get an import of their own.
    pub(crate) fn assume_not_negative(&self, condition: &Dim) {
        let condition = self.simplify(condition);
        if self.is_known_ahead(&condition) && !Dim::fixed(0).known_at_most(&condition) {
            self.shared.borrow_mut().conditions.insert(condition);
        }
    }

    /// Records the value of an input's size in the run that this import is for. Says whether it had no other.
    pub(crate) fn note_example(&self, size: &Dim, value: usize) -> bool {
        let examples = &mut self.shared.borrow_mut().examples;
        size.as_symbol().is_none_or(|symbol| *examples.entry(symbol.clone()).or_insert(value) == value)
    }

    /// The value of `size` in that run, if there is one.
    pub(crate) fn example(&self, size: &Dim) -> Option<i64> {
        size.substitute(&|symbol| self.shared.borrow().examples.get(symbol).map(|&value| value.into())).as_fixed()
    }

    /// A number for a size that decides a rank or the steps of a program; inputs that give another get an import of their
    /// own. `None` if it depends on data. Without a run to go by, the node is [unfinished](Self::unfinished).
    pub(crate) fn decide(&self, size: &Dim) -> Result<Option<i64>> {
        if !self.is_known_ahead(size) {
            return Ok(None);
        }
        let value = self.example(size).ok_or_else(|| self.unfinished())?;
        [size - value, -size + value].iter().for_each(|condition| self.assume_not_negative(condition));
        Ok(Some(value))
    }

    /// The same for a count.
    pub(crate) fn decide_count(&self, count: &Dim) -> Result<Option<usize>> {
        Ok(self.decide(count)?.and_then(|count| count.try_into().ok()))
    }

    /// Ends a node that has no fault of its own: it awaits the inputs' shapes, or its body's problems are reported.
    pub(crate) fn unfinished(&self) -> axlane_ir::Error {
        self.shared.borrow_mut().is_unfinished = true;
        failure!("{}", Program::AWAITING)
    }

    pub(crate) fn take_unfinished(&self) -> bool {
        std::mem::take(&mut self.shared.borrow_mut().is_unfinished)
    }

    pub(crate) fn conditions(&self) -> Vec<Dim> {
        self.shared.borrow().conditions.iter().cloned().collect()
    }
}
