//! Computes only the rows that are read.
//!
//! A decoder wants its last token's logits, and a classifier its first token's state. Back from that slice, products,
//! norms and elementwise steps whose other rows nothing reads are given that row alone.

use std::collections::{HashMap, HashSet};

use axlane_ir::{Dim, Instruction, Op, Program, Value};

use crate::{Options, Result, Uses, rewriter::Rewriter};

/// One position along an axis, or a run of them.
#[derive(Clone, PartialEq)]
struct Row {
    axis: usize,
    position: Dim,
    length: Dim,
}

pub(crate) fn to_read_rows(program: Program, options: &Options<'_>) -> Result<Program> {
    let uses = Uses::new(&program);
    let defined: HashSet<_> = program.instructions().iter().flat_map(|step| step.op.defined_symbols()).collect();
    // For the slices and for what is narrowed, the row that it reads of each operand, unless it reads all.
    let mut reads = HashMap::<usize, Vec<Option<Row>>>::new();
    let mut narrowed = HashSet::<Value>::new();
    for (index, instruction) in
        program.instructions().iter().enumerate().rev().filter(|&(index, _)| uses.is_needed(index))
    {
        let (&[result], false) = (&instruction.results[..], (options.is_pinned)(&instruction.op)) else { continue };
        if let Op::Slice { axis, start, length, step: 1 } = &instruction.op {
            let mut is_known_ahead = true;
            [start, length]
                .iter()
                .for_each(|size| size.for_each_symbol(&mut |symbol| is_known_ahead &= !defined.contains(symbol)));
            if is_known_ahead && axis + 1 < program.type_of(result).rank() {
                reads.insert(index, vec![Some(Row { axis: *axis, position: start.clone(), length: length.clone() })]);
            }
            continue;
        }
        let mut wanted = uses.readers(result).iter().flat_map(|reader| {
            let places = program.instructions()[*reader].operands.iter().enumerate().filter(|&(_, &x)| x == result);
            places.map(|(place, _)| reads.get(reader).and_then(|rows| rows[place].as_ref()))
        });
        let row =
            wanted.next().flatten().filter(|&row| !uses.is_returned(result) && wanted.all(|other| other == Some(row)));
        if let Some(rows) = row.and_then(|row| operand_rows(&program, instruction, row)) {
            reads.insert(index, rows);
            narrowed.insert(result);
        }
    }
    if narrowed.is_empty() {
        return Ok(program);
    }
    Rewriter::sweep_with(&program, &uses, options, &[], |rewriter, index, instruction, copies| {
        let mut operands = copies.all(&instruction.operands);
        for ((operand, old), row) in
            operands.iter_mut().zip(&instruction.operands).zip(reads.get(&index).into_iter().flatten())
        {
            if let Some(Row { axis, position, length }) = row.clone().filter(|_| !narrowed.contains(old)) {
                *operand = rewriter.push(Op::Slice { axis, start: position, length, step: 1 }, &[*operand])?[0];
            }
        }
        match instruction.op {
            Op::Slice { .. } if reads.contains_key(&index) => Ok(operands),
            _ => rewriter.push(instruction.op.clone(), &operands),
        }
    })
}

/// What one row of the result depends on, if that is no more than a row of each operand that has such rows.
fn operand_rows(program: &Program, instruction: &Instruction, row: &Row) -> Option<Vec<Option<Row>>> {
    let size = program.type_of(instruction.results[0]).size(row.axis);
    let of_operand = |(place, &operand): (usize, &Value)| {
        let ty = program.type_of(operand);
        let axis = match &instruction.op {
            op if op.is_elementwise() => (ty.rank() > 0).then_some(row.axis),
            Op::Norm { axis, .. } if row.axis < *axis => (place == 0).then_some(row.axis),
            Op::Contract(labels) => {
                [&labels.lhs, &labels.rhs][place].iter().position(|&label| label == labels.out[row.axis])
            }
            _ => return None,
        };
        match axis.filter(|&axis| !ty.size(axis).is(1)) {
            // Stored weights must stay whole to be packed.
            Some(axis) if ty.size(axis) != size || program.constant(operand).is_some() => None,
            axis => Some(axis.map(|axis| Row { axis, ..row.clone() })),
        }
    };
    instruction
        .operands
        .iter()
        .enumerate()
        .map(of_operand)
        .collect::<Option<_>>()
        .filter(|_| !size.is(1) && !instruction.operands.is_empty())
}
