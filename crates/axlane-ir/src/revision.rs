//! Importing a model again, for a run that contradicts what its import took for granted.
//!
//! An importer computes sizes, axes and branches from the stored tensors of some banks, and marks those as
//! [folded](crate::Mark::Folded). The marks stay through every edit, so another value for such a bank is never ignored:
//! it is honoured if the program still has its way back to the model, and refused if not.

use std::{collections::BTreeMap, fmt, sync::Arc};

use axlane_tensor::TensorView;

use crate::{Binding, BindingKind, Constant, Dim, Error, Mark, Program, Sizes, Source, error::Result};

/// What an import may take for granted about one binding.
#[derive(Clone, Debug)]
pub enum Assumption {
    /// Only the type that the model declares. Each run supplies the tensor.
    Declared,
    /// Shapes that are like this one: of its rank, and for which the model takes the same decisions.
    Like(Vec<usize>),
    /// This shape. Each run supplies the tensor.
    Shape(Vec<usize>),
    /// This tensor.
    Value(Constant),
}

/// By the bindings' names. Any other binding is as the model has it.
pub type Assumptions = BTreeMap<String, Assumption>;

type Import = dyn Fn(&Assumptions) -> Result<Program> + Send + Sync;
type Change = dyn Fn(&Program) -> Result<Program> + Send + Sync;

/// A program's way back to its model. It is no part of the program's meaning, so all are equal.
#[derive(Clone, Default)]
pub(crate) struct Reimport {
    import: Option<Arc<Import>>,
    /// Formulas of the inputs' sizes, which the import took not to be negative.
    conditions: Vec<Dim>,
    /// Whether inputs that all have elements can break one.
    binds_always: bool,
    /// Whether the program only stands in for those that its inputs will call for.
    awaits_inputs: bool,
}

impl PartialEq for Reimport {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Reimport {}

impl fmt::Debug for Reimport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reimport").field("conditions", &self.conditions).finish_non_exhaustive()
    }
}

type Inputs<'a> = [(&'a str, TensorView<'a>)];

impl Program {
    /// For an importer: the same program, which `import` makes again under other assumptions. It is right only for
    /// inputs whose sizes make none of `conditions` negative.
    #[must_use]
    pub fn with_reimport(
        mut self,
        conditions: Vec<Dim>,
        import: impl Fn(&Assumptions) -> Result<Self> + Send + Sync + 'static,
    ) -> Self {
        let without_zeros = |condition: &Dim| condition.substitute(&|symbol| Some(Dim::from(symbol.clone()) + 1));
        let binds_always = !conditions.iter().all(|condition| Dim::fixed(0).known_at_most(&without_zeros(condition)));
        self.reimport = Reimport { import: Some(Arc::new(import)), conditions, binds_always, awaits_inputs: false };
        self
    }

    /// For an importer: the same program, [with its way back](Self::with_reimport), as one that suits no inputs at all.
    #[must_use]
    pub fn awaiting_inputs(mut self) -> Self {
        self.reimport.awaits_inputs = true;
        self
    }

    /// Fails if the program has only its model's interface, because ranks or steps depend on the inputs' shapes.
    pub fn check_is_whole(&self) -> Result<()> {
        ensure!(!self.reimport.awaits_inputs, "{}", Self::AWAITING);
        Ok(())
    }

    /// Why such a program cannot be saved or edited.
    pub const AWAITING: &str = "the model's ranks or steps depend on its inputs' shapes, so it can be run only as it was \
        loaded; to save or edit it, declare those shapes in the model";

    /// `change(self)`, which must keep the bindings. When the model is imported again, `change` is applied again.
    pub fn derive(&self, change: impl Fn(&Self) -> Result<Self> + Send + Sync + 'static) -> Result<Self> {
        self.changed_by(Arc::new(change))
    }

    fn changed_by(&self, change: Arc<Change>) -> Result<Self> {
        let changed = change(self)?;
        let import = self.reimport.import.clone().map(|import| -> Arc<Import> {
            Arc::new(move |assumptions| import(assumptions)?.changed_by(change.clone()))
        });
        Ok(Self { reimport: Reimport { import, ..self.reimport.clone() }, ..changed })
    }

    /// Whether the sizes of its inputs can contradict it. If not, only a supplied bank can.
    #[inline]
    pub fn assumes_sizes(&self) -> bool {
        self.reimport.awaits_inputs || !self.reimport.conditions.is_empty()
    }

    /// Whether these inputs need a [revision](Self::revised_for). Those that are simply invalid do not.
    pub fn is_contradicted_by(&self, inputs: &Inputs<'_>) -> bool {
        self.reimport.awaits_inputs || self.contradicted_bank(inputs).is_some() || self.breaks_condition(inputs)
    }

