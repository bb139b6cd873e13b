//! Inputs and outputs that are sequences, optional values, maps or strings, each held in a few tensors.

use std::collections::HashMap;

use axlane_tensor::{Tensor, TensorView, byte_count};

use crate::{Assembler, DType, MAX_RANK, Program, Value, error::Result};

/// The start of the keys in a program's metadata that give a port its structure.
const NOTES: &str = "axlane.structure.";

/// What the caller sees in place of some of a program's tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Structure {
    /// One tensor.
    Tensor,
    /// Any number of tensors of one element type. The part `NAME.elements` is a vector of all their elements, and
    /// `NAME.shapes` is `i64[count, MAX_RANK]`, with -1 for each axis that a tensor lacks.
    Sequence,
    /// A tensor or nothing: the parts of a sequence of one tensor or none, and the `bool` scalar `NAME.present`.
    OptionalTensor,
    /// A sequence or nothing: its parts, and the `bool` scalar `NAME.present`.
    OptionalSequence,
    /// A sequence of maps with the same keys. `NAME.elements` has a row of values for each, and `NAME.keys` is `i64`.
    Maps,
}

impl Structure {
    const NAMED: [(Self, &str); 4] = [
        (Self::Maps, "maps"),
        (Self::Sequence, "sequence"),
        (Self::OptionalTensor, "optional tensor"),
        (Self::OptionalSequence, "optional sequence"),
    ];

    /// How messages and a program's metadata spell it.
    pub fn name(self) -> &'static str {
        Self::NAMED.iter().find(|named| named.0 == self).map_or("tensor", |named| named.1)
    }

    /// Whether this key of a program's metadata is one that holds the structure of a port.
    pub fn is_held_in(key: &str) -> bool {
        key.starts_with(NOTES)
    }

    /// Whether the value may be absent.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::OptionalTensor | Self::OptionalSequence)
    }

    /// The names of the tensors that hold a value called `name`.
    pub fn part_names(self, name: &str) -> Vec<String> {
        let suffixes: &[_] = match self {
            Self::Tensor => &[""],
            Self::Maps => &[".elements", ".keys"],
            Self::Sequence => &[".elements", ".shapes"],
            Self::OptionalTensor | Self::OptionalSequence => &[".elements", ".shapes", ".present"],
        };
        suffixes.iter().map(|suffix| format!("{name}{suffix}")).collect()
    }
}

/// The value of a [`Port`], in owned or borrowed tensors.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Datum<T = Tensor> {
    /// A tensor, or an optional one that is there.
    Tensor(T),
    /// A sequence, or an optional one that is there.
    Sequence(Vec<T>),
    /// The values and the keys of [maps](Structure::Maps).
    Maps([T; 2]),
    /// An empty optional.
    Absent,
}

impl<T> Datum<T> {
    /// All its tensors.
    pub fn tensors(&self) -> &[T] {
        match self {
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::Sequence(tensors) => tensors,
            Self::Maps(parts) => parts,
            Self::Absent => &[],
        }
    }

    /// What it is, for a message.
    pub fn describe(&self) -> String {
        match self {
            Self::Tensor(_) => "a tensor".into(),
            Self::Sequence(tensors) => format!("a sequence of {}", tensors.len()),
            Self::Maps(_) => "maps".into(),
            Self::Absent => "nothing".into(),
        }
    }
}

impl Datum {
    /// Borrows the tensors.
    pub fn view(&self) -> Datum<TensorView<'_>> {
        match self {
            Self::Tensor(tensor) => Datum::Tensor(tensor.view()),
            Self::Sequence(tensors) => Datum::Sequence(tensors.iter().map(Tensor::view).collect()),
            Self::Maps(parts) => Datum::Maps(parts.each_ref().map(Tensor::view)),
            Self::Absent => Datum::Absent,
        }
    }
}

