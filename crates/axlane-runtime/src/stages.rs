//! Runs a compiled program. It is cut into stages wherever a size, a branch or a loop depends on data, and each stage is
//! planned once its sizes are known. Most programs are one stage.

use std::{
    collections::{BTreeSet, HashMap, hash_map::Entry},
    sync::Arc,
};

use axlane_ir::{Constant, DType, Op, Program, Sizes, Symbol, Value};
use axlane_tensor::{Tensor, TensorView, byte_count};

use crate::{
    compile::{self, Donors, Node, Role},
    context::{Context, Recent},
    error::Result,
    names::Few,
    plan::{self, Plan},
    registry::Kernels,
    run::Run,
};

/// The steps in a stage's plans, by default. A cache that grows has new shapes for every token, and none comes again.
const KEPT_STEPS: usize = 16 << 10;

pub(crate) struct Executable {
    program: Program,
    /// The literals that are read while running, aligned and independent of any file.
    constants: HashMap<Value, Constant>,
    /// The positions of the outputs that may be written over donated inputs.
    replacements: BTreeSet<usize>,
    stages: Vec<Stage>,
    /// The outputs that are finished before the last stage, and so are handed over without it.
    finished_early: BTreeSet<Value>,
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
        let mut pass_options = axlane_passes::Options::default();
        let is_pinned = |op: &Op| kernels.pins(op);
        pass_options.is_pinned = &is_pinned;
        let program = axlane_passes::optimize(source, &pass_options)?;

        let inputs: Vec<_> = program.inputs().map(|input| input.value).collect();
        let mut donors = Donors::new();
        let mut replacements = BTreeSet::new();
        for &(input, output) in donations {
            // Of two tensors that get one value, the first may be updated in place.
            if let Entry::Vacant(entry) = donors.entry(program.outputs()[output].value) {
                entry.insert(inputs[input]);
                replacements.insert(output);
            }
        }

        let mut stages = Vec::new();
        let mut stage = Stage::default();
        for node in compile::nodes(&program, kernels, &donors) {
            if let Role::Dynamic = node.role {
                let bodies = program.instructions()[node.instructions[0]].op.bodies().iter();
                let bodies = bodies.map(|body| Self::compile(body, kernels, &[])).collect::<Result<_>>()?;
                stages.push(Stage { ending: Some((node.instructions[0], bodies)), ..std::mem::take(&mut stage) });
            } else {
                stage.nodes.push(node);
            }
        }
        stages.push(stage);
        let mut executable =
            Self { program, constants: HashMap::new(), replacements, stages, finished_early: BTreeSet::new() };
        executable.connect_stages()?;
        Ok(executable)
    }

    /// Works out, from the last stage backwards, what each takes, gives and may drop.
    fn connect_stages(&mut self) -> Result<()> {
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
                read.extend(&stage.outputs);
                wanted.extend(&self.finished_early);
            }
            for &value in read.iter().chain(ending_reads) {
                if let Some(constant) = program.constant(value).filter(|_| !self.constants.contains_key(&value)) {
                    self.constants.insert(value, constant.resident()?);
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
        Ok(())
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

    pub(crate) fn constant(&self, value: Value) -> Option<&Constant> {
        self.constants.get(&value)
    }

    pub(crate) fn replaces_donor(&self, output: usize) -> bool {
        self.replacements.contains(&output)
    }

    /// Runs with no symbols known but those that the inputs give.
    #[inline]
    pub(crate) fn run(&self, context: &Context, inputs: &[TensorView<'_>], run: &mut Run<'_>) -> Result<Vec<Tensor>> {
        match self.whole_plan(context, inputs)? {
            Some(plan) => plan.run(context, inputs, Few::new(), run),
            None => {
                run.staged = Some([0; 2]);
                let outputs = self.run_stages(context, inputs, &mut self.bind(inputs)?, run);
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

    fn run_stages(
        &self,
        context: &Context,
        inputs: &[TensorView<'_>],
        sizes: &mut Sizes,
        run: &mut Run<'_>,
    ) -> Result<Vec<Tensor>> {
        let given: HashMap<_, _> = self.program.inputs().map(|input| input.value).zip(inputs.iter().copied()).collect();
        let (mut carried, mut carried_bytes) = (HashMap::<Value, Tensor>::new(), 0);
        let bytes_of = |tensors: &[Tensor]| tensors.iter().map(|tensor| tensor.bytes().len()).sum::<usize>();
        for stage in &self.stages {
            let views = self.views(&stage.inputs, &given, &carried)?;
            let plan = self.stage_plan(context, stage, &views, sizes)?;
            context.options.check_memory(plan.leased_bytes.saturating_add(carried_bytes), || "the run".into())?;
            let outputs = plan.run(context, &views, Few::new(), run)?;
            let Some((index, bodies)) = &stage.ending else {
                let mut outputs = outputs.into_iter();
                let next =
                    |value| if self.finished_early.contains(value) { carried.remove(value) } else { outputs.next() };
                return Ok(self.program.outputs().iter().map(|output| &output.value).filter_map(next).collect());
            };
            carried_bytes += bytes_of(&outputs);
            carried.extend(stage.outputs.iter().copied().zip(outputs));

            let instruction = &self.program.instructions()[*index];
            let operands = self.views(&instruction.operands, &given, &carried)?;
            let results = match &instruction.op {
                op if bodies.is_empty() => axlane_eval::evaluate_op(op, &operands, sizes),
                op => axlane_eval::evaluate_control(op, &operands, sizes, &mut Nested { context, bodies, run }),
            };
            let results = results.map_err(|error| error.at(instruction.describe()))?;
            carried_bytes += bytes_of(&results);
            carried.extend(instruction.results.iter().copied().zip(results));
            for spent in stage.spent.iter().filter_map(|value| carried.remove(value)) {
                carried_bytes -= spent.bytes().len();
            }
        }
        unreachable!("the last stage has no ending")
    }

    fn views<'a>(
        &'a self,
        values: &[Value],
        given: &HashMap<Value, TensorView<'a>>,
        carried: &'a HashMap<Value, Tensor>,
    ) -> Result<Vec<TensorView<'a>>> {
        let view = |value| match given.get(value).copied().or_else(|| carried.get(value).map(Tensor::view)) {
            Some(view) => Ok(view),
            None => Ok(self.constants[value].view()?),
        };
        values.iter().map(view).collect()
    }
}

/// Runs the bodies of one branch or loop.
struct Nested<'a, 'r> {
    context: &'a Context,
    bodies: &'a [Executable],
    run: &'a mut Run<'r>,
}

impl axlane_eval::Bodies for Nested<'_, '_> {
    fn run(&mut self, body: usize, arguments: &[TensorView<'_>], sizes: &mut Sizes) -> Result<Vec<Tensor>> {
        // A body may have no step, before which a run would otherwise stop.
        self.run.proceed()?;
        let body = &self.bodies[body];
        match &body.stages[..] {
            [only] => body.stage_plan(self.context, only, arguments, sizes)?.run(
                self.context,
                arguments,
                Few::new(),
                self.run,
            ),
            _ => body.run_stages(self.context, arguments, sizes, self.run),
        }
    }

    fn allocate(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.context.options.check_memory(byte_count(dtype, shape)?, || "the loop's result".into())?;
        Ok(self.context.io_arena.tensor(dtype, shape)?)
    }
}