    /// Whether all that is wrong with these inputs is that sizes of one name differ. They too can have a revision, and
    /// a run fails on them before it does anything.
    pub fn is_untied_by(&self, inputs: &Inputs<'_>) -> bool {
        self.reimport.import.is_some()
            && self.bind(inputs, &|binding| binding.stored().is_none()).is_err()
            && self.check_each(inputs).is_ok()
    }

    /// Checks the inputs without defaults, but not the sizes that have names.
    fn check_each(&self, inputs: &Inputs<'_>) -> Result<()> {
        for binding in self.inputs() {
            let (name, ty) = (&binding.name, self.type_of(binding.value));
            let Some((_, x)) = inputs.iter().find(|input| input.0 == name) else {
                ensure!(!self.reimport.awaits_inputs, "missing input {name:?}");
                continue;
            };
            let fits = |(size, &found): (&Dim, &usize)| size.as_size().is_none_or(|size| size == found);
            let has_shape = ty.rank() == x.shape().len() && ty.sizes().zip(x.shape()).all(fits);
            if ty.dtype != x.dtype() || !(has_shape || binding.is(Mark::Unranked)) {
                Sizes::default().bind(&[(name, ty, x.dtype(), x.shape())])?;
            }
        }
        Ok(())
    }

    /// Whether these inputs have its bindings' types, and contradict nothing.
    pub fn suits(&self, inputs: &Inputs<'_>) -> bool {
        self.bind(inputs, &|_| true).is_ok() && !self.is_contradicted_by(inputs)
    }

