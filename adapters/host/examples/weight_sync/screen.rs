//! All that is printed: progress, results and errors.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{DecimalBytes, ProgressBar, ProgressFinish, ProgressStyle};
use tensorway::{Method, Paths, Status};

use crate::tensor::{Storage, Tensor};

/// A bar that shows only on a terminal, and clears itself when it is dropped.
pub fn progress_bar(activity: &'static str, bytes: u64) -> ProgressBar {
    let template = "{prefix:9} [{wide_bar}] {decimal_bytes} of {decimal_total_bytes}";
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::new(bytes)
        .with_style(style.progress_chars("=> "))
        .with_prefix(activity)
        .with_finish(ProgressFinish::AndClear)
}

pub fn size(bytes: u64) -> impl Display {
    DecimalBytes(bytes)
}

/// Prints an error. It may quote a damaged file, so whatever a terminal would obey is escaped.
pub fn complain(error: &anyhow::Error) {
    let mut line = String::from("weight_sync: ");
    for character in format!("{error:#}").chars() {
        match character {
            '"' | '\'' | '\\' => line.push(character),
            _ => line.extend(character.escape_debug()),
        }
    }
    line.push('\n');
    // One write, because the other process may be complaining too.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// The sender's account of its syncs.
pub struct Report {
    bar: ProgressBar,
    model_bytes: u64,
    times: Vec<Duration>,
    bytes_by_method: BTreeMap<Method, u64>,
}

impl Report {
    pub fn begin<S: Storage>(model: &[Tensor<S>], receiver: u32, syncs: u32) -> io::Result<Self> {
        let model_bytes: u64 = model.iter().map(|tensor| tensor.bytes.len() as u64).sum();
        let report = Self {
            bar: progress_bar("Syncing", model_bytes.saturating_mul(syncs.into())),
            model_bytes,
            times: Vec::new(),
            bytes_by_method: BTreeMap::new(),
        };

        let (count, total, memory) = (model.len(), size(model_bytes), S::NAME);
        let tensors = if count == 1 { "tensor" } else { "tensors" };
        let summary = format!("{count} {tensors}, {total}, in {memory} memory");
        report.line("Model", summary)?;
        if let Some(largest) = model.iter().max_by_key(|tensor| tensor.bytes.len())
            && let Some(dtype) = largest.description.dtype()
        {
            let (name, shape) = (largest.quoted_name(), largest.description.shape());
            report.line("Largest", format!("{name} {dtype:?} {shape:?}"))?;
        }
        report.line("Receiver", format!("process {receiver}"))?;
        Ok(report)
    }

    /// Notes that a tensor has been sent.
    pub fn count(&mut self, sent: Status) {
        *self.bytes_by_method.entry(sent.method).or_default() += sent.length;
        self.bar.inc(sent.length);
    }

    /// Notes that a sync took `time`, and has been verified.
    pub fn sync(&mut self, time: Duration) -> io::Result<()> {
        let buffers = match self.times[..] {
            [] => "into new buffers, with their page faults",
            _ => "into the same buffers",
        };
        self.times.push(time);
        let label = format!("Sync {}", self.times.len());
        self.line(&label, format!("{}  {buffers}", self.speed(time)))
    }

    pub fn end(mut self, paths: &Paths) -> io::Result<()> {
        self.bar.finish_and_clear();
        let syncs = self.times.len() as u64;
        let mut repeats = self.times.split_off(1);
        repeats.sort();
        if let Some(&median) = repeats.get(repeats.len() / 2) {
            let speed = self.speed(median);
            self.line("Median", format!("{speed}  of the syncs after the first"))?;
        }
        let verified = "every byte, name, dtype and shape, after each sync and off the clock";
        self.line("Verified", verified)?;

        let methods = self.bytes_by_method.iter().rev();
        let shares: Vec<String> = methods
            .map(|(method, bytes)| format!("{} {method}", size(bytes / syncs)))
            .collect();
        self.line("Path", shares.join(", "))?;
        paths
            .to_string()
            .lines()
            .try_for_each(|line| self.line("", line))
    }

    fn speed(&self, time: Duration) -> String {
        let seconds = time.as_secs_f64();
        let gigabytes = self.model_bytes as f64 / 1e9;
        format!("{:7.1} ms {:6.2} GB/s", seconds * 1e3, gigabytes / seconds)
    }

    fn line(&self, label: &str, text: impl Display) -> io::Result<()> {
        self.bar
            .suspend(|| writeln!(io::stdout(), "{label:9} {text}"))
    }
}
