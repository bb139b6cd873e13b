//! The programs that are written around a decoder's layers.

use axlane_ir::{DType, Error, Reduction, UnaryFn, Var};

use crate::{
    Config, Head,
    layers::{Module, Result, Sequence},
};

/// What a program is for. Only a decoder has more than the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// To be called as in transformers.
    Standard,
    /// From `tokens` to `logits`.
    Logits,
    /// From `tokens` and `targets` to `loss`.
    Loss,
    /// From `tokens`, `positions` and a cache of this element type to the last token's `logits`.
    Step(DType),
    /// The same for the tokens of many texts, with a cache in pages. It gives the logits of the last `picked` tokens.
    Batch(DType),
}

pub(crate) fn write(
    root: &Module<'_>,
    config: &Config,
    body: fn(&Module<'_>, &mut Sequence<'_>, Var) -> Result<Var>,
    head: Head,
    purpose: Purpose,
) -> Result<()> {
    let b = root.outside();
    let is_paged = matches!(purpose, Purpose::Batch(_));
    let ty = if is_paged { "i64[batch=1, time]" } else { "i64[batch, time]" };
    let tokens = b.input(if purpose == Purpose::Standard { "input_ids" } else { "tokens" }, ty)?;
    let mut sequence = match purpose {
        Purpose::Standard => Sequence::whole(b, config, tokens, Some(b.input("attention_mask", "i64[batch, time]")?))?,
        Purpose::Step(cache) | Purpose::Batch(cache) => {
            Sequence::cached(b, config, b.input("positions", "i64[time]")?, cache, is_paged)
        }
        Purpose::Logits | Purpose::Loss => Sequence::whole(b, config, tokens, None)?,
    };
    let mut x = body(&root.base(), &mut sequence, tokens)?;
    if head == Head::Bare {
        return b.output("last_hidden_state", x);
    }
    let (name, weights) = root.output_weights(x)?;
    let cap =
        root.settings.value("final_logit_softcapping").map(|_| root.settings.positive("final_logit_softcapping", None));
    let cap = cap.transpose()?;
    match purpose {
        Purpose::Loss if cap.is_some() => {
            return Err(Error::from(
                root.settings.refuse("final_logit_softcapping", "a loss with it is not implemented"),
            ));
        }
        Purpose::Loss => {
            let losses =
                b.node(name).projected_cross_entropy(x, weights, b.input("targets", "i64[batch, time]")?, "embed")?;
            return b.output("loss", b.reduce(Reduction::Sum, losses, ["batch", "time"])?);
        }
        Purpose::Step(_) => x = b.slice(x, "time", b.size(x, "time")? - 1, b.size(x, "time")?, 1)?,
        Purpose::Batch(_) => {
            let (all, picked) = (b.size(x, "time")?, b.size(b.input("picked", "bool[picked]")?, "picked")?);
            x = b.slice(x, "time", &all - picked, all, 1)?;
        }
        Purpose::Standard | Purpose::Logits => x = b.name(x, "last_hidden_state")?,
    }
    let mut logits = b.node(name).contract(x, weights, "embed")?;
    if let Some(cap) = cap {
        logits = b.mul(b.map(UnaryFn::Tanh, b.div(logits, cap)?)?, cap)?;
    }
    b.output("logits", logits)
}
