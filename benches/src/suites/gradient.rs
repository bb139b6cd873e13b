//! The products of a backward pass at each SIMD level, and the loss and gradient of a small network.

use axlane::simd::Isa;

use super::Case;
use crate::{engine::Engine, workload::Workload};

/// For `y = x W`: the rows of `x`, and the rows and columns of `W`.
const LAYERS: [(&str, [usize; 3]); 2] = [("1024", [1024, 1024, 1024]), ("512x576x1536", [512, 576, 1536])];

pub(super) fn cases(quick: bool) -> Vec<Case> {
    let plain = vec![Engine::Axlane, Engine::Torch];
    let is_lower =
        |engine: &Engine| engine.level().is_some_and(|level| Isa::new(level).is_ok_and(|isa| isa != Isa::best()));
    let levels = [Engine::AxlaneScalar, Engine::AxlaneSse2, Engine::AxlaneAvx, Engine::AxlaneAvx2];
    let engines: Vec<_> = levels.into_iter().filter(is_lower).chain(plain.clone()).collect();
    let mut cases = Vec::new();
    for &(name, [rows, inputs, outputs]) in &LAYERS[usize::from(quick)..] {
        let products = [
            ("input", ["no", "io", "ni"], [[rows, outputs], [inputs, outputs]]),
            ("weight", ["ni", "no", "io"], [[rows, inputs], [rows, outputs]]),
        ];
        cases.extend(products.map(|(of, labels, shapes)| Case {
            name: format!("{of}_gradient_{name}"),
            group: "Backward products",
            workload: Workload::Einsum { labels: labels.map(Into::into), shapes: shapes.map(Into::into) },
            engines: engines.clone(),
        }));
    }
    let workload = Workload::Mlp { batch: 32, widths: vec![64, 128, 128, 10] };
    cases.push(Case { name: "mlp_64_128_128_10".into(), group: "MLP", workload, engines: plain });
    cases
}
