//! One step of the optimisers of `ai.onnx.preview.training`.

use crate::{
    error::Result,
    graph::Val,
    import::{Node, required},
};

/// What the update of one tensor starts from.
struct Step<'a> {
    rate: Val<'a>,
    count: Val<'a>,
    x: Val<'a>,
    /// With the regulariser's.
    gradient: Val<'a>,
    state: Vec<Val<'a>>,
}

/// The inputs are the rate, the count, all the tensors, all their gradients, and so on for each kind of state. The
/// outputs are all the new tensors, and so on.
fn update<'a>(node: Node<'a>, states: usize, rule: &dyn Fn(Step<'a>) -> Result<Vec<Val<'a>>>) -> Result<Vec<Val<'a>>> {
    let ([rate, count], given, kinds) = (node.inputs()?, node.inputs_from(2)?, 2 + states);
    let (tensors, decay) = (given.len() / kinds, node.float("norm_coefficient", 0.0)?);
    ensure!(given.len() == tensors * kinds, "expected {kinds} inputs for each tensor, found {} in all", given.len());
    let of_tensor = |index: usize| {
        let own: Vec<_> = given[index..].iter().step_by(tensors).copied().collect();
        let [rate, count] = [rate, count].map(|number| number.to_scalar()?.cast(own[0].dtype()));
        rule(Step {
            rate: rate?,
            count: count?,
            x: own[0],
            gradient: (own[0] * decay + own[1])?,
            state: own[2..].to_vec(),
        })
    };
    let updated = (0..tensors).map(of_tensor).collect::<Result<Vec<_>>>()?;
    Ok((0..=states).flat_map(|kind| updated.iter().map(move |results| results[kind])).collect())
}

pub(super) fn adagrad(node: Node) -> Result<Vec<Val>> {
    let (decay, epsilon) = (node.float("decay_factor", 0.0)?, node.float("epsilon", 1e-6)?);
    update(node, 1, &|Step { rate, count, x, gradient, state }| {
        let (rate, squares) = ((rate / ((count * decay)? + 1.0))?, (gradient * gradient + state[0])?);
        Ok(vec![(x - (rate * gradient)? / (squares.sqrt()? + epsilon))?, squares])
    })
}

pub(super) fn adam(node: Node) -> Result<Vec<Val>> {
    let (alpha, beta) = (node.float("alpha", 0.9)?, node.float("beta", 0.999)?);
    let (epsilon, shrink) = (node.float("epsilon", 1e-6)?, node.float("norm_coefficient_post", 0.0)?);
    update(node, 2, &|Step { rate, count, x, gradient, state }| {
        let mean = ((state[0] * alpha)? + gradient * (1.0 - alpha))?;
        let squares = ((state[1] * beta)? + gradient * (1.0 - beta) * gradient)?;
        let unbiased = |decay: f64| 1.0 - node.graph.scalar(x.dtype(), decay)?.pow(count)?;
        let rate = (rate * unbiased(beta)?.sqrt() / unbiased(alpha)?)?.where_else(count.greater(0.0)?, rate)?;
        let moved = (x - (rate * mean)? / (squares.sqrt()? + epsilon))?;
        Ok(vec![(moved * (1.0 - shrink))?, mean, squares])
    })
}

pub(super) fn momentum(node: Node) -> Result<Vec<Val>> {
    let [alpha, beta] = ["alpha", "beta"].map(|name| required(name, node.optional_float(name)?));
    let (alpha, beta, looks_ahead) = (alpha?, beta?, node.choice("mode", &["standard", "nesterov"])? == "nesterov");
    update(node, 1, &|Step { rate, count, x, gradient, state }| {
        let velocity = ((state[0] * alpha)? + (gradient * beta)?.where_else(count.greater(0.0)?, gradient))?;
        let direction = if looks_ahead { (velocity * alpha + gradient)? } else { velocity };
        Ok(vec![(x - rate * direction)?, velocity])
    })
}
