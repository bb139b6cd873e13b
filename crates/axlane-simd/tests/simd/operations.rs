use axlane_simd::{Bits, Isa, Mask, Simd, SimdOp, Vector};
use proptest::{num::f32::ANY, prelude::*};

#[track_caller]
fn assert_lanes<V: Vector>(name: &str, vector: V, expected: impl Fn(usize) -> f32) {
    let mut lanes = [0.0; 16];
    vector.store(&mut lanes);
    for (lane, &found) in lanes[..V::Simd::LANES].iter().enumerate() {
        let expected = expected(lane);
        let same = found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan());
        assert!(same, "{name} at {}, lane {lane}: {found:e}, expected {expected:e}", V::Simd::LEVEL);
    }
}

struct Floats([f32; 16], [f32; 16]);

impl SimdOp for Floats {
    type Output = ();

    fn run<S: Simd>(self, simd: S) {
        let Self(a, b) = self;
        let (x, y) = (simd.load(&a), simd.load(&b));
        assert_lanes("arithmetic", (x + y) * (x - y) / y, |i| (a[i] + b[i]) * (a[i] - b[i]) / b[i]);
        let fused = |i: usize| if S::HAS_FMA { a[i].mul_add(b[i], a[i]) } else { a[i] * b[i] + a[i] };
        assert_lanes("mul_add", x.mul_add(y, x), fused);
        let mut assigned = x * 2.0 - 1.0;
        assigned += y;
        assigned /= 4.0;
        assert_lanes("assigning", assigned, |i| (a[i] * 2.0 - 1.0 + b[i]) / 4.0);
        assert_lanes("sign", x.abs().sqrt().copysign(-y), |i| a[i].abs().sqrt().copysign(-b[i]));
        assert_lanes("at_least", x.at_least(y), |i| if a[i] < b[i] { b[i] } else { a[i] });
        assert_lanes("at_most", x.at_most(y), |i| if a[i] > b[i] { b[i] } else { a[i] });
        assert_lanes("max", x.max(y), |i| if a[i] < b[i] || b[i].is_nan() { b[i] } else { a[i] });
        assert_lanes("min", x.min(y), |i| if a[i] > b[i] || b[i].is_nan() { b[i] } else { a[i] });
        let mask = (x.lt(y) | x.eq(y)) & x.le(y);
        assert_lanes("select", S::F32::select(mask, x, y), |i| if a[i] <= b[i] { a[i] } else { b[i] });
        assert_eq!(mask.any(), (0..S::LANES).any(|i| a[i] <= b[i]));
        assert_eq!(x.eq(x).all(), !a[..S::LANES].iter().any(|x| x.is_nan()));
        assert_eq!(x.max_lane().is_nan(), !x.eq(x).all());
    }
}

struct Integers([i32; 16], [i32; 16], usize);

impl SimdOp for Integers {
    type Output = ();

    fn run<S: Simd>(self, simd: S) {
        let Self(a, b, count) = self;
        let load = |values: [i32; 16]| simd.load(&values.map(|x| f32::from_bits(x as u32))).to_bits();
        let (x, y) = (load(a), load(b));
        let mixed = ((x + y).shift_left(3) ^ (x - y).shift_right(5)) | (x & y);
        let expected = |i: usize| ((a[i].wrapping_add(b[i]) << 3) ^ (a[i].wrapping_sub(b[i]) >> 5)) | (a[i] & b[i]);
        assert_lanes("integers", mixed.to_float(), |i| expected(i) as f32);
        let dot = |i: usize| ((a[i] as i16 as i32) * (b[i] as i16 as i32)).wrapping_add((a[i] >> 16) * (b[i] >> 16));
        assert_lanes("dot", x.dot_i16_pairs(y).to_float(), |i| dot(i) as f32);

        let quarters = a.map(|x| (x % 1000) as f32 / 4.0);
        let vector = simd.load(&quarters);
        assert_lanes("round", vector.round_to_int().to_float(), |i| quarters[i].round_ties_even() + 0.0);
        let used = || quarters[..S::LANES].iter().copied();
        assert_eq!(vector.sum(), used().sum::<f32>());
        assert_eq!(Some((vector.min_lane(), vector.max_lane())), used().reduce(f32::min).zip(used().reduce(f32::max)));

        let padded = |i: usize| if i < count { quarters[i] } else { 7.0 };
        assert_lanes("load_padded", simd.load_padded(&quarters[..count], 7.0), padded);
        let mut stored = [7.0; 16];
        vector.store_partial(&mut stored[..count]);
        assert_lanes("store_partial", simd.load(&stored), padded);
    }
}

proptest! {
    #[test]
    fn float_operations_match_scalars(a in prop::array::uniform16(ANY), b in prop::array::uniform16(ANY)) {
        Isa::all().into_iter().for_each(|isa| isa.dispatch(Floats(a, b)));
    }

    #[test]
    fn integer_and_partial_operations_match_scalars(a: [i32; 16], b: [i32; 16], count in 0..=16usize) {
        Isa::all().into_iter().for_each(|isa| isa.dispatch(Integers(a, b, count)));
    }
}

struct Widen;

impl SimdOp for Widen {
    type Output = ();

    fn run<S: Simd>(self, simd: S) {
        for bits in (0..=u16::MAX).collect::<Vec<_>>().chunks(S::LANES) {
            // SAFETY: every chunk has `LANES` values.
            let (half, brain) = unsafe { (simd.load_f16_ptr(bits.as_ptr()), simd.load_bf16_ptr(bits.as_ptr())) };
            assert_lanes("f16", half, |i| half::f16::from_bits(bits[i]).to_f32());
            assert_lanes("bf16", brain, |i| half::bf16::from_bits(bits[i]).to_f32());
        }
    }
}

#[test]
fn every_16_bit_float_widens_exactly() {
    Isa::all().into_iter().for_each(|isa| isa.dispatch(Widen));
}
