//! Where the weights come from: a safetensors file, or a random number generator.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use tensorway::{DType, Description};

use crate::screen;
use crate::tensor::{Storage, Tensor};

/// The format's own limit.
const HEADER_BYTES_MAX: u64 = 100_000_000;

/// Checks all of a file's header, and then reads each tensor straight into its own buffer.
pub fn load<S: Storage>(path: &Path) -> Result<Vec<Tensor<S>>> {
    let read = || {
        // Opening a named pipe would block.
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        let mut file = File::open(path)?;
        let descriptions = read_header(&mut file)?;
        fill("Reading", descriptions, |bytes| Ok(file.read_exact(bytes)?))
    };
    read().with_context(|| format!("cannot load {}", path.display()))
}

/// Random weights in the shape of a small Llama.
pub fn make_up<S: Storage>() -> Result<Vec<Tensor<S>>> {
    let (layers, words, width, inner) = (8, 32_000, 1024, 2816);
    let layer: [(&str, &[u64]); 9] = [
        ("input_layernorm", &[width]),
        ("self_attn.q_proj", &[width, width]),
        ("self_attn.k_proj", &[width, width]),
        ("self_attn.v_proj", &[width, width]),
        ("self_attn.o_proj", &[width, width]),
        ("post_attention_layernorm", &[width]),
        ("mlp.gate_proj", &[inner, width]),
        ("mlp.up_proj", &[inner, width]),
        ("mlp.down_proj", &[width, inner]),
    ];
    let weight = |name: &str, shape: &[u64]| {
        Description::tensor(DType::BF16, shape)?.named(format!("{name}.weight"))
    };

    let mut descriptions = vec![weight("model.embed_tokens", &[words, width])?];
    for index in 0..layers {
        for (name, shape) in layer {
            descriptions.push(weight(&format!("model.layers.{index}.{name}"), shape)?);
        }
    }
    descriptions.push(weight("model.norm", &[width])?);
    descriptions.push(weight("lm_head", &[words, width])?);

    let mut random = fastrand::Rng::with_seed(0);
    fill("Making up", descriptions, |bytes| {
        random.fill(bytes);
        Ok(())
    })
}

/// Allocates the tensors, and has `write` fill each in turn.
fn fill<S: Storage>(
    activity: &'static str,
    descriptions: Vec<Description>,
    mut write: impl FnMut(&mut [u8]) -> Result<()>,
) -> Result<Vec<Tensor<S>>> {
    let total: u64 = descriptions.iter().map(bytes_of).sum();
    let system = rustix::system::sysinfo();
    let memory = system.totalram * u64::from(system.mem_unit);
    ensure!(
        total <= memory / 2,
        "two copies of {} do not fit in this machine's {}",
        screen::size(total),
        screen::size(memory)
    );

    let bar = screen::progress_bar(activity, total);
    let tensors = descriptions.into_iter().map(|description| {
        let mut bytes = S::allocate(bytes_of(&description))?;
        write(&mut bytes)?;
        bar.inc(bytes.len() as u64);
        Ok(Tensor { description, bytes })
    });
    tensors.collect()
}

fn bytes_of(description: &Description) -> u64 {
    let element = description.dtype().map_or(0, DType::bytes);
    let dimensions = description.shape().iter().copied();
    dimensions.fold(element, u64::saturating_mul)
}

/// Describes the tensors in the order of their bytes, and leaves the file at the first of those.
fn read_header(file: &mut File) -> Result<Vec<Description>> {
    let file_bytes = file.metadata()?.len();
    let mut prefix = [0; 8];
    let Some(rest) = file_bytes.checked_sub(prefix.len() as u64) else {
        bail!("with {file_bytes} bytes it is too short to be a safetensors file");
    };
    file.read_exact(&mut prefix)?;
    let header_bytes = u64::from_le_bytes(prefix);
    ensure!(
        header_bytes <= rest.min(HEADER_BYTES_MAX),
        "it is damaged, or not a safetensors file: \
         it has {file_bytes} bytes, and claims a header of {header_bytes}"
    );

    let mut header = vec![0; header_bytes as usize];
    file.read_exact(&mut header)?;
    // Parsing also checks that the tensors lie end to end, each as long as its shape says.
    let metadata: Metadata = serde_json::from_slice(&header).context("its header is damaged")?;
    let (listed, present) = (metadata.data_len() as u64, rest - header_bytes);
    ensure!(
        listed == present,
        "it is damaged: its header lists {listed} bytes of tensors, but {present} follow"
    );

    let mut tensors: Vec<_> = metadata.tensors().into_iter().collect();
    ensure!(!tensors.is_empty(), "it holds no tensors");
    tensors.sort_by_key(|(_, info)| info.data_offsets);
    let descriptions = tensors.iter().map(|(name, info)| {
        describe(name, info).with_context(|| format!("the tensor {name:?} cannot be sent"))
    });
    descriptions.collect()
}

fn describe(name: &str, info: &TensorInfo) -> Result<Description> {
    let dtype = match info.dtype {
        Dtype::F64 => DType::F64,
        Dtype::F32 => DType::F32,
        Dtype::F16 => DType::F16,
        Dtype::BF16 => DType::BF16,
        Dtype::F8_E4M3 => DType::F8E4M3,
        Dtype::F8_E5M2 => DType::F8E5M2,
        Dtype::I64 => DType::I64,
        Dtype::I32 => DType::I32,
        Dtype::I16 => DType::I16,
        Dtype::I8 => DType::I8,
        Dtype::U64 => DType::U64,
        Dtype::U32 => DType::U32,
        Dtype::U16 => DType::U16,
        Dtype::U8 => DType::U8,
        Dtype::BOOL => DType::Bool,
        other => bail!("Tensorway has no dtype {other}"),
    };
    let shape: Vec<u64> = info.shape.iter().map(|&size| size as u64).collect();
    Ok(Description::tensor(dtype, &shape)?.named(name)?)
}
