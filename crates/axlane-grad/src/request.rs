//! What to differentiate, and how.

use axlane_ir::{Program, Value};

use crate::{
    Result,
    backward::{Named, Seeds, Task},
    budget::{self, Budget},
    forward,
    tape::Tape,
};

/// The program with the same bindings whose outputs are the first output of `program`, which must be a scalar, and
/// then its gradient by each value of `wrt`, as `NAME.grad`.
pub fn gradient(program: &Program, wrt: &[&str]) -> Result<Program> {
    Gradient::new(program, wrt).build()
}

/// A gradient program with more choices than [`gradient`] has.
///
/// Its outputs are the differentiated values, then the gradients in the order of `wrt`, then the values that are
/// [kept](Self::keep). A gradient whose name is taken gets a further `.grad`.
///
/// ```
/// use axlane_grad::Gradient;
/// use axlane_ir::{Assembler, DType, Type, UnaryFn};
///
/// let mut asm = Assembler::new();
/// let x = asm.input("x", Type::fixed(DType::F32, &[3]))?;
/// let y = asm.unary(UnaryFn::Tanh, x)?;
/// asm.output("y", y)?;
///
/// let jacobian = Gradient::new(&asm.finish(), &["x"]).jacobian().build()?;
/// assert_eq!(jacobian.type_of(jacobian.find("x.grad").unwrap()).to_string(), "f32[3, 3]");
/// # Ok::<(), axlane_ir::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Gradient<'a> {
    program: &'a Program,
    choices: Choices,
}

#[derive(Clone, Debug)]
struct Choices {
    wrt: Vec<String>,
    of: Vec<String>,
    kept: Vec<String>,
    seeds: Seeds,
    accumulates: bool,
    budget: Option<Budget>,
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

impl<'a> Gradient<'a> {
    /// The gradient of the first output by `wrt`: float inputs, banks or named intermediate values.
    pub fn new(program: &'a Program, wrt: &[&str]) -> Self {
        let of = program.outputs().iter().take(1).map(|output| output.name.clone()).collect();
        let (wrt, kept) = (owned(wrt), Vec::new());
        Self { program, choices: Choices { wrt, of, kept, seeds: Seeds::Ones, accumulates: false, budget: None } }
    }

    /// Differentiates these outputs or named values in place of the first output. Several scalars are summed.
    pub fn of(self, outputs: &[&str]) -> Self {
        Self { choices: Choices { of: owned(outputs), ..self.choices }, ..self }
    }

    /// Also gives these outputs or named values, after the gradients.
    pub fn keep(self, outputs: &[&str]) -> Self {
        Self { choices: Choices { kept: owned(outputs), ..self.choices }, ..self }
    }

    /// Weights each differentiated value, of any shape, by a new input `OUTPUT.cotangent` of its type. This undoes
    /// [`jacobian`](Self::jacobian).
    pub fn cotangents(self) -> Self {
        Self { choices: Choices { seeds: Seeds::Supplied, ..self.choices }, ..self }
    }

    /// Differentiates each element of each value apart. A result has the axes of the value and then those of `NAME`.
    /// With several values the results are called `OUTPUT.NAME.grad`, and come output by output.
    ///
    /// All elements go backwards together along one leading axis, so that the kernels share them among threads. This
    /// undoes [`cotangents`](Self::cotangents).
    pub fn jacobian(self) -> Self {
        Self { choices: Choices { seeds: Seeds::Basis, ..self.choices }, ..self }
    }

    /// Makes each `NAME.grad` the gradient plus a new input `NAME.sum`.
    pub fn accumulate(self) -> Self {
        Self { choices: Choices { accumulates: true, ..self.choices }, ..self }
    }

    /// Recomputes as little of the forward pass as keeps the intermediate values within `bytes`, when the program's
    /// symbols have these `sizes`. Inputs, outputs, weights and the kernels' scratch space do not count.
    pub fn memory_budget(self, bytes: usize, sizes: &[(&str, usize)]) -> Self {
        let sizes = sizes.iter().map(|&(name, size)| (name.to_owned(), size)).collect();
        Self { choices: Choices { budget: Some(Budget { bytes, sizes }), ..self.choices }, ..self }
    }

    /// The gradient program.
    ///
    /// Fails if a name is unknown, if an operation between `wrt` and the outputs has no derivative, or if the budget
    /// cannot be met.
    pub fn build(&self) -> Result<Program> {
        let choices = self.choices.clone();
        self.program.derive(move |program| choices.apply(program))
    }
}

impl Choices {
    fn apply(&self, program: &Program) -> Result<Program> {
        if self.of.is_empty() {
            bail!("there is no output to differentiate");
        }
        if self.wrt.is_empty() {
            bail!("there is nothing to differentiate by: name at least one input or bank");
        }
        let (wrt, of) = (find(program, &self.wrt, true)?, find(program, &self.of, false)?);
        let kept = find(program, &self.kept, false)?;
        for (name, value) in wrt.iter().chain(&of) {
            if !program.type_of(*value).dtype.is_float() {
                bail!("{name:?} is {}, and only floats have gradients", program.type_of(*value));
            }
        }
        let is_many = |(_, value): &&Named| !program.type_of(*value).element_count().is(1);
        if let Some((name, value)) = of.iter().find(is_many).filter(|_| self.seeds == Seeds::Ones) {
            let ty = program.type_of(*value);
            bail!("the output {name:?} is {ty}, but a gradient needs a scalar: reduce it to a loss first");
        }

        let mut tape = Tape::new(program);
        let copies = forward::record(&mut tape, program, &wrt.iter().map(|&(_, value)| value).collect::<Vec<_>>())?;
        let copied = |all: Vec<Named>| all.into_iter().map(|(name, value)| (name, copies.of(value))).collect();
        let (wrt, of, kept) = (copied(wrt), copied(of), copied(kept));
        let task = Task { tape, wrt, of, kept, seeds: self.seeds, accumulates: self.accumulates };
        forward::pruned(&match &self.budget {
            Some(budget) => budget::meet(&task, budget)?,
            None => task.derive(&[])?,
        })
    }
}

/// An output may have the name of an input, and then means something else.
fn find(program: &Program, names: &[String], prefer_bindings: bool) -> Result<Vec<Named>> {
    let bindings = program.bindings();
    let find = |(position, name): (usize, &String)| {
        if names[..position].contains(name) {
            bail!("{name:?} is named twice");
        }
        let binding = bindings.iter().find(|binding| prefer_bindings && binding.name == *name);
        match binding.map(|binding| binding.value).or_else(|| program.find(name)) {
            Some(value) => Ok((name.clone(), value)),
            None => bail!("the program has no value {name:?}; {}", candidates(program, name, prefer_bindings)),
        }
    };
    names.iter().enumerate().map(find).collect()
}

fn candidates(program: &Program, wanted: &str, of_bindings: bool) -> String {
    const SHOWN: usize = 8;
    let is_float = |value: Value| program.type_of(value).dtype.is_float();
    let bindings = program.bindings().iter().filter(|binding| is_float(binding.value));
    let (what, mut names): (_, Vec<_>) = match of_bindings {
        true => ("float inputs and banks", bindings.map(|binding| &binding.name).collect()),
        false => ("outputs", program.outputs().iter().map(|output| &output.name).collect()),
    };
    names.sort_by_key(|name| !name.contains(wanted));
    let more = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
    format!("its {what} are {:?}{more}", &names[..names.len().min(SHOWN)])
}
