//! Recognition alone, for a program that is yet to be differentiated.

use std::borrow::Cow;

use axlane_ir::Program;
use axlane_ir::{Assembler, Copies, Mark};

use crate::{Allowance, Options, Result, narrow, rewriter::Rewriter, rules, select};

/// A program with the same bindings and outputs, in which activations, norms, rotary embeddings and attention are
/// single operations however they were spelled, and rows that nothing reads are not computed.
///
/// Unlike [`optimize`](crate::optimize), this never reads a bank's stored tensor, so any bank may still be replaced or
/// trained. Composites are inlined, and the names of intermediates are dropped.
pub fn canonicalize(program: &Program) -> Result<Program> {
    let outputs: Vec<_> = program.outputs().iter().map(|output| (output.name.clone(), output.value)).collect();
    let banks = program.bindings().iter().filter(|binding| binding.stored().is_some());
    let opaque = select(program, &outputs, &banks.map(|bank| bank.name.clone()).collect::<Vec<_>>())?;
    let allowance = Allowance::of(&opaque);
    let options = Options { allowance: Some(&allowance), ..Options::default() };
    let narrowed = narrow::to_read_rows(Rewriter::sweep(&opaque, &options, rules::ALL)?, &options)?;
    let recognized = Rewriter::sweep(&narrowed, &options, &[])?;

    let (mut asm, mut copies) = (Assembler::new(), Copies::new(&recognized));
    asm.metadata_mut().clone_from(program.metadata());
    for (opaque, mut binding) in recognized.bindings().iter().zip(program.bindings().iter().cloned()) {
        binding.value = opaque.value;
        copies.binding(&mut asm, &binding)?;
    }
    recognized.instructions().iter().try_for_each(|instruction| copies.instruction(&mut asm, instruction))?;
    copies.finish(asm)
}

/// `program` in the form whose gradient runs fastest: activations, norms and attention that it spells out in
/// primitives become the single operations that have backward kernels.
///
/// Bindings and outputs stay, and the names of intermediate values go. So `program` comes back as it is unless `wrt`
/// names only bindings and `outputs` only outputs, and also if its float types are settled by each run.
pub fn canonical_for<'a>(program: &'a Program, wrt: &[&str], outputs: &[&str]) -> Result<Cow<'a, Program>> {
    let can_lose_names = wrt.iter().all(|&name| program.bindings().iter().any(|binding| binding.name == name))
        && outputs.iter().all(|&name| program.outputs().iter().any(|output| output.name == name));
    if !can_lose_names || program.bindings().iter().any(|binding| binding.is(Mark::Floating)) {
        return Ok(Cow::Borrowed(program));
    }
    program.derive(canonicalize).map(Cow::Owned)
}
