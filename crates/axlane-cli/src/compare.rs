//! Whether a computed tensor is close enough to an expected one.

use axlane::{
    TensorView,
    ir::{DType, Datum, Op, Program},
};

use crate::terminal::{number, type_of};

#[derive(Clone, clap::Args)]
#[command(
    next_help_heading = "Tolerance (a float output passes by --rtol and --atol, by --scale-tol, or by --norm-tol)"
)]
pub(crate) struct Tolerance {
    /// Each element may be off by this share of its expected value, plus --atol
    #[arg(long, default_value = "1e-3", value_name = "X", value_parser = non_negative)]
    rtol: f64,
    /// Each element may be off by this much, plus --rtol's share
    #[arg(long, default_value = "1e-5", value_name = "X", value_parser = non_negative)]
    atol: f64,
    /// The largest error may be this share of the largest finite expected magnitude; 0 turns this rule off
    /// [default: 1e-4, or 1e-2 for 16-bit floats]
    #[arg(long, value_name = "X", value_parser = non_negative)]
    scale_tol: Option<f64>,
    /// The norm of the errors may be this share of the expected output's norm; 0 turns this rule off
    /// [default: 0.15 for a model that quantises its values, 0.02 for one with 16-bit floats, or else 0]
    #[arg(long, value_name = "X", value_parser = non_negative)]
    norm_tol: Option<f64>,
}

/// How far apart right runtimes are on this model, by the coarsest rounding in it. A cosine of 0.99 is a share of 0.14.
fn rounding_share(program: &Program) -> f64 {
    let is_16_bit = |&value: &_| matches!(program.type_of(value).dtype, DType::F16 | DType::BF16);
    let shares = program.instructions().iter().map(|step| match step.op {
        Op::Quantize | Op::DynamicQuantize | Op::Decode { byte_activations: true, .. } => 0.15,
        _ => {
            let own = if step.results.iter().any(is_16_bit) { 0.02 } else { 0.0 };
            step.op.bodies().iter().map(|body| rounding_share(body)).fold(own, f64::max)
        }
    });
    shares.fold(0.0, f64::max)
}

pub(crate) fn non_negative(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|x: &f64| x.is_finite() && *x >= 0.0).ok_or("expected a number, 0 or more")
}

/// The largest error among the elements of float outputs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Deviation {
    pub(crate) absolute: f64,
    /// As a share of its output's largest finite expected magnitude.
    pub(crate) scaled: f64,
}

impl Tolerance {
    /// With the defaults that suit this model.
    pub(crate) fn for_model(&self, program: &Program) -> Self {
        Self { norm_tol: self.norm_tol.or_else(|| Some(rounding_share(program))), ..self.clone() }
    }

    /// Whether the errors are as rounding leaves them: small in all, and none of them gross.
    fn is_within_norm(&self, ours: &[f64], theirs: &[f64], origin: f64) -> bool {
        let measure = |sizes: &mut dyn Iterator<Item = f64>| {
            sizes.fold([0.0; 2], |[squares, largest], x: f64| [squares + x * x, x.max(largest)])
        };
        let [errors, worst] = measure(&mut ours.iter().zip(theirs).map(|(&a, &b)| distance(a, b)));
        let [squares, largest] = measure(&mut theirs.iter().filter(|x| x.is_finite()).map(|x| (x - origin).abs()));
        let share = self.norm_tol.unwrap_or(0.0);
        share > 0.0 && errors.sqrt() <= share * squares.sqrt() && worst <= 3.0 * share * largest
    }

    /// As `compare`, for each tensor of a sequence or an optional value.
    pub(crate) fn compare_data(&self, found: &Datum, expected: &Datum, worst: &mut Deviation) -> Result<(), String> {
        if found.describe() != expected.describe() {
            return Err(format!("is {}, expected {}", found.describe(), expected.describe()));
        }
        for (index, (ours, theirs)) in found.tensors().iter().zip(expected.tensors()).enumerate() {
            self.compare(ours.view(), theirs.view(), worst).map_err(|problem| match found {
                Datum::Sequence(_) => format!("at position {index} {problem}"),
                _ => problem,
            })?;
        }
        Ok(())
    }

