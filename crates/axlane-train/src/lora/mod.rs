//! Low-rank adapters.

mod edit;
mod peft;
mod sites;

use std::collections::BTreeMap;

use axlane_ir::{Constant, DType, Program};
use axlane_tensor::Tensor;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{Snapshot, Variables, error::Result};

/// The shape of a new [`Adapter`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Lora {
    /// The products to adapt. A target is the name of a weight (with `.weight` or without), of a node or of its
    /// result, or the end of such a name after a dot. A node that PyTorch exported also answers to its module's name.
    /// `all-linear` stands for every product but an output layer and a router of experts.
    pub targets: Vec<String>,
    /// Banks that are trained whole, such as those of a new head. Their products get no factors.
    pub whole: Vec<String>,
    /// The length of the axis between the two factors.
    pub rank: usize,
    /// The change is scaled by `alpha / rank`.
    pub alpha: f64,
    /// Settles the first values.
    pub seed: u64,
}

impl Lora {
    /// With an alpha of twice the rank, and the seed 0.
    pub fn new(targets: &[&str], rank: usize) -> Self {
        let targets = targets.iter().map(|&name| name.to_owned()).collect();
        Self { targets, whole: Vec::new(), rank, alpha: 2.0 * rank as f64, seed: 0 }
    }
}

const ALL_LINEAR: &str = "all-linear";
/// The ends of the names that transformers gives output layers and routers.
const NOT_LINEAR: [&str; 6] = ["classifier", "decoder", "gate", "lm_head", "score", "vocab_projector"];

/// The factors of one module, in `f32`.
#[derive(Clone, Debug, PartialEq)]
struct Layer {
    /// `A[rank, inputs]`.
    down: Constant,
    /// `B[outputs, rank]`.
    up: Constant,
    alpha: f64,
}

impl Layer {
    fn rank(&self) -> usize {
        self.down.shape()[0]
    }
}

fn bank_names(module: &str) -> [String; 2] {
    ["A", "B"].map(|factor| format!("{module}.lora_{factor}.weight"))
}

/// Two thin matrices for each of some named products of a model, and perhaps new values for some whole weights.
///
/// It fits every program that has those names and sizes, such as the one that trains a model and the one that decodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Adapter {
    /// By module.
    layers: BTreeMap<String, Layer>,
    /// By bank, in `f32`.
    replaced: BTreeMap<String, Constant>,
    labels: Vec<String>,
    /// Ends of names that select just those modules.
    targets: Vec<String>,
    /// Whether alpha is divided by the rank's root.
    rank_stabilized: bool,
    base_model: Option<String>,
    task: Option<String>,
}

impl Adapter {
    /// A fresh adapter, which changes nothing yet. As in PEFT, `A` is uniform within ±1/√inputs and `B` is zero.
    ///
    /// A target that matches nothing is an error that lists those that would.
    pub fn new(program: &Program, lora: &Lora) -> Result<Self> {
        let &Lora { ref targets, ref whole, rank, alpha, seed } = lora;
        ensure!(rank > 0, "the rank must be at least 1");
        ensure!(alpha.is_finite() && alpha > 0.0, "alpha must be finite and above 0, found {alpha}");
        ensure!(!targets.is_empty() || !whole.is_empty(), "an adapter needs a target: {}", sites::candidates(program));
        let weights = Variables::from_banks(program, &Vec::from_iter(whole.iter().map(String::as_str)))?.snapshot();
        let replaced: BTreeMap<_, _> = weights.iter().map(|(name, x)| (name.to_owned(), x.tensor.clone())).collect();
        let is_meant = |site: &sites::Site, target: &str| match target {
            _ if replaced.contains_key(&format!("{}.weight", site.module())) => false,
            ALL_LINEAR => !NOT_LINEAR.iter().any(|end| sites::ends_in(site.module(), end)),
            _ => site.answers_to(target),
        };
        let is_wanted = |site: &sites::Site| targets.iter().any(|target| is_meant(site, target));
        let (_, found) = sites::find(program, &is_wanted)?;
        if let Some(target) = targets.iter().find(|target| !found.iter().any(|site| is_meant(site, target))) {
            bail!("the target {target:?} matches no product with a weight: {}", sites::candidates(program));
        }
        let (mut random, mut layers) = (ChaCha8Rng::seed_from_u64(seed), BTreeMap::new());
        for site in found.iter().filter(|site| is_wanted(site)) {
            if layers.contains_key(site.module()) {
                continue;
            }
            let [outputs, inputs] = site.sizes();
            let (module, widest) = (site.module(), outputs.max(inputs));
            ensure!(rank <= widest.max(1024), "the rank {rank} is too large for {module:?}, of {outputs} x {inputs}");
            let (mut down, bound) = (Tensor::zeros(DType::F32, &[rank, inputs])?, (inputs as f32).sqrt().recip());
            down.as_mut_slice::<f32>()?.fill_with(|| (2.0 * random.random::<f32>() - 1.0) * bound);
            let up = Tensor::zeros(DType::F32, &[outputs, rank])?.into();
            layers.insert(module.to_owned(), Layer { down: down.into(), up, alpha });
        }
        let last_part = |module: &String| module.rsplit('.').next().unwrap_or(module).to_owned();
        let short = if targets.iter().any(|x| x == ALL_LINEAR) {
            layers.keys().map(last_part).collect()
        } else {
            targets.clone()
        };
        let selects_more = found.iter().any(|site| !is_wanted(site) && short.iter().any(|end| site.answers_to(end)));
        let targets = targets_for(&layers, (!selects_more).then_some(short));
        Ok(Self { layers, replaced, labels: Vec::new(), targets, rank_stabilized: false, base_model: None, task: None })
    }