    /// The model imported again, to [suit](Self::suits) these inputs and as many like them as can be.
    pub fn revised_for(&self, inputs: &Inputs<'_>) -> Result<Self> {
        self.check_each(inputs)?;
        self.bind(inputs, &|binding| !binding.is(Mark::Default) && binding.stored().is_some())?;
        let (banks, required): (Vec<(&str, TensorView<'_>)>, Vec<_>) =
            inputs.iter().partition(|(name, _)| self.binding(name).and_then(Binding::stored).is_some());
        type Assume<'a> = &'a dyn Fn(&TensorView<'_>) -> Result<Assumption>;
        let (declared, like): (Assume, Assume) =
            (&|_| Ok(Assumption::Declared), &|x| Ok(Assumption::Like(x.shape().to_vec())));
        let (shape, value): (Assume, Assume) =
            (&|x| Ok(Assumption::Shape(x.shape().to_vec())), &|x| Ok(Assumption::Value(x.to_tensor()?.into())));
        let attempt = |of_bank: Assume, of_input: Assume| {
            let all = banks.iter().map(|bank| (bank, of_bank)).chain(required.iter().map(|input| (input, of_input)));
            let revised = self.imported_again(
                all.map(|((name, x), assume)| Ok((name.to_string(), assume(x)?))).collect::<Result<_>>()?,
            )?;
            revised.check_is_whole()?;
            revised.bind(inputs, &|_| true)?;
            ensure!(!revised.is_contradicted_by(inputs), "{STRANDED}");
            Ok(revised)
        };
        let revised = match banks[..] {
            [] => attempt(value, like),
            _ => attempt(declared, like).or_else(|_| attempt(shape, like)).or_else(|_| attempt(value, like)),
        };
        let revised = revised.or_else(|_| attempt(value, shape));
        revised.map_err(|error| match self.contradicted_bank(inputs) {
            Some(name) => error.at(format_args!("input {name:?} differs from its stored tensor")),
            None => error,
        })
    }

    /// The same model with none of its [defaults](crate::Mark::Default) folded: slower, but right for any values of
    /// them. `None` if none is folded, or if the model cannot be imported that way.
    pub fn unfolded(&self) -> Option<Self> {
        let defaults = || self.bindings.iter().filter(|binding| binding.is(Mark::Default));
        defaults().find(|bank| bank.is(Mark::Folded))?;
        let open = |bank: &Binding| Some((bank.name.clone(), Assumption::Shape(bank.stored()?.shape().to_vec())));
        let mut unfolded = self.imported_again(defaults().filter_map(open).collect()).ok()?;
        unfolded.check_is_whole().ok()?;
        for bank in defaults() {
            let index = unfolded.binding_index(&bank.name)?;
            unfolded.bindings[index].kind = bank.kind.clone();
        }
        Some(Self { reimport: Reimport::default(), ..unfolded })
    }

    /// The same program, with `unfolded` in the place of the model that it came from.
    #[cfg(feature = "json")]
    pub(crate) fn with_unfolded(self, unfolded: Self) -> Self {
        self.with_reimport(Vec::new(), move |assumptions| {
            assumptions.iter().try_fold(unfolded.clone(), |program, (name, assumption)| match assumption {
                Assumption::Value(tensor) => program.holding(name, tensor.clone()),
                Assumption::Declared | Assumption::Like(_) | Assumption::Shape(_) => Ok(program),
            })
        })
    }

    /// With `tensor` in the bank `name`.
    pub(crate) fn holding(mut self, name: &str, tensor: Constant) -> Result<Self> {
        let index = self.binding_index(name).filter(|&index| self.bindings[index].kind != BindingKind::Input);
        let Some(index) = index else { bail!("the program has no bank {name:?}{}", self.suggestions(name)) };
        let (bank, found) = (&self.bindings[index], crate::Type::fixed(tensor.dtype(), tensor.shape()));
        let ty = self.type_of(bank.value);
        ensure!(found.dtype == ty.dtype && found.same_sizes(ty), "bank {name:?} is {ty}, but the tensor is {found}");
        if bank.is(Mark::Folded) && bank.stored() != Some(&tensor) {
            let revised = self.imported_again([(name.to_owned(), Assumption::Value(tensor))].into());
            return revised.map_err(|error| error.at(format_args!("bank {name:?} cannot change")));
        }
        self.bindings[index].kind = BindingKind::Bank(Some(tensor));
        Ok(self)
    }

    /// Refuses an edit that would put something else in the place of a folded bank.
    pub(crate) fn check_not_folded(&self, value: crate::Value) -> Result<()> {
        match self.source(value) {
            Source::Binding(index) if self.bindings[index].is(Mark::Folded) => {
                bail!("bank {:?} was read at import, so no edit can stand in for it", self.bindings[index].name)
            }
            _ => Ok(()),
        }
    }

    /// The banks that `assumptions` leaves out keep the tensors that they have now.
    fn imported_again(&self, mut assumptions: Assumptions) -> Result<Self> {
        let import = self.reimport.import.as_ref().ok_or_else(|| Error::new(STRANDED))?;
        for (name, stored) in self.bindings.iter().filter_map(|bank| Some((&bank.name, bank.stored()?))) {
            assumptions.entry(name.clone()).or_insert_with(|| Assumption::Value(stored.clone()));
        }
        import(&assumptions)
    }

    fn binding_index(&self, name: &str) -> Option<usize> {
        let Source::Binding(index) = self.source(*self.names.get(name)?) else { return None };
        (self.bindings[index].name == name).then_some(index)
    }

    fn binding(&self, name: &str) -> Option<&Binding> {
        self.binding_index(name).map(|index| &self.bindings[index])
    }

    fn contradicted_bank<'a>(&self, inputs: &Inputs<'a>) -> Option<&'a str> {
        let differs = |bank: &Binding, x: &TensorView<'_>| match bank.stored() {
            Some(stored) if stored.dtype() != x.dtype() => false,
            Some(stored) if stored.shape() != x.shape() => bank.is(Mark::Default) && self.reimport.import.is_some(),
            Some(stored) => bank.is(Mark::Folded) && stored.bytes()[..] != *x.bytes(),
            None => false,
        };
        inputs.iter().find(|(name, x)| self.binding(name).is_some_and(|bank| differs(bank, x))).map(|input| input.0)
    }

    fn breaks_condition(&self, inputs: &Inputs<'_>) -> bool {
        let Reimport { conditions, binds_always, .. } = &self.reimport;
        let is_broken = |sizes: Sizes| conditions.iter().any(|dim| sizes.evaluate(dim).is_ok_and(|value| value < 0));
        self.assumes_sizes()
            && (*binds_always || inputs.iter().any(|(_, x)| x.shape().contains(&0)))
            && self.bind(inputs, &|_| true).is_ok_and(is_broken)
    }

    /// Checks the inputs that are given for the `checked` bindings, and gives the symbols that they determine.
    fn bind(&self, inputs: &Inputs<'_>, checked: &dyn Fn(&Binding) -> bool) -> Result<Sizes> {
        let typed = inputs.iter().filter_map(|(name, x)| {
            let binding = self.binding(name).filter(|binding| checked(binding))?;
            Some((*name, self.type_of(binding.value), x.dtype(), x.shape()))
        });
        let mut sizes = Sizes::default();
        sizes.bind(&typed.collect::<Vec<_>>())?;
        Ok(sizes)
    }
}

const STRANDED: &str = "the program was made for the stored tensor when its model was imported, and has been edited \
    or saved since; give the tensor to the model as it was loaded, in a run or with `with_bank`";
