//! A program compiled for one choice of outputs, supplied banks, float types and donated inputs.

use std::sync::Arc;

use axlane_ir::{DType, Program};
use axlane_passes::FiniteCheck;
use axlane_tensor::{Tensor, TensorView};
use once_cell::sync::OnceCell;

use crate::{
    Donated, Error, Options,
    context::Context,
    describe::Attribution,
    footprint,
    names::{Few, Names, listed, with_state},
    plan::Plan,
    registry::Kernels,
    run::Run,
    stages::Executable,
};

/// What tells requests apart.
#[derive(Default, PartialEq)]
pub(crate) struct Wanted<'a> {
    pub(crate) names: Option<&'a [&'a str]>,
    /// Sorted.
    pub(crate) banks: &'a [&'a str],
    /// The floating bindings that differ from their declared types.
    pub(crate) float_types: &'a [(&'a str, DType)],
    /// Each donated input, and the value that replaces it.
    pub(crate) donations: &'a [(&'a str, &'a str)],
}

impl Wanted<'_> {
    /// `program` with the caller's outputs, and then the new value of each donated input.
    fn select(&self, program: &Program) -> Result<Program, Error> {
        let declared: Vec<_> = program.outputs().iter().map(|output| output.name.as_str()).collect();
        let replacements = self.donations.iter().map(|&(_, output)| output);
        let mut names = self.names.unwrap_or(&declared).to_vec();
        names.retain(|name| self.names.is_some() || !replacements.clone().any(|output| output == *name));
        // By position, since a name may be asked for twice.
        let find = |(position, name): (usize, &str)| match program.find(name) {
            Some(value) => Ok((position.to_string(), value)),
            None => Err(Error::Name(format!("no value is named {name:?}: the outputs are {}", listed(&declared)))),
        };
        let outputs: Vec<_> = names.into_iter().chain(replacements).enumerate().map(find).collect::<Result<_, _>>()?;
        Ok(axlane_passes::select(program, &outputs, &owned(self.banks))?)
    }
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

pub(crate) struct Request {
    names: Option<Vec<String>>,
    banks: Vec<String>,
    float_types: Vec<(String, DType)>,
    donations: Vec<(String, String)>,
    /// The executable's inputs.
    inputs: Names,
    /// The position of the output that replaces the first donated input. The others' follow.
    first_replacement: usize,
    executable: Executable,
    finite_check: Option<FiniteCheck>,
    /// What was optimised.
    source: Arc<Program>,
    attribution: OnceCell<Attribution>,
}

impl Request {
    pub(crate) fn compile(
        program: &Arc<Program>,
        wanted: &Wanted<'_>,
        kernels: &Kernels,
        options: &Options,
    ) -> Result<Self, Error> {
        let mut source = program.clone();
        if !wanted.float_types.is_empty() {
            source = source.with_float_types(wanted.float_types)?.into();
        }
        if wanted.names.is_some() || !wanted.banks.is_empty() || !wanted.donations.is_empty() {
            source = wanted.select(&source)?.into();
        }
        let first_replacement = source.outputs().len() - wanted.donations.len();
        let mut finite_check = None;
        if options.check_finite {
            let (watched, check) = axlane_passes::watch_for_non_finite(&source)?;
            (source, finite_check) = (watched.into(), Some(check));
        }
        let inputs = Names::of_inputs(&source);
        let donors = wanted.donations.iter().filter_map(|(input, _)| inputs.position(input, 0));
        let donations: Vec<_> = donors.zip(first_replacement..).collect();
        Ok(Self {
            executable: Executable::compile(&source, kernels, &donations)?,
            names: wanted.names.map(owned),
            banks: owned(wanted.banks),
            float_types: wanted.float_types.iter().map(|&(name, dtype)| (name.to_owned(), dtype)).collect(),
            donations: wanted.donations.iter().map(|&(input, output)| (input.into(), output.into())).collect(),
            inputs,
            first_replacement,
            finite_check,
            source,
            attribution: OnceCell::new(),
        })
    }

    pub(crate) fn is_for(&self, wanted: &Wanted<'_>) -> bool {
        let same_names = match (&self.names, wanted.names) {
            (Some(own), Some(names)) => own == names,
            (own, names) => own.is_none() && names.is_none(),
        };
        let float_types = self.float_types.iter().map(|(name, dtype)| (name.as_str(), *dtype));
        let donations = self.donations.iter().map(|(input, output)| (input.as_str(), output.as_str()));
        same_names
            && self.banks == wanted.banks
            && float_types.eq(wanted.float_types.iter().copied())
            && donations.eq(wanted.donations.iter().copied())
    }

