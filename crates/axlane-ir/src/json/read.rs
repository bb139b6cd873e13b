//! Text to a program, by way of the assembler and all its checks.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    sync::Arc,
};

use super::{
    FORMAT, VERSION,
    fields::Field,
    files,
    node::{Node, Object, decode},
    ops, tensors,
    weights::WeightsFile,
};
use crate::{
    Assembler, BindingKind, Constant, Metadata, Origin, Program, Type, Value,
    error::Result,
    labels::{label_of, name_in},
};

pub(super) fn document(bytes: &[u8], path: Option<&Path>) -> Result<Program> {
    let text = decode(bytes)?;
    let mut keys = Node::root(&text)?.object()?;
    let Some(format) = keys.optional("format") else {
        bail!("this is not an axlane program, which has \"format\": {FORMAT:?}");
    };
    if format.string()? != FORMAT {
        return Err(format.expected(format_args!("{FORMAT:?}")));
    }
    let version = keys.required("version")?;
    match version.parse::<std::num::NonZeroU64>("a version number from 1")?.get() {
        ..=VERSION => {}
        newer => {
            bail!("the file has format version {newer}, and this axlane reads up to version {VERSION}; upgrade it")
        }
    }
    let mut reader = Reader { weights: None };
    if let Some(node) = keys.optional("weights") {
        let keys = &mut node.object()?;
        let file = keys.required("file")?.string()?;
        let digest = keys.optional("digest").map(|digest| digest.string()).transpose()?;
        keys.finish()?;
        let Some(path) = path else { bail!("the program's weights are in {file:?}, so it must be loaded by its path") };
        reader.weights = Some(node.check(files::find_weights(path, &file, digest.as_deref()))?);
    }
    let unfolded = keys.optional("unfolded").map(|node| reader.program(node.object()?)).transpose()?;
    Ok(unfolded.into_iter().fold(reader.program(keys)?, Program::with_unfolded))
}

pub(super) struct Reader {
    weights: Option<WeightsFile>,
}

/// One program or body, so far.
#[derive(Default)]
struct Scope {
    asm: Assembler,
    labels: HashMap<String, Value>,
    /// A node whose instructions are not adjacent is listed more than once, and is still one node.
    origins: BTreeMap<(String, String, Metadata), Arc<Origin>>,
}

impl Scope {
    fn value(&self, node: &Node) -> Result<Value> {
        let label = node.string()?;
        let found = self.labels.get(&label).copied();
        found.ok_or_else(|| node.error(format_args!("no earlier step defines {label:?}")))
    }

    fn define(&mut self, label: String, value: Value) -> Result<()> {
        ensure!(!self.labels.contains_key(&label), "{label:?} is defined twice");
        name_in(&label).map_or(Ok(()), |name| self.asm.name(value, name))?;
        self.labels.insert(label, value);
        Ok(())
    }
}

fn optional_items<'a>(keys: &mut Object<'a>, key: &'static str) -> Result<Vec<Node<'a>>> {
    keys.optional(key).map_or(Ok(Vec::new()), |node| node.items())
}

impl Reader {
    pub(super) fn field<T: Field>(&self, keys: &mut Object, key: &'static str) -> Result<T> {
        T::read(&keys.required(key)?, self)
    }

    pub(super) fn field_or_empty<T: Field + Default>(&self, keys: &mut Object, key: &'static str) -> Result<T> {
        keys.optional(key).map_or(Ok(T::default()), |node| T::read(&node, self))
    }

