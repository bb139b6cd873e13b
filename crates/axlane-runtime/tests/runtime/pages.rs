//! Attention over pages, and encoders without their padding.

use axlane_ir::{BinaryFn, EmptyRows, PAGE, Pages, Real};
use axlane_passes::{Packing, pack_tokens};
use proptest::{prelude::*, sample::select};

use super::*;

const LISTED: usize = 6;

#[derive(Clone, Copy, Debug)]
struct Layer {
    heads: [usize; 2],
    depths: [usize; 2],
    dtype: DType,
    has_bias: bool,
}

impl Layer {
    fn program(self) -> Result<Program, Error> {
        let (Self { heads: [heads, groups], depths: [depth, width], dtype, .. }, mut asm) = (self, Assembler::new());
        let mut input = |name: &str, dtype, sizes: &[usize]| {
            let size = |&size: &usize| if size == 0 { Dim::symbol("tokens") } else { size.into() };
            asm.input(name, Type::new(dtype, sizes.iter().map(size)))
        };
        let operands = [("q", heads, depth), ("k", groups, depth), ("v", groups, width)]
            .map(|(name, heads, depth)| input(name, DType::F32, &[1, heads, 0, depth]).unwrap());
        let keys = input("keys", dtype, &[3 * LISTED, groups, depth, PAGE])?;
        let stored = [keys, input("values", dtype, &[3 * LISTED, groups, PAGE, width])?];
        let (table, places) = (input("table", DType::I64, &[0, LISTED])?, input("places", DType::I64, &[0])?);
        let bias = Some(input("bias", DType::F32, &[0, heads, 1, LISTED * PAGE])?).filter(|_| self.has_bias);
        let pages = Pages { stored, table, places, lengths: asm.with_scalar(BinaryFn::Add, places, 1.0)?, bias };
        let [result, ..] = asm.attend_to_pages(operands, pages, Real(0.4), EmptyRows::Zero)?;
        asm.output("y", result)?;
        Ok(asm.finish())
    }

    /// Each token is a text and a place in it. What lies past a text's `ends` is NaN.
    fn inputs(self, tokens: &[[usize; 2]], ends: &[usize]) -> Vec<(&'static str, Tensor)> {
        let Self { heads: [heads, groups], depths: [depth, width], dtype, .. } = self;
        let value = |seed: usize| [0.0, 3.0, (seed * 37 % 101) as f64 / 50.5 - 1.0][(seed % 29).min(2)];
        let seed = |token: usize| tokens[token][0] * 1009 + tokens[token][1] * 53;
        let tensor = |dtype, shape: [usize; 4], at: &dyn Fn([usize; 4]) -> f64| {
            let index =
                |flat: usize| [0, 1, 2, 3].map(|axis| flat / shape[axis + 1..].iter().product::<usize>() % shape[axis]);
            Tensor::from_f64(dtype, &shape, &Vec::from_iter((0..shape.iter().product()).map(index).map(at))).unwrap()
        };
        let new = |heads, depth, salt| {
            tensor(DType::F32, [1, heads, tokens.len(), depth], &|[_, head, token, at]| {
                value(seed(token) + head * 7 + at * salt)
            })
        };
        let stored = |[page, group, key, at]: [usize; 4]| match ends.get(page % 3) {
            Some(&end) if page / 3 * PAGE + key < end => value(page * 13 + group * 5 + key * 3 + at * 11),
            _ => f64::NAN,
        };
        let table =
            Vec::from_iter(tokens.iter().flat_map(|&[text, _]| (0..LISTED).map(move |page| (page * 3 + text) as i64)));
        let bias = |[token, head, _, key]: [usize; 4]| match value(seed(token) + head + key) {
            3.0 => f64::NEG_INFINITY,
            other => other,
        };
        vec![
            ("q", new(heads, depth, 1)),
            ("k", new(groups, depth, 2)),
            ("v", new(groups, width, 3)),
            (
                "keys",
                tensor(dtype, [3 * LISTED, groups, depth, PAGE], &|[page, group, at, key]| {
                    stored([page, group, key, at])
                }),
            ),
            ("values", tensor(dtype, [3 * LISTED, groups, PAGE, width], &stored)),
            ("table", Tensor::from_slice(&[tokens.len(), LISTED], &table).unwrap()),
            (
                "places",
                Tensor::from_i64(
                    DType::I64,
                    &[tokens.len()],
                    &Vec::from_iter(tokens.iter().map(|token| token[1] as i64)),
                )
                .unwrap(),
            ),
            ("bias", tensor(DType::F32, [tokens.len(), heads, 1, LISTED * PAGE], &bias)),
        ]
    }
}

