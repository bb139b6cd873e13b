//! Runs a map over one piece of its output, a block at a time.

use std::mem::MaybeUninit;
use std::{ptr, slice};

use axlane_simd::{Simd, SimdOp, stream_fence};

use super::gather::gather;
use super::pass::{Argument, Pass};
use super::program::Place;
use super::{Access, Byte, Input, Map, Operand, SCRATCH};
use crate::integers::to_byte;
use crate::lanes::MAX_LANES;
use crate::stream::LINE;

/// A piece of the output.
pub(super) enum Piece<'a> {
    F32(&'a mut [f32]),
    Bytes(Byte, &'a mut [u8]),
}

type Lanes = [f32; MAX_LANES];

#[repr(C, align(64))]
struct Scratch {
    buffers: [f32; SCRATCH],
    /// For each input, its one value or a block that is shorter than a vector.
    vectors: [Lanes; Map::MAX_INPUTS],
}

/// The repeating row that an input's buffer holds, if `len` is not 0.
#[derive(Clone, Copy, Default)]
struct Gathered {
    offset: usize,
    first_row: u32,
    len: u32,
}

struct Task<'a> {
    map: &'a Map,
    operands: &'a [Operand<'a>],
    buffers: *mut f32,
    vectors: *mut Lanes,
    /// Each input's current block.
    arguments: [Argument; Map::MAX_INPUTS],
    gathered: [Gathered; Map::MAX_INPUTS],
}

