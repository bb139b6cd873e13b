//! Fused elementwise expressions, evaluated in one pass over blocks that stay in the first-level cache.

mod expression;
mod gather;
mod pass;
mod program;
mod task;
mod whole;

use axlane_simd::Isa;
use axlane_threads::Pool;

use crate::Error;
use crate::lanes::MAX_LANES;
use crate::stream::exceeds_cache;
use crate::tasks::{BYTE_NANOS, for_each_piece, task_len};
use crate::walk::{Axis, Walk, element_count, extent};
pub use expression::{Binary, Expression, Unary, Value};
use program::Program;
use task::Piece;
pub use whole::{Term, map};

/// The values in all of a task's buffers: 24 KB.
const SCRATCH: usize = 6144;
const MAX_BLOCK: usize = if cfg!(test) { 128 } else { 1024 };
/// Operands this large are not in the second-level cache.
const FETCH_BYTES: usize = if cfg!(test) { 4 << 10 } else { 1 << 20 };
/// Rows this long are read where they lie, though each then ends a block.
const LONG_ROW: usize = MAX_BLOCK / 4;

/// What a byte of a [`Map`]'s input or output stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Byte {
    /// 0 for 0, and 1 for anything else.
    Bool,
    /// From 0 to 255. A result is truncated and saturated, and NaN becomes 0.
    U8,
    /// The same, from -128 to 127.
    I8,
}

impl Byte {
    #[inline(always)]
    fn read(self, byte: u8) -> f32 {
        match self {
            Self::Bool => f32::from(byte != 0),
            Self::U8 => f32::from(byte),
            Self::I8 => f32::from(byte as i8),
        }
    }
}

/// The element type and the strides of one input of a [`Map`].
#[derive(Clone, Copy, Debug)]
pub struct MapInput<'a> {
    is_bytes: bool,
    strides: &'a [usize],
}

impl<'a> MapInput<'a> {
    /// An `f32` input, with a stride for each axis of the output.
    pub fn f32(strides: &'a [usize]) -> Self {
        Self { is_bytes: false, strides }
    }

    /// An input of bytes, with a stride for each axis of the output.
    pub fn bytes(strides: &'a [usize]) -> Self {
        Self { is_bytes: true, strides }
    }
}

/// The data of one input of a [`Map`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Operand<'a> {
    /// For [`MapInput::f32`].
    F32(&'a [f32]),
    /// For [`MapInput::bytes`].
    Bytes(Byte, &'a [u8]),
    /// For a dense [`MapInput::f32`] that the output holds, and is to replace.
    Output,
}

impl Operand<'_> {
    #[inline(always)]
    fn get(self, offset: usize) -> f32 {
        match self {
            Self::F32(values) => values[offset],
            Self::Bytes(kind, values) => kind.read(values[offset]),
            Self::Output => unreachable!("a dense input is read directly"),
        }
    }
}

/// How a block of an input reaches the steps.
#[derive(Clone, Copy, Debug)]
enum Access {
    /// From where it lies.
    Direct,
    /// As one value for the whole block.
    Repeated,
    /// Through this buffer.
    Gathered(usize),
}

#[derive(Clone, Debug)]
struct Input {
    is_bytes: bool,
    walk: Walk,
    extent: usize,
    access: Access,
}

impl Input {
    /// The length of a short row that repeats, as a per-channel operand does. It is gathered once for many blocks.
    fn period(&self) -> Option<usize> {
        let (row, rows) = (self.walk.inner.size, self.walk.second());
        (rows.size > 1 && rows.stride == 0 && (1..=MAX_BLOCK / 2).contains(&row)).then_some(row)
    }

    fn new(layout: &MapInput<'_>, shape: &[usize], buffers: &mut usize) -> Result<Self, Error> {
        let (extent, mut walk) = (extent(shape, layout.strides)?, Walk::of(shape, layout.strides));
        if walk.inner == Axis::UNIT {
            walk.inner.stride = 1;
        }
        let mut input = Self { is_bytes: layout.is_bytes, walk, extent, access: Access::Direct };
        let long = input.walk.is_flat() || (input.walk.inner.size >= LONG_ROW && input.period().is_none());
        input.access = match input.walk.inner.stride {
            0 if long => Access::Repeated,
            1 if long && !input.is_bytes => Access::Direct,
            _ => Access::Gathered(std::mem::replace(buffers, *buffers + 1)),
        };
        Ok(input)
    }
}

/// Evaluates an [`Expression`] for each element of a dense output, from inputs of any strides.
///
/// ```
/// use axlane_elementwise::{Binary, Expression, Map, MapInput, Operand, Unary};
/// use axlane_elementwise::simd::Isa;
/// use axlane_elementwise::threads::Pool;
///
/// // relu(x + bias) in one pass, with the bias broadcast over two rows.
/// let mut expression = Expression::new();
/// let (x, bias) = (expression.input(0), expression.input(1));
/// let sum = expression.binary(Binary::Add, x, bias);
/// let result = expression.unary(Unary::Relu, sum);
/// let inputs = [MapInput::f32(&[3, 1]), MapInput::f32(&[0, 1])];
/// let map = Map::new(&expression, result, &[2, 3], &inputs, Isa::best())?;
///
/// let mut output = [0.0; 6];
/// let operands = [Operand::F32(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), Operand::F32(&[0.0, -3.0, 1.0])];
/// map.run(&operands, &mut output, Pool::serial());
/// assert_eq!(output, [1.0, 0.0, 4.0, 4.0, 2.0, 7.0]);
/// # Ok::<(), axlane_elementwise::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Map {
    program: Program,
    inputs: Vec<Input>,
    len: usize,
    block: usize,
    buffer_stride: usize,
    needs_no_buffer: bool,
    task_len: usize,
    stream: bool,
    fetches_ahead: bool,
    isa: Isa,
}

