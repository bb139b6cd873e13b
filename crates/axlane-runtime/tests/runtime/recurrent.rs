//! The recurrent kernel against the evaluator.

use axlane_ir::{Cell, Real};
use axlane_simd::Isa;
use proptest::{prelude::*, sample::select};

use super::*;

proptest! {
    #[test]
    fn every_cell_agrees_with_the_reference_at_every_level(
        cell in select(&[Cell::Plain, Cell::Gru, Cell::GruResetAfter, Cell::Lstm, Cell::CoupledLstm]),
        (steps, batch) in (0usize..4, select(&[0usize, 1, 2, 7])),
        hidden in select(&[0usize, 1, 7, 8, 17]),
        clip in select(&[0.5, f64::INFINITY]),
        has_peepholes: bool,
    ) {
        let width = cell.gates() * hidden;
        let program = program(&[batch, width], |asm, x| {
            let mut shapes = vec![vec![width, hidden], vec![width], vec![cell.state_parts(), batch, hidden]];
            shapes.extend((has_peepholes && cell.state_parts() == 2).then(|| vec![3 * hidden]));
            let mut operands = vec![x];
            for shape in shapes {
                operands.push(weights(asm, &shape)?);
            }
            asm.apply(Op::Recurrent { cell, activations: cell.default_activations().into(), clip: Real(clip) }, &operands)
        });
        let x = noise(&[steps, batch, width], 0);
        let inputs = [("x", x.view())];
        let expected = axlane_eval::evaluate(&program, &inputs).unwrap();
        for isa in Isa::all() {
            let session = Session::new(program.clone(), Options::default().threads(1).simd(isa.level())).unwrap();
            session.record_kernels(true);
            compare(&expected, &session.run(&inputs).unwrap(), 1e-4).unwrap();
            let tuned = (steps * batch * hidden > 0).then(|| format!("axlane::recurrent_f32_{isa}"));
            prop_assert_eq!(session.used_kernel_names(), Vec::from_iter(tuned));
        }
    }
}
