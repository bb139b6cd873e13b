//! Products of 8-bit integers, with their rescaling fused.

use axlane_contract::{
    ByteType, GemmShape, IntActivations, IntGemm, IntOutput, IntWeightSource, PackedIntWeights, quantize_dynamic,
};
use axlane_ir::{DType, Op, Value};
use axlane_profile::flops;

use super::{
    contract::{Finish, MatrixForm},
    packing::Weights,
};
use crate::{
    compile::{Chain, ChainRules, Graph, Node},
    error::Explain,
    plan::{Call, elements, elements_mut},
};

pub(super) fn byte_type(dtype: DType) -> ByteType {
    if dtype == DType::I8 { ByteType::I8 } else { ByteType::U8 }
}

pub(super) fn activations(element: ByteType, bytes: &[u8], zero_point: u8) -> IntActivations<'_> {
    match element {
        ByteType::I8 => IntActivations::i8(elements(bytes), zero_point as i8),
        ByteType::U8 => IntActivations::u8(bytes, zero_point),
    }
}

pub(super) fn dynamic_quantize(graph: &Graph<'_>, index: usize) -> Option<Node> {
    (graph.instruction(index).op == Op::DynamicQuantize).then(|| {
        graph.single(index, |planning| {
            planning.require_row_major(0)?;
            let isa = planning.isa();
            let call = Call::infallible(&format!("dynamic_quantize_f32_{isa}"), move |io| {
                let found = quantize_dynamic(isa, io.pool, io.floats(0), io.outputs[0]);
                io.outputs[1].copy_from_slice(&found.scale.to_le_bytes());
                io.outputs[2][0] = found.zero_point;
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

    let sums = instruction.results[0];
    let to_float = graph
        .uses
        .only_reader(sums)
        .filter(|&next| graph.is_free(next) && graph.instruction(next).op == Op::Cast(DType::F32));
    let accepts_scale = |scale: Value| is_single(scale) || graph.varies_along(scale, sums, form.out_columns());
    let rules = ChainRules { channels: form.out_columns(), accepts_scale: &accepts_scale, accepts_multiplier: true };
    let chain = match to_float {
        Some(cast) => Chain::follow(graph, vec![index, cast], &rules),
        None => Chain { instructions: vec![index], ..Chain::default() },
    };
    let mut inputs = vec![lhs, lhs_zero];
    let (finish, weights) = (Finish::new(&chain, &mut inputs), Weights::new(vec![matrix.clone()]));
    let element = byte_type(matrix.dtype());
    let zero_points = zero_points.resident().ok()?;
    Some(graph.fused(chain.instructions, inputs, move |planning| {
        finish.arrange(planning, &form.out_order)?;
        planning.require(0, &form.lhs_order())?;
        if let Some(scale) = finish.scale.filter(|&scale| planning.input(scale).count() > 1) {
            planning.require(scale, &form.out_order)?;
        }
        let ([rows, columns, depth], context) = (form.sizes(planning), planning.context());
        let strides = form.rhs_strides(depth, columns);
        let packed = weights.packed(&context.packings, (depth, strides, zero_points.clone()), |matrices, _| {
            let source = IntWeightSource::new(matrices[0].bytes(), element, columns, strides, zero_points.bytes());
            PackedIntWeights::pack(context.isa, depth, &[source], &context.pool).explain()
        })?;
        let gemm =
            IntGemm::new(GemmShape::dense(rows, columns, depth), &packed.weights, planning.threads()).explain()?;
        let (scratch_len, packed_bytes) = (gemm.scratch_len(), packed.weights.size_in_bytes());
        let lhs_element = byte_type(planning.input(0).dtype);
        let call = Call::infallible(&gemm.kernel_name(), move |io| {
            let activations = activations(lhs_element, io.inputs[0], io.inputs[1][0]);
            let (scales, epilogue) =
                (finish.scale.map_or(&[1.0][..], |scale| io.floats(scale)), finish.unscaled(&io, columns));
            let output = match to_float {
                Some(_) => IntOutput::F32 { out: elements_mut(io.outputs[0]), scales, epilogue },
                None => IntOutput::I32(elements_mut(io.outputs[0])),
            };
            gemm.run(io.pool, activations, &packed.weights, output, io.scratch);
        });
        Ok(call.scratch(scratch_len).packed(packed_bytes).flops(flops::linear(rows, depth, columns)))
    }))
}
