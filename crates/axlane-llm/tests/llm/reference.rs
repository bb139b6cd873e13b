//! A Llama in plain loops and `f64`, that shares no code with the programs.

use std::collections::HashMap;

use axlane_llm::testing::TinyModel;

pub(crate) struct Reference {
    weights: HashMap<String, Vec<f64>>,
    /// One for each pair of a head's elements.
    frequencies: Vec<f64>,
    /// For each layer, the latest tokens that a query sees.
    windows: [usize; 2],
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(x: &mut [f64], change: &[f64]) {
    x.iter_mut().zip(change).for_each(|(x, change)| *x += change);
}

pub(crate) fn softmax(x: &[f64]) -> Vec<f64> {
    let sum: f64 = x.iter().map(|x| x.exp()).sum();
    x.iter().map(|x| x.exp() / sum).collect()
}

impl Reference {
    pub(crate) fn new(tiny: &TinyModel, frequencies: &[f64], windows: [usize; 2]) -> Self {
        let weights = tiny.weights().unwrap().into_iter().map(|(name, w)| (name, w.view().unwrap().to_f64_vec()));
        Self { weights: weights.collect(), frequencies: frequencies.to_vec(), windows }
    }

    /// For a model with the usual heads, positions and windows.
    pub(crate) fn usual(tiny: &TinyModel) -> Self {
        Self::new(tiny, &[1.0, 0.01], [usize::MAX; 2])
    }

    fn linear(&self, module: &str, x: &[f64]) -> Vec<f64> {
        let mut y: Vec<_> = self.weights[&format!("{module}.weight")].chunks(x.len()).map(|row| dot(row, x)).collect();
        add(&mut y, self.weights.get(&format!("{module}.bias")).map_or(&[], Vec::as_slice));
        y
    }

    fn norm(&self, module: &str, x: &[f64]) -> Vec<f64> {
        let root = (dot(x, x) / x.len() as f64 + 1e-5).sqrt();
        x.iter().zip(&self.weights[&format!("{module}.weight")]).map(|(x, gain)| x / root * gain).collect()
    }

    fn rotate(&self, mut x: Vec<f64>, position: usize) -> Vec<f64> {
        let half = self.frequencies.len();
        for head in x.chunks_mut(2 * half) {
            for (i, frequency) in self.frequencies.iter().enumerate() {
                let ((sin, cos), a, b) = ((frequency * position as f64).sin_cos(), head[i], head[i + half]);
                (head[i], head[i + half]) = (a * cos - b * sin, b * cos + a * sin);
            }
        }
        x
    }

    fn attend(&self, q: &[f64], seen: &[[Vec<f64>; 2]]) -> Vec<f64> {
        let (dim, sharing, mut out) = (2 * self.frequencies.len(), q.len() / seen[0][0].len(), vec![0.0; q.len()]);
        for (head, (q, out)) in q.chunks(dim).zip(out.chunks_mut(dim)).enumerate() {
            let from = head / sharing * dim;
            let scores: Vec<_> = seen.iter().map(|[k, _]| dot(q, &k[from..]) / (dim as f64).sqrt()).collect();
            for (weight, [_, v]) in softmax(&scores).into_iter().zip(seen) {
                out.iter_mut().zip(&v[from..]).for_each(|(out, v)| *out += weight * v);
            }
        }
        out
    }

    /// The logits after each token.
    pub(crate) fn logits(&self, tokens: &[u32]) -> Vec<Vec<f64>> {
        let width = self.weights["model.norm.weight"].len();
        let head = if self.weights.contains_key("lm_head.weight") { "lm_head" } else { "model.embed_tokens" };
        let mut past = [Vec::new(), Vec::new()];
        let read = |(position, &token): (usize, &u32)| {
            let mut x = self.weights["model.embed_tokens.weight"][token as usize * width..][..width].to_vec();
            for (layer, past) in past.iter_mut().enumerate() {
                let linear = |module: &str, x: &[f64]| self.linear(&format!("model.layers.{layer}.{module}_proj"), x);
                let normal = self.norm(&format!("model.layers.{layer}.input_layernorm"), &x);
                past.push([self.rotate(linear("self_attn.k", &normal), position), linear("self_attn.v", &normal)]);
                let q = self.rotate(linear("self_attn.q", &normal), position);
                let seen = &past[past.len().saturating_sub(self.windows[layer])..];
                add(&mut x, &linear("self_attn.o", &self.attend(&q, seen)));

                let normal = self.norm(&format!("model.layers.{layer}.post_attention_layernorm"), &x);
                let pairs = linear("mlp.gate", &normal).into_iter().zip(linear("mlp.up", &normal));
                let gated: Vec<_> = pairs.map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect();
                add(&mut x, &linear("mlp.down", &gated));
            }
            self.linear(head, &self.norm("model.norm", &x))
        };
        tokens.iter().enumerate().map(read).collect()
    }

    /// Checks that each of `tokens` is the likeliest after `prompt` and those before it.
    #[track_caller]
    pub(crate) fn assert_greedy(&self, prompt: &[u32], tokens: &[u32]) {
        for (logits, &token) in self.logits(&[prompt, tokens].concat())[prompt.len() - 1..].iter().zip(tokens) {
            assert!(logits.iter().all(|&other| other < logits[token as usize] + 1e-4), "{token} in {tokens:?}");
        }
    }
}
