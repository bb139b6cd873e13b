//! Square products and their gradients at growing sizes, and MiniLM, on a GPU and on all the CPU's cores.

use std::path::PathBuf;

use axlane::gpu::Gpu;

use super::{Case, models::MINILM};
use crate::{Result, engine::Engine, workload::Workload};

/// For `y = x W`.
pub(crate) const PRODUCTS: [(&str, [&str; 3]); 3] =
    [("product", ["ni", "io", "no"]), ("input_gradient", ["no", "io", "ni"]), ("weight_gradient", ["ni", "no", "io"])];

pub(super) fn cases(zoo: &[(String, PathBuf)], quick: bool) -> Result<Vec<Case>> {
    let largest = if quick || Gpu::shared()?.is_software() { 512 } else { 4096 };
    let engines = vec![Engine::Axlane, Engine::AxlaneGpu, Engine::TorchCuda];
    let case = |name, group, workload| Case { name, group, workload, engines: engines.clone() };
    let mut cases = Vec::new();
    for (name, labels) in PRODUCTS {
        for size in (7..).map(|power| 1 << power).take_while(|&size| size <= largest) {
            let workload = Workload::Einsum { labels: labels.map(Into::into), shapes: [(); 2].map(|()| vec![size; 2]) };
            cases.push(case(format!("{name}_{size}"), "Products", workload));
        }
    }
    for (name, folder) in zoo.iter().filter(|(name, _)| name == MINILM) {
        cases.push(case(name.clone(), "Models", Workload::Model { folder: folder.clone(), quantized: false }));
    }
    Ok(cases)
}
