//! Runs a compiled program. It is cut into stages wherever a size, a branch or a loop depends on data, and each stage is
//! planned once its sizes are known. Most programs are one stage.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, hash_map::Entry},
    sync::Arc,
};

use axlane_ir::{DType, Op, Program, Sizes, Symbol, Value};
use axlane_passes::Target;
use axlane_tensor::{Tensor, TensorView, byte_count};
use smallvec::SmallVec;

use crate::{
    batches::Batched,
    compile::{self, Donors, Node, Role},
    context::{Context, Recent},
    error::Result,
    held::{Held, Values},
    literal::Literal,
    names::Few,
    plan::{self, Plan},
    registry::Kernels,
    run::Run,
};

/// The steps in a stage's plans, by default. A cache that grows has new shapes for every token, and none comes again.
const KEPT_STEPS: usize = 16 << 10;

pub(crate) struct Executable {
    program: Program,
    /// The literals that are read while running.
    constants: HashMap<Value, Literal>,
    /// The last stage's outputs that may be written over donated inputs, by position, with those inputs.
    replacements: BTreeMap<usize, Value>,
    stages: Vec<Stage>,
    /// The outputs that are finished before the last stage, and so are handed over without it.
    finished_early: BTreeSet<Value>,
    batched: Option<Batched>,
}

/// Nodes that can be planned together.
#[derive(Default)]
pub(crate) struct Stage {
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<Value>,
    pub(crate) outputs: Vec<Value>,
    /// Those that the nodes mention, whose values tell plans apart.
    pub(crate) symbols: Vec<Symbol>,
    plans: Recent<Arc<Plan>>,
    /// The dynamic instruction that ends every stage but the last, with its compiled bodies.
    ending: Option<(usize, Vec<Executable>)>,
    /// Values that no later stage reads.
    spent: Vec<Value>,
}

impl Executable {
    /// Each donation is the position of an input, and that of the output which replaces it.
    pub(crate) fn compile(source: &Program, kernels: &Kernels, donations: &[(usize, usize)]) -> Result<Self> {
        Self::compile_owning(source, kernels, donations, false)
    }

    /// With `owns_inputs`, a run holds the donated inputs itself, as it does a loop's carried values.
    fn compile_owning(
        source: &Program,
        kernels: &Kernels,
        donations: &[(usize, usize)],
        owns_inputs: bool,
    ) -> Result<Self> {
        let mut pass_options = axlane_passes::Options::default();
        let is_pinned = |op: &Op| kernels.pins(op);
        pass_options.is_pinned = &is_pinned;
        pass_options.target = if kernels.device.is_some() { Target::Device } else { Target::Cpu };
        let program = axlane_passes::optimize(source, &pass_options)?;

        let inputs: Vec<_> = program.inputs().map(|input| input.value).collect();
        let mut donors = Donors::new();
        let mut replacements = BTreeMap::new();
        for &(input, output) in donations {
            // Of two tensors that get one value, the first may be updated in place.
            if let Entry::Vacant(entry) = donors.entry(program.outputs()[output].value) {
                entry.insert(inputs[input]);
                replacements.insert(output, inputs[input]);
            }
        }

        let mut stages = Vec::new();
        let mut stage = Stage::default();
        for node in compile::nodes(&program, kernels, &donors, owns_inputs) {
            if let Role::Dynamic = node.role {
                let op = &program.instructions()[node.instructions[0]].op;
                let carried = if let Op::Loop { carried, .. } = op { *carried } else { 0 };
                let donations: Vec<_> = (1..=carried).map(|position| (position, position)).collect();
                let bodies = op.bodies().iter().map(|body| Self::compile_owning(body, kernels, &donations, true));
                let bodies = bodies.collect::<Result<_>>()?;
                stages.push(Stage { ending: Some((node.instructions[0], bodies)), ..std::mem::take(&mut stage) });
            } else {
                stage.nodes.push(node);
            }
        }
        stages.push(stage);
        let batched = Batched::find(&program).filter(|_| stages.len() == 1 && kernels.device.is_none());
        let mut executable =
            Self { program, batched, constants: HashMap::new(), replacements, stages, finished_early: BTreeSet::new() };
        executable.connect_stages();
        if kernels.device.is_none() {
            executable.constants.values().try_for_each(|literal| literal.resident().map(drop))?;
        }
        Ok(executable)
    }

