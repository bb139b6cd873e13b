//! Strings and maps, which may lie only at a model's edges. A string becomes its code, which can be moved and compared.

use std::collections::HashMap;

use axlane_ir::Vocabulary;

use crate::{
    error::Result,
    file::{STRING, proto},
};

/// They give strings if they are given some.
const MOVING: [&str; 15] = [
    "ArrayFeatureExtractor",
    "Cast",
    "Concat",
    "Expand",
    "Flatten",
    "Gather",
    "GatherElements",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
];
const READING: [&str; 6] = ["CategoryMapper", "Equal", "LabelEncoder", "OneHotEncoder", "Shape", "Size"];

#[derive(Clone)]
pub(super) enum Edge {
    Strings,
    /// Their keys, and whether those are codes.
    Maps(Vec<i64>, bool),
}

/// The values of the main graph that hold no plain numbers.
pub(super) struct Edges<'m>(HashMap<&'m str, Edge>);

pub(super) fn declares_strings(info: &proto::ValueInfo) -> bool {
    info.declared
        .as_ref()
        .and_then(|declared| declared.tensor_type.as_ref())
        .is_some_and(|tensor| tensor.elem_type == STRING)
}

/// Those of an attribute that are data, and no setting.
fn strings_of(attribute: &proto::Attribute) -> impl Iterator<Item = String> {
    let is_data = attribute.name.ends_with("_string") || attribute.name.ends_with("_strings");
    let own = attribute.s.iter().chain(&attribute.strings).filter(move |_| is_data);
    own.chain(attribute.t.iter().flat_map(|tensor| &tensor.string_data)).map(|bytes| proto::text(bytes))
}

/// It is the same in every import of a model, whichever nodes that reaches.
pub(super) fn vocabulary(main: &proto::Graph) -> Vocabulary {
    let stored = main.initializer.iter().flat_map(|tensor| &tensor.string_data).map(|bytes| proto::text(bytes));
    let mut all = Vec::from_iter(stored.chain(main.node.iter().flat_map(|node| &node.attribute).flat_map(strings_of)));
    if !all.is_empty() {
        all.push(crate::ops::UNUSED.to_owned());
    }
    Vocabulary::new(all.iter().map(String::as_str))
}

impl<'m> Edges<'m> {
    pub(super) fn new(main: &'m proto::Graph, mut vocabulary: Vocabulary) -> Self {
        let inputs = main.input.iter().filter(|input| declares_strings(input)).map(|input| &input.name);
        let stored = main.initializer.iter().filter(|tensor| tensor.data_type == STRING).map(|tensor| &tensor.name);
        let mut edges = Self(inputs.chain(stored).map(|name| (name.as_str(), Edge::Strings)).collect());
        for node in &main.node {
            let attributes = |prefix: &'static str| {
                node.attribute.iter().filter(move |attribute| attribute.name.starts_with(prefix))
            };
            let is_typed =
                |attribute: &proto::Attribute| attribute.t.as_ref().is_some_and(|tensor| tensor.data_type == STRING);
            let has = |prefix| {
                attributes(prefix).any(|attribute| is_typed(attribute) || strings_of(attribute).next().is_some())
            };
            let of_input = |index: usize| node.input.get(index).and_then(|name| edges.get(name)).cloned();
            let (edge, count) = match node.op_type.as_str() {
                "ZipMap" => {
                    let codes = attributes("classlabels").flat_map(strings_of).map(|label| vocabulary.code(&label));
                    let keys = codes.chain(attributes("classlabels").flat_map(|attribute| attribute.ints.clone()));
                    (Some(Edge::Maps(keys.collect(), has("classlabels"))), 1)
                }
                "Where" => (of_input(1), 1),
                "CategoryMapper" | "LabelEncoder" if has("cats") || has("classes") => {
                    (of_input(0).xor(Some(Edge::Strings)), 1)
                }
                operator if MOVING.contains(&operator) => (of_input(0), usize::MAX),
                _ => ((has("value") || has("classlabels")).then_some(Edge::Strings), 1),
            };
            edges.0.extend(node.output.iter().take(count).filter_map(|name| Some((name.as_str(), edge.clone()?))));
        }
        edges
    }

    pub(super) fn get(&self, name: &str) -> Option<&Edge> {
        self.0.get(name)
    }

    /// Whether a node takes strings. Fails if it would compute on their codes.
    pub(super) fn check(&self, node: &proto::Node, is_in_main: bool) -> Result<bool> {
        let (operator, mut takes_strings) = (node.op_type.as_str(), false);
        for (name, edge) in node.input.iter().filter_map(|name| Some((name, self.get(name)?))) {
            takes_strings = matches!(edge, Edge::Strings);
            let is_allowed = operator == "Where" || MOVING.contains(&operator) || READING.contains(&operator);
            ensure!(
                takes_strings || (is_in_main && operator == "Identity"),
                "{name:?} holds maps, which can only be an output"
            );
            ensure!(
                is_in_main && is_allowed,
                "{name:?} holds strings, which can only be moved, compared and looked up, in the main graph"
            );
        }
        Ok(takes_strings)
    }
}
