//! The cross-entropy behind a projection, by stored weights that are packed once or quantised, or by any others.

use std::sync::Arc;

use axlane_attention::{
    ClassProduct, ClassWeights, CrossEntropy, CrossEntropySpec, EncodedRows, PackedClasses, WeightType,
};
use axlane_ir::{Constant, Op};
use axlane_profile::flops;

use super::{
    contract::weight_type,
    packing::{Packed, Weights},
};
use crate::{
    compile::{Graph, Node},
    error::{Explain, Result},
    plan::{Call, elements, elements_mut},
};

type Packing = Arc<Packed<(ClassProduct, [usize; 2], WeightType), PackedClasses>>;

/// The packings if there are any, or else the stored matrix if there is one, and otherwise `dense`.
fn class_weights<'a>(packings: &'a [Packing], stored: &'a [Constant], dense: &'a [f32]) -> Result<ClassWeights<'a>> {
    Ok(match packings {
        [logits, rest @ ..] => ClassWeights::Packed(&logits.weights, rest.first().map(|packed| &packed.weights)),
        [] if stored.is_empty() => ClassWeights::Dense(dense),
        [] => ClassWeights::Encoded(EncodedRows::new(stored).explain()?),
    })
}

pub(super) fn projected_cross_entropy(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let (instruction, program) = (graph.instruction(index), graph.program);
    let (Op::ProjectedCrossEntropy, &[hidden, weights, targets]) = (&instruction.op, &instruction.operands[..]) else {
        return None;
    };
    if !graph.takes_f32(index) {
        return None;
    }
    let gradient = instruction.results[1];
    let with_gradient = graph.uses.is_returned(gradient) || !graph.uses.readers(gradient).is_empty();
    let products = &[ClassProduct::Logits, ClassProduct::Gradient][..=usize::from(with_gradient)];
    let stored = Weights::new(program.constant(weights).into_iter().cloned().collect());
    let inputs = [hidden, targets].into_iter().chain(stored.sources().is_empty().then_some(weights)).collect();
    Some(graph.fused(vec![index], inputs, move |planning| {
        planning.require_all_row_major()?;
        let ([rows, width], context) = ([0, 1].map(|axis| planning.input(0).shape[axis]), planning.context());
        let (matrices, mut packings) = (stored.sources().to_vec(), Vec::new());
        let classes = matrices.first().map_or_else(|| planning.input(2).shape[0], |matrix| matrix.shape()[0]);
        if let Some(element) = matrices.first().and_then(Constant::encoding).and_then(weight_type) {
            let (bytes, sizes) = (matrices[0].stored_bytes(), [classes, width]);
            for &product in products {
                packings.push(stored.packed(&context.packings, (product, sizes, element), |_, _| {
                    PackedClasses::pack(context.isa, bytes, element, sizes, product, &context.pool).explain()
                })?);
            }
        }
        let mut spec = CrossEntropySpec::new(rows, width, classes);
        (spec.with_gradient, spec.strassen) = (with_gradient, context.options.winograd);
        let plan = CrossEntropy::new(context.isa, spec, class_weights(&packings, &matrices, &[])?, planning.threads())
            .explain()?;
        let packed_bytes = packings.iter().map(|packed| packed.weights.size_in_bytes()).sum();
        let scratch_len = plan.scratch_len();
        let call = Call::new(&plan.kernel_name(), move |io| {
            let (hidden, targets) = (io.floats(0), elements(io.inputs[1]));
            let weights = class_weights(&packings, &matrices, io.inputs.get(2).map_or(&[], |bytes| elements(bytes)))?;
            let [loss, gradient] = io.outputs else { unreachable!("the operation has two results") };
            plan.run(io.pool, hidden, weights, targets, (elements_mut(loss), elements_mut(gradient)), io.scratch)
                .explain()
        });
        Ok(call
            .scratch(scratch_len)
            .packed(packed_bytes)
            .flops(products.len() as u64 * flops::linear(rows, width, classes)))
    }))
}
