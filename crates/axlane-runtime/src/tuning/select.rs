//! Applies pins and tuning records while a session plans its convolutions.

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, Mutex},
};

use axlane_conv::{Algorithm, ConvPlan, Geometry, Winograd};
use axlane_ir::{DType, Instruction, Op, Program};
use axlane_tensor::TensorView;

use super::{Choice, ChosenBy, Layer, Tuning, Work, file::Machine};
use crate::{
    Error, Options, Session,
    context::{Context, lock},
    error::Result,
    names::listed,
};

/// The part of a session's options that concerns tuning.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    tuning: Option<Arc<Tuning>>,
    pins: BTreeMap<String, Choice>,
    /// Collects the layers as they are planned.
    log: Option<Arc<Mutex<Log>>>,
}

#[derive(Debug, Default)]
pub(super) struct Log {
    pub(super) layers: Vec<Layer>,
    /// The convolutions of bytes that have no pin, with their nodes' names.
    pub(super) of_bytes: Vec<(String, Geometry)>,
}

impl Options {
    /// Measured choices for convolutions. Check [`Session::tuning_warning`] to learn whether they apply.
    #[must_use]
    pub fn tuning(mut self, tuning: impl Into<Option<Tuning>>) -> Self {
        self.tuning.tuning = tuning.into().map(Arc::new);
        self
    }

    /// Fixes how the convolution node of this name is computed, whatever the tuning says.
    ///
    /// An unknown node fails [`Session::new`]. A choice that does not suit the layer fails the first run.
    #[must_use]
    pub fn pin(mut self, node: &str, choice: Choice) -> Self {
        self.tuning.pins.insert(node.to_owned(), choice);
        self
    }

    pub(crate) fn has_pin(&self, node: &str) -> bool {
        self.tuning.pins.contains_key(node)
    }

    pub(crate) fn check_pins(&self, program: &Program) -> std::result::Result<(), Error> {
        let takes_pins = |instruction: &&Instruction| {
            matches!(&instruction.op, Op::Conv { windows, .. } if matches!(windows.len(), 1 | 2))
                && matches!(program.type_of(instruction.operands[0]).dtype, DType::F32 | DType::F16 | DType::BF16)
        };
        for (node, choice) in &self.tuning.pins {
            let origins = program.instructions().iter().filter(takes_pins).filter_map(|conv| conv.origin.as_ref());
            let nodes: Vec<_> = origins.map(|origin| origin.name.clone()).filter(|name| !name.is_empty()).collect();
            let problem = match choice.algorithm {
                _ if !nodes.contains(node) => format!("the convolutions that take pins are {}", listed(&nodes)),
                Some(algorithm) if algorithm.is_winograd() && !self.winograd => "Winograd is turned off".into(),
                _ => continue,
            };
            return Err(Error::Tuning(format!("cannot pin {choice} on node {node:?}: {problem}")));
        }
        Ok(())
    }
}

pub(super) fn winograd_if(allowed: bool) -> Winograd {
    if allowed { Winograd::On } else { Winograd::Off }
}

/// Plans the convolution of a node. It takes Winograd's algorithms only if the transform of the filter `repays` itself,
/// and the filter `suits` the plan.
pub(crate) fn plan(
    context: &Context,
    node: &str,
    geometry: &Geometry,
    repays: bool,
    suits: &dyn Fn(&ConvPlan) -> Result<bool>,
) -> Result<ConvPlan> {
    let (settings, winograd) = (&context.options.tuning, winograd_if(context.options.winograd && repays));
    let recorded =
        || settings.tuning.as_ref()?.find(&Machine::of(context, winograd), Work { geometry: *geometry, bytes: false });
    let (choice, chosen_by) = match settings.pins.get(node) {
        Some(&pin) => (pin, ChosenBy::Pin),
        None => recorded().map_or((Choice::default(), ChosenBy::Default), |choice| (choice, ChosenBy::Tuning)),
    };
    let plan = choice.plan(geometry, winograd, context.isa, context.pool.threads()).map_err(|error| {
        let error = axlane_ir::Error::new(error);
        if chosen_by == ChosenBy::Pin { error.at(format_args!("cannot pin {choice}")) } else { error }
    })?;
    if chosen_by != ChosenBy::Pin && plan.algorithm().is_winograd() && !suits(&plan)? {
        return self::plan(context, node, geometry, false, suits);
    }
    if let Some(log) = &settings.log {
        let (algorithm, tiling) = (plan.algorithm(), plan.tiling());
        let layer = Layer { node: node.to_owned(), geometry: *geometry, algorithm, tiling, chosen_by, winograd };
        let log = &mut lock(log).layers;
        if node.is_empty() || !log.contains(&layer) {
            log.push(layer);
        }
    }
    Ok(plan)
}

/// The same for a convolution of bytes, which has no tilings.
pub(crate) fn integer_algorithm(context: &Context, node: &str, geometry: &Geometry) -> Result<Algorithm> {
    let (settings, winograd) = (&context.options.tuning, winograd_if(context.options.winograd));
    if let Some(pinned) = settings.pins.get(node).and_then(|pin| pin.algorithm) {
        return Ok(pinned);
    }
    settings.log.iter().for_each(|log| lock(log).of_bytes.push((node.to_owned(), *geometry)));
    let work = Work { geometry: *geometry, bytes: true };
    let recorded =
        settings.tuning.as_ref().and_then(|tuning| tuning.find(&Machine::of(context, winograd), work)?.algorithm);
    let default = Algorithm::integer_candidates(geometry, context.isa, winograd).map_err(axlane_ir::Error::new)?[0];
    Ok(recorded.unwrap_or(default))
}

impl Session {
    /// Why the session's [tuning](Options::tuning) is not used: its file is unreadable or damaged, or it was made for
    /// another version, processor, SIMD level, thread count or Winograd setting. The session then uses the defaults.
    pub fn tuning_warning(&self) -> Option<String> {
        let options = &self.context.options;
        options.tuning.tuning.as_ref()?.warning(&Machine::of(&self.context, winograd_if(options.winograd)))
    }

    /// How each convolution of floats is computed for these inputs. This compiles and runs a copy of the session.
    pub fn convolutions(&self, inputs: &[(&str, TensorView<'_>)]) -> std::result::Result<Vec<Layer>, Error> {
        self.log_of(inputs).map(|log| log.layers)
    }

    pub(super) fn log_of(&self, inputs: &[(&str, TensorView<'_>)]) -> std::result::Result<Log, Error> {
        let mut options = self.context.options.clone().threads(self.threads()).simd(self.simd_level());
        let log = options.tuning.log.insert(Arc::default()).clone();
        Self::new(self.program().clone(), options)?.run(inputs)?;
        Ok(mem::take(&mut lock(&log)))
    }
}
