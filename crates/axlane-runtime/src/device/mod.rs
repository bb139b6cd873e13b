//! What a back end implements to run programs on a device with memory of its own, such as a GPU.
//!
//! A session groups instructions, lays buffers out and moves data. A [`Device`] turns each group, which it gets as
//! [`Work`], into a [`Kernel`], and runs [batches](Batch) of those. What it does not take runs on the CPU.

mod work;

use std::{any::Any, fmt, ops::Range, sync::Arc, time::Duration};

use axlane_ir::{DType, Encoding, Error, Op};
pub use axlane_profile::Limits;
pub use work::{Head, Operand, Source, Step, Work};

/// Every [`Span`] that a kernel is given starts at a multiple of this, and may be rounded up to one.
pub const ALIGNMENT: usize = 256;

/// A buffer on a device. It is freed with its last clone.
pub type Memory = Arc<dyn Any + Send + Sync>;

/// Some bytes of a buffer.
#[derive(Clone, Debug)]
pub struct Span<'a> {
    /// The buffer.
    pub memory: &'a Memory,
    /// They start at a multiple of four.
    pub bytes: Range<usize>,
}

/// [`Work`] that is ready to run.
#[derive(Debug)]
pub struct Kernel {
    /// Its name in profiles, after `axlane::`.
    pub name: String,
    /// The memory that it needs during a call.
    pub scratch_bytes: usize,
    /// The device's own form of it.
    pub code: Box<dyn Any + Send + Sync>,
}

/// A back end.
pub trait Device: fmt::Debug + Send + Sync {
    /// What it is, for people.
    fn description(&self) -> &str;

    /// What the names of its kernels end in, such as `gpu`.
    fn kind(&self) -> &'static str;

    /// Whether it has a kernel for `op` on operands of these types.
    fn takes(&self, op: &Op, operands: &[DType]) -> bool;

    /// Whether its kernels read weights in this encoding. Others are decoded for it.
    fn reads(&self, encoding: Encoding) -> bool;

    /// The bytes of its largest buffer.
    fn largest_buffer(&self) -> usize;

    /// The kernel, or `None` to leave these sizes to the CPU.
    fn plan(&self, work: &Work<'_>) -> Result<Option<Kernel>, Error>;

    /// A buffer of zeros.
    fn allocate(&self, bytes: usize) -> Result<Memory, Error>;

    /// Starts a list of commands.
    fn begin(&self, is_timed: bool) -> Box<dyn Batch + '_>;

    /// Measures its rate of arithmetic and its memory's bandwidth.
    fn limits(&self) -> Result<Limits, Error>;
}

/// Commands that run in order once they are submitted.
pub trait Batch {
    /// Fills `to` with these bytes, as they are now.
    fn upload(&mut self, bytes: &[u8], to: Span<'_>) -> Result<(), Error>;

    /// Asks for these bytes.
    fn download(&mut self, from: Span<'_>) -> Result<(), Error>;

    /// Copies whole words between two buffers.
    fn copy(&mut self, from: Span<'_>, to: Span<'_>) -> Result<(), Error>;

    /// Calls a kernel on the [buffers](Operand::buffer) of its work, and then its scratch.
    fn call(&mut self, kernel: &Kernel, buffers: &[Span<'_>]) -> Result<(), Error>;

    /// Runs the commands, and hands each download to `receive` in order. Gives each command's time if it is timed.
    fn submit(self: Box<Self>, receive: &mut dyn FnMut(&[u8])) -> Result<Vec<Duration>, Error>;
}