    /// Raises `worst` to this output's error. A failure's text follows the output's name.
    pub(crate) fn compare(
        &self,
        found: TensorView<'_>,
        expected: TensorView<'_>,
        worst: &mut Deviation,
    ) -> Result<(), String> {
        if (found.dtype(), found.shape()) != (expected.dtype(), expected.shape()) {
            return Err(format!("is {}, expected {}", type_of(found), type_of(expected)));
        }
        let (ours, theirs) = (found.to_f64_vec(), expected.to_f64_vec());
        let wrong: Vec<_> = if found.dtype().is_float() {
            let error = |index: usize| distance(ours[index], theirs[index]);
            let absolute = (0..ours.len()).map(error).fold(0.0, f64::max);
            let scale = theirs.iter().filter(|x| x.is_finite()).fold(0.0, |largest, x| x.abs().max(largest));
            worst.absolute = worst.absolute.max(absolute);
            worst.scaled = worst.scaled.max(if absolute == 0.0 { 0.0 } else { absolute / scale });
            // One rounding of a 16-bit float is already more than the usual share.
            let usual_share = if found.dtype().size() == 2 { 1e-2 } else { 1e-4 };
            if absolute <= self.scale_tol.unwrap_or(usual_share) * scale || self.is_within_norm(&ours, &theirs, 0.0) {
                return Ok(());
            }
            let allowed = |x: f64| if x.is_finite() { self.atol + self.rtol * x.abs() } else { 0.0 };
            (0..ours.len()).filter(|&index| error(index) > allowed(theirs[index])).collect()
        } else if matches!(found.dtype(), DType::U8 | DType::I8) && self.norm_tol >= Some(0.1) {
            // The zero point of these codes is not known here, so their mean stands in for it.
            let is_near = self.is_within_norm(&ours, &theirs, theirs.iter().sum::<f64>() / theirs.len() as f64);
            (0..ours.len()).filter(|&index| !is_near && distance(ours[index], theirs[index]) > 1.0).collect()
        } else {
            // By bytes, since f64 cannot tell large integers apart.
            let [ours, theirs] = [found, expected].map(|tensor| tensor.bytes().chunks(found.dtype().size()));
            ours.zip(theirs).enumerate().filter(|(_, (a, b))| a != b).map(|(index, _)| index).collect()
        };
        let Some(&first) = wrong.first() else { return Ok(()) };
        Err(format!(
            "differs in {} of {} elements: element {first} is {}, expected {}",
            wrong.len(),
            ours.len(),
            number(ours[first]),
            number(theirs[first])
        ))
    }
}

/// Zero between two NaNs or equal infinities, and infinite between a NaN and anything else.
fn distance(a: f64, b: f64) -> f64 {
    match (a - b).abs() {
        _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        distance if distance.is_nan() => f64::INFINITY,
        distance => distance,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes<T: axlane::tensor::Element>(found: &[T], expected: &[T]) -> bool {
        passes_within(None, found, expected)
    }

    fn passes_within<T: axlane::tensor::Element>(norm_tol: Option<f64>, found: &[T], expected: &[T]) -> bool {
        let shapes = [[found.len()], [expected.len()]];
        let [found, expected] =
            [(&shapes[0], found), (&shapes[1], expected)].map(|(shape, x)| TensorView::from_slice(shape, x).unwrap());
        let tolerance = Tolerance { rtol: 1e-3, atol: 1e-5, scale_tol: None, norm_tol };
        tolerance.compare(found, expected, &mut Deviation::default()).is_ok()
    }

    #[test]
    fn an_output_passes_by_either_rule_but_not_by_a_mixture() {
        assert!(passes(&[100.05, 0.0], &[100.0, 0.0]) && passes(&[100.0, 0.005], &[100.0, 0.0]));
        assert!(!passes(&[100.05, 0.005], &[100.0, 0.0]));
    }

    #[test]
    fn a_16_bit_output_may_be_off_by_its_rounding() {
        let near_one = |x| passes(&[axlane::tensor::bf16::from_f32(x)], &[axlane::tensor::bf16::ONE]);
        assert!(near_one(1.008) && !near_one(1.03));
    }

    #[test]
    fn a_quantised_output_may_be_noisy_but_not_scaled_shifted_or_wrong_in_one_place() {
        let expected: Vec<f64> = (0..1000).map(|i| f64::from(i).sin()).collect();
        let changed = |change: fn(usize, f64) -> f64| {
            passes_within(
                Some(0.15),
                &expected.iter().enumerate().map(|(i, &x)| change(i, x)).collect::<Vec<_>>(),
                &expected,
            )
        };
        assert!(changed(|i, x| x + [0.08, -0.08][i % 2]));
        assert!(!changed(|_, x| 1.2 * x) && !changed(|_, x| x + 0.2));
        assert!(!changed(|i, x| if i == 7 { -x } else { x }) && !changed(|i, x| if i == 7 { f64::NAN } else { x }));
        assert!(
            passes_within(Some(0.15), &[129u8, 127], &[128, 128])
                && !passes_within(Some(0.15), &[131u8, 128], &[128, 129])
        );
        assert!(!passes_within(Some(0.15), &[4i64, 900], &[5, 900]) && !passes(&[129u8], &[128]));
    }

    #[test]
    fn special_values_and_integers_match_only_themselves() {
        let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1.0];
        for (i, a) in special.into_iter().enumerate() {
            for (j, b) in special.into_iter().enumerate() {
                assert_eq!(passes(&[a, 2.0], &[b, 2.0]), i == j, "{a} and {b}");
            }
        }
        assert!(!passes(&[f64::INFINITY, 5.0], &[f64::INFINITY, 1.0]));
        assert!(!passes(&[i64::MAX], &[i64::MAX - 1]) && !passes(&[1], &[1, 1]));
    }
}
