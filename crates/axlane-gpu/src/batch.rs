//! Commands that go to the queue together.

use std::{
    num::NonZeroU64,
    sync::mpsc,
    time::{Duration, Instant},
};

use axlane_runtime::device::{Batch, Kernel, Span};
use wgpu::{Buffer, BufferUsages, CommandEncoder, ComputePass, QuerySet};

use crate::{Gpu, Result, device::Pass};

/// Two timestamps each, and a set holds 4,096.
const COMMANDS_IN_A_SET: usize = 2048;

pub(crate) struct Commands<'a> {
    gpu: &'a Gpu,
    /// Kernels share one, unless they are timed.
    pass: Option<ComputePass<'static>>,
    encoder: Option<CommandEncoder>,
    /// With the bytes that were asked for.
    downloads: Vec<(Buffer, usize)>,
    clock: Clock,
}

enum Clock {
    Off,
    /// The sets, and the commands so far.
    Timestamps(Vec<QuerySet>, usize),
    /// For an adapter without timestamps: each command is submitted and awaited alone.
    Wall(Vec<Duration>),
}

fn buffer<'a>(span: &Span<'a>) -> &'a Buffer {
    span.memory.downcast_ref().expect("the memory is a GPU's")
}

fn words(bytes: usize) -> usize {
    bytes.next_multiple_of(4)
}

impl<'a> Commands<'a> {
    pub(crate) fn new(gpu: &'a Gpu, is_timed: bool) -> Self {
        let clock = match (is_timed, gpu.abilities.has_timestamps) {
            (false, _) => Clock::Off,
            (true, true) => Clock::Timestamps(Vec::new(), 0),
            (true, false) => Clock::Wall(Vec::new()),
        };
        Self { gpu, pass: None, encoder: None, downloads: Vec::new(), clock }
    }

    /// Ends any pass.
    fn encoder(&mut self) -> &mut CommandEncoder {
        self.pass = None;
        self.encoder.get_or_insert_with(|| self.gpu.device.create_command_encoder(&Default::default()))
    }

    /// Begins a pass, which notes the current command's start, its end or both.
    fn begin_pass(&mut self, [starts, ends]: [bool; 2]) {
        let stamp = match &self.clock {
            Clock::Timestamps(sets, count) => sets.last().cloned().zip(Some((count % COMMANDS_IN_A_SET * 2) as u32)),
            _ => None,
        };
        let timestamp_writes = stamp.as_ref().map(|(query_set, first)| wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: starts.then_some(*first),
            end_of_pass_write_index: ends.then_some(first + 1),
        });
        let pass = self.encoder().begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        self.pass = Some(pass.forget_lifetime());
    }

    fn command(&mut self, record: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let gpu = self.gpu;
        gpu.attempt(|| {
            if let Clock::Timestamps(sets, count) = &mut self.clock
                && count.is_multiple_of(COMMANDS_IN_A_SET)
            {
                let (ty, count) = (wgpu::QueryType::Timestamp, 2 * COMMANDS_IN_A_SET as u32);
                sets.push(gpu.device.create_query_set(&wgpu::QuerySetDescriptor { label: None, ty, count }));
            }
            record(self)?;
            let start = Instant::now();
            if let Clock::Wall(_) = self.clock {
                self.send()?;
            }
            match &mut self.clock {
                Clock::Off => {}
                Clock::Timestamps(_, count) => (*count, self.pass) = (*count + 1, None),
                Clock::Wall(times) => times.push(start.elapsed()),
            }
            Ok(())
        })
    }

    fn move_bytes(&mut self, (from, start): (&Buffer, usize), (to, place): (&Buffer, usize), bytes: usize) {
        let is_stamped = matches!(self.clock, Clock::Timestamps(..));
        if is_stamped {
            self.begin_pass([true, false]);
        }
        self.encoder().copy_buffer_to_buffer(from, start as u64, to, place as u64, words(bytes) as u64);
        if is_stamped {
            self.begin_pass([false, true]);
        }
    }

    fn readable(&self, bytes: usize) -> Buffer {
        self.gpu.buffer(words(bytes.max(1)), BufferUsages::MAP_READ | BufferUsages::COPY_DST)
    }

    fn send(&mut self) -> Result<()> {
        self.pass = None;
        let submission_index = self.gpu.queue.submit(self.encoder.take().map(CommandEncoder::finish));
        let submission_index = Some(submission_index.ok_or_else(|| self.gpu.failure("it refused the commands"))?);
        let done = self.gpu.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        done.map(drop).map_err(|cause| self.gpu.failure(cause))
    }

    /// Adds the timestamps to the downloads.
    fn resolve_timestamps(&mut self) {
        let Clock::Timestamps(sets, count) = std::mem::replace(&mut self.clock, Clock::Off) else { return };
        for (set, first) in sets.iter().zip((0..).step_by(COMMANDS_IN_A_SET)) {
            let stamps = 2 * (count - first).min(COMMANDS_IN_A_SET);
            let bytes = stamps * size_of::<u64>();
            let (resolved, readable) =
                (self.gpu.buffer(bytes, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC), self.readable(bytes));
            self.encoder().resolve_query_set(set, 0..stamps as u32, &resolved, 0);
            self.move_bytes((&resolved, 0), (&readable, 0), bytes);
            self.downloads.push((readable, bytes));
        }
    }

    fn map_downloads(&self) -> Result<Vec<wgpu::BufferView>> {
        let (sender, receiver) = mpsc::channel();
        for (buffer, _) in &self.downloads {
            let sender = sender.clone();
            buffer.map_async(wgpu::MapMode::Read, .., move |outcome| drop(sender.send(outcome)));
        }
        drop(sender);
        let gpu = self.gpu;
        gpu.device.poll(wgpu::PollType::wait_indefinitely()).map_err(|cause| gpu.failure(cause))?;
        // Another thread's poll may be the one that answers.
        receiver.iter().try_for_each(|outcome| outcome.map_err(|cause| gpu.failure(cause)))?;
        self.downloads
            .iter()
            .map(|(buffer, _)| buffer.get_mapped_range(..).map_err(|cause| gpu.failure(cause)))
            .collect()
    }
}

