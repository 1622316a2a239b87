//! Sizes and times, as people write them.

use std::time::Duration;

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    match text.trim().parse() {
        Ok(seconds @ 0.0..=86_400.0) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("give a number of seconds from 0 to 86400, such as 0.5"),
    }
}

/// As in `dd`, `4k` and `4KiB` are 4,096 bytes, and `4kB` is 4,000.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let parser = if text.ends_with(['b', 'B']) {
        parse_size::Config::new().with_decimal()
    } else {
        parse_size::Config::new().with_binary()
    };
    let bytes = parser.parse_size(text);
    bytes.map_err(|error| format!("{error}; write a size such as 8, 4k or 1MiB"))
}

/// In the largest unit that divides it.
pub fn exact_bytes(bytes: u64) -> String {
    let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    let divides = |&(_, unit): &(_, u64)| bytes > 0 && bytes.is_multiple_of(unit);
    let (name, unit) = units.into_iter().find(divides).unwrap_or(("B", 1));
    format!("{} {name}", bytes / unit)
}

pub fn rounded_mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
