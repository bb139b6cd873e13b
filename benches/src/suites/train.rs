//! Whole training steps on all weights. python/train.py has the networks, for both engines.

use super::Case;
use crate::{Result, engine::Engine, python::Python, workload::Workload};

pub(super) fn cases(python: Option<&Python>) -> Result<Vec<Case>> {
    python.ok_or("the train suite needs --peers")?;
    let case = |(network, batch, length): (&str, usize, Option<usize>)| Case {
        name: format!("{network}_{batch}{}", length.map(|length| format!("x{length}")).unwrap_or_default()),
        group: "Training",
        workload: Workload::Train { network: network.into(), batch, length },
        engines: vec![Engine::Axlane, Engine::Torch],
    };
    Ok([("minilm", 8, Some(24)), ("minilm", 8, Some(128)), ("mnist", 64, None), ("cifar", 32, None)].map(case).into())
}
