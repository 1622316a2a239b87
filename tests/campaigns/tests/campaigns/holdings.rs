//! What the kernel says that this process has.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};

/// Its descriptors, and the shared files that it maps.
#[derive(Debug, PartialEq)]
pub struct Holdings {
    pub descriptors: Vec<String>,
    /// By name and inode. Its own arenas, which it keeps for life, are left out of both.
    pub mappings: BTreeSet<(String, u64)>,
}

impl Holdings {
    pub fn now() -> Result<Self> {
        let (mut descriptors, mut arenas) = (Vec::new(), Vec::new());
        for entry in fs::read_dir("/proc/self/fd")? {
            let path = entry?.path();
            let name = fs::read_link(&path)?.display().to_string();
            let is_arena = name.contains(":tensorway-data") || name.contains(":tensorway-plans");
            match is_arena && arenas.len() < 2 {
                true => arenas.push(fs::metadata(&path)?.ino()),
                false => descriptors.push(name),
            }
        }
        descriptors.sort();
        let maps = fs::read_to_string("/proc/self/maps")?;
        let mappings = maps.lines().filter_map(|line| {
            let mut words = line.split_whitespace().skip(4);
            let (inode, name) = (words.next()?.parse().ok()?, words.next()?);
            let is_shared = name.contains("memfd:") || name == "/dev/zero";
            (is_shared && !arenas.contains(&inode)).then(|| (name.into(), inode))
        });
        Ok(Self {
            descriptors,
            mappings: mappings.collect(),
        })
    }
}

/// The addresses of the mappings that have `name` in theirs.
pub fn ranges_of(name: &str) -> Result<Vec<Range<usize>>> {
    let range = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let number = |text| usize::from_str_radix(text, 16).ok();
        Some(number(start)?..number(end)?)
    };
    let maps = fs::read_to_string("/proc/self/maps")?;
    let lines = maps.lines().filter(|it| it.contains(name));
    Ok(lines.filter_map(range).collect())
}

/// A line of `/proc/self/status`, such as `VmRSS`.
pub fn status_bytes(name: &str) -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|it| it.strip_prefix(name));
    let number = line.and_then(|it| it.split_whitespace().nth(1));
    Ok(number.context("there is no such line")?.parse::<u64>()? << 10)
}
