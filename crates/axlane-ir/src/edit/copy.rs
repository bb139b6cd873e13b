//! Copying a program step by step, with a rule's lines in the middle.

use crate::{
    Assembler, Binding, Builder, Copies, Instruction, Op, Program, Source, Value, Var, builder::conform, error::Result,
};

/// Copies that take their originals' names as they are made, so that a rule finds the names before it.
pub(super) struct Named<'a> {
    pub(super) values: Copies<'a>,
    names: Vec<Vec<&'a str>>,
}

impl<'a> Named<'a> {
    pub(super) fn new(program: &'a Program) -> Self {
        let mut names = vec![Vec::new(); program.value_count()];
        program.names().for_each(|(name, value)| names[value.index()].push(name));
        Self { values: Copies::new(program), names }
    }

    /// A value that already has a counterpart keeps it.
    pub(super) fn set(&mut self, asm: &mut Assembler, original: Value, copy: Value) -> Result<()> {
        self.values.set(original, self.values.get(original).unwrap_or(copy));
        self.names[original.index()].drain(..).try_for_each(|name| asm.name(copy, name))
    }

    pub(super) fn binding(&mut self, asm: &mut Assembler, binding: &Binding) -> Result<()> {
        self.values.binding(asm, binding)?;
        self.set(asm, binding.value, self.values.of(binding.value))
    }

    pub(super) fn instruction(&mut self, asm: &mut Assembler, original: &Instruction, op: Op) -> Result<()> {
        asm.set_origin(original.origin.clone());
        let results =
            asm.push(op, &self.values.all(&original.operands)).map_err(|error| error.at(original.describe()))?;
        original.results.iter().zip(results).try_for_each(|(&result, copy)| self.set(asm, result, copy))
    }

    pub(super) fn finish(&self, asm: Assembler) -> Result<Program> {
        let added = asm.outputs().len();
        let mut copy = self.values.finish(asm)?;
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
        let (builder, mut copies) = (Builder::new(), Named::new(program));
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

        let was_needed = program.needed_for(&program.output_values());
        let (mut rule, mut unused_before) = (Some(rule), Vec::new());
        for step in program.steps() {
            copy_step(&builder, program, step, &mut copies)?;
            if let Some(rule) = rule.take_if(|_| step == self.after) {
                let results = self.run(&builder, program, &copies, rule)?;
                for ((target, result), names) in self.targets.iter().zip(results).zip(&moving) {
                    copies.values.set(*target, result);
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
        let edited = copies.finish(asm)?;
        without_unused(&edited, unused_before.into_iter().map(|value| copies.values.of(value)).collect())
    }

    fn run(&self, builder: &Builder, program: &Program, copies: &Named, rule: Rule) -> Result<Vec<Value>> {
        let inputs: Vec<_> = self.inputs.iter().map(|&input| builder.var(copies.values.of(input))).collect();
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

fn copy_step(builder: &Builder, program: &Program, step: Source, copies: &mut Named) -> Result<()> {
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
    kept.extend(program.output_values());
    let (needed, mut asm, mut copies) = (program.needed_for(&kept), Assembler::new(), Named::new(program));
    asm.metadata_mut().clone_from(program.metadata());
    for step in program.steps() {
        match step {
            Source::Binding(index) => copies.binding(&mut asm, &program.bindings()[index])?,
            Source::Instruction(index) if needed[index] => {
                let instruction = &program.instructions()[index];
                copies.instruction(&mut asm, instruction, instruction.op.clone())?;
            }
            Source::Instruction(_) => {}
        }
    }
    copies.finish(asm)
}
