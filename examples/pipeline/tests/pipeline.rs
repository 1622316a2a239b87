//! Runs the example, on the real models and on damaged copies of one.

#[path = "../../../adapters/host/tests/support/example.rs"]
mod example;

use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use serde_json::{Value, json};

const GPT2: &str = "distilbert/distilgpt2";

/// What `transformers` gives in f32, as `compare --write` has recorded it.
#[derive(Deserialize)]
struct Reference {
    model: String,
    prompt: String,
    ids: Vec<u32>,
    text: String,
}

fn references() -> Vec<Reference> {
    serde_json::from_str(include_str!("references.json")).unwrap()
}

fn cached(model: &str, file: &str) -> Option<PathBuf> {
    let (owner, name) = hf_hub::split_id(model);
    let repository = hf_hub::HFClientSync::new().unwrap().model(owner, name);
    repository
        .download_file()
        .filename(file)
        .local_files_only(true)
        .send()
        .ok()
}

/// Only CI downloads hundreds of megabytes unasked.
fn has(model: &str) -> bool {
    let has = std::env::var_os("CI").is_some() || cached(model, "model.safetensors").is_some();
    if !has {
        eprintln!("skipped: {model} has not been downloaded; run the example on it once");
    }
    has
}

fn start(arguments: &[&str]) -> Child {
    example::command("pipeline")
        .args(arguments)
        .spawn()
        .unwrap()
}

fn check_ids(reference: &Reference, more: &[&str]) {
    let Reference {
        model, prompt, ids, ..
    } = reference;
    let arguments = [&["--ids", "--model", model, prompt], more].concat();
    let (code, output, errors) = example::finish(start(&arguments));
    assert_eq!(code, Some(0), "{errors}");
    let printed = Vec::from_iter(
        output
            .split_whitespace()
            .map(|it| it.parse::<u32>().unwrap()),
    );
    assert_eq!(printed, *ids, "{model}: {prompt}");
    let plans = Vec::from_iter(errors.lines().filter(|it| it.contains("bytes planned")));
    assert!(!plans.is_empty());
    for plan in plans {
        let numbers = Vec::from_iter(plan.split(' ').filter_map(|it| it.parse::<f64>().ok()));
        let &[.., planned, live] = &numbers[..] else {
            panic!("{plan}")
        };
        assert!(planned <= 1.02 * live, "{plan}");
    }
}

#[test]
fn both_models_give_the_tokens_of_transformers_in_tightly_planned_memory() {
    for reference in references().iter().filter(|it| has(&it.model)) {
        check_ids(reference, &[]);
    }
}

#[test]
fn any_number_of_stages_prints_the_same_text() {
    let reference = &references()[0];
    for stages in ["1", "2", "3"].into_iter().filter(|_| has(GPT2)) {
        let (_, output, errors) = example::finish(start(&["--stages", stages, &reference.prompt]));
        assert_eq!(output, format!("{}\n", reference.text), "{errors}");
    }
}

#[test]
fn wgpu_gives_the_same_tokens() {
    if let Err(why) = tensorway::device::open_wgpu(None) {
        assert!(std::env::var_os("CI").is_none(), "{why}");
        return eprintln!("skipped: {why}");
    }
    let mut references = references();
    references.dedup_by(|a, b| a.model == b.model);
    for reference in references.iter().filter(|it| has(&it.model)) {
        check_ids(reference, &["--device", "wgpu"]);
    }
}

#[test]
fn killing_either_stage_gives_the_other_a_clear_error() {
    for (victim, survivor) in [(0, 1), (1, 0)].into_iter().filter(|_| has(GPT2)) {
        let mut first = start(&["--tokens", "1000", "1 2"]);
        first
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0; 8])
            .unwrap();
        let found = Command::new("pgrep")
            .args(["--parent", &first.id().to_string()])
            .output();
        let second = String::from_utf8(found.unwrap().stdout).unwrap();
        let ids = [first.id() as i32, second.trim().parse().unwrap()];
        kill_process(Pid::from_raw(ids[victim]).unwrap(), Signal::KILL).unwrap();
        let (code, _, errors) = example::finish(first);
        assert_eq!(code, (survivor == 0).then_some(1));
        let expected = format!("pipeline: stage {survivor} stops: peer {victim} is gone");
        assert!(errors.contains(&expected), "{errors}");
    }
}

