//! Kernels that take whole row-major tensors: the portable ones, and users' own.

use std::sync::Arc;

use axlane_ir::{Error, Op, PAGE};
use axlane_tensor::{TensorView, TensorViewMut};
use smallvec::SmallVec;

use crate::{
    KernelCall,
    compile::{Graph, Node},
    error::{Explain, Result},
    plan::{Call, Layout, Planning},
    registry::{DenseKernel, Kernels},
};

pub(crate) fn portable(graph: &Graph<'_>, index: usize) -> Node {
    let evaluate: DenseKernel = Arc::new(|call| Ok(axlane_eval::evaluate_into(call.op, call.inputs, call.outputs)?));
    graph.single(index, move |planning| {
        if let Op::Custom(custom) = planning.op {
            return Err(Error::new(format_args!("no kernel is registered for {:?} on these operands", custom.name)));
        }
        let mut call = dense_call(planning, &evaluate)?.portable();
        if let Op::Gather(_) = planning.op {
            call.moved_bytes = Some(2 * planning.output().span_bytes());
        }
        Ok(call.flops(own_flops(planning)))
    })
}

pub(crate) fn user(graph: &Graph<'_>, index: usize, registry: &Kernels) -> Option<Node> {
    let instruction = graph.instruction(index);
    let dtype = instruction.operands.first().map(|&first| graph.type_of(first).dtype);
    let kernel = registry.user_kernel(&instruction.op, dtype)?.clone();
    Some(graph.single(index, move |planning| {
        let mut call = dense_call(planning, &kernel.run)?.flops(own_flops(planning));
        call.name = format!("{}::{}", kernel.library, base_name(planning));
        Ok(call)
    }))
}

fn base_name(planning: &Planning<'_, '_>) -> String {
    format!("{}_{}", planning.op.name(), planning.inputs().next().unwrap_or(planning.output()).dtype)
}

fn dense_call(planning: &mut Planning<'_, '_>, kernel: &DenseKernel) -> Result<Call> {
    planning.require_all_row_major()?;
    let (op, isa, kernel) = (planning.op.clone(), planning.isa(), kernel.clone());
    let (operands, results): (Vec<_>, _) = (planning.inputs().cloned().collect(), planning.outputs.clone());
    Ok(Call::new(&base_name(planning), move |io| {
        let inputs = operands.iter().zip(io.inputs).map(|(x, bytes)| TensorView::new(x.dtype, &x.shape, bytes));
        let outputs =
            results.iter().zip(io.outputs.iter_mut()).map(|(y, bytes)| TensorViewMut::new(y.dtype, &y.shape, bytes));
        let inputs: SmallVec<[_; 4]> = inputs.collect::<std::result::Result<_, _>>()?;
        let mut outputs: SmallVec<[_; 2]> = outputs.collect::<std::result::Result<_, _>>()?;
        kernel(KernelCall { op: &op, inputs: &inputs, outputs: &mut outputs, isa, pool: io.pool }).explain()
    }))
}

fn own_flops(planning: &Planning<'_, '_>) -> u64 {
    flops(planning.op, false, &planning.inputs().collect::<Vec<_>>(), planning.output())
}

pub(crate) fn flops(op: &Op, is_paged: bool, operands: &[&Layout], result: &Layout) -> u64 {
    let size = |operand: usize, axis: usize| operands[operand].shape[axis];
    let attention =
        |keys| axlane_profile::flops::attention(size(0, 0) * size(0, 1), size(0, 2), keys, size(0, 3), size(2, 3));
    let per_result = match op {
        Op::Contract(labels) | Op::IntegerContract(labels) => {
            let summed = labels.lhs.iter().zip(&operands[0].shape).filter(|(label, _)| !labels.out.contains(label));
            2 * summed.map(|(_, size)| size).product::<usize>()
        }
        Op::Conv { .. } => 2 * operands[1].shape[1..].iter().product::<usize>(),
        Op::Attention { .. } => return attention(if is_paged { size(3, 1) * PAGE } else { size(1, 2) }),
        Op::AttentionBackward { .. } => return 2 * attention(size(1, 2)),
        Op::ProjectedCrossEntropy => 4 * operands[1].count(),
        Op::Unary(_) | Op::Binary(_) => 1,
        _ => 0,
    };
    (result.count() as u64).saturating_mul(per_result as u64)
}