    /// Puts the caller's tensors, whose names are all known, in the executable's order.
    #[inline]
    fn arrange<'a>(&self, given: &[(&str, TensorView<'a>)]) -> Result<Few<TensorView<'a>>, Error> {
        let mut slots = Few::from_elem(None, self.inputs.len());
        for (&(name, tensor), likely) in given.iter().zip(0..) {
            if self.inputs.position(name, likely).is_some_and(|position| slots[position].replace(tensor).is_some()) {
                return Err(Error::Name(format!("input {name:?} is given twice")));
            }
        }
        slots.iter().copied().collect::<Option<_>>().ok_or_else(|| self.missing(&slots))
    }

    #[cold]
    fn missing(&self, slots: &[Option<TensorView<'_>>]) -> Error {
        let absent = self.source.inputs().zip(slots).filter(|(_, slot)| slot.is_none());
        let absent: Vec<_> =
            absent.map(|(input, _)| format!("{:?} ({})", input.name, self.source.type_of(input.value))).collect();
        Error::Name(format!("missing input{} {}", if absent.len() > 1 { "s" } else { "" }, absent.join(", ")))
    }

    #[inline]
    pub(crate) fn run(
        &self,
        context: &Context,
        inputs: &[(&str, TensorView<'_>)],
        state: &mut [Donated<'_>],
        run: &mut Run<'_>,
    ) -> Result<Vec<Tensor>, Error> {
        if !state.is_empty() {
            return self.update(context, inputs, state, run);
        }
        // A list of views is large, so the usual case fills one where it lies.
        let mut arranged = Few::new();
        if self.inputs.are_in_order(inputs) {
            inputs.iter().for_each(|input| arranged.push(input.1));
        } else {
            arranged = self.arrange(inputs)?;
        }
        let outputs = self.executable.run(context, &arranged, run);
        self.checked(outputs.map_err(|error| run.classify(error))?)
    }

    fn update(
        &self,
        context: &Context,
        inputs: &[(&str, TensorView<'_>)],
        state: &mut [Donated<'_>],
        run: &mut Run<'_>,
    ) -> Result<Vec<Tensor>, Error> {
        let arranged = self.arrange(&with_state(inputs, state))?;
        let plan = self.executable.whole_plan(context, &arranged)?;
        drop(arranged);
        let ports = |donated: &Donated<'_>, output| self.inputs.position(donated.input, 0).map(|input| [input, output]);
        for (donated, output) in state.iter_mut().zip(self.first_replacement..).filter(|(x, _)| x.twin.is_some()) {
            if let Some(ports) = ports(donated, output) {
                donated.offer(context, plan.as_deref(), ports, &mut run.residents)?;
            }
        }
        let outputs = match &plan {
            None => self.executable.run(context, &self.arrange(&with_state(inputs, state))?, run),
            Some(plan) => {
                let (mut given, mut overwritten) = (Few::from_slice(inputs), Few::new());
                for (donated, output) in state.iter_mut().zip(self.first_replacement..) {
                    if plan.overwrites(output) {
                        // The plan reads this one where it writes it.
                        given.push((donated.input, TensorView::from_slice::<u8>(&[0], &[]).expect("no elements")));
                        overwritten.push(donated.tensor.bytes_mut());
                    } else {
                        given.push((donated.input, donated.tensor.view()));
                    }
                }
                plan.run(context, &self.arrange(&given)?, overwritten, run)
            }
        };
        let noted = |error| match run.has_overwritten {
            true => {
                axlane_ir::Error::new(format_args!("{error}; the donated state was half updated, and is now empty"))
            }
            false => error,
        };
        let outputs = outputs.map_err(|error| run.classify(noted(error))).and_then(|outputs| self.checked(outputs));
        if outputs.is_err() && run.has_overwritten {
            state.iter_mut().filter(|donated| donated.input != donated.output).for_each(Donated::discard);
        }
        let mut outputs = outputs?;
        for (donated, output) in state.iter_mut().zip(self.first_replacement..).filter(|(x, _)| x.twin.is_some()) {
            let is_unchanged = plan.as_ref().is_some_and(|plan| plan.passes_on(output));
            if let Some(ports) = ports(donated, output) {
                donated.settle(context, is_unchanged, ports, &mut run.residents);
            }
        }
        let is_replaced = |output| plan.as_ref().is_none_or(|plan| !plan.overwrites(output));
        let replaced = state.iter_mut().zip(self.first_replacement..).filter(|&(_, output)| is_replaced(output));
        replaced.zip(outputs.drain(self.first_replacement..)).for_each(|((donated, _), new)| *donated.tensor = new);
        Ok(outputs)
    }

    /// Takes the finite check's report off the outputs.
    #[inline]
    fn checked(&self, mut outputs: Vec<Tensor>) -> Result<Vec<Tensor>, Error> {
        if let Some(check) = &self.finite_check
            && let Some(offender) = outputs.pop().and_then(|report| check.first_offender(report.view()))
        {
            return Err(Error::NonFinite(offender.to_owned()));
        }
        Ok(outputs)
    }

    pub(crate) fn optimized(&self) -> &Program {
        self.executable.program()
    }

    pub(crate) fn attribution(&self) -> &Attribution {
        self.attribution.get_or_init(|| Attribution::new(&self.source, &self.executable))
    }

    pub(crate) fn weight_bytes(&self, plans: &[Arc<Plan>]) -> u64 {
        footprint::weight_bytes(&self.source, &self.executable, plans)
    }
}
