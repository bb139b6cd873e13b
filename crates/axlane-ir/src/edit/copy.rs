//! Copying a program step by step, with a rule's lines in the middle.

use crate::{
    Assembler, Binding, Builder, Instruction, Op, Program, Source, Value, Var, builder::conform, error::Result,
};

/// The counterpart of each value of a program in a copy of it.
pub(super) struct Copies<'a> {
    values: Vec<Option<Value>>,
    names: Vec<Vec<&'a str>>,
}

impl<'a> Copies<'a> {
    pub(super) fn new(program: &'a Program) -> Self {
        let mut names = vec![Vec::new(); program.value_count()];
        program.names().for_each(|(name, value)| names[value.index()].push(name));
        Self { values: vec![None; program.value_count()], names }
    }

    pub(super) fn of(&self, original: Value) -> Value {
        self.values[original.index()].expect("a value is copied before whatever reads it")
    }

    /// Also passes on the original's names, once. A value that already has a counterpart keeps it.
    pub(super) fn set(&mut self, asm: &mut Assembler, original: Value, copy: Value) -> Result<()> {
        self.values[original.index()].get_or_insert(copy);
        self.names[original.index()].drain(..).try_for_each(|name| asm.name(copy, name))
    }

    pub(super) fn binding(&mut self, asm: &mut Assembler, program: &Program, binding: &Binding) -> Result<()> {
        let Binding { name, value, kind, metadata } = binding;
        let copy = asm.binding(name, program.type_of(*value).clone(), kind.clone(), metadata.clone())?;
        self.set(asm, *value, copy)
    }

    pub(super) fn instruction(&mut self, asm: &mut Assembler, original: &Instruction, op: Op) -> Result<()> {
        asm.set_origin(original.origin.clone());
        let operands: Vec<_> = original.operands.iter().map(|&operand| self.of(operand)).collect();
        let results = asm.push(op, &operands).map_err(|error| error.at(original.describe()))?;
        original.results.iter().zip(results).try_for_each(|(&result, copy)| self.set(asm, result, copy))
    }

    pub(super) fn finish(&self, mut asm: Assembler, program: &Program) -> Result<Program> {
        let added = asm.outputs().len();
        program.outputs().iter().try_for_each(|output| asm.output(&output.name, self.of(output.value)))?;
        let mut copy = asm.finish();
        // Outputs that a rule added go last, so that the others keep their positions.
        copy.outputs.rotate_left(added);
        Ok(copy)
    }
}

/// What becomes of the names of the values that a rule stands in for.
#[derive(PartialEq)]
pub(super) enum Names {
    Stay,
    Move,
}

type Rule<'a> = Box<dyn FnOnce(&Builder, &[Var]) -> Result<Vec<Var>> + 'a>;

pub(super) struct Rewrite {
    /// The step that the rule's lines follow.
    pub(super) after: Source,
    pub(super) inputs: Vec<Value>,
    pub(super) targets: Vec<Value>,
    pub(super) names: Names,
}

impl Rewrite {
    pub(super) fn apply(&self, program: &Program, name: &str, rule: Rule) -> Result<Program> {
        self.edited(program, rule).map_err(|error| error.at(format_args!("the rule for {name:?}")))
    }

    fn edited(&self, program: &Program, rule: Rule) -> Result<Program> {
        self.targets.iter().try_for_each(|&target| program.check_not_folded(target))?;
        let (builder, mut copies) = (Builder::new(), Copies::new(program));
        {
            let state = &mut *builder.state();
            state.asm.metadata_mut().clone_from(program.metadata());
            state.node_names.extend(program.origins().map(|origin| origin.name.clone()));
            let typed = |binding: &Binding| (binding.clone(), program.type_of(binding.value).clone());
            state.upcoming.extend(program.bindings().iter().map(typed));
        }
        // A binding cannot give up its name.
        let moves = |target: &Value| self.names == Names::Move && program.producer(*target).is_some();
        let held_back =
            |target: &Value| if moves(target) { std::mem::take(&mut copies.names[target.index()]) } else { Vec::new() };
        let moving: Vec<_> = self.targets.iter().map(held_back).collect();

        let outputs: Vec<_> = program.outputs().iter().map(|output| output.value).collect();
        let was_needed = program.needed_for(&outputs);
        let (mut rule, mut unused_before) = (Some(rule), Vec::new());
        for step in program.steps() {
            copy_step(&builder, program, step, &mut copies)?;
            if let Some(rule) = rule.take_if(|_| step == self.after) {
                let results = self.run(&builder, program, &copies, rule)?;
                for ((target, result), names) in self.targets.iter().zip(results).zip(&moving) {
                    copies.values[target.index()] = Some(result);
                    names.iter().try_for_each(|name| builder.state().asm.name(result, name))?;
                }
            }
            if let Source::Instruction(index) = step
                && !was_needed[index]
            {
                unused_before.extend(&program.instructions()[index].results);
            }
        }
        let asm = builder.state().asm.clone();
        let edited = copies.finish(asm, program)?;
        without_unused(&edited, unused_before.into_iter().map(|value| copies.of(value)).collect())
    }

    fn run(&self, builder: &Builder, program: &Program, copies: &Copies, rule: Rule) -> Result<Vec<Value>> {
        let inputs: Vec<_> = self.inputs.iter().map(|&input| builder.var(copies.of(input))).collect();
        let results = builder.own_all(&rule(builder, &inputs)?)?;
        ensure!(
            results.len() == self.targets.len(),
            "expected {} results, found {}",
            self.targets.len(),
            results.len()
        );
        let fit = |(x, &target)| builder.record("result", |asm| conform(asm, x, program.type_of(target)));
        results.into_iter().zip(&self.targets).map(fit).collect()
    }
}

fn copy_step(builder: &Builder, program: &Program, step: Source, copies: &mut Copies) -> Result<()> {
    match step {
        Source::Binding(index) => {
            let Binding { name, value, .. } = &program.bindings()[index];
            let state = &mut *builder.state();
            state.declare_upcoming(name)?;
            let copy = state.asm.names[name];
            copies.set(&mut state.asm, *value, copy)
        }
        Source::Instruction(index) => {
            let instruction = &program.instructions()[index];
            copies.instruction(&mut builder.state().asm, instruction, instruction.op.clone())
        }
    }
}

/// Drops the instructions that neither the outputs nor the `kept` values need.
fn without_unused(program: &Program, mut kept: Vec<Value>) -> Result<Program> {
    kept.extend(program.outputs().iter().map(|output| output.value));
    let (needed, mut asm, mut copies) = (program.needed_for(&kept), Assembler::new(), Copies::new(program));
    asm.metadata_mut().clone_from(program.metadata());
    for step in program.steps() {
        match step {
            Source::Binding(index) => copies.binding(&mut asm, program, &program.bindings()[index])?,
            Source::Instruction(index) if needed[index] => {
                let instruction = &program.instructions()[index];
                copies.instruction(&mut asm, instruction, instruction.op.clone())?;
            }
            Source::Instruction(_) => {}
        }
    }
    copies.finish(asm, program)
}
