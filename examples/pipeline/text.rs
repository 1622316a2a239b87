//! The prompt as tokens, and all that is printed.

use std::fmt::Display;
use std::io::Write;

use anyhow::{Context, Result, anyhow, ensure};
use tokenizers::{DecodeOptions, DecodeStream, EncodeOptions};

use crate::Options;
use crate::files::Files;

pub struct Text {
    pub prompt: Vec<u32>,
    /// The prompt's own words, unless only numbers are printed.
    words: Option<String>,
    stream: DecodeStream,
    end_tokens: Vec<u32>,
}

impl Text {
    pub fn new(files: &Files, options: &Options) -> Result<Self> {
        let tokenizer = tokenizers::from_file(&files.tokenizer).map_err(|error| anyhow!(error));
        let tokenizer =
            tokenizer.with_context(|| format!("cannot use {}", files.tokenizer.display()))?;
        // A tokenizer that was saved after training still pads and cuts texts as it did there.
        let whole = EncodeOptions::default()
            .without_padding()
            .without_truncation();
        let encoded = tokenizer.encode(options.prompt.as_str(), &whole);
        let prompt = encoded.wait().map_err(|error| anyhow!(error))?[0]
            .ids()
            .to_vec();
        let (length, more, most) = (prompt.len() as u64, options.tokens, files.model.positions);
        ensure!(length > 0, "the prompt is empty");
        // The last token is not fed back.
        ensure!(
            length + u64::from(more) - 1 <= most,
            "the model holds {most} tokens, which is too few for the prompt's {length} and {more} more"
        );
        Ok(Self {
            words: (!options.ids).then(|| options.prompt.clone()),
            stream: tokenizer.decode_stream(prompt.clone(), DecodeOptions::default()),
            end_tokens: files.end_tokens.clone(),
            prompt,
        })
    }

    pub fn begin(&self) -> Result<()> {
        show(self.words.as_deref().unwrap_or_default())
    }

    /// Prints a token, and says whether the text goes on after it.
    pub fn add(&mut self, token: u32) -> Result<bool> {
        let piece = match self.words {
            Some(_) => self.stream.step(&[token]).map_err(|error| anyhow!(error))?,
            None => Some(format!("{token} ")),
        };
        show(&piece.unwrap_or_default())?;
        Ok(!self.end_tokens.contains(&token))
    }

    pub fn end(&self) -> Result<()> {
        show("\n")
    }
}

/// Prints a line to standard error in one write, because the other stages print there too.
pub fn say(line: impl Display) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

fn show(text: &str) -> Result<()> {
    let mut output = std::io::stdout();
    let written = output
        .write_all(text.as_bytes())
        .and_then(|()| output.flush());
    written.context("cannot print the text")
}
