//! Products and convolutions of bytes, which must equal the evaluator's.

use proptest::{prelude::*, sample::select};

use super::*;

pub(super) fn bytes(dtype: DType, shape: &[usize], seed: usize) -> Tensor {
    let values: Vec<_> = (0..shape.iter().product()).map(|i: usize| (i * i * 37 + i * 11 + seed) as u8).collect();
    Tensor::from_bytes(dtype, shape, &values).unwrap()
}

/// Checks `build` on tensors of which the first `given` are inputs, and the others stored.
#[track_caller]
fn check(tensors: [Tensor; 4], given: usize, build: impl FnOnce(&mut Assembler, [Value; 4]) -> Built) {
    let (mut asm, names) = (Assembler::new(), ["a", "b", "c", "d"]);
    let values = [0, 1, 2, 3].map(|at| match at < given {
        true => asm.input(names[at], Type::fixed(tensors[at].dtype(), tensors[at].shape())).unwrap(),
        false => asm.bank(names[at], tensors[at].view().to_tensor().unwrap().into()).unwrap(),
    });
    build(&mut asm, values).and_then(|y| asm.output("y", y)).unwrap();
    let inputs: Vec<_> = names.into_iter().zip(tensors.iter().map(Tensor::view)).take(given).collect();
    assert_tuned_and_right(&asm.finish(), &inputs);
}

fn byte_type() -> impl Strategy<Value = DType> {
    select(&[DType::U8, DType::I8])
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(ProptestConfig::default().cases.div_ceil(2)))]

    #[test]
    fn batches_of_computed_matrices_are_multiplied_exactly(
        [rows, columns, depth] in [(); 3].map(|()| select(&[0usize, 1, 3, 8, 17, 33])),
        [left_batch, right_batch] in select(&[[1usize, 1], [3, 3], [1, 2], [2, 1], [0, 0]]),
        (left, right, seed) in (byte_type(), byte_type(), 0usize..256),
        (is_transposed, is_per_column) in any::<(bool, bool)>(),
    ) {
        let arranged = |depth| if is_transposed { [columns, right_batch, depth] } else { [right_batch, depth, columns] };
        let zeros = if is_per_column { &arranged(1)[..] } else { &[] };
        let lhs = bytes(left, &[left_batch, rows, depth], seed);
        let labels = Contraction::new("bmk", if is_transposed { "nbk" } else { "bkn" }, "mbn");
        let tensors = [lhs, bytes(right, &arranged(depth), 1), bytes(left, &[], seed), bytes(right, zeros, 3 * seed)];
        check(tensors, 4, |asm, operands| asm.apply(Op::IntegerContract(labels), &operands));
    }

    #[test]
    fn a_convolution_of_bytes_in_f64_runs_on_exact_kernels(
        windows in prop::collection::vec(crate::volumes::window(), 1..3),
        (batch, groups, channels) in (0usize..3, 1usize..4, select(&[1usize, 2, 17])),
        (left, right, seed) in (byte_type(), byte_type(), 0usize..256),
        (given, is_per_filter) in (2usize..4, any::<bool>()),
    ) {
        let taps = windows.iter().map(|window| window.size.as_size().unwrap());
        let filters: Vec<_> = [groups * channels, channels].into_iter().chain(taps).collect();
        let zeros = if is_per_filter { &[filters[0], 1, 1, 1][..filters.len()] } else { &[] };
        let x = bytes(left, &[batch, groups * channels, 7, 5][..filters.len()], seed);
        let tensors = [x, bytes(left, &[], seed), bytes(right, &filters, 1), bytes(right, zeros, 3 * seed)];
        check(tensors, given, |asm, [x, x_zero, w, w_zero]| {
            let one = asm.scalar(DType::F64, 1.0)?;
            let centred = [asm.apply(Op::Dequantize, &[x, one, x_zero])?, asm.apply(Op::Dequantize, &[w, one, w_zero])?];
            asm.apply(Op::Conv { windows, groups }, &centred).and_then(|sums| asm.cast(sums, DType::I32))
        });
    }
}
