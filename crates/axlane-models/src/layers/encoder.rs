//! What encoders share: padded texts, attention over all of them, and heads.

use std::collections::BTreeMap;

use axlane_ir::{Builder, Comparison, DType, EmptyRows, Error, Op, Real, Var};

use super::{Module, Result};
use crate::Fields;

/// More classes than any model has.
const MAX_LABELS: usize = 1 << 20;

/// A batch of texts with padding anywhere.
#[derive(Clone, Copy, Debug)]
pub struct Padded {
    /// The input `input_ids`.
    pub ids: Var,
    /// The input `attention_mask`.
    pub mask: Var,
    /// `[batch, head=1, time=1, key]`: 0 for a token, and negative infinity for padding.
    pub bias: Var,
}

impl Padded {
    /// Declares the inputs.
    pub fn inputs(b: &Builder) -> Result<Self> {
        let (ids, mask) = (b.input("input_ids", "i64[batch, time]")?, b.input("attention_mask", "i64[batch, time]")?);
        let keys = b.broadcast(b.rename(mask, "time", "key")?, &["batch", "head=1", "time=1", "key"])?;
        let bias = b.select(b.compare(Comparison::Equal, keys, 0.0)?, f64::NEG_INFINITY, b.scalar(DType::F32, 0.0)?)?;
        Ok(Self { ids, mask, bias })
    }

    /// Positions that count only the tokens other than `pad`, from `pad + 1`. Padding has the position `pad`.
    pub fn counted_positions(&self, b: &Builder, pad: usize) -> Result<Var> {
        let counts = b.cast(b.compare(Comparison::NotEqual, self.ids, pad as f64)?, DType::F32)?;
        b.cast(b.add(b.mul(b.cumulative_sum(counts, "time")?, counts)?, pad as f64)?, DType::I64)
    }

    /// `[time, key]`: how far each key lies after each query.
    pub fn distances(&self, b: &Builder) -> Result<Var> {
        let positions = b.positions(self.ids, "time")?;
        let keys =
            b.broadcast(b.rename(positions, "time", "key")?, &[&format!("time={}", b.size(self.ids, "time")?), "key"])?;
        b.sub(keys, positions)
    }

    /// [`bias`](Self::bias) plus one that has some of the axes `head`, `time` and `key`.
    pub fn bias_with(&self, b: &Builder, other: Var) -> Result<Var> {
        let [batch, time] = [b.size(self.ids, "batch")?, b.size(self.ids, "time")?];
        let grid = [
            format!("batch={batch}"),
            format!("head={}", b.size(other, "head").unwrap_or(1.into())),
            format!("time={time}"),
        ];
        b.add(b.broadcast(self.bias, &[&grid[0], &grid[1], &grid[2], "key"])?, other)
    }
}

impl Module<'_> {
    /// The heads that the settings give a width of `embed`, and the width of each.
    pub fn head_sizes(&self, embed: usize) -> Result<(super::Axis, usize)> {
        let heads = self.settings.count("num_attention_heads", None)?;
        if !embed.is_multiple_of(heads) {
            return Err(Error::from(
                self.settings.refuse("num_attention_heads", &format!("expected a divisor of {embed}")),
            ));
        }
        Ok((("head", heads), embed / heads))
    }

    /// `softmax(q k / sqrt(dim) + bias) v`, with the heads merged. A query that sees no key gives zeros.
    pub fn attend(&self, [q, k, v]: [Var; 3], bias: Option<Var>) -> Result<Var> {
        let scale = Real((self.width(q, "dim")?.1 as f64).sqrt().recip());
        let operands = Vec::from_iter([q, k, v].into_iter().chain(bias));
        self.merge_heads(
            self.b.apply(Op::Attention { scale, causal: false, empty_rows: EmptyRows::Zero }, &operands)?[0],
        )
    }

    /// The three named projections of `x`, and [`attend`](Self::attend).
    pub fn self_attention(&self, names: [&str; 3], x: Var, has_bias: bool, bias: Option<Var>) -> Result<Var> {
        let (heads, dim) = self.head_sizes(self.width(x, "embed")?.1)?;
        let [q, k, v] = names.map(|name| self.heads(name, x, heads, dim, has_bias));
        self.attend([q?, k?, v?], bias)
    }

    /// `[batch, embed]`: the first token of `x`.
    pub fn first_token(&self, x: Var) -> Result<Var> {
        self.b.reshape(self.b.slice(x, "time", 0, 1, 1)?, &["batch", "embed"])
    }

    /// The output `logits`: a linear layer to a score for each of the model's labels.
    pub fn classify(&self, name: &str, x: Var) -> Result<()> {
        self.b.output("logits", self.linear(name, x, ("label", labels(self.settings)?.len()), true)?)
    }

    /// The output `logits`: the output layer, plus the bias with this name unless an untied layer has its own.
    pub fn predict_tokens(&self, x: Var, bias: Option<&str>) -> Result<()> {
        let (name, weights) = self.output_weights(x)?;
        let (own, mut logits) = (format!("{name}.bias"), self.b.node(name).contract(x, weights, "embed")?);
        if let Some(shared) = bias {
            let has_own = !self.settings.flag("tie_word_embeddings")? && self.has(&own);
            logits = self
                .b
                .add(logits, self.weight(if has_own { &own } else { shared }, &[self.width(logits, "vocab")?])?)?;
        }
        self.b.output("logits", logits)
    }
}

/// The names that transformers gives classes that have none.
pub(crate) fn numbered_labels(count: usize) -> Vec<String> {
    (0..count).map(|class| format!("LABEL_{class}")).collect()
}

pub(crate) fn labels(settings: &Fields) -> crate::error::Result<Vec<String>> {
    const EXPECTED: &str = "a name for each class from 0 on";
    let Some(named) = settings.get::<BTreeMap<String, String>>("id2label", EXPECTED)? else {
        let count = Some(settings.count("num_labels", Some(2))?).filter(|&count| count <= MAX_LABELS);
        return count
            .map(numbered_labels)
            .ok_or_else(|| settings.refuse("num_labels", &format!("expected at most {MAX_LABELS}")));
    };
    let in_order = (0..named.len().max(1)).map(|class| named.get(&class.to_string()).cloned()).collect::<Option<_>>();
    in_order.ok_or_else(|| settings.refuse("id2label", &format!("expected {EXPECTED}")))
}
