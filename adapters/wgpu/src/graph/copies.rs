//! Moves whole tensors to the device, within it and back, in order with the runs of graphs.

use std::ops::Range;
use std::task::{Poll, ready};

use tensorway_core::graph::{
    self, Instruction, Operation, Parameters, Plan, Run, Shape, Step, View,
};
use tensorway_core::{DType, Place};
use wgpu::{Buffer, COPY_BUFFER_ALIGNMENT as WORD, MapMode};

use super::staging::{CHUNK_BYTES, Signal};
use super::{Located, WgpuRunner};
use crate::WgpuError;

/// Bytes that are on their way to the host.
pub struct Download {
    runner: WgpuRunner,
    /// Until it has been read.
    readback: Option<Buffer>,
    bytes: Range<usize>,
    signal: Signal,
}

impl Download {
    /// Shows the bytes to `take` if they have come, and does not wait. That happens once.
    pub fn poll<T>(&mut self, take: impl FnOnce(&[u8]) -> T) -> Poll<Result<T, WgpuError>> {
        ready!(self.runner.poll_signal(&self.signal))?;
        let readback = self.readback.take();
        let readback = readback.ok_or_else(|| WgpuError("the download has been read".into()))?;
        Poll::Ready((self.runner).read(readback, |all| take(&all[self.bytes.clone()])))
    }
}

impl WgpuRunner {
    /// Writes `from` at the start of `into`, whose last 4-byte word is overwritten whole. It waits
    /// for the device only while 16 MiB of earlier uploads are under way.
    pub fn upload(&self, from: &[u8], into: &impl Located) -> Result<(), WgpuError> {
        let mut chunks = from.chunks(CHUNK_BYTES as usize).zip(0..);
        chunks.try_for_each(|(chunk, number)| {
            let (buffer, range) = self.locate_room(into, from.len() as u64)?;
            self.guarded(|| {
                let (staged, start) = (self.stage(chunk)?, range.start + number * CHUNK_BYTES);
                self.submit_copy((&staged, 0), (buffer, start), chunk.len() as u64);
                self.recycle(staged);
                Ok(())
            })
        })
    }

    /// Copies `from` to the start of `into`, whose last 4-byte word may be overwritten whole.
    pub fn copy(&self, from: &impl Located, into: &impl Located) -> Result<(), WgpuError> {
        let (origin, range) = self.locate(from)?;
        let bytes = range.end - range.start;
        let (destination, target) = self.locate_room(into, bytes)?;
        if !(range.start | target.start).is_multiple_of(WORD) || origin == destination {
            return self.copy_halves([from, into], bytes);
        }
        let (from, into) = ((origin, range.start), (destination, target.start));
        self.guarded(|| {
            self.submit_copy(from, into, bytes);
            Ok(())
        })
    }

    /// Starts to read `from` as it is after the work submitted so far.
    pub fn download(&self, from: &impl Located) -> Result<Download, WgpuError> {
        let (buffer, range) = self.locate(from)?;
        let start = range.start - range.start % WORD;
        self.guarded(|| {
            let readback = self.readback(range.end - start);
            self.submit_copy((buffer, start), (&readback, 0), range.end - start);
            Ok(Download {
                runner: self.clone(),
                bytes: (range.start - start) as usize..(range.end - start) as usize,
                signal: Signal::after_mapping(&readback, MapMode::Read),
                readback: Some(readback),
            })
        })
    }

    /// wgpu checks a copy against the whole buffer, which other tensors may share.
    fn locate_room<'m>(
        &self,
        memory: &'m impl Located,
        bytes: u64,
    ) -> Result<(&'m Buffer, Range<u64>), WgpuError> {
        let (buffer, range) = self.locate(memory)?;
        match range.end - range.start {
            room if room < bytes => Err(WgpuError(format!("{bytes} bytes do not fit in {room}"))),
            _ => Ok((buffer, range)),
        }
    }

    fn submit_copy(&self, from: (&Buffer, u64), into: (&Buffer, u64), bytes: u64) {
        let mut encoder = self.encoder();
        encoder.copy_buffer_to_buffer(from.0, from.1, into.0, into.1, bytes.next_multiple_of(WORD));
        self.submit(encoder);
    }

    /// What wgpu's copies refuse, as a plan of one step. Any 16 bits pass through `bf16` unchanged.
    fn copy_halves(&self, bindings: [&dyn Located; 2], bytes: u64) -> Result<(), WgpuError> {
        let shape = Shape::scalar(DType::BF16, Place::HOST).with_sizes([bytes.div_ceil(2).into()]);
        let [from, output] = [0, 1].map(|buffer| View {
            buffer,
            shape: shape.expect("one dimension is allowed"),
            strides: std::array::from_fn(|axis| u64::from(axis == 0)),
            ..View::default()
        });
        let plan = Plan {
            steps: &[Step {
                output,
                inputs: 0..1,
                program: 0..1,
                ..Step::default()
            }],
            views: &[from],
            instructions: &[Instruction {
                operation: Operation::Load(0),
                dtype: DType::F32,
            }],
            buffers: &[0, 1].map(|binding| graph::Buffer {
                binding,
                bytes,
                ..Default::default()
            }),
            ..Plan::default()
        };
        let run = Run {
            plan,
            parameters: Parameters::default(),
            bindings: &bindings,
            steps: 0..1,
        };
        self.launch(&mut self.prepare(plan, &[])?, &run).map(drop)
    }
}