/// An input or an output as a model's file declares it. A run takes and gives its parts.
///
/// ```
/// use axlane_ir::{Assembler, Datum, Structure};
/// use axlane_tensor::Tensor;
///
/// let mut asm = Assembler::new();
/// asm.input("x.elements", "f32[E]".parse()?)?;
/// asm.input("x.shapes", "i64[N, 32]".parse()?)?;
/// asm.group_inputs("x", Structure::Sequence);
/// let port = asm.finish().input_ports().remove(0);
///
/// let list = Datum::Sequence(vec![Tensor::from_slice(&[2], &[1f32, 2.0])?, Tensor::from_slice(&[], &[3f32])?]);
/// let parts = port.split(&list.view())?;
/// assert_eq!(parts[0].as_slice::<f32>()?, [1.0, 2.0, 3.0]);
/// assert_eq!(port.join(parts)?, list);
/// # Ok::<(), axlane_ir::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// What it holds.
    pub structure: Structure,
    /// The element type of its tensors.
    pub dtype: DType,
    /// The names of the program's inputs or outputs that hold it.
    pub parts: Vec<String>,
    /// Whether its last part holds [codes](crate::Vocabulary) that stand for strings.
    pub has_strings: bool,
}

impl Port {
    /// A tensor for each of [`parts`](Self::parts).
    pub fn split(&self, datum: &Datum<TensorView<'_>>) -> Result<Vec<Tensor>> {
        let (name, structure, tensors) = (&self.name, self.structure, datum.tensors());
        match (structure, datum) {
            (Structure::Tensor, Datum::Tensor(tensor)) => return Ok(vec![tensor.to_tensor()?]),
            (Structure::Sequence | Structure::OptionalSequence, Datum::Sequence(_)) => {}
            (Structure::OptionalTensor, Datum::Tensor(_)) => {}
            (_, Datum::Absent) if structure.is_optional() => {}
            _ => bail!("the {} {name:?} is given as {}", structure.name(), datum.describe()),
        }
        let mut sizes = vec![-1; tensors.len() * MAX_RANK];
        for (index, (tensor, row)) in tensors.iter().zip(sizes.chunks_mut(MAX_RANK)).enumerate() {
            let (dtype, rank) = (tensor.dtype(), tensor.shape().len());
            ensure!(
                dtype == self.dtype,
                "tensor {index} of {name:?} has element type {dtype}, expected {}",
                self.dtype
            );
            ensure!(rank <= MAX_RANK, "tensor {index} of {name:?} has {rank} axes; at most {MAX_RANK} are supported");
            row.iter_mut().zip(tensor.shape()).for_each(|(slot, &size)| *slot = size as i64);
        }
        let bytes = tensors.iter().map(|tensor| tensor.bytes().len()).fold(0, usize::saturating_add);
        let (mut elements, mut start) = (Tensor::zeros(self.dtype, &[bytes / self.dtype.size()])?, 0);
        for bytes in tensors.iter().map(TensorView::bytes) {
            elements.bytes_mut()[start..][..bytes.len()].copy_from_slice(bytes);
            start += bytes.len();
        }
        let mut parts = vec![elements, Tensor::from_slice(&[tensors.len(), MAX_RANK], &sizes)?];
        if structure.is_optional() {
            parts.push(Tensor::from_slice(&[], &[!matches!(datum, Datum::Absent)])?);
        }
        Ok(parts)
    }

