//! What became of the requests.

use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// Verified, having taken this long from posting until the worker had every page.
    Delivered(Duration),
    /// Aborted by the prefill process before the worker had claimed it.
    Withdrawn,
    /// Aborted by the worker while its pages were on their way.
    Discarded,
}

pub struct Served {
    pub fate: Fate,
    pub bytes: u64,
    /// How often it found its worker dead.
    pub retries: u32,
}

pub fn print(served: &[Served], elapsed: Duration, restarts: u32) {
    let (mut latencies, mut rates, mut gigabytes) = (Vec::new(), Vec::new(), 0.0);
    for request in served {
        if let Fate::Delivered(latency) = request.fate {
            let (size, seconds) = (request.bytes as f64 / 1e9, latency.as_secs_f64());
            latencies.push(seconds * 1e3);
            rates.push(size / seconds);
            gigabytes += size;
        }
    }
    let count = |fate| served.iter().filter(|it| it.fate == fate).count();
    let (withdrawn, discarded) = (count(Fate::Withdrawn), count(Fate::Discarded));
    let retries: u32 = served.iter().map(|it| it.retries).sum();
    let (delivered, seconds) = (latencies.len(), elapsed.as_secs_f64());

    println!(
        "Delivered   {delivered} of {} requests, every page verified",
        served.len()
    );
    println!("Aborted     {withdrawn} by prefill, {discarded} by decode");
    println!("Restarted   {restarts} worker, and sent {retries} requests again");
    println!(
        "Overall     {:.1} GB/s: {gigabytes:.2} GB in {seconds:.2} s, with computing and verifying",
        gigabytes / seconds
    );
    println!("A handoff   {} GB/s", percentiles(rates, &[10, 50, 90]));
    println!("Latency     {} ms", percentiles(latencies, &[50, 90, 99]));
}

fn percentiles(mut values: Vec<f64>, ranks: &[usize]) -> String {
    values.sort_by(f64::total_cmp);
    let columns = ranks.iter().filter_map(|rank| {
        let value = values.get(values.len() * rank / 100)?;
        Some(format!("p{rank} {value:.1}"))
    });
    columns.collect::<Vec<_>>().join(", ")
}
