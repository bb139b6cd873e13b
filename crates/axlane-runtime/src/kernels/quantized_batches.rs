//! Products of 8-bit integers whose right operand is computed or has batch axes, and so is packed in each run.

use std::sync::OnceLock;

use axlane_contract::{GemmShape, IntActivations, IntGemm, IntOutput, IntWeightSource, PackedIntWeights, Strides};
use axlane_ir::{Contraction, Op};
use axlane_profile::flops;
use axlane_threads::Pool;

use super::{contract::positions, quantized::byte_type};
use crate::{
    compile::{Graph, Node},
    error::Explain,
    plan::{Call, Dims, Layout, elements_mut, offset, pick},
};

/// The axes of one tensor: those of the batch, then those of a matrix's rows, then those of its columns.
struct Matrices([Dims; 3]);

impl Matrices {
    /// `None` unless the parts have each of `labels` once.
    fn new(labels: &[u8], parts: [&[u8]; 3]) -> Option<Self> {
        let [batch, rows, columns] = parts.map(|part| positions(part, labels));
        (parts.concat().len() == labels.len()).then_some(Self([batch?, rows?, columns?]))
    }

    fn order(&self) -> Dims {
        self.0.iter().flatten().copied().collect()
    }

    /// How far apart the matrices of `x` lie along each batch axis.
    fn batch_strides(&self, x: &Layout) -> Dims {
        pick(&x.broadcast_strides(self.order().len()), &self.0[0])
    }
}

pub(super) fn product(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let (Op::IntegerContract(labels), &[_, weights, lhs_zero, rhs_zero]) = (&instruction.op, &instruction.operands[..])
    else {
        return None;
    };
    let Contraction { lhs, rhs, out } = labels;
    let kept = |in_lhs, in_rhs| -> Vec<u8> {
        out.iter().copied().filter(|label| (lhs.contains(label), rhs.contains(label)) == (in_lhs, in_rhs)).collect()
    };
    let (batch, rows, columns) = (kept(true, true), kept(true, false), kept(false, true));
    let depth: Vec<_> = labels.summed().collect();
    let left = Matrices::new(lhs, [&batch, &rows, &depth])?;
    let right = Matrices::new(rhs, [&batch, &depth, &columns])?;
    let result = Matrices::new(out, [&batch, &rows, &columns])?;
    let is_single = |value| graph.type_of(value).element_count().is(1);
    let all_columns: Dims = right.0[0].iter().chain(&right.0[2]).copied().collect();
    let is_per_column = [&all_columns, &right.0[2]].iter().any(|axes| graph.varies_along(rhs_zero, weights, axes));
    if !is_single(lhs_zero) || !(is_single(rhs_zero) || is_per_column) {
        return None;
    }
    Some(graph.single(index, move |planning| {
        planning.require(0, &left.order())?;
        planning.require(1, &right.order())?;
        if planning.input(3).count() > 1 {
            planning.require(3, &right.order())?;
        }
        planning.write_in(&result.order());
        let (lhs, rhs, zeros, out) = (planning.input(0), planning.input(1), planning.input(3), planning.output());
        let (rows, columns, depth) = (out.count_on(&result.0[1]), out.count_on(&result.0[2]), lhs.count_on(&left.0[2]));
        let (batch, isa) = (pick(&out.shape, &result.0[0]), planning.isa());
        let strides = [left.batch_strides(lhs), right.batch_strides(rhs), right.batch_strides(zeros)];
        let zero_count = if zeros.count() > 1 { columns } else { 1 };
        let (lhs_element, element) = (byte_type(lhs.dtype), byte_type(rhs.dtype));
        let call = Call::new(&format!("batched_gemm_u8i8_{isa}"), move |io| {
            let [all_lhs, all_rhs, lhs_zero_point, rhs_zero_points] = io.operands();
            let products = elements_mut::<i32>(io.outputs[0]);
            if depth == 0 {
                products.fill(0);
                return Ok(());
            }
            let multiply = |number: usize, sums: &mut [i32], pool: &Pool| {
                let [lhs, rhs, zeros] = strides.each_ref().map(|strides| offset(number, &batch, strides));
                let (lhs, rhs, zeros) = (&all_lhs[lhs..], &all_rhs[rhs..], &rhs_zero_points[zeros..][..zero_count]);
                let source = IntWeightSource::new(rhs, element, columns, Strides::row_major(columns), zeros);
                let packed = PackedIntWeights::pack(isa, depth, &[source], pool).explain()?;
                // The way of multiplying, and so the scratch, depends on the weights' values.
                let gemm = IntGemm::new(GemmShape::dense(rows, columns, depth), &packed, pool.threads()).explain()?;
                let mut scratch = vec![0.0; gemm.scratch_len()];
                let activations = IntActivations::stored(lhs, lhs_element, lhs_zero_point[0]);
                gemm.run(pool, activations, &packed, IntOutput::I32(sums), &mut scratch);
                Ok(())
            };
            // Many products are shared out whole, and a few are each divided.
            let is_many = products.len() / (rows * columns) >= 2 * io.pool.threads();
            let (across, within) = if is_many { (io.pool, Pool::serial()) } else { (Pool::serial(), io.pool) };
            let failure = OnceLock::new();
            across.for_each_chunk(products, rows * columns, |number, sums| {
                if let Err(error) = multiply(number, sums, within) {
                    _ = failure.set(error);
                }
            });
            failure.into_inner().map_or(Ok(()), Err)
        });
        Ok(call.flops(flops::linear(out.count(), depth, 1)))
    }))
}
