//! Products by block-quantised matrices.

use axlane_contract::{BlockGemm, EncodedRows, Gemm, GemmShape, PackedBlocks, Rhs, Strides};
use axlane_ir::Constant;
use axlane_profile::flops;

use super::{
    contract::{Finish, StoredProduct, follow},
    packing::Weights,
};
use crate::{
    compile::{Graph, Node},
    error::Explain,
    plan::{Call, elements_mut},
};

/// From packed blocks where the sum runs along them: on bytes if all allow that, and in `f32` for a few rows. Otherwise in
/// `f32` from the stored rows, which training then shares with its backward products.
pub(super) fn product(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let found = StoredProduct::find(graph, index).filter(|found| found.encoding.is_quantized());
    let StoredProduct { lhs, form, matrices, encoding } = found?;
    let may_round = matrices.iter().all(Constant::allows_byte_activations);
    let (chain, mut inputs) = (follow(graph, index, form.out_columns()), vec![lhs]);
    let (finish, weights) = (Finish::new(&chain, &mut inputs), Weights::new(matrices));
    Some(graph.fused(chain.instructions, inputs, move |planning| {
        finish.arrange(planning, &form.out_order)?;
        if form.lhs_strides(planning).is_none_or(|strides| strides.col != 1) {
            planning.require(0, &form.lhs_order())?;
        }
        let ([rows, columns, depth], context) = (form.sizes(planning), planning.context());
        let row = form.lhs_strides(planning).expect("a dense copy has them").row;
        let shape = GemmShape::dense(rows, columns, depth).a_strides(Strides::row_major(row));
        let (stored, threads) = (EncodedRows::new(weights.sources()).explain()?, planning.threads());
        let rounds = may_round && context.options.byte_activations && BlockGemm::has_bytes(context.isa);
        let call = if (rounds || rows <= BlockGemm::FEW_ROWS) && !form.depth_first && PackedBlocks::suit(stored) {
            let packed = weights.packed(&context.packings, (encoding, depth), |_, _| {
                PackedBlocks::pack(context.isa, stored, &context.pool).explain()
            })?;
            let plan = if rounds { BlockGemm::in_bytes } else { BlockGemm::in_floats };
            let gemm = plan(shape, &packed.weights, threads).explain()?;
            let (scratch_len, packed_bytes) = (gemm.scratch_len(), packed.weights.size_in_bytes());
            let call = Call::infallible(&gemm.kernel_name(), move |io| {
                let epilogue = finish.epilogue(&io, columns);
                gemm.run(io.pool, io.floats(0), &packed.weights, &epilogue, elements_mut(io.outputs[0]), io.scratch);
            });
            call.scratch(scratch_len).packed(packed_bytes)
        } else {
            let gemm = Gemm::encoded(context.isa, shape, stored, !form.depth_first, threads).explain()?;
            let (scratch_len, matrices) = (gemm.scratch_len(), weights.sources().to_vec());
            let call = Call::new(&gemm.kernel_name(), move |io| {
                let (epilogue, stored) = (finish.epilogue(&io, columns), EncodedRows::new(&matrices).explain()?);
                gemm.run(
                    io.pool,
                    io.floats(0),
                    Rhs::Encoded(stored),
                    &epilogue,
                    elements_mut(io.outputs[0]),
                    io.scratch,
                );
                Ok(())
            });
            call.scratch(scratch_len)
        };
        Ok(call.flops(flops::linear(rows, depth, columns)))
    }))
}
