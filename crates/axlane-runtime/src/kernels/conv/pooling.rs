//! Max and average pooling.

use axlane_conv::{self as kernel, PoolingGeometry, PoolingPlan};
use axlane_ir::{Op, PoolKind};

use super::{channels_last, height_and_width, two_windows};
use crate::{
    compile::{Graph, Node},
    error::Explain,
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
    (graph.takes_f32(index) && matches!(windows.len(), 1 | 2)).then(|| {
        graph.single(index, move |planning| {
            channels_last(planning)?;
            let (Op::Pool { windows, .. }, x, out) = (planning.op, planning.input(0), planning.output()) else {
                unreachable!()
            };
            let (input, output, window) = (height_and_width(x), height_and_width(out), two_windows(windows));
            let geometry = PoolingGeometry { batch: x.shape[0], input, output, channels: x.shape[1], window };
            let plan = PoolingPlan::new(&geometry, reduction, planning.isa()).explain()?;
            let name = plan.kernel_name().to_owned();
            let call =
                Call::new(&name, move |io| plan.run(io.pool, io.floats(0), elements_mut(io.outputs[0])).explain());
            Ok(call.flops((out.count() as u64).saturating_mul((window[0].size * window[1].size) as u64)))
        })
    })
}