    /// Works out, from the last stage backwards, what each takes, gives and may drop.
    fn connect_stages(&mut self) {
        let program = &self.program;
        let returned: Vec<_> = program.outputs().iter().map(|output| output.value).collect();
        let mut wanted = BTreeSet::new();
        for stage in self.stages.iter_mut().rev() {
            let made: BTreeSet<_> = stage.nodes.iter().flat_map(|node| &node.outputs).copied().collect();
            let mut read: BTreeSet<_> = stage.nodes.iter().flat_map(|node| &node.inputs).copied().collect();
            let ending_reads =
                stage.ending.as_ref().map_or(&[][..], |(index, _)| &program.instructions()[*index].operands);
            stage.spent = read.iter().chain(ending_reads).filter(|value| !wanted.contains(*value)).copied().collect();
            wanted.extend(ending_reads);
            if stage.ending.is_some() {
                stage.outputs = made.intersection(&wanted).copied().collect();
            } else {
                let mut times = HashMap::<Value, usize>::new();
                returned.iter().for_each(|&value| *times.entry(value).or_default() += 1);
                let is_computed = |value: Value| program.producer(value).is_some() && program.constant(value).is_none();
                let is_early = |value: &&Value| times[*value] == 1 && is_computed(**value) && !made.contains(value);
                self.finished_early = returned.iter().filter(is_early).copied().collect();
                stage.outputs = returned.iter().filter(|value| !self.finished_early.contains(value)).copied().collect();
                let late = (0..returned.len()).filter(|&output| !self.finished_early.contains(&returned[output]));
                let donors = late.map(|output| self.replacements.get(&output).copied());
                self.replacements = donors.enumerate().filter_map(|(place, donor)| Some((place, donor?))).collect();
                read.extend(&stage.outputs);
                wanted.extend(&self.finished_early);
            }
            for &value in read.iter().chain(ending_reads) {
                if let Some(constant) = program.constant(value).filter(|_| !self.constants.contains_key(&value)) {
                    self.constants.insert(value, Literal::new(constant));
                }
            }
            stage.inputs =
                read.difference(&made).copied().filter(|value| !self.constants.contains_key(value)).collect();
            wanted.extend(&stage.inputs);
            let mut symbols = BTreeSet::new();
            for &index in stage.nodes.iter().flat_map(|node| &node.instructions) {
                program.instructions()[index].op.for_each_symbol(&mut |symbol| symbols.extend([symbol.clone()]));
            }
            stage.symbols = symbols.into_iter().collect();
        }
        // Every input is checked against its type, whether or not it is read.
        self.stages[0].inputs = program.inputs().map(|input| input.value).collect();
    }

    pub(crate) fn program(&self) -> &Program {
        &self.program
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.stages.iter().flat_map(|stage| &stage.nodes)
    }

    /// The bodies of its branches and loops, each as it was written and as it was compiled.
    pub(crate) fn bodies(&self) -> impl Iterator<Item = (&Arc<Program>, &Self)> {
        let endings = self.stages.iter().filter_map(|stage| stage.ending.as_ref());
        endings.flat_map(|(index, bodies)| self.program.instructions()[*index].op.bodies().iter().zip(bodies))
    }

    pub(crate) fn literal(&self, value: Value) -> Option<&Literal> {
        self.constants.get(&value)
    }

    /// The donated input that an output of the last stage replaces.
    pub(crate) fn donor_of(&self, output: usize) -> Option<Value> {
        self.replacements.get(&output).copied()
    }

    /// The donated inputs that may stay on a device. Between stages, everything is on the host.
    pub(crate) fn kept_donors(&self) -> impl Iterator<Item = Value> {
        self.replacements.values().copied().filter(|_| self.stages.len() == 1)
    }

