use std::sync::Arc;

use axlane_ir::{Assembler, BinaryFn, Composite, Contraction, DType, Op, Origin, Program, Value};
use axlane_tensor::Tensor;
use axlane_train::{Adapter, Lora};

use crate::{assert_close, assert_fails, run, values, wavy};

fn node(asm: &mut Assembler, name: &str) {
    asm.set_origin(Some(Arc::new(Origin { name: name.into(), ..Origin::default() })));
}

fn contract(asm: &mut Assembler, labels: [&str; 3], operands: [Value; 2]) -> Value {
    asm.apply(Op::Contract(Contraction::new(labels[0], labels[1], labels[2])), &operands).unwrap()
}

/// From `x[rows, 4]` to `y`, by `body`.
fn program(body: impl FnOnce(&mut Assembler, Value) -> Value) -> Program {
    let mut asm = Assembler::new();
    let x = asm.input("x", "f32[rows, 4]".parse().unwrap()).unwrap();
    let y = body(&mut asm, x);
    asm.output("y", y).unwrap();
    asm.finish()
}

fn bank(asm: &mut Assembler, name: &str, dtype: DType, shape: &[usize]) -> Value {
    asm.bank(name, wavy(dtype, shape, name.len())).unwrap()
}

/// Three modules in a row, each from 4 values to 4.
pub(crate) fn layers() -> Program {
    program(|asm, x| {
        ["layers.0.q_proj", "layers.0.kq_proj", "layers.1.q_proj"].iter().fold(x, |x, module| {
            let weight = bank(asm, &format!("{module}.weight"), DType::F32, &[4, 4]);
            contract(asm, ["mk", "nk", "mn"], [x, weight])
        })
    })
}

/// An adapter whose `B` is not zero.
pub(crate) fn trained(program: &Program, targets: &[&str]) -> Adapter {
    let adapter = Adapter::new(program, &Lora::new(targets, 2)).unwrap();
    let variables = adapter.variables().unwrap();
    for (salt, (name, variable)) in variables.snapshot().iter().enumerate() {
        variables.insert(name, wavy(DType::F32, variable.tensor.shape(), salt), true).unwrap();
    }
    adapter.with_variables(&variables).unwrap()
}

/// Checks both edits of a program that maps 4 values to 6 against the formula. Gives the merged one.
#[track_caller]
fn check(program: &Program, target: &str, module: &str) -> Program {
    let (adapter, x) = (trained(program, &[target]), wavy(DType::F32, &[3, 4], 1));
    assert_eq!(Vec::from_iter(adapter.modules()), [(module, 2, 4.0)]);
    let factors = adapter.variables().unwrap();
    let [a, b] = ["A", "B"].map(|name| values(&factors.get(&format!("{module}.lora_{name}.weight")).unwrap().tensor));
    let (mut expected, inputs) = (run(program, &x), values(&x));
    for (index, y) in expected.iter_mut().enumerate() {
        let term = |r: usize, k: usize| 2.0 * b[index % 6 * 2 + r] * a[r * 4 + k] * inputs[index / 6 * 4 + k];
        *y += (0..8).map(|pair| term(pair / 4, pair % 4)).sum::<f64>();
    }
    let merged = adapter.merge(program).unwrap();
    assert_close(&run(&adapter.attach(program).unwrap(), &x), &expected, 1e-5);
    assert_close(&run(&merged, &x), &expected, 1e-5);
    merged
}

fn banks(program: &Program) -> Vec<String> {
    let banks = program.bindings().iter().filter(|binding| binding.stored().is_some());
    banks.map(|bank| format!("{} {}", bank.name, program.type_of(bank.value))).collect()
}

#[test]
fn either_orientation_and_either_side() {
    for (weight_labels, shape) in [("nk", [6, 4]), ("kn", [4, 6])] {
        for is_left in [false, true] {
            let program = program(|asm, x| {
                let weight = bank(asm, "a.q.weight", DType::F32, &shape);
                match is_left {
                    true => contract(asm, [weight_labels, "mk", "mn"], [weight, x]),
                    false => contract(asm, ["mk", weight_labels, "mn"], [x, weight]),
                }
            });
            for target in ["q", "a.q", "q.weight"] {
                assert_eq!(banks(&check(&program, target, "a.q")), banks(&program));
            }
        }
    }
}

#[test]
fn a_cast_weight_is_merged_without_rounding() {
    let program = program(|asm, x| {
        let weight = bank(asm, "q.weight", DType::BF16, &[6, 4]);
        let weight = asm.cast(weight, DType::F32).unwrap();
        contract(asm, ["mk", "nk", "mn"], [x, weight])
    });
    assert_eq!(banks(&check(&program, "q", "q")), ["q.weight f32[6, 4]"]);
}

#[test]
fn an_exported_node_is_named_after_its_module() {
    let program = program(|asm, x| {
        let weight = bank(asm, "onnx::MatMul_7", DType::F32, &[6, 4]);
        let weight = asm.permute(weight, &[1, 0]).unwrap();
        node(asm, "/layer.0/query/MatMul");
        contract(asm, ["mk", "kn", "mn"], [x, weight])
    });
    for target in ["query", "/layer.0/query/MatMul", "onnx::MatMul_7"] {
        assert_eq!(banks(&check(&program, target, "layer.0.query")), ["layer.0.query.merged_weight f32[4, 6]"]);
    }
}

#[test]
fn a_node_of_the_newer_exporter_has_its_module_in_a_note() {
    let program = program(|asm, x| {
        let weight = bank(asm, "val_7", DType::F32, &[4, 6]);
        let scopes = ("pkg.torch.onnx.name_scopes".into(), "['', 'layer.0', 'layer.0.query', 'linear']".into());
        asm.set_origin(Some(Arc::new(Origin {
            name: "node_linear".into(),
            metadata: [scopes].into(),
            ..Origin::default()
        })));
        contract(asm, ["mk", "kn", "mn"], [x, weight])
    });
    check(&program, "query", "layer.0.query");
}

