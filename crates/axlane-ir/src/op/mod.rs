//! The closed set of operations.

mod attributes;
mod scalar;

use std::sync::Arc;

pub use attributes::{
    Attribute, Cell, Combine, Composite, Contraction, Custom, EmptyRows, NormKind, PoolKind, Real, TypeRule, Window,
};
pub(crate) use scalar::Domain;
pub use scalar::{BinaryFn, Reduction, UnaryFn};

use crate::{Axis, Constant, DType, Dim, Encoding, Program, Symbol, Type};

/// What an instruction computes.
///
/// Operands that *broadcast* are scalars or have one common rank, and along each axis have one size or size 1.
/// Operations from [`Softmax`](Self::Softmax) to [`Composite`](Self::Composite) mean what their
/// [decomposition](crate::Assembler::decompose) computes. The last four are [dynamic](Self::is_dynamic).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A literal.
    Constant(Constant),
    /// These numbers as an `i64` vector.
    Sizes(Vec<Dim>),
    /// The `i64` vector 0, 1, ... along this axis.
    Iota(Axis),
    /// `(x)`, elementwise.
    Unary(UnaryFn),
    /// `(a, b)`, elementwise; they broadcast.
    Binary(BinaryFn),
    /// `(condition, if_true, if_false)`, elementwise; they broadcast.
    Select,
    /// `(x)` in another element type. Floats round to nearest, and become integers by truncating and saturating;
    /// integers wrap; `bool` is `x != 0`.
    Cast(DType),
    /// `(x)`, combined along some axes.
    Reduce {
        /// How elements combine.
        reduction: Reduction,
        /// In increasing order.
        axes: Vec<usize>,
        /// Whether those axes stay, with size 1.
        keep: bool,
    },
    /// `(x)`: each element is the sum of itself and those before it along this axis.
    CumulativeSum(usize),
    /// `(lhs, rhs)`: a sum of products. 16-bit floats accumulate in at least `f32`.
    Contract(Contraction),
    /// `(x[batch, channels, ...], filters[out channels, channels / groups, ...])`: cross-correlation.
    Conv {
        /// One for each spatial axis. Padding is zeros.
        windows: Vec<Window>,
        /// The number of independent groups of channels.
        groups: usize,
    },
    /// `(x[batch, channels, ...])`.
    Pool {
        /// What is computed from each window.
        kind: PoolKind,
        /// One for each spatial axis.
        windows: Vec<Window>,
    },
    /// `(x)`: the same row-major elements under these axes.
    Reshape(Vec<Axis>),
    /// `(x)`: axis `i` of the result is axis `order[i]` of `x`.
    Permute(Vec<usize>),
    /// `(x)` repeated to these axes. It is a scalar, or has their rank and along each axis their size or size 1.
    Broadcast(Vec<Axis>),
    /// `(x)`: the elements at `start + i * step` for `i` below `length`, all of which must exist.
    Slice {
        /// The axis that is cut.
        axis: usize,
        /// The first position.
        start: Dim,
        /// The number of positions.
        length: Dim,
        /// Not zero; negative to go backwards.
        step: i64,
    },
    /// One or more operands, joined along this axis.
    Concat(usize),
    /// `(x, fill)`: `x` with this many copies of a scalar before and after it on each axis.
    Pad(Vec<[Dim; 2]>),
    /// `(x, indices...)`: the `n` integer index tensors, which broadcast, pick from the `n` axes of `x` that start at
    /// this one, and their axes take the place of those. Negative indices count from the end; any other outside its
    /// axis fails the run.
    Gather(usize),
    /// `(x, updates, indices...)`: a copy of `x` with `updates` put where [`Gather`](Self::Gather) would read them.
    Scatter {
        /// The first indexed axis.
        axis: usize,
        /// How an update meets the element in its place.
        combine: Combine,
    },
    /// `(x)`: the `i64` positions that sort each line of `x`, stably. NaN is the largest value.
    ArgSort {
        /// The axis of the lines.
        axis: usize,
        /// Whether the largest comes first.
        descending: bool,
    },
    /// `(x)`: the same bits as another element type of the same size. `bool` is `bits != 0`.
    BitCast(DType),
    /// `(x[T, B, G * H], weights[G * H, H], bias[G * H], state[S, B, H])`, and for an LSTM optionally
    /// `peepholes[3 * H]`: the state after each step, `[S, T, B, H]`. The sums of a step's `G` gates are
    /// `x[t] + weights h + bias`.
    Recurrent {
        /// What a step computes.
        cell: Cell,
        /// The cell's `f`, `g` and `k`, as many as it has.
        activations: Vec<UnaryFn>,
        /// The greatest magnitude of a gate's sum; infinite for no limit.
        clip: Real,
    },
    /// `(boxes: f32[L, N, 4], eligible: bool[L, N], threshold: f32, limit: i64)`: which boxes of each list are kept.
    /// In order, and until `limit` are, an eligible one is unless its intersection over union with a kept one exceeds
    /// `threshold`. A box is its two low coordinates, then its two high ones.
    SuppressOverlaps,
    /// `(x[N, F], roots: i32[T], links: i32[M, 4], bounds[M], columns: i32[L], values[L, W])`: `[N, targets]`, what
    /// decision trees say of each row. The floats are all `f32`, or all `f64`.
    ///
    /// A node's links are its feature, where a value of at most its bound goes, where any other goes, and 1 if NaN goes
    /// with the others or else 0. A root or a link names a later node, or if it is negative, the leaf `-1 - link`. The
    /// leaves' values meet the `W` targets from their columns on, in the trees' order. Anything out of range fails the run.
    Forest {
        /// `Add`, `Max` or `Min`. The targets start at 0, or at the infinity that yields to any value.
        combine: Combine,
        /// The results for a row.
        targets: usize,
    },
    /// `(codes)`: the `f32` values that each row of bytes, along the last axis, stands for.
    ///
    /// With a `block` it is a composite of `(codes, scales)`, and optionally `zero_points` and then `blocks: i64[len]`,
    /// for a [bare](Encoding::is_bare) encoding: `(code - zero_point) * scale`. `scales` is `f32`, with a value for each
    /// block of a row. `zero_points` is the same, or holds codes; without it each is
    /// [the usual one](Encoding::usual_zero_point). `blocks` names the block of each place, if blocks are not runs.
    /// Here `codes` may also have [one code](Encoding::code_type) in each element.
    ///
    /// A session does not expand stored weights: it makes them one [encoded](Constant::encoding) constant.
    Decode {
        /// How the codes are stored.
        encoding: Encoding,
        /// The values in a row. A row of bare codes may hold more.
        len: usize,
        /// The values that share a scale, or 0 if there are no scales apart from the codes.
        block: usize,
        /// Whether a product by the result may round its other operand to bytes.
        byte_activations: bool,
    },

    /// `(x)`: `e^x` over its sum along an axis.
    Softmax {
        /// The axis of the rows.
        axis: usize,
        /// The result where a whole row is negative infinity.
        empty_rows: EmptyRows,
    },
    /// `(x)`: the logarithm of the softmax along this axis.
    LogSoftmax(usize),
    /// `(x)`, `(x, scale)` or `(x, scale, bias)`. Scale and bias have exactly the normalised axes.
    Norm {
        /// What is divided by.
        kind: NormKind,
        /// This axis and all after it are normalised together.
        axis: usize,
        /// Added under the root.
        epsilon: Real,
    },
    /// `(q[B, H, Q, D], k[B, G, K, D], v[B, G, K, E])` and an optional bias that broadcasts to `[B, H, Q, K]`:
    /// `softmax(scale q k + bias) v`. Each of the `G` key heads serves `H / G` consecutive query heads.
    ///
    /// One more operand may follow the bias. If it is of `bool`, it broadcasts as the bias does, and where it is false
    /// the score is the bias alone. If it is of `i64`, it broadcasts to `[B, 1, 1, 1]`, and counts the keys in a cache
    /// with spare room: what lies past them has no effect.
    Attention {
        /// Multiplies the scores.
        scale: Real,
        /// Whether query `i` sees only the keys up to `i + K - Q`.
        causal: bool,
        /// The weights of a query that sees no key.
        empty_rows: EmptyRows,
    },
    /// `(x, cos, sin)`: `x cos + concat(-x[half..], x[..half]) sin` along the last axis. The tables have that whole
    /// axis, and broadcast to `x` along the others.
    Rotary,
    /// `(y, g)`: the cotangent of a softmax's operand along this axis, from its result `y` and the cotangent `g` of
    /// that: `y (g - sum(g y))`.
    SoftmaxBackward(usize),
    /// `(y, g)`: the same for a [`LogSoftmax`](Self::LogSoftmax) with the result `y`: `g - e^y sum(g)`.
    LogSoftmaxBackward(usize),
    /// `(x, g)` or `(x, g, scale)`: the cotangent of the `x` of a [`Norm`](Self::Norm) whose result has the cotangent
    /// `g`.
    NormBackward {
        /// What the norm divides by.
        kind: NormKind,
        /// This axis and all after it are normalised together.
        axis: usize,
        /// Added under the root.
        epsilon: Real,
    },
    /// `(q, k, v, g)` and the operands that follow `v`: gives the cotangents of `q`, `k` and `v` in an
    /// [`Attention`](Self::Attention) whose result has the cotangent `g[B, H, Q, E]`.
    AttentionBackward {
        /// Multiplies the scores.
        scale: Real,
        /// Whether query `i` sees only the keys up to `i + K - Q`.
        causal: bool,
        /// The weights of a query that sees no key.
        empty_rows: EmptyRows,
    },
    /// `(hidden[N, D], weights[V, D], targets: i64[N])`: gives `loss[N]`, the cross-entropy of each row's logits
    /// `weights hidden` against its target, then `[N, D]`, the derivative of each loss by its row of `hidden`. Both
    /// are zero where the target is negative. A target of `V` or more fails the run.
    ProjectedCrossEntropy,
    /// `(x: f32)`: gives `x` as `u8`, then the scalar scale and zero point that map its range, with 0, onto `0..=255`.
    DynamicQuantize,
    /// `(x, scale, zero_point)`, which broadcast: `round(x / scale) + zero_point`, saturated to the zero point's type.
    Quantize,
    /// `(x, scale, zero_point)`, which broadcast: `(x - zero_point) * scale`, in the scale's type.
    Dequantize,
    /// `(lhs, rhs, lhs_zero_point, rhs_zero_point)`, all 8-bit: the `i32` product of the differences. Each zero point
    /// broadcasts to its operand.
    IntegerContract(Contraction),
    /// `(x, like)`: `x` in the element type of `like`, whose values play no part. Unlike a [`Cast`](Self::Cast), it
    /// follows the types that [floating](crate::Mark::Floating) bindings are given, and a session
    /// need not round an `f32` to 16 bits for it.
    CastLike {
        /// Whether any type but `f64` gives `f32`.
        widen: bool,
    },
    /// `(x, condition)`: `x`. Fails the run with this message if any element of the `bool` condition is false. Its
    /// decomposition leaves the check out.
    Require(String),
    /// `(x)`: `x`, without a copy. Passes do not look through it, so what is computed from it is computed anew and not
    /// shared with the same work on `x`.
    Barrier,
    /// Any operands.
    Composite(Arc<Composite>),
    /// Any operands.
    Custom(Arc<Custom>),

    /// `(x)`, of integers or `bool`: gives each symbol the value of one element. It has no results.
    ReadSizes(Vec<Symbol>),
    /// `(x)`: the `i64` coordinates `[rank, count]` of the non-zero elements. Gives this symbol the count.
    NonZero(Symbol),
    /// `(condition, captured...)`: runs one branch, which takes the captured values as its inputs.
    If {
        /// For true and for false.
        branches: [Arc<Program>; 2],
        /// The types of the results. Where the branches' sizes differ, a size is one of `defines`.
        results: Vec<Type>,
        /// The symbols that get their values from the results' shapes.
        defines: Vec<Symbol>,
    },
    /// `(limit: i64, proceed: bool, carried..., captured...)`: runs the body while `proceed` holds, at most `limit`
    /// times. Gives the last carried values, then each further output of the body, joined along its first axis.
    Loop {
        /// From `(iteration: i64, carried..., captured...)` to `(proceed: bool, carried..., further...)`.
        body: Arc<Program>,
        /// The number of carried values.
        carried: usize,
        /// The types of the results. A carried value has its result's type in every iteration.
        results: Vec<Type>,
        /// The symbols that get their values from the results' shapes, and in each iteration from the carried values'.
        /// After no iteration, those of joined results are 0.
        defines: Vec<Symbol>,
    },
}

