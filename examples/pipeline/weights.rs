//! A safetensors file's tensors, copied to a place as they are asked for.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use memmap2::Mmap;
use safetensors::{Dtype, SafeTensors};
use tensorway::flow::{Meta, Place};
use tensorway::{DType, Flow, Tensor};

pub struct Weights<'a> {
    tensors: SafeTensors<'a>,
    flow: &'a Flow,
    place: Place,
    /// So that an embedding and the head that is tied to it are one tensor.
    loaded: RefCell<HashMap<String, Tensor>>,
}

impl Weights<'_> {
    /// Lends a file's weights. A stage reads only its own part of the file.
    pub fn lend<T>(
        path: &Path,
        flow: &Flow,
        place: Place,
        lend: impl FnOnce(&Weights<'_>) -> Result<T>,
    ) -> Result<T> {
        let context = || format!("cannot use {}", path.display());
        let file = File::open(path).with_context(context)?;
        #[allow(unsafe_code)]
        // SAFETY: nothing writes a model's file while it is loaded.
        let bytes = unsafe { Mmap::map(&file) }.with_context(context)?;
        let tensors = SafeTensors::deserialize(&bytes).with_context(context)?;
        lend(&Weights {
            tensors,
            flow,
            place,
            loaded: RefCell::default(),
        })
    }

    /// A tensor in the dtype that it is stored in. Files differ in whether names have a prefix.
    pub fn get(&self, name: &str, shape: &[u64]) -> Result<Tensor> {
        if let Some(tensor) = self.loaded.borrow().get(name) {
            return Ok(tensor.clone());
        }
        let found = ["", "transformer.", "model."].iter();
        let mut found = found.filter_map(|it| self.tensors.tensor(&format!("{it}{name}")).ok());
        let stored = found
            .next()
            .with_context(|| format!("the weights lack {name}"))?;
        let dtype = match stored.dtype() {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            other => bail!("{name} is stored as {other}, and not as F32, F16 or BF16"),
        };
        ensure!(
            stored
                .shape()
                .iter()
                .map(|&it| it as u64)
                .eq(shape.iter().copied()),
            "{name} is {:?}, and config.json calls for {shape:?}",
            stored.shape()
        );
        let (tensor, mut promise) = self.flow.placeholder()?;
        promise.describe(Meta::new(dtype, shape)?)?;
        promise.bytes()?.copy_from_slice(stored.data());
        promise.finish();
        let tensor = tensor.to(self.place)?;
        self.loaded.borrow_mut().insert(name.into(), tensor.clone());
        Ok(tensor)
    }
}
