//! Reading sizes, axes and types back from the text that they print as.

use std::str::FromStr;

use crate::{Axis, DType, Dim, Error, Symbol, Type, error::Result};

/// No valid size nests this deeply, because each level adds to its complexity.
const MAX_DEPTH: usize = 350;

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

fn parse<'a, T>(text: &'a str, what: &str, rule: fn(&mut Parser<'a>) -> Result<T>) -> Result<T> {
    let mut parser = Parser { rest: text, depth: 0 };
    let parsed = rule(&mut parser).and_then(|parsed| match parser.rest.trim_start() {
        "" => Ok(parsed),
        _ => Err(parser.expected("the end")),
    });
    parsed.map_err(|error| error.at(format_args!("{:?} is not {what}", head(text, 80))))
}

fn head(text: &str, characters: usize) -> String {
    let more = text.chars().nth(characters).map_or("", |_| "...");
    text.chars().take(characters).chain(more.chars()).collect()
}

impl<'a> Parser<'a> {
    fn expected(&self, what: &str) -> Error {
        match self.rest.trim_start() {
            "" => Error::new(format_args!("expected {what} at the end")),
            rest => Error::new(format_args!("expected {what} at {:?}", head(rest, 20))),
        }
    }

    fn eat(&mut self, sign: char) -> bool {
        self.rest.trim_start().strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, sign: char) -> Result<()> {
        if self.eat(sign) { Ok(()) } else { Err(self.expected(&format!("{sign:?}"))) }
    }

    fn word(&mut self, first: fn(char) -> bool, later: fn(char) -> bool) -> Option<&'a str> {
        let text = Some(self.rest.trim_start()).filter(|text| text.starts_with(first))?;
        let word;
        (word, self.rest) = text.split_at(text.find(|c| !later(c)).unwrap_or(text.len()));
        Some(word)
    }

    fn name(&mut self) -> Result<String> {
        if let Some(word) = self.word(|c| c.is_alphabetic() || c == '_', |c| c.is_alphanumeric() || "_.".contains(c)) {
            return Ok(word.to_owned());
        }
        if !self.eat('"') {
            return Err(self.expected("a name or a number"));
        }
        let (mut name, mut characters) = (String::new(), self.rest.chars());
        loop {
            let next = match characters.next() {
                Some('"') => break,
                Some('\\') => unescape(&mut characters),
                other => other,
            };
            name.push(next.ok_or_else(|| self.expected("a name with valid escapes and a closing quote"))?);
        }
        self.rest = characters.as_str();
        Ok(name)
    }

    fn list<T>(&mut self, close: char, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(',') {
                return Err(self.expected(&format!("',' or {close:?}")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn dim(&mut self) -> Result<Dim> {
        self.depth += 1;
        ensure!(self.depth <= MAX_DEPTH, "it is nested too deeply");
        let (mut sum, mut negative) = (Dim::fixed(0), self.eat('-'));
        loop {
            let mut product = self.factor(negative)?;
            while self.eat('*') {
                product = product * self.factor(false)?;
            }
            sum = sum + product;
            ensure!(sum.is_valid(), "it overflows, divides by zero or is too complex to track");
            negative = self.eat('-');
            if !negative && !self.eat('+') {
                self.depth -= 1;
                return Ok(sum);
            }
        }
    }

    /// The sign comes with the digits, because the most negative number has no positive twin.
    fn factor(&mut self, negative: bool) -> Result<Dim> {
        if let Some(digits) = self.word(|c| c.is_ascii_digit(), |c| c.is_ascii_digit()) {
            let number = format!("{}{digits}", if negative { "-" } else { "" }).parse::<i64>();
            return number.map(Dim::fixed).map_err(Error::new);
        }
        let magnitude = if self.eat('(') {
            let inner = self.dim()?;
            self.expect(')').map(|()| inner)?
        } else if self.eat('$') {
            Symbol::integer(&self.name()?).into()
        } else {
            let name = self.name()?;
            if self.eat('(') { call(&name, &self.list(')', Self::dim)?)? } else { Dim::symbol(&name) }
        };
        Ok(if negative { -&magnitude } else { magnitude })
    }

    fn axis(&mut self) -> Result<Axis> {
        let start = self.rest;
        match self.name() {
            Ok(name) if self.eat('=') => Ok(Axis::named(&name, self.dim()?)),
            _ => {
                self.rest = start;
                self.dim().map(Axis::from)
            }
        }
    }

    fn ty(&mut self) -> Result<Type> {
        let dtype = dtype(self.word(char::is_alphabetic, char::is_alphanumeric).unwrap_or(""))?;
        self.expect('[')?;
        let ty = Type::new(dtype, self.list(']', Self::axis)?);
        ty.validate().map(|()| ty)
    }
}

#[cfg(feature = "json")]
pub(crate) fn encoding(name: &str) -> Result<crate::Encoding> {
    let names = || crate::Encoding::ALL.iter().map(|known| known.name()).collect::<Vec<_>>().join(", ");
    let unknown = || Error::new(format_args!("unknown encoding {name:?}; expected one of {}", names()));
    crate::Encoding::from_name(name).ok_or_else(unknown)
}

pub(crate) fn dtype(name: &str) -> Result<DType> {
    let known = || DType::ALL.iter().chain(DType::NARROW).map(|dtype| dtype.name()).collect::<Vec<_>>().join(", ");
    DType::from_name(name)
        .ok_or_else(|| Error::new(format_args!("the element type {name:?} is not one of {}", known())))
}

fn call(function: &str, arguments: &[Dim]) -> Result<Dim> {
    Ok(match (function, arguments) {
        ("floor_div", [a, b]) => a.floor_div(b),
        ("min", [a, b]) => a.at_most(b),
        ("max", [a, b]) => a.at_least(b),
        ("if_negative", [test, negative, otherwise]) => test.if_negative(negative, otherwise),
        ("broadcast", [first, others @ ..]) => others.iter().fold(first.clone(), |all, next| all.broadcast(next)),
        _ => bail!("there is no function {function:?} of {} sizes", arguments.len()),
    })
}

/// The character after a backslash, as `{:?}` writes it.
fn unescape(characters: &mut std::str::Chars) -> Option<char> {
    match characters.next()? {
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        '0' => Some('\0'),
        'u' => {
            let (digits, rest) = characters.as_str().strip_prefix('{')?.split_once('}')?;
            *characters = rest.chars();
            char::from_u32(u32::from_str_radix(digits, 16).ok()?)
        }
        literal => "\\\"'".contains(literal).then_some(literal),
    }
}

/// Reads `2*S + min(512, S) - 1`.
impl FromStr for Dim {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text, "a size", Parser::dim)
    }
}

/// Reads `width=4`, or a size alone for an axis without a name.
impl FromStr for Axis {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text, "an axis", Parser::axis)
    }
}

/// Reads `f32[batch=B, width=4]`.
impl FromStr for Type {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text, "a type", Parser::ty)
    }
}
