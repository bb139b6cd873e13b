//! Each rule by itself, but for those with windows.

use std::sync::Arc;

use axlane_ir::{
    Assembler, Axis, BinaryFn, Cell, Combine, Composite, Contraction, DType, Dim, EmptyRows, NormKind, Op, Program,
    Real, Reduction, Symbol, Type, UnaryFn, Value,
};

use crate::{
    differences::{check, check_with},
    sketch::{Noise, Sketch},
};

#[test]
fn every_unary_function() {
    use UnaryFn::*;
    for &function in UnaryFn::ALL.iter().filter(|function| !matches!(function, IsNan | Not)) {
        let (low, high) = match function {
            Sqrt | Rsqrt | Reciprocal | Log | Acosh => (1.1, 3.0),
            Asin | Acos | Atanh | Log1p | Tan => (-0.9, 0.9),
            _ => (-5.0, 5.0),
        };
        check_with(false, &|s| {
            let x = s.between(low, high, &[16]);
            s.op(Op::Unary(function), &[x])
        });
    }
}

#[test]
fn every_binary_function_with_broadcasts() {
    use BinaryFn::*;
    for function in [Add, Sub, Mul, Div, Rem, Mod, Pow, Min, Max] {
        for shapes in [[&[2, 3][..], &[2, 3]], [&[2, 1], &[1, 3]], [&[], &[4]]] {
            check(|s| {
                let low = if function == Pow { 0.3 } else { -3.0 };
                let operands = [s.between(low, 3.0, shapes[0]), s.between(0.4, 2.0, shapes[1])];
                s.op(Op::Binary(function), &operands)
            });
        }
    }
}

#[test]
fn sizes_that_broadcast_only_in_some_runs() {
    for rows in [1, 3] {
        let operands = |s: &mut Sketch| {
            let axes = |name| vec![Dim::symbol(name).into(), 2.into()];
            [s.given(axes("M"), Noise::default().tensor(&[rows, 2])), s.any(&[3, 2])]
        };
        for op in [Op::Binary(BinaryFn::Mul), Op::Contract(Contraction::new("bk", "bk", "b"))] {
            check(|s| {
                let operands = operands(s);
                s.op(op.clone(), &operands)
            });
        }
    }
}

#[test]
fn reductions_and_running_sums() {
    use Reduction::*;
    for reduction in [Sum, Mean, Product, Max, Min] {
        for (axes, keep) in [(vec![1], true), (vec![0, 2], false), (vec![], false)] {
            check(|s| {
                let x = s.any(&[2, 3, 4]);
                s.op(Op::Reduce { reduction, axes: axes.clone(), keep }, &[x])
            });
        }
    }
    check(|s| {
        let x = s.exactly(DType::F64, &[3, 3], &[2.0, 0.0, 3.0, 0.0, 0.0, 5.0, 0.0, 0.0, 0.0]);
        s.op(Op::Reduce { reduction: Product, axes: vec![1], keep: false }, &[x])
    });
    check(|s| {
        let x = s.any(&[2, 5, 3]);
        s.op(Op::CumulativeSum(1), &[x])
    });
}

#[test]
fn contractions() {
    let cases: [([&str; 3], [&[usize]; 2]); 5] = [
        (["mk", "kn", "mn"], [&[2, 3], &[3, 4]]),
        (["bmk", "bnk", "nbm"], [&[2, 3, 4], &[1, 5, 4]]),
        (["ij", "ji", ""], [&[2, 3], &[3, 2]]),
        (["i", "j", "ij"], [&[2], &[3]]),
        (["mk", "kn", "mn"], [&[2, 0], &[0, 3]]),
    ];
    for ([lhs, rhs, out], shapes) in cases {
        check(|s| {
            let operands = shapes.map(|shape| s.any(shape));
            s.op(Op::Contract(Contraction::new(lhs, rhs, out)), &operands)
        });
    }
}

#[test]
fn slices_alone_and_together() {
    let slice = |s: &mut Sketch, x, (start, shorter, step): (i64, usize, i64)| {
        let length = s.dim(7) - shorter;
        s.op(Op::Slice { axis: 1, start: start.into(), length, step }, &[x])
    };
    let groups: [&[_]; 6] = [
        &[(1, 4, 2)],
        &[(6, 4, -3)],
        &[(5, 2, -1)],
        &[(99, 7, 2)],
        &[(2, 5, 1), (0, 5, 1), (4, 4, 1)],
        &[(0, 3, 1), (2, 3, 1), (4, 6, 1)],
    ];
    for group in groups {
        check(|s| {
            let x = s.any(&[2, 7]);
            let parts: Vec<_> = group.iter().map(|&settings| slice(s, x, settings)).collect();
            s.op(Op::Concat(1), &parts)
        });
    }
}

