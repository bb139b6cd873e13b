//! One operation over one block.

use axlane_simd::{Activation, Simd, SimdOp, Vector, math, prefetch};

use super::expression::{Binary, Operation, Unary};
use crate::stream::LINE;

/// Values between two bursts of prefetches: few enough that a burst fits the queue of cache misses.
const FETCH_RUN: usize = 64;

/// A block of values, or one value that fills a vector.
#[derive(Clone, Copy)]
pub(super) struct Argument {
    start: *const f32,
    /// 1 for a block, 0 for one value.
    step: usize,
}

impl Argument {
    pub(super) fn block(start: *const f32) -> Self {
        Self { start, step: 1 }
    }

    pub(super) fn repeated(start: *const f32) -> Self {
        Self { start, step: 0 }
    }

    #[inline(always)]
    pub(super) fn at(self, index: usize) -> *const f32 {
        self.start.wrapping_add(index * self.step)
    }
}

pub(super) struct Pass<'a> {
    operation: &'a Operation,
    arguments: &'a [Argument; 3],
    target: *mut f32,
    len: usize,
    stream: bool,
    /// The inputs' next blocks, which a slow function fetches meanwhile. They need not be valid.
    upcoming: &'a [*const f32],
}

impl<'a> Pass<'a> {
    /// # Safety
    /// `len` must be at least `MAX_LANES`. Until the pass has run, the target and each block must be valid for `len`
    /// values, and each repeated value for `MAX_LANES`. A block may be the target, but may not overlap it otherwise.
    /// If `stream` is set, the thread must call `stream_fence` before the target is used again.
    pub(super) unsafe fn new(
        operation: &'a Operation,
        arguments: &'a [Argument; 3],
        target: *mut f32,
        len: usize,
        stream: bool,
    ) -> Self {
        let whole_lines = target.addr().is_multiple_of(LINE) && (len * size_of::<f32>()).is_multiple_of(LINE);
        Self { operation, arguments, target, len, stream: stream && whole_lines, upcoming: &[] }
    }

    pub(super) fn fetching(self, upcoming: &'a [*const f32]) -> Self {
        Self { upcoming, ..self }
    }

    /// Applies `compute` to the first `N` arguments, `UNROLL` vectors at a time. Only unrolled operations, the cheap
    /// ones that wait for memory, stream.
    #[inline(always)]
    fn vectors<S: Simd, const N: usize, const UNROLL: usize>(&self, simd: S, compute: impl Fn([S::F32; N]) -> S::F32) {
        let (arguments, target, last) = (*self.arguments, self.target, self.len - S::LANES);
        macro_rules! load {
            ($at:expr) => {{
                let mut vectors = [simd.zero(); N];
                for (vector, argument) in vectors.iter_mut().zip(arguments) {
                    // SAFETY: no vector starts after `last`; see `new`.
                    *vector = unsafe { simd.load_ptr(argument.at($at)) };
                }
                vectors
            }};
        }
        let stream = UNROLL > 1 && self.stream;
        macro_rules! store {
            ($vector:expr, $at:expr) => {{
                let (vector, target) = ($vector, target.wrapping_add($at));
                // SAFETY: no vector starts after `last`. A pass that streams covers whole lines, so each is aligned.
                unsafe { if stream { vector.stream_ptr(target) } else { vector.store_ptr(target) } }
            }};
        }
        // The last vector may overlap the one before it, so it is computed before anything is overwritten.
        let tail = compute(load!(last));
        let mut at = 0;
        while at + (UNROLL - 1) * S::LANES < last {
            let mut results = [simd.zero(); UNROLL];
            for (index, result) in results.iter_mut().enumerate() {
                *result = compute(load!(at + index * S::LANES));
            }
            for result in &results {
                store!(*result, at);
                at += S::LANES;
            }
        }
        for _ in 1..UNROLL {
            if at < last {
                store!(compute(load!(at)), at);
                at += S::LANES;
            }
        }
        store!(tail, last);
    }

    #[inline(always)]
    fn scalars(&self, compute: impl Fn(f32, f32) -> f32) {
        let [a, b, _] = *self.arguments;
        for at in 0..self.len {
            // SAFETY: see `new`.
            unsafe { self.target.add(at).write(compute(a.at(at).read(), b.at(at).read())) }
        }
    }

    #[inline(never)]
    fn call_unary(&self, function: fn(f32) -> f32) {
        self.scalars(|x, _| function(x));
    }

    #[inline(never)]
    fn call_binary(&self, function: fn(f32, f32) -> f32) {
        self.scalars(function);
    }
}