/// A pattern for the composites that have no size among their settings.
///
/// Interpreters match `Op` exhaustively, and give these their decompositions. So a new composite is added here alone,
/// and the compiler lists what a new primitive needs.
#[doc(hidden)]
#[macro_export]
macro_rules! composites {
    () => {
        $crate::Op::Softmax { .. }
            | $crate::Op::LogSoftmax(_)
            | $crate::Op::Norm { .. }
            | $crate::Op::Attention { .. }
            | $crate::Op::Rotary
            | $crate::Op::ProjectedCrossEntropy
            | $crate::Op::SoftmaxBackward(_)
            | $crate::Op::LogSoftmaxBackward(_)
            | $crate::Op::NormBackward { .. }
            | $crate::Op::AttentionBackward { .. }
            | $crate::Op::DynamicQuantize
            | $crate::Op::Quantize
            | $crate::Op::Dequantize
            | $crate::Op::IntegerContract(_)
            | $crate::Op::CastLike { .. }
            | $crate::Op::Require(_)
            | $crate::Op::Barrier
            | $crate::Op::Composite(_)
    };
}

/// A pattern for the operations that need an executor: the dynamic ones, and users' own.
#[doc(hidden)]
#[macro_export]
macro_rules! executed {
    () => {
        $crate::Op::ReadSizes(_)
            | $crate::Op::NonZero(_)
            | $crate::Op::If { .. }
            | $crate::Op::Loop { .. }
            | $crate::Op::Custom(_)
    };
}

