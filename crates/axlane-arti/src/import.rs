//! A document as a program with one composite for each atom.

use std::{collections::HashMap, sync::Arc};

use axlane_ir::{Assembler, Axis, BindingKind, Composite, Constant, DType, Dim, Op, Program, Type, Value};

use crate::{
    Result,
    atom::Kind,
    body,
    document::{Document, Instruction},
    notes,
    types::{Element, Size, TensorType},
};

pub(crate) fn program(document: &Document, banks: &[(String, Constant)]) -> Result<Program> {
    let with = |floating| Importer::default().program(document, banks, floating);
    // `floating` is declared as f32, unless a stored tensor or an atom's other operands rule that out.
    with(DType::F32)
        .or_else(|error| [DType::F64, DType::F16, DType::BF16].into_iter().find_map(|ty| with(ty).ok()).ok_or(error))
}

#[derive(Default)]
struct Importer<'a> {
    asm: Assembler,
    slots: HashMap<&'a str, (Value, &'a TensorType)>,
    /// A symbol that a window defines is an expression in the bindings' symbols, so planning need not wait for it.
    symbols: HashMap<&'a str, Dim>,
}

impl<'a> Importer<'a> {
    fn program(mut self, document: &'a Document, banks: &[(String, Constant)], floating: DType) -> Result<Program> {
        *self.asm.metadata_mut() = notes::of_document(document);
        let banks: HashMap<_, _> = banks.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
        let stored = |name: &str| banks.get(name).copied().cloned();
        for binding in &document.bindings {
            for (_, size) in &binding.ty.axes {
                if let Size::Symbol(symbol) = size {
                    self.symbols.insert(symbol, Dim::symbol(symbol));
                }
            }
            let kind =
                if binding.bank.is_some() { BindingKind::Bank(stored(&binding.name)) } else { BindingKind::Input };
            let ty = Type::new(binding.ty.element.0.unwrap_or(floating), self.axes(&binding.ty));
            let value = self.asm.binding(&binding.name, ty, kind, notes::of_binding(binding))?;
            self.slots.insert(&binding.name, (value, &binding.ty));
        }
        for instruction in &document.instructions {
            let origin = Arc::new(notes::of_instruction(instruction));
            self.asm.set_origin(Some(origin.clone()));
            self.instruction(instruction).map_err(|error| error.at(origin))?;
        }
        for (position, slot) in document.outputs.iter().enumerate() {
            self.asm.output(&format!("output_{position}"), self.slots[slot.as_str()].0)?;
        }
        Ok(self.asm.finish())
    }

    fn axes(&self, ty: &TensorType) -> Vec<Axis> {
        let dim = |size: &Size| match size {
            Size::Fixed(size) => Dim::fixed(*size),
            Size::Symbol(name) => self.symbols.get(name.as_str()).cloned().unwrap_or_else(|| Dim::symbol(name)),
        };
        ty.axes.iter().map(|(name, size)| Axis::named(name, dim(size))).collect()
    }

    fn instruction(&mut self, Instruction { atom, operands, slot, ty, .. }: &'a Instruction) -> Result<()> {
        let (values, declared): (Vec<_>, Vec<_>) = operands.iter().map(|slot| self.slots[slot.as_str()]).unzip();
        let types: Vec<_> = values.iter().map(|&value| self.asm.type_of(value)).collect();
        if atom.kind == Kind::Window {
            let axis = declared[0].position(atom.axis("axis")?)?;
            if let Size::Symbol(symbol) = &ty.axes[axis].1 {
                let positions = body::window(atom)?.positions(types[0].size(axis));
                self.symbols.entry(symbol).or_insert(positions);
            }
        }
        let generic = declared.iter().any(|ty| ty.element == Element::FLOATING);
        let body = Arc::new(body::of(atom, &types, &declared, &self.axes(ty), generic)?);
        let composite = Composite { name: atom.kind.reference().into(), attributes: atom.attributes.clone(), body };
        let value = self.asm.apply(Op::Composite(composite.into()), &values)?;
        self.slots.insert(slot, (value, ty));
        self.asm.name(value, slot)
    }
}
