//! The values of a file's metadata.

use std::fmt;

use crate::header::Cursor;

const BOOL: u32 = 7;
const TEXT: u32 = 8;
const ARRAY: u32 = 9;

macro_rules! values {
    ($($variant:ident($number:ty) = $id:literal,)*) => {
        /// The value of one key.
        #[derive(Clone, Debug, PartialEq)]
        #[expect(missing_docs, reason = "each variant is named after its type")]
        pub enum Value {
            $($variant($number),)*
            Bool(bool),
            Text(String),
            Array(Array),
        }

        /// A list of values of one type.
        #[derive(Clone, Debug, PartialEq)]
        #[expect(missing_docs, reason = "each variant is named after its type")]
        pub enum Array {
            $($variant(Vec<$number>),)*
            Bool(Vec<bool>),
            Text(Texts),
        }

        impl Value {
            /// The number by which a file names its type.
            pub fn type_id(&self) -> u32 {
                match self {
                    $(Self::$variant(_) => $id,)*
                    Self::Bool(_) => BOOL,
                    Self::Text(_) => TEXT,
                    Self::Array(_) => ARRAY,
                }
            }

            /// A number of any type.
            pub fn as_f64(&self) -> Option<f64> {
                match *self {
                    $(Self::$variant(number) => Some(number as _),)*
                    _ => None,
                }
            }

            pub(crate) fn put(&self, bytes: &mut Vec<u8>) {
                bytes.extend(self.type_id().to_le_bytes());
                match self {
                    $(Self::$variant(number) => bytes.extend(number.to_le_bytes()),)*
                    Self::Bool(flag) => bytes.push((*flag).into()),
                    Self::Text(text) => put_text(bytes, text),
                    Self::Array(array) => array.put(bytes),
                }
            }

            pub(crate) fn read(cursor: &mut Cursor<'_>) -> Result<Self, String> {
                Ok(match cursor.u32()? {
                    $($id => Self::$variant(<$number>::from_le_bytes(cursor.bytes()?)),)*
                    BOOL => Self::Bool(cursor.bytes()? != [0]),
                    TEXT => Self::Text(cursor.text()?.to_owned()),
                    ARRAY => Self::Array(Array::read(cursor)?),
                    other => return Err(format!("has the unknown type {other}")),
                })
            }
        }

        impl Array {
            /// The number by which a file names the type of its elements.
            pub fn type_id(&self) -> u32 {
                match self {
                    $(Self::$variant(_) => $id,)*
                    Self::Bool(_) => BOOL,
                    Self::Text(_) => TEXT,
                }
            }

            /// The number of elements.
            pub fn len(&self) -> usize {
                match self {
                    $(Self::$variant(list) => list.len(),)*
                    Self::Bool(list) => list.len(),
                    Self::Text(list) => list.len(),
                }
            }

            fn put(&self, bytes: &mut Vec<u8>) {
                bytes.extend(self.type_id().to_le_bytes());
                bytes.extend((self.len() as u64).to_le_bytes());
                match self {
                    $(Self::$variant(list) => list.iter().for_each(|number| bytes.extend(number.to_le_bytes())),)*
                    Self::Bool(list) => bytes.extend(list.iter().map(|&flag| u8::from(flag))),
                    Self::Text(list) => list.iter().for_each(|text| put_text(bytes, text)),
                }
            }

            fn read(cursor: &mut Cursor<'_>) -> Result<Self, String> {
                Ok(match cursor.u32()? {
                    $($id => Self::$variant(cursor.list()?.iter().copied().map(<$number>::from_le_bytes).collect()),)*
                    BOOL => Self::Bool(cursor.list()?.iter().map(|&byte| byte != [0]).collect()),
                    TEXT => {
                        let count = cursor.count(size_of::<u64>(), "strings")?;
                        Self::Text((0..count).map(|_| cursor.text()).collect::<Result<_, _>>()?)
                    }
                    ARRAY => return Err("is an array of arrays, which is not implemented".to_owned()),
                    other => return Err(format!("is an array of the unknown type {other}")),
                })
            }
        }

        impl fmt::Display for Value {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant(number) => write!(f, "{number}"),)*
                    Self::Bool(flag) => write!(f, "{flag}"),
                    Self::Text(text) => write!(f, "{:?}", text.chars().take(80).collect::<String>()),
                    Self::Array(array) => write!(f, "an array of {}", array.len()),
                }
            }
        }
    };
}

values! {
    U8(u8) = 0,
    I8(i8) = 1,
    U16(u16) = 2,
    I16(i16) = 3,
    U32(u32) = 4,
    I32(i32) = 5,
    F32(f32) = 6,
    U64(u64) = 10,
    I64(i64) = 11,
    F64(f64) = 12,
}

impl Value {
    /// An integer of any width, unless it is negative.
    pub fn as_usize(&self) -> Option<usize> {
        match *self {
            Self::U8(number) => Some(number.into()),
            Self::U16(number) => Some(number.into()),
            Self::U32(number) => number.try_into().ok(),
            Self::U64(number) => number.try_into().ok(),
            Self::I8(number) => number.try_into().ok(),
            Self::I16(number) => number.try_into().ok(),
            Self::I32(number) => number.try_into().ok(),
            Self::I64(number) => number.try_into().ok(),
            _ => None,
        }
    }

    /// A string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

impl Array {
    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

pub(crate) fn put_text(bytes: &mut Vec<u8>, text: &str) {
    bytes.extend((text.len() as u64).to_le_bytes());
    bytes.extend_from_slice(text.as_bytes());
}

/// A list of strings in one allocation, since a vocabulary has a hundred thousand short ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Texts {
    joined: String,
    ends: Vec<usize>,
}

impl Texts {
    /// The number of strings.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The string at `index`.
    pub fn get(&self, index: usize) -> Option<&str> {
        (index < self.len()).then(|| self.at(index))
    }

    /// The strings in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.len()).map(|index| self.at(index))
    }

    fn at(&self, index: usize) -> &str {
        &self.joined[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }
}

impl<T: AsRef<str>> FromIterator<T> for Texts {
    fn from_iter<I: IntoIterator<Item = T>>(texts: I) -> Self {
        let mut list = Self::default();
        for text in texts {
            list.joined.push_str(text.as_ref());
            list.ends.push(list.joined.len());
        }
        list
    }
}