#[test]
fn views_padding_and_selection() {
    check(|s| {
        let (x, fill, other) = (s.any(&[2, 1, 3]), s.any(&[]), s.any(&[]));
        let axes = [s.dim(2), 2.into(), s.dim(3)];
        let x = s.broadcast(x, axes).and_then(|x| s.permute(x, &[2, 0, 1])).unwrap();
        let axes = [s.dim(3), s.dim(2) * 2];
        let x = s.reshape(x, axes).unwrap();
        let x = s.op(Op::Pad(vec![[1.into(), 0.into()], [0.into(), 2.into()]]), &[x, fill]);
        let positive = s.with_scalar(BinaryFn::Less, x, 0.2).unwrap();
        let x = s.op(Op::Select, &[positive, x, other]);
        s.op(Op::Barrier, &[x])
    });
}

#[test]
fn gather_and_scatter_with_repeated_indices() {
    let indices = |s: &mut Sketch| {
        [s.exactly(DType::I64, &[3, 1], &[1.0, -1.0, 1.0]), s.exactly(DType::I32, &[1, 2], &[0.0, -2.0])]
    };
    check(|s| {
        let ([rows, columns], x) = (indices(s), s.any(&[2, 3, 2, 2]));
        s.op(Op::Gather(1), &[x, rows, columns])
    });
    for combine in [Combine::Replace, Combine::Add, Combine::Mul, Combine::Max, Combine::Min] {
        check(|s| {
            let ([rows, columns], x, updates) = (indices(s), s.any(&[2, 3, 2, 2]), s.any(&[2, 3, 2, 2]));
            s.op(Op::Scatter { axis: 1, combine }, &[x, updates, rows, columns])
        });
    }
    check(|s| {
        let (x, updates) = (s.exactly(DType::F64, &[2], &[0.0, 2.0]), s.exactly(DType::F64, &[3], &[3.0, 0.0, 5.0]));
        let places = s.exactly(DType::I64, &[3], &[0.0, 1.0, 1.0]);
        s.op(Op::Scatter { axis: 0, combine: Combine::Mul }, &[x, updates, places])
    });
}

#[test]
fn softmax_and_norms() {
    for op in [Op::Softmax { axis: 1, empty_rows: EmptyRows::Zero }, Op::LogSoftmax(0)] {
        check(|s| {
            let x = s.any(&[2, 3, 2]);
            s.op(op.clone(), &[x])
        });
    }
    for (kind, count) in [(NormKind::Layer, 1), (NormKind::Layer, 3), (NormKind::Rms, 2)] {
        check(|s| {
            let operands = [s.any(&[2, 3, 4]), s.any(&[3, 4]), s.any(&[3, 4])];
            s.op(Op::Norm { kind, axis: 1, epsilon: Real(1e-3) }, &operands[..count])
        });
    }
}

#[test]
fn attention_and_rotary_embedding() {
    for (causal, bias) in [(true, None), (false, Some(false)), (true, Some(true))] {
        check(|s| {
            let mut operands = vec![s.any(&[1, 4, 3, 2]), s.any(&[1, 2, 5, 2]), s.any(&[1, 2, 5, 3])];
            operands.extend(bias.map(|is_active| match is_active {
                true => s.any(&[1, 4, 1, 5]),
                false => s.literal(Noise::default().tensor(&[1, 1, 3, 5])).unwrap(),
            }));
            s.op(Op::Attention { scale: Real(0.7), causal, empty_rows: EmptyRows::Zero }, &operands)
        });
    }
    for are_active in [false, true] {
        check(|s| {
            let (x, mut noise) = (s.any(&[2, 3, 4]), Noise::default());
            let mut table =
                || if are_active { s.any(&[1, 3, 4]) } else { s.literal(noise.tensor(&[1, 3, 4])).unwrap() };
            let operands = [x, table(), table()];
            s.op(Op::Rotary, &operands)
        });
    }
}

#[test]
fn cross_entropy_with_frozen_and_trained_weights() {
    for is_trained in [false, true] {
        check(|s| {
            let (hidden, targets) = (s.any(&[3, 4]), s.exactly(DType::I64, &[3], &[4.0, -100.0, 0.0]));
            let weights =
                if is_trained { s.any(&[5, 4]) } else { s.literal(Noise::default().tensor(&[5, 4])).unwrap() };
            s.push(Op::ProjectedCrossEntropy, &[hidden, weights, targets]).unwrap()[0]
        });
    }
}

#[test]
fn the_scale_of_dequantised_weights() {
    check(|s| {
        let (x, zero) = (s.exactly(DType::I8, &[3], &[-7.0, 0.0, 9.0]), s.exactly(DType::I8, &[], &[2.0]));
        let scale = s.any(&[]);
        s.op(Op::Dequantize, &[x, scale, zero])
    });
}

