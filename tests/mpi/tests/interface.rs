//! The library's symbols and constants, against its page, its tests and MPICH's header.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use tensorway_mpi_tests::{BUILT, Program, in_repository, stdout_of};

fn inspect(tool: &str, options: &[&str], file: &Path) -> String {
    stdout_of(Command::new(tool).args(options).arg(file).output().unwrap())
}

fn symbols(which: &str, file: &Path) -> BTreeSet<String> {
    let listing = inspect("nm", &["--dynamic", which], file);
    let names = listing
        .lines()
        .filter_map(|line| line.split(' ').next_back());
    names.map(String::from).collect()
}

/// The first column of the page's tables of functions, with the endings in the second.
fn documented() -> BTreeSet<String> {
    let page = fs::read_to_string(in_repository("docs/mpi.md")).unwrap();
    let section = page.split("\n## ").find(|it| it.starts_with("Functions"));
    let quoted = |cell: &str| Vec::from_iter(cell.split('`').skip(1).step_by(2).map(String::from));
    let mut names = BTreeSet::new();
    for row in section.unwrap().lines() {
        if let ["", _, functions, endings, ""] = Vec::from_iter(row.split('|'))[..] {
            for name in quoted(functions) {
                names.extend(quoted(endings).iter().map(|it| format!("{name}{it}")));
                names.insert(name);
            }
        }
    }
    names
}

#[test]
fn the_library_exports_exactly_what_its_page_lists() {
    let listed = documented()
        .into_iter()
        .flat_map(|it| [format!("P{it}"), it]);
    let (listed, exported) = (listed.collect(), symbols("--defined-only", &BUILT.library));
    let odd = Vec::from_iter(exported.symmetric_difference(&listed));
    assert!(odd.is_empty() && !exported.is_empty(), "{odd:?}");
}

#[test]
fn the_library_has_the_soname_of_the_standard_abi() {
    let entries = inspect("readelf", &["--dynamic"], &BUILT.library);
    assert!(entries.contains("[libmpi_abi.so.1]"), "{entries}");
}

#[test]
fn the_test_programs_use_every_function() {
    let mut unused = documented();
    for entry in fs::read_dir(in_repository("tests/mpi/programs")).unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        if let Some(name) = file.strip_suffix(".c") {
            let Some(program) = Program::named(name) else {
                return;
            };
            unused = &unused - &symbols("--undefined-only", &program.path());
        }
    }
    assert!(unused.is_empty(), "{unused:?}");
}

#[test]
fn every_constant_has_the_value_in_the_header() {
    let read = |file| fs::read_to_string(in_repository("adapters/mpi/src").join(file)).unwrap();
    let (constants, datatypes) = (read("abi.rs"), read("datatype/predefined.rs"));
    let constants = constants.lines().filter_map(|line| {
        let (name, rest) = line.strip_prefix("pub const ")?.split_once(':')?;
        Some((name, rest.split_once('=')?.1.trim_end_matches(';')))
    });
    let datatypes = datatypes.lines().filter_map(|line| {
        let (row, name) = line.split_once("// MPI_")?;
        Some((name, row.trim().strip_prefix('(')?.split_once(',')?.0))
    });
    let check = |(name, value)| format!("CHECK((intptr_t)MPI_{name} == {value});\n");
    let checks = Vec::from_iter(constants.chain(datatypes).map(check));
    assert!(checks.len() > 100, "only {} were found", checks.len());
    let source = format!(
        "#include \"common.h\"\nint main(void) {{\n{}}}\n",
        checks.concat()
    );
    if let Some(program) = Program::from_source(&source) {
        stdout_of(program.on_tensorway(&["-n", "1"], &[]));
    }
}