impl Op {
    /// The name in printed programs, and the key of its kernels in a registry.
    pub fn name(&self) -> &str {
        match self {
            Self::Constant(_) => "constant",
            Self::Sizes(_) => "sizes",
            Self::Iota(_) => "iota",
            Self::Unary(function) => function.name(),
            Self::Binary(function) => function.name(),
            Self::Select => "select",
            Self::Cast(_) => "cast",
            Self::Reduce { reduction, .. } => reduction.name(),
            Self::CumulativeSum(_) => "cumulative_sum",
            Self::Contract(_) => "contract",
            Self::Conv { .. } => "conv",
            Self::Pool { kind: PoolKind::Max, .. } => "max_pool",
            Self::Pool { .. } => "average_pool",
            Self::Reshape(_) => "reshape",
            Self::Permute(_) => "permute",
            Self::Broadcast(_) => "broadcast",
            Self::Slice { .. } => "slice",
            Self::Concat(_) => "concat",
            Self::Pad(_) => "pad",
            Self::Gather(_) => "gather",
            Self::Scatter { .. } => "scatter",
            Self::ArgSort { .. } => "arg_sort",
            Self::BitCast(_) => "bit_cast",
            Self::Recurrent { .. } => "recurrent",
            Self::SuppressOverlaps => "suppress_overlaps",
            Self::Forest { .. } => "forest",
            Self::Decode { .. } => "decode",
            Self::Softmax { .. } => "softmax",
            Self::LogSoftmax(_) => "log_softmax",
            Self::Norm { kind: NormKind::Layer, .. } => "layer_norm",
            Self::Norm { kind: NormKind::Rms, .. } => "rms_norm",
            Self::Attention { .. } => "attention",
            Self::Rotary => "rotary",
            Self::SoftmaxBackward(_) => "softmax_backward",
            Self::LogSoftmaxBackward(_) => "log_softmax_backward",
            Self::NormBackward { kind: NormKind::Layer, .. } => "layer_norm_backward",
            Self::NormBackward { kind: NormKind::Rms, .. } => "rms_norm_backward",
            Self::AttentionBackward { .. } => "attention_backward",
            Self::ProjectedCrossEntropy => "projected_cross_entropy",
            Self::DynamicQuantize => "dynamic_quantize",
            Self::Quantize => "quantize",
            Self::Dequantize => "dequantize",
            Self::IntegerContract(_) => "integer_contract",
            Self::CastLike { .. } => "cast_like",
            Self::Require(_) => "require",
            Self::Barrier => "barrier",
            Self::Composite(composite) => &composite.name,
            Self::Custom(custom) => &custom.name,
            Self::ReadSizes(_) => "read_sizes",
            Self::NonZero(_) => "non_zero",
            Self::If { .. } => "if",
            Self::Loop { .. } => "loop",
        }
    }