#[test]
fn a_tokenizer_that_pads_and_truncates_leaves_the_prompt_whole() {
    if !has(GPT2) {
        return;
    }
    // This downloads the model, if no other test has yet.
    refusal(&[""]);
    let (folder, cached) = (tempfile::tempdir().unwrap(), |it| cached(GPT2, it).unwrap());
    for file in ["config.json", "model.safetensors"] {
        symlink(cached(file), folder.path().join(file)).unwrap();
    }
    let tokenizer = std::fs::read(cached("tokenizer.json")).unwrap();
    let mut tokenizer: Value = serde_json::from_slice(&tokenizer).unwrap();
    tokenizer["truncation"] =
        json!({"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0});
    tokenizer["padding"] = json!({
        "strategy": {"Fixed": 16}, "direction": "Right", "pad_to_multiple_of": null,
        "pad_id": 50256, "pad_type_id": 0, "pad_token": "<|endoftext|>",
    });
    std::fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    let mut reference = references().swap_remove(0);
    reference.model = folder.path().to_str().unwrap().into();
    reference.ids.truncate(2);
    check_ids(&reference, &["--tokens", "2"]);
}

#[test]
fn a_line_is_one_write_so_that_those_of_two_stages_cannot_mix() {
    let (reader, writer) = UnixDatagram::pair().unwrap();
    let mut command = example::command("pipeline");
    command.args(["--model", "./missing", "x"]);
    example::finish(command.stderr(OwnedFd::from(writer)).spawn().unwrap());
    reader.set_nonblocking(true).unwrap();
    let mut bytes = [0; 256];
    let length = reader.recv(&mut bytes).unwrap();
    let first = String::from_utf8_lossy(&bytes[..length]);
    assert!(first.ends_with("the name of a model\n"), "{first:?}");
}

fn refusal(arguments: &[&str]) -> String {
    let (code, output, errors) = example::finish(start(arguments));
    assert_eq!((code, output.trim()), (Some(1), ""), "{errors}");
    errors
}

#[test]
fn a_bad_model_or_prompt_is_refused_with_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let (path, name) = (
        |file| folder.path().join(file),
        folder.path().to_str().unwrap(),
    );
    let with = |prompt| refusal(&["--model", name, prompt]);
    assert!(refusal(&["--model", "./missing", "x"]).contains("neither a folder nor the name"));
    assert!(with("x").contains("has no config.json"));
    std::fs::write(path("config.json"), r#"{"model_type": "t5"}"#).unwrap();
    assert!(with("x").contains("`t5`, expected `gpt2` or `llama`"));
    let fraction = "{\"model_type\": \"gpt2\",\n\"n_layer\": 6.5}";
    std::fs::write(path("config.json"), fraction).unwrap();
    assert!(with("x").contains("`6.5`, expected u32 at line 2"));
    if !has(GPT2) {
        return;
    }
    assert!(refusal(&[""]).contains("the prompt is empty"));
    assert!(refusal(&["--tokens", "1025", "x"]).contains("holds 1024 tokens"));
    assert!(refusal(&["--stages", "7", "x"]).contains("7 stages cannot share 6 layers"));

    let cached = |file| cached(GPT2, file).unwrap();
    let link = |file| symlink(cached(file), path(file)).unwrap();
    let config = std::fs::read_to_string(cached("config.json")).unwrap();
    let edit = |old, new| std::fs::write(path("config.json"), config.replace(old, new)).unwrap();
    ["tokenizer.json", "model.safetensors"]
        .into_iter()
        .for_each(link);
    edit(r#""eos_token_id": 50256"#, r#""eos_token_id": "50256""#);
    assert!(with("x").contains("eos_token_id: invalid type: string"));
    edit(r#""n_layer": 6"#, r#""n_layer": 7"#);
    assert!(with("x").contains("stage 1 stops: the weights lack h.6."));
    edit(r#""n_embd": 768"#, r#""n_embd": 384"#);
    assert!(with("x").contains("config.json calls for"));
    replace(&path("model.safetensors"), b"version https://git-lfs");
    assert!(with("x").contains("model.safetensors: header"));
}

fn replace(link: &Path, bytes: &[u8]) {
    std::fs::remove_file(link).unwrap();
    std::fs::write(link, bytes).unwrap();
}