fn views<'a>(inputs: &'a [(&'static str, Tensor)]) -> Vec<(&'static str, TensorView<'a>)> {
    inputs.iter().map(|(name, tensor)| (*name, tensor.view())).collect()
}

/// Two layers of attention with a mask of the padding, and the mean of each text's tokens.
fn encoder(causal: bool) -> Result<Program, Error> {
    let (mut asm, [texts, length]) = (Assembler::new(), ["texts", "length"].map(Dim::symbol));
    let ids = asm.input("ids", Type::new(DType::I64, [texts.clone(), length.clone()]))?;
    let mask = asm.input("mask", Type::new(DType::F32, [texts.clone(), length.clone()]))?;
    let bias = asm.unary(UnaryFn::Log, mask)?;
    let bias = asm.reshape(bias, [texts.clone(), 1.into(), 1.into(), length.clone()])?;
    let table = weights(&mut asm, &[11, 8])?;
    let mut x = asm.apply(Op::Gather(0), &[table, ids])?;
    for _ in 0..2 {
        let mut operands = Vec::new();
        for _ in 0..3 {
            let matrix = weights(&mut asm, &[8, 8])?;
            let product = asm.apply(Op::Contract(Contraction::new("btk", "kn", "btn")), &[x, matrix])?;
            let heads = asm.reshape(product, [texts.clone(), length.clone(), 2.into(), 4.into()])?;
            operands.push(asm.permute(heads, &[0, 2, 1, 3])?);
        }
        operands.push(bias);
        let mixed = asm.apply(Op::Attention { scale: Real(0.5), causal, empty_rows: EmptyRows::Zero }, &operands)?;
        let mixed = asm.permute(mixed, &[0, 2, 1, 3])?;
        let mixed = asm.reshape(mixed, [texts.clone(), length.clone(), 8.into()])?;
        x = asm.binary(BinaryFn::Add, x, mixed)?;
    }
    let sums = asm.apply(Op::Contract(Contraction::new("btn", "bt", "bn")), &[x, mask])?;
    asm.output("sums", sums)?;
    Ok(asm.finish())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(ProptestConfig::default().cases.div_ceil(24)))]

    #[test]
    fn a_token_attends_rightly_and_with_the_same_bits_beside_any_others(
        heads in select(&[[1usize, 1], [3, 1], [4, 2]]),
        depths in select(&[[1usize, 1], [4, 4], [7, 17], [16, 32]]),
        dtype in select(&[DType::F32, DType::F16]),
        has_bias: bool,
        texts in prop::collection::vec((select(&[0usize, 1, 62, 64, 250, 256, 320]), select(&[0usize, 1, 2, 7, 20])), 1..=3),
    ) {
        let layer = Layer { heads, depths, dtype, has_bias };
        let ends = Vec::from_iter(texts.iter().map(|text| text.0));
        let tokens = Vec::from_iter((0..).zip(&texts).flat_map(|(text, &(start, count))| (start..start + count).map(move |at| [text, at])));
        let (program, inputs) = (layer.program().unwrap(), layer.inputs(&tokens, &ends));
        let expected = axlane_eval::evaluate(&program, &views(&inputs)).unwrap();
        prop_assert!(expected[0].view().to_f64_vec().iter().all(|value| value.is_finite()));
        // The first token of a text needs no other's keys.
        let alone = tokens.iter().rposition(|&[text, at]| at == ends[text]).map(|at| (at, layer.inputs(&tokens[at..=at], &ends)));
        for isa in Isa::all() {
            let [one, two] = [1, 2].map(|threads| Session::new(program.clone(), Options::default().threads(threads).simd(isa.level())).unwrap());
            two.record_kernels(true);
            let together = two.run(&views(&inputs)).unwrap();
            compare(&expected, &together, 1e-4).unwrap();
            if let Some((token, inputs)) = &alone {
                prop_assert!(two.used_kernel_names().iter().any(|name| name.contains("paged_attention")));
                let own = together[0].as_slice::<f32>().unwrap().chunks(depths[1]).skip(*token).step_by(tokens.len());
                prop_assert_eq!(one.run(&views(inputs)).unwrap()[0].view().to_f64_vec(), Vec::from_iter(own.flatten().map(|&x| f64::from(x))));
            }
        }
    }

    #[test]
    fn an_encoder_without_its_padding_gives_the_same(lengths in prop::collection::vec(select(&[1usize, 2, 9, 64, 65]), 1..4), causal: bool) {
        let (program, padded) = (encoder(causal).unwrap(), *lengths.iter().max().unwrap());
        let (shape, packing) = ([lengths.len(), padded], Packing::new(&lengths, padded));
        let mask = Vec::from_iter(lengths.iter().flat_map(|&length| (0..padded).map(move |at| f32::from(at < length))));
        let ids = Vec::from_iter((0..mask.len() as i64).map(|at| at * at % 11));
        let mut inputs = vec![("ids", TensorView::from_slice(&shape, &ids).unwrap()), ("mask", TensorView::from_slice(&shape, &mask).unwrap())];
        let (expected, packed) = (axlane_eval::evaluate(&program, &inputs).unwrap(), pack_tokens(&program, "ids").unwrap());
        inputs.extend(packing.inputs().map(|(name, shape, values)| (name, TensorView::from_slice(shape, values).unwrap())));
        compare(&expected, &axlane_eval::evaluate(&packed, &inputs).unwrap(), 1e-5).unwrap();
        compare(&expected, &session(packed).run(&inputs).unwrap(), 1e-4).unwrap();
    }
}

#[test]
fn a_page_that_does_not_exist_is_an_error() {
    let layer = Layer { heads: [1, 1], depths: [4, 4], dtype: DType::F32, has_bias: false };
    let mut inputs = layer.inputs(&[[0, 0]], &[0]);
    inputs[5].1.as_mut_slice::<i64>().unwrap()[1] = 99;
    assert!(session(layer.program().unwrap()).run(&views(&inputs)).unwrap_err().to_string().contains("index 99"));
}
