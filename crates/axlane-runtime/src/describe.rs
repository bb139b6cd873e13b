//! Plan steps in terms of the user's own nodes.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use axlane_ir::{BinaryFn, Instruction, Op, Origin, Program};
use axlane_profile::Step;

use crate::{compile::Label, plan::Plan, stages::Executable};

/// The source nodes that the optimiser merged into each node that it kept. Nodes go by the addresses of their origins.
#[derive(Default)]
pub(crate) struct Attribution {
    absorbed: HashMap<usize, Vec<Arc<Origin>>>,
    /// The operation of each source node that is a product or a convolution.
    products: HashMap<usize, String>,
}

fn address(origin: &Arc<Origin>) -> usize {
    Arc::as_ptr(origin).addr()
}

/// If `slice` takes one projection's columns from a merged product: the projection's node, and the product's.
fn merged_into(optimized: &Program, slice: &Instruction) -> Option<(usize, usize)> {
    let (Op::Slice { .. }, &[whole]) = (&slice.op, &slice.operands[..]) else { return None };
    let last = optimized.producer(whole)?;
    let product = if last.op == Op::Binary(BinaryFn::Add) { optimized.producer(last.operands[0])? } else { last };
    let nodes = (address(slice.origin.as_ref()?), address(last.origin.as_ref()?));
    matches!(product.op, Op::Contract(_)).then_some(nodes)
}

impl Attribution {
    pub(crate) fn new(source: &Program, executable: &Executable) -> Self {
        let mut attribution = Self::default();
        attribution.add(source, executable);
        attribution
    }

    /// A node that computes floats and has vanished belongs to the product that it was merged with, or else to its
    /// first reader that has not vanished.
    fn add(&mut self, source: &Program, executable: &Executable) {
        let optimized = executable.program();
        let computes = |op: &Op| !op.is_view() && !matches!(op, Op::Constant(_) | Op::Barrier);
        let survivors = optimized.instructions().iter().filter(|instruction| computes(&instruction.op));
        let kept: HashSet<_> = survivors.filter_map(|instruction| instruction.origin.as_ref().map(address)).collect();
        let merged: HashMap<_, _> =
            optimized.instructions().iter().filter_map(|instruction| merged_into(optimized, instruction)).collect();
        let mut owners = vec![None; source.value_count()];
        for instruction in source.instructions().iter().rev() {
            let (Some(origin), Some(&result)) = (&instruction.origin, instruction.results.first()) else { continue };
            let (own, op) = (address(origin), &instruction.op);
            if matches!(op, Op::Contract(_) | Op::IntegerContract(_) | Op::Conv { .. }) {
                self.products.insert(own, op.name().to_owned());
            }
            let owner = kept.get(&own).or(merged.get(&own)).copied();
            let Some(owner) = owner.or(instruction.results.iter().find_map(|result| owners[result.index()])) else {
                continue;
            };
            instruction.operands.iter().for_each(|operand| owners[operand.index()] = Some(owner));
            if owner != own && computes(op) && source.type_of(result).dtype.is_float() {
                self.absorbed.entry(owner).or_default().push(origin.clone());
            }
        }
        executable.bodies().for_each(|(source, body)| self.add(source, body));
    }

    fn nodes<'a>(&'a self, label: &'a Label) -> Vec<&'a Arc<Origin>> {
        let (origins, mut seen) = (&label.origins, HashSet::new());
        let merged =
            origins.iter().filter_map(|origin| self.absorbed.get(&address(origin))).flat_map(|all| all.iter().rev());
        let mut nodes: Vec<_> = origins.iter().chain(merged).filter(|origin| seen.insert(address(origin))).collect();
        // A product that took in a bias or a scale has that node's origin, but its own should name the step.
        let is_product = |node: &&Arc<Origin>| self.products.get(&address(node)) == Some(&label.operation);
        if let Some(product) = nodes.iter().position(is_product) {
            nodes[..=product].rotate_right(1);
        }
        nodes
    }
}

pub(crate) fn steps(plan: &Plan, attribution: &Attribution) -> Vec<Step> {
    let describe = |(planned, live_bytes): (&crate::plan::Step, usize)| {
        let nodes = attribution.nodes(&planned.label);
        let mut step = Step::new(&planned.label.operation, &planned.call.name);
        step.layer = nodes.first().map(|origin| layer_of(origin)).unwrap_or_default();
        step.nodes = nodes.iter().map(|origin| origin.name.clone()).collect();
        step.fallback = planned.call.is_portable();
        step.simd = match planned.call.is_on_host() {
            true if step.fallback => "portable",
            true => plan.level.name(),
            false => plan.device_kind,
        }
        .into();
        step.inputs = planned.reads.iter().map(|read| read.shape.to_vec()).collect();
        step.weights.clone_from(&planned.label.weights);
        step.outputs = planned.writes.iter().map(|write| write.shape.to_vec()).collect();
        step.flops = planned.call.flops;
        let moved = planned.reads.iter().chain(&planned.writes).map(|access| access.moved_bytes).sum::<usize>();
        step.bytes = planned.call.moved_bytes.unwrap_or(moved + planned.call.packed_bytes) as u64;
        step.live_bytes = live_bytes as u64;
        step
    };
    plan.steps.iter().zip(plan.live_bytes()).map(describe).collect()
}

/// A node without a module, such as `encoder.fc1`, lies in what its name starts with.
fn layer_of(origin: &Origin) -> String {
    let start = || origin.name.rsplit_once('/').or_else(|| origin.name.rsplit_once('.')).map_or("", |(path, _)| path);
    origin.module().unwrap_or_else(|| start().replace('/', "."))
}
