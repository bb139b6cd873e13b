//! A convolution of dequantised bytes, computed on the bytes.

use axlane_conv::{Geometry, IntConvPlan, IntFilter, IntImages, PackedIntFilter};
use axlane_ir::{DType, Op, Source};
use axlane_passes::QuantizedConv;
use axlane_profile::flops;

use super::{channels_last, height_and_width, two_windows};
use crate::{
    compile::{Graph, Node},
    error::Explain,
    kernels::{
        packing::Weights,
        quantized::byte_type,
        requantize::{IntFinish, Scales, stored_floats},
    },
    plan::Call,
};

pub(crate) fn integer(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let QuantizedConv { images, filters } = QuantizedConv::find(graph.program, &instruction.op, &instruction.operands)?;
    let dequantizing = instruction.operands.iter().map(|&operand| match graph.program.source(operand) {
        Source::Instruction(step) if graph.is_free(step) => Some(step),
        _ => None,
    });
    let mut instructions: Vec<_> = dequantizing.chain([Some(index)]).collect::<Option<_>>()?;
    instructions.sort_unstable();
    let scales = if graph.takes_f32(index) {
        Some(Scales { weights: stored_floats(graph, filters[1])?, activations: images[1] })
    } else {
        instructions.push(graph.next(instruction.results[0], &Op::Cast(DType::I32))?);
        None
    };
    let (stored, zero_points) =
        (graph.program.constant(filters[0])?, graph.program.constant(filters[2])?.resident().ok()?);
    let (shape, element, mut inputs) = (stored.shape().to_vec(), byte_type(stored.dtype()), vec![images[0], images[2]]);
    let finish = IntFinish::follow(graph, &mut instructions, &mut inputs, (&[1], shape[0]), scales);
    let weights = Weights::new(vec![stored.clone()]);
    let name = instruction.origin.as_ref().map(|origin| origin.name.clone()).unwrap_or_default();
    Some(graph.fused(instructions, inputs, move |planning| {
        let order = channels_last(planning)?;
        finish.arrange(planning, &order)?;
        let Some(&Op::Conv { ref windows, groups }) = planning.ops.iter().find(|op| matches!(op, Op::Conv { .. }))
        else {
            unreachable!("the node has its convolution")
        };
        let (x, context, out_channels) = (planning.input(0), planning.context(), shape[0]);
        let (input, window) = (height_and_width(x), two_windows(windows));
        let geometry = Geometry { batch: x.shape[0], input, in_channels: x.shape[1], out_channels, groups, window };
        let algorithm = crate::tuning::integer_algorithm(context, &name, &geometry)?;
        let packed = weights.packed(&context.packings, (algorithm, groups, zero_points.clone()), |sources, _| {
            let filter = IntFilter { bytes: sources[0].bytes(), element, zero_points: zero_points.bytes() };
            PackedIntFilter::new(&geometry, algorithm, context.isa, filter, &context.pool).explain()
        })?;
        let plan = IntConvPlan::new(&geometry, &packed.weights, planning.threads()).explain()?;
        let (name, scratch_len) = (plan.kernel_name().to_owned(), plan.scratch_len());
        let (element, finish, packed_bytes) = (byte_type(x.dtype), finish.clone(), packed.weights.size_in_bytes());
        let call = Call::new(&name, move |mut io| {
            let [bytes, zero_point] = io.operands();
            let images = IntImages { bytes, element, zero_point: zero_point[0] };
            let output = finish.output(&mut io, out_channels);
            plan.run(io.pool, images, &packed.weights, output, io.scratch).explain()
        });
        Ok(call.scratch(scratch_len).packed(packed_bytes).flops(flops::conv(&planning.output().shape, &shape)))
    }))
}
