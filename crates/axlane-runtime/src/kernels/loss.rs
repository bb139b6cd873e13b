//! The cross-entropy behind a projection, by stored weights that are packed once or by any others.

use std::sync::Arc;

use axlane_contract::{ClassProduct, ClassWeights, CrossEntropy, CrossEntropySpec, PackedClasses};
use axlane_ir::{Constant, DType, Op};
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

type Packing = Arc<Packed<(ClassProduct, [usize; 2], DType), PackedClasses>>;

/// The packings if there are any, and otherwise `dense`.
fn class_weights<'a>(packings: &'a [Packing], dense: &'a [f32]) -> ClassWeights<'a> {
    let gradient = packings.get(1).map(|packed| &packed.weights);
    packings.first().map_or(ClassWeights::Dense(dense), |logits| ClassWeights::Packed(&logits.weights, gradient))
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
    let widened = program.producer(weights).filter(|cast| cast.op == Op::Cast(DType::F32));
    let stored = program.constant(widened.map_or(weights, |cast| cast.operands[0])).and_then(|stored| {
        Some((weight_type(stored.dtype())?, Constant::clone(stored), Weights::new(vec![stored.clone()])))
    });
    let inputs = [hidden, targets].into_iter().chain(stored.is_none().then_some(weights)).collect();
    Some(graph.fused(vec![index], inputs, move |planning| {
        planning.require_all_row_major()?;
        let ([rows, width], context) = ([0, 1].map(|axis| planning.input(0).shape[axis]), planning.context());
        let (classes, packings) = match &stored {
            None => (planning.input(2).shape[0], Vec::new()),
            Some((element, matrix, weights)) => {
                let sizes = [matrix.shape()[0], width];
                let pack = |&product| {
                    weights.packed(&context.packings, (product, sizes, matrix.dtype()), |_, _| {
                        PackedClasses::pack(context.isa, matrix.bytes(), *element, sizes, product, &context.pool)
                            .explain()
                    })
                };
                (sizes[0], products.iter().map(pack).collect::<Result<Vec<Packing>>>()?)
            }
        };
        let mut spec = CrossEntropySpec::new(rows, width, classes);
        (spec.with_gradient, spec.strassen) = (with_gradient, context.options.winograd);
        let plan = CrossEntropy::new(context.isa, spec, class_weights(&packings, &[]), planning.threads()).explain()?;
        let packed_bytes = packings.iter().map(|packed| packed.weights.size_in_bytes()).sum();
        let scratch_len = plan.scratch_len();
        let call = Call::new(&plan.kernel_name(), move |io| {
            let (hidden, targets) = (io.floats(0), elements(io.inputs[1]));
            let weights = class_weights(&packings, io.inputs.get(2).map_or(&[], |bytes| elements(bytes)));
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
