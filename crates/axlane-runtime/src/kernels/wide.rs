//! Chains of elementwise steps on `i32`, `i64`, `u64` and `f64`, which no `f32` map can hold.
//!
//! The loops are plain, and the compiler turns them into vector code at each level.

use axlane_elementwise::{Pipeline, Step, StepFn};
use axlane_ir::{BinaryFn, DType, Error, Op, UnaryFn, Value};
use axlane_simd::{Isa, Simd, SimdOp};
use bytemuck::Pod;

use super::map::gather_chain;
use crate::{
    compile::{Graph, Node},
    error::Explain,
    plan::{Call, Dims, elements, elements_mut, pick},
};

pub(crate) fn wide_chain(graph: &Graph<'_>, root: usize) -> Option<Node> {
    step_of(graph, root)?;
    let instructions = gather_chain(graph, root, &|index| step_of(graph, index).is_some());
    let results: Vec<_> = instructions.iter().map(|&index| graph.instruction(index).results[0]).collect();
    let operands = instructions.iter().flat_map(|&index| &graph.instruction(index).operands);
    let mut inputs: Vec<Value> = operands.copied().filter(|operand| !results.contains(operand)).collect();
    inputs.sort_unstable();
    inputs.dedup();
    let step = |&index: &usize| {
        let instruction = graph.instruction(index);
        let slot = |at: usize| {
            inputs.iter().chain(&results).position(|&x| x == instruction.operands[at % instruction.operands.len()])
        };
        let size = graph.type_of(instruction.results[0]).dtype.size();
        Some(Step { run: step_of(graph, index)?, operands: [slot(0)?, slot(1)?, slot(2)?], size })
    };
    let steps: Vec<_> = instructions.iter().map(step).collect::<Option<_>>()?;
    let divides = |op: &&Op| matches!(op, Op::Binary(BinaryFn::Div | BinaryFn::Rem | BinaryFn::Mod));
    let division = instructions.iter().map(|&index| &graph.instruction(index).op).find(divides).map_or("", Op::name);
    let name = if steps.len() == 1 { graph.instruction(root).op.name() } else { "chain" };
    let name = format!("{name}_{}", graph.type_of(*graph.instruction(root).operands.last()?).dtype);
    let division = division.to_owned();
    Some(graph.fused(instructions, inputs, move |planning| {
        let order = planning.write_like_inputs();
        let strides: Vec<Dims> = planning.inputs().map(|x| pick(&x.broadcast_strides(order.len()), &order)).collect();
        let inputs: Vec<_> =
            planning.inputs().map(|x| x.dtype.size()).zip(strides.iter().map(Dims::as_slice)).collect();
        let pipeline =
            Pipeline::new(&pick(&planning.output().shape, &order), &inputs, &steps, planning.isa()).explain()?;
        let (scratch_len, division) = (planning.threads() * pipeline.scratch_len(), division.clone());
        let call = Call::new(&format!("{name}_{}", planning.isa()), move |io| {
            match pipeline.run(io.inputs, io.outputs[0], io.scratch, io.pool) {
                true => Ok(()),
                false => Err(Error::new(format_args!("integer division by zero in {division}"))),
            }
        });
        Ok(call.scratch(scratch_len).flops((steps.len() * planning.output().count()) as u64))
    }))
}

struct Each<'a, A, B, C, O, F>(&'a [A], &'a [B], &'a [C], &'a mut [O], F);

impl<A: Copy, B: Copy, C: Copy, O, F: Fn(A, B, C) -> O> SimdOp for Each<'_, A, B, C, O, F> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let Self(a, b, c, out, function) = self;
        out.iter_mut().zip(a).zip(b).zip(c).for_each(|(((out, &a), &b), &c)| *out = function(a, b, c));
    }
}

fn each<A: Pod, B: Pod, C: Pod, O: Pod>(
    isa: Isa,
    [a, b, c]: [&[u8]; 3],
    out: &mut [u8],
    function: impl Fn(A, B, C) -> O,
) -> bool {
    isa.dispatch(Each(elements(a), elements(b), elements(c), elements_mut(out), function));
    true
}

/// Fails on a divisor of zero. No level divides integers in vectors.
fn divide<T: Pod + Default + PartialEq>([a, b, _]: [&[u8]; 3], out: &mut [u8], function: impl Fn(T, T) -> T) -> bool {
    let pairs = elements::<T>(a).iter().zip(elements::<T>(b));
    elements_mut(out)
        .iter_mut()
        .zip(pairs)
        .all(|(out, (&a, &b))| (b != T::default()).then(|| *out = function(a, b)).is_some())
}

macro_rules! step {
    ($t:ty, |$a:ident, $b:pat_param| $result:expr) => {
        |isa, operands, out| each(isa, operands, out, |$a: $t, $b: $t, _: $t| $result)
    };
}

