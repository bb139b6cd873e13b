//! Max and average pooling.

use axlane_conv::{self as kernel, PoolingGeometry, PoolingPlan};
use axlane_ir::{DType, Op, PoolKind};

use super::{channels_last, height_and_width, two_windows};
use crate::{
    compile::{Graph, Node},
    error::Explain,
    kernels::quantized::byte_type,
    plan::{Call, elements_mut},
};

pub(crate) fn pooling(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::Pool { kind, windows } = &graph.instruction(index).op else { return None };
    let reduction = match kind {
        PoolKind::Max => kernel::Reduction::Max,
        PoolKind::Average => kernel::Reduction::Average,
        PoolKind::AverageWithPadding => kernel::Reduction::AverageWithPadding,
        _ => return None,
    };
    let dtype = graph.type_of(graph.instruction(index).operands[0]).dtype;
    let takes_bytes = matches!((kind, dtype), (PoolKind::Max, DType::U8 | DType::I8));
    ((graph.takes_f32(index) || takes_bytes) && matches!(windows.len(), 1 | 2)).then(|| {
        graph.single(index, move |planning| {
            channels_last(planning)?;
            let (Op::Pool { windows, .. }, x, out) = (planning.op, planning.input(0), planning.output()) else {
                unreachable!()
            };
            let (input, output, window) = (height_and_width(x), height_and_width(out), two_windows(windows));
            let geometry = PoolingGeometry { batch: x.shape[0], input, output, channels: x.shape[1], window };
            let plan = PoolingPlan::new(&geometry, reduction, planning.isa()).explain()?;
            let call = if takes_bytes {
                Call::new(&format!("max_pool_{dtype}_{}", planning.isa()), move |io| {
                    plan.run_bytes(io.pool, byte_type(dtype), io.inputs[0], io.outputs[0]).explain()
                })
            } else {
                let name = plan.kernel_name().to_owned();
                Call::new(&name, move |io| plan.run(io.pool, io.floats(0), elements_mut(io.outputs[0])).explain())
            };
            Ok(call.flops((out.count() as u64).saturating_mul((window[0].size * window[1].size) as u64)))
        })
    })
}