impl Map {
    /// The most inputs that a map takes.
    pub const MAX_INPUTS: usize = 16;
    /// The most operations that a result may depend on.
    pub const MAX_STEPS: usize = 96;

    /// Plans to compute `result` for an output of `shape`.
    ///
    /// # Errors
    /// If the expression reads a missing input or exceeds a limit, or an input's strides do not fit the shape.
    pub fn new(
        expression: &Expression,
        result: Value,
        shape: &[usize],
        inputs: &[MapInput<'_>],
        isa: Isa,
    ) -> Result<Self, Error> {
        let program = Program::new(expression, result, inputs.len())?;
        let limits = [("inputs", Self::MAX_INPUTS, inputs.len()), ("steps", Self::MAX_STEPS, program.steps.len())];
        if let Some((what, limit, count)) = limits.into_iter().find(|(_, limit, count)| count > limit) {
            return Err(Error::MapLimit { what, limit, count });
        }
        let (len, mut buffers) = (element_count(shape)?, program.buffers);
        let inputs =
            inputs.iter().map(|input| Input::new(input, shape, &mut buffers)).collect::<Result<Vec<_>, _>>()?;

        // Within the limits, this is at least two vectors.
        let capacity = ((SCRATCH / buffers / MAX_LANES - 1) * MAX_LANES).min(MAX_BLOCK);
        let block = block_len(capacity, inputs.iter().filter_map(Input::period).max().unwrap_or(1));
        let sizes = inputs.iter().map(|input| input.extent.min(len) * if input.is_bytes { 1 } else { 4 });
        let bytes = sizes.fold(4 * len, usize::saturating_add);
        let compute: f32 = program.steps.iter().map(|step| step.operation.nanos()).sum();
        Ok(Self {
            task_len: task_len(len, compute + bytes as f32 / len.max(1) as f32 * BYTE_NANOS, block),
            needs_no_buffer: program.steps.len() == 1 && buffers == 1,
            buffer_stride: capacity + MAX_LANES,
            stream: exceeds_cache(bytes),
            fetches_ahead: program.steps.len() > 1 && bytes > FETCH_BYTES,
            program,
            inputs,
            len,
            block,
            isa,
        })
    }

    /// The operation, type and level, such as `add_f32_avx2`, or `map_f32_avx2` for several steps.
    pub fn kernel_name(&self) -> String {
        match &self.program.steps[..] {
            [step] => format!("{}_f32_{}", step.operation.name(), self.isa),
            _ => format!("map_f32_{}", self.isa),
        }
    }

    /// Computes an `f32` output.
    ///
    /// # Panics
    /// If an operand is missing, of the wrong kind or too short, or the output is not of the planned length.
    pub fn run(&self, operands: &[Operand<'_>], output: &mut [f32], pool: &Pool) {
        // Lines that were just read are in the cache already.
        let stream = !self.check(operands, output.len()) && self.stream;
        for_each_piece(pool, output, self.task_len, |start, piece| {
            // SAFETY: checked above.
            unsafe { task::run(self, operands, start, Piece::F32(piece), stream) }
        });
    }

    /// Computes an output of bytes.
    ///
    /// # Panics
    /// As [`run`](Self::run) does, and if an operand is [`Operand::Output`].
    pub fn run_bytes(&self, operands: &[Operand<'_>], kind: Byte, output: &mut [u8], pool: &Pool) {
        assert!(!self.check(operands, output.len()), "an output of bytes cannot hold an input");
        for_each_piece(pool, output, self.task_len, |start, piece| {
            // SAFETY: checked above.
            unsafe { task::run(self, operands, start, Piece::Bytes(kind, piece), false) }
        });
    }

    /// Panics unless the slices match the plan. Says whether the output holds an input.
    fn check(&self, operands: &[Operand<'_>], output_len: usize) -> bool {
        assert!(output_len == self.len, "the map was planned for {} elements", self.len);
        assert!(operands.len() == self.inputs.len(), "the map was planned for {} inputs", self.inputs.len());
        let mut in_place = false;
        for (index, (operand, input)) in operands.iter().zip(&self.inputs).enumerate() {
            let fits = match operand {
                Operand::F32(values) => !input.is_bytes && values.len() >= input.extent,
                Operand::Bytes(_, values) => input.is_bytes && values.len() >= input.extent,
                Operand::Output => {
                    in_place = true;
                    self.len == 0 || (matches!(input.access, Access::Direct) && input.walk.is_flat())
                }
            };
            assert!(fits, "operand {index} is not of the kind or length that the map was planned for");
        }
        in_place
    }
}

/// The longest block of whole periods and, if that fits, whole vectors.
fn block_len(capacity: usize, period: usize) -> usize {
    let with_vectors = period * (MAX_LANES >> period.trailing_zeros().min(MAX_LANES.ilog2()));
    let unit = [with_vectors, period].into_iter().find(|&unit| unit <= capacity).unwrap_or(MAX_LANES);
    capacity / unit * unit
}
