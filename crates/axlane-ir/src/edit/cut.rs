//! The part of a program between some of its values.

use std::collections::{HashMap, HashSet};

use super::copy::Named;
use crate::{Assembler, Dim, Op, Program, Source, Symbol, Type, Value, error::Result};

fn plain_symbols(ty: &Type) -> impl Iterator<Item = &Symbol> {
    ty.sizes().filter_map(Dim::as_symbol)
}

impl Program {
    /// The program that computes the values or nodes `outputs` from the values or nodes `inputs`, under those names.
    ///
    /// The original bindings that it still needs, for their elements or their sizes, follow the new inputs. A size of
    /// a new input that no input determines, such as `B*S`, becomes a symbol of its own.
    pub fn cut(&self, inputs: &[&str], outputs: &[&str]) -> Result<Self> {
        let locate = |names: &[&str]| names.iter().map(|name| self.locate(name)).collect::<Result<Vec<_>>>();
        let (starts, ends) = (locate(inputs)?, locate(outputs)?);
        ensure!(!ends.is_empty(), "a cut needs at least one output");
        starts.iter().try_for_each(|&start| self.check_not_folded(start))?;
        if let Some(again) = (0..starts.len()).find(|&index| starts[..index].contains(&starts[index])) {
            bail!("the input {:?} is a value that is already an input", inputs[again]);
        }
        let given: HashSet<_> = starts.iter().flat_map(|&start| plain_symbols(self.type_of(start))).collect();
        let mut renamed = HashMap::new();
        for size in starts.iter().flat_map(|&start| self.type_of(start).sizes()) {
            size.for_each_symbol(&mut |symbol| {
                renamed.extend((!given.contains(symbol)).then(|| (size.clone(), Dim::symbol(&size.to_string()))));
            });
        }
        let rename = &mut |size: &Dim| renamed.get(size).unwrap_or(size).clone();
        let ops: Vec<_> = self.instructions.iter().map(|instruction| instruction.op.map_dims(rename)).collect();
        let needed = self.needed_between(&starts, &ends, &ops, &given);

        let (mut asm, mut copies) = (Assembler::new(), Named::new(self));
        asm.metadata_mut().clone_from(&self.metadata);
        for (name, &start) in inputs.iter().zip(&starts) {
            let input = asm.input(name, self.type_of(start).map_dims(rename))?;
            copies.set(&mut asm, start, input)?;
        }
        for step in self.steps().into_iter().filter(|step| needed.contains(step)) {
            match step {
                Source::Binding(index) => copies.binding(&mut asm, &self.bindings[index])?,
                Source::Instruction(index) => {
                    copies.instruction(&mut asm, &self.instructions[index], ops[index].clone())?
                }
            }
        }
        outputs.iter().zip(ends).try_for_each(|(name, end)| asm.output(name, copies.values.of(end)))?;
        Ok(asm.finish())
    }

    fn needed_between(
        &self,
        starts: &[Value],
        ends: &[Value],
        ops: &[Op],
        given: &HashSet<&Symbol>,
    ) -> HashSet<Source> {
        let (mut needed, mut known, mut values, mut symbols) =
            (HashSet::new(), given.clone(), ends.to_vec(), Vec::new());
        // Values come first, so that a binding is kept for a size only if none that is kept anyway has it.
        loop {
            let step = if let Some(value) = values.pop() {
                (!starts.contains(&value)).then(|| self.source(value))
            } else if let Some(symbol) = symbols.pop() {
                self.provider(&symbol, starts).filter(|_| !known.contains(&symbol))
            } else {
                return needed;
            };
            let mention = &mut |symbol: &Symbol| symbols.push(symbol.clone());
            match step.filter(|&step| needed.insert(step)) {
                Some(Source::Instruction(index)) => {
                    values.extend(&self.instructions[index].operands);
                    ops[index].for_each_symbol(mention);
                }
                Some(Source::Binding(index)) => {
                    let ty = self.type_of(self.bindings[index].value);
                    known.extend(plain_symbols(ty));
                    ty.sizes().for_each(|size| size.for_each_symbol(mention));
                }
                None => {}
            }
        }
    }

    /// The first step that gives `symbol` its value.
    fn provider(&self, symbol: &Symbol, excluded: &[Value]) -> Option<Source> {
        let has_it = |value| !excluded.contains(&value) && plain_symbols(self.type_of(value)).any(|own| own == symbol);
        let defines_it = |op: &Op| {
            let in_body =
                |body: &std::sync::Arc<Self>| matches!(body.provider(symbol, &[]), Some(Source::Instruction(_)));
            op.defined_symbols().contains(symbol) || op.bodies().iter().any(in_body)
        };
        let binding = self.bindings.iter().position(|binding| has_it(binding.value)).map(Source::Binding);
        binding.or_else(|| self.instructions.iter().position(|step| defines_it(&step.op)).map(Source::Instruction))
    }
}
