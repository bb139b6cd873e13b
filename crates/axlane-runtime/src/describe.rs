//! Plan steps in terms of the user's own nodes.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use axlane_ir::{Op, Origin, Program};
use axlane_profile::Step;

use crate::plan::Plan;

/// The source nodes that the optimiser merged into each node that it kept.
pub(crate) struct Attribution {
    /// By the address of the kept node's origin.
    absorbed: HashMap<usize, Vec<Arc<Origin>>>,
}

fn address(origin: &Arc<Origin>) -> usize {
    Arc::as_ptr(origin).addr()
}

impl Attribution {
    /// A node that computes floats and has vanished belongs to its first reader that has not.
    pub(crate) fn new(source: &Program, optimized: &Program) -> Self {
        let computes = |op: &Op| !op.is_view() && !matches!(op, Op::Constant(_) | Op::Barrier);
        let survivors = optimized.instructions().iter().filter(|instruction| computes(&instruction.op));
        let kept: HashSet<_> = survivors.filter_map(|instruction| instruction.origin.as_ref().map(address)).collect();
        let mut owners = vec![None; source.value_count()];
        let mut absorbed = HashMap::<usize, Vec<Arc<Origin>>>::new();
        for instruction in source.instructions().iter().rev() {
            let (Some(origin), Some(&result)) = (&instruction.origin, instruction.results.first()) else { continue };
            let owner = Some(address(origin)).filter(|own| kept.contains(own));
            let Some(owner) = owner.or(instruction.results.iter().find_map(|result| owners[result.index()])) else {
                continue;
            };
            instruction.operands.iter().for_each(|operand| owners[operand.index()] = Some(owner));
            if owner != address(origin) && computes(&instruction.op) && source.type_of(result).dtype.is_float() {
                absorbed.entry(owner).or_default().push(origin.clone());
            }
        }
        Self { absorbed }
    }

    fn nodes<'a>(&'a self, origins: &'a [Arc<Origin>]) -> Vec<&'a Arc<Origin>> {
        let mut seen = HashSet::new();
        let merged =
            origins.iter().filter_map(|origin| self.absorbed.get(&address(origin))).flat_map(|all| all.iter().rev());
        origins.iter().chain(merged).filter(|origin| seen.insert(address(origin))).collect()
    }
}

pub(crate) fn steps(plan: &Plan, attribution: &Attribution) -> Vec<Step> {
    let describe = |(planned, live_bytes): (&crate::plan::Step, usize)| {
        let nodes = attribution.nodes(&planned.label.origins);
        let mut step = Step::new(&planned.label.operation, &planned.call.name);
        step.layer = nodes.first().map(|origin| layer_of(origin)).unwrap_or_default();
        step.nodes = nodes.iter().map(|origin| origin.name.clone()).collect();
        step.fallback = planned.call.is_portable();
        step.simd = if step.fallback { "portable" } else { plan.level.name() }.into();
        step.inputs = planned.reads.iter().map(|read| read.shape.to_vec()).collect();
        step.outputs = planned.writes.iter().map(|write| write.shape.to_vec()).collect();
        step.flops = planned.call.flops;
        let moved = planned.reads.iter().chain(&planned.writes).map(|access| access.moved_bytes).sum::<usize>();
        step.bytes = planned.call.moved_bytes.unwrap_or(moved + planned.call.packed_bytes) as u64;
        step.live_bytes = live_bytes as u64;
        step
    };
    plan.steps.iter().zip(plan.live_bytes()).map(describe).collect()
}

/// The path of the module that a node came from, as PyTorch's two exporters record it.
fn layer_of(origin: &Origin) -> String {
    // A Python list of ever deeper module paths, ending in the node's own name.
    if let Some(scopes) = origin.metadata.get("pkg.torch.onnx.name_scopes") {
        return scopes
            .split('\'')
            .skip(1)
            .step_by(2)
            .collect::<Vec<_>>()
            .into_iter()
            .nth_back(1)
            .unwrap_or_default()
            .into();
    }
    let path = origin.name.rsplit_once('/').or_else(|| origin.name.rsplit_once('.')).map_or("", |(path, _)| path);
    path.trim_start_matches('/').replace('/', ".")
}
