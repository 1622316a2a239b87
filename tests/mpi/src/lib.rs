//! Builds the MPI library and the launcher, compiles C programs against MPICH's header, and runs
//! them on either implementation.

use std::env;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

use tempfile::TempDir;

/// A guard against hangs, in seconds.
const TIME_LIMIT: &str = "120";

/// The links that programs run over.
pub const LINKS: [&str; 2] = ["shm", "tcp"];

/// A path in the repository.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

/// The standard output of a command that has to have succeeded.
pub fn stdout_of(output: Output) -> String {
    let [out, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{}\n{errors}", output.status);
    out.into_owned()
}

/// What Cargo has built.
pub struct Built {
    /// `libmpi_abi.so`.
    pub library: PathBuf,
    launcher: PathBuf,
}

/// The library and the launcher, up to date. A test cannot depend on either through Cargo.
pub static BUILT: LazyLock<Built> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(in_repository("."));
    cargo.args(["build", "--message-format=json-render-diagnostics"]);
    cargo.args(["-p", "tensorway-mpi", "-p", "tensorway-cli"]);
    // The launcher needs no device, and wgpu would be most of the build.
    cargo.arg("--no-default-features");
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    let messages = stdout_of(cargo.output().expect("cargo runs"));
    let artifact = |name: &str| {
        let messages = messages
            .lines()
            .map(serde_json::from_str::<serde_json::Value>);
        let mut files =
            messages.filter_map(|it| it.ok()?["filenames"][0].as_str().map(PathBuf::from));
        files
            .find(|it| it.ends_with(name))
            .expect("cargo has built it")
    };
    Built {
        library: artifact("libmpi_abi.so"),
        launcher: artifact("tensorway"),
    }
});

/// The prefix of MPICH 5. Without one, a test is skipped, or fails in CI.
fn mpich() -> Option<PathBuf> {
    let cached = || Some(env::home_dir()?.join(".cache/messaging-peers/mpich"));
    let prefix = env::var_os("MPICH_PREFIX")
        .map(PathBuf::from)
        .or_else(cached);
    let found = prefix.filter(|it| it.join("include/mpi_abi.h").exists());
    if found.is_none() {
        let reason = "MPICH 5 is neither at MPICH_PREFIX nor in ~/.cache/messaging-peers/mpich";
        assert!(!env::var("CI").is_ok_and(|it| it == "true"), "{reason}");
        println!("skipped: {reason}");
    }
    found
}

/// A C program that is linked to MPICH's library of the standard ABI.
pub struct Program {
    mpich: PathBuf,
    directory: TempDir,
}

impl Program {
    /// Compiles `programs/NAME.c`, unless the test is to be skipped.
    pub fn named(name: &str) -> Option<Self> {
        Self::from_source(&format!("#include \"{name}.c\"\n"))
    }

    /// Compiles `source`, unless the test is to be skipped.
    pub fn from_source(source: &str) -> Option<Self> {
        let (mpich, directory) = (mpich()?, TempDir::new().expect("there is room"));
        let program = Self { mpich, directory };
        let file = program.directory.path().join("program.c");
        std::fs::write(&file, source).expect("there is room");
        let (mut cc, libraries) = (Command::new("cc"), program.mpich.join("lib"));
        cc.args([
            "-O1",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-pthread",
            "-DMPI_ABI",
        ]);
        cc.arg("-isystem").arg(program.mpich.join("include"));
        cc.arg("-I").arg(in_repository("tests/mpi/programs"));
        cc.arg(file).arg("-o").arg(program.path());
        cc.arg("-L").arg(&libraries).arg("-lmpi_abi");
        cc.arg(format!("-Wl,-rpath-link,{}", libraries.display()));
        stdout_of(cc.output().expect("cc runs"));
        let by_soname = program.directory.path().join("libmpi_abi.so.1");
        symlink(&BUILT.library, by_soname).expect("there is room");
        Some(program)
    }

    /// The executable.
    pub fn path(&self) -> PathBuf {
        self.directory.path().join("program")
    }

    fn run(
        &self,
        launcher: &Path,
        options: &[&str],
        libraries: &Path,
        arguments: &[&str],
    ) -> Output {
        // MPICH's ranks spin, so jobs that share cores would crawl.
        static ONE_JOB: Mutex<()> = Mutex::new(());
        let _turn = ONE_JOB.lock().unwrap_or_else(PoisonError::into_inner);
        let mut command = Command::new("timeout");
        command.arg(TIME_LIMIT).arg(launcher).args(options);
        command
            .arg(self.path())
            .args(arguments)
            .stdin(Stdio::null());
        command
            .current_dir(&self.directory)
            .env("LD_LIBRARY_PATH", libraries);
        // MPICH is to use this host's memory, and no network.
        command
            .env("MPIR_CVAR_CH4_NETMOD", "ucx")
            .env("UCX_TLS", "self,sm");
        // Otherwise each of its waits takes a whole time slice when ranks outnumber free cores.
        command
            .env("MPIR_CVAR_CH4_PROGRESS_THROTTLE", "1")
            .env("MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT", "256");
        command.output().expect("timeout runs")
    }

    /// Runs it under `tensorway run` with these options.
    pub fn on_tensorway(&self, options: &[&str], arguments: &[&str]) -> Output {
        let options = [&["run"], options, &["--"]].concat();
        self.run(&BUILT.launcher, &options, self.directory.path(), arguments)
    }

    /// The lines that the ranks of a successful job have written with `SAY`.
    fn transcript(&self, output: Output, ranks: u32) -> Vec<String> {
        stdout_of(output);
        let of_rank = |rank| {
            let file = self.directory.path().join(format!("said.{rank}"));
            let text = std::fs::read_to_string(&file).expect("each rank has written its file");
            std::fs::remove_file(file).expect("the directory is ours");
            Vec::from_iter(text.lines().map(|line| format!("rank {rank}, {line}")))
        };
        (0..ranks).flat_map(of_rank).collect()
    }

    /// Asserts that it succeeds on MPICH and over each of Tensorway's links, and says the same on all.
    pub fn assert_same_as_mpich(&self, ranks: u32, arguments: &[&str]) {
        let count = ranks.to_string();
        let (launcher, libraries) = (self.mpich.join("bin/mpiexec"), self.mpich.join("lib"));
        let options = ["-hosts", "localhost", "-n", &count];
        let theirs = self.transcript(self.run(&launcher, &options, &libraries, arguments), ranks);
        assert!(!theirs.is_empty(), "the program has said nothing");
        for link in LINKS {
            let output = self.on_tensorway(&["-n", &count, "--link", link], arguments);
            let ours = self.transcript(output, ranks);
            let differences = ours.iter().zip(&theirs).filter(|(a, b)| a != b).take(12);
            let report =
                String::from_iter(differences.map(|(a, b)| format!("ours:  {a}\nMPICH: {b}\n")));
            let job = format!("{ranks} ranks over {link}, {arguments:?}");
            assert!(report.is_empty(), "{job}:\n{report}");
            assert_eq!(ours.len(), theirs.len(), "{job}");
        }
    }
}
