//! One convolution with its epilogue.

use std::sync::Arc;

use axlane_conv::{ConvPlan, Epilogue, Filter, FilterKey, Geometry, PackedFilter};
use axlane_ir::{Constant, Op, Value};
use axlane_profile::flops;
use axlane_simd::Activation;
use axlane_threads::Pool;

use super::{channels_last, height_and_width, two_windows};
use crate::{
    compile::{Chain, ChainRules, Graph, Node},
    context::Context,
    error::{Explain, Result},
    kernels::packing::{Packed, Weights},
    plan::{Call, Io, Planning, elements_mut},
};

/// With this many pixels in a batch, it pays to transform a filter for Winograd's algorithms on every run.
const REPACKING_PIXELS: usize = 1024;

/// A layout, and the factors folded into it.
type Key = (FilterKey, Option<Constant>);
pub(super) type StoredFilter = Arc<Packed<Key, PackedFilter>>;

/// A stored filter, with a factor for each output channel.
#[derive(Clone)]
struct Source {
    weights: Constant,
    factors: Option<Arc<[f32]>>,
}

impl Source {
    fn filter(&self) -> Filter<'_> {
        let filter = Filter::from_le_bytes(self.weights.bytes());
        self.factors.as_ref().map_or(filter, |factors| filter.scaled(factors))
    }
}

pub(super) struct Layer {
    /// The source node's, by which a choice is pinned.
    pub(super) name: String,
    pub(super) chain: Chain,
    pub(super) input: Value,
    pub(super) result: Value,
    filters: Value,
    pub(super) filter_shape: Vec<usize>,
    pub(super) groups: usize,
    /// `None` if the filters are computed or supplied, and so packed on every run.
    pub(super) weights: Option<Weights<Key, PackedFilter>>,
    scale: Option<Constant>,
}

/// Which of a node's inputs a layer's epilogue reads.
#[derive(Clone, Copy)]
pub(super) struct Finish {
    operands: [Option<usize>; 2],
    activation: Activation,
}

impl Finish {
    pub(super) fn arrange(&self, planning: &mut Planning<'_, '_>, order: &[usize]) -> Result<()> {
        self.operands.into_iter().flatten().try_for_each(|input| planning.require(input, order))
    }

    pub(super) fn epilogue<'b>(&self, io: &Io<'_, 'b>) -> Epilogue<'b> {
        let [bias, residual] = self.operands.map(|input| input.map(|input| io.floats(input)));
        Epilogue::new(bias, residual, self.activation)
    }
}

pub(crate) fn convolution(graph: &Graph<'_>, index: usize) -> Option<Node> {
    Some(Layer::node(&Layer::find(graph, index)?, graph))
}

impl Layer {
    pub(super) fn find(graph: &Graph<'_>, index: usize) -> Option<Arc<Self>> {
        let instruction = graph.instruction(index);
        let (Op::Conv { windows, groups }, &[input, filters]) = (&instruction.op, &instruction.operands[..]) else {
            return None;
        };
        let filter_shape = graph.type_of(filters).shape().filter(|shape| !shape.contains(&0))?;
        let fits = matches!(windows.len(), 1 | 2) && windows.iter().all(|window| !window.round_up);
        if !fits || !graph.takes_f32(index) || !graph.is_free(index) {
            return None;
        }
        let stored = graph.program.constant(filters);
        let accepts_scale = |scale: Value| {
            let per_channel =
                graph.type_of(scale).rank() == 0 || graph.varies_along(scale, instruction.results[0], &[1]);
            stored.is_some() && per_channel && graph.program.constant(scale).is_some()
        };
        let rules = ChainRules { channels: &[1], accepts_scale: &accepts_scale, accepts_multiplier: false };
        let chain = Chain::follow(graph, vec![index], &rules);
        Some(Arc::new(Self {
            name: instruction.origin.as_ref().map(|origin| origin.name.clone()).unwrap_or_default(),
            result: graph.instruction(*chain.instructions.last()?).results[0],
            weights: stored.map(|stored| Weights::new(vec![stored.clone()])),
            scale: chain.scale.and_then(|scale| graph.program.constant(scale).cloned()),
            groups: *groups,
            chain,
            input,
            filters,
            filter_shape,
        }))
    }

