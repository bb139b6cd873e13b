use axlane_simd::{Isa, Level, LevelError, Simd, SimdOp};

struct Report;

impl SimdOp for Report {
    type Output = (Level, usize, usize);

    fn run<S: Simd>(self, _: S) -> Self::Output {
        (S::LEVEL, S::LANES * 4, size_of::<S::F32>())
    }
}

#[test]
fn dispatch_enters_the_level_asked_for() {
    for isa in Isa::all() {
        let (level, lane_bytes, vector_bytes) = isa.dispatch(Report);
        assert_eq!((level, lane_bytes), (isa.level(), vector_bytes));
    }
}

#[test]
fn the_stand_in_is_tested_but_never_detected() {
    assert_eq!(Isa::all().last().unwrap().level(), Level::StandIn16);
    assert_ne!(Isa::best().level(), Level::StandIn16);
}

#[test]
fn a_foreign_level_is_refused_by_name() {
    let foreign = if cfg!(target_arch = "aarch64") { Level::Avx2 } else { Level::Neon };
    let error = Isa::new(foreign).unwrap_err();
    assert_eq!(error, LevelError::Unsupported(foreign));
    assert!(error.to_string().contains("which has scalar"), "{error}");
}

#[test]
fn names_parse() {
    assert_eq!("AVX2".parse(), Ok(Level::Avx2));
    let message = "avx3".parse::<Level>().unwrap_err().to_string();
    assert_eq!(message, "unknown SIMD level \"avx3\": expected one of scalar, sse2, avx, avx2, avx512, neon, wasm");
}
