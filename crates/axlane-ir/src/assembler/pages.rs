//! Attention for a flat run of tokens from many texts, whose keys and values lie in pages.

use super::Assembler;
use crate::{BinaryFn, Combine, DType, Dim, EmptyRows, Op, Real, Value, error::Result};

/// The keys in a page.
pub const PAGE: usize = 64;

/// The pages of one layer, and the places of some tokens in them.
#[derive(Clone, Copy, Debug)]
pub struct Pages<V = Value> {
    /// The keys, `[pages, key heads, depth, PAGE]`, and the values, `[pages, key heads, PAGE, depth]`.
    pub stored: [V; 2],
    /// `i64[tokens, listed]`: the pages that each token reads, in order.
    pub table: V,
    /// `i64[tokens]`: the place of each token's own key among those.
    pub places: V,
    /// `i64[tokens]`: how many of those keys each token sees.
    pub lengths: V,
    /// It broadcasts to `[tokens, heads, 1, listed * PAGE]`, and is added to the scores.
    pub bias: Option<V>,
}

impl Assembler {
    /// Puts the tokens' keys and values into their pages, and attends. Gives the result, and the new keys and values.
    ///
    /// The operands and the result are `[1, heads, tokens, depth]`. A token's result has the same bits beside any others.
    pub fn attend_to_pages(
        &mut self,
        [q, k, v]: [Value; 3],
        pages: Pages,
        scale: Real,
        empty_rows: EmptyRows,
    ) -> Result<[Value; 3]> {
        let Pages { stored: [keys, values], table, places, lengths, bias } = pages;
        let (ty, wide) = (self.type_of(keys).clone(), self.type_of(q).dtype);
        ensure!(ty.rank() == 4 && self.type_of(table).rank() == 2, "expected pages of four axes, and a table of two");
        let [tokens, listed] = [0, 1].map(|axis| self.type_of(table).size(axis).clone());
        let (groups, depth, one) = (ty.size(1).clone(), ty.size(2).clone(), Dim::fixed(1));
        let column = |asm: &mut Self, x: Value| asm.reshape(x, [tokens.clone(), one.clone()]);
        let by_token = |asm: &mut Self, x: Value| asm.permute(x, &[2, 1, 0, 3]);

        let (rows, own) =
            (self.positions(tokens.clone(), 0, 1)?, self.with_scalar(BinaryFn::Div, places, PAGE as f64)?);
        let page = self.apply(Op::Gather(0), &[table, rows, own]).and_then(|page| column(self, page))?;
        let offset = self.with_scalar(BinaryFn::Mod, places, PAGE as f64).and_then(|offset| column(self, offset))?;
        let (replace, heads) =
            (Op::Scatter { axis: 0, combine: Combine::Replace }, self.positions(groups.clone(), 1, 2)?);
        let mut stored = [keys, values];
        for (side, new) in [k, v].into_iter().enumerate() {
            let new = by_token(self, new).and_then(|new| self.cast(new, ty.dtype))?;
            let new = self.reshape(new, [tokens.clone(), groups.clone(), self.type_of(new).size(3).clone()])?;
            let indices = match side {
                0 => {
                    let spread =
                        |asm: &mut Self, x: Value| asm.split(x, 1, &[asm.type_of(x).size(1).clone(), one.clone()]);
                    vec![
                        spread(self, page)?,
                        spread(self, heads)?,
                        self.positions(depth.clone(), 2, 3)?,
                        spread(self, offset)?,
                    ]
                }
                _ => vec![page, heads, offset],
            };
            stored[side] = self.apply(replace.clone(), &[&[stored[side], new], &indices[..]].concat())?;
        }

        let mut operands = vec![by_token(self, q)?];
        for (pages, order) in stored.into_iter().zip([[0, 2, 1, 4, 3], [0, 2, 1, 3, 4]]) {
            let own = self.apply(Op::Gather(0), &[pages, table]).and_then(|own| self.permute(own, &order))?;
            let own =
                self.reshape(own, [tokens.clone(), groups.clone(), &listed * PAGE, self.type_of(own).size(4).clone()])?;
            operands.push(self.cast(own, wide)?);
        }
        operands.push(bias.map_or_else(|| self.scalar(wide, 0.0), Ok)?);
        let lengths = self.cast(lengths, DType::I64)?;
        operands.push(self.reshape(lengths, [tokens.clone(), one.clone(), one.clone(), one.clone()])?);
        let result = self.apply(Op::Attention { scale, causal: false, empty_rows }, &operands)?;
        Ok([by_token(self, result)?, stored[0], stored[1]])
    }
}
