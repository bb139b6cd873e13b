//! Gradient descent on any program with a scalar loss.

use std::{collections::BTreeMap, fmt};

use axlane_elementwise::Descent;
use axlane_grad::Gradient;
use axlane_ir::{Binding, DType, Program};
use axlane_runtime::{Donated, Kept, Options, RunOptions, Session};
use axlane_tensor::{Arena, Retention, Tensor, TensorView};

use crate::{
    Error, Optimizer, Schedule, Snapshot, Variable, Variables,
    copy::is_bank,
    descent::DeviceDescent,
    error::Result,
    optimizer::{Pace, STEPS},
    resident::Lent,
};

type Inputs<'a> = [(&'a str, TensorView<'a>)];

/// How a [`Trainer`] learns.
#[derive(Clone, Debug, PartialEq)]
pub struct Training {
    optimizer: Optimizer,
    schedule: Schedule,
    loss: Option<String>,
    clip_norm: Option<f64>,
    budget: Option<(usize, Vec<(String, usize)>)>,
}

impl Training {
    /// Without clipping or recomputation.
    pub fn new(optimizer: Optimizer, schedule: Schedule) -> Self {
        Self { optimizer, schedule, loss: None, clip_norm: None, budget: None }
    }

    /// Lowers this output or named value, in place of the first output.
    #[must_use]
    pub fn loss(self, name: &str) -> Self {
        Self { loss: Some(name.to_owned()), ..self }
    }

    /// Scales all gradients down together when their norm exceeds this, as PyTorch's `clip_grad_norm_` does.
    #[must_use]
    pub fn clip_norm(self, norm: impl Into<Option<f64>>) -> Self {
        Self { clip_norm: norm.into(), ..self }
    }

    /// Recomputes activations to keep them within `bytes` when the program's symbols have these `sizes`.
    #[must_use]
    pub fn memory_budget(self, bytes: usize, sizes: &[(&str, usize)]) -> Self {
        Self { budget: Some((bytes, sizes.iter().map(|&(name, size)| (name.to_owned(), size)).collect())), ..self }
    }
}

/// What one update did.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Update {
    /// Counted from 1.
    pub step: u64,
    /// Its learning rate.
    pub rate: f64,
    /// The norm of all its gradients together, after scaling and before clipping.
    pub gradient_norm: f64,
}

/// One trainable variable's gradient, summed over the micro-batches so far.
pub(crate) struct Sum {
    pub(crate) variable: String,
    pub(crate) input: String,
    output: String,
    pub(crate) shape: Vec<usize>,
    pub(crate) tensor: Kept,
}