    /// Runs with no symbols known but those that the inputs give.
    #[inline]
    pub(crate) fn run(&self, context: &Context, inputs: &[TensorView<'_>], run: &mut Run<'_>) -> Result<Vec<Tensor>> {
        if let Some(batched) = self.batched.as_ref().filter(|batched| batched.may_be_large(inputs))
            && let Some(rows) = batched.slicing(&self.bind(inputs)?)
        {
            return batched.run(context, inputs, rows, |slice| self.run_at_once(context, slice, run));
        }
        self.run_at_once(context, inputs, run)
    }

    #[inline]
    fn run_at_once(&self, context: &Context, inputs: &[TensorView<'_>], run: &mut Run<'_>) -> Result<Vec<Tensor>> {
        match self.whole_plan(context, inputs)? {
            Some(plan) => plan.run(context, inputs, Few::new(), run),
            None => {
                run.staged = Some([0; 2]);
                let outputs =
                    self.run_stages(context, inputs.iter().copied().map(Held::Lent), &mut self.bind(inputs)?, run);
                let arenas = [&context.io_arena, &context.execution_arena];
                arenas
                    .into_iter()
                    .zip(run.staged.into_iter().flatten())
                    .for_each(|(arena, bytes)| arena.note_run([bytes]));
                outputs
            }
        }
    }

    /// The plan of a program that is one stage.
    #[inline]
    pub(crate) fn whole_plan(&self, context: &Context, inputs: &[TensorView<'_>]) -> Result<Option<Arc<Plan>>> {
        let [stage] = &self.stages[..] else { return Ok(None) };
        // Shapes that have a plan were checked when it was made, and they determine the symbols.
        match stage.plans.find(|plan| plan.takes(inputs)) {
            Some(plan) => Ok(Some(plan)),
            None => self.stage_plan(context, stage, inputs, &self.bind(inputs)?).map(Some),
        }
    }

    /// Checks the inputs against their types, and gives the symbols that they determine.
    fn bind(&self, inputs: &[TensorView<'_>]) -> Result<Sizes> {
        let mut sizes = Sizes::default();
        let declared = self.program.inputs().zip(inputs);
        let declared =
            declared.map(|(input, x)| (input.name.as_str(), self.program.type_of(input.value), x.dtype(), x.shape()));
        sizes.bind(&declared.collect::<Vec<_>>())?;
        Ok(sizes)
    }

    fn stage_plan(
        &self,
        context: &Context,
        stage: &Stage,
        inputs: &[TensorView<'_>],
        sizes: &Sizes,
    ) -> Result<Arc<Plan>> {
        let symbols: Few<_> = stage.symbols.iter().map(|symbol| sizes.get(symbol)).collect();
        if let Some(plan) = stage.plans.find(|plan| plan.takes(inputs) && plan.symbols[..] == symbols[..]) {
            return Ok(plan);
        }
        let plan = plan::plan(context, self, stage, inputs, sizes)?;
        let kept = context.options.plan_cache.unwrap_or((KEPT_STEPS / plan.steps.len().max(1)).clamp(16, 256));
        Ok(stage.plans.insert(plan.into(), kept))
    }

    fn run_stages<'a>(
        &self,
        context: &Context,
        inputs: impl Iterator<Item = Held<'a>>,
        sizes: &mut Sizes,
        run: &mut Run<'_>,
    ) -> Result<Vec<Tensor>> {
        let mut values = Values::new(self.program.value_count());
        self.program.inputs().zip(inputs).for_each(|(input, x)| values.insert(input.value, x));
        for stage in &self.stages {
            let views = self.views(&stage.inputs, &values)?;
            let plan = self.stage_plan(context, stage, &views, sizes)?;
            context.options.check_memory(plan.leased_bytes.saturating_add(values.owned_bytes), || "the run".into())?;
            let Some((index, bodies)) = &stage.ending else {
                drop(views);
                return self.finish(context, stage, &plan, values, run);
            };
            let outputs = plan.run(context, &views, Few::new(), run)?;
            drop(views);
            stage.outputs.iter().zip(outputs).for_each(|(&value, x)| values.insert(value, Held::Owned(x)));

            let instruction = &self.program.instructions()[*index];
            let operands = self.views(&instruction.operands, &values)?;
            let results = match &instruction.op {
                op if bodies.is_empty() => axlane_eval::evaluate_op(op, &operands, sizes),
                op => axlane_eval::evaluate_control(op, &operands, sizes, &mut Nested { context, bodies, run }),
            };
            drop(operands);
            let results = results.map_err(|error| error.at(instruction.describe()))?;
            instruction.results.iter().zip(results).for_each(|(&value, x)| values.insert(value, Held::Owned(x)));
            stage.spent.iter().for_each(|&value| drop(values.take(value)));
        }
        unreachable!("the last stage has no ending")
    }

    /// Runs the last stage, and puts the program's outputs together.
    fn finish(
        &self,
        context: &Context,
        stage: &Stage,
        plan: &Arc<Plan>,
        mut values: Values<'_>,
        run: &mut Run<'_>,
    ) -> Result<Vec<Tensor>> {
        let mut updated = Vec::new();
        for (&output, &donor) in self.replacements.iter().filter(|&(&output, _)| plan.overwrites(output)) {
            updated.push((output, values.take(donor).expect("only what the run owns is written over")));
            // The plan reads this one where it writes it.
            values.insert(donor, Held::Lent(TensorView::from_slice::<u8>(&[0], &[])?));
        }
        // These tensors are not the caller's state, which is as it was if the plan fails.
        let (bytes, has_overwritten) = (updated.iter_mut().map(|(_, x)| x.bytes_mut()).collect(), run.has_overwritten);
        let outputs = plan.run(context, &self.views(&stage.inputs, &values)?, bytes, run);
        run.has_overwritten = has_overwritten;
        let mut outputs = outputs?;
        updated.into_iter().for_each(|(output, x)| outputs.insert(output, x));
        if self.finished_early.is_empty() {
            return Ok(outputs);
        }
        let mut outputs = outputs.into_iter();
        let next = |value| if self.finished_early.contains(&value) { values.take(value) } else { outputs.next() };
        Ok(self.program.outputs().iter().map(|output| output.value).filter_map(next).collect())
    }

    fn views<'a>(&'a self, wanted: &[Value], values: &'a Values<'_>) -> Result<SmallVec<[TensorView<'a>; 8]>> {
        wanted
            .iter()
            .map(|value| values.view(*value).map_or_else(|| Ok(self.constants[value].resident()?.view()?), Ok))
            .collect()
    }
}

/// Runs the bodies of one branch or loop.
struct Nested<'a, 'r> {
    context: &'a Context,
    bodies: &'a [Executable],
    run: &'a mut Run<'r>,
}

impl Nested<'_, '_> {
    fn enter<'a>(
        &mut self,
        body: usize,
        arguments: impl Iterator<Item = Held<'a>>,
        sizes: &mut Sizes,
    ) -> Result<Vec<Tensor>> {
        // A body may have no step, before which a run would otherwise stop.
        self.run.proceed()?;
        self.bodies[body].run_stages(self.context, arguments, sizes, self.run)
    }
}

impl axlane_eval::Bodies for Nested<'_, '_> {
    fn run(&mut self, body: usize, arguments: &[TensorView<'_>], sizes: &mut Sizes) -> Result<Vec<Tensor>> {
        self.enter(body, arguments.iter().copied().map(Held::Lent), sizes)
    }

    fn iterate(
        &mut self,
        counter: TensorView<'_>,
        carried: Vec<Tensor>,
        captured: &[TensorView<'_>],
        sizes: &mut Sizes,
    ) -> Result<Vec<Tensor>> {
        let (carried, captured) = (carried.into_iter().map(Held::Owned), captured.iter().map(|x| Held::Lent(*x)));
        self.enter(0, [Held::Lent(counter)].into_iter().chain(carried).chain(captured), sizes)
    }

    fn allocate(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.context.options.check_memory(byte_count(dtype, shape)?, || "the loop's result".into())?;
        Ok(self.context.io_arena.tensor(dtype, shape)?)
    }
}
