//! Starts a run of a program, and learns how it ended.

use std::ops::Range;
use std::rc::Rc;
use std::task::{Poll, ready};

use tensorway_core::graph::{Kernel, PARAMETERS_MAX, Run, Step, View};
use wgpu::{BindGroup, Buffer, MapMode};

use super::program::{Pipeline, Stage, UNIFORM_BYTES};
use super::shader::UNIFORM_WORDS;
use super::staging::Signal;
use super::{Located, WgpuProgram, WgpuRunner};
use crate::WgpuError;

/// A flag, a bad index, whether that is negative, and the rows of its table.
pub(super) const STATUS_BYTES: u64 = 16;
/// The multiplications and elements of one submission. A slow GPU does them in well under the two
/// seconds after which some systems reset it.
const WORK_MAX: u64 = 1 << 35;

/// How a run's end is learnt.
pub(super) struct Ending {
    signal: Signal,
    /// Where its gathers' status arrives.
    status: Option<Buffer>,
}

struct Dispatch {
    pipeline: Rc<Pipeline>,
    group: BindGroup,
    workgroups: [u32; 2],
    has_status: bool,
    work: u64,
}

/// Where a view's plan buffer is in a run.
struct Site<'a> {
    buffer: &'a Buffer,
    /// It is empty for a tensor that has no bytes.
    bytes: Range<u64>,
}

impl WgpuRunner {
    pub(super) fn launch<M: Located>(
        &self,
        program: &mut WgpuProgram,
        run: &Run<'_, M>,
    ) -> Result<Ending, WgpuError> {
        self.check_alive()?;
        let mut uniforms = program.uploaded.clone();
        uniforms.resize(program.stages.len(), [0; UNIFORM_WORDS]);
        let mut dispatches = Vec::with_capacity(run.steps.len());
        for number in run.steps.clone() {
            let step = &run.plan.steps[number];
            if let Some(stage) = &mut program.stages[number]
                && step.output.at(&run.parameters).elements() > 0
            {
                let start = number as u64 * UNIFORM_BYTES;
                let uniform = (&program.uniforms, start..start + UNIFORM_BYTES);
                dispatches.push(self.dispatch(stage, step, run, uniform, &mut uniforms[number])?);
            }
        }
        let is_changed = std::mem::take(&mut program.uploaded) != uniforms;
        let upload = is_changed.then(|| (bytemuck::cast_slice(&uniforms), &program.uniforms));
        let ending = self.guarded(|| self.submit_run(upload, &dispatches))?;
        program.uploaded = uniforms;
        Ok(ending)
    }

