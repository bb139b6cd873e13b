//! SIMD kernels for maps, strided copies, gathers, reductions, norms and softmax.
//!
//! ```
//! use axlane_elementwise::{Binary, Expression, Map, MapInput, Operand, Unary};
//! use axlane_elementwise::simd::Isa;
//! use axlane_elementwise::threads::Pool;
//!
//! // relu(x + bias) in one pass, with the bias broadcast over two rows.
//! let mut expression = Expression::new();
//! let (x, bias) = (expression.input(0), expression.input(1));
//! let sum = expression.binary(Binary::Add, x, bias);
//! let result = expression.unary(Unary::Relu, sum);
//! let inputs = [MapInput::f32(&[3, 1]), MapInput::f32(&[0, 1])];
//! let map = Map::new(&expression, result, &[2, 3], &inputs, Isa::best())?;
//!
//! let mut output = [0.0; 6];
//! let operands = [Operand::F32(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), Operand::F32(&[0.0, -3.0, 1.0])];
//! map.run(&operands, &mut output, Pool::serial());
//! assert_eq!(output, [1.0, 0.0, 4.0, 4.0, 2.0, 7.0]);
//! # Ok::<(), axlane_elementwise::Error>(())
//! ```
//!
//! Every kernel is a plan. Making one validates shapes and may fail. Running one allocates nothing,
//! overwrites whatever the output held, and gives the same bits on any number of threads. It panics only if it is given
//! slices that do not match the plan.
//!
//! Strides count elements, and a stride of 0 broadcasts. A strided slice starts at the first element, and may go on past
//! the last. A dense slice has exactly the planned length.

mod abs;
mod backward;
mod blend;
mod convert;
mod copy;
mod descent;
mod error;
mod forest;
mod hash;
mod integers;
mod lanes;
mod lines;
mod map;
mod norm;
mod overlaps;
mod picks;
mod pipeline;
mod reduce;
mod rotary;
mod softmax;
mod stream;
mod tasks;
#[cfg(test)]
mod tests;
mod walk;
mod wide;

pub use abs::Abs;
pub use axlane_simd as simd;
pub use axlane_threads as threads;
pub use backward::{NormBackward, SoftmaxBackward};
pub use blend::Blend;
pub use convert::HalfConversion;
pub use copy::{Placement, StridedCopy};
pub use descent::Descent;
pub use error::Error;
pub use forest::Forest;
pub use hash::PositionHash;
pub use integers::{IntegerConversion, look_up};
pub use lines::Lines;
pub use map::{Binary, Byte, Expression, Map, MapInput, Operand, Unary, Value};
pub use norm::Norm;
pub use overlaps::Overlaps;
pub use picks::{OutOfRange, Picks};
pub use pipeline::{Pipeline, Step, StepFn};
pub use reduce::{Reduce, Reduction};
pub use rotary::Rotary;
pub use softmax::{MaskedRow, Softmax};
pub use wide::WideOp;