    /// The tensor under the key `values` or `tensor`, if there is either.
    pub(super) fn tensor(&self, keys: &mut Object, ty: &Type) -> Result<Option<Constant>> {
        match (keys.optional("values"), keys.optional("tensor"), ty.shape()) {
            (None, None, _) => Ok(None),
            (Some(_), Some(_), _) => Err(keys.node.error("expected \"values\" or \"tensor\", not both")),
            (_, _, None) => Err(keys.node.error(format_args!("a stored tensor needs fixed sizes, found {ty}"))),
            (Some(values), _, Some(shape)) => tensors::read(&values, ty.dtype, &shape).map(Some),
            (_, Some(key), Some(shape)) => match &self.weights {
                Some(weights) => key.check(match keys.optional("encoding") {
                    Some(encoding) => weights.encoded(&key.string()?, &encoding.string()?, ty.dtype, &shape).map(Some),
                    None => weights.tensor(&key.string()?, ty.dtype, &shape).map(Some),
                }),
                None => Err(key.error("the program has no \"weights\" file")),
            },
        }
    }

    pub(super) fn program(&self, mut keys: Object) -> Result<Program> {
        let mut scope = Scope::default();
        *scope.asm.metadata_mut() = self.field_or_empty(&mut keys, "metadata")?;
        let (steps, aliases, outputs) = (keys.required("steps")?, keys.optional("aliases"), keys.required("outputs")?);
        keys.finish()?;
        for step in steps.items()? {
            let keys = &mut step.object()?;
            match ["op", "input", "bank", "node"].into_iter().find(|kind| keys.has(kind)) {
                Some("op") => self.instruction(keys, &mut scope)?,
                Some("node") => self.origin(keys, &mut scope)?,
                Some(kind) => self.binding(kind, keys, &mut scope)?,
                None => return Err(step.error("expected a step with the key \"op\", \"input\", \"bank\" or \"node\"")),
            }
            keys.finish()?;
        }
        for (name, node) in aliases.map(|node| node.object()).transpose()?.into_iter().flat_map(|keys| keys.entries) {
            node.check(scope.define(label_of(&name), scope.value(&node)?))?;
        }
        for output in outputs.items()? {
            let keys = &mut output.object()?;
            let (name, value) = (keys.required("name")?.string()?, scope.value(&keys.required("value")?)?);
            keys.finish()?;
            output.check(scope.asm.output(&name, value))?;
        }
        Ok(scope.asm.finish())
    }

    fn binding(&self, key: &'static str, keys: &mut Object, scope: &mut Scope) -> Result<()> {
        let (name, ty) = (keys.required(key)?.string()?, self.field(keys, "type")?);
        let kind = if key == "bank" { BindingKind::Bank(self.tensor(keys, &ty)?) } else { BindingKind::Input };
        let metadata = self.field_or_empty(keys, "metadata")?;
        let value = keys.node.check(scope.asm.binding(&name, ty, kind, metadata))?;
        keys.node.check(scope.define(label_of(&name), value))
    }

    fn origin(&self, keys: &mut Object, scope: &mut Scope) -> Result<()> {
        let mut origin = None;
        if let Some(name) = keys.optional("node") {
            let parts =
                (name.string()?, self.field_or_empty(keys, "operator")?, self.field_or_empty(keys, "metadata")?);
            let shared = scope.origins.entry(parts).or_insert_with_key(|parts| {
                let (name, operator, metadata) = parts.clone();
                Arc::new(Origin { name, operator, metadata })
            });
            origin = Some(shared.clone());
        }
        scope.asm.set_origin(origin);
        Ok(())
    }

    fn instruction(&self, keys: &mut Object, scope: &mut Scope) -> Result<()> {
        let (labels, op) = (keys.required("let")?.items()?, ops::read(keys, self)?);
        let operands = optional_items(keys, "of")?.iter().map(|node| scope.value(node)).collect::<Result<Vec<_>>>()?;
        keys.finish()?;
        let results = keys.node.check(scope.asm.push(op, &operands))?;
        if results.len() != labels.len() {
            let (expected, found) = (results.len(), labels.len());
            return Err(keys.node.error(format_args!("the operation has {expected} results, but \"let\" has {found}")));
        }
        labels.iter().zip(results).try_for_each(|(label, value)| label.check(scope.define(label.string()?, value)))
    }
}
