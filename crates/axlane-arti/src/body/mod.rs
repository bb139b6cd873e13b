//! What each atom computes, in the IR's own operations.
//!
//! An atom with a `floating` operand gets a *generic* body, which is right for whichever float types it is
//! [replayed](Program::with_float_types) with: it names no float type but through [`Op::CastLike`].

mod arithmetic;
mod indexing;
mod observation;
mod position;

use axlane_ir::{Assembler, Axis, BinaryFn, DType, Dim, Op, Program, Type, UnaryFn, Value};
pub(crate) use indexing::window;

use crate::{
    Result,
    atom::{Atom, Kind},
    types::TensorType,
};

/// The body of a well-typed atom whose operands have these types, in the IR and as declared.
pub(crate) fn of(
    atom: &Atom,
    types: &[&Type],
    declared: &[&TensorType],
    result: &[Axis],
    generic: bool,
) -> Result<Program> {
    let mut asm = Assembler::new();
    let declare = |(index, &ty): (usize, &&Type)| asm.input(&index.to_string(), ty.clone());
    let operands = types.iter().enumerate().map(declare).collect::<Result<Vec<_>>>()?;
    let mut body = Body { asm, atom, declared, result, generic };
    let value = body.compute(&operands)?;
    // Where the sizes only may agree, this is the check that they do.
    let value = body.asm.reshape(value, result.to_vec())?;
    body.asm.output("result", value)?;
    Ok(body.asm.finish())
}

struct Body<'a> {
    asm: Assembler,
    atom: &'a Atom,
    declared: &'a [&'a TensorType],
    result: &'a [Axis],
    generic: bool,
}