    fn site<'a, M: Located>(
        &'a self,
        view: &View,
        run: &Run<'a, M>,
    ) -> Result<Site<'a>, WgpuError> {
        let planned = run.plan.buffer(view);
        if view.at(&run.parameters).elements() == 0 {
            let (buffer, bytes) = (&self.0.spare, 0..0);
            return Ok(Site { buffer, bytes });
        }
        let (buffer, range) = self.locate(&run.bindings[planned.binding as usize])?;
        let start = range.start + planned.offset;
        if !start.is_multiple_of(view.shape.dtype.bytes()) {
            return Err(WgpuError(format!(
                "a tensor of {} cannot start at byte {start} of its buffer",
                view.shape.dtype
            )));
        }
        // To the bound, so that runs of every length share a bind group.
        let end = (start + planned.bytes).next_multiple_of(4);
        let bytes = start..end.min(buffer.size() - buffer.size() % 4);
        Ok(Site { buffer, bytes })
    }

    /// Binds a step, and fills in its uniform's `words`.
    fn dispatch<M: Located>(
        &self,
        mut stage: &mut Stage,
        step: &Step,
        run: &Run<'_, M>,
        uniform: (&Buffer, Range<u64>),
        words: &mut [u32; UNIFORM_WORDS],
    ) -> Result<Dispatch, WgpuError> {
        let (target, inputs) = (&self.0.target, run.plan.inputs(step));
        let views = inputs.iter().chain([&step.output]);
        let sites = views.clone().map(|view| self.site(view, run));
        let sites: Vec<_> = sites.collect::<Result<_, _>>()?;
        let mut cells = sites.iter().zip(&stage.shader.slots);
        if cells.any(|(site, it)| it.cell_bytes > 4 && site.bytes.start % it.cell_bytes != 0) {
            let unaligned = match stage.unaligned.take() {
                Some(unaligned) => unaligned,
                None => Box::new(self.stage_of(run.plan, step, None, false)?),
            };
            stage = stage.unaligned.insert(unaligned);
        }
        words[..PARAMETERS_MAX].copy_from_slice(&run.parameters);
        let mut bound = vec![uniform];
        let slots = stage.shader.slots.iter().zip(&mut words[PARAMETERS_MAX..]);
        for ((view, site), (slot, offset)) in views.zip(sites).zip(slots) {
            let skew = site.bytes.start % target.alignment;
            let first = view.at(&run.parameters).offset;
            *offset = first.wrapping_add(skew / view.shape.dtype.bytes()) as u32;
            bound.extend((0..u64::from(slot.windows)).map(|window| {
                let start = site.bytes.start - skew + window * target.window_bytes;
                let end = site.bytes.end.min(start + target.window_bytes);
                match start + slot.cell_bytes <= end {
                    true => (site.buffer, start..end),
                    false => (&self.0.spare, 0..self.0.spare.size()),
                }
            }));
        }
        let has_status = stage.shader.has_status;
        bound.extend(has_status.then_some((&self.0.status, 0..STATUS_BYTES)));
        let elements = |view: &View| view.at(&run.parameters).elements();
        let work = match step.kernel {
            Kernel::Matmul => {
                let left = inputs[0].at(&run.parameters);
                elements(&step.output) * left.sizes[left.rank - 1]
            }
            // Moving an element takes as long as many multiplications.
            _ => 32 * (inputs.iter().map(elements)).fold(elements(&step.output), u64::max),
        };
        Ok(Dispatch {
            pipeline: Rc::clone(&stage.pipeline),
            workgroups: (stage.shader.grid).workgroups(&run.parameters, target.side_max),
            group: self.bind_group(stage, &bound)?.clone(),
            has_status,
            work,
        })
    }

    fn submit_run(
        &self,
        upload: Option<(&[u8], &Buffer)>,
        dispatches: &[Dispatch],
    ) -> Result<Ending, WgpuError> {
        let mut encoder = self.encoder();
        let mut staged = None;
        if let Some((bytes, uniforms)) = upload {
            let from = staged.insert(self.stage(bytes)?);
            encoder.copy_buffer_to_buffer(from, 0, uniforms, 0, bytes.len() as u64);
            self.count(|it| it.parameter_uploads += 1);
        }
        let has_status = dispatches.iter().any(|it| it.has_status);
        if has_status {
            encoder.clear_buffer(&self.0.status, 0, None);
        }
        let mut work = 0;
        let batches = dispatches.split_inclusive(|dispatch| {
            work += dispatch.work;
            let is_full = work >= WORK_MAX;
            work = if is_full { 0 } else { work };
            is_full
        });
        for (number, batch) in batches.enumerate() {
            if number > 0 {
                self.submit(std::mem::replace(&mut encoder, self.encoder()));
            }
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for dispatch in batch {
                pass.set_pipeline(&dispatch.pipeline.pipeline);
                pass.set_bind_group(0, &dispatch.group, &[]);
                pass.dispatch_workgroups(dispatch.workgroups[0], dispatch.workgroups[1], 1);
            }
        }
        self.count(|it| it.dispatches += dispatches.len() as u64);
        let status = has_status.then(|| self.readback(STATUS_BYTES));
        if let Some(status) = &status {
            encoder.copy_buffer_to_buffer(&self.0.status, 0, status, 0, STATUS_BYTES);
        }
        self.submit(encoder);
        staged.into_iter().for_each(|it| self.recycle(it));
        let signal = match &status {
            Some(status) => Signal::after_mapping(status, MapMode::Read),
            None => Signal::after_work(&self.0.queue),
        };
        Ok(Ending { signal, status })
    }

    pub(super) fn poll_ending(&self, ending: &mut Ending) -> Poll<Result<(), WgpuError>> {
        ready!(self.poll_signal(&ending.signal))?;
        let Some(status) = ending.status.take() else {
            return Poll::Ready(Ok(()));
        };
        let words = |bytes: &[u8]| bytemuck::pod_read_unaligned(&bytes[..STATUS_BYTES as usize]);
        let [has_failed, bits, is_negative, rows]: [u32; 4] = self.read(status, words)?;
        let index = i64::from(bits) - (i64::from(is_negative) << 32);
        Poll::Ready(match has_failed {
            0 => Ok(()),
            _ => Err(WgpuError(format!(
                "gather: index {index} is outside the {rows} rows of its table"
            ))),
        })
    }
}