/// Where an update finds the variables.
enum Store<'a, 'b> {
    Host(&'a mut Snapshot),
    Device(&'a mut Lent<'b>),
}

/// Lowers the first output of a program, a scalar, by changing the trainable variables that name its banks.
///
/// The optimiser's state and the count of steps live in the same store, under `optimizer.`, so one
/// [`Variables::save`] is a whole checkpoint, and a trainer on the loaded store goes on bit for bit. A frozen variable
/// that names a bank is passed to each run; banks without a variable are packed once, and so are faster. Any
/// [dropout](axlane_ir::Builder::dropout) is on while it takes gradients, and off while it evaluates.
pub struct Trainer {
    session: Session,
    variables: Variables,
    training: Training,
    /// The variables that each run is given.
    supplied: Vec<String>,
    sums: Vec<Sum>,
    has_gradient: bool,
    arena: Arena,
    on_device: Option<DeviceDescent>,
}

impl Trainer {
    /// Differentiates `program` by the variables that are trainable now. They must be `f32`.
    pub fn new(program: &Program, variables: Variables, training: &Training, options: Options) -> Result<Self> {
        training.optimizer.check()?;
        training.schedule.check()?;
        ensure!(training.clip_norm.is_none_or(|norm| norm > 0.0), "the norm to clip to must be above 0");
        let (snapshot, mut supplied, mut trained) = (variables.snapshot(), Vec::new(), Vec::new());
        for (name, variable) in snapshot.iter() {
            let is_read = program.bindings().iter().any(|binding| binding.name == name && is_bank(binding));
            supplied.extend(is_read.then(|| name.to_owned()));
            if variable.trainable {
                let dtype = variable.tensor.dtype();
                ensure!(is_read, "the variable {name:?} is trainable, but the program has no such bank");
                ensure!(dtype == DType::F32, "the variable {name:?} is {dtype}, and only f32 can be trained");
                trained.push(name);
            }
        }
        ensure!(!trained.is_empty(), "no variable is trainable");
        // A bank of 16 bits becomes `f32`, as its variable is.
        let is_narrow = |name: &&str| program.find(name).is_some_and(|bank| program.type_of(bank).dtype.size() == 2);
        let widened = trained.iter().any(is_narrow).then(|| variables.store_in(program)).transpose()?;
        let program = axlane_passes::canonical_for(
            widened.as_ref().unwrap_or(program),
            &trained,
            training.loss.as_deref().as_slice(),
        )?;
        let mut gradient = Gradient::new(&program, &trained).accumulate();
        if let Some(loss) = &training.loss {
            gradient = gradient.of(&[loss]);
        }
        if let Some((bytes, sizes)) = &training.budget {
            gradient =
                gradient.memory_budget(*bytes, &Vec::from_iter(sizes.iter().map(|(name, size)| (&**name, *size))));
        }
        let program = gradient.build()?;
        let mut sums = Vec::new();
        for (&name, output) in trained.iter().zip(&program.outputs()[1..]) {
            let shape = snapshot.tensor(name)?.shape().to_vec();
            let (input, output, tensor) =
                (format!("{name}.sum"), output.name.clone(), Kept::zeros(DType::F32, &shape)?);
            sums.push(Sum { variable: name.into(), input, output, shape, tensor });
        }
        let (session, training) = (Session::new(program, options)?, training.clone());
        let arena = Arena::for_outputs();
        // The variables and two moments, and some for alignment.
        arena.set_retention(Retention::AtMost(
            sums.iter().map(|sum| 4 * sum.tensor.outline().bytes().len() + 4096).sum(),
        ));
        Ok(Self { session, variables, training, supplied, sums, has_gradient: false, arena, on_device: None })
    }

    /// One update from one batch. Gives the loss before it.
    pub fn step(&mut self, inputs: &Inputs<'_>) -> Result<f64> {
        let loss = self.accumulate(inputs)?;
        self.apply(1.0).map(|_| loss)
    }

    /// Adds one micro-batch's gradients, in place, to those since the last update. Gives its loss.
    ///
    /// Any failure, a loss that is not finite included, discards them all.
    pub fn accumulate(&mut self, inputs: &Inputs<'_>) -> Result<f64> {
        self.has_gradient = true;
        self.run_backward(inputs).inspect_err(|_| self.discard())
    }

    fn run_backward(&mut self, inputs: &Inputs<'_>) -> Result<f64> {
        let mut inputs = inputs.to_vec();
        if self.session.program().find(Binding::TRAINING).is_some() {
            inputs.push((Binding::TRAINING, TensorView::from_slice(&[], &[true])?));
        }
        let sums = self.sums.iter_mut().map(|x| Donated::kept(&x.input, &x.output, &mut x.tensor)).collect();
        let outputs = run(&self.session, (&self.variables, &self.supplied), RunOptions::default(), &inputs, sums);
        // A run that fails half way empties them.
        for sum in self.sums.iter_mut().filter(|sum| sum.tensor.outline().shape() != sum.shape) {
            sum.tensor = Kept::zeros(DType::F32, &sum.shape)?;
        }
        finite_loss(&outputs?)
    }

    /// Updates the variables, all at once, by `scale` times the accumulated gradients, and discards those.
    ///
    /// If a gradient or a new value is not finite, it fails and changes no variable.
    pub fn apply(&mut self, scale: f64) -> Result<Update> {
        ensure!(self.has_gradient, "there is no gradient to apply: accumulate one first");
        let mut update = None;
        let (store, has_device) = (self.variables.clone(), self.session.options().chosen_device().is_some());
        let mut descend = |store: Store<'_, '_>| self.descend(store, scale).map(|done| update = Some(done));
        let outcome = match has_device {
            true => store.lend(|lent| descend(Store::Device(lent))),
            false => store.update(&mut |variables| descend(Store::Host(variables))),
        };
        self.discard();
        outcome.map(|()| update.expect("the update has run"))
    }

