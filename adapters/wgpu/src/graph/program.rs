//! A compiled plan: its pipelines, and the bind groups of the memory that it has run on.

use std::any::Any;
use std::ops::Range;
use std::rc::Rc;

use tensorway_core::graph::{Plan, Step, Ticket};
use wgpu::{BindGroup, Buffer, BufferBindingType, BufferUsages};

use super::run::Ending;
use super::shader::{self, Shader, UNIFORM_WORDS};
use super::{WgpuRunner, WgslOp};
use crate::WgpuError;

/// No device asks for more alignment of a uniform.
pub(super) const UNIFORM_BYTES: u64 = 4 * UNIFORM_WORDS as u64;
/// Programs keep their own pipelines, so forgetting these costs only later compilations.
const PIPELINES_MAX: usize = 1024;
/// A flow recycles its buffers, so a step meets the same few sets again. Each keeps its buffers.
const GROUPS_MAX: usize = 8;

/// A plan's kernels on one device.
pub struct WgpuProgram {
    /// None for a step whose output is always empty.
    pub(super) stages: Vec<Option<Stage>>,
    pub(super) uniforms: Buffer,
    /// What `uniforms` holds after the work submitted so far, or nothing if that is unknown.
    pub(super) uploaded: Vec<[u32; UNIFORM_WORDS]>,
    pub(super) endings: Vec<(Ticket, Ending)>,
    pub(super) runs: u64,
}

pub(super) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
}

/// One step, ready to dispatch.
pub(super) struct Stage {
    /// Without its source.
    pub shader: Shader,
    pub pipeline: Rc<Pipeline>,
    /// Made when a tensor that it takes by vectors first comes off their alignment.
    pub unaligned: Option<Box<Stage>>,
    /// The most recently used is the last.
    groups: Vec<(Bound, BindGroup)>,
}

/// The bytes that a bind group shows.
type Bound = Vec<(Buffer, Range<u64>)>;

impl WgpuRunner {
    pub(super) fn prepare(
        &self,
        plan: Plan<'_>,
        customs: &[&dyn Any],
    ) -> Result<WgpuProgram, WgpuError> {
        let stages = plan.steps.iter().map(|step| {
            let has_work = step.output.shape.bound().elements() > 0;
            let stage = || self.stage_of(plan, step, shader::custom(step, customs), true);
            has_work.then(stage).transpose()
        });
        let bytes = UNIFORM_BYTES * plan.steps.len().max(1) as u64;
        let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        Ok(WgpuProgram {
            stages: stages.collect::<Result<_, _>>()?,
            uniforms: self.guarded(|| Ok(self.create_buffer(bytes, usage)))?,
            uploaded: Vec::new(),
            endings: Vec::new(),
            runs: 0,
        })
    }

    pub(super) fn stage_of(
        &self,
        plan: Plan<'_>,
        step: &Step,
        custom: Option<&WgslOp>,
        is_aligned: bool,
    ) -> Result<Stage, WgpuError> {
        let name = custom.map_or(step.kernel.name(), |it| &it.name);
        let refuse = |why: String| {
            let shape = step.output.shape;
            WgpuError(format!("`{name}` for {shape} cannot be compiled: {why}"))
        };
        let shader = shader::write(&self.0.target, plan, step, custom, is_aligned);
        let mut shader = shader.map_err(refuse)?;
        let source = std::mem::take(&mut shader.source);
        let known = self.0.pipelines.borrow().get(&source).cloned();
        let pipeline = match known {
            Some(pipeline) => pipeline,
            None => {
                let module = self.create_module(name, &source).map_err(refuse)?;
                let made = || Ok(self.create_pipeline(name, &module, &shader, custom.is_some()));
                let pipeline = Rc::new(self.guarded(made).map_err(|it| refuse(it.0))?);
                let mut pipelines = self.0.pipelines.borrow_mut();
                if pipelines.len() == PIPELINES_MAX {
                    pipelines.clear();
                }
                pipelines.insert(source, Rc::clone(&pipeline));
                pipeline
            }
        };
        Ok(Stage {
            shader,
            pipeline,
            unaligned: None,
            groups: Vec::new(),
        })
    }

    fn create_module(&self, name: &str, source: &str) -> Result<wgpu::ShaderModule, String> {
        let (label, source) = (Some(name), wgpu::ShaderSource::Wgsl(source.into()));
        let mut messages = Vec::new();
        let made = self.guarded(|| {
            let descriptor = wgpu::ShaderModuleDescriptor { label, source };
            let module = self.0.device.create_shader_module(descriptor);
            // The error itself says only that there is one.
            messages = pollster::block_on(module.get_compilation_info()).messages;
            Ok(module)
        });
        made.map_err(|error| messages.into_iter().next().map_or(error.0, |it| it.message))
    }

    fn create_pipeline(
        &self,
        name: &str,
        module: &wgpu::ShaderModule,
        shader: &Shader,
        is_users: bool,
    ) -> Pipeline {
        let (device, label) = (&self.0.device, Some(name));
        let windows: u32 = shader.slots.iter().map(|it| it.windows).sum();
        // wgpu refuses a buffer that is bound both read-only and writable, as the arena would be.
        let entries = (0..=windows + u32::from(shader.has_status)).map(|binding| {
            wgpu::BindGroupLayoutEntry {
                binding,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty: wgpu::BindingType::Buffer {
                    ty: match binding {
                        0 => BufferBindingType::Uniform,
                        _ => BufferBindingType::Storage { read_only: false },
                    },
                    has_dynamic_offset: false,
                    min_binding_size: None,
                },
                count: None,
            }
        });
        let entries = &Vec::from_iter(entries);
        let layout =
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries });
        let layouts = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            bind_group_layouts: &[Some(&layout)],
            ..Default::default()
        });
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&layouts),
            module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: is_users,
                ..Default::default()
            },
            cache: None,
        });
        self.count(|it| it.pipelines += 1);
        Pipeline { pipeline, layout }
    }

    /// The bind group of a stage on these bytes of buffers, which are in the order of its bindings.
    pub(super) fn bind_group<'s>(
        &self,
        stage: &'s mut Stage,
        bound: &[(&Buffer, Range<u64>)],
    ) -> Result<&'s BindGroup, WgpuError> {
        let known = stage.groups.iter().rposition(|(own, _)| {
            let mut pairs = own.iter().zip(bound);
            pairs.all(|(own, asked)| own.0 == *asked.0 && own.1 == asked.1)
        });
        let entry = match known {
            Some(index) => stage.groups.remove(index),
            None => {
                let entries = (0..).zip(bound).map(|(binding, (buffer, range))| {
                    let resource = wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                        buffer,
                        offset: range.start,
                        size: (range.end - range.start).try_into().ok(),
                    });
                    wgpu::BindGroupEntry { binding, resource }
                });
                let descriptor = wgpu::BindGroupDescriptor {
                    label: None,
                    layout: &stage.pipeline.layout,
                    entries: &Vec::from_iter(entries),
                };
                let group = self.guarded(|| Ok(self.0.device.create_bind_group(&descriptor)))?;
                self.count(|it| it.bind_groups += 1);
                let own = bound.iter().map(|it| (it.0.clone(), it.1.clone()));
                (own.collect(), group)
            }
        };
        if stage.groups.len() == GROUPS_MAX {
            stage.groups.remove(0);
        }
        Ok(&stage.groups.push_mut(entry).1)
    }
}
