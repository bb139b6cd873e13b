//! A program compiled for one choice of outputs, supplied banks and float types.

use std::sync::Arc;

use axlane_ir::{DType, Program};
use axlane_passes::FiniteCheck;
use axlane_tensor::{Tensor, TensorView};
use once_cell::sync::OnceCell;
use smallvec::SmallVec;

use crate::{
    Error, Options, context::Context, describe::Attribution, observe::Trace, registry::Kernels, stages::Executable,
};

pub(crate) struct Request {
    names: Option<Vec<String>>,
    banks: Vec<String>,
    /// The floating bindings that differ from their declared types.
    float_types: Vec<(String, DType)>,
    /// The names of the executable's inputs, in its order.
    inputs: Vec<String>,
    executable: Executable,
    finite_check: Option<FiniteCheck>,
    /// What was optimised.
    source: Arc<Program>,
    attribution: OnceCell<Attribution>,
}

impl Request {
    pub(crate) fn compile(
        program: &Arc<Program>,
        names: Option<&[&str]>,
        banks: &[&str],
        float_types: &[(&str, DType)],
        kernels: &Kernels,
        options: &Options,
    ) -> Result<Self, Error> {
        let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect::<Vec<_>>();
        let (names, banks) = (names.map(owned), owned(banks));
        let program =
            &if float_types.is_empty() { program.clone() } else { program.with_float_types(float_types)?.into() };
        let float_types = float_types.iter().map(|&(name, dtype)| (name.to_owned(), dtype)).collect();
        let mut source = program.clone();
        if names.is_some() || !banks.is_empty() {
            let declared: Vec<_> = program.outputs().iter().map(|output| output.name.clone()).collect();
            // By position, since a name may be asked for twice.
            let find = |(position, name): (usize, &String)| match program.find(name) {
                Some(value) => Ok((position.to_string(), value)),
                None => Err(Error::Name(format!("no value is named {name:?}: the outputs are {}", listed(&declared)))),
            };
            let outputs: Vec<_> =
                names.as_ref().unwrap_or(&declared).iter().enumerate().map(find).collect::<Result<_, _>>()?;
            source = axlane_passes::select(program, &outputs, &banks)?.into();
        }
        let mut finite_check = None;
        if options.check_finite {
            let (watched, check) = axlane_passes::watch_for_non_finite(&source)?;
            (source, finite_check) = (watched.into(), Some(check));
        }
        let executable = Executable::compile(&source, kernels)?;
        let inputs = source.inputs().map(|input| input.name.clone()).collect();
        Ok(Self { names, banks, float_types, inputs, executable, finite_check, source, attribution: OnceCell::new() })
    }

    pub(crate) fn is_for(&self, names: Option<&[&str]>, banks: &[&str], float_types: &[(&str, DType)]) -> bool {
        let same_names = match (&self.names, names) {
            (Some(own), Some(names)) => own == names,
            (own, names) => own.is_none() && names.is_none(),
        };
        let own_types = self.float_types.iter().map(|(name, dtype)| (name.as_str(), *dtype));
        same_names && self.banks == banks && own_types.eq(float_types.iter().copied())
    }

    /// Puts the caller's tensors, whose names are all known, in the executable's order.
    #[inline]
    pub(crate) fn arrange<'a>(&self, given: &[(&str, TensorView<'a>)]) -> Result<SmallVec<[TensorView<'a>; 8]>, Error> {
        let mut arranged = SmallVec::new();
        for (position, name) in self.inputs.iter().enumerate() {
            // Callers mostly keep the program's order.
            match given.get(position).into_iter().chain(given).find(|(other, _)| other == name) {
                Some(&(_, tensor)) => arranged.push(tensor),
                None => return Err(self.missing(given)),
            }
        }
        if given.len() > arranged.len() {
            let repeated =
                (0..given.len()).find(|&index| given[..index].iter().any(|earlier| earlier.0 == given[index].0));
            return Err(Error::Name(format!("input {:?} is given twice", given[repeated.unwrap_or(0)].0)));
        }
        Ok(arranged)
    }

    #[cold]
    fn missing(&self, given: &[(&str, TensorView<'_>)]) -> Error {
        let absent = self.source.inputs().filter(|input| given.iter().all(|(name, _)| *name != input.name));
        let absent: Vec<_> =
            absent.map(|input| format!("{:?} ({})", input.name, self.source.type_of(input.value))).collect();
        Error::Name(format!("missing input{} {}", if absent.len() > 1 { "s" } else { "" }, absent.join(", ")))
    }

    #[inline]
    pub(crate) fn run(
        &self,
        context: &Context,
        inputs: &[TensorView<'_>],
        trace: Option<&mut Trace>,
    ) -> Result<Vec<Tensor>, Error> {
        let mut outputs = self.executable.run(context, inputs, trace)?;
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
        self.attribution.get_or_init(|| Attribution::new(&self.source, self.optimized()))
    }
}

/// Quoted names for a message, cut short if there are many.
pub(crate) fn listed(names: &[String]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("{name:?}")).collect();
    match names.len() {
        0 => "none".into(),
        1..=SHOWN => shown.join(", "),
        count => format!("{} and {} more", shown.join(", "), count - SHOWN),
    }
}
