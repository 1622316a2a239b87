//! Finds and ends all that the ranks have started, whichever group or session it has moved to.

use std::fs;

use anyhow::{Context, Result};
use rustix::process::{self, Pid, Signal, WaitOptions, getpid, kill_process, waitpid};

/// Makes a descendant whose parent dies our child, so that none can leave the tree.
pub fn adopt_orphans() -> Result<()> {
    process::set_child_subreaper(Some(getpid())).context("cannot adopt orphaned processes")
}

pub fn children() -> Vec<Pid> {
    children_of(getpid(), &processes()).collect()
}

/// Sends `SIGTERM` to every descendant.
pub fn ask_all_to_end() {
    let mut processes = processes();
    let mut parents = vec![getpid()];
    while let Some(parent) = parents.pop() {
        for child in children_of(parent, &processes) {
            // It may have ended since it was listed. If it is stopped, it must run to obey.
            let _ = kill_process(child, Signal::TERM);
            let _ = kill_process(child, Signal::CONT);
            parents.push(child);
        }
        // The list is no snapshot, so a reused id could otherwise close a cycle.
        processes.retain(|process| process.parent != parent);
    }
}

/// Kills and reaps every descendant that we may signal, a generation at a time: each death hands us
/// the next one, so a process that keeps forking does not escape.
pub fn kill_all_except(spared: &[Pid]) {
    loop {
        let mut killed = children();
        killed
            .retain(|child| !spared.contains(child) && kill_process(*child, Signal::KILL).is_ok());
        if killed.is_empty() {
            return;
        }
        for child in killed {
            // After an interruption the child is listed again.
            let _ = waitpid(Some(child), WaitOptions::empty());
        }
    }
}

struct Process {
    id: Pid,
    parent: Pid,
}

fn children_of(parent: Pid, processes: &[Process]) -> impl Iterator<Item = Pid> {
    let children = processes.iter().filter(move |it| it.parent == parent);
    children.map(|child| child.id)
}

/// Not every kernel has `/proc/PID/task/TID/children`, so this reads every process's parent.
fn processes() -> Vec<Process> {
    let read = |entry: fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The program's name may hold any bytes. After it come the state and the parent.
        let fields = stat.rsplit(|&byte| byte == b')').next()?;
        let parent = str::from_utf8(fields).ok()?.split_whitespace().nth(1)?;
        Some(Process {
            id: Pid::from_raw(id)?,
            parent: Pid::from_raw(parent.parse().ok()?)?,
        })
    };
    let entries = fs::read_dir("/proc").into_iter().flatten();
    entries.flatten().filter_map(read).collect()
}
