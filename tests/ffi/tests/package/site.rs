//! A folder outside the workspace, with the installed package and a user's projects.

use std::ffi::OsStr;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tensorway::Job;

const HANG_GUARD: Duration = Duration::from_secs(60);

pub fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn skip(reason: &str) -> Result<()> {
    ensure!(!env::var("CI").is_ok_and(|it| it == "true"), "{reason}");
    println!("skipped: {reason}");
    Ok(())
}

pub fn missing_tool() -> Option<&'static str> {
    static MISSING: LazyLock<Option<String>> = LazyLock::new(|| {
        let is_missing = |tool: &&str| output_of(Command::new(tool).arg("--version")).is_err();
        match ["cmake", "make", "pkg-config", "cc", "c++"]
            .into_iter()
            .find(is_missing)
        {
            Some(tool) => Some(format!("{tool} is not installed")),
            None => try_sanitizer()
                .err()
                .map(|error| format!("AddressSanitizer does not work: {error}")),
        }
    });
    MISSING.as_deref()
}

fn try_sanitizer() -> Result<String> {
    let folder = TempDir::new()?;
    fs::write(
        folder.path().join("empty.c"),
        "int main(void) { return 0; }",
    )?;
    output_of(
        Command::new("cc")
            .current_dir(&folder)
            .args(["-fsanitize=address", "empty.c"]),
    )?;
    output_of(&mut Command::new(folder.path().join("a.out")))
}

pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    ensure!(
        output.status.success(),
        "{command:?} failed:\n{stdout}{stderr}"
    );
    Ok(stdout.into())
}

/// Runs a job to its end, and gives all that its ranks printed.
pub fn run_ranks(program: &Path, size: u32) -> Result<String> {
    // Listing the devices would otherwise load Vulkan's drivers, whose leaks are not ours.
    run_ranks_with(program, size, &[("WGPU_BACKEND", "noop".as_ref())])
}

pub fn run_ranks_with(program: &Path, size: u32, variables: &[(&str, &OsStr)]) -> Result<String> {
    let (job, mut log) = (Job::new(size)?, tempfile::tempfile()?);
    let mut ranks = Vec::new();
    for rank in 0..size {
        let mut command = Command::new(program);
        // Cargo's own path would lead the loader past the installed library.
        command
            .env_remove("LD_LIBRARY_PATH")
            .envs(variables.iter().copied())
            .envs(job.member(rank).environment());
        ranks.push(
            command
                .stdout(log.try_clone()?)
                .stderr(log.try_clone()?)
                .spawn()?,
        );
    }
    let (deadline, mut statuses) = (Instant::now() + HANG_GUARD, Vec::new());
    for rank in &mut ranks {
        while rank.try_wait()?.is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        rank.kill()?;
        statuses.push(rank.wait()?);
    }
    let mut printed = String::new();
    log.rewind()?;
    log.read_to_string(&mut printed)?;
    ensure!(
        statuses.iter().all(|it| it.success()),
        "{statuses:?}\n{printed}"
    );
    Ok(printed)
}

pub struct Site(TempDir);

impl Site {
    pub fn install() -> Result<Self> {
        let site = Self(TempDir::new()?);
        site.copy_projects()?;
        let options = ["-DCMAKE_INSTALL_LIBDIR=lib", "-DTENSORWAY_WGPU=ON"].map(String::from);
        let build = site.build(&workspace().join("ffi"), "library", &options)?;
        let mut install = Command::new("cmake");
        output_of(
            install
                .arg("--install")
                .arg(&build)
                .arg("--prefix")
                .arg(site.path("staged")),
        )?;
        // Nothing may depend on where it was built, or on where it was first installed.
        fs::remove_dir_all(build)?;
        fs::rename(site.path("staged"), site.path("prefix"))?;
        let options = [format!(
            "-DCMAKE_PREFIX_PATH={}",
            site.path("prefix").display()
        )];
        site.build(&site.path("programs"), "built", &options)?;
        Ok(site)
    }

    /// The first C and C++ examples of the documentation are among the programs.
    fn copy_projects(&self) -> Result<()> {
        for project in ["programs", "vendoring"] {
            fs::create_dir(self.path(project))?;
            for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(project))? {
                let entry = entry?;
                fs::copy(entry.path(), self.path(project).join(entry.file_name()))?;
            }
        }
        let page = fs::read_to_string(workspace().join("docs/c-api.md"))?;
        for (fence, file) in [
            ("```c\n", "programs/first.c"),
            ("```cpp\n", "programs/first.cc"),
        ] {
            let example = page.split_once(fence).and_then(|it| it.1.split_once("```"));
            fs::write(
                self.path(file),
                example.context("the page has no example")?.0,
            )?;
        }
        Ok(())
    }

    /// Cargo builds in the tests' own folder and profile, where most of the work is done already.
    pub fn build(&self, source: &Path, name: &str, options: &[String]) -> Result<PathBuf> {
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent();
        let target = target.context("the temporary folder is inside the target folder")?;
        let build = self.path(name);
        output_of(
            Command::new("cmake")
                .args(options)
                .arg("-DTENSORWAY_CARGO_PROFILE=dev")
                .arg(format!("-DTENSORWAY_CARGO={}", env!("CARGO")))
                .arg(format!("-DTENSORWAY_CARGO_TARGET_DIR={}", target.display()))
                .arg("-S")
                .arg(source)
                .arg("-B")
                .arg(&build),
        )?;
        let jobs = std::thread::available_parallelism()?.to_string();
        output_of(
            Command::new("cmake")
                .arg("--build")
                .arg(&build)
                .args(["--parallel", &jobs]),
        )?;
        Ok(build)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.path("built").join(name)
    }
}
