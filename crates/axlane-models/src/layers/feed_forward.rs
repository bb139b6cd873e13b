//! Feed-forward blocks. Their activation is the setting `hidden_act`.

use axlane_ir::{Error, Op, Reduction, Var};

use super::{Module, Result};

/// More than any model has in all its layers, and few enough to build at once.
const MAX_EXPERTS: usize = 1 << 16;

/// The sizes of a mixture of experts.
#[derive(Clone, Copy, Debug)]
pub struct Experts {
    /// How many there are.
    pub count: usize,
    /// How many a token goes through.
    pub used: usize,
    /// The width inside each.
    pub inner: usize,
    /// Whether the shares of those that are used sum to 1.
    pub normalizes: bool,
}

impl Module<'_> {
    /// `up` to `inner` values, the activation, and `down` again, both with biases.
    pub fn feed_forward(&self, [up, down]: [&str; 2], x: Var, inner: usize) -> Result<Var> {
        let hidden = self.activate("hidden_act", self.linear(up, x, ("inner", inner), true)?)?;
        self.linear(down, hidden, self.width(x, "embed")?, true)
    }

    /// `down_proj(activation(gate_proj(x)) * up_proj(x))`.
    pub fn gated_feed_forward(&self, x: Var, inner: usize, has_bias: bool) -> Result<Var> {
        let gate = self.activate("hidden_act", self.linear("gate_proj", x, ("inner", inner), has_bias)?)?;
        let up = self.linear("up_proj", x, ("inner", inner), has_bias)?;
        self.linear("down_proj", self.b.mul(gate, up)?, self.width(x, "embed")?, has_bias)
    }

    /// For each token, the gated blocks `experts.N` that `gate` rates highest, summed by their shares.
    ///
    /// The program picks each token's matrices from a stack. A session makes no such stack, and reads only those.
    pub fn mixture_of_experts(&self, x: Var, experts: Experts) -> Result<Var> {
        let (b, Experts { count, used, inner, normalizes }) = (&self.b, experts);
        if used > count || count * self.settings.layer_count()? > MAX_EXPERTS {
            let problem = format!("expected at most the {count} experts of a layer, and at most {MAX_EXPERTS} in all");
            return Err(Error::from(self.settings.refuse("num_experts_per_tok", &problem)));
        }
        let ratings = b.softmax(self.linear("gate", x, ("expert", count), false)?, "expert")?;
        let picks = b.rename(b.slice(b.arg_sort(ratings, "expert", true)?, "expert", 0, used, 1)?, "expert", "pick")?;
        let mut shares = b.gather(ratings, "expert", picks)?;
        if normalizes {
            shares = b.div(shares, b.reduce(Reduction::Sum, shares, "pick")?)?;
        }
        let (embed, inner) = (self.width(x, "embed")?, ("inner", inner));
        let routed = |name: &str, x: Var, [to, from]: [super::Axis; 2]| {
            let matrix = |expert| self.weight(&format!("experts.{expert}.{name}.weight"), &[to, from]);
            let stack = b.apply(Op::Concat(0), &(0..count).map(matrix).collect::<Result<Vec<_>>>()?)?[0];
            let stack = b.split(stack, to.0, &[&format!("expert={count}"), &format!("{}={}", to.0, to.1)])?;
            b.contract(x, b.gather(stack, "expert", picks)?, from.0)
        };
        let x = b.broadcast(x, &["batch", "time", &format!("pick={used}"), "embed"])?;
        let gate = self.activate("hidden_act", routed("gate_proj", x, [inner, embed])?)?;
        let results = routed("down_proj", b.mul(gate, routed("up_proj", x, [inner, embed])?)?, [embed, inner])?;
        b.reduce(Reduction::Sum, b.mul(results, shares)?, "pick")
    }
}
