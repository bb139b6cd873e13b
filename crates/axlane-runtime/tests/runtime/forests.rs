//! Decision trees.

use axlane_ir::Combine;
use proptest::{prelude::*, sample::select};

use super::*;

const NUMBERS: [f64; 10] = [f64::NAN, f64::NEG_INFINITY, -3e38, -1.0, -0.0, 0.0, 1e-45, 0.5, 2.0, f64::INFINITY];
const LEAVES: usize = 5;

fn forest(
    dtype: DType,
    (roots, links, bounds): (&[i32], &[[i32; 4]], &[f64]),
    width: usize,
    combine: Combine,
) -> Program {
    let mut asm = Assembler::new();
    let mut operands = vec![asm.input("x", Type::new(dtype, [Dim::symbol("N"), 3.into()])).unwrap()];
    let tables = [
        Tensor::from_slice(&[roots.len()], roots),
        Tensor::from_slice(&[links.len(), 4], links.as_flattened()),
        Tensor::from_f64(dtype, &[bounds.len()], bounds),
        Tensor::from_slice(&[LEAVES], &[0, 1, 1, 0, 1]),
        Tensor::from_f64(dtype, &[LEAVES, width], &noise(&[LEAVES, width], 0).view().to_f64_vec()),
    ];
    operands.extend(tables.map(|table| asm.apply(Op::Constant(table.unwrap().into()), &[]).unwrap()));
    let totals = asm.apply(Op::Forest { combine, targets: width + 1 }, &operands).unwrap();
    asm.output("y", totals).unwrap();
    asm.finish()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(ProptestConfig::default().cases.div_ceil(4)))]

    #[test]
    fn trees_of_any_shape_give_what_a_plain_walk_does(
        nodes in prop::collection::vec((0..3, [0..5usize, 0..5], 0..2, select(&NUMBERS)), 0..40),
        roots in prop::collection::vec(0..45usize, 0..20),
        (rows, width) in (select(&[0usize, 1, 2, 9, 257, 600]), 1..4usize),
        (dtype, combine) in (select(&[DType::F32, DType::F64]), select(&[Combine::Add, Combine::Max, Combine::Min])),
    ) {
        let link = |to: usize, is_leaf: bool| if is_leaf || to >= nodes.len() { !((to % LEAVES) as i32) } else { to as i32 };
        let links = Vec::from_iter((0..).zip(&nodes).map(|(at, &(feature, [low, high], nan, _))| [feature, link(at + low, low == 0), link(at + high, high == 0), nan]));
        let (roots, bounds) = (Vec::from_iter(roots.iter().map(|&root| link(root, false))), Vec::from_iter(nodes.iter().map(|node| node.3)));
        let program = forest(dtype, (&roots, &links, &bounds), width, combine);
        let x = Tensor::from_f64(dtype, &[rows, 3], &Vec::from_iter((0..3 * rows).map(|at| NUMBERS[(at * at / 7 + at) % 10]))).unwrap();
        assert_tuned_and_right(&program, &[("x", x.view())]);
        let saved = Program::from_json(program.to_json().unwrap().as_bytes()).unwrap();
        prop_assert_eq!(session(saved).run(&[("x", x.view())]).unwrap(), axlane_eval::evaluate(&program, &[("x", x.view())]).unwrap());
    }
}

#[test]
fn a_link_that_is_out_of_range_fails_the_run() {
    for (links, named) in [
        ([0, 0, 0, 0], "back to node 0"),
        ([0, 7, 7, 0], "no node 7"),
        ([0, -9, -9, 0], "leaf 8"),
        ([-1, -1, -1, 0], "feature -1"),
    ] {
        let failure = session(forest(DType::F32, (&[0], &[links], &[0.0]), 1, Combine::Add))
            .run(&[("x", noise(&[1, 3], 0).view())]);
        assert!(failure.unwrap_err().to_string().contains(named));
    }
}