/// Computes `piece`, which starts at element `start`.
///
/// # Safety
/// `Map::check` must have passed for the operands and the whole output.
pub(super) unsafe fn run(map: &Map, operands: &[Operand<'_>], start: usize, mut piece: Piece<'_>, stream: bool) {
    let mut scratch = MaybeUninit::<Scratch>::uninit();
    let buffers = scratch.as_mut_ptr().cast::<f32>();
    let mut task = Task {
        map,
        operands,
        buffers,
        vectors: buffers.wrapping_add(SCRATCH).cast(),
        arguments: [Argument::repeated(ptr::null()); Map::MAX_INPUTS],
        gathered: Default::default(),
    };
    let (floats, total) = match &mut piece {
        Piece::F32(floats) => (floats.as_mut_ptr(), floats.len()),
        Piece::Bytes(_, bytes) => (ptr::null_mut(), bytes.len()),
    };
    let direct = matches!(piece, Piece::F32(_));
    let block = if direct && map.needs_no_buffer { total } else { map.block };
    let mut done = 0;
    while done < total {
        let output = floats.wrapping_add(done);
        let left = if stream { up_to_a_line(output, total - done, done == 0) } else { total - done };
        // SAFETY: the block lies within the piece and the checked operands, and fits any buffer that it uses. The
        // steps leave `len` values at `result`.
        unsafe {
            let len = task.load_inputs(start + done, left, block, output);
            let result = task.compute(len, (direct && len >= MAX_LANES).then_some(output), stream);
            match &mut piece {
                Piece::F32(_) if result == output => {}
                Piece::F32(_) => ptr::copy_nonoverlapping(result, output, len),
                Piece::Bytes(kind, bytes) => {
                    map.isa.dispatch(Narrow(*kind, slice::from_raw_parts(result, len), &mut bytes[done..]))
                }
            }
            done += len;
        }
    }
    if stream {
        stream_fence();
    }
}

/// Shortens the `left` values at `output` so that the blocks between a piece's ends are whole lines, which can stream.
fn up_to_a_line(output: *mut f32, left: usize, is_first: bool) -> usize {
    const PER_LINE: usize = LINE / size_of::<f32>();
    match output.align_offset(LINE) {
        0 if left > PER_LINE => left / PER_LINE * PER_LINE,
        head @ 1.. if is_first => head.min(left),
        _ => left,
    }
}

impl Task<'_> {
    fn buffer(&self, index: usize) -> *mut f32 {
        self.buffers.wrapping_add(index * self.map.buffer_stride)
    }

    /// Chooses the length of the block at `start`, and points `arguments` at each input's part of it.
    #[inline(always)]
    unsafe fn load_inputs(&mut self, start: usize, mut left: usize, block: usize, output: *const f32) -> usize {
        for (index, (input, operand)) in self.map.inputs.iter().zip(self.operands).enumerate() {
            if matches!(input.access, Access::Gathered(_)) {
                continue;
            }
            let run = input.walk.locate(start);
            left = left.min(run.len);
            self.arguments[index] = match (input.access, operand) {
                (_, Operand::Output) => Argument::block(output),
                (Access::Direct, Operand::F32(values)) => Argument::block(values.as_ptr().wrapping_add(run.offset)),
                _ => {
                    let vector = self.vectors.wrapping_add(index);
                    // SAFETY: there is a vector for each input.
                    unsafe { vector.write([operand.get(run.offset); MAX_LANES]) };
                    Argument::repeated(vector.cast())
                }
            };
        }
        let len = match left.checked_sub(block) {
            None | Some(0) => left,
            // Leave enough for the next block to fill a vector.
            Some(1..MAX_LANES) => block - MAX_LANES,
            Some(_) => block,
        };
        for (index, input) in self.map.inputs.iter().enumerate() {
            if let Access::Gathered(buffer) = input.access {
                let buffer = self.buffer(buffer);
                self.arguments[index] = Argument::block(buffer);
                if !self.note_gathered(index, input, start, len) {
                    // SAFETY: a buffer holds a block and a vector more.
                    unsafe { gather(self.map.isa, self.operands[index], &input.walk, start, len, buffer) };
                }
            }
            if len < MAX_LANES && !matches!(input.access, Access::Repeated) {
                let (short, vector) = (self.arguments[index], self.vectors.wrapping_add(index));
                // SAFETY: the block holds `len` values, and there is a vector for each input.
                unsafe { vector.write(std::array::from_fn(|lane| short.at(lane.min(len - 1)).read())) };
                self.arguments[index] = Argument::block(vector.cast());
            }
        }
        len
    }

    /// Records what an input's buffer is about to hold, and says whether it holds that already.
    fn note_gathered(&mut self, index: usize, input: &Input, start: usize, len: usize) -> bool {
        let Some(period) = input.period() else { return false };
        let (run, rows) = input.walk.locate_in_plane(start);
        let (held, repeats) = (&mut self.gathered[index], len <= run.len + (rows - 1) * period);
        let wanted = Gathered { offset: run.offset, first_row: run.len as u32, len: len as u32 };
        let same =
            repeats && (held.offset, held.first_row) == (wanted.offset, wanted.first_row) && held.len >= wanted.len;
        if !same {
            *held = if repeats { wanted } else { Gathered::default() };
        }
        same
    }

    /// Runs the steps, the last of them into `output` if there is one, and gives the address of the result.
    #[inline(always)]
    unsafe fn compute(&self, len: usize, output: Option<*mut f32>, stream: bool) -> *mut f32 {
        let program = &self.map.program;
        let (mut upcoming, mut count) = ([ptr::null(); Map::MAX_INPUTS], 0);
        for (input, argument) in self.map.inputs.iter().zip(&self.arguments).filter(|_| self.map.fetches_ahead) {
            upcoming[count] = argument.at(len);
            count += usize::from(matches!(input.access, Access::Direct));
        }
        let mut target = ptr::null_mut();
        for (index, step) in program.steps.iter().enumerate() {
            let argument = |at: usize| match step.arguments[at] {
                Place::Input(input) => self.arguments[input],
                Place::Constant(constant) => Argument::repeated(program.constants[constant].as_ptr()),
                Place::Buffer(buffer) => Argument::block(self.buffer(buffer)),
            };
            let arguments = [argument(0), argument(1), argument(2)];
            let output = output.filter(|_| index + 1 == program.steps.len());
            target = output.unwrap_or(self.buffer(step.buffer));
            let (len, stream) = (len.max(MAX_LANES), stream && output.is_some());
            // SAFETY: `load_inputs` or an earlier step filled each argument, short blocks up to a whole vector. `run`
            // fences.
            let pass = unsafe { Pass::new(&step.operation, &arguments, target, len, stream) };
            self.map.isa.dispatch(pass.fetching(&upcoming[..count]));
        }
        target
    }
}

struct Narrow<'a>(Byte, &'a [f32], &'a mut [u8]);

impl SimdOp for Narrow<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let pairs = self.2.iter_mut().zip(self.1);
        match self.0 {
            Byte::Bool => pairs.for_each(|(byte, &value)| *byte = u8::from(value != 0.0)),
            Byte::U8 => pairs.for_each(|(byte, &value)| *byte = to_byte::<0, 255>(value)),
            Byte::I8 => pairs.for_each(|(byte, &value)| *byte = to_byte::<-128, 127>(value)),
        }
    }
}
