//! A program as text.

use super::{FORMAT, MAX_DEPTH, VERSION, fields::Field, ops, tensors, weights::Weights};
use crate::{
    Binding, BindingKind, Constant, Instruction, Metadata, Origin, Program, Source, Type, Value, error::Result,
    labels::label_of,
};

/// Literals with more elements than this go to the weights file.
const MOST_INLINE_VALUES: usize = 16;

/// Keys, and the JSON of their values.
pub(super) type Entries = Vec<(&'static str, String)>;

pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub(super) fn list(items: Vec<String>) -> String {
    format!("[{}]", items.join(", "))
}

fn entry(key: &str, value: &str) -> String {
    format!("{}: {value}", quoted(key))
}

pub(super) fn object(entries: &[(&str, String)]) -> String {
    format!("{{{}}}", entries.iter().map(|(key, value)| entry(key, value)).collect::<Vec<_>>().join(", "))
}

/// One item to a line, indented.
fn block(open: char, items: impl IntoIterator<Item = String>, close: char) -> String {
    let lines: Vec<_> = items.into_iter().map(|item| format!("\n  {}", item.replace('\n', "\n  "))).collect();
    format!("{open}{}{}{close}", lines.join(","), if lines.is_empty() { "" } else { "\n" })
}

fn tall_object(entries: &[(&str, String)]) -> String {
    block('{', entries.iter().map(|(key, value)| entry(key, value)), '}')
}

/// The text, and the tensors that it expects in `weights_file`. Without that, they are all written out in the text.
pub(super) fn document(program: &Program, weights_file: Option<&str>) -> Result<(String, Weights)> {
    program.check_is_whole()?;
    let mut writer = Writer { weights: weights_file.map(|_| Weights::default()), place: String::new(), depth: 0 };
    let mut content = writer.program(program)?;
    let unfolded = program.unfolded().map(|unfolded| writer.body(&unfolded)).transpose()?;
    let mut weights = writer.weights.unwrap_or_default();
    // The version that added those keys is claimed only by the files that need it.
    let version = if unfolded.is_some() || weights.has_encodings() { VERSION } else { 1 };
    content.extend(unfolded.map(|text| ("unfolded", text)));
    let mut entries = vec![("format", quoted(FORMAT)), ("version", version.to_string())];
    if let Some(file) = weights_file.filter(|_| !weights.is_empty()) {
        entries.push(("weights", object(&[("file", quoted(file)), ("digest", quoted(weights.seal()))])));
    }
    entries.extend(content);
    Ok((tall_object(&entries) + "\n", weights))
}

/// The tensor's place in `weights`, or without those its values.
fn stored_tensor(weights: Option<&mut Weights>, name: &str, tensor: &Constant) -> Result<Entries> {
    Ok(match weights {
        Some(weights) => weights.add(name, tensor)?.into_iter().map(|(key, text)| (key, quoted(&text))).collect(),
        None => vec![("values", tensors::write(tensor)?)],
    })
}

pub(super) struct Writer {
    weights: Option<Weights>,
    /// The label of the instruction that is being written, which names its large literals.
    place: String,
    depth: usize,
}

impl Writer {
    /// Refuses what the reader would: a body takes up to four of its levels.
    pub(super) fn nested(&mut self, write: impl FnOnce(&mut Self) -> Result<String>) -> Result<String> {
        const DEEPEST: usize = MAX_DEPTH / 4 - 2;
        ensure!(self.depth < DEEPEST, "bodies and lists are nested more than {DEEPEST} deep");
        self.depth += 1;
        let text = write(self);
        self.depth -= 1;
        text
    }

    pub(super) fn body(&mut self, body: &Program) -> Result<String> {
        self.nested(|writer| Ok(tall_object(&writer.program(body)?)))
    }

    pub(super) fn literal(&mut self, tensor: &Constant) -> Result<String> {
        let ty = Type::fixed(tensor.dtype(), tensor.shape()).write(self)?;
        let weights = self.weights.as_mut().filter(|_| tensor.element_count() > MOST_INLINE_VALUES);
        let data = stored_tensor(weights, &self.place, tensor)?;
        Ok(object(&[vec![("type", ty)], data].concat()))
    }

    fn program(&mut self, program: &Program) -> Result<Entries> {
        let labels = program.labels();
        let label = |value: Value| quoted(&labels[value.index()]);
        let (mut steps, mut origin) = (Vec::new(), None);
        for step in program.steps() {
            match step {
                Source::Binding(index) => {
                    let binding = &program.bindings[index];
                    steps.push(self.binding(binding, program.type_of(binding.value))?);
                }
                Source::Instruction(index) => {
                    let instruction = &program.instructions[index];
                    if instruction.origin.as_deref() != origin {
                        origin = instruction.origin.as_deref();
                        steps.push(self.origin(origin)?);
                    }
                    steps.push(self.instruction(instruction, &labels).map_err(|e| e.at(instruction.describe()))?);
                }
            }
        }
        let notes: Vec<_> = program.metadata.iter().map(|(key, note)| (key.as_str(), quoted(note))).collect();
        let further_names = program.names().filter(|&(name, value)| labels[value.index()] != label_of(name));
        let aliases: Vec<_> = further_names.map(|(name, value)| (name, label(value))).collect();
        let outputs =
            program.outputs.iter().map(|out| object(&[("name", quoted(&out.name)), ("value", label(out.value))]));

        let mut entries = Entries::new();
        entries.extend((!notes.is_empty()).then(|| ("metadata", tall_object(&notes))));
        entries.push(("steps", block('[', steps, ']')));
        entries.extend((!aliases.is_empty()).then(|| ("aliases", tall_object(&aliases))));
        entries.push(("outputs", block('[', outputs, ']')));
        Ok(entries)
    }

    fn binding(&mut self, binding: &Binding, ty: &Type) -> Result<String> {
        let kind = match binding.kind {
            BindingKind::Input => "input",
            BindingKind::Bank(_) => "bank",
        };
        let mut entries = vec![(kind, quoted(&binding.name)), ("type", ty.write(self)?)];
        if let Some(stored) = binding.stored() {
            entries.extend(stored_tensor(self.weights.as_mut(), &binding.name, stored)?);
        }
        self.with_notes(entries, &binding.metadata)
    }

    fn origin(&mut self, origin: Option<&Origin>) -> Result<String> {
        let Some(origin) = origin else { return Ok(object(&[("node", "null".into())])) };
        self.with_notes(vec![("node", quoted(&origin.name)), ("operator", quoted(&origin.operator))], &origin.metadata)
    }

    fn with_notes(&mut self, mut entries: Entries, metadata: &Metadata) -> Result<String> {
        if !metadata.is_empty() {
            entries.push(("metadata", metadata.write(self)?));
        }
        Ok(object(&entries))
    }

    fn instruction(&mut self, instruction: &Instruction, labels: &[String]) -> Result<String> {
        let listed = |values: &[Value]| list(values.iter().map(|value| quoted(&labels[value.index()])).collect());
        self.place = instruction.results.first().map_or("#", |result| &labels[result.index()]).to_owned();
        let mut entries = ops::write(&instruction.op, self)?;
        entries.insert(0, ("let", listed(&instruction.results)));
        if !instruction.operands.is_empty() {
            entries.insert(2, ("of", listed(&instruction.operands)));
        }
        Ok(object(&entries))
    }
}
