//! The header in the repository is the one that the sources give.

use std::path::Path;

#[test]
fn the_header_is_current() -> anyhow::Result<()> {
    let ffi = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../ffi");
    let config =
        cbindgen::Config::from_file(ffi.join("cbindgen.toml")).map_err(anyhow::Error::msg)?;
    let builder = cbindgen::Builder::new().with_config(config);
    let mut generated = Vec::new();
    builder
        .with_src(ffi.join("src/lib.rs"))
        .generate()?
        .write(&mut generated);

    let header = ffi.join("include/tensorway.h");
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&header, &generated)?;
    }
    assert!(
        std::fs::read(&header)? == generated,
        "tensorway.h is out of date; run this test with UPDATE_HEADER=1"
    );
    Ok(())
}