    /// The weights that it replaces whole, by name.
    pub fn replaced(&self) -> &BTreeMap<String, Constant> {
        &self.replaced
    }

    /// The names of its head's classes, if it has any.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// With these names for its head's classes.
    #[must_use]
    pub fn with_labels(self, labels: Vec<String>) -> Self {
        Self { labels, ..self }
    }

    /// PEFT's `base_model_name_or_path`.
    pub fn base_model(&self) -> Option<&str> {
        self.base_model.as_deref()
    }

    /// PEFT's `task_type`.
    pub fn task(&self) -> Option<&str> {
        self.task.as_deref()
    }

    /// The part of it that changes the weights whose names pass this test.
    #[must_use]
    pub fn only(&self, is_wanted: &dyn Fn(&str) -> bool) -> Self {
        let mut part = self.clone();
        part.layers.retain(|module, _| is_wanted(&format!("{module}.weight")));
        part.replaced.retain(|name, _| is_wanted(name));
        part
    }

    /// Each adapted module's name, rank and alpha, in order of name.
    pub fn modules(&self) -> impl Iterator<Item = (&str, usize, f64)> {
        self.layers.iter().map(|(name, layer)| (name.as_str(), layer.rank(), layer.alpha))
    }

    /// The number of values in all factors and whole weights.
    pub fn parameter_count(&self) -> usize {
        let factors = self.layers.values().flat_map(|layer| [&layer.down, &layer.up]);
        factors.chain(self.replaced.values()).map(Constant::element_count).sum()
    }

    /// What multiplies this module's `B A`, if it is adapted.
    pub fn scale_of(&self, module: &str) -> Option<f64> {
        self.layers.get(module).map(|layer| self.scale(layer))
    }

    /// Records what PEFT calls `base_model_name_or_path` and `task_type`, such as `CAUSAL_LM`.
    #[must_use]
    pub fn for_model(self, base_model: &str, task: Option<&str>) -> Self {
        Self { base_model: Some(base_model.to_owned()), task: task.map(str::to_owned), ..self }
    }

    /// A new store, all trainable, of the whole weights, `MODULE.lora_A.weight` and `MODULE.lora_B.weight`.
    pub fn variables(&self) -> Result<Variables> {
        let mut factors = Snapshot::default();
        for (module, layer) in &self.layers {
            let [down, up] = bank_names(module);
            factors.insert(&down, layer.down.clone(), true)?;
            factors.insert(&up, layer.up.clone(), true)?;
        }
        self.replaced.iter().try_for_each(|(name, tensor)| factors.insert(name, tensor.clone(), true))?;
        Ok(factors.into())
    }

    /// The same adapter with the factors that `variables` now holds.
    pub fn with_variables(&self, variables: &Variables) -> Result<Self> {
        let (snapshot, mut adapter) = (variables.snapshot(), self.clone());
        let layers = adapter.layers.iter_mut();
        let factors =
            layers.flat_map(|(module, layer)| bank_names(module).into_iter().zip([&mut layer.down, &mut layer.up]));
        for (name, own) in factors.chain(adapter.replaced.iter_mut().map(|(name, own)| (name.clone(), own))) {
            let (tensor, shape) = (snapshot.tensor(&name)?, own.shape());
            ensure!(tensor.dtype() == DType::F32 && tensor.shape() == shape, "{name:?} must be f32{shape:?}");
            *own = tensor.clone();
        }
        Ok(adapter)
    }

    fn scale(&self, layer: &Layer) -> f64 {
        let rank = layer.rank() as f64;
        layer.alpha / if self.rank_stabilized { rank.sqrt() } else { rank }
    }
}

/// The `short` targets if PEFT would find these modules by them, or else the modules' whole names.
fn targets_for(layers: &BTreeMap<String, Layer>, short: Option<Vec<String>>) -> Vec<String> {
    let covers = |targets: &Vec<String>| layers.keys().all(|name| targets.iter().any(|end| sites::ends_in(name, end)));
    let mut targets = short.filter(covers).unwrap_or_else(|| layers.keys().cloned().collect());
    targets.sort_unstable();
    targets.dedup();
    targets
}
