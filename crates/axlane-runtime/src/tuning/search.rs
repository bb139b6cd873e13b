//! The search for each layer's fastest algorithm and tiling.

use std::{
    fmt,
    time::{Duration, Instant},
};

use axlane_conv::{Algorithm, ConvPlan, Geometry, Winograd};
use axlane_tensor::TensorView;

use super::{
    Choice, ChosenBy, Tuning, Work,
    bench::{Bench, Candidate, Evictor},
    file::Machine,
    select::winograd_if,
};
use crate::{
    Error, Session,
    context::Context,
    error::{Explain, Result},
};

/// The share of a layer's time that goes to finding a challenger. The rest is for its duel with the default.
const SCREENING_SHARE: f64 = 0.65;
/// Each round times the candidates once more, and keeps the faster half.
const ALGORITHM_ROUNDS: usize = 3;
const TILING_ROUNDS: usize = 5;
/// The fewest and the most pairs of runs in a duel.
const FEWEST_PAIRS: usize = 7;
const MOST_PAIRS: usize = 21;
/// A challenger must take at most this share of the default's time, in the median and in three pairs out of four.
const MARGIN: f64 = 0.97;

/// What the search found for the layers of one shape.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The names of those layers' nodes.
    pub nodes: Vec<String>,
    /// Their sizes.
    pub geometry: Geometry,
    /// The cost model's pick.
    pub default: Choice,
    /// Its median time, unless the budget ran out before there was a verdict. No record is then made.
    pub default_time: Option<Duration>,
    /// A choice that was reliably faster, and its median time.
    pub winner: Option<(Choice, Duration)>,
    /// The number of candidates that were timed.
    pub tried: usize,
    /// Those whose result was wrong. They never win.
    pub rejected: Vec<Choice>,
}

struct Shape {
    nodes: Vec<String>,
    work: Work,
    winograd: Winograd,
}

/// Tunes a model's convolutions: an iterator that searches one shape of layer in each step.
///
/// It uses the session's SIMD level, threads and Winograd setting, and leaves out pinned nodes.
pub struct Tuner<'a> {
    context: &'a Context,
    /// Those still to be tuned, the last first.
    shapes: Vec<Shape>,
    time_left: Duration,
    evictor: Evictor,
    tuning: Tuning,
}

impl<'a> Tuner<'a> {
    /// Runs the model once, to find its layers' shapes. The search then divides `budget` among them.
    pub fn new(
        session: &'a Session,
        inputs: &[(&str, TensorView<'_>)],
        budget: Duration,
    ) -> std::result::Result<Self, Error> {
        let (mut shapes, log) = (Vec::<Shape>::new(), session.log_of(inputs)?);
        let floats = log.layers.into_iter().filter(|layer| layer.chosen_by != ChosenBy::Pin);
        let floats = floats.map(|layer| (layer.node, Work { geometry: layer.geometry, bytes: false }, layer.winograd));
        let winograd = winograd_if(session.context.options.winograd);
        let bytes = log.of_bytes.into_iter().map(|(node, geometry)| (node, Work { geometry, bytes: true }, winograd));
        for (node, work, winograd) in floats.chain(bytes) {
            match shapes.iter_mut().find(|shape| (shape.work, shape.winograd) == (work, winograd)) {
                Some(shape) => shape.nodes.push(node),
                None => shapes.push(Shape { nodes: vec![node], work, winograd }),
            }
        }
        shapes.reverse();
        Ok(Self {
            context: &session.context,
            shapes,
            time_left: budget,
            evictor: Evictor::new()?,
            tuning: Tuning::default(),
        })
    }

    /// The records made so far.
    pub fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    fn tune(&mut self, Shape { nodes, work, winograd }: Shape, allowance: Duration) -> Result<Outcome> {
        let (begun, isa, threads) = (Instant::now(), self.context.isa, self.context.pool.threads());
        let geometry = work.geometry;
        let plan = |algorithm| match work.bytes {
            true => Ok(Candidate::Bytes(algorithm)),
            false => ConvPlan::new(&geometry, algorithm, isa, threads).map(|plan| Candidate::Floats(plan.into())),
        };
        let candidates = if work.bytes { Algorithm::integer_candidates } else { Algorithm::candidates };
        let algorithms = candidates(&geometry, isa, winograd).explain()?;
        let plans = algorithms.into_iter().map(plan).collect::<std::result::Result<Vec<_>, _>>().explain()?;
        let (default, rejected) = (plans[0].clone(), Vec::new());
        let outcome = Outcome {
            nodes,
            geometry,
            default: default.choice(),
            default_time: None,
            winner: None,
            tried: 0,
            rejected,
        };
        if allowance.is_zero() {
            return Ok(outcome);
        }
        let bench = Bench::new(self.context, &self.evictor, work)?;
        let mut search = Search { bench, begun, allowance, tried: Vec::new(), outcome };
        let mut challenger = search.screen(plans, ALGORITHM_ROUNDS, SCREENING_SHARE / 2.0)?.unwrap_or(default.clone());
        if let Candidate::Floats(plan) = &challenger {
            let tilings =
                plan.tiling_candidates().into_iter().filter_map(|tiling| plan.clone().with_tiling(tiling).ok());
            let tilings = tilings.map(|plan| Candidate::Floats(plan.into())).collect();
            challenger = search.screen(tilings, TILING_ROUNDS, SCREENING_SHARE)?.unwrap_or(challenger);
        }
        search.duel(&default, &challenger)?;

        let outcome = Outcome { tried: search.tried.len(), ..search.outcome };
        if outcome.default_time.is_some() {
            let choice = outcome.winner.map_or_else(Choice::default, |(choice, _)| choice);
            self.tuning.insert(Machine::of(self.context, winograd), work, choice);
        }
        Ok(outcome)
    }
}

impl Iterator for Tuner<'_> {
    type Item = std::result::Result<Outcome, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let (start, shape) = (Instant::now(), self.shapes.pop()?);
        let outcome = self.tune(shape, self.time_left / (self.shapes.len() as u32 + 1));
        self.time_left = self.time_left.saturating_sub(start.elapsed());
        Some(outcome.map_err(Error::from))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.shapes.len(), Some(self.shapes.len()))
    }
}

