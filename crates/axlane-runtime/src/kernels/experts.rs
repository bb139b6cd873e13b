//! Products in which each row picks its own stored matrix, as in a mixture of experts. Only picked ones are read.

use std::{slice, sync::Arc};

use axlane_contract::{
    BlockGemm, EncodedRows, Epilogue, Gemm, GemmShape, PackedBlocks, PackedWeights, Rhs, Strides, WeightSource,
};
use axlane_elementwise::Picks;
use axlane_ir::{Constant, DType, Op};
use axlane_profile::flops;
use axlane_simd::Isa;
use axlane_threads::Pool;
use once_cell::sync::OnceCell;

use super::contract::{positions, weight_type};
use crate::{
    compile::{Graph, Node},
    error::{Explain, Result},
    plan::{Call, elements, elements_mut},
};

/// A matrix, which is packed when a row first picks it.
struct Expert {
    matrix: Constant,
    floats: OnceCell<PackedWeights>,
    blocks: OnceCell<PackedBlocks>,
}

#[derive(Clone, Copy)]
struct Manner {
    isa: Isa,
    /// Whether the sum runs along the stored rows, as it does in all but a gradient.
    along_rows: bool,
    may_round: bool,
}

impl Expert {
    fn multiply(
        &self,
        manner: Manner,
        [rows, width, depth]: [usize; 3],
        x: &[f32],
        out: &mut [f32],
        pool: &Pool,
    ) -> Result<()> {
        let (Self { matrix, floats, blocks }, Manner { isa, along_rows, may_round }) = (self, manner);
        let (stored, threads, plain) =
            (EncodedRows::new(slice::from_ref(matrix)).explain()?, pool.threads(), Epilogue::new());
        let (shape, rounds) = (GemmShape::dense(rows, width, depth), may_round && matrix.allows_byte_activations());
        let (gemm, rhs) = match matrix.encoding().and_then(weight_type) {
            Some(element) if along_rows => {
                let source = WeightSource::new(matrix.stored_bytes(), element, width, Strides::col_major(depth));
                let pack = || PackedWeights::pack_releasing(isa, depth, &[source], pool, &|| matrix.release());
                let packed = floats.get_or_try_init(pack).explain()?;
                (Gemm::packed(shape, packed, threads), Rhs::Packed(packed))
            }
            None if along_rows && (rounds || rows <= BlockGemm::FEW_ROWS) && PackedBlocks::suit(stored) => {
                let pack = || PackedBlocks::pack(isa, stored, pool).inspect(|_| matrix.release());
                let packed = blocks.get_or_try_init(pack).explain()?;
                let gemm = if rounds { BlockGemm::in_bytes } else { BlockGemm::in_floats }(shape, packed, threads)
                    .explain()?;
                gemm.run(pool, x, packed, &plain, out, &mut vec![0.0; gemm.scratch_len()]);
                return Ok(());
            }
            _ => (Gemm::encoded(isa, shape, stored, along_rows, threads), Rhs::Encoded(stored)),
        };
        let gemm = gemm.explain()?;
        gemm.run(pool, x, rhs, &plain, out, &mut vec![0.0; gemm.scratch_len()]);
        Ok(())
    }
}

/// `contract(x[picks..., depth], gather(stack of matrices, picks))`. The gather is dropped once nothing reads it.
pub(super) fn product(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let (instruction, program) = (graph.instruction(index), graph.program);
    let (Op::Contract(labels), true) = (&instruction.op, graph.takes_f32(index)) else { return None };
    let stack_of = |side: usize| {
        let gather = program.producer(instruction.operands[side]).filter(|gather| gather.op == Op::Gather(0))?;
        let &[stack, picks] = &gather.operands[..] else { return None };
        let reshape = program.producer(stack).filter(|reshape| matches!(reshape.op, Op::Reshape(_)))?;
        let concat = program.producer(reshape.operands[0]).filter(|concat| concat.op == Op::Concat(0))?;
        let sizes = graph.type_of(stack).shape().filter(|sizes| sizes.len() == 3 && !sizes.contains(&0))?;
        let matrix =
            |&part| program.constant(part).filter(|x| x.shape() == &sizes[1..] && x.encoding().is_some()).cloned();
        Some((side, picks, concat.operands.iter().map(matrix).collect::<Option<Vec<_>>>()?))
    };
    let (side, picks, matrices) = stack_of(1).or_else(|| stack_of(0))?;
    let (x, [own, other]) = (instruction.operands[1 - side], [side, 1 - side].map(|at| [&labels.lhs, &labels.rhs][at]));
    let (leading, &[rows, columns]) = own.split_last_chunk()?;
    let along_rows = labels.out.contains(&rows);
    let [depth, kept] = if along_rows { [columns, rows] } else { [rows, columns] };
    let order =
        |last: u8, within: &[u8]| positions(&[leading, &[last]].concat(), within).filter(|x| x.len() == within.len());
    let (x_order, out_order, pick_type) = (order(depth, other)?, order(kept, &labels.out)?, graph.type_of(picks));
    if pick_type.dtype != DType::I64
        || pick_type.sizes().zip(&x_order).any(|(size, &at)| size != graph.type_of(x).size(at))
    {
        return None;
    }
    let expert = |matrix| Expert { matrix, floats: OnceCell::new(), blocks: OnceCell::new() };
    let experts: Arc<[Expert]> = matrices.into_iter().map(expert).collect();
    Some(graph.fused(vec![index], vec![x, picks], move |planning| {
        planning.require(0, &x_order)?;
        planning.require_row_major(1)?;
        planning.write_in(&out_order);
        let (count, isa, experts) = (planning.input(1).count(), planning.isa(), experts.clone());
        let [depth, width] = [planning.input(0).count() / count, planning.output().count() / count];
        let may_round = planning.context().options.byte_activations && BlockGemm::has_bytes(isa);
        let manner = Manner { isa, along_rows, may_round };
        let call = Call::new(&format!("experts_f32_{isa}"), move |io| {
            let routed = |(row, &pick)| Picks::position(pick, 0, experts.len()).map(|expert| (expert, row));
            let routes = elements::<i64>(io.inputs[1]).iter().enumerate().map(routed);
            let mut routes = routes.collect::<std::result::Result<Vec<_>, _>>().explain()?;
            routes.sort_unstable();
            let (x, out) = (io.floats(0), elements_mut::<f32>(io.outputs[0]));
            let (taken, given) = io.scratch.split_at_mut(count * depth);
            for group in routes.chunk_by(|a, b| a.0 == b.0) {
                for (&(_, row), taken) in group.iter().zip(taken.chunks_exact_mut(depth)) {
                    taken.copy_from_slice(&x[row * depth..][..depth]);
                }
                experts[group[0].0].multiply(manner, [group.len(), width, depth], taken, given, io.pool)?;
                for (&(_, row), given) in group.iter().zip(given.chunks_exact(width)) {
                    out[row * width..][..width].copy_from_slice(given);
                }
            }
            Ok(())
        });
        Ok(call.scratch(count * (depth + width)).flops(flops::linear(count, depth, width)))
    }))
}
