//! Recurrent layers: each step is a packed product for each gate, and a fused pass for each part of the state.

mod formula;

use axlane_contract::{Epilogue, Gemm, GemmShape, PackedWeights, Rhs, Strides, WeightSource, WeightType};
use axlane_elementwise::{Map, Operand};
use axlane_ir::{Cell, Constant, Op};
use axlane_profile::flops;
use smallvec::SmallVec;

use self::formula::{Formula, Pass, Settings, Source};
use super::packing::Weights;
use crate::{
    compile::{Graph, Node},
    error::{Explain, Result},
    plan::{Call, elements_mut},
};

pub(super) fn packed(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let Op::Recurrent { cell, activations, clip } = &instruction.op else { return None };
    let mut inputs = instruction.operands.clone();
    let matrix = graph.program.constant(inputs.remove(1)).filter(|_| graph.takes_f32(index))?;
    let (cell, weights) = (*cell, Weights::new(vec![matrix.clone()]));
    let settings =
        Settings { cell, activations: activations.clone(), clip: clip.0 as f32, has_peepholes: inputs.len() > 3 };
    let last = Pass::new(&settings, Formula::hidden)?;
    let first = match cell {
        Cell::Plain | Cell::GruResetAfter => None,
        _ => Some(Pass::new(&settings, Formula::interim)?),
    };
    Some(graph.fused(vec![index], inputs, move |planning| {
        planning.require_all_row_major()?;
        let (&[_, steps, batch, hidden], context) = (&planning.output().shape[..], planning.context()) else {
            unreachable!("the typing rule gives four axes")
        };
        let (gates, part) = (cell.gates(), batch * hidden);
        let packed = weights.packed(&context.packings, (cell, hidden), |matrices: &[Constant], _| {
            let pack = |gate| {
                let source = WeightSource::new(gate, WeightType::F32, hidden, Strides::col_major(hidden));
                PackedWeights::pack(context.isa, hidden, &[source], &context.pool).explain()
            };
            matrices[0].bytes().chunks(hidden * hidden * size_of::<f32>()).map(pack).collect::<Result<Vec<_>>>()
        })?;
        let shape = GemmShape::dense(batch, hidden, hidden);
        let gemm = Gemm::packed(shape, &packed.weights[0], planning.threads()).explain()?;
        let sizes = [batch, hidden, gates];
        let (first, last) =
            (first.as_ref().map(|pass| pass.plan(planning, sizes)).transpose()?, last.plan(planning, sizes)?);
        let (gemm_scratch, packed_bytes) = (gemm.scratch_len(), gates * packed.weights[0].size_in_bytes());

        let call = Call::infallible(&format!("recurrent_f32_{}", planning.isa()), move |io| {
            let [x, bias, start] = [0, 1, 2].map(|input| io.floats(input));
            let peepholes = if io.inputs.len() > 3 { io.floats(3) } else { &[] };
            let (scratch, rest) = io.scratch.split_at_mut(gemm_scratch);
            let (recalled, products) = rest.split_at_mut(part);
            let (all_h, all_c) = elements_mut::<f32>(io.outputs[0]).split_at_mut(steps * part);
            let (mut old, mut all_c) = (start.split_at(part), all_c.chunks_exact_mut(part));
            for (x, h) in x.chunks_exact(gates * part).zip(all_h.chunks_exact_mut(part)) {
                let mut project = |gate: usize, h: &[f32], products: &mut [f32]| {
                    let epilogue = Epilogue::new().bias(&bias[gate * hidden..][..hidden]);
                    let product = &mut products[gate * part..][..part];
                    gemm.run(io.pool, h, Rhs::Packed(&packed.weights[gate]), &epilogue, product, scratch);
                };
                let apply = |(map, sources): &(Map, Vec<Source>), products: &[f32], c: &[f32], out: &mut [f32]| {
                    let find = |source: &Source| match *source {
                        Source::Input(gate) => &x[gate * hidden..],
                        Source::Product(gate) => &products[gate * part..],
                        Source::Peephole(gate) => &peepholes[gate * hidden..],
                        Source::Old(0) => old.0,
                        Source::Old(_) => old.1,
                        Source::NewMemory => c,
                    };
                    let operands: SmallVec<[_; Map::MAX_INPUTS]> = sources.iter().map(find).map(Operand::F32).collect();
                    map.run(&operands, out, io.pool);
                };
                let (c, recalls) = (all_c.next().unwrap_or_default(), cell == Cell::Gru);
                (0..gates - usize::from(recalls)).for_each(|gate| project(gate, old.0, products));
                if let Some(first) = &first {
                    apply(first, products, &[], if recalls { &mut *recalled } else { &mut *c });
                }
                if recalls {
                    project(2, recalled, products);
                }
                apply(&last, products, c, h);
                old = (h, c);
            }
        });
        let flops = flops::linear(steps * batch, hidden, gates * hidden);
        Ok(call.scratch(gemm_scratch + (gates + 1) * part).packed(packed_bytes).flops(flops))
    }))
}
