//! Putting an adapter into a program: beside its weights, or into them.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use axlane_ir::{
    Assembler, BinaryFn, BindingKind, Constant, Contraction, Copies, DType, Metadata, Op, Origin, Program, Source,
    Type, Value,
};
use axlane_runtime::{Options, Session};

use super::{
    Adapter, Layer, bank_names,
    sites::{self, Site},
};
use crate::{copy::copy_binding, error::Result};

/// An adapted site, with the name of its layer.
type Placed<'a> = (Site, &'a str, &'a Layer);

impl Adapter {
    /// A copy of `program` in which each adapted product `W x` becomes `W x + scale B (A x)`.
    ///
    /// `A` and `B` are new banks, named as in [`variables`](Self::variables). The product's names pass to the sum.
    pub fn attach(&self, program: &Program) -> Result<Program> {
        let (program, placed) = self.place(program)?;
        let (mut asm, mut copies) = (Assembler::new(), Copies::new(&program));
        asm.metadata_mut().clone_from(program.metadata());
        for binding in program.bindings() {
            copy_binding(&mut asm, &mut copies, binding, self.replaced.get(&binding.name).cloned())?;
        }
        let mut banks = HashMap::new();
        for (module, layer) in &self.layers {
            let [down, up] = bank_names(module);
            ensure!(program.find(&down).is_none(), "{module:?} already has an adapter; merge one of the two instead");
            banks.insert(&**module, [asm.bank(&down, layer.down.clone())?, asm.bank(&up, layer.up.clone())?]);
        }
        for (index, instruction) in program.instructions().iter().enumerate() {
            copies.instruction(&mut asm, instruction)?;
            let Some((site, module, layer)) = placed.get(&index) else { continue };
            let (x, product) = (copies.of(instruction.operands[1 - site.side]), copies.of(instruction.results[0]));
            let origin = Origin { name: format!("{module}.lora"), operator: "lora".into(), metadata: Metadata::new() };
            asm.set_origin(Some(Arc::new(origin)));
            let change = low_rank_product(&mut asm, &program, site, x, banks[module], self.scale(layer))?;
            let sum = asm.binary(BinaryFn::Add, product, change)?;
            copies.set(instruction.results[0], sum);
        }
        copies.names(&mut asm)?;
        Ok(copies.finish(asm)?)
    }

    /// A copy of `program` in which each adapted weight `W` is `W + scale B A`, so that the adapter costs no time.
    ///
    /// A merged weight has the type and arrangement that its product reads: one stored in 16 bits and cast to `f32`
    /// becomes `f32`, because rounding it again would lose most of a small change. It keeps its bank's name, unless
    /// something else still reads the bank or the product reads it rearranged; then it is the new bank `MODULE.merged_weight`.
    pub fn merge(&self, program: &Program) -> Result<Program> {
        let (program, placed) = self.place(program)?;
        let (needed, read) = still_used(&program, &placed);
        let (mut asm, mut copies) = (Assembler::new(), Copies::new(&program));
        asm.metadata_mut().clone_from(program.metadata());
        let is_dropped = |value: Value| !read[value.index()] && placed.values().any(|(site, ..)| site.root == value);
        for binding in program.bindings().iter().filter(|binding| !is_dropped(binding.value)) {
            copy_binding(&mut asm, &mut copies, binding, self.replaced.get(&binding.name).cloned())?;
        }
        let mut merged = HashMap::new();
        for (index, instruction) in program.instructions().iter().enumerate().filter(|&(index, _)| needed[index]) {
            let Some((site, module, layer)) = placed.get(&index) else {
                copies.instruction(&mut asm, instruction)?;
                continue;
            };
            let weight = instruction.operands[site.side];
            let key = (weight, *module, site.kept.clone());
            if !merged.contains_key(&key) {
                let tensor = merged_weight(&program, site, weight, layer, self.scale(layer))?;
                let (name, metadata) = match program.source(site.root) {
                    Source::Binding(bank) if !is_rearranged(&program, weight) => {
                        (Some(program.bindings()[bank].name.clone()), program.bindings()[bank].metadata.clone())
                    }
                    _ => (None, Metadata::new()),
                };
                let names = name.into_iter().chain([format!("{module}.merged_weight")]);
                let mut names = names.chain((2..).map(|count| format!("{module}.merged_weight.{count}")));
                let name = names.find(|name| asm.find(name).is_none()).expect("the names never end");
                let (ty, kind) = (program.type_of(weight).clone(), BindingKind::Bank(Some(tensor)));
                merged.insert(key.clone(), asm.binding(&name, ty, kind, metadata)?);
            }
            let mut operands = [merged[&key]; 2];
            operands[1 - site.side] = copies.of(instruction.operands[1 - site.side]);
            asm.set_origin(instruction.origin.clone());
            copies.set_results(instruction, &asm.push(instruction.op.clone(), &operands)?);
        }
        copies.names(&mut asm)?;
        Ok(copies.finish(asm)?)
    }