impl Batch for Commands<'_> {
    fn upload(&mut self, bytes: &[u8], to: Span<'_>) -> Result<()> {
        self.command(|this| {
            let staged = this.gpu.buffer(words(bytes.len().max(1)), BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC);
            let mut view = staged.get_mapped_range_mut(..).map_err(|cause| this.gpu.failure(cause))?;
            view.slice(..bytes.len()).copy_from_slice(bytes);
            drop(view);
            staged.unmap();
            this.move_bytes((&staged, 0), (buffer(&to), to.bytes.start), bytes.len());
            Ok(())
        })
    }

    fn download(&mut self, from: Span<'_>) -> Result<()> {
        self.command(|this| {
            let readable = this.readable(from.bytes.len());
            this.move_bytes((buffer(&from), from.bytes.start), (&readable, 0), from.bytes.len());
            this.downloads.push((readable, from.bytes.len()));
            Ok(())
        })
    }

    fn copy(&mut self, from: Span<'_>, to: Span<'_>) -> Result<()> {
        self.command(|this| {
            this.move_bytes((buffer(&from), from.bytes.start), (buffer(&to), to.bytes.start), from.bytes.len());
            Ok(())
        })
    }

    fn call(&mut self, kernel: &Kernel, buffers: &[Span<'_>]) -> Result<()> {
        self.command(|this| {
            if this.pass.is_none() {
                this.begin_pass([true; 2]);
            }
            let open = this.pass.as_mut().expect("it has just begun");
            for pass in kernel.code.downcast_ref::<Vec<Pass>>().expect("the kernel is a GPU's") {
                let windows = pass.bindings.iter().map(|binding| {
                    let span = &buffers[binding.buffer];
                    let (offset, size) = (span.bytes.start + binding.bytes.start, words(binding.bytes.len()));
                    wgpu::BufferBinding {
                        buffer: buffer(span),
                        offset: offset as u64,
                        size: NonZeroU64::new(size as u64),
                    }
                });
                let all = [pass.numbers.as_entire_buffer_binding()].into_iter().chain(windows).zip(0..);
                let entry = |(window, binding)| wgpu::BindGroupEntry {
                    binding,
                    resource: wgpu::BindingResource::Buffer(window),
                };
                let (layout, entries) = (&pass.pipeline.layout, &all.map(entry).collect::<Vec<_>>());
                let group =
                    this.gpu.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries });
                open.set_pipeline(&pass.pipeline.compiled);
                open.set_bind_group(0, &group, &[]);
                open.dispatch_workgroups(pass.grid[0], pass.grid[1], 1);
            }
            Ok(())
        })
    }

    fn submit(mut self: Box<Self>, receive: &mut dyn FnMut(&[u8])) -> Result<Vec<Duration>> {
        let (gpu, asked) = (self.gpu, self.downloads.len());
        let mut times = if let Clock::Wall(times) = &mut self.clock { std::mem::take(times) } else { Vec::new() };
        gpu.attempt(|| {
            self.resolve_timestamps();
            self.send()
        })?;
        let views = gpu.attempt(|| self.map_downloads())?;
        views.iter().zip(&self.downloads).take(asked).for_each(|(view, (_, bytes))| receive(&view[..*bytes]));
        let nanoseconds = f64::from(gpu.queue.get_timestamp_period());
        for pair in views[asked..].iter().flat_map(|view| view.chunks_exact(16)) {
            let [start, end]: [u64; 2] = bytemuck::pod_read_unaligned(pair);
            times.push(Duration::from_nanos((end.saturating_sub(start) as f64 * nanoseconds) as u64));
        }
        Ok(times)
    }
}
