//! Large batches of images, which run a few at a time where that changes nothing.

use axlane_ir::{BinaryFn, Reduction, Window};

use super::*;

/// Each image's intermediate takes 4 MB, and all of them 76.
const SHAPE: [usize; 4] = [19, 1, 64, 64];

fn network(mix: impl FnOnce(&mut Assembler, Value) -> Built) -> Program {
    let mut asm = Assembler::new();
    let x = asm.input("x", Type::new(DType::F32, [Dim::symbol("B"), 1.into(), 64.into(), 64.into()])).unwrap();
    let filters = weights(&mut asm, &[256, 1, 1, 1]).unwrap();
    let wide = asm.apply(Op::Conv { windows: vec![Window::new(1); 2], groups: 1 }, &[x, filters]).unwrap();
    let corner =
        asm.slice(wide, 2, 5, 1).and_then(|row| asm.slice(row, 3, 7, 2)).and_then(|corner| mix(&mut asm, corner));
    asm.output("y", corner.unwrap()).unwrap();
    asm.finish()
}

fn run(program: Program, memory_limit: usize) -> Result<Vec<Tensor>, axlane_runtime::Error> {
    Session::new(program, Options::default().memory_limit(memory_limit))?.run(&[("x", noise(&SHAPE, 1).view())])
}

#[test]
fn a_batch_takes_the_memory_of_a_slice_and_gives_each_image_its_own_result() {
    let program = network(|asm, y| asm.unary(UnaryFn::Tanh, y));
    let (found, x) = (run(program.clone(), 40 << 20).unwrap().remove(0), noise(&SHAPE, 1));
    let session = Session::new(program, Options::default()).unwrap();
    for (image, found) in x.bytes().chunks(4 * 64 * 64).zip(found.bytes().chunks(4 * 512)) {
        let alone = session.run(&[("x", TensorView::new(DType::F32, &[1, 1, 64, 64], image).unwrap())]).unwrap();
        assert_eq!(alone[0].bytes(), found);
    }
    assert_eq!(found.shape(), [19, 256, 1, 2]);
}

#[test]
fn images_that_meet_run_together() {
    let mixes: [fn(&mut Assembler, Value) -> Built; 5] = [
        |asm, y| {
            let mean = asm.apply(Op::Reduce { reduction: Reduction::Mean, axes: vec![0], keep: true }, &[y])?;
            asm.binary(BinaryFn::Sub, y, mean)
        },
        |asm, y| asm.apply(Op::CumulativeSum(0), &[y]),
        |asm, y| asm.apply(Op::LogSoftmax(0), &[y]),
        |asm, y| {
            asm.apply(Op::Slice { axis: 0, start: Dim::symbol("B") - 1, length: Dim::symbol("B"), step: -1 }, &[y])
        },
        |asm, y| {
            let own = weights(asm, &[19, 1, 1, 1])?;
            asm.binary(BinaryFn::Add, y, own)
        },
    ];
    for mix in mixes {
        let error = run(network(mix), 40 << 20).unwrap_err().to_string();
        assert!(error.contains("more than the memory limit"), "{error}");
    }
}
