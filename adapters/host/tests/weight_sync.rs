//! Runs the `weight_sync` example on small files, good and damaged.
//!
//! A plain `cargo test` builds the example. With `--test weight_sync`, build it first.

#[path = "support/example.rs"]
mod example;

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Map, json};
use tempfile::NamedTempFile;

use example::finish;

/// A name, a dtype, the size of an element and a shape.
type Entry<'a> = (&'a str, &'a str, usize, &'a [usize]);

const MEGABYTE: Entry = ("matrix", "F32", 4, &[500, 500]);

fn safetensors(entries: &[Entry]) -> Vec<u8> {
    let (mut header, mut end) = (Map::new(), 0);
    for &(name, dtype, element_bytes, shape) in entries {
        let start = end;
        end += element_bytes * shape.iter().product::<usize>();
        let info = json!({"dtype": dtype, "shape": shape, "data_offsets": [start, end]});
        header.insert(name.into(), info);
    }
    let mut data = vec![0; end];
    fastrand::Rng::with_seed(1).fill(&mut data);
    framed(&serde_json::to_string(&header).unwrap(), &data)
}

fn framed(header: &str, data: &[u8]) -> Vec<u8> {
    let prefix = (header.len() as u64).to_le_bytes();
    [&prefix, header.as_bytes(), data].concat()
}

fn file(contents: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(contents).unwrap();
    file
}

fn start(path: Option<&Path>, options: &[&str]) -> Child {
    let child = example::command("weight_sync")
        .args(path)
        .args(options)
        .spawn();
    child.expect("the example has been built")
}

/// What a run that succeeds prints.
fn report(path: Option<&Path>, options: &[&str]) -> String {
    let (code, stdout, stderr) = finish(start(path, options));
    // Anything on standard error would be a complaint, or a progress bar off a terminal.
    assert_eq!((code, stderr.as_str()), (Some(0), ""), "{stdout}");
    assert_has(&stdout, "Verified  every byte");
    stdout
}

/// The one line of a run that is refused before anything has started.
fn refusal(path: &Path) -> String {
    let (code, stdout, stderr) = finish(start(Some(path), &[]));
    assert_eq!((code, stdout.as_str()), (Some(1), ""), "{stderr}");
    assert_has(&stderr, &format!("cannot load {}: ", path.display()));
    assert!(!stderr.trim_end().contains(char::is_control), "{stderr:?}");
    stderr
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[test]
fn with_no_file_it_syncs_a_model_of_its_own() {
    let report = report(None, &["--syncs", "2"]);
    assert_has(&report, "75 tensors, 336.63 MB");
    assert_has(&report, "GB/s  into new buffers");
    assert_has(&report, "GB/s  into the same buffers");
}

#[test]
fn every_dtype_and_odd_shapes_arrive_by_the_path_of_each_memory() {
    let longest_name = "n".repeat(512);
    let mut entries = vec![
        MEGABYTE,
        ("scalar", "F64", 8, &[]),
        ("empty", "F32", 4, &[0, 7]),
        ("", "U8", 1, &[1, 2, 1, 2, 1, 2, 1, 2]),
        (&longest_name, "U8", 1, &[3]),
    ];
    let dtypes: [(usize, &[&str]); 4] = [
        (8, &["F64", "I64", "U64"]),
        (4, &["F32", "I32", "U32"]),
        (2, &["F16", "BF16", "I16", "U16"]),
        (1, &["F8_E4M3", "F8_E5M2", "I8", "U8", "BOOL"]),
    ];
    for (bytes, names) in dtypes {
        entries.extend(names.iter().map(|&name| (name, name, bytes, &[3, 5][..])));
    }
    let file = file(&safetensors(&entries));
    for (memory, path) in [("mappable", "shared"), ("ordinary", "pipelined")] {
        let report = report(Some(file.path()), &["--memory", memory]);
        assert_has(&report, "20 tensors");
        assert_has(&report, &format!("1.00 MB {path}, 762 B eager"));
    }
}

#[test]
fn more_tensors_than_the_endpoint_has_descriptions_all_arrive() {
    let count = tensorway::Config::default().limits.descriptions + 1;
    let names: Vec<String> = (0..count).map(|index| index.to_string()).collect();
    let entries: Vec<Entry> = names.iter().map(|it| (&**it, "U8", 1, &[9][..])).collect();
    let report = report(Some(file(&safetensors(&entries)).path()), &["--syncs", "1"]);
    assert_has(&report, &format!("{count} tensors"));
}

#[test]
fn a_damaged_file_is_refused_with_what_is_wrong() {
    let good = safetensors(&[MEGABYTE]);
    let too_short = r#"{"a":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}}"#;
    let cases: [(&[u8], &str); 8] = [
        (b"", "with 0 bytes it is too short"),
        (b"<html>Not found</html>", "not a safetensors file"),
        (&good[..20], "it has 20 bytes, and claims a header of"),
        (&good[..good.len() - 1], "tensors, but 999999 follow"),
        (&[&good[..], b"x"].concat(), "tensors, but 1000001 follow"),
        (&framed("{\"a\":", b""), "its header is damaged"),
        (&framed(too_short, b"1234"), "its header is damaged"),
        (&framed("{}", b""), "it holds no tensors"),
    ];
    for (contents, reason) in cases {
        assert_has(&refusal(file(contents).path()), reason);
    }
}

#[test]
fn a_missing_file_or_a_folder_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    assert_has(&refusal(&folder.path().join("absent")), "No such file");
    assert_has(&refusal(folder.path()), "not a regular file");
}

