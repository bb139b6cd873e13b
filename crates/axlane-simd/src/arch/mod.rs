//! One implementation of the vector traits per level, and the table that detects and enters them.
//!
//! The methods call intrinsics in `unsafe` blocks that share one reason: a value of a level's type exists only inside
//! that level's entry function, which `dispatch` calls only on a CPU that has the features.

/// Implements methods whose bodies are intrinsics of the level that `Self` proves.
macro_rules! intrinsics {
    ($(fn $name:ident($($parameters:tt)*) -> $result:ty { $($body:tt)* })*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> $result {
            // SAFETY: the arguments prove that the CPU has this level; see the module's comment.
            #[allow(unused_unsafe)]
            unsafe { $($body)* }
        }
    )*};
}

/// Declares a wrapper of a native vector, with binary operators given as intrinsics.
macro_rules! wrapper {
    ($name:ident($native:ty) { $($operator:ident::$method:ident = $intrinsic:expr),* $(,)? }) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub(crate) struct $name($native);

        impl $crate::vector::Sealed for $name {}

        $(impl std::ops::$operator for $name {
            type Output = Self;
            intrinsics! { fn $method(self, other: Self) -> Self { Self($intrinsic(self.0, other.0)) } }
        })*
    };
}

/// Declares a level's token. The one list of features gives both its detection and its entry function.
macro_rules! token {
    ($name:ident $(, $detect:ident: $($feature:tt),+)?) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $name(());

        impl $crate::vector::Sealed for $name {}

        impl $name {
            pub(in crate::arch) fn detected() -> bool {
                true $($(&& std::arch::$detect!($feature))+)?
            }

            /// # Safety
            /// `detected` must be true.
            #[inline(never)]
            $($(#[target_feature(enable = $feature)])+)?
            pub(in crate::arch) unsafe fn enter<Op: $crate::SimdOp>(op: Op) -> Op::Output {
                op.run(Self(()))
            }
        }
    };
}

/// The items that every `impl Simd` spells alike.
macro_rules! level_facts {
    ($level:ident, lanes: $lanes:expr, registers: $registers:expr, fma: $fma:expr) => {
        const LEVEL: $crate::Level = $crate::Level::$level;
        const LANES: usize = $lanes;
        const REGISTERS: usize = $registers;
        const HAS_FMA: bool = $fma;

        #[inline(always)]
        fn outline<Op: $crate::SimdOp>(self, op: Op) -> Op::Output {
            // SAFETY: `self` proves that the level was detected.
            unsafe { Self::enter(op) }
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod avx;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(target_arch = "x86_64")]
mod sse2;
#[cfg(target_feature = "simd128")]
mod wasm;

use crate::{Level, SimdOp};

macro_rules! levels {
    ($($(#[$condition:meta])? $level:ident => $token:ty,)*) => {
        /// Whether this build and this CPU can run `level`.
        pub(crate) fn has(level: Level) -> bool {
            match level {
                $($(#[$condition])? Level::$level => <$token>::detected(),)*
                _ => false,
            }
        }

        /// # Safety
        /// `has(level)` must be true.
        #[inline(always)]
        pub(crate) unsafe fn dispatch<Op: SimdOp>(level: Level, op: Op) -> Op::Output {
            match level {
                // SAFETY: the caller has checked the level.
                $($(#[$condition])? Level::$level => unsafe { <$token>::enter(op) },)*
                _ => unreachable!("{level} is not compiled in"),
            }
        }
    };
}

levels! {
    Scalar => portable::scalar::Token,
    #[cfg(feature = "stand-in")] StandIn16 => portable::stand_in::Token,
    #[cfg(target_arch = "x86_64")] Sse2 => sse2::Token,
    #[cfg(target_arch = "x86_64")] Avx => avx::without_avx2::Token,
    #[cfg(target_arch = "x86_64")] Avx2 => avx::with_avx2::Token,
    #[cfg(target_arch = "x86_64")] Avx512 => avx512::Token,
    #[cfg(target_arch = "aarch64")] Neon => neon::Token,
    #[cfg(target_feature = "simd128")] Wasm => wasm::Token,
}