impl SimdOp for Pass<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        macro_rules! each {
            ($unroll:literal, |$($argument:ident),+| $result:expr) => {
                self.vectors::<S, _, $unroll>(simd, #[inline(always)] |[$($argument),+]| $result)
            };
        }
        let (zero, one) = (simd.zero(), simd.splat(1.0));
        let select = S::F32::select;
        match *self.operation {
            Operation::Copy => each!(1, |x| x),
            Operation::MulAdd => each!(4, |a, b, c| a * b + c),
            Operation::AddRelu => each!(4, |a, b| (a + b).at_least(zero)),
            Operation::Select => each!(2, |condition, a, b| select(condition.eq(zero), b, a)),
            Operation::UnaryFn(function) => self.call_unary(function),
            Operation::BinaryFn(function) => self.call_binary(function),
            Operation::Unary(function) => match function {
                Unary::Abs => each!(4, |x| x.abs()),
                Unary::Neg => each!(4, |x| -x),
                Unary::Relu => each!(4, |x| x.at_least(zero)),
                Unary::Sqrt => each!(1, |x| x.sqrt()),
                Unary::Rsqrt => each!(1, |x| one / x.sqrt()),
                Unary::Reciprocal => each!(1, |x| one / x),
                Unary::Exp => simd.outline(Activate(self, Activation::Exp)),
                Unary::Log => each!(1, |x| math::log(x)),
                Unary::Tanh => simd.outline(Activate(self, Activation::Tanh)),
                Unary::Erf => simd.outline(Activate(self, Activation::Erf)),
                Unary::Sigmoid => simd.outline(Activate(self, Activation::Sigmoid)),
                Unary::Gelu => simd.outline(Activate(self, Activation::Gelu)),
                Unary::GeluTanh => simd.outline(Activate(self, Activation::GeluTanh)),
                Unary::Silu => simd.outline(Activate(self, Activation::Silu)),
                Unary::HardSwish => each!(1, |x| math::hard_swish(x)),
                Unary::Softplus => each!(1, |x| softplus(x)),
                Unary::Floor => each!(1, |x| floor(x)),
                Unary::Ceil => each!(1, |x| -floor(-x)),
                Unary::Round => each!(1, |x| round(x)),
                // Adding zero turns -0 into 0.
                Unary::Sign => each!(1, |x| select(zero.lt(x.abs()), one.copysign(x), x + zero)),
                Unary::IsNan => each!(1, |x| select(x.eq(x), zero, one)),
                Unary::Not => each!(1, |x| select(x.eq(zero), one, zero)),
                Unary::Sin => self.call_unary(f32::sin),
                Unary::Cos => self.call_unary(f32::cos),
            },
            Operation::Binary(function) => match function {
                Binary::Add => each!(4, |a, b| a + b),
                Binary::Sub => each!(4, |a, b| a - b),
                Binary::Mul => each!(4, |a, b| a * b),
                Binary::Div => each!(2, |a, b| a / b),
                Binary::Min => each!(2, |a, b| a.min(b)),
                Binary::Max => each!(2, |a, b| a.max(b)),
                Binary::Eq => each!(1, |a, b| select(a.eq(b), one, zero)),
                Binary::Lt => each!(1, |a, b| select(a.lt(b), one, zero)),
                Binary::Le => each!(1, |a, b| select(a.le(b), one, zero)),
                Binary::And => each!(1, |a, b| select(a.eq(zero) | b.eq(zero), zero, one)),
                Binary::Or => each!(1, |a, b| select(a.eq(zero) & b.eq(zero), zero, one)),
            },
        }
    }
}

/// A pass whose function is one long chain of dependent steps. Activations interleave several vectors' chains.
struct Activate<'a>(Pass<'a>, Activation);

impl SimdOp for Activate<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self(Pass { arguments: &[x, ..], target, len, upcoming, .. }, function) = self;
        let mut source = x.start;
        if x.step == 0 {
            // SAFETY: see `Pass::new`.
            (0..len).for_each(|at| unsafe { target.add(at).write(x.start.read()) });
            source = target;
        }
        let run = if upcoming.is_empty() { len } else { FETCH_RUN };
        for at in (0..len).step_by(run) {
            for block in upcoming {
                (at..at + FETCH_RUN).step_by(LINE / size_of::<f32>()).for_each(|at| prefetch(block.wrapping_add(at)));
            }
            // SAFETY: see `Pass::new`.
            unsafe { function.apply_ptr(simd, source.add(at), target.add(at), run.min(len - at)) };
        }
    }
}

/// From 2^23 every `f32` is an integer, so adding that much rounds.
#[inline(always)]
fn round<V: Vector>(x: V) -> V {
    let (magnitude, integral) = (x.abs(), x.simd().splat(8_388_608.0));
    V::select(magnitude.lt(integral), (magnitude + integral - integral).copysign(x), x)
}

#[inline(always)]
fn floor<V: Vector>(x: V) -> V {
    let nearest = round(x);
    V::select(x.lt(nearest), nearest - x.simd().splat(1.0), nearest)
}

/// `max(x, 0) + ln(1 + e^-|x|)`. The last term restores what rounding `1 + e^-|x|` lost.
#[inline(always)]
fn softplus<V: Vector>(x: V) -> V {
    let (one, small) = (x.simd().splat(1.0), math::exp(-x.abs()));
    let sum = one + small;
    x.at_least(x.simd().zero()) + (math::log(sum) + (small - (sum - one)) / sum)
}