#[test]
fn a_tensor_that_an_envelope_cannot_describe_is_refused_by_name() {
    let long_name = "n".repeat(513);
    let cases: [(Entry, &str); 3] = [
        (("complex", "C64", 8, &[2]), "no dtype C64"),
        (("deep", "U8", 1, &[1; 9]), "9 dimensions"),
        ((&long_name, "U8", 1, &[1]), "513 bytes"),
    ];
    for (entry, reason) in cases {
        let refusal = refusal(file(&safetensors(&[MEGABYTE, entry])).path());
        assert_has(&refusal, &format!("the tensor {:?}", entry.0));
        assert_has(&refusal, reason);
    }
}

#[test]
fn escape_sequences_in_a_file_stay_text() {
    let (raw, shown) = ("\u{1b}[2J\n", r"\u{1b}[2J\n");
    let as_name = file(&safetensors(&[(raw, "U8", 1, &[1])]));
    assert_has(&report(Some(as_name.path()), &[]), shown);
    let as_dtype = file(&safetensors(&[("a", raw, 1, &[1])]));
    assert_has(&refusal(as_dtype.path()), shown);
}

/// Kills the process that `choose` picks from the sender and the receiver, in the midst of syncing.
fn kill_one(choose: fn(u32, u32) -> u32) -> (Option<i32>, String) {
    let file = file(&safetensors(&[MEGABYTE]));
    let mut sender = start(Some(file.path()), &["--syncs", "1000000"]);
    let lines = BufReader::new(sender.stdout.as_mut().unwrap()).lines();
    let mut lines = lines.map(Result::unwrap);
    let receiver = lines.find_map(|line| line.strip_prefix("Receiver  process ")?.parse().ok());
    assert_has(&lines.next().unwrap(), "Sync 1");

    let victim = choose(sender.id(), receiver.unwrap());
    kill_process(Pid::from_raw(victim as i32).unwrap(), Signal::KILL).unwrap();
    let (code, _, stderr) = finish(sender);
    (code, stderr)
}

#[test]
fn the_sender_fails_with_a_reason_when_the_receiver_dies() {
    let (code, stderr) = kill_one(|_, receiver| receiver);
    assert_eq!(code, Some(1));
    assert_has(&stderr, "to the receiver failed: peer 1 is gone");
}

#[test]
fn the_receiver_ends_with_a_reason_when_the_sender_dies() {
    let (_, stderr) = kill_one(|sender, _| sender);
    assert_has(&stderr, "the receiver cannot go on: peer 0 is gone");
}
