//! Follows `docs/embedding.md` in a folder outside the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{checkout, output_of};

/// The page needs only the core until here.
const SECOND_PART: &str = "\n## In an endpoint";

fn page() -> Result<String> {
    Ok(fs::read_to_string(checkout().join("docs/embedding.md"))?)
}

/// A project with the file of each code block whose first line is a comment that names one.
fn project(text: &str) -> Result<TempDir> {
    let (folder, root) = (TempDir::new()?, checkout());
    for block in text.split("\n```").skip(1).step_by(2) {
        let (_, code) = block.split_once('\n').context("a block is empty")?;
        let words = Vec::from_iter(code.lines().take(1).flat_map(|it| it.split(' ')));
        let ["//" | "#", name] = words[..] else {
            continue;
        };
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().context("it is in the project")?)?;
        fs::write(path, code.replace("CHECKOUT", &root.to_string_lossy()))?;
    }
    // It keeps to the workspace's versions.
    fs::copy(root.join("Cargo.lock"), folder.path().join("Cargo.lock"))?;
    Ok(folder)
}

const DEBUG: &str = "CARGO_PROFILE_DEV_DEBUG";

/// The workspace's profile and target folder let it use the dependencies that are built already.
fn cargo(project: &TempDir, command: &str) -> Result<String> {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent();
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(project)
        .env(
            "CARGO_TARGET_DIR",
            target.context("it is in the target folder")?,
        )
        .env("CARGO_PROFILE_DEV_OPT_LEVEL", "1")
        .env(
            DEBUG,
            std::env::var(DEBUG).unwrap_or("line-tables-only".into()),
        );
    output_of(cargo.args(command.split(' ')))
}

#[test]
fn the_core_alone_in_a_foreign_workspace_runs_the_pages_link_and_device() -> Result<()> {
    let page = page()?;
    let project = project(
        page.split_once(SECOND_PART)
            .context("the page has changed")?
            .0,
    )?;
    let copy = project.path().join("vendor/tensorway-core");
    fs::create_dir(project.path().join("vendor"))?;
    // The files keep their times, so that a second run need not compile them again.
    let mut cp = Command::new("cp");
    output_of(cp.arg("-RLp").arg(checkout().join("core")).arg(&copy))?;
    for file in ["README.md", "LICENSE-APACHE", "LICENSE-MIT"] {
        assert!(copy.join(file).is_file(), "the copy has no {file}");
    }
    let printed = cargo(&project, "run --example alone")?;
    assert!(
        printed.contains("3000000 bytes have landed, staged"),
        "{printed}"
    );
    assert!(!printed.contains("warning"), "{printed}");
    Ok(())
}

#[test]
fn the_pages_link_and_device_pass_the_suites_from_outside_the_workspace() -> Result<()> {
    let printed = cargo(&project(&page()?)?, "test --test links --test devices")?;
    for test in [
        "packets::a_sender_that_dies_in_a_transfer_fails_its_receive_on_every_path",
        "tcp::host_with_card::",
    ] {
        let has_passed = |line: &str| line.contains(test) && line.ends_with("ok");
        assert!(printed.lines().any(has_passed), "{test}:\n{printed}");
    }
    for word in ["warning", "skipped"] {
        assert!(!printed.contains(word), "{printed}");
    }
    Ok(())
}
