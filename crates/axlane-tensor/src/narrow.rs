//! Floats of 8 bits or fewer and integers of 4 bits or fewer. Each takes a whole byte, of which it uses the low bits.
//!
//! They are for storage: a program may move and convert them, and computes in a wider type.
//!
//! ```
//! use axlane_tensor::{Element, narrow::f8e4m3fn};
//!
//! assert_eq!(f8e4m3fn::from_f64(0.3).to_f64(), 0.3125);
//! assert!(f8e4m3fn::from_f64(500.0).to_f64().is_nan());
//! ```

use std::{cmp::Ordering, fmt};

use crate::{DType, Element, dtype::sealed};

/// Which codes of a float are not numbers.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    None,
    /// The highest exponent holds the infinities and NaNs.
    Ieee,
    /// The greatest magnitude is NaN.
    Highest,
    /// Negative zero is NaN.
    NegativeZero,
}

#[derive(Clone, Copy)]
enum Format {
    /// The bits of the exponent and of the mantissa, and the exponent's bias.
    Float(u32, u32, i32, Specials),
    /// `2^(code - 127)`, with 255 for NaN.
    PowerOfTwo,
    /// The least and the greatest value.
    Integer(i8, i8),
}

/// The exponent of a normal `f64`, and -1023 for a smaller one.
fn exponent_of(magnitude: f64) -> i32 {
    (magnitude.to_bits() >> 52) as i32 - 1023
}

impl Format {
    fn decode(self, code: u8) -> f64 {
        match self {
            Self::Integer(least, greatest) => (((code as i8).wrapping_sub(least) & (greatest - least)) + least).into(),
            Self::PowerOfTwo if code == u8::MAX => f64::NAN,
            Self::PowerOfTwo => 2f64.powi(i32::from(code) - 127),
            Self::Float(exponent_bits, mantissa_bits, bias, specials) => {
                let (sign, one) = (1 << (exponent_bits + mantissa_bits), 1 << mantissa_bits);
                let (is_negative, rest) = (code & sign != 0, code & (sign - 1));
                let (exponent, mantissa) = (i32::from(rest / one), rest % one);
                let magnitude = match specials {
                    Specials::Ieee if rest == sign - one => f64::INFINITY,
                    Specials::Ieee if rest > sign - one => f64::NAN,
                    Specials::Highest if rest == sign - 1 => f64::NAN,
                    Specials::NegativeZero if code == sign => f64::NAN,
                    _ => {
                        let significand = if exponent == 0 { mantissa } else { one + mantissa };
                        f64::from(significand) * 2f64.powi(exponent.max(1) - bias - mantissa_bits as i32)
                    }
                };
                if is_negative { -magnitude } else { magnitude }
            }
        }
    }

    fn encode(self, value: f64) -> u8 {
        match self {
            Self::Integer(least, greatest) => self.wrap((value as i8).clamp(least, greatest).into()),
            // Ties round up, which a third more turns into rounding down.
            Self::PowerOfTwo if value > 0.0 => (exponent_of(value / 0.75) + 127).clamp(0, 255) as u8,
            Self::PowerOfTwo => u8::MAX,
            Self::Float(exponent_bits, mantissa_bits, bias, specials) => {
                let (sign_bit, one) = (1u8 << (exponent_bits + mantissa_bits), 1u8 << mantissa_bits);
                let sign = if value.is_sign_negative() { sign_bit } else { 0 };
                let (greatest, overflow, nan) = match specials {
                    // Without a NaN, the convention is a zero of the other sign.
                    Specials::None => (sign_bit - 1, sign | (sign_bit - 1), sign ^ sign_bit),
                    Specials::Ieee => (sign_bit - one - 1, sign | (sign_bit - one), sign | (sign_bit - one / 2)),
                    Specials::Highest => (sign_bit - 2, sign | (sign_bit - 1), sign | (sign_bit - 1)),
                    Specials::NegativeZero => (sign_bit - 1, sign_bit, sign_bit),
                };
                if value.is_nan() {
                    return nan;
                }
                let magnitude = value.abs().min(f32::MAX.into());
                let exponent = exponent_of(magnitude).max(1 - bias);
                let significand = (magnitude * 2f64.powi(mantissa_bits as i32 - exponent)).round_ties_even();
                match (exponent + bias - 1) * i32::from(one) + significand as i32 {
                    0 if specials == Specials::NegativeZero => 0,
                    rest if rest > greatest.into() => overflow,
                    rest => sign | rest as u8,
                }
            }
        }
    }