    /// Finds each layer's sites, by instruction.
    fn place<'a>(&self, original: &'a Program) -> Result<(Cow<'a, Program>, BTreeMap<usize, Placed<'_>>)> {
        let (program, all) = sites::find(original, &|site| {
            self.layers.keys().any(|name| site.answers_to(name) || name.ends_with(site.module()))
        })?;
        for (name, tensor) in &self.replaced {
            let Some(bank) = program.bindings().iter().find(|bank| bank.name == *name) else {
                bail!("the adapter replaces {name:?}, which this model lacks")
            };
            let (ty, shape) = (program.type_of(bank.value), tensor.shape());
            ensure!(
                ty.shape().as_deref() == Some(shape),
                "the adapter's {name:?} is {shape:?}, but this model's is {ty}"
            );
        }
        let mut placed = BTreeMap::new();
        for (module, layer) in &self.layers {
            let mut found: Vec<_> = all.iter().filter(|site| site.module() == module).collect();
            if found.is_empty() {
                // An exporter may have wrapped the model in one more module.
                found = all.iter().filter(|site| site.answers_to(module)).collect();
            }
            if found.is_empty() {
                // Stored adapters may spell the module `mlp.0` of an export as `mlp.mlp.0`.
                let mut parts: Vec<_> = module.split('.').collect();
                parts.dedup();
                found = all.iter().filter(|site| site.module() == parts.join(".")).collect();
            }
            let Some(first) = found.first() else {
                bail!("the adapter is for {module:?}, which this model lacks: {}", sites::candidates(original));
            };
            if let Some(other) = found.iter().find(|site| site.module() != first.module()) {
                bail!("the adapter's {module:?} could mean {:?} or {:?}", first.module(), other.module());
            }
            for site in found {
                let ([outputs, inputs], expected) = (site.sizes(), [layer.up.shape()[0], layer.down.shape()[1]]);
                ensure!(
                    [outputs, inputs] == expected,
                    "the adapter's {module:?} maps {} values to {}, but this model's maps {inputs} to {outputs}",
                    expected[1],
                    expected[0]
                );
                if let Some((_, other, _)) = placed.insert(site.instruction, (site.clone(), &**module, layer)) {
                    bail!("the adapter's {other:?} and {module:?} both mean {:?}", site.module());
                }
            }
        }
        Ok((program, placed))
    }
}

/// `A` and `B` with the weight's axes in place of their long ones, and the type to compute in.
fn factors(asm: &mut Assembler, site: &Site, [down, up]: [Value; 2], dtype: DType) -> Result<([Value; 2], DType)> {
    let rank = asm.type_of(down).size(0).as_size().expect("a layer's sizes are fixed");
    let down = asm.reshape(down, [&[rank], &site.shape[site.summed.clone()]].concat())?;
    let up = asm.reshape(up, [&site.shape[site.kept.clone()], &[rank]].concat())?;
    let wide = if dtype == DType::F64 { DType::F64 } else { DType::F32 };
    Ok(([asm.cast(down, wide)?, asm.cast(up, wide)?], wide))
}

/// The labels of `A` and `B`, and that of the rank.
fn factor_labels(program: &Program, site: &Site) -> ([Vec<u8>; 2], u8) {
    let [weight, other, _] = sites::labels(program, site);
    let is_free = |label: &u8| !weight.contains(label) && !other.contains(label);
    let rank = (b'r'..=b'z').chain(0..=u8::MAX).find(is_free).expect("two operands have at most 64 axes");
    ([[&[rank], &weight[site.summed.clone()]].concat(), [&weight[site.kept.clone()], &[rank]].concat()], rank)
}

