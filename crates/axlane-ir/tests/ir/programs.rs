use axlane_ir::{Assembler, Axis, Contraction, DType, Dim, Op, Sizes, Symbol, Type, UnaryFn};

fn matrix(rows: Axis, columns: Axis) -> Type {
    Type::new(DType::F32, [rows, columns])
}

#[test]
fn a_program_prints_with_its_names() {
    let mut asm = Assembler::new();
    let x = asm.input("x", matrix(Axis::named("B", Dim::symbol("n")), Axis::named("Din", 3))).unwrap();
    let w = asm.input("w\n", matrix(Axis::named("Din", 3), Axis::named("Dout", 5))).unwrap();
    let y = asm.apply(Op::Contract(Contraction::new("mk", "kn", "mn")), &[x, w]).unwrap();
    asm.output("y", y).unwrap();
    let expected = "input x: f32[B=n, Din=3]\ninput \"w\\n\": f32[Din=3, Dout=5]\n\
        %2: f32[B=n, Dout=5] = contract<ab,bd->ad>(x, \"w\\n\")\noutput y = %2\n";
    assert_eq!(asm.finish().to_string(), expected);
}

#[test]
fn a_mismatch_names_the_axes() {
    let (x, w) = (matrix(2.into(), Axis::named("Din", 3)), matrix(Axis::named("R", 4), 5.into()));
    let error = Op::Contract(Contraction::new("mk", "kn", "mn")).infer(&[&x, &w]).unwrap_err().to_string();
    assert!(error.ends_with("cannot sum axis Din of size 3 against axis R of size 4"), "{error}");
}

#[test]
fn binding_says_which_input_fixed_a_size() {
    let ty = Type::new(DType::F32, [Dim::symbol("S")]);
    let error = Sizes::default().bind(&[("a", &ty, DType::F32, &[3]), ("b", &ty, DType::F32, &[4])]).unwrap_err();
    assert_eq!(
        error.to_string(),
        r#"input "b" has shape [4], expected f32[S]: axis 0 is 4, not 3 (S is 3 in input "a")"#
    );
}

#[test]
fn an_instruction_is_needed_for_the_size_it_defines() {
    let mut asm = Assembler::new();
    let count = asm.input("count", Type::fixed(DType::I64, &[1])).unwrap();
    asm.unary(UnaryFn::Abs, count).unwrap();
    asm.push(Op::ReadSizes(vec![Symbol::integer("n")]), &[count]).unwrap();
    let positions = asm.apply(Op::Iota(Symbol::integer("n").into()), &[]).unwrap();
    assert_eq!(asm.needed_for(&[positions]), [false, true, true]);
}