    fn descend(&mut self, store: Store<'_, '_>, scale: f64) -> Result<Update> {
        let (variables, done) = match &store {
            Store::Host(variables) => (&**variables, steps_in(variables)?),
            Store::Device(lent) => (lent.stored, steps_of(lent)?),
        };
        let is_trainable = |name: &str| variables.get(name).is_some_and(|variable| variable.trainable);
        let (count, session, optimizer) = (self.sums.len(), &self.session, self.training.optimizer);
        let mut sums: Vec<_> = self.sums.iter_mut().filter(|sum| is_trainable(&sum.variable)).collect();
        if sums.len() < variables.iter().filter(|(_, variable)| variable.trainable).count() {
            bail!("a variable became trainable after the trainer was made; make another");
        }
        let names = sums.iter().map(|sum| &sum.variable);
        if matches!(store, Store::Device(_)) && self.on_device.as_ref().is_none_or(|own| !names.eq(&own.names)) {
            self.on_device = (!sums.is_empty()).then(|| DeviceDescent::new(session, optimizer, &sums)).transpose()?;
        }
        let mut squares = self.on_device.as_ref().map_or(Ok(0.0), |own| own.sum_of_squares(&mut sums))?;
        for sum in sums.iter().filter(|_| self.on_device.is_none()) {
            squares += Descent::sum_of_squares(sum.tensor.tensor()?.as_slice()?, session.isa(), session.pool());
        }
        let gradient_norm = squares.sqrt() * scale.abs();
        if !gradient_norm.is_finite() {
            return Err(Error::NonFinite("the gradient".into()));
        }
        let clip = self.training.clip_norm.map_or(1.0, |limit| (limit / (gradient_norm + 1e-6)).min(1.0));
        let (rate, scale) = (self.training.schedule.rate(done), (scale * clip) as f32);
        let pace = Pace { step: done + 1, rate, scale, session, arena: &self.arena };
        let steps = Tensor::from_slice(&[], &[pace.step])?;
        match store {
            Store::Host(variables) => {
                let clears_all = sums.len() == count;
                for Sum { variable, tensor, .. } in sums {
                    if !optimizer.update(variables, variable, tensor.tensor_mut()?, pace)? {
                        return Err(Error::NonFinite(format!("the update of {variable:?}")));
                    }
                }
                variables.insert(STEPS, steps.into(), false)?;
                self.has_gradient = !clears_all;
            }
            Store::Device(lent) => {
                self.on_device.iter().try_for_each(|own| own.apply(lent, &mut sums, optimizer.descent(pace)))?;
                lent.replace(STEPS, steps.into());
            }
        }
        Ok(Update { step: pace.step, rate: pace.rate, gradient_norm })
    }

    /// The variables that it has gradients of.
    pub fn trained(&self) -> impl Iterator<Item = &str> {
        self.sums.iter().map(|sum| &*sum.variable)
    }

    /// The gradients since the last update, by variable.
    pub fn gradients(&self) -> Result<Vec<(&str, TensorView<'_>)>> {
        self.sums.iter().map(|sum| Ok((&*sum.variable, sum.tensor.tensor()?.view()))).collect()
    }

    /// Puts these in their place, such as their sums over several machines. There must be one for each.
    pub fn set_gradients(&mut self, gradients: &Inputs<'_>) -> Result<()> {
        let given = BTreeMap::from_iter(gradients.iter().copied());
        for Sum { variable, shape, .. } in &self.sums {
            let fits = given.get(&**variable).is_some_and(|x| x.dtype() == DType::F32 && x.shape() == &shape[..]);
            ensure!(fits, "expected a gradient of {variable:?}, as f32{shape:?}");
        }
        ensure!(
            gradients.len() == self.sums.len(),
            "expected {} gradients, found {}",
            self.sums.len(),
            gradients.len()
        );
        for sum in &mut self.sums {
            sum.tensor = given[&*sum.variable].to_tensor()?.into();
        }
        self.has_gradient = true;
        Ok(())
    }