    /// Whether the operation has one result, whose sizes do not depend on data, and no
    /// [decomposition](crate::Assembler::decompose). Every interpreter has code of its own for these.
    pub fn is_primitive(&self) -> bool {
        use Op::*;
        match self {
            Constant(_) | Sizes(_) | Iota(_) | Unary(_) | Binary(_) | Select | Cast(_) | BitCast(_) => true,
            Reduce { .. } | CumulativeSum(_) | Contract(_) | Conv { .. } | Pool { .. } | Recurrent { .. } => true,
            Reshape(_) | Permute(_) | Broadcast(_) | Slice { .. } | Concat(_) | Pad(_) => true,
            Gather(_) | Scatter { .. } | ArgSort { .. } | SuppressOverlaps | Forest { .. } => true,
            Decode { block, .. } => *block == 0,
            composites!() | executed!() => false,
        }
    }

    /// Whether each element of the result depends only on the operands' elements in the same place.
    pub fn is_elementwise(&self) -> bool {
        matches!(self, Self::Unary(_) | Self::Binary(_) | Self::Select | Self::Cast(_))
    }

    /// Whether the result is the operand's own elements, rearranged by strides alone.
    pub fn is_view(&self) -> bool {
        matches!(self, Self::Reshape(_) | Self::Permute(_) | Self::Broadcast(_) | Self::Slice { .. })
    }

