//! Lists the project's pages, so that a new one is tested without being named anywhere.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let root = Path::new("../..").canonicalize()?;
    let (readme, docs) = (root.join("README.md"), root.join("docs"));
    println!("cargo::rerun-if-changed={}", readme.display());
    println!("cargo::rerun-if-changed={}", docs.display());

    let mut pages = vec![readme];
    for entry in fs::read_dir(docs)? {
        pages.push(entry?.path());
    }
    pages.retain(|page| page.is_file() && page.extension().is_some_and(|it| it == "md"));
    pages.sort();

    let modules: String = pages
        .iter()
        .enumerate()
        .map(|(index, page)| format!("#[doc = include_str!({page:?})] mod page_{index} {{}}\n"))
        .collect();
    let output = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(output.join("pages.rs"), modules)
}
