//! The text of a declaration: `out[AXES] = sum over AXES of a[INDICES] * b[INDICES]`.

use std::fmt;

use crate::error::{Error, invalid};

#[derive(Clone, Debug)]
pub(crate) struct Formula {
    pub(crate) output: String,
    pub(crate) kept: Vec<String>,
    pub(crate) summed: Vec<String>,
    pub(crate) factors: [Access; 2],
}

#[derive(Clone, Debug)]
pub(crate) struct Access {
    pub(crate) input: String,
    pub(crate) indices: Vec<Index>,
}

/// A constant plus multiples of distinct axes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Index {
    pub(crate) terms: Vec<(String, i128)>,
    pub(crate) constant: i128,
}

pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_numeric()) && text.chars().all(is_word_character)
}

fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    /// The next word or symbol, which is empty at the end.
    fn peek(&self) -> &'a str {
        let rest = self.0.trim_start();
        let word = rest.find(|c| !is_word_character(c)).unwrap_or(rest.len());
        &rest[..word.max(rest.chars().next().map_or(0, char::len_utf8))]
    }

    fn next(&mut self) -> &'a str {
        let token = self.peek();
        self.0 = &self.0.trim_start()[token.len()..];
        token
    }

    fn accept(&mut self, token: &str) -> bool {
        (self.peek() == token).then(|| self.next()).is_some()
    }

    fn unexpected<T>(&self, expected: &str) -> Result<T, Error> {
        match self.0.trim() {
            "" => invalid(format!("expected {expected} at the end of the formula")),
            rest => invalid(format!("expected {expected} at {rest:?}")),
        }
    }

    fn expect(&mut self, token: &str) -> Result<(), Error> {
        if self.accept(token) { Ok(()) } else { self.unexpected(&format!("`{token}`")) }
    }

    fn name(&mut self) -> Result<String, Error> {
        if is_name(self.peek()) { Ok(self.next().to_owned()) } else { self.unexpected("a name") }
    }

    /// Items between commas, and the token that ends them.
    fn list<T>(&mut self, item: fn(&mut Self) -> Result<T, Error>, end: &str) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        while !self.accept(end) {
            if !items.is_empty() && !self.accept(",") {
                return self.unexpected(&format!("`,` or `{end}`"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn number(&mut self) -> Result<i128, Error> {
        let Ok(number) = self.peek().parse::<u32>() else {
            return self.unexpected("a whole number below 2^32, since indices are affine,");
        };
        self.next();
        Ok(number.into())
    }

    fn index(&mut self) -> Result<Index, Error> {
        let mut index = Index::default();
        let mut sign = if self.accept("-") { -1 } else { 1 };
        loop {
            let (axis, multiple) = if is_name(self.peek()) {
                (Some(self.name()?), if self.accept("*") { self.number()? } else { 1 })
            } else {
                let multiple = self.number()?;
                (self.accept("*").then(|| self.name()).transpose()?, multiple)
            };
            match (index.terms.iter().position(|term| Some(&term.0) == axis.as_ref()), axis) {
                (Some(known), _) => index.terms[known].1 += sign * multiple,
                (None, Some(axis)) => index.terms.push((axis, sign * multiple)),
                (None, None) => index.constant += sign * multiple,
            }
            sign = match self.peek() {
                "+" => 1,
                "-" => -1,
                _ => return Ok(index),
            };
            self.next();
        }
    }

    fn access(&mut self) -> Result<Access, Error> {
        let input = self.name()?;
        self.expect("[")?;
        Ok(Access { input, indices: self.list(Self::index, "]")? })
    }
}

impl Formula {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        let mut parser = Parser(text);
        let output = parser.name()?;
        parser.expect("[")?;
        let kept = parser.list(Parser::name, "]")?;
        parser.expect("=")?;
        let mut summed = Vec::new();
        if parser.accept("sum") {
            parser.expect("over")?;
            summed = parser.list(Parser::name, "of")?;
        }
        let left = parser.access()?;
        parser.expect("*")?;
        let factors = [left, parser.access()?];
        if !parser.peek().is_empty() {
            return parser.unexpected("the end, after two factors,");
        }
        Ok(Self { output, kept, summed, factors })
    }

    pub(crate) fn target(&self) -> String {
        format!("{}[{}]", self.output, self.kept.join(", "))
    }
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = ", self.target())?;
        if !self.summed.is_empty() {
            write!(f, "sum over {} of ", self.summed.join(", "))?;
        }
        write!(f, "{} * {}", self.factors[0], self.factors[1])
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.input, self.indices.iter().map(Index::to_string).collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = self.terms.iter().map(|(axis, multiple)| (axis.as_str(), *multiple));
        let constant = (self.constant != 0 || self.terms.is_empty()).then_some(("", self.constant));
        for (position, (axis, multiple)) in terms.chain(constant).enumerate() {
            f.write_str([["", "-"], [" + ", " - "]][position.min(1)][usize::from(multiple < 0)])?;
            match (axis, multiple.abs()) {
                ("", size) => write!(f, "{size}"),
                (_, 1) => f.write_str(axis),
                (_, size) => write!(f, "{size} * {axis}"),
            }?;
        }
        Ok(())
    }
}