#[test]
fn recurrent_cells() {
    for cell in [Cell::Plain, Cell::Gru, Cell::GruResetAfter, Cell::Lstm, Cell::CoupledLstm] {
        check_with(false, &|s| {
            let (gates, parts) = (2 * cell.gates(), cell.state_parts());
            let axes = [Dim::symbol("T"), 2.into(), gates.into()].map(Axis::from);
            let x = s.given(axes.into(), Noise::default().tensor(&[3, 2, gates]));
            let mut operands = vec![x, s.any(&[gates, 2]), s.any(&[gates]), s.any(&[parts, 2, 2])];
            operands.extend((cell == Cell::Lstm).then(|| s.any(&[6])));
            let clip = Real(if cell == Cell::Gru { 0.9 } else { f64::INFINITY });
            s.op(Op::Recurrent { cell, activations: cell.default_activations().to_vec(), clip }, &operands)
        });
    }
}

/// A body of two arguments of type `ty`.
fn body(ty: &Type, build: impl Fn(&mut Assembler, Value, Value) -> Result<Value, axlane_ir::Error>) -> Arc<Program> {
    let mut asm = Assembler::new();
    let [a, b] = ["a", "b"].map(|name| asm.input(name, ty.clone()).unwrap());
    build(&mut asm, a, b).and_then(|result| asm.output("result", result)).unwrap();
    Arc::new(asm.finish())
}

#[test]
fn composites_and_branches() {
    for condition in [0.0, 1.0] {
        check(|s| {
            let (a, b, condition) = (s.any(&[3]), s.any(&[3]), s.exactly(DType::Bool, &[], &[condition]));
            let ty = s.type_of(a).clone();
            let product = body(&ty, |asm, a, b| asm.binary(BinaryFn::Mul, a, b));
            let named =
                Op::Composite(Arc::new(Composite { name: "product".into(), attributes: [].into(), body: product }));
            let branches = [
                body(&ty, |asm, a, b| asm.apply(named.clone(), &[a, b])),
                body(&ty, |asm, a, _| asm.unary(UnaryFn::Sin, a).and_then(|y| asm.slice(y, 0, 1, 2))),
            ];
            let length = Symbol::size("length");
            let results = vec![Type::new(DType::F64, [Axis::from(Dim::from(length.clone()))])];
            let b = s.op(named, &[a, b]);
            s.op(Op::If { branches, results, defines: vec![length] }, &[condition, a, b])
        });
    }
}

/// Until `limit`, or after three iterations if it may stop: `h = sin(h w + x[:, i])`, which is also joined.
fn iterate(s: &mut Sketch, limit: usize, may_stop: bool) -> Result<Value, axlane_ir::Error> {
    let (h, w, x) = (s.any(&[2]), s.any(&[2]), s.any(&[2, 5]));
    let (mut body, mut inner) = (Assembler::new(), Vec::new());
    let controls = [s.size_scalar(limit.into())?, s.scalar(DType::Bool, 1.0)?];
    for (name, like) in [("i", controls[0]), ("h", h), ("w", w), ("x", x)] {
        inner.push(body.input(name, s.type_of(like).clone())?);
    }
    let (scaled, row) =
        (body.binary(BinaryFn::Mul, inner[1], inner[2])?, body.apply(Op::Gather(1), &[inner[3], inner[0]])?);
    let next = body.binary(BinaryFn::Add, scaled, row).and_then(|sum| body.unary(UnaryFn::Sin, sum))?;
    let proceed =
        if may_stop { body.with_scalar(BinaryFn::Less, inner[0], 2.0)? } else { body.scalar(DType::Bool, 1.0)? };
    [("proceed", proceed), ("next", next), ("joined", next)]
        .iter()
        .try_for_each(|&(name, value)| body.output(name, value))?;
    let length = Symbol::size("length");
    let results = vec![s.type_of(h).clone(), Type::new(DType::F64, [Dim::from(length.clone())])];
    let op = Op::Loop { body: Arc::new(body.finish()), carried: 1, results, defines: vec![length] };
    let results = s.push(op, &[controls[0], controls[1], h, w, x])?;
    s.apply(Op::Concat(0), &results)
}

#[test]
fn loops() {
    for (limit, may_stop) in [(4, false), (9, true), (0, false), (0, true)] {
        check(|s| iterate(s, limit, may_stop).unwrap());
    }
}

#[test]
fn sizes_that_depend_on_data() {
    check(|s| {
        let x = s.any(&[7]);
        let small = s.with_scalar(BinaryFn::Less, x, 0.0).unwrap();
        let places = s.op(Op::NonZero(Symbol::size("count")), &[small]);
        let picked = s.op(Op::Gather(0), &[x, places]);
        s.op(Op::Unary(UnaryFn::Exp), &[picked])
    });
}
