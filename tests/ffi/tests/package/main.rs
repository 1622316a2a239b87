//! Installs the package, builds C and C++ programs against it outside the workspace, and runs them.

mod site;

use std::process::{Command, ExitCode};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use libtest_mimic::{Arguments, Trial};

use site::{Site, missing_tool, output_of, run_ranks, run_ranks_with, skip, workspace};

/// What each of `programs/` proves, and how many ranks it is started as.
const PROGRAMS: [(&str, &str, u32); 15] = [
    (
        "c_runs_a_graph_with_a_cache_between_a_receive_and_a_send",
        "graph",
        2,
    ),
    ("cpp_has_every_op_and_compiled_graphs", "graph_ops", 1),
    (
        "c_registers_and_dispatches_ops_between_a_receive_and_a_send",
        "flow",
        2,
    ),
    (
        "cpp_ops_run_fail_finish_later_and_are_destroyed_once",
        "flow_ops",
        1,
    ),
    ("c_sends_receives_claims_and_sleeps", "messaging", 2),
    ("the_static_library_does_the_same", "messaging_static", 2),
    ("c_moves_layouts_and_leases", "layouts", 2),
    ("c_sees_peers_come_and_go", "connections", 2),
    ("misuse_is_an_error_and_structs_can_grow", "conventions", 1),
    (
        "too_little_memory_or_descriptors_is_an_error",
        "scarcity",
        1,
    ),
    ("dlpack_works_without_its_header", "dlpack", 2),
    ("cpp_owners_end_what_they_hold", "owners", 2),
    ("cpp_brings_its_own_link_and_memory", "socket_link", 1),
    ("cpp_forms_jobs_and_listens_with_no_launcher", "jobs", 1),
    ("a_reused_buffer_ends_with_its_last_request", "reuse", 1),
];

type Test = Box<dyn Fn(&Site) -> Result<()> + Send>;

/// What the documentation's examples print.
const FIRST_OUTPUT: &str = "tag 7: 1 2 3\n";

fn dlpack_works_with_its_header(site: &Site) -> Result<()> {
    let program = site.program("dlpack_real");
    if !program.exists() {
        return skip("dlpack/dlpack.h is not installed");
    }
    run_ranks(&program, 2).map(drop)
}

fn run_with_cuda(site: &Site, program: &str, ranks: u32) -> Result<()> {
    let stand_in = tensorway_libcuda_support::folder();
    let mut variables = Vec::from_iter(stand_in.map(|it| ("LD_LIBRARY_PATH", it.as_os_str())));
    // NVIDIA's driver maps addresses that the sanitizer would otherwise keep for itself.
    variables.push(("ASAN_OPTIONS", "protect_shadow_gap=0".as_ref()));
    let printed = run_ranks_with(&site.program(program), ranks, &variables)?;
    ensure!(printed.is_empty(), "{printed}");
    Ok(())
}

fn cpp_runs_graphs_on_wgpu(site: &Site) -> Result<()> {
    // Vulkan's drivers keep memory until the process ends.
    let variables = [
        ("ON_WGPU", "1"),
        ("ASAN_OPTIONS", "detect_leaks=0:protect_shadow_gap=0"),
    ];
    let variables = variables.map(|(name, value)| (name, value.as_ref()));
    let printed = run_ranks_with(&site.program("graph_ops"), 1, &variables)?;
    printed
        .split_once("no adapter: ")
        .map_or(Ok(()), |(_, why)| skip(why))
}

fn the_cpp_example_runs(site: &Site) -> Result<()> {
    ensure!(run_ranks(&site.program("first_cc"), 2)? == FIRST_OUTPUT);
    Ok(())
}

fn pkg_config_finds_the_package(site: &Site) -> Result<()> {
    let flags = output_of(
        Command::new("pkg-config")
            .env("PKG_CONFIG_PATH", site.path("prefix/lib/pkgconfig"))
            .args(["--cflags", "--libs", "tensorway"]),
    )?;
    output_of(
        Command::new("cc")
            .current_dir(site.path("programs"))
            .args(["-std=c99", "-fsanitize=address", "first.c", "-o", "first"])
            .args(flags.split_whitespace())
            .arg(format!("-Wl,-rpath,{}", site.path("prefix/lib").display())),
    )?;
    ensure!(run_ranks(&site.path("programs/first"), 2)? == FIRST_OUTPUT);
    Ok(())
}

/// It builds the library with no graphs, as a program that only moves bytes would.
fn vendor(site: &Site, with_fetch_content: bool) -> Result<()> {
    let options = [
        format!("-DTENSORWAY_SOURCE={}", workspace().display()),
        format!("-DWITH_FETCH_CONTENT={with_fetch_content}"),
        "-DTENSORWAY_GRAPH=OFF".into(),
    ];
    let build = format!("vendored-{with_fetch_content}");
    let build = site.build(&site.path("vendoring"), &build, &options)?;
    ensure!(run_ranks(&build.join("first"), 2)? == FIRST_OUTPUT);
    Ok(())
}

fn main() -> ExitCode {
    let site = Arc::new(OnceLock::new());
    let trial = |name: &str, test: Test| {
        let site = Arc::clone(&site);
        Trial::test(name, move || {
            let result = match missing_tool() {
                Some(reason) => skip(reason),
                None => test(site.get_or_init(Site::install).as_ref()?),
            };
            Ok(result?)
        })
    };
    let mut trials = vec![
        trial(
            "dlpack_works_with_its_header",
            Box::new(dlpack_works_with_its_header),
        ),
        trial(
            "c_moves_gpu_memory",
            Box::new(|site| run_with_cuda(site, "cuda", 2)),
        ),
        trial(
            "cpp_moves_gpu_memory",
            Box::new(|site| run_with_cuda(site, "cuda_spans", 1)),
        ),
        trial("cpp_runs_graphs_on_wgpu", Box::new(cpp_runs_graphs_on_wgpu)),
        trial("the_cpp_example_runs", Box::new(the_cpp_example_runs)),
        trial(
            "pkg_config_finds_the_package",
            Box::new(pkg_config_finds_the_package),
        ),
        trial(
            "add_subdirectory_builds_it",
            Box::new(|site| vendor(site, false)),
        ),
        trial(
            "fetch_content_builds_it",
            Box::new(|site| vendor(site, true)),
        ),
    ];
    trials.extend(PROGRAMS.map(|(name, program, ranks)| {
        let test = move |site: &Site| run_ranks(&site.program(program), ranks).map(drop);
        trial(name, Box::new(test))
    }));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