macro_rules! integer_steps {
    ($t:ty, $op:expr) => {
        Some(match $op {
            Op::Unary(UnaryFn::Neg) => step!($t, |a, _| a.wrapping_neg()),
            Op::Unary(UnaryFn::Not) => step!($t, |a, _| !a),
            Op::Binary(BinaryFn::Add) => step!($t, |a, b| a.wrapping_add(b)),
            Op::Binary(BinaryFn::Sub) => step!($t, |a, b| a.wrapping_sub(b)),
            Op::Binary(BinaryFn::Mul) => step!($t, |a, b| a.wrapping_mul(b)),
            Op::Binary(BinaryFn::Min) => step!($t, |a, b| a.min(b)),
            Op::Binary(BinaryFn::Max) => step!($t, |a, b| a.max(b)),
            Op::Binary(BinaryFn::And) => step!($t, |a, b| a & b),
            Op::Binary(BinaryFn::Or) => step!($t, |a, b| a | b),
            Op::Binary(BinaryFn::Xor) => step!($t, |a, b| a ^ b),
            Op::Binary(BinaryFn::Equal) => step!($t, |a, b| u8::from(a == b)),
            Op::Binary(BinaryFn::Less) => step!($t, |a, b| u8::from(a < b)),
            Op::Binary(BinaryFn::LessEqual) => step!($t, |a, b| u8::from(a <= b)),
            Op::Binary(BinaryFn::ShiftRight) => step!($t, |a, b| a.unbounded_shr((b as u64).min(64) as u32)),
            Op::Binary(BinaryFn::Div) => |_, operands, out| divide(operands, out, <$t>::wrapping_div),
            Op::Binary(BinaryFn::Rem) => |_, operands, out| divide(operands, out, <$t>::wrapping_rem),
            Op::Binary(BinaryFn::Mod) => |_, operands, out| {
                divide(operands, out, |a: $t, b| {
                    let rest = a.wrapping_rem(b);
                    if rest != 0 && (rest > 0) != (b > 0) { rest.wrapping_add(b) } else { rest }
                })
            },
            _ => return None,
        })
    };
}

fn float_step(op: &Op) -> Option<StepFn> {
    Some(match op {
        Op::Unary(UnaryFn::Neg) => step!(f64, |a, _| -a),
        Op::Unary(UnaryFn::Sqrt) => step!(f64, |a, _| a.sqrt()),
        Op::Unary(UnaryFn::Floor) => step!(f64, |a, _| a.floor()),
        Op::Unary(UnaryFn::Ceil) => step!(f64, |a, _| a.ceil()),
        Op::Binary(BinaryFn::Add) => step!(f64, |a, b| a + b),
        Op::Binary(BinaryFn::Sub) => step!(f64, |a, b| a - b),
        Op::Binary(BinaryFn::Mul) => step!(f64, |a, b| a * b),
        Op::Binary(BinaryFn::Div) => step!(f64, |a, b| a / b),
        Op::Binary(BinaryFn::Min) => step!(f64, |a, b| if b < a || b.is_nan() { b } else { a }),
        Op::Binary(BinaryFn::Max) => step!(f64, |a, b| if b > a || b.is_nan() { b } else { a }),
        Op::Binary(BinaryFn::Equal) => step!(f64, |a, b| u8::from(a == b)),
        Op::Binary(BinaryFn::Less) => step!(f64, |a, b| u8::from(a < b)),
        Op::Binary(BinaryFn::LessEqual) => step!(f64, |a, b| u8::from(a <= b)),
        _ => return None,
    })
}

fn cast_step(from: DType, to: DType) -> Option<StepFn> {
    use DType::{Bool, F32, F64, I32, I64, U64};
    Some(match (from, to) {
        (I32, I64 | U64) => step!(i32, |a, _| i64::from(a)),
        (I32, F64) => step!(i32, |a, _| f64::from(a)),
        (I32, Bool) => step!(i32, |a, _| u8::from(a != 0)),
        (I64 | U64, I32) => step!(i64, |a, _| a as i32),
        (I64 | U64, I64 | U64) => step!(i64, |a, _| a),
        (I64 | U64, Bool) => step!(i64, |a, _| u8::from(a != 0)),
        (I64, F64) => step!(i64, |a, _| a as f64),
        (F64, F32) => step!(f64, |a, _| a as f32),
        (F64, I32) => step!(f64, |a, _| a as i32),
        (F64, I64) => step!(f64, |a, _| a as i64),
        (F32, F64) => step!(f32, |a, _| f64::from(a)),
        (Bool, I32) => step!(u8, |a, _| i32::from(a != 0)),
        (Bool, I64 | U64) => step!(u8, |a, _| i64::from(a != 0)),
        _ => return None,
    })
}

fn step_of(graph: &Graph<'_>, index: usize) -> Option<StepFn> {
    let instruction = graph.instruction(index);
    let dtype = graph.type_of(*instruction.operands.last().filter(|_| graph.is_free(index))?).dtype;
    match (&instruction.op, dtype) {
        (&Op::Cast(to), _) => cast_step(dtype, to),
        (Op::Select, DType::I32) => Some(|isa, operands, out| {
            each(isa, operands, out, |holds: u8, a: u32, b: u32| if holds != 0 { a } else { b })
        }),
        (Op::Select, DType::I64 | DType::U64 | DType::F64) => Some(|isa, operands, out| {
            each(isa, operands, out, |holds: u8, a: u64, b: u64| if holds != 0 { a } else { b })
        }),
        (op, DType::I32) => integer_steps!(i32, op),
        (op, DType::I64) => integer_steps!(i64, op),
        (op, DType::U64) => integer_steps!(u64, op),
        (op, DType::F64) => float_step(op),
        _ => None,
    }
}