    /// The value that tensors for [`parts`](Self::parts) hold.
    pub fn join(&self, mut parts: Vec<Tensor>) -> Result<Datum> {
        let (name, structure) = (&self.name, self.structure);
        let expected = self.parts.len();
        ensure!(parts.len() == expected, "{name:?} has {expected} parts, found {}", parts.len());
        if structure == Structure::Tensor {
            return Ok(Datum::Tensor(parts.remove(0)));
        } else if structure == Structure::Maps {
            let fits = matches!((parts[0].shape(), parts[1].shape()), ([_, columns], [keys]) if columns == keys);
            ensure!(fits, "the values of {name:?} must have a column for each key");
            return Ok(Datum::Maps([parts.remove(0), parts.remove(0)]));
        }
        if parts.get(2).is_some_and(|present| present.bytes() == [0]) {
            return Ok(Datum::Absent);
        }
        let (dtype, mut rest, mut tensors) = (parts[0].dtype(), parts[0].bytes(), Vec::new());
        ensure!(matches!(parts[1].shape(), [_, MAX_RANK]), "the shapes of {name:?} must have {MAX_RANK} columns");
        for row in parts[1].as_slice::<i64>()?.chunks(MAX_RANK) {
            let shape: Vec<_> = row.iter().map_while(|&size| usize::try_from(size).ok()).collect();
            let Some((own, after)) = rest.split_at_checked(byte_count(dtype, &shape)?) else {
                bail!("{name:?} has fewer elements than its shapes need");
            };
            tensors.push(Tensor::from_bytes(dtype, &shape, own)?);
            rest = after;
        }
        ensure!(rest.is_empty(), "{name:?} has more elements than its shapes need");
        if structure != Structure::OptionalTensor {
            return Ok(Datum::Sequence(tensors));
        }
        ensure!(tensors.len() == 1, "{name:?} holds {} tensors, expected one", tensors.len());
        Ok(Datum::Tensor(tensors.remove(0)))
    }
}

impl Assembler {
    /// Records that the inputs with the [names of its parts](Structure::part_names) hold one value.
    pub fn group_inputs(&mut self, name: &str, structure: Structure) {
        self.metadata_mut().insert(format!("{NOTES}input.{name}"), structure.name().into());
    }

    /// Records that the outputs with the [names of its parts](Structure::part_names) hold one value.
    pub fn group_outputs(&mut self, name: &str, structure: Structure) {
        self.metadata_mut().insert(format!("{NOTES}output.{name}"), structure.name().into());
    }

    /// Records that the input or output of this name [has strings](Port::has_strings).
    pub fn mark_strings(&mut self, name: &str) {
        self.metadata_mut().insert(format!("{NOTES}strings.{name}"), String::new());
    }
}

impl Program {
    /// False if every port is a plain tensor of numbers. It is cheap enough to ask on every run.
    #[inline]
    pub fn has_groups(&self) -> bool {
        let from_notes = (std::ops::Bound::Included(NOTES), std::ops::Bound::Unbounded);
        self.metadata.range::<str, _>(from_notes).next().is_some_and(|(key, _)| key.starts_with(NOTES))
    }

    /// The [inputs](Self::inputs), with the parts of each sequence or optional value as one.
    pub fn input_ports(&self) -> Vec<Port> {
        self.ports("input", self.inputs().map(|input| (input.name.as_str(), input.value)).collect())
    }

    /// The outputs, with the parts of each sequence or optional value as one.
    pub fn output_ports(&self) -> Vec<Port> {
        self.ports("output", self.outputs.iter().map(|output| (output.name.as_str(), output.value)).collect())
    }

    /// A note whose parts are not all there, as after an edit, counts for nothing.
    fn ports(&self, side: &str, tensors: Vec<(&str, Value)>) -> Vec<Port> {
        let mut is_free: HashMap<_, _> = tensors.iter().map(|&(name, _)| (name.to_owned(), true)).collect();
        let mut groups = HashMap::new();
        for &(first, _) in &tensors {
            let Some(name) = first.strip_suffix(".elements") else { continue };
            let note = self.metadata.get(&format!("{NOTES}{side}.{name}"));
            let Some(&(structure, _)) = Structure::NAMED.iter().find(|named| note.is_some_and(|note| note == named.1))
            else {
                continue;
            };
            let parts = structure.part_names(name);
            if parts.iter().all(|part| is_free.contains_key(part)) {
                is_free.extend(parts.into_iter().map(|part| (part, false)));
                groups.insert(first, (name, structure));
            }
        }
        let port = |&(first, value): &(&str, Value)| {
            let plain = is_free[first].then_some((first, Structure::Tensor));
            let (name, structure) = plain.or_else(|| groups.get(first).copied())?;
            Some(Port {
                name: name.into(),
                structure,
                dtype: self.type_of(value).dtype,
                parts: structure.part_names(name),
                has_strings: self.metadata.contains_key(&format!("{NOTES}strings.{name}")),
            })
        };
        tensors.iter().filter_map(port).collect()
    }
}
