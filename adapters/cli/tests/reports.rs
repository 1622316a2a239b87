//! `tensorway perf` and `tensorway info`.

use std::process::{Command, Output};

use serde_json::Value;

const TENSORWAY: &str = env!("CARGO_BIN_EXE_tensorway");

fn tensorway(arguments: &[&str]) -> Output {
    Command::new(TENSORWAY).args(arguments).output().unwrap()
}

fn text(arguments: &[&str]) -> String {
    let output = tensorway(arguments);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && errors.is_empty(), "{errors}");
    String::from_utf8(output.stdout).unwrap()
}

fn json(arguments: &[&str]) -> Value {
    serde_json::from_str(&text(arguments)).unwrap()
}

#[test]
fn perf_measures_sizes_as_people_type_them() {
    let report = json(&[
        "perf",
        "--json",
        "--seconds=0.1",
        "--sizes",
        "0,3,4k, 2kB, 1 MiB",
    ]);
    let results = report["results"].as_array().unwrap();
    let sizes = Vec::from_iter(results.iter().map(|result| result["bytes"].clone()));
    assert_eq!(sizes, [0, 3, 4096, 2000, 1 << 20]);
    for result in results {
        let latency = |name: &str| result["latency_ns"][name].as_u64().unwrap();
        assert!([1, latency("p50"), latency("p99"), latency("p999")].is_sorted());
        assert!(result["messages_per_second"].as_f64().unwrap() > 0.0);
    }
    assert_eq!(results[1]["method"], "eager");
    assert_ne!(results[4]["method"], "eager");
}

#[test]
fn perf_shares_the_copy_between_mappable_buffers() {
    let report = json(&[
        "perf",
        "--json",
        "--seconds=0",
        "--sizes=8,4M",
        "--memory=Shared",
    ]);
    assert_eq!(report["results"][1]["method"], "shared");
}

#[test]
fn perf_joins_the_job_that_it_is_run_in_and_prints_one_table() {
    let table = text(&[
        "run",
        "-n2",
        TENSORWAY,
        "perf",
        "--seconds=0",
        "--sizes=4096",
    ]);
    assert_eq!(table.matches("messages/s").count(), 1, "{table}");
    assert_eq!(table.matches("4 KiB").count(), 1, "{table}");
}

#[test]
fn perf_explains_what_it_cannot_do() {
    for (arguments, message) in [
        (
            ["perf", "--sizes=8,large"].as_slice(),
            "write a size such as",
        ),
        (&["perf", "--sizes=8,,16"], "write a size such as"),
        (&["perf", "--sizes=1EiB"], "this machine has"),
        (&["run", "-n3", TENSORWAY, "perf"], "exactly 2 ranks"),
    ] {
        let output = tensorway(arguments);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && errors.contains(message),
            "{errors}"
        );
    }
}

#[test]
fn info_gives_the_links_the_limits_and_their_memory() {
    let (report, config) = (json(&["info", "--json"]), tensorway::Config::default());
    let mut links = report["links"].as_array().unwrap().iter();
    assert!(links.any(|link| link["name"] == "shm" && link["available"] == true));
    assert_eq!(report["devices"][0]["name"], "host");
    assert_eq!(report["limits"]["requests"], config.limits.requests);
    assert_eq!(
        report["memory"]["total_bytes"],
        config.footprint().total_bytes
    );

    let text = text(&["info"]);
    for word in ["shm", "host", "unexpected_bytes", "MiB"] {
        assert!(text.contains(word), "{text}");
    }
}