fn low_rank_product(
    asm: &mut Assembler,
    program: &Program,
    site: &Site,
    x: Value,
    banks: [Value; 2],
    scale: f64,
) -> Result<Value> {
    let dtype = asm.type_of(x).dtype;
    let ([down, up], wide) = factors(asm, site, banks, dtype)?;
    let ([_, x_labels, out], ([down_labels, up_labels], rank)) =
        (sites::labels(program, site), factor_labels(program, site));
    let narrow: Vec<_> = x_labels.iter().copied().filter(|label| out.contains(label)).chain([rank]).collect();
    let x = asm.cast(x, wide)?;
    let labels = Contraction { lhs: x_labels.to_vec(), rhs: down_labels, out: narrow.clone() };
    let hidden = asm.apply(Op::Contract(labels), &[x, down])?;
    // Scaled where there are the fewest values.
    let hidden = asm.with_scalar(BinaryFn::Mul, hidden, scale)?;
    let change =
        asm.apply(Op::Contract(Contraction { lhs: narrow, rhs: up_labels, out: out.to_vec() }), &[hidden, up])?;
    Ok(asm.cast(change, dtype)?)
}

fn is_rearranged(program: &Program, weight: Value) -> bool {
    let producer = program.producer(weight).filter(|producer| !producer.operands.is_empty());
    producer.is_some_and(|producer| producer.op.is_view() || is_rearranged(program, producer.operands[0]))
}

/// Which instructions stay, and which values are read, once the placed sites no longer read their weights.
fn still_used(program: &Program, placed: &BTreeMap<usize, Placed<'_>>) -> (Vec<bool>, Vec<bool>) {
    let (mut read, mut was_read) = (vec![false; program.value_count()], vec![false; program.value_count()]);
    program.instructions().iter().flat_map(|step| &step.operands).for_each(|value| was_read[value.index()] = true);
    program.outputs().iter().for_each(|output| read[output.value.index()] = true);
    let mut needed = vec![true; program.instructions().len()];
    for (index, instruction) in program.instructions().iter().enumerate().rev() {
        if let [result] = instruction.results[..] {
            needed[index] = read[result.index()] || !was_read[result.index()] || instruction.op.is_dynamic();
        }
        let replaced = placed.get(&index).map(|(site, ..)| site.side);
        for (side, operand) in instruction.operands.iter().enumerate() {
            read[operand.index()] |= needed[index] && replaced != Some(side);
        }
    }
    (needed, read)
}

/// Copies the computation of a value that depends on stored tensors alone.
fn copy_stored(asm: &mut Assembler, program: &Program, value: Value, module: &str) -> Result<Value> {
    if let Some(stored) = program.constant(value) {
        return Ok(asm.literal(stored.clone())?);
    }
    let Some(producer) = program.producer(value) else {
        bail!("cannot merge into {module:?}: its weight is not stored")
    };
    if let Op::CastLike { .. } = producer.op {
        let operand = copy_stored(asm, program, producer.operands[0], module)?;
        return Ok(asm.cast(operand, program.type_of(value).dtype)?);
    }
    let operands = producer.operands.iter().map(|&operand| copy_stored(asm, program, operand, module));
    let operands = operands.collect::<Result<Vec<_>>>()?;
    let position = producer.results.iter().position(|&result| result == value).expect("it produces the value");
    Ok(asm.push(producer.op.clone(), &operands)?[position])
}

fn merged_weight(program: &Program, site: &Site, weight: Value, layer: &Layer, scale: f64) -> Result<Constant> {
    let (mut asm, dtype) = (Assembler::new(), program.type_of(weight).dtype);
    let weight = copy_stored(&mut asm, program, weight, site.module())?;
    // As inputs, so that kernels multiply them and not the constant folder.
    let down = asm.input("down", Type::fixed(DType::F32, layer.down.shape()))?;
    let up = asm.input("up", Type::fixed(DType::F32, layer.up.shape()))?;
    let ([down, up], wide) = factors(&mut asm, site, [down, up], dtype)?;
    let ([down_labels, up_labels], _) = factor_labels(program, site);
    let labels = Contraction { lhs: up_labels, rhs: down_labels, out: sites::labels(program, site)[0].to_vec() };
    let change = asm.apply(Op::Contract(labels), &[up, down])?;
    let (change, weight) = (asm.with_scalar(BinaryFn::Mul, change, scale)?, asm.cast(weight, wide)?);
    let sum = asm.binary(BinaryFn::Add, weight, change)?;
    let sum = asm.cast(sum, dtype)?;
    asm.output("merged", sum)?;
    let session = Session::new(asm.finish(), Options::default().threads(1))?;
    Ok(session.run(&[("down", layer.down.view()?), ("up", layer.up.view()?)])?.remove(0).into())
}
