//! The GPU as the runtime's back end.

use std::sync::Arc;

use axlane_ir::{DType, Encoding, Error, Op};
use axlane_runtime::device::{ALIGNMENT, Batch, Device, Kernel, Limits, Memory, Work};
use wgpu::BufferUsages;

use crate::{
    Gpu, Result,
    adapter::lock,
    batch::Commands,
    kernels,
    shader::{Binding, Passes, Source},
    storage,
};

#[derive(Clone)]
pub(crate) struct Pipeline {
    pub(crate) compiled: wgpu::ComputePipeline,
    pub(crate) layout: wgpu::BindGroupLayout,
}

/// One dispatch. A kernel is a list of them.
pub(crate) struct Pass {
    pub(crate) pipeline: Pipeline,
    /// Bound first.
    pub(crate) numbers: wgpu::Buffer,
    pub(crate) bindings: Vec<Binding>,
    pub(crate) grid: [u32; 2],
}

impl Gpu {
    pub(crate) fn buffer(&self, bytes: usize, usage: BufferUsages) -> wgpu::Buffer {
        let (size, mapped_at_creation) = (bytes as u64, usage.contains(BufferUsages::MAP_WRITE));
        self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation })
    }

    /// `None` if the passes are beyond this adapter.
    pub(crate) fn compile(&self, name: String, passes: Passes) -> Result<Option<Kernel>> {
        let scratch_bytes = passes.scratch_bytes();
        let Some(sources) = passes.finish() else { return Ok(None) };
        let pass = |source: Source| {
            let pipeline = self.pipeline(&source)?;
            let numbers = self.attempt(|| {
                let bytes: &[u8] = bytemuck::cast_slice(&source.numbers);
                let numbers =
                    self.buffer(bytes.len().next_multiple_of(16), BufferUsages::UNIFORM | BufferUsages::COPY_DST);
                self.queue.write_buffer(&numbers, 0, bytes);
                Ok(numbers)
            })?;
            Ok(Pass { pipeline, numbers, bindings: source.bindings, grid: source.grid })
        };
        let passes: Vec<Pass> = sources.into_iter().map(pass).collect::<Result<_>>()?;
        Ok(Some(Kernel { name, scratch_bytes, code: Box::new(passes) }))
    }

    fn pipeline(&self, source: &Source) -> Result<Pipeline> {
        if let Some(known) = lock(&self.pipelines).get(&source.text) {
            return Ok(known.clone());
        }
        let storage = source.bindings.iter().map(|x| wgpu::BufferBindingType::Storage { read_only: x.is_weights });
        let entry = |(ty, binding)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries: Vec<_> =
            [wgpu::BufferBindingType::Uniform].into_iter().chain(storage).zip(0..).map(entry).collect();
        let pipeline = self.attempt(|| {
            let (device, label) = (&self.device, None);
            let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
            let groups =
                wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };
            let source = wgpu::ShaderSource::Wgsl(source.text.as_str().into());
            let module = &device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source });
            let mut notes = pollster::block_on(module.get_compilation_info()).messages.into_iter();
            if let Some(fault) = notes.find(|note| note.message_type == wgpu::CompilationMessageType::Error) {
                return Err(self.failure(fault.message));
            }
            let compiled = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&device.create_pipeline_layout(&groups)),
                module,
                entry_point: None,
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            });
            Ok(Pipeline { compiled, layout })
        })?;
        lock(&self.pipelines).insert(source.text.clone(), pipeline.clone());
        Ok(pipeline)
    }
}

impl Device for Gpu {
    fn description(&self) -> &str {
        &self.description
    }

    fn kind(&self) -> &'static str {
        "gpu"
    }

    fn takes(&self, op: &Op, operands: &[DType]) -> bool {
        kernels::takes(op, operands)
    }

    fn reads(&self, encoding: Encoding) -> bool {
        storage::ENCODINGS.contains(&encoding)
    }

    fn largest_buffer(&self) -> usize {
        self.abilities.buffer_bytes
    }

    fn plan(&self, work: &Work<'_>) -> Result<Option<Kernel>> {
        kernels::plan(self.abilities, work).map_or(Ok(None), |passes| self.compile(kernels::name(work), passes))
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        let largest = self.largest_buffer();
        if bytes > largest {
            return Err(Error::new(format_args!(
                "the GPU {self} has no buffer of {bytes} bytes: its largest has {largest}"
            )));
        }
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        self.attempt(|| Ok(Arc::new(self.buffer(bytes.max(1).next_multiple_of(ALIGNMENT), usage)) as Memory))
    }

    fn begin(&self, is_timed: bool) -> Box<dyn Batch + '_> {
        Box::new(Commands::new(self, is_timed))
    }

    fn limits(&self) -> Result<Limits> {
        crate::limits::measure(self)
    }
}