    /// Appends the epilogue's operands to `inputs`.
    pub(super) fn finish(&self, inputs: &mut Vec<Value>) -> Finish {
        let operands = [self.chain.bias, self.chain.residual].map(|value| {
            inputs.push(value?);
            Some(inputs.len() - 1)
        });
        Finish { operands, activation: self.chain.activation }
    }

    pub(super) fn node(self: &Arc<Self>, graph: &Graph<'_>) -> Node {
        let mut inputs = vec![self.input];
        let (layer, finish) = (self.clone(), self.finish(&mut inputs));
        let given_filters = inputs.len();
        inputs.extend(self.weights.is_none().then_some(self.filters));
        graph.fused(self.chain.instructions.clone(), inputs, move |planning| {
            let order = channels_last(planning)?;
            finish.arrange(planning, &order)?;
            let x = planning.input(0);
            let plan = layer.plan(planning.context(), planning.op, x.shape[0], height_and_width(x))?;
            let stored = layer.packed(planning.context(), &plan)?;
            if stored.is_none() {
                planning.require_row_major(given_filters)?;
            }
            let (name, scratch_len, flops) = (plan.kernel_name().to_owned(), plan.scratch_len(), layer.flops(&plan)?);
            let packed_bytes = stored.as_ref().map_or(0, |stored| stored.weights.size_in_bytes());
            let call = Call::new(&name, move |io| {
                let filter = match &stored {
                    Some(stored) => &stored.weights,
                    None => &PackedFilter::new(plan.filter_key(), Filter::new(io.floats(given_filters)), io.pool)
                        .explain()?,
                };
                let epilogue = finish.epilogue(&io);
                plan.run(io.pool, io.floats(0), filter, epilogue, elements_mut(io.outputs[0]), io.scratch).explain()
            });
            Ok(call.scratch(scratch_len).packed(packed_bytes).flops(flops))
        })
    }

    /// Chooses the algorithm for images of size `input`. `op` is this layer's convolution with its sizes known.
    pub(super) fn plan(&self, context: &Context, op: &Op, batch: usize, input: [usize; 2]) -> Result<ConvPlan> {
        let Op::Conv { windows, .. } = op else { unreachable!("a layer starts with its convolution") };
        let (out_channels, in_channels) = (self.filter_shape[0], self.filter_shape[1] * self.groups);
        let geometry =
            Geometry { batch, input, in_channels, out_channels, groups: self.groups, window: two_windows(windows) };
        let suits = |plan: &ConvPlan| Ok(self.packed(context, plan)?.is_none_or(|x| x.weights.suits_its_algorithm()));
        let repays =
            self.weights.is_some() || batch.saturating_mul(input[0]).saturating_mul(input[1]) >= REPACKING_PIXELS;
        crate::tuning::plan(context, &self.name, &geometry, repays, &suits)
    }

    pub(super) fn packed(&self, context: &Context, plan: &ConvPlan) -> Result<Option<StoredFilter>> {
        let pack = |sources: &[Constant], (key, scale): &Key| {
            let mut factors = None;
            if let Some(scale) = scale {
                factors =
                    Some(scale.to_tensor()?.as_slice()?.iter().copied().cycle().take(self.filter_shape[0]).collect());
            }
            let source = Source { weights: sources[0].clone(), factors };
            let again = source.clone();
            let repack = move |key, pool: &Pool| {
                PackedFilter::new(key, again.filter(), pool).inspect(|_| again.weights.bytes().release())
            };
            PackedFilter::lean(*key, source.filter(), &context.pool, repack).explain()
        };
        let key = (plan.filter_key(), self.scale.clone());
        self.weights.as_ref().map(|weights| weights.packed(&context.packings, key, pack)).transpose()
    }

    pub(super) fn flops(&self, plan: &ConvPlan) -> Result<u64> {
        let (geometry, [height, width]) = (plan.geometry(), plan.geometry().output().explain()?);
        Ok(flops::conv(&[geometry.batch, height, width, geometry.out_channels], &self.filter_shape))
    }
}
