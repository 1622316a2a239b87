//! Finding a model's files, in a folder or on Hugging Face.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hf_hub::{HFClientSync, split_id};
use serde_json::Value;

use crate::model::Model;
use crate::text::say;

pub struct Files {
    pub model: Model,
    pub end_tokens: Vec<u32>,
    pub tokenizer: PathBuf,
    pub weights: PathBuf,
}

impl Files {
    /// Downloads what is not in Hugging Face's cache yet, and the weights only if they can be run.
    pub fn find(model: &str) -> Result<Self> {
        let get = |file: &str| match Path::new(model).is_dir() {
            true => {
                let path = Path::new(model).join(file);
                ensure!(path.is_file(), "the folder {model:?} has no {file}");
                Ok(path)
            }
            false => download(model.trim(), file),
        };
        let config = get("config.json")?;
        let model = read(&config, Model::parse)?;
        let generation = get("generation_config.json").unwrap_or(config);
        Ok(Self {
            model,
            end_tokens: read(&generation, end_tokens)?,
            tokenizer: get("tokenizer.json")?,
            weights: get("model.safetensors")?,
        })
    }
}

fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let read = || parse(std::fs::read_to_string(path)?.trim_start_matches('\u{feff}'));
    read().with_context(|| format!("cannot use {}", path.display()))
}

/// `eos_token_id` is one number, a list, or absent.
fn end_tokens(config: &str) -> Result<Vec<u32>> {
    let list = match serde_json::from_str::<Value>(config)?.get("eos_token_id") {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Array(list)) => list.clone(),
        Some(one) => vec![one.clone()],
    };
    serde_json::from_value(list.into()).context("eos_token_id")
}

fn download(model: &str, file: &str) -> Result<PathBuf> {
    let is_word = |part: &str| {
        part.starts_with(|it: char| it.is_ascii_alphanumeric())
            && (part.chars()).all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
    };
    ensure!(
        model.splitn(2, '/').all(is_word),
        "{model:?} is neither a folder nor the name of a model"
    );
    let (owner, name) = split_id(model);
    let repository = HFClientSync::new()?.model(owner, name);
    let get = || repository.download_file().filename(file);
    get().local_files_only(true).send().or_else(|_| {
        say(format_args!("Downloading {file} of {model}"));
        let failed = || format!("{model:?} is no folder, and its {file} cannot be downloaded");
        get().send().with_context(failed)
    })
}
