//! The settings of a line that combines elements along axes.

use super::axes;
use crate::{Assembler, DType, Value, error::Result, print::Name};

/// The axes that a contraction, reduction, softmax or norm runs over. A name or an array of names converts to one.
///
/// ```
/// use axlane_ir::{Builder, DType, Over};
///
/// let b = Builder::new();
/// let (x, y) = (b.input("x", "f32[B, M, P=4, K=8]")?, b.input("y", "f32[K=8, N, Q=4, B]")?);
/// let z = b.contract(x, y, Over::from("K").pair("P", "Q").output(&["N", "B", "M"]).accumulate(DType::F64))?;
/// assert_eq!(b.type_of(z)?.to_string(), "f32[N=N, B=B, M=M]");
/// # Ok::<(), axlane_ir::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Over {
    pub(super) pairs: Vec<[String; 2]>,
    pub(super) output: Option<Vec<String>>,
    accumulation: Option<DType>,
}

impl Over {
    /// Also sums the first operand's axis `lhs` against the second's axis `rhs`.
    #[must_use]
    pub fn pair(mut self, lhs: &str, rhs: &str) -> Self {
        self.pairs.push([lhs.to_owned(), rhs.to_owned()]);
        self
    }

    /// The order of the result's axes.
    #[must_use]
    pub fn output(self, order: &[&str]) -> Self {
        Self { output: Some(order.iter().map(|&name| name.to_owned()).collect()), ..self }
    }

    /// Converts the operands to `dtype`, computes, and converts the result back.
    #[must_use]
    pub fn accumulate(self, dtype: DType) -> Self {
        Self { accumulation: Some(dtype), ..self }
    }

    /// The positions of the axes in a lone operand.
    pub(super) fn positions(&self, asm: &Assembler, x: Value) -> Result<Vec<usize>> {
        if let Some([lhs, rhs]) = self.pairs.iter().find(|[lhs, rhs]| lhs != rhs) {
            bail!("only a contraction can pair axis {} with {}", Name(lhs), Name(rhs));
        }
        axes::find_all(asm.type_of(x), &self.pairs.iter().map(|[name, _]| name).collect::<Vec<_>>())
    }

    pub(super) fn only_position(&self, asm: &Assembler, x: Value) -> Result<usize> {
        let [axis] = self.positions(asm, x)?[..] else { bail!("expected one axis, found {}", self.pairs.len()) };
        Ok(axis)
    }

    pub(super) fn widen(&self, asm: &mut Assembler, x: Value) -> Result<Value> {
        let (own, Some(wide)) = (asm.type_of(x).dtype, self.accumulation) else { return Ok(x) };
        ensure!(wide.is_float() || !own.is_float(), "{own} cannot accumulate in {wide}");
        asm.cast(x, wide)
    }

    /// Gives a result its element type and its order.
    pub(super) fn finish(&self, asm: &mut Assembler, result: Value, dtype: DType) -> Result<Value> {
        let result = asm.cast(result, dtype)?;
        self.output.as_ref().map_or(Ok(result), |order| axes::reorder(asm, result, order))
    }
}

impl From<&[&str]> for Over {
    fn from(names: &[&str]) -> Self {
        names.iter().fold(Self::default(), |over, name| over.pair(name, name))
    }
}

impl<const N: usize> From<[&str; N]> for Over {
    fn from(names: [&str; N]) -> Self {
        names[..].into()
    }
}

impl From<&str> for Over {
    fn from(name: &str) -> Self {
        [name].into()
    }
}
