//! Products: by a stored matrix, which is packed once, and of any two tensors.

use std::slice;

use axlane_contract::{
    self as kernel, Epilogue, Gemm, GemmShape, PackedWeights, Rhs, Strides, WeightSource, WeightType,
};
use axlane_ir::{Constant, Contraction, Op, Value};
use axlane_profile::flops;
use axlane_simd::Activation;
use axlane_tensor::Encoding;

use super::packing::Weights;
use crate::{
    compile::{Chain, ChainRules, Graph, Node},
    error::{Explain, Result},
    plan::{Call, Dims, Io, Planning, elements_mut},
};

/// The axis that has each of `labels`, in a tensor whose own are `within`.
pub(super) fn positions(labels: &[u8], within: &[u8]) -> Option<Dims> {
    labels.iter().map(|label| within.iter().position(|other| other == label)).collect()
}

/// A contraction seen as `[rows, depth] x [depth, columns]`. Each field lists axes by position.
pub(super) struct MatrixForm {
    lhs_rows: Dims,
    /// In the order that the right operand has them.
    lhs_depth: Dims,
    /// The result's row axes, then its column axes.
    pub(super) out_order: Dims,
    /// Whether the right operand has its depth before its columns.
    pub(super) depth_first: bool,
}

impl MatrixForm {
    /// `None` if there are batch axes, or the right operand mixes depth and columns.
    pub(super) fn new(Contraction { lhs, rhs, out }: &Contraction) -> Option<Self> {
        let (columns, depth): (Vec<u8>, Vec<u8>) = rhs.iter().partition(|label| out.contains(label));
        let rows: Vec<u8> = out.iter().copied().filter(|label| !rhs.contains(label)).collect();
        let depth_first = rhs.starts_with(&depth);
        if columns.is_empty()
            || columns.iter().any(|label| lhs.contains(label))
            || !(depth_first || rhs.ends_with(&depth))
        {
            return None;
        }
        let out_order = positions(&[&rows[..], &columns].concat(), out)?;
        Some(Self { lhs_rows: positions(&rows, lhs)?, lhs_depth: positions(&depth, lhs)?, out_order, depth_first })
    }

    pub(super) fn out_columns(&self) -> &[usize] {
        &self.out_order[self.lhs_rows.len()..]
    }

    pub(super) fn lhs_order(&self) -> Dims {
        self.lhs_rows.iter().chain(&self.lhs_depth).copied().collect()
    }

    /// Rows, columns and depth.
    pub(super) fn sizes(&self, planning: &Planning<'_, '_>) -> [usize; 3] {
        let lhs = planning.input(0);
        [lhs.count_on(&self.lhs_rows), planning.output().count_on(self.out_columns()), lhs.count_on(&self.lhs_depth)]
    }

    /// The strides along depth and columns of a dense right operand.
    pub(super) fn rhs_strides(&self, depth: usize, columns: usize) -> Strides {
        if self.depth_first { Strides::row_major(columns) } else { Strides::col_major(depth) }
    }

    pub(super) fn lhs_strides(&self, planning: &Planning<'_, '_>) -> Option<Strides> {
        let lhs = planning.input(0);
        Some(Strides { row: lhs.merged_stride(&self.lhs_rows)?, col: lhs.merged_stride(&self.lhs_depth)? })
    }
}

/// Which of a node's inputs play which part in its epilogue.
#[derive(Clone, Copy)]
pub(super) struct Finish {
    pub(super) scale: Option<usize>,
    bias: Option<usize>,
    residual: Option<usize>,
    multiplier: Option<usize>,
    activation: Activation,
}

impl Finish {
    /// Appends the chain's operands to `inputs`.
    pub(super) fn new(chain: &Chain, inputs: &mut Vec<Value>) -> Self {
        let [scale, bias, residual, multiplier] =
            [chain.scale, chain.bias, chain.residual, chain.multiplier].map(|value| {
                inputs.push(value?);
                Some(inputs.len() - 1)
            });
        Self { scale, bias, residual, multiplier, activation: chain.activation }
    }