impl ExactSizeIterator for Tuner<'_> {}

impl fmt::Debug for Tuner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tuner").field("shapes", &self.len()).field("time_left", &self.time_left).finish_non_exhaustive()
    }
}

struct Search<'a> {
    bench: Bench<'a>,
    begun: Instant,
    allowance: Duration,
    tried: Vec<Choice>,
    outcome: Outcome,
}

impl Search<'_> {
    fn has_used(&self, share: f64) -> bool {
        self.begun.elapsed().as_secs_f64() >= share * self.allowance.as_secs_f64()
    }

    fn sample(&mut self, plan: &Candidate) -> Result<Option<Duration>> {
        let (time, choice) = (self.bench.sample(plan)?, plan.choice());
        if !self.tried.contains(&choice) {
            self.tried.push(choice);
        }
        self.outcome.rejected.extend(time.is_none().then_some(choice));
        Ok(time)
    }

    /// The plan with the shortest time, of those that can be timed before `share` of the allowance is used.
    fn screen(&mut self, plans: Vec<Candidate>, rounds: usize, share: f64) -> Result<Option<Candidate>> {
        let mut field: Vec<_> = plans.into_iter().map(|plan| (plan, Some(Duration::MAX))).collect();
        for _ in 0..rounds {
            for (plan, best) in &mut field {
                if !self.has_used(share) {
                    *best = self.sample(plan)?.min(*best);
                }
            }
            field.retain(|(_, best)| best.is_some());
            field.sort_by_key(|&(_, best)| best);
            field.truncate(field.len() / 2 + 1);
        }
        Ok(field.into_iter().next().map(|(plan, _)| plan))
    }

    /// Times the two afresh, in turns, since the winner of a screening was partly lucky.
    fn duel(&mut self, default: &Candidate, challenger: &Candidate) -> Result<()> {
        let is_default = challenger.choice() == default.choice();
        let mut pairs = Vec::new();
        while pairs.len() < if is_default { FEWEST_PAIRS } else { MOST_PAIRS } && !self.has_used(1.0) {
            let mut pair = [Duration::ZERO; 2];
            for side in [pairs.len() % 2, 1 - pairs.len() % 2] {
                let Some(time) = self.sample([default, challenger][side])? else { return Ok(()) };
                pair[side] = time;
            }
            pairs.push(pair);
        }
        if pairs.len() >= FEWEST_PAIRS {
            self.outcome.default_time = Some(median(&pairs, 0));
            let wins = !is_default && is_reliably_faster(&pairs);
            self.outcome.winner = wins.then(|| (challenger.choice(), median(&pairs, 1)));
        }
        Ok(())
    }
}

fn median(pairs: &[[Duration; 2]], side: usize) -> Duration {
    let mut times: Vec<_> = pairs.iter().map(|pair| pair[side]).collect();
    times.sort_unstable();
    times[times.len() / 2]
}

/// Whether the second of each pair of times beats the first.
fn is_reliably_faster(pairs: &[[Duration; 2]]) -> bool {
    let beats = |[default, challenger]: [Duration; 2]| challenger <= default.mul_f64(MARGIN);
    let wins = pairs.iter().filter(|&&pair| beats(pair)).count();
    4 * wins >= 3 * pairs.len() && beats([median(pairs, 0), median(pairs, 1)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_and_steady_gain_wins() {
        let wins = |times: [u64; 8]| is_reliably_faster(&times.map(|time| [100, time].map(Duration::from_micros)));
        assert!(wins([90, 91, 90, 150, 89, 92, 90, 95]));
        assert!(!wins([99; 8]));
        assert!(!wins([60, 60, 60, 60, 60, 110, 110, 110]));
    }
}
