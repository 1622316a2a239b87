//! Measurements as a table that grows a row at a time, or as JSON at the end.

use anyhow::Result;
use serde_json::{Value, json};
use tensorway::Paths;

use super::Options;
use super::patterns::Measurement;
use crate::output::print;
use crate::units::exact_bytes;

pub struct Report<'a> {
    options: &'a Options,
    paths: Paths,
    results: Vec<Value>,
}

impl<'a> Report<'a> {
    pub fn begin(options: &'a Options, paths: Paths) -> Result<Self> {
        if !options.json {
            let (link, memory) = (paths.link, options.memory.name());
            print(format_args!(
                "Two ranks over {link}, {memory} memory. Latency is half a round trip.\n"
            ))?;
            print_row([
                "size",
                "p50 µs",
                "p90 µs",
                "p99 µs",
                "p99.9 µs",
                "messages/s",
                "GB/s",
                "method",
            ])?;
        }
        let results = Vec::new();
        Ok(Self {
            options,
            paths,
            results,
        })
    }

    pub fn add(&mut self, bytes: u64, measurement: &Measurement) -> Result<()> {
        let round_trips = &measurement.round_trips_ns;
        let latencies_ns = [0.5, 0.9, 0.99, 0.999].map(|it| round_trips.value_at_quantile(it) / 2);
        let messages_per_second = measurement.messages_per_second;
        let bytes_per_second = messages_per_second * bytes as f64;
        let method = measurement.method.to_string();
        if self.options.json {
            let [p50, p90, p99, p999] = latencies_ns;
            self.results.push(json!({
                "bytes": bytes,
                "latency_ns": { "p50": p50, "p90": p90, "p99": p99, "p999": p999 },
                "round_trips": round_trips.len(),
                "window": measurement.window,
                "messages_per_second": messages_per_second,
                "bytes_per_second": bytes_per_second,
                "method": method,
            }));
            return Ok(());
        }
        let [p50, p90, p99, p999] = latencies_ns.map(|it| format!("{:.3}", it as f64 / 1e3));
        let rate = format!("{messages_per_second:.0}");
        let bandwidth = format!("{:.2}", bytes_per_second / 1e9);
        print_row([
            &exact_bytes(bytes),
            &p50,
            &p90,
            &p99,
            &p999,
            &rate,
            &bandwidth,
            &method,
        ])
    }

    pub fn finish(self) -> Result<()> {
        let Paths { link, notes, .. } = self.paths;
        if !self.options.json {
            let note = |note| print(format_args!("\nNote on rank 1: {note}"));
            return notes.iter().try_for_each(note);
        }
        let memory = self.options.memory.name();
        let report =
            json!({ "link": link, "memory": memory, "notes": notes, "results": self.results });
        print(format_args!("{report:#}"))
    }
}

fn print_row([size, p50, p90, p99, p999, rate, bandwidth, method]: [&str; 8]) -> Result<()> {
    print(format_args!(
        "{size:>8} {p50:>9} {p90:>9} {p99:>9} {p999:>9} {rate:>11} {bandwidth:>7}  {method}"
    ))
}