    /// Puts the output, and every operand that lines up with it, in `order`.
    pub(super) fn arrange(&self, planning: &mut Planning<'_, '_>, order: &[usize]) -> Result<()> {
        planning.write_in(order);
        [self.bias, self.residual, self.multiplier]
            .into_iter()
            .flatten()
            .try_for_each(|input| planning.require(input, order))
    }

    /// All but the scale.
    pub(super) fn unscaled<'b>(&self, io: &Io<'_, 'b>, columns: usize) -> Epilogue<'b> {
        let epilogue = Epilogue::new().activation(self.activation);
        let epilogue = self.bias.map_or(epilogue, |input| epilogue.bias(io.floats(input)));
        let epilogue = self.residual.map_or(epilogue, |input| epilogue.residual(io.floats(input), columns));
        self.multiplier.map_or(epilogue, |input| epilogue.multiplier(io.floats(input), columns))
    }

    pub(super) fn epilogue<'b>(&self, io: &Io<'_, 'b>, columns: usize) -> Epilogue<'b> {
        self.unscaled(io, columns).alpha(self.scale.map_or(1.0, |input| io.floats(input)[0]))
    }
}

pub(super) fn follow(graph: &Graph<'_>, index: usize, channels: &[usize]) -> Chain {
    let accepts_scale = |scale: Value| graph.type_of(scale).element_count().is(1);
    Chain::follow(graph, vec![index], &ChainRules { channels, accepts_scale: &accepts_scale, accepts_multiplier: true })
}

/// A product by stored matrices of one encoding: one, or several side by side.
pub(super) struct StoredProduct {
    pub(super) lhs: Value,
    pub(super) form: MatrixForm,
    pub(super) matrices: Vec<Constant>,
    pub(super) encoding: Encoding,
}

impl StoredProduct {
    pub(super) fn find(graph: &Graph<'_>, index: usize) -> Option<Self> {
        let (instruction, program) = (graph.instruction(index), graph.program);
        let (Op::Contract(labels), &[lhs, rhs]) = (&instruction.op, &instruction.operands[..]) else { return None };
        let form = MatrixForm::new(labels).filter(|_| graph.takes_f32(index))?;
        let is_matrix = graph.type_of(rhs).rank() == 2 && form.lhs_depth.len() == 1;
        let side_by_side = Op::Concat(usize::from(form.depth_first));
        let parts = program.producer(rhs).filter(|concat| concat.op == side_by_side && is_matrix);
        let parts = parts.map_or(slice::from_ref(&rhs), |concat| &concat.operands);
        let matrices: Vec<_> = parts.iter().map(|&part| program.constant(part).cloned()).collect::<Option<_>>()?;
        let encoding = matrices[0].encoding()?;
        let are_alike = matrices.iter().all(|part| part.element_count() > 0 && part.encoding() == Some(encoding));
        // Blocks run along a row, so only rows can follow one another.
        let keeps_rows = !encoding.is_quantized() || (is_matrix && (matrices.len() == 1 || !form.depth_first));
        (are_alike && keeps_rows).then_some(Self { lhs, form, matrices, encoding })
    }
}

pub(super) fn weight_type(encoding: Encoding) -> Option<WeightType> {
    match encoding {
        Encoding::F32 => Some(WeightType::F32),
        Encoding::F16 => Some(WeightType::F16),
        Encoding::Bf16 => Some(WeightType::Bf16),
        _ => None,
    }
}