#[test]
fn a_weight_may_be_split_into_heads_or_quantised() {
    let heads = program(|asm, x| {
        let weight = bank(asm, "q.weight", DType::F32, &[6, 4]);
        let weight = asm.reshape(weight, [2, 3, 4]).unwrap();
        contract(asm, ["mk", "hdk", "mhd"], [x, weight])
    });
    check(&heads, "q", "q");
    let quantised = program(|asm, x| {
        let weight = Tensor::from_i64(DType::I8, &[6, 4], &Vec::from_iter(-12..12)).unwrap();
        let weight = asm.bank("q.weight", weight.into()).unwrap();
        let (scale, zero) = (asm.scalar(DType::F32, 0.1).unwrap(), asm.scalar(DType::I8, 1.0).unwrap());
        let weight = asm.apply(Op::Dequantize, &[weight, scale, zero]).unwrap();
        contract(asm, ["mk", "nk", "mn"], [x, weight])
    });
    check(&quantised, "q", "q");
}

#[test]
fn a_tied_table_is_left_as_it_was() {
    let program = program(|asm, x| {
        let table = bank(asm, "embed.weight", DType::F32, &[6, 4]);
        let index = asm.scalar(DType::I64, 2.0).unwrap();
        let row = asm.apply(Op::Gather(0), &[table, index]).unwrap();
        let first = asm.slice(row, 0, 0, 1).unwrap();
        node(asm, "head");
        let y = contract(asm, ["mk", "nk", "mn"], [x, table]);
        asm.binary(BinaryFn::Add, y, first).unwrap()
    });
    assert_eq!(banks(&check(&program, "head", "head")), ["embed.weight f32[6, 4]", "head.merged_weight f32[6, 4]"]);
    assert_fails(Adapter::new(&program, &Lora::new(&["embed"], 2)), &["\"embed\" matches no", "\"head\""]);
}

#[test]
fn only_a_targeted_composite_is_opened() {
    let body = program(|asm, x| {
        let weight = asm.input("w", "f32[6, 4]".parse().unwrap()).unwrap();
        contract(asm, ["mk", "nk", "mn"], [x, weight])
    });
    let linear =
        Op::Composite(Arc::new(Composite { name: "linear".into(), attributes: Default::default(), body: body.into() }));
    let program = program(|asm, x| {
        let [q, k] = ["q.weight", "key.weight"].map(|name| {
            let weight = bank(asm, name, DType::F32, &[6, 4]);
            asm.apply(linear.clone(), &[x, weight]).unwrap()
        });
        asm.binary(BinaryFn::Add, q, k).unwrap()
    });
    assert_eq!(check(&program, "q", "q").instructions().iter().filter(|step| step.op == linear).count(), 1);
}

#[test]
fn a_fresh_adapter_is_as_pefts() {
    let (program, mut lora) = (layers(), Lora::new(&["q_proj"], 64));
    let adapter = Adapter::new(&program, &lora).unwrap();
    assert_eq!(Vec::from_iter(adapter.modules().map(|module| module.0)), ["layers.0.q_proj", "layers.1.q_proj"]);
    assert_eq!((adapter.parameter_count(), adapter.scale_of("layers.0.q_proj")), (1024, Some(2.0)));
    let a = values(&adapter.variables().unwrap().get("layers.0.q_proj.lora_A.weight").unwrap().tensor);
    let [least, most] = [f64::min, f64::max].map(|pick| a.iter().copied().fold(0.0, pick));
    assert!((-0.5..-0.48).contains(&least) && (0.48..0.5).contains(&most), "{least} {most}");
    let x = wavy(DType::F32, &[3, 4], 1);
    assert_close(&run(&adapter.attach(&program).unwrap(), &x), &run(&program, &x), 1e-6);

    assert_eq!(Adapter::new(&program, &lora).unwrap(), adapter);
    lora.seed = 1;
    assert_ne!(Adapter::new(&program, &lora).unwrap(), adapter);
}

#[test]
fn mistakes_are_named() {
    let (layers, adapter) = (layers(), trained(&layers(), &["layers.0.q_proj"]));
    let listed = "\"q_proj\", \"kq_proj\", or whole names such as \"layers.0.q_proj\"";
    assert_fails(Adapter::new(&layers, &Lora::new(&["q_proj", "proj"], 2)), &["\"proj\" matches no", listed]);
    assert_fails(Adapter::new(&layers, &Lora::new(&["q_proj"], 0)), &["rank"]);
    assert_fails(Adapter::new(&layers, &Lora::new(&["q_proj"], usize::MAX)), &["too large"]);
    assert_fails(adapter.attach(&adapter.attach(&layers).unwrap()), &["already has an adapter"]);
    let single = |name: &str, outputs| {
        program(|asm, x| {
            let weight = bank(asm, name, DType::F32, &[outputs, 4]);
            contract(asm, ["mk", "nk", "mn"], [x, weight])
        })
    };
    assert_fails(adapter.merge(&single("other.weight", 4)), &["\"layers.0.q_proj\", which this model lacks"]);
    assert_fails(adapter.attach(&single("layers.0.q_proj.weight", 6)), &["maps 4 values to 4", "maps 4 to 6"]);
    assert_fails(trained(&single("q_proj.weight", 4), &["q_proj"]).attach(&layers), &["could mean"]);
    adapter.attach(&single("wrapper.layers.0.q_proj.weight", 4)).unwrap();
}
