//! Small programs that stand for much memory, arithmetic or nesting.

use axlane::{
    DType, Options, Program, Session, Tensor,
    ir::{Assembler, BinaryFn, Contraction, Op, Type, Value},
};

use crate::with_caps;

fn session(mut asm: Assembler, y: Value) -> Session {
    asm.output("y", y).unwrap();
    Session::new(asm.finish(), Options::default().threads(1).memory_limit(1 << 30)).unwrap()
}

fn filled(asm: &mut Assembler, shape: &[usize], value: f32) -> Value {
    asm.literal(Tensor::from_slice(shape, &vec![value; shape.iter().product()]).unwrap()).unwrap()
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, impl ToString>, cause: &str) {
    let message = outcome.err().expect("it is accepted").to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn folding_does_not_keep_doubling_a_constant() {
    with_caps(|| {
        let mut asm = Assembler::new();
        let seed = filled(&mut asm, &[4], 1.0);
        let y = (0..36).fold(seed, |x, _| asm.apply(Op::Concat(0), &[x, x]).unwrap());
        let session = session(asm, y);
        let optimized = session.optimized_program().unwrap();
        let literals = optimized.instructions().iter().filter_map(|step| optimized.constant(step.results[0]));
        assert!(literals.map(|literal| literal.bytes().len()).sum::<usize>() < 8 << 20);
        assert_refused(session.run(&[]), "more than the memory limit");
    });
}

#[test]
fn folding_leaves_long_arithmetic_to_the_kernels() {
    let products_left = |count: usize| {
        let mut asm = Assembler::new();
        let matrix = filled(&mut asm, &[90, 90], 0.011);
        let product = || Op::Contract(Contraction::new("mk", "kn", "mn"));
        let y = (0..count).fold(matrix, |x, _| asm.apply(product(), &[x, matrix]).unwrap());
        session(asm, y).optimized_program().unwrap().instructions().iter().filter(|step| step.op == product()).count()
    };
    assert_eq!(products_left(3), 0);
    assert!(products_left(100) > 50);
}

#[test]
fn a_huge_broadcast_is_refused_when_it_would_be_stored() {
    with_caps(|| {
        let mut asm = Assembler::new();
        let one = filled(&mut asm, &[], 1.0);
        let y = asm.apply(Op::Broadcast(Type::fixed(DType::F32, &[1 << 20, 1 << 30]).axes), &[one]).unwrap();
        assert_refused(session(asm, y).run(&[]), "more than the memory limit");
    });
}

#[test]
fn ranks_and_nesting_in_a_saved_program_are_bounded() {
    let load = |step: String| {
        let text = format!(r#"{{"format": "axlane", "version": 1, "steps": [{step}], "outputs": []}}"#);
        Program::from_json(text.as_bytes())
    };
    let input = |sizes: String| load(format!(r#"{{"input": "x", "type": "f32[{sizes}]"}}"#));
    input(["1"; 32].join(", ")).unwrap();
    assert_refused(input(["1"; 33].join(", ")), "at most 32");
    assert_refused(input("4294967296, 4294967296".into()), "too many elements");
    assert_refused(input(format!("{}N{}", "(".repeat(100_000), ")".repeat(100_000))), "nested too deeply");
    assert_refused(input((0..40).map(|n| format!("(A{n} + 1)")).collect::<Vec<_>>().join("*")), "too complex");

    let nested = |depth| {
        let list = format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        load(format!(r#"{{"let": [], "op": "custom", "name": "a", "attributes": {{"a": {list}}}, "results": []}}"#))
    };
    nested(100).unwrap();
    assert_refused(nested(10_000), "nested more than 128 deep");
}

/// Each branch is alive until the end and is also an output, which is the hardest case for the planner.
#[test]
fn a_wide_program_gives_every_output() {
    const WIDTH: usize = 2000;
    let mut asm = Assembler::new();
    let x = asm.input("x", Type::fixed(DType::F32, &[1])).unwrap();
    let branch = |number: usize| {
        let value = asm.with_scalar(BinaryFn::Add, x, number as f64).unwrap();
        asm.output(&number.to_string(), value).map(|()| value).unwrap()
    };
    let mut branches: Vec<_> = (0..WIDTH).map(branch).collect();
    branches.reverse();
    branches.push(branches[7]);
    let y = asm.apply(Op::Concat(0), &branches).unwrap();

    let outputs = session(asm, y).run(&[("x", Tensor::from_slice(&[1], &[0.5f32]).unwrap().view())]).unwrap();
    let found: Vec<_> = outputs.iter().flat_map(|output| output.as_slice::<f32>().unwrap()).copied().collect();
    let numbers = (0..WIDTH).chain((0..WIDTH).rev()).chain([WIDTH - 8]);
    assert_eq!(found, numbers.map(|number| number as f32 + 0.5).collect::<Vec<_>>());
}