pub(super) fn packed(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let StoredProduct { lhs, form, matrices, encoding } = StoredProduct::find(graph, index)?;
    let element = weight_type(encoding)?;
    let (chain, mut inputs) = (follow(graph, index, form.out_columns()), vec![lhs]);
    let (finish, weights) = (Finish::new(&chain, &mut inputs), Weights::new(matrices));
    Some(graph.fused(chain.instructions, inputs, move |planning| {
        finish.arrange(planning, &form.out_order)?;
        if form.lhs_strides(planning).is_none() {
            planning.require(0, &form.lhs_order())?;
        }
        let ([rows, columns, depth], context) = (form.sizes(planning), planning.context());
        let packed = weights.packed(&context.packings, (element, depth, form.depth_first), |matrices, _| {
            let source = |matrix| {
                let width = Constant::element_count(matrix) / depth;
                WeightSource::new(matrix.stored_bytes(), element, width, form.rhs_strides(depth, width))
            };
            let sources: Vec<_> = matrices.iter().map(source).collect();
            let release = || matrices.iter().for_each(|matrix| matrix.stored_bytes().release());
            PackedWeights::pack_releasing(context.isa, depth, &sources, &context.pool, &release).explain()
        })?;
        let shape = GemmShape::dense(rows, columns, depth)
            .a_strides(form.lhs_strides(planning).expect("a dense copy has them"));
        let plan = if context.options.winograd { Gemm::packed_with_strassen } else { Gemm::packed };
        let gemm = plan(shape, &packed.weights, planning.threads()).explain()?;
        let (scratch_len, packed_bytes) = (gemm.scratch_len(), packed.weights.size_in_bytes());
        let call = Call::infallible(&gemm.kernel_name(), move |io| {
            let epilogue = finish.epilogue(&io, columns);
            gemm.run(
                io.pool,
                io.floats(0),
                Rhs::Packed(&packed.weights),
                &epilogue,
                elements_mut(io.outputs[0]),
                io.scratch,
            );
        });
        Ok(call.scratch(scratch_len).packed(packed_bytes).flops(flops::linear(rows, depth, columns)))
    }))
}

pub(super) fn strided(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let Op::Contract(labels) = &instruction.op else { return None };
    let labels = graph.takes_f32(index).then(|| labels.clone())?;
    let order = crate::plan::row_major(labels.out.len());
    let (chain, mut inputs) =
        (follow(graph, index, &order[order.len().saturating_sub(1)..]), instruction.operands.clone());
    let finish = Finish::new(&chain, &mut inputs);
    Some(graph.fused(chain.instructions, inputs, move |planning| {
        finish.arrange(planning, &order)?;
        let (lhs, rhs, out) = (planning.input(0), planning.input(1), planning.output());
        let (lhs_strides, rhs_strides) = (lhs.broadcast_strides(lhs.rank()), rhs.broadcast_strides(rhs.rank()));
        let along = |label: u8, labels: &[u8], values: &[usize]| {
            labels.iter().position(|&other| other == label).map_or(0, |i| values[i])
        };
        let axis = |label, size| {
            kernel::Axis::new(size, along(label, &labels.lhs, &lhs_strides), along(label, &labels.rhs, &rhs_strides))
        };
        let mut kept: Vec<_> = labels.out.iter().zip(&out.shape).map(|(&label, &size)| axis(label, size)).collect();
        // An epilogue is slow on rows of one column, which only a bias needs.
        while finish.bias.is_none() && kept.len() > 1 && kept.pop_if(|last| last.size == 1).is_some() {}
        let summed: Vec<_> = labels.summed().map(|label| axis(label, along(label, &labels.lhs, &lhs.shape))).collect();
        let contraction = kernel::Contraction::new(planning.isa(), &kept, &summed, planning.threads()).explain()?;
        let (scratch_len, columns) = (contraction.scratch_len(), kept.last().map_or(1, |last| last.size));
        let call = Call::infallible(&contraction.kernel_name(), move |io| {
            let epilogue = finish.epilogue(&io, columns);
            let [lhs, rhs] = io.float_operands();
            contraction.run(io.pool, lhs, rhs, &epilogue, elements_mut(io.outputs[0]), io.scratch);
        });
        Ok(call.scratch(scratch_len).flops(flops::linear(
            out.count(),
            summed.iter().map(|axis| axis.size).product(),
            1,
        )))
    }))
}