    /// Whether sizes or control flow depend on the operands' values, so that planning must wait for them.
    pub fn is_dynamic(&self) -> bool {
        matches!(self, Self::ReadSizes(_) | Self::NonZero(_) | Self::If { .. } | Self::Loop { .. })
    }

    /// The symbols that get their values when this operation runs.
    pub fn defined_symbols(&self) -> &[Symbol] {
        match self {
            Self::ReadSizes(symbols) | Self::If { defines: symbols, .. } | Self::Loop { defines: symbols, .. } => {
                symbols
            }
            Self::NonZero(count) => std::slice::from_ref(count),
            _ => &[],
        }
    }

    /// The programs nested in this operation.
    pub fn bodies(&self) -> &[Arc<Program>] {
        match self {
            Self::Composite(composite) => std::slice::from_ref(&composite.body),
            Self::If { branches, .. } => branches,
            Self::Loop { body, .. } => std::slice::from_ref(body),
            _ => &[],
        }
    }

    /// Calls `visit` for every symbol that the operation's settings and bodies mention.
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(&Symbol)) {
        let _ = self.map_dims(&mut |dim| {
            dim.for_each_symbol(visit);
            dim.clone()
        });
        for instruction in self.bodies().iter().flat_map(|body| body.instructions()) {
            instruction.op.for_each_symbol(visit);
        }
    }

    /// The same operation with every size in its settings passed through `map`. Bodies stay as they are.
    #[must_use]
    pub fn map_dims(&self, map: &mut dyn FnMut(&Dim) -> Dim) -> Self {
        use Op::*;
        let mut op = self.clone();
        let dims: Vec<&mut Dim> = match &mut op {
            Sizes(dims) => dims.iter_mut().collect(),
            Iota(axis) => vec![&mut axis.size],
            Reshape(axes) | Broadcast(axes) => axes.iter_mut().map(|axis| &mut axis.size).collect(),
            Slice { start, length, .. } => vec![start, length],
            Pad(padding) => padding.iter_mut().flatten().collect(),
            Conv { windows, .. } | Pool { windows, .. } => {
                windows.iter_mut().flat_map(|window| window.padding.iter_mut().chain([&mut window.size])).collect()
            }
            Custom(custom) => sizes_in(&mut Arc::make_mut(custom).results),
            If { results, .. } | Loop { results, .. } => sizes_in(results),
            // Listed, because a size that a new operation left out here would never get its value.
            Constant(_) | Unary(_) | Binary(_) | Select | Cast(_) | BitCast(_) | Decode { .. } => vec![],
            Reduce { .. } | CumulativeSum(_) | Contract(_) | Recurrent { .. } | Permute(_) | Concat(_) => vec![],
            Gather(_) | Scatter { .. } | ArgSort { .. } | SuppressOverlaps | Forest { .. } => vec![],
            composites!() | ReadSizes(_) | NonZero(_) => vec![],
        };
        for dim in dims {
            *dim = map(dim);
        }
        op
    }
}

fn sizes_in(types: &mut [Type]) -> Vec<&mut Dim> {
    types.iter_mut().flat_map(|ty| &mut ty.axes).map(|axis| &mut axis.size).collect()
}
