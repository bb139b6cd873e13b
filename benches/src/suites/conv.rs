//! Convolutions as one-node NCHW models, so that changes of layout are part of the time.

use super::Case;
use crate::{
    engine::Engine,
    workload::{Layer, Workload},
};

/// Side, channels, filters, kernel, stride, padding and groups.
const LAYERS: [(&str, [usize; 7]); 8] = [
    ("example_3x3_58x64", [58, 64, 64, 3, 1, 0, 1]),
    ("3x3_28x128", [28, 128, 128, 3, 1, 1, 1]),
    ("3x3_14x256", [14, 256, 256, 3, 1, 1, 1]),
    ("3x3_7x512", [7, 512, 512, 3, 1, 1, 1]),
    ("3x3_stride2_56x64", [56, 64, 128, 3, 2, 1, 1]),
    ("1x1_28x512", [28, 512, 128, 1, 1, 0, 1]),
    ("stem_7x7_224x3", [224, 3, 64, 7, 2, 3, 1]),
    ("depthwise_56x144", [56, 144, 144, 3, 1, 1, 144]),
];

pub(super) fn cases() -> Vec<Case> {
    let case = |(name, sizes): (&str, _)| {
        let layer = Layer::new(sizes);
        let mut engines = vec![Engine::Axlane, Engine::AxlanePortable, Engine::Onnxruntime, Engine::Openvino];
        engines.extend(((layer.kernel, layer.stride, layer.groups) == (3, 1, 1)).then_some(Engine::AxlaneNoWinograd));
        Case { name: name.into(), group: "Layers", workload: Workload::Conv(layer), engines }
    };
    LAYERS.map(case).into()
}
