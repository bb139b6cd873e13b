//! Which values depend on the requested ones.

use std::collections::{HashMap, HashSet};

use axlane_ir::{DType, Error, Instruction, Op, Program, Value};

#[derive(Clone, Default)]
pub(crate) struct Activity {
    /// Floats that may have a derivative.
    active: HashSet<Value>,
    /// Integers that encode active floats, and the floats decoded from them, with the encoder's error. Their
    /// derivative is zero only on paper, and nobody who asks for it means that.
    encoded: HashMap<Value, Error>,
    /// The value that each recomputed one equals.
    originals: HashMap<Value, Value>,
}

pub(crate) fn no_rule(op: &Op) -> Error {
    Error::new(format_args!("the operation {:?} has no derivative", op.name()))
}

impl Activity {
    pub(crate) fn original(&self, value: Value) -> Value {
        self.originals.get(&value).copied().unwrap_or(value)
    }

    pub(crate) fn identify(&mut self, copy: Value, value: Value) {
        self.originals.insert(copy, self.original(value));
    }

    pub(crate) fn is_active(&self, value: Value) -> bool {
        self.active.contains(&self.original(value))
    }

    pub(crate) fn activate(&mut self, value: Value) {
        self.active.insert(value);
    }

    /// Why no cotangent can pass through `value`.
    pub(crate) fn obstacle(&self, value: Value) -> Option<&Error> {
        self.encoded.get(&self.original(value))
    }

    /// Passes activity from an instruction's operands to its results.
    pub(crate) fn follow(&mut self, program: &Program, instruction: &Instruction) {
        let Instruction { op, operands, results, .. } = instruction;
        let read = if let Op::CastLike { .. } = op { &operands[..1] } else { operands };
        let is_reached = read.iter().any(|&x| self.is_active(x));
        let encodes = is_reached && matches!(op, Op::Quantize | Op::DynamicQuantize | Op::BitCast(_));
        let integers = read.iter().filter(|&&x| !program.type_of(x).dtype.is_float());
        let inherited = integers.filter_map(|&x| self.obstacle(x)).next().cloned();
        let obstacle = inherited.or_else(|| encodes.then(|| no_rule(op).at(instruction.describe())));
        for &result in results {
            let dtype = program.type_of(result).dtype;
            if dtype.is_float() && (is_reached || obstacle.is_some()) {
                self.active.insert(result);
            }
            if let Some(obstacle) = obstacle.as_ref().filter(|_| dtype != DType::Bool) {
                self.encoded.insert(result, obstacle.clone());
            }
        }
    }
}