    /// Goes back to the variables and the optimiser's state that a trainer of the same variables had.
    pub fn restore(&mut self, saved: &Variables) -> Result<()> {
        let saved = saved.snapshot();
        for Sum { variable, shape, .. } in &self.sums {
            let fits =
                saved.get(variable).is_some_and(|x| x.tensor.dtype() == DType::F32 && x.tensor.shape() == &shape[..]);
            ensure!(fits, "the saved variables lack {variable:?} as f32{shape:?}");
        }
        let is_other = |(name, x): &(&str, &Variable)| x.trainable && self.sums.iter().all(|sum| sum.variable != *name);
        if let Some((name, _)) = saved.iter().find(is_other) {
            bail!("the saved variables have {name:?}, which this trainer does not change");
        }
        self.discard();
        self.variables.update(&mut |all| {
            all.clone_from(&saved);
            Ok(())
        })
    }

    /// Forgets the gradients since the last update.
    pub fn discard(&mut self) {
        if std::mem::take(&mut self.has_gradient) {
            self.sums.iter_mut().for_each(|sum| sum.tensor.clear());
        }
    }

    /// The loss alone, which must be finite. It shares the packed weights, and computes no gradient.
    pub fn evaluate(&self, inputs: &Inputs<'_>) -> Result<f64> {
        let unread = self.sums.iter().map(|sum| (&*sum.input, sum.tensor.outline()));
        let (inputs, loss) =
            (Vec::from_iter(inputs.iter().copied().chain(unread)), [&*self.session.program().outputs()[0].name]);
        let options = RunOptions::default().outputs(&loss[..]);
        finite_loss(&run(&self.session, (&self.variables, &self.supplied), options, &inputs, Vec::new())?)
    }

    /// The number of updates that the store has had.
    pub fn steps(&self) -> Result<u64> {
        match self.session.options().chosen_device() {
            Some(_) => self.variables.lend(|lent| steps_of(lent)),
            None => steps_in(&self.variables.snapshot()),
        }
    }

    /// The store that it changes.
    pub fn variables(&self) -> &Variables {
        &self.variables
    }

    /// The session of the gradient program, for its profile and its arenas.
    pub fn session(&self) -> &Session {
        &self.session
    }
}

/// Runs with the store's variables that have these names.
fn run(
    session: &Session,
    (store, names): (&Variables, &[String]),
    options: RunOptions<'_>,
    inputs: &Inputs<'_>,
    mut state: Vec<Donated<'_>>,
) -> Result<Vec<Tensor>> {
    if session.options().chosen_device().is_some() {
        return store.lend(|lent| {
            names.iter().try_for_each(|name| lent.load(name, None).map(drop))?;
            let mut all = Vec::from_iter(lent.among(names).map(|(name, kept)| Donated::kept(name, name, kept)));
            all.extend(state as Vec<Donated<'_>>);
            Ok(session.run_with(&options, inputs, &mut all)?)
        });
    }
    let snapshot = store.snapshot();
    let variables = names.iter().map(|name| Ok((name.as_str(), snapshot.tensor(name)?.view()?)));
    let inputs = inputs.iter().copied().map(Ok).chain(variables).collect::<Result<Vec<_>>>()?;
    Ok(session.run_with(&options, &inputs, &mut state)?)
}

fn finite_loss(outputs: &[Tensor]) -> Result<f64> {
    Some(outputs[0].view().to_f64_vec()[0]).filter(|loss| loss.is_finite()).ok_or(Error::NonFinite("the loss".into()))
}

fn steps_in(variables: &Snapshot) -> Result<u64> {
    let Some(steps) = variables.get(STEPS) else { return Ok(0) };
    match steps.tensor.view()?.as_slice() {
        Ok(&[steps]) if steps < u64::MAX => Ok(steps),
        _ => bail!("expected {STEPS} to be one u64, found {:?}", steps.tensor),
    }
}

fn steps_of(lent: &Lent<'_>) -> Result<u64> {
    lent.get(STEPS).map_or_else(|| steps_in(lent.stored), |steps| Ok(steps.tensor()?.as_slice()?[0]))
}

impl fmt::Debug for Trainer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trainer").field("training", &self.training).finish_non_exhaustive()
    }
}
