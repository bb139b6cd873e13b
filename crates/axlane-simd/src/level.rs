//! SIMD levels, and the proof that this CPU has one.

use std::{fmt, str::FromStr};

use once_cell::sync::Lazy;

use crate::{SimdOp, arch};

const LEVEL_VARIABLE: &str = "AXLANE_SIMD";

/// A set of vector instructions that kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Level {
    /// One lane, on any CPU.
    Scalar,
    /// Four lanes, on any x86-64 CPU.
    Sse2,
    /// Eight lanes, without fused multiply-add.
    Avx,
    /// Eight lanes: AVX2 with FMA and F16C.
    Avx2,
    /// Sixteen lanes: AVX-512 F, BW, DQ and VL.
    Avx512,
    /// Four lanes, on AArch64.
    Neon,
    /// Four lanes, in a WebAssembly module that was built with `simd128`.
    Wasm,
    /// Sixteen lanes in plain Rust, for tests. Needs the `stand-in` feature and is never chosen by detection.
    #[doc(hidden)]
    StandIn16,
}

impl Level {
    /// The hardware levels; within one architecture, slowest first.
    const HARDWARE: [Level; 7] =
        [Self::Scalar, Self::Sse2, Self::Avx, Self::Avx2, Self::Avx512, Self::Neon, Self::Wasm];

    /// The name used by `--simd`, `AXLANE_SIMD` and kernel names.
    pub fn name(self) -> &'static str {
        match self {
            Self::Scalar => "scalar",
            Self::Sse2 => "sse2",
            Self::Avx => "avx",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
            Self::Wasm => "wasm",
            Self::StandIn16 => "standin16",
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Level {
    type Err = LevelError;

    fn from_str(name: &str) -> Result<Self, LevelError> {
        let known = Self::HARDWARE.into_iter().find(|level| level.name().eq_ignore_ascii_case(name.trim()));
        known.ok_or_else(|| LevelError::Unknown(name.to_owned()))
    }
}

/// Why a level cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LevelError {
    /// The text names no level.
    #[error("unknown SIMD level {0:?}: expected one of {names}", names = list(&Level::HARDWARE))]
    Unknown(String),
    /// The CPU lacks the level.
    #[error("SIMD level {0} is not supported by this CPU, which has {names}", names = list(&DETECTED))]
    Unsupported(Level),
    /// `AXLANE_SIMD` holds an unusable value.
    #[error("{LEVEL_VARIABLE}: {0}")]
    Environment(Box<LevelError>),
}

fn list(levels: &[Level]) -> String {
    levels.iter().map(|level| level.name()).collect::<Vec<_>>().join(", ")
}

static DETECTED: Lazy<Vec<Level>> = Lazy::new(|| Level::HARDWARE.into_iter().filter(|&l| arch::has(l)).collect());

/// A level that this CPU is known to support.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Isa(Level);

impl Isa {
    /// The level that every CPU has.
    pub const SCALAR: Isa = Isa(Level::Scalar);

    /// Checks that the CPU supports `level`.
    pub fn new(level: Level) -> Result<Self, LevelError> {
        if arch::has(level) { Ok(Self(level)) } else { Err(LevelError::Unsupported(level)) }
    }

    /// The fastest level of this CPU.
    pub fn best() -> Self {
        DETECTED.last().map_or(Self::SCALAR, |&level| Self(level))
    }

    /// The level that `AXLANE_SIMD` names, or the fastest one when it is unset or empty.
    pub fn from_env() -> Result<Self, LevelError> {
        match std::env::var_os(LEVEL_VARIABLE).filter(|name| !name.is_empty()) {
            None => Ok(Self::best()),
            Some(name) => {
                name.to_string_lossy().parse().and_then(Self::new).map_err(|e| LevelError::Environment(Box::new(e)))
            }
        }
    }

    /// Every usable level: this CPU's, slowest first.
    pub fn all() -> Vec<Self> {
        DETECTED.iter().map(|&level| Self(level)).chain(Self::new(Level::StandIn16).ok()).collect()
    }

    /// Which level this is.
    pub fn level(self) -> Level {
        self.0
    }

    /// Runs `op`, compiled for this level.
    #[inline]
    pub fn dispatch<Op: SimdOp>(self, op: Op) -> Op::Output {
        // SAFETY: an `Isa` only ever holds a level for which `arch::has` is true.
        unsafe { arch::dispatch(self.0, op) }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
