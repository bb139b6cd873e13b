use axlane_ir::{EmptyRows, PAGE, Pages, Real};

use super::*;

fn with_values(x: Tensor, dtype: DType, change: impl Fn(usize, f64) -> f64) -> Tensor {
    let values = x.view().to_f64_vec().into_iter().enumerate().map(|(at, value)| change(at, value));
    Tensor::from_f64(dtype, x.shape(), &Vec::from_iter(values)).unwrap()
}

proptest! {
    #![proptest_config(few(12))]

    #[test]
    fn attention_and_its_cotangents(
        (queries, keys) in (select(&[1usize, 4, 5, 33][..]), select(&[1usize, 7, 64, 65, 130][..])),
        (depth, width) in select(&[(8usize, 8usize), (70, 3), (5, 66)][..]),
        empty_rows in select(&[EmptyRows::Nan, EmptyRows::Zero, EmptyRows::ZeroIfUndefined][..]),
        (masks, causal, is_backward, is_lesser) in (0..4usize, any::<bool>(), any::<bool>(), any::<bool>()),
    ) {
        let shapes = [[2, 4, queries, depth], [2, 2, keys, depth], [2, 2, keys, width], [2, 4, queries, width]];
        let mut tensors = Vec::from_iter(shapes.iter().zip(1..).take(3 + usize::from(is_backward)).map(|(shape, seed)| noise(shape, seed)));
        // The first row sees no key.
        let hide = |at, value| if at < keys || value == 0.0 { f64::NEG_INFINITY } else { value };
        tensors.extend((masks > 0).then(|| with_values(noise(&[1, 4, queries, keys], 5), DType::F32, hide)));
        tensors.extend((masks == 2).then(|| with_values(noise(&[2, 1, 1, keys], 6), DType::Bool, |_, x| f64::from(x > -0.5))));
        tensors.extend((masks == 3 && !is_backward).then(|| Tensor::from_slice(&[2, 1, 1, 1], &[keys as i64 / 2, 1000]).unwrap()));
        let scale = Real(0.3);
        let op = if is_backward { Op::AttentionBackward { scale, causal, empty_rows } } else { Op::Attention { scale, causal, empty_rows } };
        Case::of_several(tensors, |asm, x| asm.push(op, x)).check_all_on_device(is_lesser);
    }

    #[test]
    fn attention_reads_pages_where_they_lie(
        places in prop::collection::vec(0..6 * PAGE as i64, 1..4),
        dtype in select(&[DType::F32, DType::F16][..]),
        is_lesser: bool,
    ) {
        let tokens = places.len();
        let table = Vec::from_iter((0..tokens * 6).map(|at| (at * 7 % 18) as i64));
        let new = [(4, 1), (2, 2), (2, 3)].map(|(heads, seed)| noise(&[1, heads, tokens, 9], seed));
        let stored = [[18, 2, 9, PAGE], [18, 2, PAGE, 9]].map(|shape| with_values(noise(&shape, 4), dtype, |_, x| x));
        let indices = [Tensor::from_vec(&[tokens, 6], table).unwrap(), Tensor::from_vec(&[tokens], places).unwrap()];
        let case = Case::of_several(new.into_iter().chain(stored).chain(indices), |asm, x| {
            let lengths = asm.with_scalar(BinaryFn::Add, x[6], 1.0)?;
            let pages = Pages { stored: [x[3], x[4]], table: x[5], places: x[6], lengths, bias: None };
            Ok(asm.attend_to_pages([x[0], x[1], x[2]], pages, Real(0.4), EmptyRows::Zero)?.into())
        });
        let kernels = case.check_on(adapter(is_lesser));
        prop_assert!(kernels.contains(&"paged_attention_f32_gpu".into()), "{kernels:?}");
    }
}