impl Body<'_> {
    fn compute(&mut self, operands: &[Value]) -> Result<Value> {
        let (x, y) = (operands[0], operands[1.min(operands.len() - 1)]);
        match self.atom.kind {
            Kind::Contract => self.accumulated(operands, &|body, wide| body.contract(wide[0], wide[1])),
            Kind::Scale => self.accumulated(operands, &|body, wide| body.scale(wide[0], wide[1])),
            Kind::Add => self.accumulated(operands, &|body, wide| body.add(wide[0], wide[1])),
            Kind::OrderedSum => self.accumulated(operands, &|body, wide| body.ordered_sum(wide[0])),
            Kind::Reduce => self.accumulated(operands, &|body, wide| body.reduce(wide[0])),
            Kind::Map1 | Kind::Map2 => self.accumulated(operands, &|body, wide| body.map(wide[0])),
            Kind::MaskedSoftmax => self.accumulated(&[x], &|body, wide| body.masked_softmax(wide[0], y)),
            // Never left out, since a floating operand may turn out to have another type.
            Kind::Cast => self.asm.apply(Op::Cast(self.atom.float_type()?.0.unwrap_or(DType::F32)), &[x]),
            Kind::Reshape => Ok(x),
            Kind::Permute => self.align(x, self.result),
            Kind::Broadcast => {
                let aligned = self.align(x, self.result)?;
                self.asm.broadcast(aligned, self.result.to_vec())
            }
            Kind::Slice => {
                let (axis, start) = (self.axis()?, self.atom.integer("start", 0)?.into());
                let (length, step) = (self.result[axis].size.clone(), self.atom.integer("step", 1)?);
                self.asm.apply(Op::Slice { axis, start, step: if length.is(1) { 1 } else { step }, length }, &[x])
            }
            Kind::Concat => self.asm.apply(Op::Concat(self.axis()?), operands),
            Kind::Select => {
                let mask = self.align(x, self.result)?;
                self.asm.select(mask, y, operands[2])
            }
            Kind::Window => self.window(x),
            Kind::Gather1 | Kind::Gather2 | Kind::Fold => self.gather(x, y),
            Kind::Scatter | Kind::Unfold => self.scatter(x, y, operands[2]),
            Kind::ScatterAdd => self.accumulated(&[x, operands[2]], &|body, wide| body.scatter(wide[0], y, wide[1])),
            Kind::Lookup => self.lookup(x, y),
            Kind::Segment => self.accumulated(&[x], &|body, wide| body.segment(wide[0], y, operands[2])),
            Kind::AxisIndex => self.asm.apply(Op::Iota(self.result[0].clone()), &[]),
            Kind::Compare => self.compare(x, y),
            Kind::Logic => self.asm.binary(BinaryFn::from_name(self.atom.mode()?).unwrap_or(BinaryFn::And), x, y),
            Kind::Not => self.asm.unary(UnaryFn::Not, x),
            Kind::Sinusoidal => self.sinusoidal(x),
            Kind::Relative => {
                let (c, d) = (self.align(x, self.result)?, self.align(y, self.result)?);
                self.asm.binary(BinaryFn::Sub, c, d)
            }
            Kind::Rotary => self.rotary(x, y),
            Kind::ObserveIdentity | Kind::ObserveAffine | Kind::ObserveFourier => self.observe(operands),
        }
    }

    /// The position of the attribute `axis` in the first operand.
    fn axis(&self) -> Result<usize> {
        self.declared[0].position(self.atom.axis("axis")?)
    }

    fn axes(&self, x: Value) -> Vec<Axis> {
        self.asm.type_of(x).axes.clone()
    }

    fn dtype(&self, x: Value) -> DType {
        self.asm.type_of(x).dtype
    }

    /// `x` in the element type of `like`.
    fn cast_like(&mut self, x: Value, like: Value) -> Result<Value> {
        match self.generic {
            true => self.asm.apply(Op::CastLike { widen: false }, &[x, like]),
            false => self.asm.cast(x, self.dtype(like)),
        }
    }

    /// `x` in `f32`, or in `f64` if it is that.
    fn widen(&mut self, x: Value) -> Result<Value> {
        match self.dtype(x) {
            _ if self.generic => self.asm.apply(Op::CastLike { widen: true }, &[x, x]),
            DType::F64 => Ok(x),
            _ => self.asm.cast(x, DType::F32),
        }
    }

    /// A scalar of the element type of `like`.
    fn number(&mut self, value: f64, like: Value) -> Result<Value> {
        if !self.generic {
            return self.asm.scalar(self.dtype(like), value);
        }
        let exact = self.asm.scalar(DType::F64, value)?;
        self.cast_like(exact, like)
    }

    /// `function(x, value)`.
    fn with_number(&mut self, function: BinaryFn, x: Value, value: f64) -> Result<Value> {
        let number = self.number(value, x)?;
        self.asm.binary(function, x, number)
    }

    /// `x` where `mask` holds, and `value` elsewhere.
    fn masked(&mut self, mask: Value, x: Value, value: f64) -> Result<Value> {
        let number = self.number(value, x)?;
        self.asm.select(mask, x, number)
    }

    /// Makes the body ill-typed unless the two have one element type. Nothing reads the result, so it never runs.
    fn same_dtype(&mut self, a: Value, b: Value) -> Result<()> {
        let (a, b) = (self.number(0.0, a)?, self.number(0.0, b)?);
        self.asm.binary(BinaryFn::Equal, a, b).map(drop)
    }

    /// Converts the operands to the atom's accumulation type, computes, and converts the result back.
    fn accumulated(
        &mut self,
        operands: &[Value],
        compute: &dyn Fn(&mut Self, &[Value]) -> Result<Value>,
    ) -> Result<Value> {
        if !self.atom.widens()? {
            return compute(self, operands);
        }
        if let (true, &[a, b]) = (self.generic, operands) {
            self.same_dtype(a, b)?;
        }
        let wide = operands.iter().map(|&x| self.widen(x)).collect::<Result<Vec<_>>>()?;
        let result = compute(self, &wide)?;
        self.cast_like(result, operands[0])
    }

    /// `x` with its axes in the order that `target` has them, and size 1 along the others. A scalar stays one.
    fn align(&mut self, x: Value, target: &[Axis]) -> Result<Value> {
        let axes = self.axes(x);
        if axes.is_empty() {
            return Ok(x);
        }
        let places: Vec<_> = target.iter().map(|wanted| axes.iter().position(|own| own.name == wanted.name)).collect();
        let ordered = self.asm.permute(x, &places.iter().flatten().copied().collect::<Vec<_>>())?;
        let size = |place: &Option<usize>| place.map_or(Dim::fixed(1), |at| axes[at].size.clone());
        self.asm.reshape(ordered, target.iter().zip(&places).map(|(axis, place)| axis.resized(size(place))))
    }

    /// The numbers 0, 1, ... below `count`, along one of `rank` axes.
    fn counting(&mut self, dtype: DType, count: i64, axis: usize, rank: usize) -> Result<Value> {
        let positions = self.asm.positions(count.into(), axis, rank)?;
        self.asm.cast(positions, dtype)
    }
}
