//! Finding a model's files, in a folder or on Hugging Face.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hf_hub::{HFClientSync, split_id};

use crate::model::Model;

pub struct Files {
    pub model: Model,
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
        let read = || Model::parse(&std::fs::read_to_string(&config)?);
        Ok(Self {
            model: read().with_context(|| format!("cannot use {}", config.display()))?,
            tokenizer: get("tokenizer.json")?,
            weights: get("model.safetensors")?,
        })
    }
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
        eprintln!("Downloading {file} of {model}");
        let failed = || format!("{model:?} is no folder, and its {file} cannot be downloaded");
        get().send().with_context(failed)
    })
}
