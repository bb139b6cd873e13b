use axlane_ir::{Axis, DType, Dim, Symbol, Type, Window};
use proptest::prelude::*;

#[test]
fn two_spellings_of_a_size_are_equal() {
    let (b, s) = (Dim::symbol("B"), Dim::symbol("S"));
    assert_eq!((&b * (&s + 1) * 384).floor_div((&s + 1) * 32), &b * 12);
    assert_eq!(s.at_most(i64::MAX), s);
    assert_eq!(s.at_most(512).broadcast(&s), s);
    assert_eq!(b.broadcast(&s).broadcast(&b), s.broadcast(&b));
    assert_eq!((&s * 2 + s.at_most(512) - 1).to_string(), "2*S + min(512, S) - 1");
}

#[test]
fn strided_windows_keep_sizes_short() {
    let window = Window { stride: 2, padding: [1.into(), 1.into()], ..Window::new(3) };
    let size = (0..5).fold(Dim::symbol("H"), |size, _| window.positions(&size));
    assert_eq!(size.to_string(), "floor_div(H + 31, 32)");
}

#[test]
fn overflow_and_runaway_growth_are_invalid() {
    assert!(!(Dim::fixed(i64::MAX) + 1).is_valid());
    assert!(!Dim::fixed(i64::MIN).floor_div(-1).is_valid());
    assert!(!Dim::symbol("S").floor_div(0).is_valid());
    assert!(!(0..64).fold(Dim::symbol("S") + Dim::symbol("T"), |size, _| &size * &size).is_valid());
}

#[test]
fn types_read_back_from_their_text() {
    let odd = "a \"b\"\\\n\u{301}\u{7f}é'=,]";
    let sizes = [Dim::symbol(odd), Dim::symbol("min") * i64::MIN + Symbol::integer("")];
    let ty = Type::new(DType::BF16, [Axis::named(odd, &sizes[0]), (&sizes[1]).into(), Axis::named("x.y", 0)]);
    assert_eq!(ty.to_string().parse(), Ok(ty));
    assert_eq!(" 2 * (S+1) -S".parse(), Ok(Dim::symbol("S") + 2));
    for (text, cause) in [
        ("float[2]", "\"float\" is not one of f32"),
        ("f32[2 3]", "expected ',' or ']' at \"3]\""),
        ("f32[-2]", "negative size"),
        ("f32[floor_div(S, 0)]", "divides by zero"),
        ("f32[min(S)]", "no function \"min\" of 1 sizes"),
        ("f32[\"S]", "closing quote"),
        (&format!("f32[{}", "max(".repeat(100_000)), "nested too deeply"),
    ] {
        crate::fails(text.parse::<Type>(), cause);
    }
}

/// A symbolic expression, and its value by plain arithmetic for `a` and `b`.
fn expression(a: i64, b: i64) -> impl Strategy<Value = (Dim, i64)> {
    let leaf = prop_oneof![
        (-6..7i64).prop_map(|n| (Dim::fixed(n), n)),
        Just((Dim::symbol("a"), a)),
        Just((Symbol::integer("b").into(), b)),
    ];
    leaf.prop_recursive(4, 16, 3, |inner| {
        (0..8, inner.clone(), inner.clone(), inner).prop_map(|(choice, (x, m), (y, n), (z, k))| match choice {
            0 => (x + y, m + n),
            1 => (x - y, m - n),
            2 => (x * y, m * n),
            3 | 4 if n != 0 => (x.floor_div(y), (m as f64 / n as f64).floor() as i64),
            5 => (x.at_most(y), m.min(n)),
            6 => (x.if_zero(y, z), if m == 0 { n } else { k }),
            _ => (x.at_least(y), m.max(n)),
        })
    })
}

proptest! {
    #[test]
    fn simplifying_keeps_the_value(
        (a, b, (dim, expected)) in (0..9i64, -8..9i64).prop_flat_map(|(a, b)| (Just(a), Just(b), expression(a, b)))
    ) {
        prop_assume!(dim.is_valid());
        let found = dim.substitute(&|symbol| Some(Dim::fixed(if symbol.name() == "a" { a } else { b })));
        prop_assert_eq!(found.as_fixed(), Some(expected));
        prop_assert!(!dim.known_to_differ(&expected.into()));
        let wider = dim.broadcast(&Dim::symbol("a")).broadcast(&dim.at_most(7));
        for dim in [dim, wider].into_iter().filter(Dim::is_valid) {
prop_assert_eq!(dim.to_string().parse(), Ok(dim));
}
    }
}
