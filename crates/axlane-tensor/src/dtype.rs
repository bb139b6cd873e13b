//! Element types.

use std::fmt;

use half::{bf16, f16};

use crate::{
    convert::round_to_odd,
    narrow::{f4e2m1, f6e2m3, f6e3m2, f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f8e8m0, i2, i4, u2, u4},
};

/// A Rust type that can be the element of a tensor.
pub trait Element: bytemuck::NoUninit + Default + PartialOrd + fmt::Debug + Send + Sync + sealed::Cast {
    /// The matching element type.
    const DTYPE: DType;

    /// The nearest `f64`.
    fn to_f64(self) -> f64;
    /// Floats round to nearest, ties to even; integers truncate and saturate; `bool` is `value != 0`.
    fn from_f64(value: f64) -> Self;
    /// Exact for integers; floats truncate and saturate.
    fn to_i128(self) -> i128;
    /// Floats round to nearest; integers wrap; `bool` is `value != 0`.
    fn from_i128(value: i128) -> Self;
}

pub(crate) mod sealed {
    /// Views aligned bytes as elements.
    pub trait Cast: Sized {
        fn cast(bytes: &[u8]) -> Option<&[Self]>;
        fn cast_mut(bytes: &mut [u8]) -> Option<&mut [Self]>;
    }
}

macro_rules! dtypes {
    ($($variant:ident: $rust:ident),*; $($narrow:ident: $small:ident $bits:literal),*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($rust), "`")] $variant,)*
            $(#[doc = concat!("[`", stringify!($small), "`]")] $narrow,)*
        }

        impl DType {
            /// Every element type that has arithmetic, which is all but the [`NARROW`](Self::NARROW) ones.
            pub const ALL: &[DType] = &[$(Self::$variant),*];

            /// The types of [`narrow`](crate::narrow), which can only be moved and converted.
            pub const NARROW: &[DType] = &[$(Self::$narrow),*];

            /// Whether this is one of [`NARROW`](Self::NARROW).
            pub const fn is_narrow(self) -> bool {
                matches!(self, $(Self::$narrow)|*)
            }

            /// The bits of an element's bytes that it uses.
            pub const fn bits(self) -> usize {
                match self { $(Self::$narrow => $bits,)* _ => 8 * self.size() }
            }

            /// The bytes that one element takes.
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => size_of::<$rust>(),)* $(Self::$narrow => size_of::<$small>(),)* }
            }

            /// The name of the Rust type.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($rust),)* $(Self::$narrow => stringify!($small),)* }
            }
        }
    };
}

dtypes!(
    F32: f32, F64: f64, F16: f16, BF16: bf16,
    I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64,
    Bool: bool;
    F8E4M3FN: f8e4m3fn 8, F8E4M3FNUZ: f8e4m3fnuz 8, F8E5M2: f8e5m2 8, F8E5M2FNUZ: f8e5m2fnuz 8, F8E8M0: f8e8m0 8,
    F6E2M3: f6e2m3 6, F6E3M2: f6e3m2 6, F4E2M1: f4e2m1 4, I4: i4 4, U4: u4 4, I2: i2 2, U2: u2 2
);

impl DType {
    /// The type that [`name`](Self::name) calls `name`.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().chain(Self::NARROW).copied().find(|dtype| dtype.name() == name)
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::BF16)
            || (self.is_narrow() && !matches!(self, Self::I4 | Self::U4 | Self::I2 | Self::U2))
    }

    /// Whether this is a signed or unsigned integer type.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    /// Whether the type has negative values.
    pub const fn is_signed(self) -> bool {
        !matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64 | Self::Bool | Self::U4 | Self::U2 | Self::F8E8M0)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Evaluates an expression with a name bound to the Rust type of a [`DType`].
///
/// ```
/// use axlane_tensor::{DType, with_element};
/// assert_eq!(with_element!(DType::I16, T => size_of::<T>()), 2);
/// ```
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@each $dtype, $T, $body,
            F32: f32, F64: f64, F16: $crate::f16, BF16: $crate::bf16,
            I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64, Bool: bool,
            F8E4M3FN: $crate::narrow::f8e4m3fn, F8E4M3FNUZ: $crate::narrow::f8e4m3fnuz, F8E5M2: $crate::narrow::f8e5m2,
            F8E5M2FNUZ: $crate::narrow::f8e5m2fnuz, F8E8M0: $crate::narrow::f8e8m0, F6E2M3: $crate::narrow::f6e2m3,
            F6E3M2: $crate::narrow::f6e3m2, F4E2M1: $crate::narrow::f4e2m1, I4: $crate::narrow::i4,
            U4: $crate::narrow::u4, I2: $crate::narrow::i2, U2: $crate::narrow::u2)
    };
    (@each $dtype:expr, $T:ident, $body:expr, $($variant:ident: $rust:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => { type $T = $rust; $body })*
            #[allow(unreachable_patterns)]
            other => unreachable!("{other} has no Rust type"),
        }
    };
}

macro_rules! numbers {
    ($($variant:ident: $rust:ident),* => |$x:ident| $to_f64:expr, $from_f64:expr, $to_i128:expr, $from_i128:expr) => {$(
        #[allow(clippy::unnecessary_cast)]
        impl Element for $rust {
            const DTYPE: DType = DType::$variant;

            #[inline]
            fn to_f64(self) -> f64 { let $x = self; $to_f64 }
            #[inline]
            fn from_f64($x: f64) -> Self { $from_f64 }
            #[inline]
            fn to_i128(self) -> i128 { let $x = self; $to_i128 }
            #[inline]
            fn from_i128($x: i128) -> Self { $from_i128 }
        }

        impl sealed::Cast for $rust {
            #[inline]
            fn cast(bytes: &[u8]) -> Option<&[Self]> {
                // An empty slice may dangle at any address.
                if bytes.is_empty() { Some(&[]) } else { bytemuck::try_cast_slice(bytes).ok() }
            }

            #[inline]
            fn cast_mut(bytes: &mut [u8]) -> Option<&mut [Self]> {
                if bytes.is_empty() { Some(&mut []) } else { bytemuck::try_cast_slice_mut(bytes).ok() }
            }
        }
    )*};
}

numbers!(
    F32: f32, F64: f64, I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64
    => |x| x as f64, x as Self, x as i128, x as Self
);
numbers!(
    F16: f16, BF16: bf16
    => |x| x.to_f32().into(), Self::from_f32(round_to_odd(x)), x.to_f32() as i128, Self::from_f32(round_to_odd(x as f64))
);

impl Element for bool {
    const DTYPE: DType = DType::Bool;

    #[inline]
    fn to_f64(self) -> f64 {
        self.into()
    }

    #[inline]
    fn from_f64(value: f64) -> Self {
        value != 0.0
    }

    #[inline]
    fn to_i128(self) -> i128 {
        self.into()
    }

    #[inline]
    fn from_i128(value: i128) -> Self {
        value != 0
    }
}

impl sealed::Cast for bool {
    fn cast(bytes: &[u8]) -> Option<&[Self]> {
        bytemuck::checked::try_cast_slice(bytes).ok()
    }

    fn cast_mut(bytes: &mut [u8]) -> Option<&mut [Self]> {
        // Leased storage holds whatever its last user left.
        bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        bytemuck::checked::try_cast_slice_mut(bytes).ok()
    }
}