    fn wrap(self, value: i128) -> u8 {
        match self {
            Self::Integer(least, greatest) => value as u8 & (greatest - least) as u8,
            _ => self.encode(value as f64),
        }
    }
}

macro_rules! narrow_types {
    ($($variant:ident $rust:ident $format:expr, $meaning:literal;)*) => {$(
        #[doc = $meaning]
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub struct $rust(u8);

        // SAFETY: it is a `u8`, and every byte is a valid value.
        unsafe impl bytemuck::Zeroable for $rust {}
        // SAFETY: as above.
        unsafe impl bytemuck::Pod for $rust {}

        impl Element for $rust {
            const DTYPE: DType = DType::$variant;

            fn to_f64(self) -> f64 { $format.decode(self.0) }
            fn from_f64(value: f64) -> Self { Self($format.encode(value)) }
            fn to_i128(self) -> i128 { self.to_f64() as i128 }
            fn from_i128(value: i128) -> Self { Self($format.wrap(value)) }
        }

        impl sealed::Cast for $rust {
            fn cast(bytes: &[u8]) -> Option<&[Self]> { Some(bytemuck::cast_slice(bytes)) }
            fn cast_mut(bytes: &mut [u8]) -> Option<&mut [Self]> { Some(bytemuck::cast_slice_mut(bytes)) }
        }

        impl PartialEq for $rust {
            fn eq(&self, other: &Self) -> bool { self.to_f64() == other.to_f64() }
        }

        impl PartialOrd for $rust {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> { self.to_f64().partial_cmp(&other.to_f64()) }
        }

        impl fmt::Debug for $rust {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result { fmt::Display::fmt(&self.to_f64(), f) }
        }
    )*};
}

narrow_types! {
    F8E4M3FN f8e4m3fn Format::Float(4, 3, 7, Specials::Highest), "A float up to 448. Anything larger becomes NaN.";
    F8E4M3FNUZ f8e4m3fnuz Format::Float(4, 3, 8, Specials::NegativeZero),
        "A float up to 240 with one zero. Anything larger becomes NaN.";
    F8E5M2 f8e5m2 Format::Float(5, 2, 15, Specials::Ieee), "A float up to 57,344 that has infinities.";
    F8E5M2FNUZ f8e5m2fnuz Format::Float(5, 2, 16, Specials::NegativeZero),
        "A float up to 57,344 with one zero. Anything larger becomes NaN.";
    F8E8M0 f8e8m0 Format::PowerOfTwo,
        "A power of two from `2^-127` to `2^127`. Ties round up; anything larger, or not positive, becomes NaN.";
    F6E2M3 f6e2m3 Format::Float(2, 3, 1, Specials::None), "A float that saturates at 7.5 and has no NaN.";
    F6E3M2 f6e3m2 Format::Float(3, 2, 3, Specials::None), "A float that saturates at 28 and has no NaN.";
    F4E2M1 f4e2m1 Format::Float(2, 1, 1, Specials::None), "A float that saturates at 6 and has no NaN.";
    I4 i4 Format::Integer(-8, 7), "An integer from -8 to 7.";
    U4 u4 Format::Integer(0, 15), "An integer from 0 to 15.";
    I2 i2 Format::Integer(-2, 1), "An integer from -2 to 1.";
    U2 u2 Format::Integer(0, 3), "An integer from 0 to 3.";
}
