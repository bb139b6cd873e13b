//! Modules: the nodes within one scope of a PyTorch export, a checkpoint or a builder.

use std::{collections::BTreeSet, sync::Arc};

use crate::{Node, Origin, Program, Value, error::Result};

impl Origin {
    /// The dotted name of the module that the node lies in, if its name or its notes give one.
    pub fn module(&self) -> Option<String> {
        match self.metadata.get("pkg.torch.onnx.name_scopes") {
            // As `['', 'layer.0', 'layer.0.query', 'linear']`, which ends in the node's own name.
            Some(scopes) => Some(scopes.rsplit("', '").nth(1).filter(|name| !name.starts_with('['))?.to_owned()),
            // The older exporter calls a node `/layer.0/query/MatMul`, and one in a sequence `/mlp/mlp.0/MatMul`.
            None => {
                let parts: Vec<_> = self.name.strip_prefix('/')?.rsplit_once('/')?.0.split('/').collect();
                let is_repeated =
                    |at: usize| parts.get(at + 1).is_some_and(|next| is_within(next, parts[at]) && *next != parts[at]);
                Some(Vec::from_iter((0..parts.len()).filter(|&at| !is_repeated(at)).map(|at| parts[at])).join("."))
            }
        }
    }
}

fn is_within(name: &str, module: &str) -> bool {
    name.strip_prefix(module).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Program {
    /// The module with this name, or else the only one whose name ends so after a dot.
    pub(super) fn module(&self, name: &str) -> Result<Option<Node>> {
        let place = |origin: &Arc<Origin>| origin.module().unwrap_or_else(|| origin.name.clone());
        let places: Vec<_> = self.instructions.iter().map(|step| step.origin.as_ref().map(place)).collect();
        let prefixes = places
            .iter()
            .flatten()
            .flat_map(|place| place.match_indices('.').map(|(end, _)| &place[..end]).chain([&**place]));
        let ends_so =
            |whole: &&str| whole.strip_suffix(name).is_some_and(|start| start.is_empty() || start.ends_with('.'));
        let candidates: BTreeSet<_> = prefixes.filter(ends_so).collect();
        let whole = match Vec::from_iter(candidates.iter().take(2))[..] {
            _ if candidates.contains(name) => name,
            [] => return Ok(None),
            [only] => only,
            [first, second, ..] => bail!("{name:?} could mean the module {first:?} or {second:?}"),
        };
        let is_member = |&index: &usize| places[index].as_ref().is_some_and(|place| is_within(place, whole));
        let origin = Origin { name: whole.to_owned(), operator: "module".into(), ..Origin::default() };
        let mut node = self.node_of(Arc::new(origin), (0..places.len()).filter(is_member).collect());
        // Exporters leave shared constants and sizes in the first module that needs them, and unread steps anywhere.
        let (is_needed, mut varies) =
            (self.needed_for(&Vec::from_iter(self.outputs.iter().map(|x| x.value))), vec![false; self.value_count()]);
        self.inputs().for_each(|input| varies[input.value.index()] = true);
        for (step, is_needed) in self.instructions.iter().zip(is_needed) {
            let does_vary = (is_needed || self.outputs.is_empty()) && step.operands.iter().any(|x| varies[x.index()]);
            step.results.iter().for_each(|result| varies[result.index()] = does_vary);
        }
        let is_result = |value: &Value| varies[value.index()];
        if node.outputs.iter().any(is_result) {
            node.outputs.retain(is_result);
            node.inputs.retain(is_result);
        }
        Ok(Some(node))
    }
}
