//! Products of 8-bit integers, with their rescaling fused.

use axlane_contract::{
    ByteType, GemmShape, IntActivations, IntGemm, IntWeightSource, PackedIntWeights, quantize_dynamic,
};
use axlane_ir::{DType, Op, Value};
use axlane_profile::flops;

use super::{contract::MatrixForm, packing::Weights, requantize::IntFinish};
use crate::{
    compile::{Graph, Node},
    error::Explain,
    plan::Call,
};

pub(super) fn byte_type(dtype: DType) -> ByteType {
    if dtype == DType::I8 { ByteType::I8 } else { ByteType::U8 }
}

pub(super) fn dynamic_quantize(graph: &Graph<'_>, index: usize) -> Option<Node> {
    (graph.instruction(index).op == Op::DynamicQuantize).then(|| {
        graph.single(index, |planning| {
            planning.require_row_major(0)?;
            let isa = planning.isa();
            let call = Call::infallible(&format!("dynamic_quantize_f32_{isa}"), move |io| {
                let (x, [codes, scale, zero_point]) = (io.floats(0), io.outputs) else {
                    unreachable!("it has three results")
                };
                let found = quantize_dynamic(isa, io.pool, x, codes);
                scale.copy_from_slice(&found.scale.to_le_bytes());
                zero_point[0] = found.zero_point;
            });
            Ok(call.flops(4 * planning.output().count() as u64))
        })
    })
}

pub(super) fn packed(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let (Op::IntegerContract(labels), &[lhs, rhs, lhs_zero, rhs_zero]) = (&instruction.op, &instruction.operands[..])
    else {
        return None;
    };
    let form = MatrixForm::new(labels)?;
    let is_single = |value: Value| graph.type_of(value).element_count().is(1);
    let rhs_columns: Vec<_> = (0..labels.rhs.len()).filter(|&axis| labels.out.contains(&labels.rhs[axis])).collect();
    let (matrix, zero_points) = (graph.program.constant(rhs)?, graph.program.constant(rhs_zero)?.clone());
    if matrix.element_count() == 0
        || !is_single(lhs_zero)
        || !(is_single(rhs_zero) || graph.varies_along(rhs_zero, rhs, &rhs_columns))
    {
        return None;
    }

    let columns = rhs_columns.iter().map(|&axis| matrix.shape()[axis]).product();
    let (mut instructions, mut inputs, weights) =
        (vec![index], vec![lhs, lhs_zero], Weights::new(vec![matrix.clone()]));
    let finish = IntFinish::follow(graph, &mut instructions, &mut inputs, (form.out_columns(), columns), None);
    let element = byte_type(matrix.dtype());
    let zero_points = zero_points.resident().ok()?;
    Some(graph.fused(instructions, inputs, move |planning| {
        finish.arrange(planning, &form.out_order)?;
        planning.require(0, &form.lhs_order())?;
        let ([rows, columns, depth], context) = (form.sizes(planning), planning.context());
        let strides = form.rhs_strides(depth, columns);
        let packed = weights.packed(&context.packings, (depth, strides, zero_points.clone()), |matrices, _| {
            let source = IntWeightSource::new(matrices[0].bytes(), element, columns, strides, zero_points.bytes());
            PackedIntWeights::pack(context.isa, depth, &[source], &context.pool).explain()
        })?;
        let gemm =
            IntGemm::new(GemmShape::dense(rows, columns, depth), &packed.weights, planning.threads()).explain()?;
        let (scratch_len, packed_bytes) = (gemm.scratch_len(), packed.weights.size_in_bytes());
        let (lhs_element, finish) = (byte_type(planning.input(0).dtype), finish.clone());
        let call = Call::infallible(&gemm.kernel_name(), move |mut io| {
            let [codes, zero_point] = io.operands();
            let activations = IntActivations::stored(codes, lhs_element, zero_point[0]);
            let output = finish.output(&mut io, columns);
            gemm.run(io.pool, activations, &packed.weights, output, io.scratch);
        });
        Ok(call.scratch(scratch_len).packed(packed_bytes).flops(flops::linear(rows, depth, columns)))
    }))
}
